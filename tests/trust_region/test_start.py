"""The first rounds: what the perturbations of x0 say of the scales, and how soon steps begin."""

import numpy as np
import pytest
from trust_region_support import points_of, purposes_of, solve

N = 24


def first_step(sizes, x0):
    """Toward the minimum of a bowl that is round in units of `sizes`: its cosine with the straight way there."""
    optimum = 3 * sizes * np.random.default_rng(1).choice([-1, 1], N)
    result = solve(lambda x: (((x - optimum) / sizes) ** 2).sum(), x0, workers=N + 1, max_evals=N + 4)
    step, way = (points_of(result)[purposes_of(result).index("trial")] - x0) / sizes, (optimum - x0) / sizes
    return step @ way / np.linalg.norm(step) / np.linalg.norm(way)


@pytest.mark.parametrize("shared", [True, False], ids=["one unit", "own units"])
def test_starts_of_many_sizes_set_the_scales_only_if_the_effects_agree(shared):
    x0 = np.geomspace(0.01, 1, N)
    assert first_step(np.ones(N) if shared else x0, x0) > 0.9


def test_steps_share_a_round_with_the_last_perturbations_of_the_first_gradient():
    x0 = np.ones(9)
    result = solve(lambda x: ((x - 3) ** 2).sum(), x0, workers=8, max_evals=16)
    assert "trial" in purposes_of(result)[8:]
    moved = points_of(result) != x0
    assert moved[moved.sum(axis=1) == 1].any(axis=0).all()  # each variable has been moved alone


def test_perturbations_that_tie_cost_no_round():
    result = solve(lambda x: ((x - 3) ** 2).sum(), np.ones(N), workers=N + 1, max_evals=2 * (N + 1))
    assert result.fun < 0.9 * 4 * N


def test_far_fewer_workers_than_variables_need_no_more_gradients_than_variables():
    rng = np.random.default_rng(0)
    matrix = np.linalg.qr(rng.standard_normal((N, N))).Q * np.geomspace(1, 30, N)

    def ellipsoid(x):
        return (((x - 1) @ matrix) ** 2).sum()

    target = 1e-6 * ellipsoid(np.zeros(N))
    assert solve(ellipsoid, np.zeros(N), workers=8, target=target, max_evals=N * (N + 1)).fun <= target

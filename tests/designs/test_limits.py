"""Simulated limits and worst cases, on problems whose answers are known."""

import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import LinearConstraint, NonlinearConstraint

import dfo_dist
from dfo_dist import Status
from tests.designs.support import QUICK, recording

DISC = NonlinearConstraint(lambda x: x @ x, -np.inf, 2)


@pytest.mark.parametrize("workers", [1, 3, 8, 64])
@pytest.mark.parametrize("x0", [[0.2, 0.1], [3, -4]], ids=["inside", "outside"])
def test_an_active_limit_holds_as_evaluated_and_has_its_multiplier(workers, x0):
    result = dfo_dist.minimize(np.sum, x0, constraints=DISC, **QUICK | {"workers": workers})
    assert result.success and result.x @ result.x <= 2 and result.maxcv == 0
    assert result.fun == result.x.sum() == pytest.approx(-2, rel=3e-4)
    assert result.multipliers["constraints[0]"] == pytest.approx(0.5, rel=0.05)
    assert result.margins["constraints[0]"] == pytest.approx(2 - result.x @ result.x)


def test_scipys_dicts_with_an_equality_through_scipy():
    limits = [
        {"type": "ineq", "fun": lambda x, least: x.prod() - least, "args": (25,)},
        {"type": "eq", "fun": lambda x: x @ x - 40},
    ]
    result = scipy.optimize.minimize(
        lambda x: x[0] * x[3] * x[:3].sum() + x[2],
        [1, 5, 5, 1],
        method=dfo_dist.minimize,
        bounds=[(1, 5)] * 4,
        constraints=limits,
        options=QUICK,
    )
    assert result.success and result.fun == pytest.approx(17.014017, rel=2e-4)
    assert result.x.prod() >= 25 and abs(result.x @ result.x - 40) <= 1e-6


def test_a_tolerance_gives_more_digits():
    result = dfo_dist.minimize(np.sum, [0.2, 0.1], constraints=DISC, tol=1e-10, **QUICK)
    assert result.success and result.fun == pytest.approx(-2, rel=1e-9) and result.maxcv == 0


def test_constraints_are_called_after_the_objective_at_its_point():
    cache = {}

    def mass(x):
        cache.update(x=x.copy(), stress=1 / x)
        return x @ [1, 4]

    def stress(x):
        assert (cache["x"] == x).all()
        return cache["stress"]

    limit = NonlinearConstraint(stress, 0, [2, 4])
    result = dfo_dist.minimize(mass, [2, 2], bounds=[(0.01, 10)] * 2, constraints=limit, **QUICK)
    assert result.success and not result.nfail and result.x == pytest.approx([0.5, 0.25], rel=1e-3)


@pytest.mark.parametrize(("value", "limit"), [(1e-9, 1e9), (1e9, 1e-9)])
def test_units_do_not_matter(value, limit):
    limits = [NonlinearConstraint(lambda x: limit * (x @ x), 0, 2 * limit), {"type": "ineq", "fun": lambda x: x[0] + 5}]
    result = dfo_dist.minimize(lambda x: value * x.sum(), [0.2, 0.1], constraints=limits, **QUICK)
    assert result.success and result.x.sum() == pytest.approx(-2, rel=3e-4) and result.rounds <= 10


def test_thousands_of_limits():
    angles = np.linspace(0, 2 * np.pi, 3000)
    sides = NonlinearConstraint(lambda x: np.cos(angles) * x[0] ** 3 + np.sin(angles) * x[1] ** 3, -np.inf, 1)
    result = dfo_dist.minimize(lambda x: -x.sum(), [0.5, 0.3], constraints=sides, **QUICK)
    assert result.success and result.maxcv == 0 and result.fun == pytest.approx(-(2 ** (5 / 6)), rel=3e-4)


def test_a_fit_under_a_limit_has_no_error_across_it():
    times = np.linspace(0, 4, 20)
    data = 3 * np.exp(-0.8 * times) + np.random.default_rng(0).normal(0, 0.05, 20)
    area = NonlinearConstraint(lambda x: x[0] / x[1], -np.inf, 3)

    def residuals(x):
        return x[0] * np.exp(-x[1] * times) - data

    result = dfo_dist.least_squares(residuals, [1, 1], constraints=area, **QUICK)
    true = scipy.optimize.least_squares(lambda rate: residuals([3 * rate[0], rate[0]]), [1])
    assert result.success and result.cost == pytest.approx(true.cost, rel=2e-3) and result.maxcv == 0
    assert result.fun == pytest.approx(residuals(result.x)) and result.jac.shape == (20, 2)
    assert result.x_errors[0] == pytest.approx(3 * result.x_errors[1], rel=0.02)


@pytest.mark.parametrize("workers", [2, 16])
def test_an_infeasible_problem_ends_soon_and_names_the_limits(workers):
    limits = [DISC, {"type": "ineq", "fun": lambda x: x[0] - 3}, {"type": "ineq", "fun": lambda x: x[1] + 9}]
    result = dfo_dist.minimize(np.sum, [0.5, 0.5], constraints=limits, **QUICK | {"workers": workers})
    assert result.status is Status.INFEASIBLE and not result.success and result.nfev < 150 + 30 * workers
    assert 2**0.5 - 0.01 < result.x[0] < 3.01 and abs(result.x[1]) < 0.1 and result.maxcv > 1
    assert set(result.violated) <= {"constraints[0]", "constraints[1]"} and result.violated[0] in result.message


def test_printed_digits():
    limit = NonlinearConstraint(lambda x: float(f"{x @ x:.4g}"), -np.inf, 2)
    result = dfo_dist.minimize(lambda x: float(f"{x.sum():.4g}"), [0.2, 0.1], constraints=limit, **QUICK)
    assert result.success and result.maxcv == 0 and result.fun == pytest.approx(-2, abs=5e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_limit_holds_in_truth(seed):
    rng = np.random.default_rng(seed)
    limit = NonlinearConstraint(lambda x: x @ x + rng.normal(0, 0.003), -np.inf, 2)
    result = dfo_dist.minimize(np.sum, [0.2, 0.1], constraints=limit, **QUICK)
    assert result.success and result.x @ result.x <= 2 and result.x.sum() < -1.98


def test_failed_points():
    rng = np.random.default_rng(1)
    limit = NonlinearConstraint(lambda x: np.nan if rng.random() < 0.15 or x @ x > 3 else x @ x, -np.inf, 2)
    result = dfo_dist.minimize(np.sum, [0.2, 0.1], constraints=limit, **QUICK)
    assert result.success and result.nfail and result.fun == pytest.approx(-2, rel=3e-4)


def test_minimax_finds_chebyshevs_polynomial():
    t = np.cos(np.linspace(0, np.pi, 41))

    def misses(x):
        miss = t**4 - np.polyval(x, t)
        return np.r_[miss, -miss]

    result = dfo_dist.minimax(misses, np.zeros(4), **QUICK)
    assert result.success and result.fun == misses(result.x).max() == pytest.approx(1 / 8, rel=1e-4)
    assert result.outputs["fun"] == pytest.approx(misses(result.x)) and result.rounds <= 6


def test_minimax_under_a_limit():
    centres = np.array([[0, 0], [4, 0], [2, 1]])
    limit = {"type": "ineq", "fun": lambda x: x[1] - 1.5}
    result = dfo_dist.minimax(lambda x: np.linalg.norm(x - centres, axis=1), [5, 5], constraints=limit, **QUICK)
    assert result.success and result.fun == pytest.approx(2.5, rel=2e-4) and result.x[1] >= 1.5


@pytest.mark.parametrize("seed", range(8))
def test_no_point_crosses_a_linear_constraint(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 7)
    inside, goal, rows = rng.uniform(0.5, 1, n), rng.normal(0, 2, n), rng.normal(size=(n + 1, n))
    upper = rows @ inside + rng.uniform(0, 0.5, n + 1)
    limits = [LinearConstraint(rows, -np.inf, upper), *[LinearConstraint(np.ones(n), *[inside.sum()] * 2)] * (seed % 2)]
    problem = {"x0": inside + seed // 4 * rng.uniform(0, 1, n), "bounds": [(0, 3)] * n, "constraints": limits}
    fun, points = recording(lambda x: np.cosh(x - goal).sum())
    result = dfo_dist.minimize(fun, **problem, **QUICK | {"workers": [1, 8, 32][seed % 3]})
    assert (np.array(points) @ rows.T <= upper).all() and np.min(points) >= 0
    assert not seed % 2 or np.sum(points, axis=1) == pytest.approx(inside.sum(), rel=1e-12)
    true = scipy.optimize.minimize(fun, **problem, method="SLSQP", tol=1e-12)
    assert result.success and result.fun == pytest.approx(true.fun, rel=2e-4)


def test_ask_and_tell_takes_the_constraints_values():
    optimizer = dfo_dist.Optimizer([0.2, 0.1], constraints=NonlinearConstraint(None, -np.inf, 2), workers=8, seed=0)
    while not optimizer.done:
        points = optimizer.ask()
        optimizer.tell(points, points.sum(axis=1), constraints=[[x @ x] for x in points])
    assert optimizer.result().success and optimizer.result().fun == pytest.approx(-2, rel=3e-4)


def test_on_ray_without_waiting_for_rounds(ray_cluster, tmp_path):
    limit = NonlinearConstraint(lambda x: [x @ x, x[0]], -np.inf, 2)
    result = dfo_dist.minimize(lambda x: x.sum(), [3, -4], constraints=limit, run_dir=tmp_path)
    assert result.success and result.maxcv == 0 and result.fun == pytest.approx(-2, rel=3e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"constraints": {"type": "less", "fun": np.sum}}, "'eq' or 'ineq'"),
        ({"constraints": NonlinearConstraint(np.sum, 2, 1)}, "can never hold"),
        ({"constraints": LinearConstraint([1, 1, 1], 0, 1)}, "2 columns"),
        ({"constraints": LinearConstraint([[1, 1], [1, 1]], [0, 2], [1, 3])}, "no allowed point"),
        ({"constraints": DISC, "method": "fd"}, "takes no constraints"),
        ({"integrality": [1, 2]}, "1 for an integer"),
        ({"integrality": [1, 0], "bounds": [(0.1, 0.9), (0, 1)]}, "no whole number"),
    ],
)
def test_bad_constraints_are_refused(options, words):
    with pytest.raises(ValueError, match=words):
        dfo_dist.minimize(np.sum, [0.2, 0.1], **QUICK | options)


def test_the_wrong_number_of_values_is_named():
    result = dfo_dist.minimize(np.sum, [1, 1], constraints=NonlinearConstraint(np.sin, [0] * 3, 1), **QUICK)
    assert result.status is Status.OBJECTIVE_FAILED and "has 2 values, where 3 are expected" in result.message

"""Noise that nobody announced, the classical models, and restarts."""

import zlib

import numpy as np
import pytest
from scipy.optimize import Bounds
from trust_region_support import (
    decay,
    finish,
    freudenstein_roth,
    in_form,
    points_of,
    purposes_of,
    rosenbrock,
    solve,
    squared,
)

from dfo_dist import Optimizer, Status, TrustRegionSettings

both_forms = pytest.mark.parametrize("least_squares", [False, True], ids=["scalar", "squares"])


def bowl(x):
    return 5 + (x[0] - 1) ** 2 + 3 * (x[1] + 0.5) ** 2


def noisy(function, deviation, seed=0):
    rng = np.random.default_rng(seed)
    return lambda x: (clean := function(x)) + deviation * rng.standard_normal(np.shape(clean))


@pytest.mark.parametrize("noise", ["auto", True, 0.05])
def test_random_noise_is_measured_and_averaged_out(noise):
    result = solve(noisy(bowl, 0.05), [3, 2], noise=noise, workers=16, tol=1e-10)
    assert result.status is Status.NOISE_LEVEL and result.restarts > 0
    assert bowl(result.x) - 5 < 0.02
    assert result.noise == pytest.approx(0.05, rel=0.35)
    assert abs(result.fun - bowl(result.x)) < 4 * result.standard_error < 2 * result.noise
    assert result.fun > min(result.history["value"].to_pylist())  # not the luckiest draw


def test_a_solvers_repeatable_jitter_is_noise_too():
    result = solve(lambda x: bowl(x) + 0.01 * np.random.default_rng(zlib.crc32(x.tobytes())).standard_normal(), [3, 2])
    assert result.status is Status.NOISE_LEVEL
    assert result.noise == pytest.approx(0.01, rel=0.5) and bowl(result.x) - 5 < 0.01


def test_the_step_of_a_rounded_value_is_its_noise():
    result = solve(lambda x: round(bowl(x) + np.cos(x[0]), 4), [3, 2], workers=8)
    assert result.success and 0.3 < result.noise / (1e-4 / 12**0.5) < 3


@pytest.mark.parametrize("workers", [1, 8])
def test_a_misfit_that_prints_as_zero_is_not_restarted(workers):
    result = solve(lambda x: round(squared(decay)(x), 6), [1, 1, 1], workers=workers)
    assert result.success and result.fun < 2e-6 and result.restarts == 0


@pytest.mark.parametrize("seed", range(6))
def test_restarts_never_trade_a_repeatable_value_for_a_much_worse_one(seed):
    result = solve(lambda x: bowl(x.round(3) + 3e-4) - 5, [3, 2], workers=8, seed=seed)
    assert bowl(result.x) - 5 < 1e-4


def test_noise_does_not_hide_a_variable_that_starts_tiny():
    assert bowl(solve(noisy(bowl, 0.01), [1e-9, 2], workers=16).x) - 5 < 0.02


@both_forms
def test_a_deterministic_objective_pays_one_repeat(least_squares):
    result = solve(in_form(decay, least_squares), [1, 1, 1], least_squares=least_squares)
    assert result.noise == result.standard_error == 0
    assert len(np.unique(points_of(result), axis=0)) >= result.nfev - 1 and "check" not in purposes_of(result)


def test_no_noise_means_no_repeat():
    assert "repeat" not in purposes_of(solve(bowl, [3, 2], noise=False))


def test_a_lucky_draw_does_not_reach_the_target():
    result = solve(noisy(bowl, 0.1), [3, 2], target=4.95, workers=64)
    assert min(result.history["value"].to_pylist()) < 4.95 and result.status is Status.NOISE_LEVEL


def test_repeats_for_averaging_share_a_round():
    result = solve(noisy(bowl, 0.05), [3, 2], workers=12, max_evals=60, settings=TrustRegionSettings(repeats=3))
    third = points_of(result)[np.array(result.history["round"]) == 3]
    assert np.unique(third, axis=0, return_counts=True)[1].tolist() == [3] * 4


@pytest.mark.parametrize(
    "choice",
    [{"restart": "moving"}, {"restart": "fixed"}, {"restart": "hard"}, {"repeats": "radius"}, {"points": 30}],
    ids=str,
)
def test_each_remedy_for_noise_works(choice):
    settings = TrustRegionSettings(fruitless_restarts=1, **choice)
    result = solve(noisy(decay, 0.01), [1, 1, 1], least_squares=True, surrogate="linear", settings=settings)
    assert result.success and result.restarts > 0 and squared(decay)(result.x) < 1e-3
    history = result.history.to_pandas()
    assert history[history.purpose == "restart"].groupby("round").size().max() > 1 or "repeats" in choice


def test_detecting_stagnation_restarts_sooner():
    def first_restart(detect, seed):
        settings = TrustRegionSettings(detect_stagnation=detect, fruitless_restarts=1)
        result = solve(noisy(bowl, 0.05, seed), [3, 2], surrogate="linear", max_evals=600, settings=settings)
        return [*purposes_of(result), "restart"].index("restart")

    detecting, waiting = (sum(first_restart(detect, seed) for seed in range(5)) for detect in (True, False))
    assert detecting < waiting


@pytest.mark.parametrize(
    ("surrogate", "least_squares", "points"), [("linear", True, None), ("linear", True, 3), ("quadratic", False, 6)]
)
def test_the_classical_models_converge_on_one_worker(surrogate, least_squares, points):
    options = {"least_squares": least_squares, "surrogate": surrogate, "settings": TrustRegionSettings(points=points)}
    result = solve(in_form(rosenbrock, least_squares), [-1.2, 1], workers=1, **options)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-4)


def test_a_reduced_start_makes_progress_before_a_gradient_is_paid_for():
    def cost_after(evaluations, initial_points):
        settings = TrustRegionSettings(initial_points=initial_points)
        options = {"least_squares": True, "surrogate": "linear", "workers": 1, "settings": settings}
        return solve(lambda x: x - np.linspace(2, 3, 20), np.ones(20), max_evals=evaluations, **options).cost

    assert cost_after(20, 2) < 0.8 * cost_after(20, None)
    assert cost_after(200, 2) < 1e-12


@both_forms
@pytest.mark.parametrize("workers", [1, 32])
def test_seeking_the_global_minimum_solves_freudenstein_roth(least_squares, workers):
    options = {"least_squares": least_squares, "workers": workers, "seek_global": True, "target": 1e-12}
    result = solve(in_form(freudenstein_roth, least_squares), [0.5, -2], **options)
    np.testing.assert_allclose(result.x, [5, 4], atol=1e-5)


def test_restarts_run_at_once_and_the_distinct_minima_are_listed():
    def wells(x):
        return (x[0] ** 2 - 1) ** 2 + (x[1] ** 2 - 1) ** 2 + 0.2 * x[0] + 0.1 * x[1]

    box = [(-2, 2)] * 2
    assert (solve(wells, [1.1, 1.1], bounds=box, workers=2).x > 0).all()
    result = solve(wells, [1.1, 1.1], bounds=Bounds([-2, -2], [2, 2]), workers=36, seek_global=True)
    assert result.status is Status.FRUITLESS_RESTARTS and (result.x < 0).all()
    corners = [tuple(np.round(x)) for x, _ in result.minima]
    assert corners[0] == (-1, -1) and len(set(corners)) == len(corners) >= 3
    assert [value for _, value in result.minima] == sorted(wells(x) for x, _ in result.minima)
    history = result.history.to_pandas()
    assert history.groupby("round").purpose.apply(lambda each: {"restart", "trial"} <= set(each)).any()


def test_spare_workers_find_a_better_basin_in_plain_sight():
    """The first variable slides to its nearer bound, but the farther one is lower."""

    def tilted(x):
        return np.cosh(20 * (x[1] + 0.7)) - x[0] ** 2 + 5

    options = {"bounds": Bounds([-1, -1], [30, 30]), "x_scale": 0.1}
    few, many = (
        [solve(tilted, [-0.9, -0.9], workers=workers, seed=seed, **options).x[0] for seed in range(16)]
        for workers in (1, 16)
    )
    assert many.count(30) > few.count(30)


@both_forms
def test_a_variable_that_matters_only_later_is_not_reported_as_ignored(least_squares):
    optimizer = Optimizer([0, 1, 1], least_squares=least_squares, workers=8)
    result = finish(optimizer, in_form(decay, least_squares))
    assert optimizer.ignored == [1] and result.ignored == []

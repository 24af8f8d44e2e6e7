"""The optimizer's contract, with the default method."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import Bounds, OptimizeResult, lsq_linear
from trust_region_support import decay, finish, in_form, points_of, purposes_of, rosenbrock, solve, squared

from dfo_dist import FiniteDifferenceSettings, Optimizer, Status, TrustRegionSettings

both_forms = pytest.mark.parametrize("least_squares", [False, True], ids=["scalar", "squares"])
seeds = st.integers(0, 2**32 - 1)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=seeds, n=st.integers(1, 5), workers=st.sampled_from([1, 3, 16]), least_squares=st.booleans())
def test_random_boxed_fits_reach_the_exact_optimum_without_leaving_the_box(seed, n, workers, least_squares):
    rng = np.random.default_rng(seed)
    units = 10 ** rng.uniform(-4, 4, n)
    matrix, data = rng.standard_normal((2 * n + 2, n)), 3 * rng.standard_normal(2 * n + 2)
    lower, upper = rng.uniform(-2, 0, n), rng.uniform(0.1, 2, n)
    box = Bounds(lower * units, upper * units)
    function = in_form(lambda x: matrix @ (x / units) - data, least_squares)
    x0 = rng.uniform(box.lb, box.ub)
    result = solve(function, x0, bounds=box, workers=workers, least_squares=least_squares, tol=1e-10)
    assert result.success
    assert ((points_of(result) >= box.lb) & (points_of(result) <= box.ub)).all()
    np.testing.assert_allclose(result.x / units, lsq_linear(matrix, data, (lower, upper), "bvls").x, atol=1e-4)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(seed=seeds, least_squares=st.booleans())
def test_results_may_come_in_any_subset_and_any_order(seed, least_squares):
    rng, function = np.random.default_rng(seed), in_form(decay, least_squares)
    optimizer, pending = Optimizer([1, 1, 1], least_squares=least_squares, workers=12), []
    while not optimizer.done:
        pending += list(optimizer.ask(12 - len(pending)))
        assert 0 < len(pending) == optimizer.pending <= 12
        ready = [pending.pop(rng.integers(len(pending))) for _ in range(rng.integers(1, len(pending) + 1))]
        optimizer.tell(ready, [function(x) for x in ready])
    assert optimizer.result().success
    np.testing.assert_allclose(optimizer.result().x, [3, 0.8, 0.5], atol=1e-5)


def test_a_batch_holds_trial_steps_and_their_perturbations_together():
    history = solve(rosenbrock, [-1.2, 1, 0.5], least_squares=True, workers=16).history.to_pandas()
    assert {"trial", "perturbation"} <= set(history.purpose[history["round"] == 2])


def test_a_seed_fixes_the_run():
    runs = [points_of(solve(squared(decay), [1, 1, 1], seed=seed, max_evals=48)) for seed in (1, 1, 2)]
    assert np.array_equal(runs[0], runs[1]) and not np.array_equal(runs[0], runs[2])


def test_workers_beyond_any_use_stay_idle():
    result = solve(rosenbrock, [-1.2, 1], least_squares=True, workers=1000)
    assert result.success and result.rounds <= 8 and result.nfev < 500


@both_forms
def test_earlier_evaluations_are_reused(least_squares):
    function = in_form(decay, least_squares)
    first = solve(function, [1, 1, 1], least_squares=least_squares)
    known = points_of(first)[: len(first.history) * 2 // 3]
    optimizer = Optimizer([1, 1, 1], least_squares=least_squares, workers=8)
    optimizer.restore(known, [function(x) for x in known])
    result = finish(optimizer, function)
    assert result.success and result.nfev < first.nfev
    np.testing.assert_allclose(result.x, [3, 0.8, 0.5], atol=1e-6)


def test_only_representable_points_are_proposed():
    def to_four_digits(x):
        return np.array([float(f"{each:.3e}") for each in x])

    result = solve(decay, [1, 1, 1], least_squares=True, quantize=lambda x: to_four_digits(x))
    assert all(np.array_equal(x, to_four_digits(x)) for x in points_of(result))
    assert result.success and result.nfev < 200
    np.testing.assert_allclose(result.x, [3, 0.8, 0.5], atol=2e-3)


def test_a_refused_tell_changes_nothing():
    optimizer = Optimizer([1, 1, 1], least_squares=True, workers=4)
    points = optimizer.ask()
    with pytest.raises(ValueError, match="changed from 20 to 2"):
        optimizer.tell(points, [*map(decay, points[:3]), [1, 2]])
    assert (optimizer.pending, optimizer.nfev) == (4, 0)
    optimizer.tell(points, [decay(x) for x in points])
    assert finish(optimizer, decay).success


def test_the_result_has_scipys_meanings_and_a_short_summary():
    result = solve(lambda x: decay(x) + 0.01 * np.cos(7 * np.arange(20)), [1, 1, 1], least_squares=True)
    assert isinstance(result, OptimizeResult) and result.status > 0 and result.nfev == len(result.history)
    assert result.cost == pytest.approx(result.fun @ result.fun / 2) and result.jac.shape == (20, 3)
    assert repr(result).startswith(result.message) and len(repr(result).splitlines()) < 8


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"surrogate": "kriging"}, "surrogate must be one of"),
        ({"method": "newton"}, "method must be one of"),
        ({"noise": -1}, "noise must be"),
        ({"workers": 0}, "workers must be at least 1"),
        ({"max_evals": 2.5}, "max_evals must be a whole number"),
        ({"x_scale": [1, 0]}, r"x_scale\[1\]"),
        ({"settings": FiniteDifferenceSettings()}, "must be a TrustRegionSettings"),
    ],
)
def test_bad_options_are_named(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        Optimizer([1, 2], **options)


@pytest.mark.parametrize("bad", [{"restart": "soft"}, {"points": 1}, {"repeats": 0}, {"ftol": -1}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        TrustRegionSettings(**bad)


def test_too_many_variables_are_refused():
    with pytest.raises(ValueError, match="the limit is"):
        Optimizer(np.ones(100_000))


@pytest.mark.parametrize(
    ("function", "options", "status"),
    [
        (lambda x: np.cosh(x - 2).sum(), {}, Status.SMALL_DECREASE),
        (lambda x: np.sum((x - np.pi) ** 6), {"settings": TrustRegionSettings(ftol=0, xtol=0.01)}, Status.SMALL_RADIUS),
        (lambda x: x * x - 2, {"least_squares": True}, Status.SMALL_OBJECTIVE),
        (squared(rosenbrock), {"max_evals": 11}, Status.MAX_EVALS),
        (lambda x: np.cosh(x - 2).sum(), {"target": 2.1}, Status.TARGET),
        (lambda x: 4.0, {}, Status.CONSTANT),
        (lambda x: np.nan, {}, Status.OBJECTIVE_FAILED),
        (lambda x: x.sum(), {}, Status.UNBOUNDED),
        (lambda x: x.sum(), {"bounds": Bounds([0.5, 1.5], [0.5, 1.5])}, Status.ALL_FIXED),
        (lambda x: 1.0 if x.tolist() == [0.5, 1.5] else np.nan, {}, Status.SLOW_PROGRESS),
    ],
    ids=lambda each: each.name if isinstance(each, Status) else "",
)
def test_each_stopping_rule_has_its_status(function, options, status):
    result = solve(function, [0.5, 1.5], **options)
    assert result.status is status and result.success == (status > 0)
    assert result.message.startswith(status.message.split(". ")[0])


@both_forms
@pytest.mark.parametrize("surrogate", ["rbf", "nn"])
def test_other_surrogates_propose_trial_steps(surrogate, least_squares):
    result = solve(in_form(decay, least_squares), [9, 3, 4], least_squares=least_squares, surrogate=surrogate)
    assert result.success and "surrogate" in purposes_of(result)
    np.testing.assert_allclose(result.x, [3, 0.8, 0.5], atol=1e-5)


def test_ask_and_tell_loads_neither_ray_nor_torch():
    script = (
        "import sys, dfo_dist\n"
        "optimizer = dfo_dist.Optimizer([1.0], workers=4)\n"
        "while not optimizer.done: optimizer.tell(points := optimizer.ask(), (points[:, 0] - 3) ** 2)\n"
        "print(round(optimizer.result().x[0]), {'ray', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "3 set()"

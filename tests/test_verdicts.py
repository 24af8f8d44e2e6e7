"""What a run says of itself is true: generated problems of every kind, and one small case of each known trap."""

import numpy as np
import pytest
from scipy.optimize import least_squares, rosen

import dfo_dist
from benchmarks.verdicts.cases import Case, moved, noisy
from benchmarks.verdicts.judging import build, judge, solve
from benchmarks.verdicts.kinds import KINDS
from dfo_dist import Optimizer, Status
from dfo_dist.methods.rounding import rounding_error
from tests.test_hard_cases_support import METHODS, run_inline

TIMES = np.linspace(0, 3, 30)
MEASURED = 2 * np.exp(-1.5 * TIMES) + 0.5 + 0.03 * np.cos(40 * TIMES**2)

each_method = pytest.mark.parametrize("method", METHODS)


def decay(x):
    return x[0] * np.exp(-x[1] * TIMES) + x[2] - MEASURED


def errors_of(fit):
    return np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)) * 2 * fit.cost / (fit.fun.size - fit.x.size))


BEST = least_squares(decay, [1, 1, 1], "3-point", ftol=1e-14, xtol=1e-14, gtol=1e-14)


@each_method
@pytest.mark.parametrize("kind", KINDS)
def test_a_generated_problem_is_solved_and_says_so(kind, method):
    seed = next(seed for seed in range(7) if build(kind, seed)[1] == 8)
    verdict = judge(kind, seed, method)
    assert verdict.shortfall <= 1 and not verdict.false_failure and not verdict.wrong_errors


@each_method
@pytest.mark.parametrize("workers", [1, 8, 64])
def test_a_fit_ends_within_a_tenth_of_a_standard_error_and_tol_gives_more(method, workers):
    loose, tight = (
        run_inline(dfo_dist.least_squares, decay, [1, 1, 1], workers=workers, method=method, **tol)
        for tol in ({}, {"tol": 1e-12})
    )
    assert loose.success and tight.success and loose.rounds <= tight.rounds + 2  # their paths may part
    assert "standard errors from the best fit" in loose.message and "tol" in loose.message
    assert (np.abs(loose.x - BEST.x) < 0.12 * errors_of(BEST)).all() and loose.cost < BEST.cost * 1.001
    np.testing.assert_allclose(tight.x, BEST.x, rtol=1e-5)


def test_resuming_with_a_tolerance_goes_on_from_where_the_run_stopped(tmp_path):
    def run(**options):
        return run_inline(dfo_dist.least_squares, decay, [9, 4, -3], workers=2, **options)

    first, again, further = (run(run_dir=tmp_path, **tol) for tol in ({}, {}, {"tol": 1e-12}))
    assert again.message == first.message and again.nfev <= first.nfev + 2
    np.testing.assert_allclose(further.x, BEST.x, rtol=1e-5)
    assert further.success and further.nfev - again.nfev < run(tol=1e-12).nfev * 0.7


@each_method
@pytest.mark.parametrize("decimals", [3, 4])
def test_printed_digits_give_true_errors_and_are_the_least_noise(method, decimals):
    def printed(x):
        return np.round(decay(x) + MEASURED, decimals) - MEASURED

    result = run_inline(dfo_dist.least_squares, printed, [1, 1, 1], workers=16, method=method)
    assert result.success
    np.testing.assert_allclose(result.x_errors, errors_of(BEST), rtol=0.25)
    assert 0.5 < result.noise / (10.0**-decimals * np.sqrt(2 * BEST.cost / 12)) < 2


@pytest.mark.parametrize("seed", range(5))
def test_a_grid_is_found_under_any_weights_and_targets_and_never_invented(seed):
    rng = np.random.default_rng(seed)
    outputs, targets, weight = 40 + rng.normal(size=(12, 30)), rng.normal(40, size=30), rng.uniform(1, 99)
    assert rounding_error(weight * (outputs.round(4) - targets)) == pytest.approx(weight * 1e-4 * 2.5**0.5, rel=0.05)
    assert rounding_error(weight * (outputs - targets)) == 0


@each_method
@pytest.mark.parametrize("origin", [1e3, 1e6])
def test_a_shift_of_origin_costs_few_rounds(method, origin):
    case = Case(lambda x: decay(x) + MEASURED, np.ones(3), BEST.x, MEASURED)
    near, far = (solve(each, workers=8, method=method) for each in (case, moved(case, np.r_[0, origin, 0], np.ones(3))))
    assert far.success and far.cost < BEST.cost * 1.001 and far.rounds <= near.rounds + 8


def test_a_given_x_scale_holds():
    result = solve(Case(lambda x: np.array([np.cosh(x - 1e6).sum()]), 1e6 + np.ones(2), 0), x_scale=1, workers=8)
    assert result.success and np.abs(np.array(result.history["x"].to_pylist()) - 1e6).max() < 5


@pytest.mark.parametrize("penalty", [1e3, 1e10, 1e30])
def test_a_penalty_beside_the_start_is_no_reason_to_narrow_a_scale(penalty):
    result = run_inline(dfo_dist.minimize, lambda x: penalty if x[0] > 2 else x @ x + 1, [2, 1], workers=8)
    assert result.success and result.fun < 1 + 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_additive_noise_at_a_minimum_of_zero_is_reported_truly(seed):
    case = Case(lambda x: np.array([(x - 1) @ (x - 1)]), np.array([3.0, -2, 4]), np.ones(3))
    result = solve(noisy(case, np.random.default_rng(seed), additive=0.1), workers=32)
    assert result.success and case.value(result.x) < 0.05 and 0.04 < result.noise < 0.25
    assert abs(result.fun - case.value(result.x)) < 5 * result.standard_error


@pytest.mark.parametrize("x0", [[0, 0], [1, -2]])
def test_a_start_at_a_minimum_of_zero_succeeds_at_once(x0):
    result = run_inline(dfo_dist.minimize, lambda x: (x - x0) @ (x - x0), x0, workers=32)
    assert result.success and result.rounds <= 5 and result.fun == 0


def test_a_plateau_with_nothing_better_behind_it_is_named():
    result = run_inline(dfo_dist.minimize, lambda x: 1 + (x[0] - 1) ** 2 + np.exp(-(x[1] ** 2)), [3, 1], workers=8)
    assert result.fun < 1 + 1e-5 and "x[1] has no effect any more" in result.message


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("function", "least", "named"),
    [
        (lambda x: 1 + abs(x[0] - np.pi) + 2 * abs(x[1] + x[0]), 1, "kink"),
        (lambda x: np.nan if x.sum() < 1 else x @ x, 0.5, "edge"),
    ],
    ids=["kink", "edge"],
)
def test_a_minimum_that_is_not_smooth_is_a_success_and_is_named(function, least, named, seed):
    result = run_inline(dfo_dist.minimize, function, [2, 1.5], workers=8, seed=seed)
    assert result.success and named in result.message and result.fun < least + 1e-4


def test_a_variable_on_a_bound_has_no_error_and_is_held_for_the_others():
    result = run_inline(dfo_dist.least_squares, decay, [1, 1, 1], bounds=([0, 0, 0.52], 9), workers=8)
    held = least_squares(lambda x: decay([*x, 0.52]), [1, 1])
    assert result.success and result.x[2] == 0.52 and np.isnan(result.x_errors[2])
    np.testing.assert_allclose(result.x_errors[:2], errors_of(held), rtol=0.05)


def test_errors_that_are_not_known_yet_are_not_given():
    result = run_inline(dfo_dist.least_squares, decay, [1, 1, 1], max_evals=3)
    assert result.x_errors is None and np.isnan(result.jac).all() and result.undetermined == []


@each_method
def test_a_whole_number_is_tried_at_its_neighbours(method):
    def residuals(x):
        return np.array([x[0] - 7.3, x[1] - x[0]])

    residuals.quantize = lambda x: np.array([np.round(x[0]), x[1]])
    result = run_inline(dfo_dist.least_squares, residuals, [2, 1], workers=4, method=method)
    assert result.success and result.x[0] == 7 and "vanish" not in result.message
    assert {6, 8} <= {x[0] for x in result.history["x"].to_pylist()}


@each_method
@pytest.mark.parametrize("workers", [1, 8])
def test_an_outage_is_named_and_forgotten(method, workers, tmp_path):
    calls = iter(range(10**6))

    def licensed(x):
        if next(calls) >= 24:
            raise OSError("licence server down")
        return rosen(x)

    options = {"workers": workers, "method": method}
    down, resumed = (
        run_inline(dfo_dist.minimize, f, [-1.2, 1], run_dir=tmp_path, **options) for f in (licensed, rosen)
    )
    assert down.status is Status.OBJECTIVE_FAILED and "licence server down" in down.message and down.nfail <= 40
    assert down.fun < rosen([-1.2, 1])
    assert resumed.success and resumed.fun < 1e-8
    assert resumed.nfev - down.nfev <= 1.5 * run_inline(dfo_dist.minimize, rosen, [-1.2, 1], **options).nfev


@each_method
def test_points_that_come_back_in_single_precision_count(method):
    optimizer = Optimizer([-1.2, 1], workers=4, method=method)
    while not optimizer.done:
        points = optimizer.ask().astype(np.float32).astype(float)
        assert len(points)
        optimizer.tell(points, [rosen(x) for x in points])
    assert optimizer.result().fun < 1e-4


@each_method
def test_a_point_can_be_withdrawn(method):
    optimizer, rng, told = (
        Optimizer([1, 1, 1], least_squares=True, workers=8, method=method),
        np.random.default_rng(0),
        0,
    )
    while not optimizer.done:
        points = optimizer.ask()
        assert len(points)
        lost = rng.random(len(points)) < 0.15
        optimizer.withdraw(points[lost])
        optimizer.tell(points[~lost], [decay(x) for x in points[~lost]])
        told += (~lost).sum()
    result = optimizer.result()
    assert result.success and result.cost < BEST.cost * 1.001 and (result.nfev, result.nfail) == (told, 0)
    with pytest.raises(ValueError, match="not pending"):
        optimizer.withdraw([result.x])


def test_asking_for_many_points_changes_neither_workers_nor_budget():
    optimizer = Optimizer([1, 1], workers=4)
    budget = optimizer.max_evals
    assert len(optimizer.ask(1000)) > 4
    assert (optimizer.workers, optimizer.max_evals) == (4, budget)

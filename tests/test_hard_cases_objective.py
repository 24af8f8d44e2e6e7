"""Objectives that misbehave, for both methods and both forms under default settings."""

import itertools

import numpy as np
import pytest

import dfo_dist
from tests.test_hard_cases_support import METHODS, OPTIMUM, START, bowl, each_solver, run_inline, valley

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # no overflow, whatever the objective returns


def gap(x):
    return bowl(x) @ bowl(x)


def six_digits(values):
    return np.vectorize(lambda value: float(f"{value:.5e}"))(values)[()]


def single(values):
    return np.asarray(values, dtype=np.float32)[()]


@each_solver
@pytest.mark.parametrize("rounding", [six_digits, single])
@pytest.mark.parametrize("offset", [0.0, 1.0], ids=["zero", "nonzero"])
def test_rounded_output_is_followed_to_its_floor(solve, rounding, offset):
    run = solve(lambda x: np.append(bowl(x), offset), START, output=rounding, tol=1e-10)
    assert run.result.success
    assert gap(run.result.x) < (3e-5 if offset else 1e-9)  # three steps of the sixth digit


@each_solver
def test_rounded_output_in_a_curved_valley(solve):
    run = solve(lambda x: np.append(valley(x), 1), [-1.2, 1.0], output=six_digits)
    assert run.result.success
    assert valley(run.result.x) @ valley(run.result.x) < 1e-3  # of the cost, as is promised


@each_solver
def test_rounded_input_is_followed_to_its_floor(solve):
    run = solve(lambda x: bowl(six_digits(x) + np.pi * 1e-3), START)
    assert run.result.success
    np.testing.assert_allclose(run.result.x + np.pi * 1e-3, OPTIMUM, atol=5e-5)


@each_solver
@pytest.mark.parametrize("workers", [1, 8])
def test_heavy_noise_gives_a_good_x_and_an_honest_value(solve, workers):
    rng = np.random.default_rng(workers)
    run = solve(
        lambda x: np.append(bowl(x), 3),
        START,
        output=lambda y: y + rng.normal(0, 0.15 if np.ndim(y) else 1, np.shape(y)),  # about 1 in the value, either way
        workers=workers,
        max_evals=600,
    )
    assert gap(run.result.x) < 1
    assert run.value == pytest.approx(9 + gap(run.result.x), abs=1)  # the luckiest draw is about 3 too low
    assert 0.4 < run.result.noise * (2 if solve.least_squares else 1) < 2.5
    assert 0 < run.result.standard_error < run.result.noise


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("coupled", [False, True], ids=["separable", "coupled"])
def test_a_kink_gives_steady_progress_and_no_false_success(method, coupled):
    def kinked(x):
        return np.abs(bowl(x)[:3] if coupled else x - OPTIMUM).sum()

    result = run_inline(dfo_dist.minimize, kinked, START, method=method, max_evals=600)
    assert result.fun < 1e-3 * kinked(START)
    assert not result.success or result.fun < 1e-4


@pytest.mark.parametrize("method", METHODS)
def test_a_kinked_valley_gives_no_false_success(method):
    result = run_inline(dfo_dist.minimize, lambda x: np.abs(valley(x)).sum(), [-1.2, 1.0], method=method, max_evals=600)
    assert result.fun < 2.3  # the valley's floor is at 2.2 beside the start
    assert not result.success or result.fun < 1e-3


@each_solver
def test_an_ignored_variable_is_named_early(solve):
    def skipping(x):
        return bowl(x[[0, 1, 3]])

    x0 = np.insert(START, 2, 4.0)
    assert solve(skipping, x0, max_evals=4 * (len(x0) + 1)).result.ignored == [2]
    run = solve(skipping, x0)
    assert run.result.success and run.result.ignored == [2] and "x[2]" in repr(run.result)
    np.testing.assert_allclose(run.result.x[[0, 1, 3]], OPTIMUM, atol=1e-5)


@each_solver
def test_all_ignored_variables_are_named(solve):
    assert solve(lambda x: np.ones(2), START).result.ignored == [0, 1, 2]


@each_solver
@pytest.mark.parametrize("workers", [1, 8])
def test_an_objective_that_always_raises_stops_at_once_with_its_traceback(solve, workers):
    def broken_simulation(x):
        raise FileNotFoundError("mesh.dat is missing")

    run = solve(broken_simulation, START, workers=workers)
    assert run.result.status is dfo_dist.Status.OBJECTIVE_FAILED and not run.result.success
    assert len(run.points) <= 16
    assert "mesh.dat is missing" in run.result.message and "broken_simulation" in run.result.message


@each_solver
def test_an_objective_that_is_always_nan_stops_at_once(solve):
    run = solve(lambda x: np.full(2, np.nan), START)
    assert run.result.status is dfo_dist.Status.OBJECTIVE_FAILED
    assert len(run.points) <= 16


@each_solver
def test_a_failure_at_x0_alone_is_survived(solve):
    run = solve(lambda x: bowl(x) * (np.nan if np.array_equal(x, START) else 1), START)
    assert run.result.success and gap(run.result.x) < 1e-10


@each_solver
@pytest.mark.parametrize("workers", [1, 8])
@pytest.mark.parametrize("bad", [np.nan, 1e15, 1e150, np.inf], ids=["nan", "1e30", "1e300", "inf"])
def test_a_bad_half_space_is_steered_clear_of(solve, bad, workers):
    """The start touches one bad region, and the way to the optimum brushes another."""

    def is_bad(x):
        return x[0] > START[0] or x[0] + x[1] < -1.05

    run = solve(lambda x: np.array([bad, 0, 0, 0]) if is_bad(x) else bowl(x), START, workers=workers)
    assert run.result.success and gap(run.result.x) < 1e-10
    assert np.mean([is_bad(x) for x in run.points]) < 0.5


@each_solver
def test_an_optimum_beyond_a_failing_region_is_approached(solve):
    run = solve(lambda x: (x - OPTIMUM) * (np.nan if x[0] < 1.5 else 1), START, max_evals=600)
    assert run.result.x[0] >= 1.5 and run.value < 0.25 + 0.01


@each_solver
@pytest.mark.parametrize("workers", [1, 8])
def test_random_exceptions_are_survived(solve, workers):
    failures = itertools.cycle(np.random.default_rng(workers).permutation(10) == 0)

    def flaky(x):
        if next(failures):
            raise RuntimeError("no licence")
        return valley(x)

    run = solve(flaky, [-1.2, 1.0], workers=workers)
    assert run.result.success and run.result.nfail > 0
    np.testing.assert_allclose(run.result.x, 1, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_one_nan_residual_fails_only_its_evaluation(method):
    calls = iter(range(10**6))
    result = run_inline(
        dfo_dist.least_squares,
        lambda x: np.append(bowl(x), np.nan if next(calls) % 5 == 2 else 0),
        START,
        method=method,
    )
    assert result.success and result.nfail > 0 and gap(result.x) < 1e-10
    assert np.isfinite(result.fun).all() and np.isfinite(result.jac).all()


@each_solver
def test_overwriting_x_or_reusing_a_buffer_changes_nothing(solve):
    buffer = np.empty(4)

    def untidy(x):
        buffer[:] = bowl(x)
        x[:] = np.nan
        return buffer

    run, clean = (solve(function, START, workers=4, max_evals=40, synchronous=True) for function in (untidy, bowl))
    np.testing.assert_array_equal(run.points, clean.points)
    np.testing.assert_array_equal(run.result.x, clean.result.x)
    np.testing.assert_array_equal(run.result.fun, clean.result.fun)


@each_solver
@pytest.mark.parametrize("workers", [1, 8])
def test_a_deterministic_objective_is_not_paid_for_twice(solve, workers):
    run = solve(lambda x: np.append(valley(x), 1), [-1.2, 1.0], workers=workers)
    assert run.result.success and run.result.noise < 1e-10
    assert len(run.points) - len(np.unique(run.points, axis=0)) <= 4

"""Awkward problems, as users give them, for both methods and both forms under default settings."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import Bounds

import dfo_dist
from tests.test_hard_cases_support import METHODS, OPTIMUM, START, bowl, each_solver, run_inline, valley


@each_solver
@pytest.mark.parametrize("offset", [0.0, 2.0], ids=["zero", "nonzero"])
def test_a_start_at_the_solution_ends_soon(solve, offset):
    run = solve(lambda x: np.append(bowl(x), offset), OPTIMUM)
    assert run.result.success
    assert run.result.nfev <= 25 * (len(OPTIMUM) + 1)
    np.testing.assert_allclose(run.result.x, OPTIMUM, atol=1e-6)
    assert run.value == pytest.approx(offset**2, abs=1e-12)
    assert run.result.message and run.result.history.num_rows == run.result.nfev


@each_solver
def test_a_constant_objective_ends_soon(solve):
    run = solve(lambda x: np.array([3.0, 4.0]), START)
    assert run.result.status is dfo_dist.Status.CONSTANT
    assert run.result.nfev <= 15 * (len(START) + 1)
    assert run.value == 25
    np.testing.assert_array_equal(run.result.x, START)


@each_solver
@pytest.mark.parametrize("x0", [0.5, [0.5], 0], ids=["scalar", "list", "zero"])
def test_one_variable(solve, x0):
    run = solve(lambda x: np.array([np.exp(x[0]) - 5, 1.0]), x0, tol=1e-10)
    assert run.result.success and run.result.nfev <= 80
    assert run.result.x.shape == (1,)
    assert run.result.x[0] == pytest.approx(np.log(5), abs=1e-5)


@each_solver
@pytest.mark.parametrize("x0", [[2, 1, 3], (2.0, 1.0, 3.0), np.array([2, 1, 3])], ids=["list", "tuple", "integers"])
def test_the_type_of_x0_changes_nothing(solve, x0):
    run, floats = solve(bowl, x0, max_evals=20), solve(bowl, np.array([2.0, 1.0, 3.0]), max_evals=20)
    np.testing.assert_array_equal(run.points, floats.points)
    assert run.result.x.dtype == float


@each_solver
@pytest.mark.parametrize("gap", [0, 1e-9])
def test_a_start_in_a_corner(solve, gap):
    x0 = np.array([-3 + gap, 2 - gap, 0 + gap])
    run = solve(bowl, x0, bounds=Bounds([-3, -4, 0], [4, 2, 5]))
    np.testing.assert_array_equal(run.points[0], x0)
    assert run.result.success
    np.testing.assert_allclose(run.result.x, OPTIMUM, atol=1e-5)


@each_solver
@pytest.mark.parametrize("gap", [0, 1e-9])
def test_a_start_in_the_optimal_corner_is_never_worsened(solve, gap):
    x0 = np.array([2.0, 0.0, 1.0]) + gap
    run = solve(lambda x: x - OPTIMUM, x0, bounds=Bounds([2, 0, 1], [5, 5, 5]))
    assert run.result.success
    assert run.value <= (x0 - OPTIMUM) @ (x0 - OPTIMUM)


@each_solver
def test_a_fixed_variable_costs_nothing(solve):
    run = solve(lambda x: valley(x[::2]), [-1.2, 7.0, 1.0], bounds=Bounds([-5, 7, -5], [5, 7, 5]), max_evals=30)
    without = solve(valley, [-1.2, 1.0], bounds=Bounds(-5, 5), max_evals=30)
    assert (run.points[:, 1] == 7).all() and run.result.x[1] == 7
    assert len(np.unique(run.points, axis=0)) == len(np.unique(without.points, axis=0))
    assert run.result.ignored == []


@each_solver
def test_all_variables_fixed(solve):
    run = solve(bowl, START, bounds=Bounds(START, START), workers=4)
    assert run.result.success and run.result.nfev == len(run.points) == 1
    assert run.value == pytest.approx(bowl(START) @ bowl(START))


@each_solver
@pytest.mark.parametrize("workers", [1, 8])
def test_an_optimum_beyond_the_bounds(solve, workers):
    bounds = Bounds([-1.3, -0.1], [0.3 + 0.4, 1.7])
    run = solve(valley, [-1.2, 1.0], bounds=bounds, workers=workers)
    assert (run.points >= bounds.lb).all() and (run.points <= bounds.ub).all()
    assert run.result.success
    np.testing.assert_allclose(run.result.x, [0.7, 0.49], atol=1e-5)
    assert solve(valley, run.result.x, bounds=bounds, max_evals=5).value <= run.value


@each_solver
def test_boxes_of_very_different_widths(solve):
    optimum, unit = np.array([1 + 3e-9, 0.25, 4.0]), np.array([1e-8, 1, 1])
    bounds = Bounds([1, 0, -1e30], [1 + 1e-8, 1, 1e30])
    run = solve(lambda x: bowl((x - optimum) / unit + OPTIMUM), [1 + 8e-9, 0.9, 0.0], bounds=bounds)
    assert run.result.success
    np.testing.assert_allclose((run.result.x - optimum) / unit, 0, atol=1e-4)
    assert np.abs(run.points).max() < 1e4


@each_solver
def test_one_sided_bounds(solve):
    run = solve(lambda x: x - OPTIMUM, [3.0, -5.0, 0.0], bounds=Bounds([2, -np.inf, -1e30], [np.inf, 0, np.inf]))
    assert run.result.success
    np.testing.assert_allclose(run.result.x, [2, *OPTIMUM[1:]], atol=1e-4)
    assert np.abs(run.points).max() < 1e4


@each_solver
def test_variables_of_very_different_sizes(solve):
    optimum = np.array([1e-12, 1, 1e9])
    run = solve(lambda x: bowl(x / optimum - 1 + OPTIMUM), optimum * [4, 0.3, 2], bounds=Bounds(0, 10 * optimum))
    assert run.result.success
    np.testing.assert_allclose(run.result.x, optimum, rtol=1e-5)


@each_solver
@pytest.mark.parametrize("x0", [[1e-9], [1e-9, 1e-9], [1e-9, 1.0]], ids=["alone", "both", "mixed"])
def test_a_tiny_start_does_not_set_the_scale(solve, x0):
    run = solve(lambda x: x - 3, x0)
    assert run.result.success
    np.testing.assert_allclose(run.result.x, 3, atol=1e-5)


@each_solver
@pytest.mark.parametrize(
    ("x0", "options", "named"),
    [
        ([0.0, 9.0], {"bounds": Bounds(-1, 1)}, r"x0\[1\]"),
        ([np.nan, 0.0], {}, r"x0\[0\]"),
        ([0.0, 0.0], {"bounds": Bounds([-1, 2], [1, -2])}, r"x\[1\]"),
        ([0.0, 0.0], {"bounds": Bounds([-1, -1, -1], [1, 1, 1])}, "bounds"),
        ([0.0, 0.0], {"max_eval": 10}, "max_eval"),
        ([0.0, 0.0], {"surrogate": "rfb"}, "surrogate"),
    ],
)
def test_a_faulty_problem_is_refused_by_name(solve, x0, options, named):
    calls = []
    with pytest.raises((ValueError, TypeError), match=named):
        solve(calls.append, x0, **options)
    assert not calls


@pytest.mark.parametrize("method", METHODS)
def test_an_output_of_the_wrong_shape_is_an_error(method):
    with pytest.raises(ValueError, match="must be a vector"):
        run_inline(dfo_dist.least_squares, lambda x: np.outer(x, x), START, method=method)
    with pytest.raises(ValueError, match="3 values"):
        run_inline(dfo_dist.minimize, lambda x: x, START, method=method)
    lengths = iter([3, 3, 2] + [3] * 100)
    with pytest.raises(ValueError, match="from 3 to 2"):
        run_inline(dfo_dist.least_squares, lambda x: x[: next(lengths)], START, method=method)


@pytest.mark.parametrize("method", METHODS)
def test_one_residual_is_fine_as_a_vector(method):
    result = run_inline(dfo_dist.least_squares, lambda x: [x @ x - 2], START, method=method)
    assert result.success and result.fun.shape == (1,) and result.jac.shape == (1, 3)
    assert result.x @ result.x == pytest.approx(2, abs=1e-5)


@each_solver
@pytest.mark.parametrize("max_evals", [1, len(START), len(START) + 2])
def test_max_evals_is_a_hard_limit(solve, max_evals):
    with ThreadPoolExecutor(8) as pool:
        run = solve(bowl, START, max_evals=max_evals, workers=8, executor=pool)
    assert len(run.points) == run.result.nfev == max_evals
    assert run.result.status is dfo_dist.Status.MAX_EVALS and not run.result.success
    assert run.value <= bowl(START) @ bowl(START)


@each_solver
def test_more_workers_are_never_much_slower(solve):
    runs = [solve(valley, [-1.2, 1.0], workers=workers, synchronous=True) for workers in (1, 2, 40)]
    for run in runs:
        assert run.result.success
        np.testing.assert_allclose(run.result.x, 1, atol=1e-4)
    one, few, many = (run.result.rounds for run in runs)
    assert few <= 1.2 * one and many <= 1.2 * few and many < one

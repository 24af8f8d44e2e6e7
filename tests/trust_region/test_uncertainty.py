"""Jacobians and standard errors of least-squares fits, against NIST's certified values."""

import numpy as np
import pytest
from trust_region_support import TIMES, decay, solve

from benchmarks.problems.nist import regressions

NIST = ["Misra1a", "Chwirut2", "DanWood", "Rat42", "Kirby2", "Thurber", "MGH09"]


@pytest.mark.parametrize("workers", [1, 16])
@pytest.mark.parametrize("name", NIST)
def test_parameters_and_their_errors_match_nist(name, workers):
    fit = regressions()[name]
    result = solve(fit.residuals, fit.starts[1], least_squares=True, workers=workers, tol=1e-10)
    assert result.success and result.undetermined == []
    np.testing.assert_allclose((result.x - fit.certified) / fit.deviations, 0, atol=1e-3)
    np.testing.assert_allclose(result.x_errors, fit.deviations, rtol=2e-3)
    assert 2 * result.cost == pytest.approx(fit.sum_of_squares, rel=1e-8)


@pytest.mark.parametrize("workers", [1, 16])
@pytest.mark.parametrize("name", NIST)
def test_by_default_a_fit_ends_within_a_fraction_of_its_errors(name, workers):
    fit = regressions()[name]
    result = solve(fit.residuals, fit.starts[1], least_squares=True, workers=workers)
    assert result.success and "standard errors from the best fit" in result.message and "tol" in result.message
    np.testing.assert_allclose((result.x - fit.certified) / fit.deviations, 0, atol=0.15)
    np.testing.assert_allclose(result.x_errors, fit.deviations, rtol=0.25)
    assert 2 * result.cost == pytest.approx(fit.sum_of_squares, rel=1e-3)


def scattered(x):
    return decay(x) + 0.02 * np.cos(7 * np.arange(len(TIMES)))


def test_the_jacobian_is_exact_for_long_residual_vectors():
    result = solve(lambda x: np.tile(scattered(x), 100), [1, 1, 1], least_squares=True, tol=1e-10)
    fading = np.exp(-result.x[1] * TIMES)
    exact = np.column_stack([fading, -result.x[0] * TIMES * fading, np.ones_like(TIMES)])
    np.testing.assert_allclose(result.jac, np.tile(exact, (100, 1)), atol=1e-4)


def test_parameters_that_the_data_cannot_determine_are_named():
    """Only the product of the first two matters, the fifth is ignored, and the sixth is fixed."""
    bounds = [-np.inf] * 5 + [2], [np.inf] * 5 + [2]
    result = solve(lambda x: scattered([x[0] * x[1], *x[2:4]]), [1, 2, 1, 1, 1, 2], least_squares=True, bounds=bounds)
    plain = solve(scattered, [1, 1, 1], least_squares=True)
    assert result.undetermined == [0, 1, 4] and "undetermined: x[0], x[1], x[4]" in repr(result)
    np.testing.assert_allclose(result.x_errors, [np.inf, np.inf, *plain.x_errors[1:], np.inf, 0], rtol=0.05)

"""Calls written for SciPy, with only the import changed. SciPy itself gives the expected answers."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import OptimizeWarning, rosen, rosen_der

import dfo_dist

INLINE = {"executor": "inline", "run_dir": False, "workers": 4}
T = np.linspace(0, 4, 30)
Y = 2.5 * np.exp(-1.3 * T) + 0.5 + np.random.default_rng(0).normal(0, 0.1, T.size)


def decay(t, a, b, c):
    return a * np.exp(-b * t) + c


def misfit(x):
    return decay(T, *x) - Y


def test_scipys_methods_and_derivatives_get_one_notice(capsys):
    options = {"gtol": 1e-6, "disp": True, "eps": 1e-4, "maxiter": 400, **INLINE}
    with pytest.warns(RuntimeWarning, match="method='BFGS' and jac and eps are ignored") as notices:
        result = dfo_dist.minimize(rosen, [1.3, 0.7], (), "BFGS", rosen_der, options=options)
    assert len(notices) == 1 and notices[0].filename == __file__
    assert result.success and result.x == pytest.approx(1, abs=1e-6)
    assert result.message in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:dfo_dist has its own method")
def test_a_function_may_return_its_gradient_too():
    def both(x, shift):
        return rosen(x - shift), rosen_der(x - shift)

    assert dfo_dist.minimize(both, [2, 2], 1, jac=True, **INLINE).x == pytest.approx(2, abs=1e-3)
    with ThreadPoolExecutor(4) as pool:
        options = INLINE | {"executor": pool}
        result = scipy.optimize.minimize(both, [1, 1], 1, dfo_dist.minimize, jac=True, options=options)
    values = [rosen(np.array(x) - 1) for x in result.history["x"].to_pylist()]
    assert result.history["value"].to_pylist() == values


def test_limits():
    start = np.full(5, -1.0)
    assert dfo_dist.minimize(rosen, start, options={"maxfev": 13}, **INLINE).nfev == 13
    limited = dfo_dist.minimize(rosen, start, options={"maxiter": 3, "maxfun": 15000}, **INLINE)
    assert (limited.success, limited.nit, limited.nfev) == (False, 3, 18)
    limited = dfo_dist.least_squares(misfit, [9, 9, 9], max_nfev=2, **INLINE)  # SciPy does not count its differences
    assert (limited.status, limited.nfev) == (0, 8) and "limit on iterations" in limited.message


def test_tolerances_buy_digits_or_save_rounds():
    expected = scipy.optimize.least_squares(misfit, [1, 1, 1], ftol=1e-15, xtol=1e-15, gtol=1e-15)
    loose, tight = (dfo_dist.least_squares(misfit, [1, 1, 1], ftol=ftol, **INLINE) for ftol in (0.1, 1e-12))
    assert loose.rounds < tight.rounds and tight.x == pytest.approx(expected.x, rel=1e-6)
    for tolerances in {"xtol": 1e-10}, {"gtol": 1e-10}, {"ftol": None, "xtol": 1e-7}:
        result = dfo_dist.least_squares(misfit, [1, 1, 1], **tolerances, **INLINE)
        assert result.success and result.x == pytest.approx(expected.x, rel=1e-4)


@pytest.mark.filterwarnings("ignore:dfo_dist has its own method")
def test_least_squares_in_scipys_order_with_its_fields():
    arguments = misfit, [1, 0.5, 0], "3-point", (0, [3, 1, 1]), "trf", 1e-10, 1e-10, 1e-10, 1.0, "soft_l1", 0.1
    theirs, ours = scipy.optimize.least_squares(*arguments), dfo_dist.least_squares(*arguments, diff_step=0.1, **INLINE)
    assert ours.x == pytest.approx(theirs.x, rel=1e-4) and ours.grad == pytest.approx(theirs.grad, abs=1e-3)
    assert ours.active_mask.tolist() == theirs.active_mask.tolist() == [0, 1, 0] and ours.optimality < 1e-3


def test_a_scalar_residual_and_an_array_as_args():
    assert dfo_dist.least_squares(
        lambda x, a, b: x[0] ** 2 - a * b, 1, args=np.array([2, 8]), **INLINE
    ).x == pytest.approx(4)
    assert dfo_dist.least_squares(lambda x, y: x - y, [0], args=np.array([2, 8]), **INLINE).x == pytest.approx(
        5, abs=0.3
    )


def test_basinhopping_steps_outside_the_bounds():
    def wavy(x):
        return np.cos(14.5 * x[0] - 0.3) + (x[0] + 0.2) * x[0]

    local = {"method": dfo_dist.minimize, "bounds": [(-0.3, 0.6)], "options": INLINE}
    result = scipy.optimize.basinhopping(wavy, [1.0], 6, stepsize=0.8, minimizer_kwargs=local, rng=1)
    assert result.x == pytest.approx(-0.1951, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_evls": 1}, "Did you mean 'max_evals'"),
        ({"maxiters": 1}, "Did you mean 'max_iterations'"),
        *(({name: 1}, "There are: ") for name in ("stepsize", "popsize", "tolerance_x", "order", "sigma", "mode")),
        ({"maxfev": 1, "max_evals": 2}, "twice"),
    ],
)
def test_hints_name_only_related_options(options, words):
    with pytest.raises(TypeError, match=words):
        dfo_dist.minimize(rosen, [0, 0], options=options, **INLINE)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"bounds": (0, [3, 1, 0.5])},
        {"p0": [2, 2, 2], "sigma": 0.1 + T / 10, "absolute_sigma": True, "maxfev": 5000},
        {"sigma": 0.01 * 0.5 ** np.abs(np.subtract.outer(T, T))},
        {"method": "trf", "loss": "soft_l1", "f_scale": 0.1},
        {"ydata": np.where(T == 0, np.nan, Y), "sigma": 0.1 + T, "nan_policy": "omit"},
    ],
)
def test_curve_fit(keywords):
    keywords = {"xdata": list(T), "ydata": Y} | keywords
    expected, covariance = scipy.optimize.curve_fit(decay, **keywords)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        popt, pcov, info, _, flag = dfo_dist.curve_fit(decay, **keywords, full_output=True, **INLINE)
    assert popt == pytest.approx(expected, rel=1e-3) and pcov == pytest.approx(covariance, rel=0.01, abs=1e-6)
    assert flag == 1 and info["fvec"].size == np.isfinite(keywords["ydata"]).sum()


def test_curve_fit_says_what_it_could_not_do():
    with pytest.raises(RuntimeError, match="Optimal parameters not found"):
        dfo_dist.curve_fit(decay, T, Y, maxfev=5, **INLINE)
    with pytest.raises(ValueError, match="ydata holds NaN"):
        dfo_dist.curve_fit(decay, T, Y * np.nan, **INLINE)
    with pytest.raises(ValueError, match="give p0"):
        dfo_dist.curve_fit(lambda t, *p: decay(t, *p), T, Y, **INLINE)
    with pytest.warns(OptimizeWarning):
        _, pcov = dfo_dist.curve_fit(lambda t, a, d, b, c: decay(t, a * d, b, c), T, Y, **INLINE)
    assert np.isinf(pcov.diagonal()).tolist() == [True, True, False, False]

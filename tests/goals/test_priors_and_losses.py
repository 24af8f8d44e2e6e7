"""Priors, losses and forecasts, against SciPy and central differences."""

import numpy as np
import pytest
from scipy import optimize

import dfo_dist
from dfo_dist.simulators import Function, ProblemError
from tests.goals.aquifer import INLINE, PARAMETERS, TIMES, Aquifer, jacobian, model

FAST = INLINE | {"run_dir": False}


def field(n, m, seed=0):
    rng = np.random.default_rng(seed)
    mix, truth, error = rng.normal(size=(m, n)), 0.3 * rng.normal(size=n), rng.normal(size=m)
    return lambda x: 5 * mix @ (np.exp(x) - np.exp(truth)) + error


@pytest.mark.parametrize("method", ["trust-region", "fd"])
@pytest.mark.parametrize("correlated", [False, True])
def test_a_prior_gives_the_posterior_of_an_ill_posed_fit(method, correlated):
    residuals, mean = field(12, 5), np.full(12, 0.1)
    covariance = 0.09 * np.exp(-np.abs(np.subtract.outer(*[np.arange(12)] * 2)) / (3 if correlated else 1e-9))
    root = np.linalg.inv(np.linalg.cholesky(covariance))
    true = optimize.least_squares(lambda x: np.r_[residuals(x), root @ (x - mean)], np.zeros(12), "3-point")
    prior = mean, covariance if correlated else 0.3
    result = dfo_dist.least_squares(residuals, np.zeros(12), prior=prior, method=method, **FAST)
    assert result.success and result.cost == pytest.approx(true.cost, abs=0.01) and not result.undetermined
    assert result.fun.tolist() == residuals(result.x).tolist() and result.jac.shape == (5, 12)
    posterior = np.linalg.inv(true.jac.T @ true.jac)
    np.testing.assert_allclose(result.covariance, posterior, atol=0.1 * posterior.max())


def test_a_prior_allows_steps_before_a_whole_jacobian():
    residuals = field(60, 10)
    optimizer = dfo_dist.Optimizer(np.zeros(60), least_squares=True, prior=(0, 0.3), workers=8, max_evals=48)
    while not optimizer.done:
        optimizer.tell(points := optimizer.ask(), [residuals(x) for x in points])
    assert optimizer.result().cost < residuals(np.zeros(60)) @ residuals(np.zeros(60)) / 2 / 20


def test_a_prior_on_some_variables_leaves_the_others_to_the_data():
    def residuals(x):
        return np.array([x[0] - 1, x[0] - 3, x[1] * x[2] - 2])

    result = dfo_dist.least_squares(residuals, [1, 1, 1, 1], prior=(5, [1, np.inf, np.inf, 2]), **FAST)
    assert result.x[[0, 3]] == pytest.approx([3, 5], abs=0.1) and result.undetermined == [1, 2]
    assert result.x_errors[[0, 3]] == pytest.approx([3**-0.5, 2], rel=0.02)


def test_a_log_parameters_prior_is_of_its_logarithm(aquifer):
    result = aquifer.fit({"rate": PARAMETERS["rate"] | {"prior": {"mean": 0.25, "sigma": 0.05}}}, {"tol": 1e-10})
    plain = aquifer.problem()
    true = optimize.least_squares(lambda x: np.r_[plain(x), np.log(x[1] / 0.25) / 0.05], result.x, "3-point")
    assert result.cost == pytest.approx(true.cost) and result.cost > result.fun @ result.fun / 2
    assert result.x_errors == pytest.approx(np.linalg.inv(true.jac.T @ true.jac).diagonal() ** 0.5, rel=0.02)


def tukey(z):
    return np.array([1 - np.exp(-z), np.exp(-z), -np.exp(-z)]) / 2 + np.array([z, 1 + 0 * z, 0 * z]) / 100


@pytest.mark.parametrize("method", ["trust-region", "fd"])
@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan", tukey])
def test_a_robust_fit_is_scipys(loss, method):
    rng, times = np.random.default_rng(1), np.linspace(0, 4, 300)
    measured = 0.5 + 3 * np.exp(-0.8 * times) + 0.05 * rng.normal(size=300) + 3 * (rng.random(300) < 0.1)

    def residuals(x):
        return x[0] + x[1] * np.exp(-x[2] * times) - measured

    true = optimize.least_squares(residuals, [1, 2, 1], loss=loss, f_scale=0.1, ftol=1e-12)
    result = dfo_dist.least_squares(
        residuals, [1, 2, 1], loss=loss, f_scale=0.1, method=method, run_dir="run", **INLINE
    )
    assert result.success and result.cost == pytest.approx(true.cost, rel=1e-4)
    assert (np.abs(result.x - true.x) < 0.3 * result.x_errors).all() and result.fun.tolist() == residuals(
        result.x
    ).tolist()
    np.testing.assert_allclose(result.jac.T @ result.jac, true.jac.T @ true.jac, rtol=0.05)
    clean = 0.05 * np.linalg.inv((slopes := jacobian(residuals, true.x)).T @ slopes).diagonal() ** 0.5
    assert result.x_errors == pytest.approx(1.3 * clean, rel=0.35)  # the outliers do not inflate them


def test_a_killed_run_with_the_users_own_loss_loads():
    live = []
    options = {"loss": tukey, "run_dir": "run", "callback": lambda x: live.append(dfo_dist.load("run"))}
    result = dfo_dist.least_squares(field(2, 9), [0, 0], **INLINE | options)
    assert live[-1].cost == pytest.approx(result.cost, rel=1e-5)


@pytest.mark.parametrize("surrogate", ["linear", "rbf"])
def test_other_surrogates_take_a_loss_and_a_prior(surrogate):
    results = [
        dfo_dist.least_squares(field(3, 9), np.zeros(3), prior=(0.2, 0.1), loss="huber", surrogate=each, **FAST)
        for each in (surrogate, "taylor")
    ]
    assert results[0].success and results[0].cost == pytest.approx(results[1].cost, abs=0.02)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": "hubert"}, "loss must be one of"),
        ({"loss": np.sqrt}, r"shape \(3, m\)"),
        ({"f_scale": 0}, "f_scale must be"),
        ({"prior": 3}, r"prior must be \(mean, sigma\)"),
        ({"prior": (0, [1, 0])}, r"sigma of x\[1\] is 0"),
        ({"prior": ([0, np.nan], 1)}, r"mean of x\[1\] is nan"),
        ({"prior": (0, [1, 1, 1])}, "3 entries"),
        ({"prior": (0, [[1, 2], [2, 1]])}, "not positive definite"),
        ({"prior": (0, [[1, 0.5], [0, 1]])}, "symmetric"),
    ],
)
def test_a_bad_loss_or_prior_is_named(options, words):
    with pytest.raises(ValueError, match=words):
        dfo_dist.least_squares(field(2, 3), [0, 0], **FAST | options)
    with pytest.raises(ValueError, match="needs least squares"):
        dfo_dist.minimize(np.sum, [0, 0], prior=(0, 1), **FAST)


def true_errors(problem, result, name):
    slopes, forecast = jacobian(problem, result.x), jacobian(lambda x: problem.evaluate(x)[name], result.x)
    covariance = 2 * result.cost / (len(result.fun) - 3) * np.linalg.inv(slopes.T @ slopes)
    return np.sqrt((forecast @ covariance * forecast).sum(axis=1))


@pytest.mark.parametrize("digits", [17, 4])
def test_every_output_has_its_value_and_error_at_no_cost(aquifer, digits):
    aquifer.change = lambda x, said: said | {"delay": float(f"{said['delay']:.{digits}g}")}
    outputs = {"head": {"observations": "head.csv", "log": True, "sigma": 0.03}}
    without = aquifer.fit(options={"run_dir": False}, **outputs)
    outputs |= {"delay": {}, "flow": {"target": [0.0] * 40, "weight": 0}}
    result, exact = aquifer.fit(**outputs), Aquifer().problem(**outputs)
    assert result.nfev == without.nfev and result.outputs["flow"].tolist() == model(*result.x)["flow"].tolist()
    loaded = dfo_dist.load("run")
    for name in "head", "peak", "delay", "flow":
        assert result.output_errors[name] == pytest.approx(true_errors(exact, result, name), rel=0.1)
        np.testing.assert_array_equal(loaded.output_errors[name], result.output_errors[name])
    np.testing.assert_array_equal(loaded.jac, result.jac)


def test_a_forecast_that_is_asked_for_later_costs_one_round(aquifer):
    first = aquifer.fit()
    result = aquifer.fit(delay={})
    assert result.outputs["delay"] == model(*result.x)["delay"] and result.rounds <= first.rounds + 2
    assert result.output_errors["delay"] == pytest.approx(
        true_errors(aquifer.problem(delay={}), result, "delay")[0], rel=0.1
    )
    assert aquifer.fit(delay={}).nfev == result.nfev + 2


def test_a_forecast_is_undetermined_only_if_it_depends_on_what_the_data_leave_open():
    measured = (6 * np.exp(-0.1 * TIMES) + 0.02 * np.cos(TIMES)).tolist()

    def product(a, b, k):
        return {"y": a * b * np.exp(-k * TIMES), "start": a * b, "ratio": a / b}

    parameters = {"a": {"start": 1.5}, "b": {"start": 3}, "k": {"start": 0.2}}
    result = Function(
        product, parameters=parameters, outputs={"y": {"target": measured}, "start": {}, "ratio": {}}
    ).optimize(**FAST)
    assert result.undetermined == [0, 1] and result.output_errors["ratio"] == np.inf
    assert 0.005 < result.output_errors["start"] < 0.02


def test_a_tied_parameter_follows_within_its_bounds_and_a_constant_is_passed_as_it_is():
    seen = []

    def simulate(a, b, c, cells, scheme):
        seen.append((a, b, c, cells, scheme))
        return {"y": [a + b, c]}

    parameters = {
        "a": {"start": 1, "log": True},
        "b": {"start": 2, "upper": 3, "tied": {"to": "a"}},
        "c": {"tied": {"to": "b", "factor": -2}},
        "cells": {"value": 200},
        "scheme": {"value": "upwind"},
    }
    result = Function(simulate, parameters=parameters, outputs={"y": {"target": [9, -9]}}).optimize(**FAST)
    assert result.x == pytest.approx([1.5, 3, -6, 200]) and max(b for _, b, *_ in seen) <= 3
    assert all((b, c, repr(cells), scheme) == (2 * a, -4 * a, "200", "upwind") for a, b, c, cells, scheme in seen)
    free = Function(simulate, parameters=parameters, outputs={"y": {"target": [3, -5]}}).optimize(**FAST)
    assert free.x_errors == pytest.approx(free.x_errors[0] * np.array([1, 2, 4, 0])) and free.x_errors[0] > 0


@pytest.mark.parametrize(
    ("parameters", "outputs", "words"),
    [
        ({"inflow": {"tied": {"to": "dept"}}}, {}, "Did you mean 'depth'"),
        ({"inflow": {"tied": {"to": "depth"}}, "depth": {"tied": {"to": "inflow"}}}, {}, "in a circle"),
        ({"inflow": {"tied": {"to": "depth", "factor": 2}, "upper": 1}}, {}, "outside its bounds"),
        ({"inflow": {"value": 1, "lower": 0}}, {}, "has no lower"),
        ({"inflow": {"lower": 0}}, {}, "start is missing"),
        ({"rate": {"start": 1, "log": True, "prior": {"mean": -2, "sigma": 1}}}, {}, "not its logarithm"),
        ({"depth": {"start": 1, "prior": {"sigma": 1}}}, {"head": None, "peak": {}}, "needs a fit"),
        ({}, {"peak": {"target": -1, "log": True}}, "must be positive"),
        ({}, {"peak": {"target": 1, "sigma": 0}}, "sigma must be positive"),
        ({}, {"delay": {"sigma": 2}}, "needs a target"),
    ],
)
def test_a_bad_description_is_named(aquifer, parameters, outputs, words):
    with pytest.raises(ProblemError, match=words):
        aquifer.problem(parameters, **outputs)

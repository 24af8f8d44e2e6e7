"""Results for the tests of the report and the summary: one from a run, and others that are put together."""

from dataclasses import replace

import numpy as np

import dfo_dist
from dfo_dist.problem.arguments import read_goal, read_space
from dfo_dist.problem.goal import Fit
from dfo_dist.problem.series import Outputs, Series
from dfo_dist.runtime.record.layout import Layout
from dfo_dist.runtime.record.problem import Problem
from dfo_dist.simulators import Function
from tests.goals.aquifer import INLINE, TIMES, TRUTH, model

GROUP = "_<i>$a_{$</i>"  # Matplotlib hides a label with a leading underscore


def small(folder, **options):
    """A robust fit with an outlier, two units, logarithms, a prior, a tie, validation data and forecasts."""
    true, noise = model(**TRUTH), np.random.default_rng(0).normal(size=(2, TIMES.size))
    head, flow = true["head"] + 0.05 * noise[0] + (TIMES == 7), 1e-6 * true["flow"] * np.exp(0.03 * noise[1])
    for name, rows in ("early", slice(20)), ("late", slice(20, None)):
        table = np.column_stack([TIMES, head, flow])[rows]
        np.savetxt(folder / f"{name}.csv", table, delimiter=",", header="time,head,flow", comments="")

    def aquifer(depth, rate, inflow, twin, porosity, idle):
        said = model(depth, rate, inflow)
        return said | {"flow": 1e-6 * said["flow"], "spare": idle * twin * porosity}

    parameters = {
        "depth": {"start": 2.0, "prior": {"mean": 2.5, "sigma": 0.4}},
        "rate": {"start": 0.4, "log": True, "prior": {"mean": 0.3, "sigma": 0.5}},
        "inflow": {"start": 1.0, "lower": 0.01},
        "twin": {"tied": {"to": "depth", "factor": 2}},
        "porosity": {"value": 0.3},
        "idle": {"start": 1.0},
    }
    outputs = {
        "head": {"observations": "early.csv", "sigma": 0.05, "group": GROUP},
        "flow": {"observations": "early.csv", "sigma": 0.03, "log": True},
        "peak": {"target": 3.3, "sigma": 0.1, "group": GROUP},
        "late": {"observations": "late.csv", "column": "head", "weight": 0, "group": GROUP},
        "delay": {},
        "spare": {},
    }
    options = INLINE | {"loss": "huber", "f_scale": 1.5, "run_dir": folder / "run", "seed": 0} | options
    return Function(aquifer, parameters=parameters, outputs=outputs, folder=folder).optimize(**options)


def output(name, simulated, targets=None, weight=1.0, group="", log=False):
    simulated = np.array(simulated, dtype=float, ndmin=1)
    keys, targets = (
        [[i] for i in range(simulated.size)],
        None if targets is None else np.array(targets, float, ndmin=1).tolist(),
    )
    weights = [weight * (targets is not None)] * simulated.size
    return Series(name, None, [], keys, targets, weights, log, group or name), simulated


def made(outputs, covariance=((1.0,),), sigma=np.inf):
    """The result at x = 1 with these outputs, each with an error of a tenth, and a prior about zero."""
    n, named = len(covariance), Outputs(tuple(series for series, _ in outputs))
    raw, x, prior = np.concatenate([values for _, values in outputs]), np.ones(n), (np.zeros(n), np.full(n, sigma))
    space = replace(read_space(x, None, True, None, None), names=[f"k{i}" for i in range(n)])
    goal = read_goal(Fit(named), space, "linear", 1.0, prior)
    result = dfo_dist.Optimizer(x, least_squares=True).result()
    result.update(fun=goal.terms(raw), cost=goal.report(goal.value(x, raw)))
    result.update(outputs=named.named(raw), output_errors=named.named(np.abs(raw) / 10))
    result.update(covariance=np.array(covariance), x_errors=np.sqrt(np.diagonal(covariance)))
    result.problem = Problem(space, goal, Layout.of(named.series), {}, {"prior": prior})
    return result


def large():
    """Past every limit. The output h1234 costs the most, and only k17 and k290 are correlated."""
    rng, covariance = np.random.default_rng(0), np.eye(300)
    covariance[17, 290] = covariance[290, 17] = -0.9

    def measured(name, i, size):
        unit = 10.0 ** (i % 150 % 7)
        targets = unit * rng.uniform(10, 20, size)
        return output(
            name, targets + unit * (rng.normal(size=size) + 50 * (i == 1234)), targets, 1 / unit, f"g{i % 150}"
        )

    outputs = [measured(f"h{i}", i, 1) for i in range(2000)] + [measured(f"s{i}", i, 200) for i in range(30)]
    return made(outputs + [output(f"f{i}", i, group="g0") for i in range(200)], covariance, sigma=2.0)

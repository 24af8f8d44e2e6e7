"""Finds the problems' optima, with no help from dfo_dist."""

import dataclasses
import json
from contextlib import suppress
from itertools import product

import numpy as np

from benchmarks.clocks import Finished
from benchmarks.designs.peers.posing import Posed, Scaling
from benchmarks.designs.peers.slsqp import Slsqp
from benchmarks.designs.problems import OPTIMA, Design, design, optima
from benchmarks.peers.stopping import Course
from dfo_dist.problem import Array

TIE = 1e-7  # choices whose optima differ by less than this share are equally good
TWO_OPTIMA = {"ten_bar"}  # the scaling decides which of them SLSQP finds, 0.3% apart, so the higher one counts
SCALINGS = Scaling.POSED, Scaling.BOUNDS, Scaling.LOGARITHMS


def local_optimum(problem: Design, scaling: Scaling) -> float:
    """By SLSQP from the start. Infinity if it ends outside the limits."""
    posed = Posed(problem, scaling)
    with suppress(Finished):
        u, _ = Slsqp(posed, 10, 1e-7).minimize(posed.start, 1e-9, Course(problem), Course(problem))
        return posed.observe(u)[1]
    return np.inf


def enumerated(problem: Design) -> Array:
    """The optimum for each choice of the discrete variables, in rising order."""
    discrete = list(problem.allowed)
    free = np.setdiff1d(np.arange(problem.n), discrete)

    def optimum(choice: tuple[float, ...]) -> float:
        def simulate(rest: Array) -> tuple[float | Array, Array]:
            x = np.empty(problem.n)
            x[discrete], x[free] = choice, rest
            return problem.simulate(x)

        if not free.size:
            return problem.merit(*simulate(np.empty(0)))
        box = {side: getattr(problem, side)[free] for side in ("x0", "lower", "upper")}
        part = dataclasses.replace(problem, simulate=simulate, allowed={}, f_star=np.nan, **box)
        return min(local_optimum(part, scaling) for scaling in (Scaling.START, Scaling.ALL_LOGARITHMS))

    return np.sort([optimum(choice) for choice in product(*problem.allowed.values())])


def find(name: str) -> str:
    """Store the optimum, and describe the values that it was chosen from."""
    problem = dataclasses.replace(design(name), f_star=np.nan)
    if problem.allowed:
        values = enumerated(problem)
        entry = {"f_star": values[0], "runner_up": values[values > values[0] + TIE * abs(values[0])][0]}
    else:
        values = np.sort([local_optimum(problem, scaling) for scaling in SCALINGS])
        entry = {"f_star": values[-1 if name in TWO_OPTIMA else 0]}
    entry = {"n": problem.n} | {key: float(f"{value:.9g}") for key, value in entry.items()}
    OPTIMA.write_text(json.dumps(optima() | {name: entry}, indent=1, sort_keys=True) + "\n")
    design.cache_clear()
    return f"{name}: {', '.join(f'{value:.7g}' for value in values[:3])}"

"""Moré–Wild in other coordinates, to expose a method that leans on the axes, the origin or the units."""

from itertools import cycle

import numpy as np

from benchmarks.problems.more_wild import more_wild
from benchmarks.problems.problem import Problem, generator

SHIFT = 10  # times each variable's size
DECADES = 3  # each unit, the residuals' too, changes by up to this many powers of ten either way


def copies() -> list[Problem]:
    """Each problem once, rotated, shifted or rescaled in turn."""
    return [_copy(problem, kind) for problem, kind in zip(more_wild(), cycle(("rotated", "shifted", "rescaled")))]


def _copy(problem: Problem, kind: str) -> Problem:
    name, n = f"{problem.name}/{kind}", problem.n
    rng, matrix, shift, unit = generator(name), np.eye(n), np.zeros(n), 1.0
    if kind == "rotated":
        matrix = np.linalg.qr(rng.standard_normal((n, n))).Q
    elif kind == "shifted":
        shift = SHIFT * np.maximum(abs(problem.x0), 1) * rng.standard_normal(n)
    else:
        matrix, unit = np.diag(10 ** rng.uniform(-DECADES, DECADES, n)), 10 ** rng.uniform(-DECADES, DECADES)
    x0 = np.linalg.solve(matrix, problem.x0) + shift
    return Problem(name, x0, lambda x: unit * problem.outputs(matrix @ (x - shift)), True, unit**2 * problem.f_star)

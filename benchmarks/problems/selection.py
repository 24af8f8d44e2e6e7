"""Chooses the CUTEst problems, by rules that use no result of dfo_dist, and finds f* where it is not published."""

import contextlib
import csv
import importlib.resources
import re
import warnings
from typing import Any

import numpy as np
from scipy.optimize import least_squares, minimize

from benchmarks.peers.stopping import LeastSquares, Memo
from benchmarks.problems.calibrations import MODELS, calibration
from benchmarks.problems.cutest import GroupSum
from benchmarks.problems.dense import dense
from benchmarks.problems.nist import regressions
from benchmarks.problems.problem import HALVES, Problem, checksum, generator, update_catalogue
from benchmarks.problems.simulations import note_least, simulation
from benchmarks.problems.simulations.calibration import Calibration
from dfo_dist.problem import Array

SIZES = range(2, 13)
MAX_TERMS = 150  # groups and elements, which keeps an evaluation under about a millisecond
NAMESAKES = 3  # of a series such as PALMER1A to PALMER8E
RUNAWAY = 1e7  # a lowest point this many times farther out than the start means that there is no minimum
ITERATIONS = 300
IN_MORE_WILD = (
    "ARGLIN BARD BDQRTIC BOX3 BROWNAL BROWNDEN CHEBYQAD CUBE FREUROTH HEART8 HELIX JENSMP KOWOSB MANCINO MEYER3 "
    "OSBORNE POWELLSG ROSENBR WATSON"
)


def select() -> None:
    found: dict[str, dict[str, Any]] = {"cutest": {}, "bounded": {}}
    for name in _candidates():
        objective = GroupSum(name)
        problem = objective.problem(name, np.nan, False)
        family = found["cutest" if problem.bounds is None else "bounded"]
        crowded = sum(_series(other) == _series(name) for other in family) >= NAMESAKES
        if crowded or problem.n not in SIZES or objective.terms > MAX_TERMS:
            continue
        f_star, x = _lowest(problem)
        start = problem.value(problem.x0)
        for point, value in (problem.x0, start), (x, f_star):
            np.testing.assert_allclose(value, objective.native.fx(objective.expand(point)), rtol=1e-6, atol=1e-9)
        if start - f_star > 1e-8 * abs(start) and abs(x).max() < RUNAWAY * max(1, abs(problem.x0).max()):
            family[name] = {"f_star": f_star, "polynomial": _is_polynomial(problem)}
    found["calibrations"] = {name: {"f_star": _lowest(calibration(name, np.nan))[0]} for name in MODELS}
    found["dense"] = {problem.name: {"f_star": _lowest(problem)[0]} for half in HALVES for problem in dense(half)}
    update_catalogue(found)


def find_least(name: str) -> None:
    """Catalogue the least χ² that SciPy finds for a simulation, from its start and from its true parameters."""
    problem = simulation(name)
    local, least = _fit(problem, problem.x0, "dogbox"), _fit(problem, problem.truth, "trf")
    note_least(problem, min(local, least))
    print(f"{name}: χ² from {problem.value(problem.x0):.6g} to {local:.6g}, and {least:.6g} from the truth", flush=True)


def _fit(problem: Calibration, start: Array, method: str) -> float:
    """With wide central differences, since the outputs are rounded."""
    for step in 3e-2, 1e-2:
        course = LeastSquares(method, "log ratios", False, step).run(Memo(problem), 1e-5, True, start)["one batch"]
        start = course.x
    return course.value


def _candidates() -> list[str]:
    """Small problems with at most bounds, which no other suite has, in the order of their names' checksums."""
    table = importlib.resources.files("optiprofiler.problem_libs.s2mpj") / "probinfo_python.csv"
    elsewhere = (*IN_MORE_WILD.split(), "DANIWOOD", *(name.upper() for name in regressions()))
    rows = csv.DictReader(table.read_text().splitlines())
    names = [row["problem_name"] for row in rows if row["ptype"] in ("u", "b") and int(row["dim"]) in SIZES]
    return sorted((name for name in names if not name.startswith(elsewhere)), key=checksum)


def _series(name: str) -> str:
    return re.split(r"\d", name)[0][:5]


def _lowest(problem: Problem) -> tuple[float, Array]:
    """The lowest value that local solvers reach from the start, and where."""
    best = problem.value(problem.x0), problem.x0
    lower, upper = problem.limits

    def outputs(x: Array) -> Array:
        nonlocal best
        x = np.clip(x, lower, upper)
        result = problem.outputs(x)
        if problem.reduce(result) < best[0]:
            best = problem.reduce(result), x
        return result

    def descend(method: str, start: Array) -> None:
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):  # a solver may meet NaN
            if method == "trf":
                least_squares(outputs, start, "3-point", (lower, upper), ftol=1e-15, gtol=1e-15, max_nfev=ITERATIONS)
            else:
                options = {"jac": "3-point", "bounds": problem.bounds, "tol": 1e-15, "options": {"maxiter": ITERATIONS}}
                minimize(lambda x: problem.reduce(outputs(x)), start, method=method, **options)

    methods = ["L-BFGS-B", "SLSQP"] + ["BFGS"] * (problem.bounds is None) + ["trf"] * problem.least_squares
    for method in methods:
        descend(method, problem.x0)
    descend(methods[-1], best[1])
    return best


def _is_polynomial(problem: Problem) -> bool:
    """Whether a polynomial of degree 24 matches the value along a random line, over three widths."""
    direction = generator(problem.name).standard_normal(problem.n) * np.maximum(abs(problem.x0), 1)
    nodes = np.polynomial.chebyshev.chebpts1(64)
    for width in 1, 10, 100:
        values = np.array([problem.value(problem.x0 + width * t * direction) for t in nodes])
        if not np.isfinite(values).all():
            return False
        coefficients = abs(np.polynomial.chebyshev.chebfit(nodes, values, len(nodes) - 1))
        if coefficients[25:].max() > 1e-12 * coefficients.max():
            return False
    return True

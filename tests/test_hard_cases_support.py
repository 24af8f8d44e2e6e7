"""What the hard cases share: two small problems, and a way to run one with each method in each form."""

from dataclasses import dataclass

import numpy as np
import pytest

import dfo_dist

METHODS = ["trust-region", "fd"]
START, OPTIMUM = np.array([2.3, 0.7, -1.1]), np.array([1.0, -2.0, 0.5])


def bowl(x):
    """Coupled, mildly nonlinear residuals that vanish only at OPTIMUM."""
    d = x - OPTIMUM
    return np.array([d[0] + 0.5 * d[1], 2 * d[1] - 0.5 * d[2], d[2] + 0.3 * d[0], 0.3 * d[0] * d[2]])


def valley(x):
    """Rosenbrock's residuals."""
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def run_inline(entry, function, x0, **options):
    return entry(function, x0, **{"executor": "inline", "run_dir": False, "workers": 1, **options})


@dataclass
class Run:
    result: dfo_dist.Result
    points: np.ndarray  # at which the objective was called, as it saw them
    value: float  # the sum of squares that the result reports


@dataclass(frozen=True)
class Solver:
    method: str
    least_squares: bool

    def __call__(self, residuals, x0, *, output=lambda y: y, **options):
        """Minimise the sum of squares of `residuals`. `output` spoils what the solver sees, be it a vector or a sum."""
        points = []

        def function(x):
            points.append(x.copy())
            r = residuals(x)
            with np.errstate(over="ignore"):
                return output(r if self.least_squares else r @ r)

        entry = dfo_dist.least_squares if self.least_squares else dfo_dist.minimize
        result = run_inline(entry, function, x0, method=self.method, **options)
        return Run(result, np.array(points), 2 * result.cost if self.least_squares else result.fun)


each_solver = pytest.mark.parametrize(
    "solve",
    [
        pytest.param(Solver(method, form == "squares"), id=f"{method}-{form}")
        for method in METHODS
        for form in ("scalar", "squares")
    ],
)

"""A test problem."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from dfo_dist.problem import Array

TOLERANCE = 1e-5  # τ: a problem is solved within this share of the way from f* to f(x₀)
HALVES = ("tuning", "confirming")
CATALOGUE = Path(__file__).with_name("catalogue.json")


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    x0: Array
    function: Callable[[Array], Array | float]  # the residuals if `least_squares`, else the value
    least_squares: bool
    f_star: float  # for least squares a sum of squares, not halved
    bounds: Bounds | None = None
    polynomial: bool = False  # marked in the CUTEst families only

    @property
    def n(self) -> int:
        return self.x0.size

    @property
    def limits(self) -> tuple[Array, Array]:
        unbounded = np.full(self.n, np.inf)
        return (-unbounded, unbounded) if self.bounds is None else (self.bounds.lb, self.bounds.ub)

    @property
    def residuals(self) -> Callable[[Array], Array] | None:
        return self.outputs if self.least_squares else None

    def outputs(self, x: Array) -> Array:
        """The residuals, or the value alone, as a vector. Overflow gives infinity or NaN, with no warning."""
        with np.errstate(all="ignore"):
            return np.asarray(self.function(np.array(x, dtype=float)), dtype=float).reshape(-1)

    def reduce(self, outputs: Array) -> float:
        with np.errstate(all="ignore"):
            return float(outputs @ outputs if self.least_squares else outputs[0])

    def value(self, x: Array) -> float:
        return self.reduce(self.outputs(x))

    def target(self, floor: float = 0.0) -> float:
        """The value that solves the problem: no closer to f* than `floor`·|f*|, and no looser than τ = 0.1."""
        gap = self.value(self.x0) - self.f_star
        return self.f_star + min(max(TOLERANCE * gap, floor * abs(self.f_star)), 0.1 * gap)


def catalogue() -> dict[str, dict[str, dict[str, Any]]]:
    """What `python -m benchmarks problems` found: the chosen problems of each family, and their f*."""
    return json.loads(CATALOGUE.read_text())


def update_catalogue(families: dict[str, dict[str, Any]]) -> None:
    CATALOGUE.write_text(json.dumps(catalogue() | families, indent=1, sort_keys=True) + "\n")


def printed(values: Array, digits: int) -> Array:
    """Rounded to so many significant digits."""
    return np.array([float(f"{value:.{digits}g}") for value in values.tolist()])


def checksum(name: str) -> int:
    return zlib.crc32(name.encode())


def generator(name: str, *seeds: int) -> np.random.Generator:
    return np.random.default_rng([checksum(name), *seeds])

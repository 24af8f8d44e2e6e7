"""A test problem."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds

from dfo_dist.surrogates import Array

TOLERANCE = 1e-5  # τ: a problem is solved within this share of the way from f* to f(x₀)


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

"""The ways in which a skilled user could put a design to a peer."""

from enum import StrEnum

import numpy as np

from benchmarks.designs.problems import Design
from benchmarks.noise import Noise
from dfo_dist.problem import Array

KNEE = 0.1  # of an output over its limit, below which its logarithm is continued by the tangent


class Scaling(StrEnum):
    POSED = "as posed"
    START = "scaled by x₀"
    BOUNDS = "scaled by the bounds"
    LOGARITHMS = "log x"  # where every variable is positive, and elsewhere scaled by x₀
    ALL_LOGARITHMS = "log x and outputs"  # the same, and of the outputs whose limits are not 0


class Posed:
    """The variables u and the outputs as a peer sees them.

    The objective is in units of the optimum, which a user knows only roughly, and each limit in units of its size.
    """

    def __init__(self, design: Design, scaling: Scaling, noise: Noise = Noise.NONE) -> None:
        self.design, self.noise, x0, span = design, noise, design.x0, design.upper - design.lower
        positive = bool((design.lower >= 0).all() and (x0 > 0).all())
        self.logarithmic = positive and scaling in (Scaling.LOGARITHMS, Scaling.ALL_LOGARITHMS)
        self._log_outputs = positive and scaling is Scaling.ALL_LOGARITHMS
        ranges = np.where(np.isfinite(span), span / 2, np.maximum(abs(x0), 1))
        self._units = {Scaling.POSED: np.ones(x0.size), Scaling.BOUNDS: ranges}.get(
            scaling, np.where(x0 == 0, ranges, abs(x0))
        )
        self.start, self.lower, self.upper = map(self.u, (x0, design.lower, design.upper))

        f = design.simulate(x0)[0]
        self.objectives = np.size(f)
        self._optimum = design.f_star if np.isfinite(design.f_star) else np.max(f) or 1.0
        floors, ceilings = (np.isfinite(end) & ~design.equalities for end in (design.c_lower, design.c_upper))
        self._rows = np.concatenate([np.flatnonzero(kind) for kind in (design.equalities, floors, ceilings)])
        self._ends = np.r_[design.c_lower[design.equalities], design.c_lower[floors], design.c_upper[ceilings]]
        self._signs = np.repeat([1, 1, -1], [design.equalities.sum(), floors.sum(), ceilings.sum()])
        self.equalities = slice(self.objectives, self.objectives + design.equalities.sum())
        self.inequalities = slice(self.equalities.stop, None)

    def u(self, x: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(x / self._units) if self.logarithmic else x / self._units

    def x(self, u: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.clip(self._units * (np.exp(u) if self.logarithmic else u), self.design.lower, self.design.upper)

    def observe(self, u: Array) -> tuple[Array, float]:
        """The objectives, the equalities' errors and the inequalities' margins in a row, and the true merit."""
        f, c, merit = self.design.observe(self.x(u), self.noise)
        errors = self._relative(c[self._rows], self._ends, self.design.c_size[self._rows])
        return np.concatenate([self._relative(f, self._optimum, abs(self._optimum)), self._signs * errors]), merit

    def _relative(self, outputs: Array, ends: Array | float, sizes: Array | float) -> Array:
        if not self._log_outputs:
            return (outputs - ends) / sizes
        ratios = outputs / np.where(ends == 0, 1, ends)
        logarithms = np.log(np.maximum(ratios, KNEE)) + np.minimum(ratios / KNEE - 1, 0)
        return np.where(ends == 0, outputs, ends * logarithms) / sizes

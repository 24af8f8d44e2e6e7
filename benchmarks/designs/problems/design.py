"""A design problem, and what counts as solving it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.noise import DIGITS, Noise
from benchmarks.problems.problem import printed
from dfo_dist.problem import Array

VIOLATION = 1e-4  # of a limit's size, which a good point may have
GAP = 1e-3  # of the optimum, by which a good point may exceed it

Outputs = tuple[float | Array, Array]  # the objective, or in minimax a vector, and the limited outputs


@dataclass(frozen=True)
class Limit:
    """On `count` consecutive outputs. Its size is that of its larger end, unless both are 0 or absent."""

    lower: float = -np.inf
    upper: float = np.inf
    count: int = 1
    size: float = 1.0

    @property
    def row(self) -> tuple[float, float, float]:
        ends = [abs(end) for end in (self.lower, self.upper) if np.isfinite(end)]
        return self.lower, self.upper, max(ends) or self.size


@dataclass(frozen=True, eq=False)
class Design:
    x0: Array
    lower: Array
    upper: Array
    simulate: Callable[[Array], Outputs]
    c_lower: Array  # equal to `c_upper` in an equality
    c_upper: Array
    c_size: Array
    allowed: Mapping[int, Array] = field(default_factory=dict)  # the values of each discrete variable, rising
    name: str = ""
    f_star: float = np.nan
    runner_up: float = np.inf  # the optimum over the other choices of the discrete variables, ties aside

    @property
    def n(self) -> int:
        return self.x0.size

    @property
    def equalities(self) -> Array:
        return self.c_lower == self.c_upper

    def target(self) -> float:
        """The highest good value. No other choice of the discrete variables attains it."""
        return min(self.f_star + GAP * abs(self.f_star), (self.f_star + self.runner_up) / 2)

    def violations(self, c: Array) -> Array:
        """Of each limit, as a share of its size. They are negative inside it."""
        return np.maximum(self.c_lower - c, c - self.c_upper) / self.c_size

    def merit(self, f: float | Array, c: Array) -> float:
        """The objective where the limits hold well enough, and otherwise infinity."""
        return float(np.max(f)) if (self.violations(c) <= VIOLATION).all() else np.inf

    def good(self, f: float | Array, c: Array) -> bool:
        return self.merit(f, c) <= self.target()

    def observe(self, x: Array, noise: Noise) -> tuple[Array, Array, float]:
        """The objectives and the limited outputs as a solver sees them, and the true merit."""
        f, c = self.simulate(x)
        seen = [printed(part, DIGITS) if noise is Noise.ROUNDED else part for part in (np.atleast_1d(f), c)]
        return *seen, self.merit(f, c)

    def is_integer(self, index: int) -> bool:
        values = self.allowed.get(index)
        return values is not None and np.array_equal(values, np.arange(round(values[0]), values[-1] + 1))


def pose(
    simulate: Callable[[Array], tuple[ArrayLike, ArrayLike]],
    x0: ArrayLike,
    lower: ArrayLike = -np.inf,
    upper: ArrayLike = np.inf,
    limits: Sequence[Limit] = (),
    allowed: Mapping[int, ArrayLike] | None = None,
) -> Design:
    """Bounds may be single numbers. Those of a discrete variable are its first and last values."""

    def outputs(x: Array) -> Outputs:
        with np.errstate(all="ignore"):
            f, c = simulate(np.array(x, dtype=float))
        return np.asarray(f, dtype=float) if np.ndim(f) else float(f), np.asarray(c, dtype=float)

    start = np.array(x0, dtype=float)
    low, high = np.full(start.size, lower, dtype=float), np.full(start.size, upper, dtype=float)
    values = {index: np.array(choices, dtype=float) for index, choices in (allowed or {}).items()}
    for index, choices in values.items():
        low[index], high[index] = choices[0], choices[-1]
    rows = np.array([limit.row for limit in limits for _ in range(limit.count)], dtype=float).reshape(-1, 3)
    return Design(start, low, high, outputs, *rows.T, values)

"""The parameters: their ranges, the values that a simulator can be given, and the optimizer's coordinates."""

import math
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dfo_dist.simulators.errors import ProblemError
from dfo_dist.surrogates import Array


@dataclass(frozen=True)
class Parameter:
    """One variable. With `log`, the optimizer works on its logarithm."""

    start: float
    lower: float = -math.inf
    upper: float = math.inf
    log: bool = False

    def __post_init__(self) -> None:
        if not math.isfinite(self.start):
            raise ProblemError(f"start must be finite, not {self.start}")
        if not self.lower <= self.upper:
            raise ProblemError(f"lower, {self.lower:g}, must not be above upper, {self.upper:g}")
        if not self.lower <= self.start <= self.upper:
            raise ProblemError(f"start, {self.start:g}, is outside the bounds [{self.lower:g}, {self.upper:g}]")
        if self.log and (self.start <= 0 or -math.inf < self.lower < 0):
            raise ProblemError("with log = true, start must be positive and lower must not be negative")


class Rounding:
    """Maps a value to one that each of the parameter's formats writes exactly, without crossing a bound."""

    def __init__(self, parameter: Parameter, formats: Sequence[str]) -> None:
        self._parameter, self._formats = parameter, formats
        lower = max(parameter.lower, sys.float_info.min) if parameter.log else parameter.lower
        self._lower, self._upper = self._inward(lower, +1), self._inward(parameter.upper, -1)
        if self._lower > self._upper:
            raise ProblemError(f"no value within the bounds can be written as {' and '.join(formats)}; add digits")

    def __call__(self, value: float) -> float:
        written = self.nearest(float(value))
        within = self._parameter.lower <= value <= self._parameter.upper  # a caller may use wider bounds of its own
        return min(max(written, self._lower), self._upper) if within else written

    def nearest(self, value: float) -> float:
        for _ in self._formats:  # one format's rounding can undo another's, as in 9.96 to 10.0
            for spec in self._formats:
                value = float(format(value, spec))
        return value

    def _inward(self, bound: float, direction: int) -> float:
        """The first value that can be written, going from `bound` in `direction`."""
        value, step = self.nearest(bound), math.ulp(bound)
        while direction * (value - bound) < 0:
            value, step = self.nearest(bound + direction * step), 2 * step
        return value


class Coordinates:
    """The optimizer sees a log parameter as 1 + ln(value / origin), and the others as they are.

    The origin is the start that the run began with. The optimizer takes a variable's start for its scale, and so steps
    by factors of about e whatever the parameter's unit.
    """

    def __init__(self, parameters: Collection[Parameter], origins: ArrayLike | None = None) -> None:
        self.log = np.array([parameter.log for parameter in parameters])
        self._given = np.array([[p.start, p.lower, p.upper] for p in parameters], dtype=float).T
        self.origins = np.where(self.log, self._given[0] if origins is None else origins, 1.0)
        self.start, self.lower, self.upper = self._landmarks = self._logarithm(self._given)

    def from_user(self, values: ArrayLike) -> Array:
        return np.clip(self._logarithm(values), self.lower, self.upper)

    def to_user(self, points: ArrayLike) -> Array:
        """The start and the bounds come back exactly, though exp(log(v)) need not be v."""
        points = np.asarray(points, dtype=float)
        with np.errstate(over="ignore"):
            values = np.clip(np.where(self.log, self.origins * np.exp(points - 1), points), *self._given[1:])
        for landmark, given in zip(self._landmarks[::-1], self._given[::-1], strict=True):
            values = np.where(points == landmark, given, values)
        return values

    def slopes(self, values: Array) -> Array:
        """The derivative of each value by its coordinate."""
        return np.where(self.log, values, 1.0)

    def _logarithm(self, values: ArrayLike) -> Array:
        with np.errstate(divide="ignore"):
            return np.where(self.log, 1 + (np.log(np.maximum(values, 0.0)) - np.log(self.origins)), values)

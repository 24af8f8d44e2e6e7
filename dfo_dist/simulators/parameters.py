"""The parameters: their ranges, and the values that a simulator can be given."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from dfo_dist.simulators.errors import ProblemError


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

"""The values that a simulator can be given, when they are written with few digits or are discrete."""

import math
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Sequence


class Rounding:
    """Maps a value to one that each of a variable's formats writes exactly, without crossing a bound."""

    def __init__(self, lower: float, upper: float, log: bool, formats: Sequence[str]) -> None:
        self._bounds, self._formats = (lower, upper), formats
        lower = max(lower, sys.float_info.min) if log else lower
        self._lower, self._upper = self._inward(lower, +1), self._inward(upper, -1)
        if self._lower > self._upper:
            raise ValueError(f"no value within the bounds can be written as {' and '.join(formats)}; add digits")

    def __call__(self, value: float) -> float:
        written = self.nearest(float(value))
        within = self._bounds[0] <= value <= self._bounds[1]  # a caller may use wider bounds of its own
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


class Levels:
    """The whole numbers between two bounds, or the `values` of a catalogue."""

    def __init__(self, lower: float, upper: float, values: Sequence[float]) -> None:
        self._bounds, self._values = (lower, upper), sorted(values)

    def __call__(self, value: float) -> float:
        return min(self.below(value), self.above(value), key=lambda level: abs(level - value))

    def below(self, value: float) -> float:
        """The highest level that is not above `value`, or else the lowest."""
        if self._values:
            return float(self._values[max(bisect_right(self._values, value) - 1, 0)])
        return float(math.floor(min(max(value, self._bounds[0]), self._bounds[1])))

    def above(self, value: float) -> float:
        if self._values:
            return float(self._values[min(bisect_left(self._values, value), len(self._values) - 1)])
        return float(math.ceil(min(max(value, self._bounds[0]), self._bounds[1])))

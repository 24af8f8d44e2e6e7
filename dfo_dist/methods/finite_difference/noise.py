"""Random noise: finding out whether there is any, and estimating values without the luck that selected them."""

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.finite_difference.differences import Centre
from dfo_dist.methods.finite_difference.script import Request, Requester, Script, finished
from dfo_dist.methods.samples import Purpose
from dfo_dist.surrogates import Array

CHECKS = 2  # repeats that a deterministic objective pays for
JITTER = 1e-13  # of the value: a spread this small comes from the order of a sum, and is not noise
MOST_REPEATS = 16


class Noise:
    """While `random` is set, every point is evaluated `repeats` times, and a centre more often."""

    def __init__(self, task: Task, request: Requester) -> None:
        self._task, self._samples, self._request = task, task.samples, request
        self.random, self.repeats = bool(task.noise), 1
        self.centre: Centre | None = None
        self._checks = CHECKS if task.noise is None else 0
        self._moved_at = 0  # draws before this row helped to choose the centre, so they flatter it

    def discover(self, x: Array) -> Script[bool]:
        """Repeat `x` if the question is still open, and say whether that has revealed noise."""
        if self.random or not self._checks:
            return False
        self._checks -= 1
        check = self._request(x, Purpose.REPEAT, 2)
        yield finished([check])
        self.random = bool(np.ptp(self._samples.values[check.rows]) > JITTER * abs(check.value))
        self._moved_at = len(self._samples)
        return self.random

    def settle(self, x: Array) -> Script[Centre]:
        """The value at `x`. Under noise, it and the noise are estimated from draws that had no part in choosing `x`."""
        if not self.random:
            point = self._request(x, Purpose.REPEAT, 1)
            return Centre(x, point.outputs, point.value)
        chosen_on = sum(row < self._moved_at for row in self._samples.rows_at(x))
        point = self._request(x, Purpose.REPEAT, chosen_on + 2 * self.repeats + 1)
        yield finished([point])
        rows = [row for row in point.rows if row >= self._moved_at] or point.rows
        values, outputs = self._samples.values[rows], self._samples.outputs(rows).mean(axis=0)
        self.centre = Centre(x, outputs, float(values.mean()), self._level(values, outputs), len(rows))
        return self.centre

    def choose(self, centre: Centre, steps: list[Request], probes: list[Request]) -> tuple[Array, float]:
        """The point with the lowest mean if it is clearly lower, or else the main step unless it is clearly worse."""
        error = centre.noise * np.sqrt(1 / self.repeats + 1 / centre.count)
        best = min(steps + probes, key=lambda point: point.value)
        if best.value < centre.value - 3 * error:
            x, value = best.x, best.value
        elif steps and steps[0].value < centre.value + 2 * error:
            x, value = steps[0].x, centre.value
        else:
            return centre.x, centre.value
        self._moved_at = len(self._samples)
        return x, value

    def average_more(self, stalls: int) -> None:
        if self.random:
            self.repeats = min(max(self.repeats, 2 ** (stalls - 1)), MOST_REPEATS)

    def _level(self, values: Array, outputs: Array) -> float:
        """The standard deviation of one value."""
        if isinstance(told := self._task.noise, float):
            squares = self._task.least_squares
            return told * float(np.sqrt(4 * outputs @ outputs + 2 * outputs.size * told**2)) if squares else told
        spread, earlier = float(values.std()), 0.0 if self.centre is None else self.centre.noise
        if len(values) == 1:
            return earlier
        # The earlier estimate counts as one draw, unless the noise has plainly shrunk with the value.
        return float(np.hypot(spread, min(earlier, 10 * spread) / np.sqrt(len(values))))

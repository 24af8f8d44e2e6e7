"""Finite differences whose widths follow the objective's resolution, and which go around failed points."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.finite_difference.script import Request, Requester, Script, finished
from dfo_dist.methods.scales import NARROW, from_slopes
from dfo_dist.methods.stopping import EPSILON
from dfo_dist.problem import Array
from dfo_dist.problem.samples import Purpose

FORWARD = EPSILON**0.5  # the relative width of forward differences; every other width is central
WIDEST = 0.5  # of a variable's size
ABOVE_ROUNDING, ABOVE_NOISE = 1e3, 10  # a second difference is resolved at these multiples of the error in a value
WIDEN, WIDEN_UNDER_NOISE = 30, 3  # the factors by which an unresolved width grows
SHRINK = 0.2  # and by which a width shrinks when its points fail
MOST_FAILURES = 4  # in one variable, which is then held for an iteration
CLIFF = 1e15  # a value this many times the centre's is a stand-in for failure


@dataclass(frozen=True)
class Centre:
    """A point with its outputs and value, and the standard deviation of that value."""

    x: Array
    outputs: Array
    value: float
    noise: float = 0.0


@dataclass(frozen=True)
class Stencil:
    """What the perturbations around a centre have shown."""

    centre: Centre
    level: float  # the relative width that was asked for
    size: Array
    jacobian: Array
    gradient: Array
    widths: Array
    walls: Array  # -1 or 1 where the objective fails just below or above the centre, and NaN where on both sides


class Differences:
    """Measures stencils, and remembers for each variable its size and the least width that the objective resolves."""

    def __init__(self, task: Task, request: Requester) -> None:
        self._space, self._goal, self._request = task.space, task.goal_by_coordinates, request
        self._scale, self._floors = task.space.scale.copy(), np.zeros(task.space.n)

    def size(self, x: Array) -> Array:
        """A variable's size grows with the way that it has come, unless the user gave its scale."""
        way = np.abs(x - self._space.start) * (not self._space.scale_given)
        return np.minimum(np.maximum(self._scale, way), self._space.width)

    def widest(self, x: Array) -> Array:
        return WIDEST * self.size(x)

    def widths(self, x: Array, level: float) -> Array:
        widths = np.maximum(level * self.size(x), 0 if level == FORWARD else self._floors)
        return np.maximum(np.minimum(widths, self.widest(x)), 16 * np.spacing(np.abs(x)))

    def perturb(self, x: Array, i: int, width: float, count: int, wall: float = 0) -> list[Request]:
        """One or two points along variable `i`: on both sides if there is room, and otherwise on the roomier."""
        lower, upper = x[i] if wall < 0 else self._space.lower[i], x[i] if wall > 0 else self._space.upper[i]
        below, above = x[i] - lower, upper - x[i]
        if min(below, above) >= width:
            offsets = [width, -width][:count]
        else:
            step = min(width, max(below, above) / count) * (1 if above >= below else -1)
            offsets = [step, 2 * step][:count]
        points = np.tile(x, (count, 1))
        points[:, i] = np.clip(x[i] + np.array(offsets), lower, upper)
        return [self._request(point, Purpose.PERTURBATION, 1) for point in points]

    def send(self, x: Array, level: float) -> dict[int, list[Request]]:
        """Request the first batch of a stencil. Its centre's value need not be known yet."""
        count = 1 if level == FORWARD else 2
        return {i: self.perturb(x, i, width, count) for i, width in enumerate(self.widths(x, level))}

    def measure(self, centre: Centre, level: float, first: bool) -> Script[Stencil]:
        """Perturb every variable at once, and then again those whose points failed or showed nothing."""
        x, n = centre.x, centre.x.size
        least = max(ABOVE_ROUNDING * EPSILON * abs(centre.value), ABOVE_NOISE * centre.noise)
        widths, widest, batch = self.widths(x, level), self.widest(x), self.send(x, level)
        jacobian, curvatures = np.zeros((centre.outputs.size, n)), np.zeros(n)
        walls, failures, measured = np.zeros(n), np.zeros(n), np.zeros(n, bool)
        while batch:
            yield finished(probe for pair in batch.values() for probe in pair)
            again = {}
            for i, pair in batch.items():
                if failed := [probe for probe in pair if not is_usable(probe.value, centre)]:
                    failures[i] += 1
                    if len(failed) == 1 and not walls[i] and self._has_room(x, i, failed[0]):
                        walls[i] = np.sign(failed[0].x[i] - x[i])
                    else:
                        widths[i] *= SHRINK
                    retry = failures[i] < MOST_FAILURES and not measured[i]
                else:
                    measured[i] = True
                    jacobian[:, i], curvatures[i] = _derivatives(centre, i, pair)
                    signal = abs(curvatures[i]) * widths[i] ** 2
                    retry = level != FORWARD and signal <= least and widths[i] < widest[i]
                    if retry:
                        growth = WIDEN_UNDER_NOISE if centre.noise else WIDEN
                        widths[i] = self._floors[i] = min(growth * widths[i], widest[i])
                    elif signal > least:  # aim at four times the least signal, but forget a floor only slowly
                        self._floors[i] = min(
                            widths[i], max(self._floors[i] / 2, 2 * widths[i] * (least / signal) ** 0.5)
                        )
                if retry:
                    again[i] = self.perturb(x, i, widths[i], len(pair), walls[i])
            batch = again
        if first:
            self._correct_scales(centre, jacobian)
        gradient = self._goal.gradient(centre.outputs, jacobian.T, x)
        walls = np.where(measured, walls * (level != FORWARD), np.nan)
        return Stencil(centre, level, self.size(x), jacobian, gradient, widths, walls)

    def _correct_scales(self, centre: Centre, jacobian: Array) -> None:
        """Narrow a scale over which the outputs would blow up, and move far in each variable that shows no effect."""
        for i in np.flatnonzero(~jacobian.any(axis=0)):
            self.perturb(centre.x, int(i), 2 * NARROW * self._scale[i], 1)
        if not self._space.scale_given:
            self._scale = from_slopes(self._scale, jacobian, centre.outputs)

    def _has_room(self, x: Array, i: int, failed: Request) -> bool:
        """Whether the bounds allow the side opposite to a failed point."""
        return bool(x[i] > self._space.lower[i] if failed.x[i] > x[i] else x[i] < self._space.upper[i])


def is_usable(values: Any, centre: Centre) -> Any:
    """Which of the values are neither failures nor stand-ins for one."""
    return (values - centre.value) / CLIFF < max(abs(centre.value), 1)


def _derivatives(centre: Centre, i: int, pair: list[Request]) -> tuple[Array, float]:
    """The outputs' slopes and the value's curvature, from the points as they were evaluated."""
    moved = {float(probe.x[i] - centre.x[i]): probe for probe in pair if probe.x[i] != centre.x[i]}
    slopes = [(probe.outputs - centre.outputs) / offset for offset, probe in moved.items()]
    if len(moved) < 2:
        return slopes[0] if slopes else np.zeros_like(centre.outputs), 0.0
    (a, first), (b, second) = moved.items()
    bend = (first.value - centre.value) / a - (second.value - centre.value) / b
    return (b * slopes[0] - a * slopes[1]) / (b - a), 2 * bend / (a - b)

"""The variables, and the coordinates in which the methods see them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dfo_dist.problem import Array, Indices, Mask
from dfo_dist.problem.formats import Rounding

HUGE_BOUND = 1e15  # users write such numbers for "no bound", so they say nothing of scale
NEGLIGIBLE_START = 1e-6  # a start this small beside its box stands for zero
VAGUE = 3  # times a start: a prior with a wider deviation says nothing of scale
LOG_GRID = 2.0**-44  # logarithms are multiples of this, so that a recorded value gives back its coordinate exactly


class Tie(NamedTuple):
    """A variable that is a multiple of another, which is not tied itself."""

    variable: int
    leader: int
    factor: float


@dataclass(frozen=True)
class Space:
    """A point holds all the variables, in the user's units. Its coordinates hold the free ones only.

    A `log` variable's coordinate is 1 + ln(value / start), so it steps by factors of about e whatever its unit.
    The fields are points, or go with them. `start`, `lower`, `upper`, `scale` and `width` are coordinates.
    """

    x0: Array
    limits: Array  # the lower bounds, and the upper ones
    names: list[str]
    log: Mask
    x_scale: Array | None = None
    quantize: Callable[[Array], Array] | None = None  # the point that the objective would really use
    formats: list[list[str]] = field(default_factory=list)  # in which each variable is written, if any is
    ties: tuple[Tie, ...] = ()
    deviations: Array | None = None  # of a prior

    @cached_property
    def free(self) -> Indices:
        return np.setdiff1d(np.flatnonzero(self.limits[0] < self.limits[1]), [tie.variable for tie in self.ties])

    @property
    def n(self) -> int:
        return self.free.size

    @cached_property
    def start(self) -> Array:
        return self.coordinates(self.x0)

    @cached_property
    def lower(self) -> Array:
        return self.coordinates(self.limits[0])

    @cached_property
    def upper(self) -> Array:
        return self.coordinates(self.limits[1])

    @cached_property
    def width(self) -> Array:
        with np.errstate(over="ignore"):
            return self.upper - self.lower

    @cached_property
    def scale(self) -> Array:
        if self.deviations is None or self.scale_given:
            return self._guess
        return np.where(self.informed, np.minimum(2 * self.deviations[self.free], self.width), self._guess)

    @cached_property
    def informed(self) -> Mask:
        """The variables whose prior gives their scale, and keeps a step sound before their slopes are known."""
        return (np.inf if self.deviations is None else self.deviations[self.free]) <= VAGUE * self._guess

    @cached_property
    def _guess(self) -> Array:
        """A variable's own start is the best guess at its size, unless that is zero."""
        zero = np.abs(self.start) <= np.where(self.width < HUGE_BOUND, NEGLIGIBLE_START * np.minimum(self.width, 1), 0)
        return np.where(zero | self.scale_given, self.fallback, np.minimum(np.abs(self.start), self.width))

    @cached_property
    def fallback(self) -> Array:
        """The scale of a variable whose start says nothing of it: from its box, or else from the other starts."""
        unit = max(1.0, float(np.median(np.where(self.log, 1, np.abs(self.x0)))))
        guess = np.where(self.width < HUGE_BOUND, np.maximum(unit, np.sqrt(unit * self.width) / 2), unit)
        return np.minimum(guess if self.x_scale is None else self.x_scale[self.free], self.width)

    @property
    def scale_given(self) -> bool:
        return self.x_scale is not None

    def coordinates(self, points: Array) -> Array:
        if self.log.any():
            with np.errstate(divide="ignore", invalid="ignore"):
                logs = np.round((1 + np.log(np.maximum(points, 0)) - np.log(self.x0)) / LOG_GRID) * LOG_GRID
            points = np.where(self.log, logs, points)
        return points[..., self.free]

    def point(self, coordinates: Array) -> Array:
        """The start and the bounds come back exactly."""
        x, log = self.x0.copy(), self.log[self.free]
        x[self.free] = coordinates
        if log.any():
            with np.errstate(over="ignore"):
                values = np.clip(self.x0[self.free] * np.exp(coordinates - 1), sys.float_info.min, sys.float_info.max)
            at_bounds = [coordinates <= self.lower, coordinates >= self.upper]
            x[self.free[log]] = np.select(at_bounds, [*self.limits[:, self.free]], values)[log]
        return self.written(x) if log.any() or self.ties else x

    def written(self, point: Array) -> Array:
        """What the simulator is given: each value as its formats write it, and tied ones after their leaders."""
        x, roundings = np.array(point if self.quantize is None else self.quantize(point), dtype=float), self._roundings
        for i, rounding in roundings.items():
            x[i] = rounding(x[i])
        for i, leader, factor in self.ties:
            x[i] = np.clip(factor * x[leader], *self.limits[:, i])
            x[i] = roundings[i](x[i]) if i in roundings else x[i]
        return x

    @property
    def rounded(self) -> bool:
        return self.quantize is not None or bool(self._roundings)

    def slopes(self, point: Array) -> Array:
        """The derivative of each variable, in a row, by each coordinate."""
        slopes = np.diag(np.where(self.log, point, 1.0))[:, self.free]
        for i, leader, factor in self.ties:
            slopes[i] = factor * slopes[leader]
        return slopes

    def snap(self, coordinates: Array) -> Array:
        """Those of the nearest point that can be evaluated."""
        x = self.point(np.clip(coordinates, self.lower, self.upper))
        return np.clip(self.coordinates(self.written(x)), self.lower, self.upper)

    def around(self, centre: Array, moves: Array) -> Array:
        return reflect(centre, moves, self.lower, self.upper)

    def moved(self, centre: Array, variable: int, offset: float) -> Array | None:
        """With one variable moved by `offset`, or by as much more as its rounding needs. None if it cannot be."""
        while 0 < abs(offset) < np.inf:
            moved = self.snap(self.around(centre, np.where(np.arange(self.n) == variable, offset, 0)))
            if moved[variable] != centre[variable]:
                return moved
            offset = 2 * offset if abs(offset) < 4 * self.width[variable] else 0
        return None

    def contains(self, points: Array) -> Mask:
        """Which rows of `points` keep the bounds and the ties."""
        inside = ((points >= self.limits[0]) & (points <= self.limits[1]) & ((points > 0) | ~self.log)).all(axis=-1)
        for row in np.flatnonzero(inside) if self.ties else ():
            inside[row] = np.allclose(self.written(points[row]), points[row], rtol=1e-12, atol=0)
        return inside

    def nearest(self, point: Array) -> Array:
        """The nearest point of the space."""
        return self.point(self.snap(self.coordinates(point)))

    @cached_property
    def _roundings(self) -> dict[int, Rounding]:
        lower, upper = self.limits.tolist()
        return {i: Rounding(lower[i], upper[i], self.log[i], specs) for i, specs in enumerate(self.formats) if specs}


def directions(rng: np.random.Generator, count: int, n: int) -> Array:
    normal = rng.standard_normal((count, n))
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)


def reflect(centre: Array, moves: Array, lower: Array, upper: Array) -> Array:
    """`centre + moves`, with each coordinate that would cross a bound sent toward the side with more room."""
    above, below = upper - centre, centre - lower
    room = np.maximum(above, below)
    lengths = np.where(np.abs(moves) <= room, np.abs(moves), np.abs(moves) % (room + 1e-300))
    turned = np.where(above >= below, lengths, -lengths)
    return centre + np.where((moves <= above) & (-moves <= below), moves, turned)

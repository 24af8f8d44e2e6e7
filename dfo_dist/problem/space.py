"""The variables, and the coordinates in which the methods see them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dfo_dist.problem import Array, Indices, Mask
from dfo_dist.problem.formats import Levels, Rounding
from dfo_dist.problem.geometry import reflect, turned_inside
from dfo_dist.problem.linear import ATTEMPTS, Dependence, Linear, Polytope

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
    levels: dict[int, list[float]] = field(
        default_factory=dict
    )  # each discrete variable's catalogue; empty for integers
    linear: Linear | None = None

    @cached_property
    def free(self) -> Indices:
        return np.setdiff1d(self._movable, () if self.dependence is None else self.dependence.variables).astype(np.intp)

    @cached_property
    def discrete(self) -> Mask:
        """Among the coordinates."""
        return np.isin(self.free, list(self.levels))

    @cached_property
    def dependence(self) -> Dependence | None:
        """The variables that linear equalities take. Rounded and discrete ones are taken last."""
        if self.linear is None or not (equal := self.linear.lower == self.linear.upper).any():
            return None
        rows, ease, sizes = self.linear.matrix[equal], np.zeros(self.x0.size), np.abs(self.x0)
        for i, leader, factor in self.ties:
            rows[:, leader], rows[:, i] = rows[:, leader] + factor * rows[:, i], 0
        ease[self._movable] = np.minimum(np.maximum(sizes, sizes.mean() or 1), np.diff(self.limits, axis=0)[0])[
            self._movable
        ]
        for i in self._roundings:
            ease[i] = (
                1e-6 * ease[i]
                if i not in self.levels
                else 1e-8 * bool(ease[i]) / np.abs(rows[:, i]).max(initial=1) ** 2
            )
        return Dependence.of(rows, self.linear.lower[equal], ease)

    @cached_property
    def polytope(self) -> Polytope:
        """In coordinates: the upper sides of the linear rows and of the dependent variables, and then the lower."""
        if self.linear is None:
            return Polytope(np.zeros((0, self.n)), np.zeros(0))
        taken = np.zeros(0, np.intp) if self.dependence is None else self.dependence.variables
        matrix, equal = (
            np.vstack([self.linear.matrix, np.eye(self.x0.size)[taken]]),
            self.linear.lower == self.linear.upper,
        )
        lower, upper = np.where(equal, [[-np.inf], [np.inf]], [self.linear.lower, self.linear.upper])
        rows = matrix @ self.slopes(self.x0)
        constants = matrix @ self._followed(self.x0.copy()) - rows @ self.start
        room = np.r_[np.r_[upper, self.limits[1, taken]] - constants, constants - np.r_[lower, self.limits[0, taken]]]
        kept = (room < np.inf) & np.tile(rows.any(axis=1), 2)
        return Polytope(np.vstack([rows, -rows]) * kept[:, None], np.where(kept, room, 1))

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
        guess = np.where(zero | self.scale_given, self.fallback, np.minimum(np.abs(self.start), self.width))
        return guess if self.scale_given else np.maximum(guess, self.least_scale)

    @cached_property
    def least_scale(self) -> Array:
        """A discrete variable's scale spans a few of its levels."""
        gaps = [
            np.ptp([self.next_level(self.start, i, side)[i] for side in (-1, 1)])
            for i in np.flatnonzero(self.discrete).tolist()
        ]
        least = np.zeros(self.n)
        least[self.discrete] = gaps
        return np.minimum(2 * least, self.width)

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
        return self.written(x) if log.any() or self.ties or self.dependence else x

    def written(self, point: Array) -> Array:
        """What the simulator is given: each value as its formats write it, and tied ones after their leaders."""
        x, roundings = np.array(point if self.quantize is None else self.quantize(point), dtype=float), self._roundings
        for i, rounding in roundings.items():
            x[i] = rounding(x[i])
        followed = self._followed(x.copy())
        for i in np.flatnonzero(followed != x).tolist():
            x[i] = np.clip(followed[i], *self.limits[:, i])
            x[i] = roundings[i](x[i]) if i in roundings else x[i]
        return x

    @property
    def rounded(self) -> bool:
        return self.quantize is not None or bool(self._roundings.keys() - self.levels.keys())

    def slopes(self, point: Array) -> Array:
        """The derivative of each variable, in a row, by each coordinate."""
        slopes = np.diag(np.where(self.log, point, 1.0))[:, self.free]
        if self.dependence is not None:
            slopes[self.dependence.variables] = self.dependence.matrix @ slopes
        for i, leader, factor in self.ties:
            slopes[i] = factor * slopes[leader]
        return slopes

    def snap(self, coordinates: Array) -> Array:
        """Those of the nearest point that can be evaluated; or of the start, if none is found."""
        return self.start.copy() if (found := self.snapped(coordinates)) is None else found

    def snapped(self, coordinates: Array) -> Array | None:
        """Rounding may cross a linear row. Other variables then make up for it, or it is aimed further inside."""
        wanted = np.clip(coordinates, self.lower, self.upper)
        if self.linear is None or ((wanted == self.start).all() and (self.polytope.excess(wanted) <= 0).all()):
            return self._rounded(wanted)
        polytope, margin, fixed = (
            self.polytope,
            np.zeros(len(self.polytope.room)),
            np.isin(self.free, list(self._roundings)),
        )
        for _ in range(ATTEMPTS):
            if (x := polytope.project(wanted, self.lower, self.upper, self.scale, margin)) is None:
                return None
            lower, upper = (np.where(fixed, self._rounded(x), side) for side in (self.lower, self.upper))
            if (mended := polytope.project(x := self._rounded(x), lower, upper, self.scale)) is not None:
                return self._rounded(mended)
            margin += np.maximum(polytope.excess(x), margin) / 2 * (polytope.excess(x) > 0)
        return None

    def levelled(self, coordinates: Array) -> Array:
        """With each discrete variable at its nearest level, whatever the linear rows."""
        return np.where(self.discrete, self._rounded(coordinates), coordinates)

    def next_level(self, coordinates: Array, variable: int, side: int) -> Array:
        """With a discrete variable at its next level on this side, if it has one."""
        x, i = self.point(coordinates), self.free[variable]
        levels = Levels(self.limits[0, i], self.limits[1, i], self.levels[i])
        x[i] = (levels.above if side > 0 else levels.below)(np.nextafter(levels(x[i]), side * np.inf))
        return np.where(np.arange(self.n) == variable, self.coordinates(x), coordinates)

    def stepped(self, coordinates: Array, variable: int, side: int) -> Array | None:
        """Like `next_level`, and within the linear rows. None if no such point differs in that variable alone."""
        wanted = self.next_level(coordinates, variable, side)
        lower, upper = (np.where(self.discrete, wanted, bound) for bound in (self.lower, self.upper))
        found = self.polytope.project(wanted, lower, upper, self.scale)
        return None if wanted[variable] == coordinates[variable] else found

    def around(self, centre: Array, moves: Array) -> Array:
        """The moves from a point, turned away from the bounds and the linear rows."""
        if self.linear is None:
            return reflect(centre, moves, self.lower, self.upper)
        return turned_inside(centre, moves, self.lower, self.upper, self.polytope, self.scale)

    def moved(self, centre: Array, variable: int, offset: float) -> Array | None:
        """With one variable moved by `offset`, or by as much more as its rounding needs. None if it cannot be."""
        while 0 < abs(offset) < np.inf:
            moved = self.snap(self.around(centre, np.where(np.arange(self.n) == variable, offset, 0)))
            if moved[variable] != centre[variable]:
                return moved
            offset = 2 * offset if abs(offset) < 4 * self.width[variable] else 0
        return None

    def contains(self, points: Array) -> Mask:
        """Which rows of `points` keep the bounds, the ties, the levels and the linear rows."""
        inside = ((points >= self.limits[0]) & (points <= self.limits[1]) & ((points > 0) | ~self.log)).all(axis=-1)
        if self.ties or self.levels or self.dependence:
            exact = np.union1d(np.setdiff1d(np.arange(self.x0.size), self.free), list(self.levels)).astype(np.intp)
            slack = 1e-9 * np.abs(self.x0).max() * (self.dependence is not None)
            for row in np.flatnonzero(inside):
                inside[row] = np.allclose(self.written(points[row])[exact], points[row, exact], rtol=1e-12, atol=slack)
        return inside if self.linear is None else inside & self.linear.holds(points)

    def nearest(self, point: Array) -> Array:
        """The nearest point of the space."""
        return self.point(self.snap(self.coordinates(point)))

    @cached_property
    def _movable(self) -> Indices:
        return np.setdiff1d(np.flatnonzero(self.limits[0] < self.limits[1]), [tie.variable for tie in self.ties])

    @cached_property
    def _roundings(self) -> dict[int, Callable[[float], float]]:
        lower, upper = self.limits.tolist()
        written = {i: Rounding(lower[i], upper[i], self.log[i], specs) for i, specs in enumerate(self.formats) if specs}
        return {**written, **{i: Levels(lower[i], upper[i], values) for i, values in self.levels.items()}}

    def _rounded(self, coordinates: Array) -> Array:
        return np.clip(self.coordinates(self.written(self.point(coordinates))), self.lower, self.upper)

    def _followed(self, x: Array) -> Array:
        """`x`, changed so that it keeps the equalities and the ties."""
        if self.dependence is not None:
            x[self.dependence.variables] = self.dependence.offset + self.dependence.matrix @ x
        for i, leader, factor in self.ties:
            x[i] = factor * x[leader]
        return x

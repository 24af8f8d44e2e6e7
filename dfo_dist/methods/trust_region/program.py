"""The quadratic program of a constrained step: a convex model of the Lagrangian, and the limits made linear."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack

from dfo_dist.methods.trust_region.subproblem import Region
from dfo_dist.problem import Array, Mask
from dfo_dist.problem.arrays import finite
from dfo_dist.problem.limits import Limited
from dfo_dist.problem.projection import shortest
from dfo_dist.surrogates.taylor import Prediction

FLATTEST = 1e-6  # of the slope over the radius: the curvature that is always assumed, as a solver for LPs needs some
SLACK_RANGE = 1e3  # of the merit's change over the radius: how far a maximum may fall before its own curvature tells
BALL = 0.8, 1.1  # of the radius: the lengths that count as being on the ball
SHIFTS = 12  # that are tried to get there


@dataclass(frozen=True)
class Solution:
    move: Array
    change: float  # of the merit, as the program has it
    shares: Array  # the rows' multipliers, over their prices
    held: Array  # the multipliers of the linear rows, then of the upper and the lower bounds
    shift: float = 0.0  # the ball's multiplier


@dataclass(frozen=True)
class Program:
    """Minimise gradient·d + ½ d·hessian·d, plus the largest peak row, plus the largest other row that is above zero."""

    gradient: Array
    hessian: Array
    values: Array  # of the rows, as they are charged
    slopes: Array
    peak: Mask
    walls: Array  # walls @ d <= room, whatever it costs
    room: Array
    lower: Array
    upper: Array

    @classmethod
    def at(
        cls, step: Array, here: Prediction, goal: Limited, region: Region, charges: tuple[Any, Any] = (0, 0)
    ) -> "Program":
        """From the goal's Lagrangian at one step, and the gradient and Hessian of any further `charges`."""
        slopes = finite(here.slopes[0][:, goal.rows.columns].T * goal.rows.slopes[:, None])
        pull, walls = finite(here.gradient[0] + charges[0]), region.polytope.rows
        room, lower, upper = np.maximum(-region.polytope.excess(step), 0), region.lower - step, region.upper - step
        held = np.eye(len(step))[((lower >= 0) & (pull > 0)) | ((upper <= 0) & (pull < 0))]
        touched = walls[room <= 1e-9 * np.linalg.norm(walls, axis=1)]
        hessian = _convex(here.hessian[0] + charges[1], np.vstack([slopes[goal.multipliers > 0], held, touched]))
        values, priced = np.nan_to_num(goal.charged(here.outputs[0])), goal.prices[:, None] * slopes
        return cls(pull - goal.multipliers @ slopes, hessian, values, priced, goal.rows.peak, walls, room, lower, upper)

    @property
    def normals(self) -> Array:
        """Of all that a solution has multipliers for."""
        return np.vstack([self.slopes, self.walls, identity := np.eye(len(self.gradient)), -identity])

    def violation(self, move: Array) -> float:
        return float((self.values + self.slopes @ move)[~self.peak].max(initial=0))

    def change(self, move: Array) -> float:
        peaks = (self.values + self.slopes @ move)[self.peak]
        change = move @ (self.gradient + self.hessian @ move / 2) + self.violation(move) - self.violation(0 * move)
        return float(change + (peaks.max() - self.values[self.peak].max() if peaks.size else 0))

    def within(self, radius: float, metric: Array, offset: Array, shift: float = 0.0) -> Solution | None:
        """With `offset + d` about within the ball. The search for its multiplier begins at `shift`."""
        shape, low, high, best = metric @ metric.T, -1.0, np.inf, None
        usual = self._force / radius + np.abs(self.hessian).max() / 100
        for _ in range(SHIFTS):
            if (solution := self.shifted(shift, shape, offset).solve(radius)) is None:
                return best
            length = np.linalg.norm((offset + solution.move) @ metric) / radius
            if length <= BALL[1]:
                best = replace(solution, shift=shift, change=self.change(solution.move))
                if length >= BALL[0] or not shift:
                    return best
            low, high = (shift, high) if length > 1 else (low, shift)
            if high == np.inf:
                shift = max(shift, usual / 100) * max(3, min(length, 100))
            else:
                shift = np.sqrt(max(low, high / 1e3) * high) if low >= 0 else shift * length**2 * (shift > usual / 1e3)
        return best

    def shifted(self, shift: float, shape: Array, offset: Array) -> "Program":
        return replace(self, gradient=self.gradient + shift * shape @ offset, hessian=self.hessian + shift * shape)

    def solve(self, radius: float) -> Solution | None:
        """None if the walls and the bounds leave no room. `radius` is only the rough size of a move."""
        free, groups = self.lower < self.upper, np.array([self.peak, ~self.peak])
        move, groups, n = np.where(free, 0, self.lower), groups[groups.any(axis=1)], int(free.sum())
        values, floor = self.values + self.slopes @ move, int((~self.peak).any())
        tops = np.array([values[group].max() for group in groups])
        tops[len(tops) - floor :] = np.maximum(tops[len(tops) - floor :], 0)
        # The variables are the free part of d and each maximum's change, whitened so that the Hessian is the identity.
        size = self._force * radius + np.abs(tops[len(tops) - floor :]).sum()
        hessian = self.hessian[np.ix_(free, free)] + np.eye(n) * (
            FLATTEST * size / radius**2 + 1e-14 * self.hessian.max()
        )
        whiten = np.eye(n + len(groups)) * np.sqrt(SLACK_RANGE * size)
        if n:
            factor, failed = lapack.dpotrf(hessian)
            whiten[:n, :n] = np.nan if failed else lapack.dtrtri(factor)[0]
        rows = np.zeros((len(values) + len(self.room) + 2 * len(free) + floor, len(whiten)))
        rows[: len(rows) - floor, :n], rows[: len(values), n:] = self.normals[:, free], -1.0 * groups.T
        rows[len(rows) - floor :, -1:] = -1
        room = np.r_[tops @ groups - values, self.room - self.walls @ move, self.upper - move, move - self.lower]
        room = np.r_[np.where(~rows[: len(room)].any(axis=1) & (room > -1e-9), np.inf, room), tops[len(tops) - floor :]]
        rows, pull = rows @ whiten, np.r_[(self.gradient + self.hessian @ move)[free], np.ones(len(groups))] @ whiten
        if not np.isfinite(pull).all() or (found := shortest(rows, room + rows @ pull)) is None:
            return None
        move[free] = (whiten @ (found[0] - pull))[:n]
        multipliers = found[1][: len(rows) - floor]
        at_upper, at_lower = multipliers[len(multipliers) - 2 * len(free) :].reshape(2, -1) > 0
        move = np.where(at_upper, self.upper, np.where(at_lower, self.lower, np.clip(move, self.lower, self.upper)))
        return Solution(move, self.change(move), multipliers[: len(values)], multipliers[len(values) :])

    @property
    def _force(self) -> float:
        """A typical slope of the merit."""
        steepest = np.argmax(self.values) if self.values.size else slice(0)
        return float(np.linalg.norm(self.gradient) + np.linalg.norm(self.slopes[steepest])) + 1e-100


def null_space(normals: Array) -> Array:
    """An orthonormal basis, in columns, of the directions at right angles to these rows."""
    normals = normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300)
    squares, axes = np.linalg.eigh(normals.T @ normals)
    return axes[:, squares < 1e-10]


def _convex(hessian: Array, normals: Array) -> Array:
    """The curvature along the active limits is kept if it is positive, whatever that across them is."""
    hessian = finite(hessian + hessian.T) / 2
    if not lapack.dpotrf(hessian)[1]:
        return hessian
    along = (basis := null_space(normals)) @ basis.T
    across = np.eye(len(along)) - along
    curvatures, axes = np.linalg.eigh(along @ hessian @ along + across @ hessian @ across)
    return (axes * np.abs(curvatures)) @ axes.T

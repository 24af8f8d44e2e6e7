"""Restarts: the samples that seed a new descent, and the minima that descents have found."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from dfo_dist.methods.base import Task
from dfo_dist.methods.yardsticks import RECENT
from dfo_dist.problem import Array, Mask
from dfo_dist.problem.geometry import directions
from dfo_dist.problem.samples import Proposal, Purpose
from dfo_dist.problem.space import Space

SAME_BASIN = 0.01  # of each variable's size
SMALL_BOX = 1e3  # scales across: a wider box is only a safeguard, and is not searched as a whole
ENOUGH_SAMPLES = 0.75  # of a restart's samples; the slowest are not waited for


class Restart:
    """One parallel batch of samples about `centre`, within `spread` of each variable.

    A global restart draws instead from the whole range of each variable that has a modest one.
    """

    def __init__(self, task: Task, centre: Array, spread: Array, count: int, is_global: bool) -> None:
        self._task, self._is_global = task, is_global
        space, rng = task.space, task.rng
        moves = directions(rng, count, space.n) * spread * (rng.uniform(0.5, 1.5, (count, 1)) if is_global else 1)
        points = space.around(centre, moves * (np.sqrt(space.n) if is_global else 1))
        boxed = is_global & _boxed(space)
        points[:, boxed] = rng.uniform(space.lower[boxed], space.upper[boxed], (count, boxed.sum()))
        self.spread = np.where(boxed, space.width / 3, spread)
        self.first_row = len(task.samples)
        self.rows: list[int] = []
        self._queue = [Proposal(x, Purpose.RESTART) for x in points]
        self.expected = set(self._queue)

    @property
    def pending(self) -> int:
        return len(self.expected) - len(self._queue)

    @property
    def ready(self) -> bool:
        return len(self.rows) >= ENOUGH_SAMPLES * (len(self.rows) + len(self.expected))

    def propose(self, count: int) -> list[Proposal]:
        batch, self._queue = self._queue[:count], self._queue[count:]
        return batch

    def withdraw(self, proposal: Proposal) -> None:
        self.expected.discard(proposal)

    def absorb(self, row: int) -> None:
        self.withdraw(self._task.samples.proposals[row])
        self.rows.append(row)

    def seed(self) -> int | None:
        """The best sample. For a global restart, the best with no better point nearby, which would lead it astray."""
        samples = self._task.samples
        rows = sorted((row for row in self.rows if np.isfinite(samples.values[row])), key=samples.values.__getitem__)
        if not rows or not self._is_global:
            return rows[0] if rows else None
        distances = cdist(samples.x[rows] / self.spread, samples.x[-RECENT:] / self.spread)
        isolation = np.where(samples.values[-RECENT:] < samples.values[rows, None], distances, np.inf).min(axis=1)
        return rows[int(np.argmax(np.minimum(isolation, np.sqrt(self._task.space.n) / 2)))]


def survey(task: Task, x: Array, scale: Array, count: int) -> list[Proposal]:
    """Points far from `x`, in case a better basin is in plain sight. Most move one variable, at any of several scales.

    A variable that rests on a bound is first tried at the other end of its range.
    """
    space, rng = task.space, task.rng
    reach = np.where(_boxed(space), np.inf, 2 * np.maximum(scale, np.abs(x - space.start)))
    lower, upper = np.maximum(space.lower, x - reach), np.minimum(space.upper, x + reach)
    shares = np.where(rng.random((count, 1)) < 0.5, 1, 10 ** rng.uniform(-1.5, 0, (count, 1)))
    points = x + shares * (rng.uniform(lower, upper, (count, space.n)) - x)
    points[: space.n] = np.where(x == space.lower, upper, np.where(x == space.upper, lower, points[: space.n]))
    turns = np.arange(count)[:, None]
    moves = (rng.permutation(space.n) == turns % space.n) | ((turns >= 2 * space.n) & (rng.random((count, 1)) < 0.5))
    return [Proposal(point, Purpose.SURVEY) for point in np.where(moves, points, x)]


def _boxed(space: Space) -> Mask:
    return space.width <= SMALL_BOX * np.maximum(space.scale, space.fallback)


@dataclass(frozen=True)
class Minimum:
    x: Array
    value: float

    def covers(self, x: Array, scale: Array) -> bool:
        """Whether `x` is so near that a descent from it would end here."""
        return bool((np.abs(x - self.x) <= SAME_BASIN * np.maximum(np.abs(self.x), scale)).all())


def add_minimum(minima: list[Minimum], new: Minimum, scale: Array) -> list[Minimum]:
    """The distinct minima, best first."""
    kept: list[Minimum] = []
    for each in sorted([*minima, new], key=lambda minimum: minimum.value):
        if not any(other.covers(each.x, scale) for other in kept):
            kept.append(each)
    return kept

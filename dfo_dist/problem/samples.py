"""Every point that has been evaluated or is being evaluated."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from dfo_dist.problem import Array, Indices
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.space import Space

ROUNDED = 5e-6  # relative: six significant digits


class Purpose(StrEnum):
    """Why a point was evaluated."""

    START = "start"
    TRIAL = "trial"
    PERTURBATION = "perturbation"
    GEOMETRY = "geometry"
    SURROGATE = "surrogate"
    RESTART = "restart"
    SURVEY = "survey"
    REPEAT = "repeat"
    CHECK = "check"
    GIVEN = "given"


@dataclass(frozen=True, eq=False)
class Proposal:
    """A point to evaluate. Proposals compare by identity, so a method can keep them as keys."""

    x: Array
    purpose: Purpose


def key(x: Array) -> bytes:
    """Equal points have equal keys. Adding zero turns -0.0 into 0.0."""
    return (x + 0.0).tobytes()


class Samples:
    """An append-only record, ranked by the goal. `x` holds the coordinates of `points`. A failure's value is NaN."""

    def __init__(self, space: Space, goal: Goal) -> None:
        self.space, self.goal = space, goal
        self.points: list[Array] = []
        self.raw: list[Array] = []  # what the simulator said
        self.length = 0  # of the terms, once an evaluation has succeeded
        self.pending: dict[bytes, list[Proposal]] = {}
        self.proposals: list[Proposal] = []
        self.best: int | None = None  # by merit
        self.winner: int | None = None  # the best that is feasible, or else the least infeasible
        self._rows: dict[bytes, list[int]] = {}
        self._x, self._values = np.empty((64, space.n)), np.empty((3, 64))

    def __len__(self) -> int:
        return len(self.proposals)

    @property
    def x(self) -> Array:
        return self._x[: len(self)]

    @property
    def values(self) -> Array:
        """The merits. Without limits, those are the goal's values."""
        return self._values[2, : len(self)]

    @property
    def objectives(self) -> Array:
        return self._values[0, : len(self)]

    def rank(self, row: int | None) -> tuple[float, float]:
        """The violation, and then the value."""
        return (np.inf, np.inf) if row is None else (float(self._values[1, row]), float(self._values[0, row]))

    @property
    def constant(self) -> bool:
        """Whether every successful evaluation has had the same value."""
        return bool(np.nanmin(self.values) == np.nanmax(self.values))

    @property
    def first(self) -> int:
        """The first evaluation that succeeded."""
        return next(row for row, value in enumerate(self.values) if not np.isnan(value))

    def outputs(self, rows: Indices | list[int]) -> Array:
        """The goal's terms, in one row for each of these successful evaluations."""
        return self.goal.terms(np.array([self.raw[row] for row in rows]))

    def said_at(self, x: Array) -> Array:
        """The raw outputs at `x`. Evaluations that are older than a forecast have NaN for it, so later ones fill in."""
        said = np.array([self.raw[row] for row in self.rows_at(x) if not np.isnan(self.values[row])])
        return said[np.isnan(said).argmin(axis=0), np.arange(said.shape[1])]

    def rows_at(self, x: Array) -> list[int]:
        """The evaluations made at exactly `x`."""
        return self._rows.get(key(x), [])

    def is_new(self, x: Array) -> bool:
        return key(x) not in self._rows and key(x) not in self.pending

    def expect(self, proposal: Proposal) -> None:
        self.pending.setdefault(key(proposal.x), []).append(proposal)

    def point(self, x: Array) -> Array:
        """At these coordinates, exactly as it was evaluated."""
        return self.points[rows[0]].copy() if (rows := self.rows_at(x)) else self.space.point(x)

    def claim(self, point: Array) -> Proposal:
        """The pending proposal at `point`, which then is pending no more; or a new one, if nobody asked for it."""
        group = self.pending.get(key(x := self.space.coordinates(point)))
        if not group:
            return Proposal(x, Purpose.GIVEN)
        if len(group) == 1:
            del self.pending[key(x)]
        return group.pop(0)

    def asked_for(self, point: Array) -> Array:
        """The pending point that this is a rounding of, as through single precision or a text file; or else itself."""
        if not self.pending or (
            key(self.space.coordinates(point)) in self.pending and self.space.contains(point[None])[0]
        ):
            return point
        points = np.array([self.space.point(group[0].x) for group in self.pending.values()])
        errors = (np.abs(points - point) / (np.abs(points) + 1e-30)).max(axis=1)
        return points[errors.argmin()] if errors.min() <= ROUNDED else point

    def add(self, point: Array, raw: Array | None) -> Proposal:
        row, proposal, raw = len(self), self.claim(point), np.empty(0) if raw is None else np.ravel(raw)
        if row == len(self._x):
            self._x, self._values = np.vstack([self._x, self._x]), np.tile(self._values, 2)
        self._x[row] = proposal.x
        self.proposals.append(proposal)
        self.points.append(point)
        self.raw.append(raw)
        self._rows.setdefault(key(proposal.x), []).append(row)
        self._judge(row)
        return proposal

    def aim(self, goal: Goal) -> None:
        """Rank the samples by another goal for the same outputs."""
        self.goal, self.best, self.winner = goal, None, None
        for row in range(len(self)):
            self._judge(row)

    def _judge(self, row: int) -> None:
        self._values[:, row] = self.goal.judge(self.points[row], self.raw[row])
        if self._values[2, row] < (np.inf if self.best is None else self._values[2, self.best]):
            self.best, self.length = row, self.length or self.goal.terms(self.raw[row]).size
        if self.rank(row) < self.rank(self.winner):
            self.winner = row

"""Every point that has been evaluated or is being evaluated."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from dfo_dist.surrogates import Array, Indices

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
    """An append-only record, in the free variables. A failed evaluation has the value NaN."""

    def __init__(self, n: int) -> None:
        self.pending: dict[bytes, list[Proposal]] = {}
        self.proposals: list[Proposal] = []
        self.best: int | None = None
        self._outputs: list[Array] = []
        self._rows: dict[bytes, list[int]] = {}
        self._x, self._values = np.empty((64, n)), np.empty(64)

    def __len__(self) -> int:
        return len(self.proposals)

    @property
    def x(self) -> Array:
        return self._x[: len(self)]

    @property
    def values(self) -> Array:
        """The objective: for least squares, the sum of squared residuals."""
        return self._values[: len(self)]

    @property
    def constant(self) -> bool:
        """Whether every successful evaluation has had the same value."""
        return bool(np.nanmin(self.values) == np.nanmax(self.values))

    @property
    def first(self) -> int:
        """The first evaluation that succeeded."""
        return next(row for row, value in enumerate(self.values) if not np.isnan(value))

    def outputs(self, rows: Indices | list[int]) -> Array:
        """One row of residuals, or of the one value, for each of these successful evaluations."""
        return np.array([self._outputs[row] for row in rows])

    def rows_at(self, x: Array) -> list[int]:
        """The evaluations made at exactly `x`."""
        return self._rows.get(key(x), [])

    def is_new(self, x: Array) -> bool:
        return key(x) not in self._rows and key(x) not in self.pending

    def expect(self, proposal: Proposal) -> None:
        self.pending.setdefault(key(proposal.x), []).append(proposal)

    def claim(self, x: Array) -> Proposal:
        """The pending proposal at `x`, which then is pending no more; or a new one, if nobody asked for `x`."""
        group = self.pending.get(key(x))
        if not group:
            return Proposal(x, Purpose.GIVEN)
        if len(group) == 1:
            del self.pending[key(x)]
        return group.pop(0)

    def asked_for(self, x: Array) -> Array:
        """The pending point that `x` is a rounding of, as through single precision or a text file; or else `x`."""
        if key(x) in self.pending or not self.pending:
            return x
        points = np.array([group[0].x for group in self.pending.values()])
        errors = (np.abs(points - x) / (np.abs(points) + 1e-30)).max(axis=1, initial=0)
        return points[errors.argmin()] if errors.min() <= ROUNDED else x

    def add(self, proposal: Proposal, outputs: Array, value: float) -> None:
        row = len(self)
        if row == len(self._values):
            self._x, self._values = np.vstack([self._x, self._x]), np.tile(self._values, 2)
        self._x[row], self._values[row] = proposal.x, value
        self.proposals.append(proposal)
        self._outputs.append(outputs)
        self._rows.setdefault(key(proposal.x), []).append(row)
        if value < (np.inf if self.best is None else self._values[self.best]):
            self.best = row

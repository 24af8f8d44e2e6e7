"""A goal with limits on its outputs, or whose value is the largest of them. Both are maxima of rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dfo_dist.problem import Array, Indices, Mask
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.space import Space

EQUAL = 1e-6  # of its target, or of 1 if that is larger and the output varies as much: how near an equality must come


@dataclass(frozen=True)
class Rows:
    """Each is slope × terms[column] + offset. It is a term of a maximum, or else should not be above zero."""

    columns: Indices
    slopes: Array
    offsets: Array
    peak: Mask
    equal: Mask  # an equality has two rows

    def __call__(self, terms: Array) -> Array:
        return self.slopes * terms[..., self.columns] + self.offsets


@dataclass(frozen=True, kw_only=True)
class Limited(Goal):
    """The terms are the objective's, and then the limited outputs in `units` that make them change about as much.

    The merit, by which samples are ranked, is the value plus `penalty` times the worst violation. The derivatives are
    those of the Lagrangian with the given `multipliers`.
    """

    objective: Goal
    rows: Rows
    units: Array
    tolerances: Array  # of the limited outputs: zero but for equalities
    penalty: float
    insets: Array  # of the rows: the merit aims this far inside them
    multipliers: Array
    rotatable = False

    @classmethod
    def of(cls, objective: Goal, units: Array | None = None, spans: Array | float = 1.0) -> "Limited":
        """`spans` are the limited outputs' changes over a scale."""
        named = objective.outputs
        lower, upper = np.zeros((2, 0)) if named is None else named.limits
        first = 0 if named is None else named.used.size
        peaks, units = first * bool(named and named.peak), np.ones(lower.size) if units is None else units
        above, below = np.flatnonzero(upper < np.inf), np.flatnonzero(lower > -np.inf)
        columns = np.r_[np.arange(peaks), first + above, first + below].astype(np.intp)
        rows = Rows(
            columns,
            np.r_[np.ones(peaks + above.size), -np.ones(below.size)],
            np.r_[np.zeros(peaks), -(units * upper)[above], (units * lower)[below]],
            np.arange(columns.size) < peaks,
            np.r_[np.zeros(peaks, bool), (lower == upper)[np.r_[above, below]]],
        )
        tolerances = np.where(lower == upper, EQUAL * np.maximum(np.abs(upper), np.minimum(spans, 1)), 0)
        none, shared = np.zeros(columns.size), (named, objective.sign, objective.prior)
        return cls(
            *shared,
            objective=objective,
            rows=rows,
            units=units,
            tolerances=tolerances,
            penalty=1,
            insets=none,
            multipliers=none,
        )

    @property
    def squares(self) -> bool:  # type: ignore[override]
        return self.objective.squares

    @property
    def plain(self) -> Goal:
        return self.objective

    @cached_property
    def prices(self) -> Array:
        return np.where(self.rows.peak, 1, self.penalty)

    def sized(self, sizes: tuple[int, ...]) -> "Goal":
        return self if (objective := self.objective.sized(sizes)) is self.objective else Limited.of(objective)

    def report(self, value: Any) -> Any:
        return self.objective.report(value)

    def checked_length(self, raw: Array, length: int | None) -> int | None:
        return self.objective.checked_length(raw, length)

    def terms(self, raw: Array) -> Array:
        if self.outputs is None:
            return raw
        return np.concatenate([self.outputs.terms(raw), self.units * raw[..., self.outputs.limited]], axis=-1)

    def own(self, terms: Array) -> Array:
        return terms[..., : terms.shape[-1] - self.units.size]

    def value(self, point: Array, raw: Array | None) -> float:
        value = self.objective.value(point, raw)
        if raw is None or np.isnan(value) or self.outputs is None:
            return value
        if not np.isfinite(raw[self.outputs.limited]).all():
            return np.nan
        return float(self.outputs.terms(raw).max()) if self.outputs.peak else value

    def margins(self, raw: Array) -> Array:
        """How far each limited output is inside its limits."""
        if self.outputs is None:
            return np.zeros(0)
        values, (lower, upper) = raw[self.outputs.limited], self.outputs.limits
        return np.minimum(values - lower, upper - values)

    def judge(self, point: Array, raw: Array | None) -> tuple[float, float, float]:
        if raw is None or np.isnan(value := self.value(point, raw)):
            return np.nan, np.nan, np.nan
        with np.errstate(over="ignore"):
            merit = value + self.charged(self.terms(raw))[~self.rows.peak].max(initial=0)
            excess = (self.units * (-self.margins(raw) - self.tolerances)).max(initial=0)
        return (value, float(excess), float(merit)) if np.isfinite(merit) else (np.nan, np.nan, np.nan)

    def about(self, space: Space, centre: Array, scale: Array, unit: float, weights: Array | float = 1.0) -> Self:
        """The model's terms are also multiplied by `weights`, which are 1 for those of a smooth objective."""
        rows, value_unit = self.rows, self.of_size(unit)
        factors = weights[rows.columns] if isinstance(weights, np.ndarray) else weights
        rows = replace(rows, slopes=rows.slopes * unit / value_unit / factors, offsets=rows.offsets / value_unit)
        objective = self.objective.about(space, centre, scale, unit)
        return replace(self, objective=objective, prior=objective.prior, rows=rows, insets=self.insets / value_unit)

    def charged(self, terms: Array) -> Array:
        """The rows, as they count in the merit."""
        return self.prices * (self.rows(terms) + self.insets)

    def worst(self, charged: Array) -> Array:
        """What the rows add to the merit."""
        peak = self.rows.peak
        return charged[..., ~peak].max(axis=-1, initial=0) + (charged[..., peak].max(axis=-1) if peak.any() else 0)

    def total(self, terms: Array, x: Array) -> float:
        return float(self._smooth * self.objective.total(self.own(terms), x) + self.worst(self.charged(terms)))

    def of_size(self, size: Any) -> Any:
        return self.objective.of_size(size)

    def change(self, terms: Array, changes: Array, steps: Array, margins: Array | float = 0.0) -> Array:
        change = self._smooth * self.objective.change(self.own(terms), self.own(changes), steps)
        return change + self.worst(self.charged(terms + changes) + margins) - self.worst(self.charged(terms))

    def pull(self, terms: Array) -> Array:
        pull, own = np.zeros_like(terms), self.own(terms)
        pull[..., : own.shape[-1]] = self._smooth * self.objective.pull(own)
        for side in self.rows.slopes > 0, self.rows.slopes < 0:
            pull[..., self.rows.columns[side]] += (self.multipliers * self.rows.slopes)[..., side]
        return pull

    def gauss_newton(self, terms: Array, slopes: Array) -> Array:
        return self.objective.gauss_newton(self.own(terms), self.own(slopes))

    def softening(self, terms: Array, slopes: Array) -> Array | float:
        return self.objective.softening(self.own(terms), self.own(slopes))

    def deviation(self, deviation: Any, value: float, count: int) -> Any:
        return self.objective.deviation(deviation, value, count - self.units.size)

    def variance(self, terms: Array, value: float, rank: int) -> float:
        return self.objective.variance(self.own(terms), value, rank)

    @cached_property
    def _smooth(self) -> float:
        """The objective's own terms count only as rows if their largest is wanted."""
        return float(not self.rows.peak.any())

"""A simulator's named outputs, and how their values become the terms of a goal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dfo_dist.problem import Array, Indices, Mask


@dataclass(frozen=True)
class Series:
    """One named output, of one value or several. It is plain data, and is recorded as JSON."""

    name: str
    source: str | None  # how it is read; with a key, that identifies a value whatever is wanted of it
    by: list[str]
    keys: list[list[Any]]  # of each value: its cells in the columns `by`, or else its place
    targets: list[float] | None
    weights: list[float]  # zero if it is not part of the goal
    log: bool = False
    group: str = ""

    @property
    def used(self) -> bool:
        return any(self.weights)


@dataclass(frozen=True)
class Outputs:
    """An evaluation's raw vector holds the series end to end. Each term is weight × (value − target)."""

    series: tuple[Series, ...]

    @cached_property
    def places(self) -> dict[str, slice]:
        ends = np.cumsum([len(each.keys) for each in self.series]).tolist()
        return {each.name: slice(end - len(each.keys), end) for each, end in zip(self.series, ends, strict=True)}

    @cached_property
    def size(self) -> int:
        return sum(len(each.keys) for each in self.series)

    @cached_property
    def used(self) -> Indices:
        return np.flatnonzero([each.used for each in self.series for _ in each.keys])

    @cached_property
    def unused(self) -> Indices:
        return np.setdiff1d(np.arange(self.size), self.used)

    def terms(self, raw: Array) -> Array:
        weights, targets, log = self._columns
        values = raw[..., self.used]
        if log.any():
            with np.errstate(all="ignore"):
                values[..., log] = np.log(values[..., log])
        return weights * (values - targets)

    def raw(self, terms: Array) -> Array:
        """The inverse of `terms`, with NaN for the other values."""
        (weights, targets, log), raw = self._columns, np.full(self.size, np.nan)
        raw[self.used] = np.exp(values := terms / weights + targets, out=values, where=log)
        return raw

    def slopes(self, raw: Array) -> Array:
        """The derivative of each used value by its term."""
        weights, _, log = self._columns
        return np.where(log, raw[self.used], 1) / weights

    def named(self, raw: Array) -> dict[str, Array | float]:
        """A single value as a number."""
        return {name: part.item() if (part := raw[place]).size == 1 else part for name, place in self.places.items()}

    @cached_property
    def _columns(self) -> tuple[Array, Array, Mask]:
        used = [each for each in self.series if each.used]
        weights = np.concatenate([each.weights for each in used])
        targets = np.concatenate([each.targets or [0.0] for each in used])
        log = np.array([each.log for each in used for _ in each.keys])
        return weights, np.log(targets, out=targets, where=log), log

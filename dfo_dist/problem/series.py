"""A simulator's named outputs, and how their values become the terms of a goal."""

from dataclasses import dataclass, replace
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
    keys: list[list[Any]]  # of each value: its cells in the columns `by`, or else its place; none until that is known
    targets: list[float] | None
    weights: list[float]  # zero if it is not part of the goal
    log: bool = False
    group: str = ""
    lower: list[float] | None = None  # limits, for each value or for all
    upper: list[float] | None = None
    peak: bool = False  # the objective is the largest of its values

    @property
    def used(self) -> bool:
        return any(self.weights)

    @property
    def limited(self) -> bool:
        return self.lower is not None

    def each(self, numbers: list[float] | None) -> Array:
        """One of `numbers` for each value."""
        return np.broadcast_to(np.array(numbers or [0.0], float), len(self.keys))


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
        return np.setdiff1d(np.arange(self.size), np.r_[self.used, self.limited])

    @cached_property
    def limited(self) -> Indices:
        return np.flatnonzero([each.limited for each in self.series for _ in each.keys])

    @cached_property
    def limits(self) -> Array:
        """The lower ones, and the upper."""
        sides = [[each.each(each.lower), each.each(each.upper)] for each in self.series if each.limited]
        return np.hstack([np.zeros((2, 0)), *sides])

    @property
    def peak(self) -> bool:
        return any(each.peak for each in self.series)

    @property
    def has_limits(self) -> bool:
        """Even if their sizes are not yet known."""
        return any(each.limited for each in self.series)

    @property
    def unsized(self) -> bool:
        return not all(each.keys for each in self.series)

    def sized(self, sizes: tuple[int, ...]) -> "Outputs":
        """With these numbers of values, where they were not known. Zero leaves one unknown."""
        if sizes == tuple(len(each.keys) for each in self.series):
            return self
        series = []
        for each, size in zip(self.series, sizes, strict=True):
            if each.keys and size != len(each.keys):
                raise ValueError(f"{each.name} has {size} values, where {len(each.keys)} are expected")
            series.append(each if each.keys else replace(each, keys=[[place] for place in range(size)]))
        return Outputs(tuple(series))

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
        weights = np.concatenate([each.each(each.weights) for each in used])
        targets = np.concatenate([each.each(each.targets) for each in used])
        log = np.array([each.log for each in used for _ in each.keys], bool)
        return weights, np.log(targets, out=targets, where=log), log

"""A control file's parameters, and how the values of all follow from those that are adjusted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfo_dist.problem import Array, Indices, Mask
from dfo_dist.simulators.errors import ProblemError, suggestion
from dfo_dist.simulators.parameters import Parameter, Tied
from dfo_dist.simulators.pest.control import Control
from dfo_dist.simulators.pest.sections import Row

MOST_SHOWN = 500  # parameters; beyond it, the fixed and the tied ones are no part of x, whose covariance is dense
_TRANSFORMS = ("none", "log", "fixed", "tied")


@dataclass(frozen=True)
class Parameters:
    rows: list[Row]
    start: Array
    limits: Array
    log: Mask
    leaders: Indices  # the adjusted parameter that each follows: itself, another, or -1 if it is constant
    scale: Array
    offset: Array

    @classmethod
    def read(cls, control: Control) -> "Parameters":
        rows = control.parameters
        for row in (row for row in rows if row.name("partrans") not in _TRANSFORMS):
            raise row.error(f"PARTRANS must be one of {', '.join(_TRANSFORMS)}, not {row.text('partrans')!r}")
        defaults = {"parval1": None, "parlbnd": None, "parubnd": None, "scale": 1, "offset": 0}
        start, lower, upper, scale, offset = np.array([[row.number(*d) for d in defaults.items()] for row in rows]).T
        for i in np.flatnonzero(scale == 0).tolist():
            raise rows[i].error("SCALE must not be zero")
        leaders = _leaders(rows, start, control.flag("tie_by_group"))
        if control.flag("enforce_tied_bounds"):
            for i in np.flatnonzero((leaders >= 0) & (leaders != np.arange(len(rows)))).tolist():
                low, high = sorted(np.array([lower[i], upper[i]]) / start[i] * start[leaders[i]])
                lower[leaders[i]], upper[leaders[i]] = max(lower[leaders[i]], low), min(upper[leaders[i]], high)
        log = np.array([row.name("partrans") == "log" for row in rows])
        return cls(rows, start, np.array([lower, upper]), log, leaders, scale, offset)

    @cached_property
    def names(self) -> list[str]:
        return [row.name("parnme") for row in self.rows]

    @cached_property
    def adjusted(self) -> Mask:
        return self.leaders == np.arange(self.leaders.size)

    @cached_property
    def shown(self) -> Indices:
        """Those that make up x."""
        return np.flatnonzero(self.adjusted | (self.leaders.size <= MOST_SHOWN) | (not self.adjusted.any()))

    def declared(self) -> dict[str, Parameter]:
        return {self.names[i]: self._declared(i) for i in self.shown.tolist()}

    def values(self, x: Array) -> Array:
        """Of every parameter, before its scale and offset."""
        values, tied = self.start.copy(), (self.leaders >= 0) & ~self.adjusted
        values[self.shown] = x
        values[tied] = self.start[tied] * (values[self.leaders[tied]] / self.start[self.leaders[tied]])
        return values

    def _declared(self, i: int) -> Parameter:
        start, leader = float(self.start[i]), self.leaders[i]
        if leader < 0:
            return Parameter(value=start)
        if leader != i:
            return Parameter(tied=Tied(self.names[leader], float(start / self.start[leader])))
        try:
            return Parameter(start, float(self.limits[0, i]), float(self.limits[1, i]), log=bool(self.log[i]))
        except ProblemError as error:
            raise self.rows[i].error(f"{self.names[i]}: {error.reason.replace('log = true', 'PARTRANS log')}") from None


def _leaders(rows: list[Row], start: Array, by_group: bool) -> Indices:
    places = {row.name("parnme"): i for i, row in enumerate(rows)}
    leaders = np.array([_leader(i, rows, places) for i in range(len(rows))], dtype=np.intp)
    parents = {leader for i, leader in enumerate(leaders.tolist()) if leader != i}
    firsts: dict[str, int] = {}
    for i, row in enumerate(rows):
        if by_group and leaders[i] == i and i not in parents:
            leaders[i] = firsts.setdefault(row.name("pargp"), i)
        if leaders[i] not in (i, -1) and not start[leaders[i]]:
            raise row.error(f"{row.name('parnme')} is tied to a parameter that starts at zero, so they have no ratio")
        if leaders[i] != i and not start[i]:
            leaders[i] = -1
    return leaders


def _leader(i: int, rows: list[Row], places: dict[str, int]) -> int:
    chain = [i]
    while (row := rows[chain[-1]]).name("partrans") == "tied":
        if (parent := row.name("partied")) not in places:
            raise row.error(
                f"it is tied to {parent!r}, which is no parameter. {suggestion(parent, places, 'parameters')}"
            )
        if places[parent] in chain:
            raise row.error(f"the ties of {parent} go in a circle")
        chain.append(places[parent])
    return -1 if row.name("partrans") == "fixed" else chain[-1]

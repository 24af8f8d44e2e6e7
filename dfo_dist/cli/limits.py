"""A result's limits, as rows that the terminal and the report share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dfo_dist.methods.result import Result
from dfo_dist.problem import Array

LIMIT_HEADER = ("limit", "value", "allowed", "margin", "multiplier", "")


class Limit(NamedTuple):
    cells: list[str]
    urgency: int  # 2 if it is broken, and 1 if it holds the result back


def limit_rows(result: Result) -> list[Limit]:
    """Of an output with many values, those that are broken or hold the result back; or else its tightest."""
    rows = []
    for name, values, lower, upper in _limited(result) if "margins" in result and "problem" in result else ():
        margins, multipliers = (np.atleast_1d(result[field][name]) for field in ("margins", "multipliers"))
        urgencies = np.maximum(2 * (margins < 0) * (name in result.violated), np.abs(multipliers) > 0)
        for i in np.flatnonzero(urgencies).tolist() or [int(np.argmin(margins))]:
            note = ("the tightest of " + f"{values.size:,}") * (values.size > 1), "active", "broken"
            label, rate = name + f"[{i}]" * (values.size > 1), f"{multipliers[i]:.4g}" * bool(abs(multipliers[i]) > 0)
            cells = [label, f"{values[i]:.8g}", allowed(lower[i], upper[i]), f"{margins[i]:.3g}", rate]
            rows.append(Limit([*cells, note[urgencies[i]]], int(urgencies[i])))
    return rows


def allowed(lower: float, upper: float) -> str:
    if lower == upper:
        return f"= {lower:.8g}"
    return (
        f"≤ {upper:.8g}" if lower == -np.inf else f"≥ {lower:.8g}" if upper == np.inf else f"{lower:.8g} to {upper:.8g}"
    )


def _limited(result: Result) -> Iterator[tuple[str, Array, Array, Array]]:
    for each in result.problem.series:
        if each.limited and each.name in result.margins:
            yield each.name, np.atleast_1d(result.outputs[each.name]), each.each(each.lower), each.each(each.upper)
    if (linear := result.problem.space.linear) is not None:
        for name in dict.fromkeys(linear.names):
            rows = np.array(linear.names) == name
            yield name, linear.matrix[rows] @ result.x, linear.lower[rows], linear.upper[rows]

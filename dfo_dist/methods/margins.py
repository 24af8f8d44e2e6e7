"""An answer's limits: how far inside each it lies, and what each costs."""

from typing import Any

import numpy as np

from dfo_dist.methods.base import Answer
from dfo_dist.methods.result import Result
from dfo_dist.problem.limits import Limited
from dfo_dist.problem.space import Space

MOST_BLAMED = 5


def describe_limits(space: Space, goal: Limited, answer: Answer, result: Result) -> dict[str, Any]:
    """By name: each margin; and each multiplier, the gain for each unit by which the limit is relaxed.

    An equality's is the rate at which the objective gets better as its target rises.
    """
    rows, margins, multipliers, broken = goal.rows, {}, {}, {}
    known = (
        np.full(len(rows.peak) + len(space.polytope.room), np.nan) if answer.multipliers is None else answer.multipliers
    )
    known = abs(goal.report(1)) * known
    if (named := goal.outputs) is not None:
        inside = goal.margins(np.hstack([np.zeros(0), *result.outputs.values()]))
        signed, limits = known[: len(rows.peak)] * np.where(rows.equal, rows.slopes, 1), ~rows.peak
        rates = goal.units * np.bincount(rows.columns[limits] - named.used.size, signed[limits], goal.units.size)
        names = [each.name for each in named.series if each.limited for _ in each.keys]
        margins, multipliers = _by_name(names, inside), _by_name(names, rates)
        broken = _by_name(names, inside < -goal.tolerances)
    if (linear := space.linear) is not None:
        values, equal = linear.matrix @ result.x, linear.lower == linear.upper
        rates = known[len(rows.peak) :].reshape(2, -1).sum(axis=0)[: len(values)]
        margins |= _by_name(linear.names, np.minimum(values - linear.lower, linear.upper - values))
        multipliers |= _by_name(linear.names, np.where(equal, np.nan, rates))
    worst = -np.min(np.hstack([0.0, *margins.values()]))
    violated = [name for name, flags in broken.items() if np.any(flags)]
    return {"maxcv": float(worst) + 0.0, "margins": margins, "multipliers": multipliers, "violated": violated}


def blame(result: Result) -> str:
    """The limits that x breaks, in words."""
    parts = []
    for name in result.violated[:MOST_BLAMED]:
        margins = np.atleast_1d(result.margins[name])
        parts.append(f"{name}{f'[{margins.argmin()}]' * (margins.size > 1)} by {-margins.min():.3g}")
    more = f", and {len(result.violated) - MOST_BLAMED} more" * (len(result.violated) > MOST_BLAMED)
    return f"It breaks {', '.join(parts)}{more}." if parts else ""


def _by_name(names: list[str], values: Any) -> dict[str, Any]:
    labels = np.array(names)
    return {name: part.item() if (part := values[labels == name]).size == 1 else part for name in dict.fromkeys(names)}

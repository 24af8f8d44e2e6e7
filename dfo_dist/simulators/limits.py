"""Limits as a user declares them: on an output, or on a linear combination of the parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.linear import Linear
from dfo_dist.simulators.errors import ProblemError, suggestion


@dataclass(frozen=True)
class Constraint:
    """Limits on the sum of the parameters in `linear`, each times its factor there. No simulation crosses them."""

    linear: dict[str, float]
    lower: float | None = None
    upper: float | None = None
    equals: float | None = None

    def __post_init__(self) -> None:
        if limits_of(self) is None:
            raise ProblemError("give lower, upper or equals")
        if not (np.isfinite(factors := list(self.linear.values())).all() and any(factors)):
            raise ProblemError("linear must give each of its parameters a finite factor, and not all of them zero")


def limits_of(declared: Any) -> Array | None:
    """From `lower`, `upper` and `equals`: the lower limits and the upper ones, in two rows."""
    lower, upper, equals = declared.lower, declared.upper, declared.equals
    if equals is not None and (lower is not None or upper is not None):
        raise ProblemError("give equals, or lower and upper, not both")
    if equals is not None:
        lower = upper = equals
    elif lower is None and upper is None:
        return None
    lower, upper = np.ravel(-np.inf if lower is None else lower), np.ravel(np.inf if upper is None else upper)
    if not lower.size or not upper.size or (lower.size != upper.size and 1 not in (lower.size, upper.size)):
        raise ProblemError(f"there are {lower.size} lower limits and {upper.size} upper ones")
    lower, upper = limits = np.array(np.broadcast_arrays(lower, upper), dtype=float)
    for i in np.flatnonzero(~((lower <= upper) & (lower < np.inf) & (upper > -np.inf))):
        raise ProblemError(f"no value lies within the limits [{lower[i]:g}, {upper[i]:g}]")
    return limits


def linear_of(constraints: Mapping[str, Constraint], names: list[str]) -> Linear | None:
    for name, each in constraints.items():
        for word in (word for word in each.linear if word not in names):
            hint = suggestion(word, names, "parameters")
            raise ProblemError(f"{word!r} is not a parameter with a number for its value. {hint}", "constraints", name)
    if not constraints:
        return None
    matrix = np.array([[each.linear.get(name, 0) for name in names] for each in constraints.values()], dtype=float)
    return Linear(list(constraints), matrix, *np.hstack([np.array(limits_of(each)) for each in constraints.values()]))

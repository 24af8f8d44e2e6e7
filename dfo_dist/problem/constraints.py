"""SciPy's forms of constraints, and the start that keeps the linear ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, sparse

from dfo_dist.problem import Array
from dfo_dist.problem.arguments import floats, per_variable
from dfo_dist.problem.goal import Fit, Goal
from dfo_dist.problem.linear import ROUNDING, Linear
from dfo_dist.problem.series import Outputs, Series
from dfo_dist.problem.space import Space


@dataclass(frozen=True)
class Constraint:
    """A function of x whose values are limited."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    series: Series


def read_constraints(constraints: Any, n: int) -> tuple[list[Constraint], Linear | None]:
    given = constraints if isinstance(constraints, list | tuple) else [] if constraints is None else [constraints]
    simulated, names, blocks = list[Constraint](), [], []
    for i, each in enumerate(given):
        name = f"constraints[{i}]"
        if isinstance(each, optimize.LinearConstraint | optimize.Bounds):
            rows: Any = np.eye(n) if isinstance(each, optimize.Bounds) else each.A
            rows = floats(rows.toarray() if sparse.issparse(rows) else rows, name)
            if rows.shape[1] != n or not np.isfinite(rows).all():
                raise ValueError(f"{name} must have a finite matrix with {n} columns, not one of shape {rows.shape}")
            blocks.append(np.column_stack([rows, *(np.broadcast_to(side, len(rows)) for side in _sides(each, name))]))
            names += [name] * len(rows)
            continue
        if isinstance(each, Mapping) and "fun" in each and str(each.get("type")).lower() in ("eq", "ineq"):
            function, args, sides = (
                each["fun"],
                each.get("args", ()),
                [[0.0], [0.0 if each["type"].lower() == "eq" else np.inf]],
            )
        elif isinstance(each, optimize.NonlinearConstraint):
            function, args, sides = each.fun, (), _sides(each, name).tolist()
        else:
            raise ValueError(
                f"{name} must be a NonlinearConstraint, a LinearConstraint, or a dict with 'fun' and the 'type' "
                f"'eq' or 'ineq', not {each!r}"
            )
        keys = [[place] for place in range(len(sides[0]))] * (len(sides[0]) > 1)
        series = Series(name, f"constraint {len(simulated)}", [], keys, None, [0.0], lower=sides[0], upper=sides[1])
        simulated.append(Constraint(function, tuple(args), series))
    table = np.vstack([np.zeros((0, n + 2)), *blocks])
    return simulated, Linear(names, table[:, :n], table[:, n], table[:, n + 1]) if names else None


def goal_with(constraints: list[Constraint], least_squares: bool, minimax: bool) -> Goal:
    """The objective's values are named `fun`, and the constraints' follow them."""
    if least_squares and minimax:
        raise ValueError("choose least_squares or minimax, not both")
    keys = [] if least_squares or minimax else [[0]]
    fun = Series("fun", "objective", [], keys, [0.0] if least_squares else None, [1.0], peak=minimax)
    named = Outputs((fun, *(each.series for each in constraints))) if constraints or minimax else None
    return (Fit if least_squares else Goal)(named)


def joined(parts: list[Any]) -> tuple[Array, tuple[int, ...]]:
    """The objective's values and the constraints', end to end; and how many each has."""
    if any(np.asarray(part).dtype.kind not in "biuf" or not np.size(part) for part in parts):
        raise ValueError(f"the objective and the constraints must return real numbers, not {parts!r}")
    return np.concatenate([np.ravel(part) for part in parts], dtype=float), tuple(map(np.size, parts))


def read_integrality(integrality: Any, n: int) -> dict[int, list[float]]:
    flags = per_variable(0 if integrality is None else integrality, n, "integrality")
    if not np.isin(flags, (0, 1)).all():
        raise ValueError(f"integrality must hold 1 for an integer variable and 0 for another, not {integrality!r}")
    return {i: [] for i in np.flatnonzero(flags).tolist()}


def constrained(space: Space, linear: Linear | None, levels: dict[int, list[float]]) -> Space:
    """With the bounds of discrete variables drawn in to their levels, and x0 moved to an allowed point."""
    if linear is None and not levels:
        return space
    limits = space.limits.copy()
    for i, values in levels.items():
        allowed = [value for value in values if limits[0, i] <= value <= limits[1, i]]
        low, high = (
            (min(allowed, default=1), max(allowed, default=0))
            if values
            else (np.ceil(limits[0, i]), np.floor(limits[1, i]))
        )
        if low > high:
            raise ValueError(f"no {'value' if values else 'whole number'} of {space.names[i]} lies within its bounds")
        limits[:, i], levels = (low, high), levels | {i: sorted(set(allowed))}
    space = replace(space, limits=limits, levels=levels)
    space = replace(space, x0=space.written(np.clip(space.x0, *limits)))
    return space if linear is None else _with_linear(space, linear)


def _with_linear(space: Space, linear: Linear) -> Space:
    """A row is not linear in a logarithm, so its variables are searched as they are."""
    x0, equal = space.x0.copy(), linear.lower == linear.upper
    rows, free = linear.matrix @ space.slopes(x0), space.free
    involved = np.isin(np.arange(x0.size), free[rows.any(axis=0)])
    limits = space.limits.copy()
    limits[0] = np.where(space.log & involved & (limits[0] <= 0), 1e-9 * x0, limits[0])
    space = replace(space, log=space.log & ~involved, limits=limits)
    rows, misses = linear.matrix[equal] @ space.slopes(x0) * space.scale, (linear.lower - linear.matrix @ x0)[equal]
    x0[free] += space.scale * np.linalg.lstsq(rows, misses)[0]
    space = replace(space, linear=linear, x0=np.clip(x0, *limits))
    if space.dependence is not None and not _whole_dependence(space):
        raise ValueError("a linear equality on discrete variables alone must give one integer from the others")
    start = space.snapped(space.start)
    x0 = space.x0 if start is None else space.written(space.point(start))
    misses = np.abs(linear.matrix @ x0 - linear.lower) > ROUNDING * (np.abs(linear.matrix) @ (np.abs(x0) + 1e-300))
    if start is None or not linear.holds(x0) or ((misses & equal).any() and not any(space.formats)):
        values = linear.matrix @ x0
        broken = np.array(linear.names)[np.where(equal, misses, (values < linear.lower) | (values > linear.upper))]
        raise ValueError(
            "no allowed point was found that keeps the bounds and the linear constraints; "
            f"the start breaks {', '.join(dict.fromkeys(broken)) or 'a bound that they imply'}"
        )
    return replace(space, x0=x0)


def _whole_dependence(space: Space) -> bool:
    assert space.dependence is not None
    dependence, whole = space.dependence, [i for i, values in space.levels.items() if not values]
    for i, row, offset in zip(dependence.variables, dependence.matrix, dependence.offset, strict=True):
        numbers = np.append(row, offset)
        if i in space.levels and (
            i not in whole or np.delete(row, whole).any() or not np.allclose(numbers, numbers.round())
        ):
            return False
    return True


def _sides(constraint: Any, name: str) -> Array:
    lower, upper = (np.ravel(floats(side, name)) for side in (constraint.lb, constraint.ub))
    if 1 not in (lower.size, upper.size) and lower.size != upper.size:
        raise ValueError(f"{name} has {lower.size} lower limits and {upper.size} upper ones")
    sides = np.array(np.broadcast_arrays(lower, upper))
    for i in np.flatnonzero(~((sides[0] <= sides[1]) & (sides[0] < np.inf) & (sides[1] > -np.inf))):
        raise ValueError(f"{name} can never hold: its limits are [{sides[0, i]}, {sides[1, i]}]")
    return sides

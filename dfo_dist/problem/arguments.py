"""Checking the user's numbers. Each ValueError names the argument or the variable at fault."""

import numbers
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular
from scipy.optimize import Bounds

from dfo_dist.problem import Array
from dfo_dist.problem.goal import Goal, RobustFit
from dfo_dist.problem.loss import LOSSES
from dfo_dist.problem.prior import Prior
from dfo_dist.problem.space import Space

MAX_VARIABLES = 2000  # dense n-by-n algebra takes minutes a round beyond this


def read_space(x0: Any, bounds: Any, least_squares: bool, names: Any = None, quantize: Any = None) -> Space:
    """`bounds` are as for SciPy's `least_squares` or `minimize`."""
    x = np.atleast_1d(floats(x0, "x0"))
    if x.ndim != 1 or x.size == 0:
        raise ValueError(f"x0 must be a vector with at least one entry, not an array of shape {x.shape}")
    if x.size > MAX_VARIABLES:
        raise ValueError(f"x0 has {x.size} variables; the limit is {MAX_VARIABLES}")
    limits = np.array(read_bounds(bounds, x.size, least_squares))
    for i, (value, low, high) in enumerate(zip(x, *limits, strict=True)):
        if not np.isfinite(value):
            raise ValueError(f"x0[{i}] is {value}; it must be finite")
        if np.isnan(low) or np.isnan(high):
            raise ValueError(f"a bound of x[{i}] is NaN; use None or infinity for no bound")
        if low > high:
            raise ValueError(f"the lower bound of x[{i}], {low}, is above its upper bound, {high}")
        if not low <= value <= high:
            raise ValueError(f"x0[{i}] = {value} is outside its bounds [{low}, {high}]")
    if not isinstance(names, list | tuple) or len(names) != x.size:  # another meaning of the objective's attribute
        names = [f"x[{i}]" for i in range(x.size)]
    return Space(x, limits, list(map(str, names)), np.zeros(x.size, bool), quantize=quantize)


def read_scale(x_scale: Any, n: int) -> Array | None:
    if x_scale is None or (isinstance(x_scale, str) and x_scale == "jac"):
        return None
    scale = per_variable(x_scale, n, "x_scale")
    for i in np.flatnonzero(~(np.isfinite(scale) & (scale > 0))):
        raise ValueError(f"x_scale[{i}] is {scale[i]}; it must be positive and finite")
    return scale


def read_goal(goal: Goal, space: Space, loss: Any, f_scale: Any, prior: Any) -> Goal:
    """`goal` with a loss and a prior."""
    if not callable(loss) and not (isinstance(loss, str) and loss in LOSSES):
        raise ValueError(f"loss must be one of {', '.join(map(repr, LOSSES))} or a function, not {loss!r}")
    if not (is_number(f_scale) and 0 < f_scale < np.inf):
        raise ValueError(f"f_scale must be a positive number, not {f_scale!r}")
    function = loss if callable(loss) else LOSSES[loss]
    if not goal.squares and (function or prior is not None):
        raise ValueError(f"a {'loss' if function else 'prior'} needs least squares, and this is a single objective")
    if function is not None:
        if (shape := np.shape(function(np.arange(5.0)))) != (3, 5):
            raise ValueError(f"loss must return ρ(z), ρ′(z) and ρ″(z) in shape (3, m), but for m = 5 it gave {shape}")
        goal = RobustFit(goal.outputs, prior=goal.prior, loss=function, f_scale=float(f_scale))
    return goal if prior is None else replace(goal, prior=_read_prior(prior, space))


def read_distribution(prior: Any, n: int) -> tuple[Array, Array]:
    """A prior's means, and its standard deviations or its covariance."""
    if not isinstance(prior, tuple | list) or len(prior) != 2:
        raise ValueError("prior must be (mean, sigma), where sigma is standard deviations or a covariance matrix")
    sigma = floats(prior[1], "the prior's sigma")
    if sigma.ndim == 2 and sigma.shape != (n, n):
        raise ValueError(f"the prior's covariance has shape {sigma.shape}, but x0 has {n} entries")
    mean = per_variable(prior[0], n, "the prior's mean")
    return mean, sigma if sigma.ndim == 2 else per_variable(sigma, n, "the prior's sigma")


def _read_prior(prior: Any, space: Space) -> Prior | None:
    """An infinite deviation means no prior. A tied variable has its leader's."""
    mean, sigma = read_distribution(prior, space.x0.size)
    spreads = sigma.diagonal() if sigma.ndim == 2 else sigma
    for i in np.flatnonzero(~(spreads > 0)):
        raise ValueError(f"the prior's sigma of {space.names[i]} is {spreads[i]}; it must be positive")
    known = np.setdiff1d(np.flatnonzero(spreads < np.inf), [tie.variable for tie in space.ties])
    for i in known[~(np.isfinite(mean) & ((mean > 0) | ~space.log))[known]]:
        wanted = "positive and finite" if space.log[i] else "finite"
        raise ValueError(f"the prior's mean of {space.names[i]} is {mean[i]}; it must be {wanted}")
    if not known.size:
        return None
    origin, root = np.zeros(mean.size), np.zeros((mean.size, known.size))
    origin[known] = np.log(mean[known], out=mean[known], where=space.log[known])
    root[known] = np.diag(1 / sigma[known]) if sigma.ndim == 1 else _inverse_root(sigma[np.ix_(known, known)])
    return Prior(origin, np.zeros(known.size), root, space.log & root.any(axis=1))


def _inverse_root(covariance: Array) -> Array:
    deviations = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(deviations, deviations)
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-6):
        raise ValueError("the prior's covariance must be finite and symmetric")
    try:  # a smooth field's covariance is singular but for rounding
        lower = cholesky(correlation + 1e-12 * np.eye(len(correlation)), lower=True)
    except LinAlgError:
        raise ValueError("the prior's covariance is not positive definite") from None
    return solve_triangular(lower, np.diag(1 / deviations), lower=True).T


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | np.bool_)


def whole(value: Any, name: str, most: float = np.inf, least: int = 1) -> int:
    if not is_number(value) or not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be at least {least}" + (f" and at most {most}" if most < np.inf else ""))
    return int(value)


def floats(values: Any, name: str) -> Array:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None


def per_variable(values: Any, n: int, name: str) -> Array:
    array = floats(values, name)
    if array.ndim > 1 or array.size not in (1, n):
        raise ValueError(f"{name} has {array.size} entries, but x0 has {n}")
    return np.broadcast_to(array, n).copy()


def read_bounds(bounds: Any, n: int, least_squares: bool) -> tuple[Array, Array]:
    bounds = list(bounds) if isinstance(bounds, Iterator) else bounds  # such as zip(lower, upper)
    if bounds is None:
        sides: Any = (None, None)
    elif isinstance(bounds, Bounds):
        sides = bounds.lb, bounds.ub
    elif least_squares:
        if not isinstance(bounds, Collection) or len(bounds) != 2:
            raise ValueError("for least squares, bounds must be (lower, upper) or a scipy.optimize.Bounds")
        sides = bounds
    else:
        if not isinstance(bounds, Collection) or any(np.shape(pair) != (2,) for pair in bounds):
            raise ValueError("bounds must be one (lower, upper) pair per variable, or a scipy.optimize.Bounds")
        if len(bounds) not in (1, n):
            raise ValueError(f"bounds has {len(bounds)} pairs, but x0 has {n} entries")
        sides = tuple(zip(*bounds, strict=True))
    lower, upper = (
        per_variable(np.where(np.equal(np.array(side, object), np.array(None)), absent, side), n, f"bounds ({name})")
        for side, absent, name in zip(sides, (-np.inf, np.inf), ("lower", "upper"), strict=True)
    )
    return lower, upper

"""The variables: start, bounds, which of them are free, and their scales."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds

from dfo_dist.surrogates import Array, Indices, Mask

MAX_VARIABLES = 2000  # dense n-by-n algebra takes minutes a round beyond this
HUGE_BOUND = 1e15  # users write such numbers for "no bound", so they say nothing of scale
NEGLIGIBLE_START = 1e-6  # a start this small beside its box stands for zero


@dataclass(frozen=True)
class Space:
    """Methods see only the free variables, in the user's units: `start`, `lower`, `upper` and `scale`."""

    x0: Array
    free: Indices
    lower: Array
    upper: Array
    scale: Array
    fallback: Array  # the scale of each variable if its start turns out to say nothing of it
    scale_given: bool

    @classmethod
    def build(cls, x0: ArrayLike, bounds: Any, x_scale: ArrayLike | None, least_squares: bool) -> "Space":
        """Check the user's description, and raise a ValueError that names the variable at fault."""
        x = np.atleast_1d(_floats(x0, "x0"))
        if x.ndim != 1 or x.size == 0:
            raise ValueError(f"x0 must be a vector with at least one entry, not an array of shape {x.shape}")
        if x.size > MAX_VARIABLES:
            raise ValueError(f"x0 has {x.size} variables; the limit is {MAX_VARIABLES}")
        lower, upper = _read_bounds(bounds, x.size, least_squares)
        for i, (value, low, high) in enumerate(zip(x, lower, upper, strict=True)):
            if not np.isfinite(value):
                raise ValueError(f"x0[{i}] is {value}; it must be finite")
            if np.isnan(low) or np.isnan(high):
                raise ValueError(f"a bound of x[{i}] is NaN; use None or infinity for no bound")
            if low > high:
                raise ValueError(f"the lower bound of x[{i}], {low}, is above its upper bound, {high}")
            if not low <= value <= high:
                raise ValueError(f"x0[{i}] = {value} is outside its bounds [{low}, {high}]")
        automatic = x_scale is None or (isinstance(x_scale, str) and x_scale == "jac")
        free, width = np.flatnonzero(lower < upper), _width(lower, upper)
        scales = _guess_scales(x, width) if automatic else (_read_scale(x_scale, x.size),) * 2
        scale, fallback = (np.minimum(each, width)[free] for each in scales)
        return cls(x, free, lower[free], upper[free], scale, fallback, not automatic)

    @property
    def n(self) -> int:
        return self.free.size

    @property
    def start(self) -> Array:
        return self.x0[self.free]

    @property
    def width(self) -> Array:
        return _width(self.lower, self.upper)

    def expand(self, x: Array) -> Array:
        """The user's full vector for the free variables `x`."""
        full = self.x0.copy()
        full[self.free] = x
        return full

    def contains(self, points: Array) -> Mask:
        """Which of the full vectors `points` lie within the bounds and agree with the fixed variables."""
        lower, upper = self.expand(self.lower), self.expand(self.upper)
        return np.asarray(((points >= lower) & (points <= upper)).all(axis=-1))


def _floats(values: Any, name: str) -> Array:
    try:
        return np.array(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None


def _per_variable(values: Any, n: int, name: str) -> Array:
    array = _floats(values, name)
    if array.ndim > 1 or array.size not in (1, n):
        raise ValueError(f"{name} has {array.size} entries, but x0 has {n}")
    return np.broadcast_to(array, n).copy()


def _read_bounds(bounds: Any, n: int, least_squares: bool) -> tuple[Array, Array]:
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
        _per_variable(np.where(np.equal(np.array(side, object), np.array(None)), absent, side), n, f"bounds ({name})")
        for side, absent, name in zip(sides, (-np.inf, np.inf), ("lower", "upper"), strict=True)
    )
    return lower, upper


def _read_scale(x_scale: Any, n: int) -> Array:
    scale = _per_variable(x_scale, n, "x_scale")
    for i in np.flatnonzero(~(np.isfinite(scale) & (scale > 0))):
        raise ValueError(f"x_scale[{i}] is {scale[i]}; it must be positive and finite")
    return scale


def _width(lower: Array, upper: Array) -> Array:
    with np.errstate(over="ignore"):
        return upper - lower


def _guess_scales(x: Array, width: Array) -> tuple[Array, Array]:
    """A variable's own start is the best guess at its size. For a start of zero, the box or else the other starts."""
    boxed = width < HUGE_BOUND
    zero = np.abs(x) <= np.where(boxed, NEGLIGIBLE_START * np.minimum(width, 1), 0)
    unit = max(1.0, float(np.median(np.abs(x))))
    fallback = np.where(boxed, np.maximum(unit, np.sqrt(unit * width) / 2), unit)
    return np.where(zero, fallback, np.abs(x)), fallback

"""How an evaluation's outputs make a value, of which less is better."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dfo_dist.problem import Array

MAX_RESIDUALS = 1_000_000


@dataclass(frozen=True)
class Goal:
    """One output. Its terms, which are what a model follows, are that output with the `sign` that makes less better.

    The methods on terms take any number of rows. Those of a model are in multiples of some unit.
    """

    sign: float = 1.0
    squares = False

    def report(self, value: Any) -> Any:
        """A value as the user knows it."""
        return self.sign * value

    def checked_length(self, raw: Array, length: int | None) -> int | None:
        """How many outputs an evaluation has. A failure may have any shape; another wrong one raises ValueError."""
        if raw.size and not np.isfinite(raw).any():
            return length
        self._check(raw, length)
        return raw.size

    def _check(self, raw: Array, length: int | None) -> None:
        if raw.size != 1:
            raise ValueError(f"the objective returned {raw.size} values; minimize needs one. Use least_squares?")

    def terms(self, raw: Array) -> Array:
        return self.sign * raw

    def value(self, raw: Array) -> float:
        """NaN if it is not finite."""
        with np.errstate(over="ignore", invalid="ignore"):
            value = self.total(self.terms(raw.reshape(-1))) if raw.size else np.nan
        return value if np.isfinite(value) else np.nan

    def total(self, terms: Array) -> float:
        return float(terms[0])

    def of_size(self, size: Any) -> Any:
        """The value of terms with this norm."""
        return size

    def change(self, terms: Array, changes: Array) -> Array:
        return changes[:, 0]

    def pull(self, terms: Array) -> Array:
        """The value's derivative by each term."""
        return np.ones_like(terms)

    def gauss_newton(self, slopes: Array) -> Array:
        """The Hessian that the terms' `slopes`, one variable a row, give by themselves."""
        return np.zeros((*slopes.shape[:-1], slopes.shape[-2]))

    def deviation(self, deviation: Any, value: float, count: int) -> Any:
        """Of this value, when a `deviation` is spread evenly over `count` independent terms."""
        return deviation

    def variance(self, value: float, spare: int) -> float:
        """Of a fit's residuals, s², when there are `spare` more of them than parameters. Otherwise zero."""
        return 0.0


@dataclass(frozen=True)
class Fit(Goal):
    """The terms are residuals, and the value is the sum of their squares. SciPy's `cost` is half of that."""

    squares = True

    def report(self, value: Any) -> Any:
        return value / 2

    def _check(self, raw: Array, length: int | None) -> None:
        if raw.ndim == 0:
            raise ValueError(
                "the objective returned a scalar; least_squares needs a vector of residuals. Use minimize?"
            )
        if raw.ndim > 1 or raw.size == 0:
            raise ValueError(
                f"the residuals must be a vector with at least one entry, not an array of shape {raw.shape}"
            )
        if raw.size > MAX_RESIDUALS:
            raise ValueError(f"the objective returned {raw.size} residuals; the limit is {MAX_RESIDUALS}")
        if length is not None and raw.size != length:
            raise ValueError(f"the number of residuals changed from {length} to {raw.size}")

    def total(self, terms: Array) -> float:
        return float(terms @ terms)

    def of_size(self, size: Any) -> Any:
        return size**2

    def change(self, terms: Array, changes: Array) -> Array:
        return (changes * (2 * terms + changes)).sum(axis=1)

    def pull(self, terms: Array) -> Array:
        return 2 * terms

    def gauss_newton(self, slopes: Array) -> Array:
        return 2 * slopes @ slopes.swapaxes(-1, -2)

    def deviation(self, deviation: Any, value: float, count: int) -> Any:
        return deviation * np.sqrt((4 * value + 2 * deviation**2) / count)

    def variance(self, value: float, spare: int) -> float:
        return value / spare if spare > 0 else 0.0

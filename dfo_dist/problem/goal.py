"""How an evaluation's outputs make a value, of which less is better. All of it is known, so none of it is modelled."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.arrays import Tensor, like, namespace, zeros
from dfo_dist.problem.loss import Loss
from dfo_dist.problem.prior import Prior
from dfo_dist.problem.series import Outputs
from dfo_dist.problem.space import Space

MAX_RESIDUALS = 1_000_000


@dataclass(frozen=True)
class Goal:
    """One number. A model follows the goal's terms: what a plain objective returns, or those of the named `outputs`.

    The methods on terms take any number of rows, and `slopes` hold one variable a row. Those that a model calls
    on a `rotatable` goal work on any device.
    """

    outputs: Outputs | None = None
    sign: float = 1.0  # -1 if the user reads the value as a maximum
    prior: Prior | None = None
    squares = False
    rotatable = True  # whether the value depends on the terms through their norm alone

    @property
    def plain(self) -> "Goal":
        """Without any limits."""
        return self

    def sized(self, sizes: tuple[int, ...]) -> "Goal":
        """For named outputs with these numbers of values. Raises ValueError if they are known to have others."""
        outputs = self.outputs and self.outputs.sized(sizes)
        return self if outputs is self.outputs else replace(self, outputs=outputs)

    def report(self, value: Any) -> Any:
        """A value as the user knows it."""
        return self.sign * value

    def checked_length(self, raw: Array, length: int | None) -> int | None:
        """How many outputs an evaluation has. A failure may have any shape; another wrong one raises ValueError."""
        if raw.size and not np.isfinite(raw).any():
            return length
        if self.outputs is None:
            self._check(raw, length)
        return raw.size

    def terms(self, raw: Array) -> Array:
        return raw if self.outputs is None else self.outputs.terms(raw)

    def own(self, terms: Array) -> Array:
        """Those that make the objective."""
        return terms

    def judge(self, point: Array, raw: Array | None) -> tuple[float, float, float]:
        """The value; the worst violation of a limit, which is zero if the point is feasible; and the merit."""
        return (value := self.value(point, raw)), 0 * value, value

    def value(self, point: Array, raw: Array | None) -> float:
        """NaN if it is not finite."""
        if raw is None or not raw.size:
            return np.nan
        with np.errstate(all="ignore"):
            value = self.total(terms := self.terms(raw.reshape(-1)), point)
        return value if np.isfinite(value) and np.isfinite(terms).all() else np.nan

    def about(self, space: Space, centre: Array, scale: Array, unit: float) -> Self:
        """The same goal for a model, whose terms are in multiples of `unit` and whose points are steps in `scale`."""
        return replace(self, prior=self.prior and self.prior.about(space, centre, scale, unit))

    def beside(self, array: Tensor) -> Self:
        """The same goal, for terms on the device of this array."""
        if self.prior is None or isinstance(array, np.ndarray):
            return self
        moved = {name: like(getattr(self.prior, name), array) for name in ("origin", "offset", "root")}
        return replace(self, prior=replace(self.prior, **moved))

    def total(self, terms: Array, x: Array) -> float:
        return float(terms[0])

    def of_size(self, size: Any) -> Any:
        """The value of terms with this norm."""
        return size

    def change(self, terms: Array, changes: Array, steps: Array) -> Array:
        return changes[:, 0]

    def pull(self, terms: Array) -> Array:
        """The value's derivative by each term."""
        return namespace(terms).ones_like(terms)

    def known_slope(self, x: Array) -> Array | float:
        """The part of the gradient that does not go through the terms."""
        return 0.0 if self.prior is None else 2 * self.prior.residuals(x) @ self.prior.root.T

    def gradient(self, terms: Array, slopes: Array, x: Array) -> Array:
        return (slopes @ self.pull(terms)[..., None])[..., 0] + self.known_slope(x)

    def gauss_newton(self, terms: Array, slopes: Array) -> Array:
        """The positive part of the Hessian that the terms' slopes give by themselves."""
        return zeros((*slopes.shape[:-1], slopes.shape[-2]), slopes)

    def softening(self, terms: Array, slopes: Array) -> Array | float:
        """The rest of that Hessian."""
        return 0.0

    def deviation(self, deviation: Any, value: float, count: int) -> Any:
        """Of this value, when a `deviation` is spread evenly over `count` independent terms."""
        return deviation

    def variance(self, terms: Array, value: float, rank: int) -> float:
        """Of a fit's residuals, s², when `rank` parameters have been fitted to them. Zero if there is none."""
        return 0.0

    def _check(self, raw: Array, length: int | None) -> None:
        if raw.size != 1:
            raise ValueError(f"the objective returned {raw.size} values; minimize needs one. Use least_squares?")


@dataclass(frozen=True)
class Fit(Goal):
    """The terms are residuals. The value is the sum of their squares and the prior's, which is twice SciPy's `cost`."""

    squares = True

    def report(self, value: Any) -> Any:
        return value / 2

    def total(self, terms: Array, x: Array) -> float:
        return float(self._sum(terms) + (self.prior is not None and (self.prior.residuals(x) ** 2).sum()))

    def of_size(self, size: Any) -> Any:
        return size**2

    def change(self, terms: Array, changes: Array, steps: Array) -> Array:
        change = self._change(terms, changes)
        return change if self.prior is None else change + _growth(self.prior.offset, steps @ self.prior.root)

    def pull(self, terms: Array) -> Array:
        return 2 * terms

    def gauss_newton(self, terms: Array, slopes: Array) -> Array:
        hessian = 2 * (self._weighted(terms, slopes) @ slopes.mT)
        return hessian if self.prior is None else hessian + 2 * self.prior.precision

    def leverage(self, terms: Array) -> Array:
        """The share of each residual that counts in the curvature of the value."""
        return np.ones_like(terms)

    def deviation(self, deviation: Any, value: float, count: int) -> Any:
        return deviation * np.sqrt((4 * value + 2 * deviation**2) / count)

    def variance(self, terms: Array, value: float, rank: int) -> float:
        """A prior can only be weighed against residuals that are in standard deviations."""
        if self.prior is not None:
            return 1.0
        return self._scatter(terms, value) / (terms.size - rank) if terms.size > rank else 0.0

    def _sum(self, terms: Array) -> Any:
        return terms @ terms

    def _change(self, terms: Array, changes: Array) -> Array:
        return _growth(terms, changes)

    def _weighted(self, terms: Array, slopes: Array) -> Array:
        return slopes

    def _scatter(self, terms: Array, value: float) -> float:
        return value

    def _check(self, raw: Array, length: int | None) -> None:
        if raw.ndim > 1 or raw.size == 0:
            raise ValueError(
                f"the residuals must be a vector with at least one entry, not an array of shape {raw.shape}"
            )
        if raw.size > MAX_RESIDUALS:
            raise ValueError(f"the objective returned {raw.size} residuals; the limit is {MAX_RESIDUALS}")
        if length is not None and raw.size != length:
            raise ValueError(f"the number of residuals changed from {length} to {raw.size}")


@dataclass(frozen=True, kw_only=True)
class RobustFit(Fit):
    """A residual r counts as c² ρ(r² / c²), where ρ is the `loss` and c is `f_scale`."""

    loss: Loss
    f_scale: float
    rotatable = False

    def about(self, space: Space, centre: Array, scale: Array, unit: float) -> Self:
        return replace(super().about(space, centre, scale, unit), f_scale=self.f_scale / unit)

    def pull(self, terms: Array) -> Array:
        return 2 * terms * self._rho(terms)[1]

    def softening(self, terms: Array, slopes: Array) -> Array:
        bends = 4 * self._rho(terms)[2] * (terms / self.f_scale) ** 2
        return (slopes * bends[..., None, :]) @ slopes.swapaxes(-1, -2)

    def leverage(self, terms: Array) -> Array:
        _, slope, bend = self._rho(terms)
        return np.maximum(slope + 2 * bend * (terms / self.f_scale) ** 2, np.finfo(float).eps)

    def _sum(self, terms: Array) -> Any:
        return self.f_scale**2 * self._rho(terms)[0].sum(axis=-1)

    def _change(self, terms: Array, changes: Array) -> Array:
        return self._sum(terms + changes) - self._sum(terms)

    def _weighted(self, terms: Array, slopes: Array) -> Array:
        return slopes * self._rho(terms)[1][..., None, :]

    def _scatter(self, terms: Array, value: float) -> float:
        """Huber's estimate (Robust Statistics, section 7.6), which outliers do not inflate."""
        return min(float((self.pull(terms) ** 2).sum() / 4 / self.leverage(terms).mean()), value)

    def _rho(self, terms: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.reshape(self.loss((terms.ravel() / self.f_scale) ** 2), (3, *terms.shape))


def _growth(residuals: Array, changes: Array) -> Array:
    """Of a sum of squares, without cancellation."""
    return namespace(changes).vecdot(changes, 2 * residuals + changes)

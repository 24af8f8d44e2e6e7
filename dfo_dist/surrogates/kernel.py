"""The Taylor kernel's hyperparameters, and the prior over them.

For steps s from the incumbent, warped to u = (exp(bend∘s) − 1) / bend, with v = u∘stretch and z = v·turn, the kernel is

    k(u, u') = u·u' + Σₖ mixedₖ (z·z')ᵏ + Σₖ separableₖ Σⱼ (vⱼ v'ⱼ)ᵏ + bowl |z|²|z'|².

It is a prior over Taylor expansions: `mixed` weighs each order as a whole, and `separable` adds weight to the terms in
one variable alone. With `bowl`, directions not yet explored are expected to curve as the others do.
What the expansion cannot follow is treated as each point's own error; see `Error`.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.special import exprel

from dfo_dist.problem import Array, Mask

SEPARABLE_ORDERS = 3
# Prior standard deviations of logarithms. Like those in `Prior.build`, they were set on the benchmark's tuning half.
STRETCH_SPREAD, TURN_SPREAD = 1.6, 0.27
BEND_SPREAD = (
    1.0  # a bend of ±1 turns a logarithm into its value or its reciprocal, and a value into its square or logarithm
)
STEEPEST = 30  # of bend·s, so that far points do not overflow


class Error(IntEnum):
    """The parts of a point's own variance, by what each is proportional to."""

    ABSOLUTE = 0  # a constant: additive noise
    RELATIVE = 1  # the squared output: multiplicative noise
    ROUGH = 2  # the squared distance: kinks
    WILD = 3  # the squared change of output: blow-ups, which must not ruin the model near the incumbent


@dataclass(frozen=True)
class Prior:
    """Independent normal priors on the parameters θ. The logarithms of the weights are `design @ θ[:count]`.

    The weights are, in order: the mixed orders from 1 to `degree`, the first omitted order, the separable orders from
    2, the bowl, and the errors. The rest of θ is log `stretch`, `bend` and a share of it that all variables have in
    common, and then the symmetric logarithm of `turn`.
    """

    n: int
    degree: int
    separable: int
    design: Array
    mean: Array
    spread: Array
    stride: Array  # a typical step when tuning

    @classmethod
    def build(cls, n: int, degree: int) -> "Prior":
        separable = SEPARABLE_ORDERS if degree > 2 else 0
        orders = np.r_[1 : degree + 2, 2 : separable + 2, 2, np.zeros(len(Error))]
        slot = np.arange(len(orders))
        mixed, smooth = slot <= degree, orders > 0
        bowl = slot == smooth.sum() - 1
        error = {kind: slot == smooth.sum() + kind for kind in Error}
        factors = [  # which weights it multiplies, then its mean, spread and stride
            (smooth, 0.0, 4.0, 2.0),  # curvature against slope
            (smooth * (orders - 2), 0.0, 2.0, 0.7),  # decay from one order to the next
            (mixed, 0.0, 3.0, 2.0),
            (smooth & ~mixed & ~bowl, 0.0, 4.0, 2.0),
            (bowl, 0.0 if degree > 1 else -100, 2.0, 2.0),
            *((slot == i, 0.0, 2.0, 2.0) for i in slot[smooth]),  # each order's own deviation
            *((mixed & (orders >= k), 0.0, 2.0, 2.0) for k in range(3, degree + 1)),  # polynomials end
            (error[Error.ABSOLUTE], -50.0, 15.0, 4.0),
            (error[Error.RELATIVE], -40.0, 15.0, 4.0),
            (error[Error.ROUGH], -25.0, 8.0, 4.0),
            (error[Error.WILD], -20.0, 8.0, 4.0),
        ]
        design, mean, spread, stride = (np.array(column, dtype=float) for column in zip(*factors, strict=True))
        crowding = max(1, n / 10)  # the more of them there are, the more easily they overfit
        stretch, turn = STRETCH_SPREAD / crowding**0.75, TURN_SPREAD / crowding**0.5
        return cls(
            n,
            degree,
            separable,
            design.T,
            np.r_[mean, np.zeros(2 * n + 1 + n * n)],
            np.r_[spread, np.full(n, stretch), np.full(n + 1, BEND_SPREAD), np.full(n * n, turn)],
            np.r_[stride, np.full(n, 0.6), np.full(n + 1, BEND_SPREAD / 2), np.full(n * n, turn / 2)],
        )

    @property
    def count(self) -> int:
        return self.design.shape[1]

    @property
    def turn_start(self) -> int:
        return self.count + 2 * self.n + 1

    @cached_property
    def bends(self) -> Mask:
        """Their places in θ."""
        return (self.count + self.n <= (places := np.arange(self.mean.size))) & (places < self.turn_start)

    def index(self, error: Error) -> int:
        """Where in θ the logarithm of this error's weight is."""
        return self.count - len(Error) + error


class Kernel:
    """The kernel at one value of θ. Its weights are relative to that of the linear term."""

    def __init__(self, prior: Prior, theta: Array) -> None:
        self.prior, self.theta = prior, theta
        self.weights = np.exp(np.clip(prior.design @ theta[: prior.count], -200, 200))
        self.mixed = np.append(0, self.weights[: prior.degree])  # polynomial coefficients
        self.omitted = float(self.weights[prior.degree])
        self.separable = self.weights[prior.degree + 1 : -len(Error) - 1]
        self.bowl = float(self.weights[-len(Error) - 1])
        self.errors = self.weights[-len(Error) :]
        self.stretch = np.exp(theta[prior.count : prior.count + prior.n])
        self.bend = theta[prior.count + prior.n : prior.turn_start - 1] + theta[prior.turn_start - 1]
        self._logs, self._axes = np.linalg.eigh(theta[prior.turn_start :].reshape(prior.n, prior.n))
        self.turn = (self._axes * np.exp(self._logs)) @ self._axes.T
        self.frame = self.stretch[:, None] * self.turn  # z = u @ frame

    @property
    def penalty(self) -> float:
        """The negative logarithm of the prior density."""
        return float((((self.theta - self.prior.mean) / self.prior.spread) ** 2).sum() / 2)

    @cached_property
    def metric(self) -> Array:
        """`frame` without its overall size. The length of u is that of `u @ metric`."""
        return self.frame / np.sqrt((self.frame**2).sum() / self.prior.n)

    @cached_property
    def inverse_metric(self) -> Array:
        return np.linalg.inv(self.metric).astype(float, copy=False)

    def warp(self, points: Array) -> tuple[Array, Array]:
        """Each u, and its slope."""
        exponents = np.clip(self.bend * points, -STEEPEST, STEEPEST)
        return points * exprel(exponents), np.exp(exponents)

    def by_bend(self, points: Array, by_warped: Array) -> Array:
        """A derivative by `bend`, from that by each of the warped points."""
        t = np.clip(self.bend * points, -STEEPEST, STEEPEST)
        rates = np.where(np.abs(t) > 1e-5, (np.exp(t) - exprel(t)) / np.where(t == 0, 1, t), 0.5)
        return (by_warped * points**2 * rates).sum(axis=0)

    def turned_toward(self, hessian: Array, share: float) -> "Kernel":
        """Move `turn`, and its prior, this share of the way to where the Hessian by u would be round in z."""
        prior, first = self.prior, self.prior.turn_start
        curvatures, axes = np.linalg.eigh(hessian / np.outer(self.stretch, self.stretch))
        logs = np.log(np.maximum(np.abs(curvatures), np.abs(curvatures).max() * 1e-8 + 1e-300)) / 2
        aim = (axes * (logs - logs.mean())) @ axes.T
        shift = np.r_[np.zeros(first), share * (aim.ravel() - prior.mean[first:])]
        return Kernel(replace(prior, mean=prior.mean + shift), self.theta + shift)

    def with_error(self, error: Error, log_weight: float) -> "Kernel":
        theta = self.theta.copy()
        theta[self.prior.index(error)] = log_weight
        return Kernel(self.prior, theta)

    def chain(self, by_log_weights: Array, by_log_stretch: Array, by_bend: Array, by_turn: Array) -> Array:
        """The gradient by θ of a function plus `penalty`, from that function's derivatives by the kernel's parts."""
        half_gaps = (self._logs[:, None] - self._logs) / 2 + 1e-30
        exp_slopes = np.exp((self._logs[:, None] + self._logs) / 2) * np.sinh(half_gaps) / half_gaps  # Daleckii–Krein
        by_log_turn = self._axes @ (self._axes.T @ by_turn @ self._axes * exp_slopes) @ self._axes.T
        gradient = np.concatenate(
            [
                by_log_weights @ self.prior.design,
                by_log_stretch,
                by_bend,
                [by_bend.sum()],
                (by_log_turn + by_log_turn.T).ravel() / 2,
            ]
        )
        return gradient + (self.theta - self.prior.mean) / self.prior.spread**2

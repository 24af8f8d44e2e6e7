"""The Taylor kernel's hyperparameters, and the prior over them.

For steps s from the incumbent, warped to u = (exp(bend∘s) − 1) / bend, with v = u∘stretch and z = v·turn, the kernel is

    k(u, u') = u·u' + Σₖ mixedₖ (z·z')ᵏ + Σₖ separableₖ Σⱼ (vⱼ v'ⱼ)ᵏ + bowl |z|²|z'|².

It is a prior over Taylor expansions: `mixed` weighs each order as a whole, and `separable` adds weight to the terms in
one variable alone. With `bowl`, directions not yet explored are expected to curve as the others do.
What the expansion cannot follow is treated as each point's own error; see `Error`.
The likelihood tunes all but `turn`, which follows the curvature.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from dfo_dist.problem import Array, Mask
from dfo_dist.problem.arrays import Tensor, host, like, namespace, placed
from dfo_dist.surrogates.algebra import squares

SEPARABLE_ORDERS = 3
# Prior standard deviations of logarithms. Like those in `Prior.build`, they were set on the benchmark's tuning half.
STRETCH_SPREAD = 1.6
BEND_SPREAD = 1.0  # ±1 turns a logarithm into its value or its reciprocal, and a value into its square or logarithm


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
    common.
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
        stretch = STRETCH_SPREAD / max(1, n / 10) ** 0.75  # the more of them there are, the more easily they overfit
        return cls(
            n,
            degree,
            separable,
            design.T,
            np.r_[mean, np.zeros(2 * n + 1)],
            np.r_[spread, np.full(n, stretch), np.full(n + 1, BEND_SPREAD)],
            np.r_[stride, np.full(n, 0.6), np.full(n + 1, BEND_SPREAD / 2)],
        )

    @property
    def count(self) -> int:
        return self.design.shape[1]

    @cached_property
    def bends(self) -> Mask:
        """Their places in θ."""
        return np.arange(self.mean.size) >= self.count + self.n

    def index(self, error: Error) -> int:
        """Where in θ the logarithm of this error's weight is."""
        return self.count - len(Error) + error


@dataclass(frozen=True)
class Turn:
    """A symmetric positive matrix of determinant 1."""

    logarithm: Tensor
    matrix: Tensor
    inverse: Tensor

    @classmethod
    def none(cls, n: int) -> "Turn":
        return cls(np.zeros((n, n)), np.eye(n), np.eye(n))

    def toward(self, hessian: Tensor, share: float) -> "Turn":
        """This share of the way to where the Hessian would be round."""
        xp = namespace(hessian)
        curvatures, axes = xp.linalg.eigh(hessian)
        logs = xp.log(xp.maximum(xp.abs(curvatures), xp.max(xp.abs(curvatures)) * 1e-8 + 1e-300)) / 2
        logarithm = (1 - share) * self.logarithm + (axes * (share * (logs - xp.mean(logs)))) @ axes.T
        logs, axes = xp.linalg.eigh(logarithm)
        return Turn(logarithm, (axes * xp.exp(logs)) @ axes.T, (axes * xp.exp(-logs)) @ axes.T)


class Kernel:
    """The kernel at one value of θ, on the device of its `turn`. Its weights are relative to the linear term's."""

    def __init__(self, prior: Prior, theta: Array, turn: Turn | None = None) -> None:
        self.prior, self.theta, self.turn = prior, theta, turn or Turn.none(prior.n)
        self.weights = np.exp(np.clip(prior.design @ theta[: prior.count], -200, 200))
        self.mixed = np.append(0, self.weights[: prior.degree])  # polynomial coefficients
        self.omitted = float(self.weights[prior.degree])
        self.separable: list[float] = self.weights[prior.degree + 1 : -len(Error) - 1].tolist()
        self.bowl = float(self.weights[-len(Error) - 1])
        self.errors = self.weights[-len(Error) :]
        self.bent = bool(theta[prior.bends].any())
        self.stretch = like(np.exp(theta[prior.count : prior.count + prior.n]), self.turn.matrix)
        self.bend = like(theta[prior.count + prior.n : -1] + theta[-1], self.turn.matrix)

    def on(self, device: str) -> "Kernel":
        return Kernel(self.prior, self.theta, Turn(*(placed(host(each), device) for each in vars(self.turn).values())))

    def at(self, theta: Array) -> "Kernel":
        return Kernel(self.prior, theta, self.turn)

    @property
    def penalty(self) -> float:
        """The negative logarithm of the prior density."""
        return float((((self.theta - self.prior.mean) / self.prior.spread) ** 2).sum() / 2)

    @cached_property
    def frame(self) -> Tensor:
        """z = u @ frame."""
        return self.stretch[:, None] * self.turn.matrix

    @cached_property
    def metric(self) -> Tensor:
        """`frame` without its overall size. The length of u is that of `u @ metric`."""
        return self.frame / self._size

    @cached_property
    def inverse_metric(self) -> Tensor:
        return self.turn.inverse * (self._size / self.stretch)

    @property
    def _size(self) -> Tensor:
        return namespace(self.frame).mean(squares(self.frame)) ** 0.5

    def turned_toward(self, hessian: Tensor, share: float) -> "Kernel":
        """With `turn` this share of the way to where the Hessian by u would be round in z."""
        return Kernel(self.prior, self.theta, self.turn.toward(hessian / (self.stretch[:, None] * self.stretch), share))

    def with_error(self, error: Error, log_weight: float) -> "Kernel":
        theta = self.theta.copy()
        theta[self.prior.index(error)] = log_weight
        return self.at(theta)

    def chain(self, parts: Array) -> Array:
        """The gradient by θ of a function plus `penalty`, from that by the logarithms of the weights and of `stretch`,
        and by `bend`."""
        by_weights, by_stretch, by_bend = np.split(parts, [len(self.weights), len(self.weights) + self.prior.n])
        gradient = np.r_[by_weights @ self.prior.design, by_stretch, by_bend, by_bend.sum()]
        return gradient + (self.theta - self.prior.mean) / self.prior.spread**2

"""Factorising the Taylor kernel on data, and choosing its hyperparameters by marginal likelihood."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize

from dfo_dist.problem import Array
from dfo_dist.surrogates.algebra import Algebra, TorchAlgebra, derivative, diagonal, horner
from dfo_dist.surrogates.kernel import Error, Kernel

JITTER = 1e-13  # of each diagonal entry: about the least with which Cholesky's method succeeds
GPU_POINTS = 512  # smaller factorisations are bound by launches, and are quicker on the CPU
WILD_CHANGE = 30  # typical squared changes: beyond this a point's error grows faster than its change
MOST_WILD = 0.01  # of an ordinary point's squared change: the most that may be put down to its being a blow-up
EXCESS_WEIGHT = 2  # of the charge for noise beyond what is known, by its logarithm
WARP_CHARGE = 3  # in the logarithm of the likelihood: the evidence that warps need
CONFINING = 3  # attempts
CPU = Algebra()


@dataclass(frozen=True)
class Data:
    """Evaluations about the incumbent, farthest first. The incumbent is the origin, and is not among them."""

    points: Array
    changes: Array  # of the outputs, one row a point
    sizes: Array  # the sum of each point's squared outputs; the incumbent's comes last
    known: Array  # the noise known to be in each of those, as a variance in the kernel's units
    least_noise: float = 0.0  # the variance of the incumbent's outputs is known to lie between these
    most_noise: float = np.inf

    @cached_property
    def slope(self) -> float:
        """A typical squared slope. It gives the weights of errors that depend on outputs a unit."""
        return self._typical(self.squares / np.maximum((self.points**2).sum(axis=1), 1e-200))

    @cached_property
    def squares(self) -> Array:
        return (self.changes**2).sum(axis=1)

    @cached_property
    def change(self) -> float:
        """A typical squared change."""
        return self._typical(self.squares)

    @cached_property
    def wildness(self) -> Array:
        """At a minimum, far points change vastly more than near ones. A parabola's worth of that is no blow-up."""
        distances = np.maximum((self.points**2).sum(axis=1), 1e-100)
        bend = self._typical(self.squares / distances**2, share=0)
        slopes, changes = np.maximum(self.slope, bend * distances), np.maximum(self.change, bend * distances**2)
        return self.squares / slopes * (1 + self.squares / (WILD_CHANGE * changes))

    def _typical(self, values: Array, share: float = 0.25) -> float:
        """The lower quartile, since most points may be blow-ups, of the points that changed by more than rounding."""
        values = np.sort(values[self.squares > 1e-28 * self.sizes[-1]])
        return float(values[int(share * len(values))]) if values.size else 1.0


def features(kernel: Kernel, points: Array, turned: Array) -> Array:
    """The kernel's linear and separable terms, n columns an order, and lastly its bowl."""
    stretched = points * kernel.stretch
    columns, power = [points], stretched
    for weight in kernel.separable:
        power = power * stretched
        columns.append(np.sqrt(weight) * power)
    return np.column_stack([*columns, np.sqrt(kernel.bowl) * (turned**2).sum(axis=1)])


class Factorisation:
    """A kernel conditioned on data. All outputs share it. `misfit` is infinite if it does not exist."""

    def __init__(self, kernel: Kernel, data: Data, algebra: Algebra = CPU, jitter: float = JITTER) -> None:
        self.kernel, self.data, self.algebra, self.jitter = kernel, data, algebra, jitter
        self.misfit = np.inf
        self._warped = kernel.warp(data.points)[0]
        turned = self._warped @ kernel.frame
        self._squares = (turned**2).sum(axis=1)
        self.turned, self.features = algebra.array(turned), algebra.array(features(kernel, self._warped, turned))
        self._inner = self.turned @ self.turned.T

        relative = data.sizes / data.slope
        self._errors = kernel.errors[:, None] * [np.ones(len(turned)), relative[:-1], self._squares, data.wildness]
        self._omitted = kernel.omitted * self._squares ** (kernel.prior.degree + 1)
        self.centre_errors = kernel.errors * [1, relative[-1], 0, 0]  # the incumbent's own error is in every change
        self.centre_noise = float(self.centre_errors.sum() + data.known[-1])

        gram = horner(np.append(self.centre_noise, kernel.mixed[1:]), self._inner)
        gram += self.features @ self.features.T
        diagonal(gram)[:] += algebra.array(self._errors.sum(axis=0) + self._omitted + data.known[:-1])
        diagonal(gram)[:] *= 1 + jitter
        self.factor = algebra.cholesky(gram)
        if self.factor is None:
            return
        self._whitened = algebra.solve(self.factor, algebra.array(data.changes))
        self.variance = float((self._whitened**2).sum()) / len(turned) + 1e-300  # the unit of the kernel's weights
        self._evidence = min(data.changes.shape[1], 2)  # residuals are far from independent
        pivots = algebra.host(self.factor.diagonal())
        misfit = self._evidence * (len(turned) / 2 * np.log(self.variance) + np.log(pivots).sum()) + kernel.penalty
        self._excess = max(np.log(self.centre_errors.sum() * self.variance / (data.most_noise + 1e-300) + 1e-300), 0)
        misfit += EXCESS_WEIGHT * self._excess**2 / 2
        self.misfit = misfit if np.isfinite(misfit) else np.inf

    @property
    def noise(self) -> float:
        """The variance of the incumbent's outputs, summed over them."""
        return self.centre_noise * self.variance

    def for_outputs(self, changes: Array) -> "Factorisation":
        """The same kernel and errors, conditioned on other outputs at the same points."""
        other = copy(self)
        other._whitened = self.algebra.solve(self.factor, changes)
        vars(other).pop("coefficients", None)
        return other

    def amplitudes(self) -> Array:
        """Each output's standard deviation, as a share of that of all."""
        return np.sqrt((self._whitened**2).mean(axis=0) / self.variance)

    def noise_shares(self) -> Array:
        """Each output's share of the noise's variance, by how far the model lies from it."""
        squares = (self.coefficients**2).sum(axis=0)
        return squares / (squares.sum() + 1e-300)

    def misfits(self) -> Array:
        """Like `misfit`, for each output alone and in a unit of its own."""
        squares, factor = (self._whitened**2).sum(axis=0) + 1e-300, np.asarray(self.factor)
        return len(self._whitened) / 2 * np.log(squares) + np.log(factor.diagonal()).sum()

    def misses(self) -> Array:
        """The squared distance of the model from each point's outputs, which it puts down to that point's own error."""
        own = self._errors.sum(axis=0) + self._omitted + self.data.known[:-1]
        return own**2 * (self.coefficients**2).sum(axis=1)

    def nearest_variance(self, count: int, weights: Array | None = None) -> float:
        """Like `variance`, but from the errors in predicting each of the nearest points from all farther ones.

        With `weights`, it is that of this weighted sum of the outputs.
        """
        errors = self._whitened[-count:] if weights is None else self._whitened[-count:] @ weights
        return float((errors**2).sum()) / len(errors)

    @cached_property
    def coefficients(self) -> Any:
        return self.algebra.solve(self.factor, self._whitened, transposed=True)

    def gradient(self) -> Array:
        """Of `misfit` by θ: half the sum of (K⁻¹ - ααᵀ/variance) ∘ ∂K/∂θ."""
        kernel, host, degree = self.kernel, self.algebra.host, self.kernel.prior.degree
        excess = self.algebra.inverse(self.factor)
        pressure = 2 * EXCESS_WEIGHT * self._excess / self._evidence  # too much noise is charged through `variance` too
        excess -= self.coefficients @ (self.coefficients.T * ((1 + pressure / len(excess)) / self.variance))
        diagonal(excess)[:] *= 1 + self.jitter
        own = host(diagonal(excess)).copy()

        by_mixed, term = [], excess * self._inner
        for weight in kernel.mixed[1:]:
            by_mixed.append(weight * float(term.sum()))
            term *= self._inner
        pulls = excess @ self.features
        by_columns = host((pulls * self.features).sum(0))
        by_features = by_columns[:-1].reshape(-1, kernel.prior.n)[1:]
        by_errors = self._errors @ own + self.centre_errors * (
            float(excess.sum()) + pressure / self.centre_errors.sum()
        )
        by_weights = np.concatenate(
            [by_mixed, [self._omitted @ own], by_features.sum(axis=1), by_columns[-1:], by_errors]
        )

        excess *= horner(derivative(kernel.mixed), self._inner)
        own_slope = (degree + 1) * kernel.omitted * self._squares**degree + kernel.errors[Error.ROUGH]
        diagonal(excess)[:] += self.algebra.array(own * own_slope) + 2 * kernel.bowl**0.5 * pulls[:, -1]
        by_turned, stretched, n = 2 * host(excess @ self.turned), self._warped * kernel.stretch, kernel.prior.n
        by_turn, pulls = stretched.T @ by_turned, 2 * host(pulls)
        by_warped = by_turned @ kernel.frame.T + pulls[:, :n]
        for order, weight in enumerate(kernel.separable, start=2):
            slopes = order * np.sqrt(weight) * kernel.stretch * stretched ** (order - 1)
            by_warped += pulls[:, (order - 1) * n : order * n] * slopes
        by_stretch = (by_turn * kernel.turn).sum(axis=1) + 2 * np.arange(2, len(by_features) + 2) @ by_features
        half = self._evidence / 2
        return kernel.chain(
            half * by_weights, half * by_stretch, half * kernel.by_bend(self.data.points, by_warped), half * by_turn
        )


def factorise(kernel: Kernel, data: Data, algebra: Algebra = CPU) -> Factorisation:
    """A factorisation that exists, if more jitter or the prior's own kernel can give one."""
    for jitter in (JITTER, 1e3 * JITTER):
        if (fit := Factorisation(kernel, data, algebra, jitter)).misfit < np.inf:
            return fit
    return Factorisation(Kernel(kernel.prior, kernel.prior.mean), data, algebra, 1e6 * JITTER)


def tune_either(start: Factorisation, evaluations: int) -> Factorisation:
    """With no warps or with them, whichever is likelier. The least warp would spoil the exact fit of a polynomial."""
    kernel, warped = start.kernel, start.kernel.bend.any()
    straight = Kernel(kernel.prior, np.where(kernel.prior.bends, 0, kernel.theta))
    plain = tune(factorise(straight, start.data, start.algebra) if warped else start, evaluations, bends=False)
    bent = tune(start if warped else plain, evaluations)
    return bent if bent.misfit < plain.misfit - WARP_CHARGE else plain


def tune(start: Factorisation, evaluations: int, bends: bool = True) -> Factorisation:
    """The best factorisation that L-BFGS finds with this many more."""
    best, prior, left = start, start.kernel.prior, evaluations
    stride = prior.stride * (bends | ~prior.bends)

    def misfit(move: Array) -> tuple[float, Array]:
        nonlocal best, left
        fit = start
        if move.any():
            kernel = Kernel(prior, start.kernel.theta + move * stride)
            fit, left = Factorisation(kernel, start.data, start.algebra, start.jitter), left - 1
            best = fit if fit.misfit < best.misfit else best
        if left <= 0:
            raise StopIteration  # SciPy would finish its line search first
        if fit.misfit == np.inf:
            return best.misfit + 1e3, 0 * move
        return fit.misfit, np.clip(np.nan_to_num(fit.gradient() * stride), -1e6, 1e6)

    if start.misfit < np.inf:
        with suppress(StopIteration):
            minimize(misfit, np.zeros_like(prior.mean), jac=True, method="L-BFGS-B", options={"gtol": 0.3, "maxls": 5})
    return best


def scan_noise(fit: Factorisation) -> Factorisation:
    """Try noise of several sizes. The likelihood is flat in a negligible noise, so `tune` cannot discover it."""
    data, best, prior = fit.data, fit, fit.kernel.prior
    tame = fit.kernel.with_error(Error.WILD, prior.mean[prior.index(Error.WILD)])  # it may be standing in for noise
    for noise in {min(share * data.change, data.most_noise) for share in (1e-7, 1e-4, 1e-1)}:
        for kernel in _with_noise(tame, data, noise / min(fit.variance, 1e4 * data.slope)):
            best = min(best, Factorisation(kernel, data, fit.algebra, fit.jitter), key=lambda each: each.misfit)
    return best


def confine_noise(fit: Factorisation) -> Factorisation:
    """Bring the errors within what is known of them. More would be a poor fit passed off as noise or blow-ups."""
    data = fit.data
    for _ in range(CONFINING):  # the kernel's unit moves with the noise
        kernel, noises = fit.kernel, fit.centre_errors * fit.variance
        wild = kernel.errors[Error.WILD] * fit.variance / (MOST_WILD * data.slope)
        if wild > 3:
            kernels = [kernel.with_error(Error.WILD, np.log(kernel.errors[Error.WILD] / wild))]
        elif noises.sum() > 3 * data.most_noise:
            for error in map(Error, np.flatnonzero(noises > data.most_noise).tolist()):
                kernel = kernel.with_error(
                    error, np.log(kernel.errors[error] * data.most_noise / noises[error] + 1e-300)
                )
            kernels = [kernel]
        elif fit.noise < data.least_noise / 2:
            kernels = _with_noise(kernel, data, data.least_noise / fit.variance)
        else:
            break
        changed = min((factorise(kernel, data, fit.algebra) for kernel in kernels), key=lambda each: each.misfit)
        fit = changed if changed.misfit < np.inf else fit
    return fit


def _with_noise(kernel: Kernel, data: Data, noise: float) -> list[Kernel]:
    """The kernel with this noise at the incumbent, as additive and as multiplicative."""
    units = {Error.ABSOLUTE: 1.0, Error.RELATIVE: data.sizes[-1] / data.slope + 1e-300}
    return [kernel.with_error(error, np.log(noise / unit + 1e-300)) for error, unit in units.items()]


@dataclass(frozen=True)
class TuningJob:
    """More tuning on the known points, while others are pending. It returns the next fit's starting θ."""

    kernel: Kernel
    data: Data
    evaluations: int

    @property
    def uses_gpu(self) -> bool:
        return len(self.data.points) >= GPU_POINTS

    def run(self, memory: dict[str, Any], device: str) -> Array:
        algebra = TorchAlgebra(device) if device != "cpu" and self.uses_gpu else CPU
        with np.errstate(all="ignore"):
            return tune(factorise(self.kernel, self.data, algebra), self.evaluations).kernel.theta

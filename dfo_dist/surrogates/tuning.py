"""Choosing the Taylor kernel's hyperparameters, and the outputs' transforms, by marginal likelihood."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize

from dfo_dist.problem import Array
from dfo_dist.problem.arrays import Tensor, namespace
from dfo_dist.surrogates.kernel import Error, Kernel
from dfo_dist.surrogates.likelihood import Data, Factorisation, factorise
from dfo_dist.surrogates.warps import unwarp

MOST_WILD = 0.01  # of an ordinary point's squared change: the most that may be put down to its being a blow-up
WARP_CHARGE = 3  # in the logarithm of the likelihood: the evidence that warps need
DEPTHS = 0, 0.1, 0.25, 0.45, 0.7, 0.9, 0.98  # that an output's deepest fall may be of the way to its floor
BRISK = 0.3  # in that logarithm, for each point: while two evaluations gain more, the kernel is still far off

Effort = tuple[int, int]  # likelihood evaluations: usually, and at most, for as long as the gain is brisk


def tune_either(start: Factorisation, evaluations: Effort) -> Factorisation:
    """With no warps or with them, whichever is likelier. The least warp would spoil the exact fit of a polynomial."""
    plain = tune(_straightened(start), evaluations, bends=False)
    return _likelier(plain, tune(start if start.kernel.bent else plain, evaluations))


def _straightened(fit: Factorisation) -> Factorisation:
    kernel = fit.kernel
    return factorise(kernel.at(np.where(kernel.prior.bends, 0, kernel.theta)), fit.data) if kernel.bent else fit


def _likelier(plain: Factorisation, bent: Factorisation) -> Factorisation:
    return bent if bent.misfit < plain.misfit - WARP_CHARGE else plain


def tune(start: Factorisation, evaluations: Effort, bends: bool = True) -> Factorisation:
    """The best factorisation that L-BFGS finds with that many more."""
    best, prior, (least, most), misfits = start, start.kernel.prior, evaluations, [start.misfit]
    stride = prior.stride * (bends | ~prior.bends)

    def misfit(move: Array) -> tuple[float, Array]:
        nonlocal best
        fit = start
        if move.any():
            fit = Factorisation(start.kernel.at(start.kernel.theta + move * stride), start.data, start.jitter)
            best = fit if fit.misfit < best.misfit else best
            misfits.append(best.misfit)
        overshot = best is start and len(misfits) <= 3  # a long window's likelihood is too sharp for the first step
        gaining = overshot or misfits[-3:][0] - best.misfit > BRISK * len(fit.data.points)
        if len(misfits) > (most if gaining else least):
            raise StopIteration  # SciPy would finish its line search first
        if fit.misfit == np.inf:
            return best.misfit + 1e3, 0 * move
        return fit.misfit, np.clip(np.nan_to_num(fit.gradient * stride), -1e6, 1e6)

    if start.misfit < np.inf:
        with suppress(StopIteration):
            minimize(misfit, np.zeros_like(prior.mean), jac=True, method="L-BFGS-B", options={"gtol": 0.3, "maxls": 5})
    return best


def likeliest_links(fit: Factorisation, changes: Tensor) -> tuple[Tensor, Tensor]:
    """Each output's bend, with which it is modelled as the logarithm of its height above a floor; and those logarithms.

    A concentration or a delay has a floor at zero, though a residual does not show where that is.
    """
    xp = namespace(changes)
    falls = xp.maximum(-xp.min(changes, axis=0), xp.max(xp.abs(changes), axis=0) / 10) + 1e-300
    bends = xp.stack([depth / falls for depth in DEPTHS])
    tried = (unwarp(changes, bend) for bend in bends)
    misfits = xp.stack([fit.for_outputs(linked).misfits() + xp.sum(slopes, axis=0) for linked, slopes in tried])
    odds = xp.exp((xp.min(misfits, axis=0) - misfits) / WARP_CHARGE)
    bend = xp.sum(odds * bends, axis=0) / xp.sum(odds, axis=0)
    bend = xp.where(xp.min(misfits, axis=0) < misfits[0] - WARP_CHARGE, bend, 0.0)
    return bend, unwarp(changes, bend)[0]


def scan_noise(fit: Factorisation) -> Factorisation:
    """Try noise of several sizes. The likelihood is flat in a negligible noise, so `tune` cannot discover it."""
    data, best, prior = fit.data, fit, fit.kernel.prior
    tame = fit.kernel.with_error(Error.WILD, prior.mean[prior.index(Error.WILD)])  # it may be standing in for noise
    for noise in {min(share * data.change, data.most_noise) for share in (1e-7, 1e-4, 1e-1)}:
        for kernel in _with_noise(tame, data, noise / min(fit.variance, 1e4 * data.slope)):
            best = min(best, Factorisation(kernel, data, fit.jitter), key=lambda each: each.misfit)
    return best


def confine_noise(fit: Factorisation) -> Factorisation:
    """Bring the errors within what is known of them. More would be a poor fit passed off as noise or blow-ups."""
    data = fit.data
    for _ in range(3):  # the kernel's unit moves with the noise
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
        changed = min((factorise(kernel, data) for kernel in kernels), key=lambda each: each.misfit)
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
    evaluations: Effort
    begun: Factorisation | None = None  # of that kernel on those data; it is too large to travel

    def __reduce__(self) -> tuple[Any, ...]:
        return TuningJob, (self.kernel, replace(self.data, device="cpu"), self.evaluations)

    def run(self, memory: dict[str, Any], device: str) -> Array:
        with np.errstate(all="ignore"):
            tuned = tune(self.begun or factorise(self.kernel, self.data), self.evaluations)
            return _likelier(_straightened(tuned), tuned).kernel.theta

"""Slopes of outputs that played no part in tuning a kernel. Each may have its own digits, noise and curvature."""

from itertools import product

import numpy as np

from dfo_dist.problem import Array, Mask
from dfo_dist.problem.goal import Goal
from dfo_dist.surrogates.kernel import Error, Kernel
from dfo_dist.surrogates.likelihood import Data, Factorisation, factorise
from dfo_dist.surrogates.taylor import TaylorModel
from dfo_dist.surrogates.tuning import scan_noise, tune_either

NOISES = 10.0 ** np.arange(-14, 1, 2)  # of a typical squared step: the variances that an output may choose among
TUNING = 20, 20  # likelihood evaluations, for a kernel of their own
TUNED_OUTPUTS = 64  # evenly spaced


def forecast(fit: Factorisation, outputs: Array) -> tuple[Array, Array]:
    """From their values at the fit's points and then at its centre: the estimates there, and the Jacobian.

    Values may be missing. With fewer than there are variables, the slopes are NaN.
    """
    n, known = fit.kernel.prior.n, np.isfinite(outputs[:-1] - outputs[-1])
    estimates, jacobian = outputs[-1].copy(), np.full((outputs.shape[1], n), np.nan)
    patterns, kinds = np.unique(known, axis=1, return_inverse=True)
    for kind, rows in enumerate(patterns.T):
        if rows.sum() >= n:
            columns = np.flatnonzero(kinds.ravel() == kind)
            estimates[columns], jacobian[columns] = _likeliest(fit, rows, outputs[np.r_[rows, True]][:, columns])
    return estimates, jacobian


def _likeliest(fit: Factorisation, rows: Mask, outputs: Array) -> tuple[Array, Array]:
    """Each output has the fit's kernel or one that is tuned on these outputs, and the noise that suits it."""
    points, units, prior = fit.data.points[rows], np.ptp(outputs, axis=0) + 1e-300, fit.kernel.prior
    changes, nothing = (outputs[:-1] - outputs[-1]) / units, np.zeros(len(outputs))
    data = Data(points, changes[:, :: -(-len(units) // TUNED_OUTPUTS)], nothing, nothing)
    own = tune_either(scan_noise(factorise(Kernel(prior, prior.mean), data)), TUNING).kernel
    least, shifts, jacobian = np.full(len(units), np.inf), 0 * units, np.zeros((len(units), prior.n))
    for kernel, noise in product((fit.kernel.on("cpu"), own), NOISES * np.median((points**2).sum(axis=1)) + 1e-300):
        noise *= 1 + (kernel.frame**2).mean() * prior.n * kernel.mixed[1]
        if (other := factorise(kernel.with_error(Error.ABSOLUTE, np.log(noise)), data)).misfit < np.inf:
            other = other.for_outputs(changes)
            model, better = TaylorModel(other, 0 * units, Goal()), other.misfits() < least
            least[better], shifts[better] = other.misfits()[better], model.centre[better]
            jacobian[better] = model.origin.slopes[0].T[better]
    return outputs[-1] + shifts * units, jacobian * units[:, None]

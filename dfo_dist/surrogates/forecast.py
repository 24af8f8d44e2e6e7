"""Slopes of outputs that played no part in tuning a kernel. Each may have its own digits, noise and curvature."""

from dataclasses import replace
from itertools import product

import numpy as np

from dfo_dist.problem import Array, Mask
from dfo_dist.problem.goal import Goal
from dfo_dist.surrogates.kernel import Error, Kernel
from dfo_dist.surrogates.likelihood import Factorisation, factorise
from dfo_dist.surrogates.taylor import TaylorModel

NOISES = 10.0 ** np.arange(-14, 1, 2)  # of a typical squared step: the variances that an output may choose among
BENDS = (0, 4, -4)  # likewise, the changes in the logarithm of curvature against slope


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
    every, data, units = np.r_[rows, True], fit.data, np.ptp(outputs, axis=0) + 1e-300
    data = replace(
        data, points=data.points[rows], changes=data.changes[rows], sizes=data.sizes[every], known=data.known[every]
    )
    step, centre = np.median((data.points**2).sum(axis=1)), outputs[-1] / units
    changes, quiet = (outputs[:-1] - outputs[-1]) / units, fit.kernel.with_error(Error.RELATIVE, -200)
    least, shifts, jacobian = np.full(len(centre), np.inf), 0 * centre, np.zeros((len(centre), data.points.shape[1]))
    for bend, noise in product(BENDS, NOISES):
        theta = quiet.with_error(Error.ABSOLUTE, np.log(noise * step + 1e-300)).theta
        theta[0] += bend
        if (other := factorise(Kernel(quiet.prior, theta), data)).misfit < np.inf:
            other = other.for_outputs(changes)
            model, better = TaylorModel(other, 0 * centre, Goal()), other.misfits() < least
            least[better], shifts[better] = other.misfits()[better], model.centre[better]
            jacobian[better] = model.jacobian()[better]
    return outputs[-1] + shifts * units, jacobian * units[:, None]

"""A fit is a function: from a window, and what is remembered of earlier fits, to a model and a new memory."""

from dataclasses import dataclass, replace

import numpy as np

from dfo_dist.methods.failures import find_wall
from dfo_dist.methods.noise import Band
from dfo_dist.methods.stopping import EPSILON
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.subproblem import Region
from dfo_dist.methods.trust_region.window import USUAL_POINTS, Window, compress, quadratic_unknowns, typical_change
from dfo_dist.problem import Array
from dfo_dist.problem.limits import Limited
from dfo_dist.surrogates.kernel import Error, Kernel
from dfo_dist.surrogates.likelihood import (
    Data,
    Factorisation,
    TuningJob,
    confine_noise,
    factorise,
    scan_noise,
    tune_either,
)
from dfo_dist.surrogates.taylor import TaylorModel

TUNING, JOB_TUNING = 10, 6  # the most likelihood evaluations in a fit, and on the trainer; more only overfit
SOFTEST = 1e-3  # of the Jacobian's largest singular value: weaker directions are all alike to the metric
BLUR = 20  # deviations of the noise: outputs that are no larger all have much the same noise
UNHEARD = 1e-8  # of a typical change: noise that a model may always assume
NEAR_SHARE, FAR_SHARE = 0.2, 1e-4  # of the penalty: the weight in the likelihood of the nearest limits, and of others
TRAINER_POINTS = 1000  # a longer window is tuned on the trainer alone
TURNING, TURNING_SQUARES = 0.2, 0.5  # how far the metric turns to the curvature, for each gradient's worth of samples


@dataclass(frozen=True)
class Memory:
    kernel: Kernel
    noisy: bool  # whether noise is known to matter at this stage of the descent
    rivals: tuple[Array, ...] = ()  # other values of θ to try first
    last: tuple[float, float, float] | None = None  # the last fit's unit, variance and squared slope
    hessian: Array | None = None  # of a scalar objective, by coordinates
    stiffness: Array | None = None  # of a fit: (JᵀJ)^½, by scales

    def carrying(self, local: Local, hessian: Array) -> "Memory":
        """With the curvature. A scalar's is made positive, as in a quasi-Newton method.

        Residuals bend most in the directions in which they move most, though not in proportion.
        """
        if local.goal.squares:
            jacobian = np.nan_to_num(local.model.jacobian(), posinf=0, neginf=0)
            squares, axes = np.linalg.eigh(jacobian.T @ jacobian)
            return replace(self, stiffness=(axes * np.sqrt(np.abs(squares) + SOFTEST**2 * squares.max())) @ axes.T)
        if not (np.isfinite(hessian).all() and hessian.any()):
            return self
        kernel = local.model.kernel
        curvatures, axes = np.linalg.eigh(kernel.inverse_metric @ hessian @ kernel.inverse_metric.T)
        axes = kernel.metric @ axes / local.scale[:, None]
        return replace(self, hessian=(axes * np.abs(curvatures) * local.unit) @ axes.T)


def fit_model(window: Window, band: Band, memory: Memory, fresh: int, doubt: bool) -> tuple[Local | None, Memory]:
    """Tuning takes longer the more samples are `fresh`. With `doubt`, it also looks for unsuspected noise."""
    space, x, scale, steps = window.space, window.x, window.scale, window.steps[~window.failed]
    goal, weights = window.goal, _weights(window)
    unit = typical_change(outputs := window.outputs * weights)
    outputs /= unit
    if (
        isinstance(goal, Limited) and goal.rows.columns.size
    ):  # the noise was measured on unweighted terms, and may be in any
        band = replace(
            band, least=0.0, **{name: getattr(band, name) * np.max(weights) for name in ("shown", "most", "proven")}
        )
    changes, centre = compress(outputs)

    kernel, carried, pace = memory.kernel, None, min(1, fresh / (space.n + 1))
    if memory.stiffness is not None:
        kernel = kernel.turned_toward(memory.stiffness, TURNING_SQUARES * pace)
    if memory.hessian is not None:
        hessian = memory.hessian * np.outer(scale, scale) / unit
        if not memory.noisy:  # a noisy curvature misleads more than it helps
            kernel = kernel.turned_toward(hessian, TURNING * pace)
        # A Taylor model has the curvature in its metric already, and would grow too sure of it.
        underdetermined = len(steps) < quadratic_unknowns(space.n)
        if (
            kernel.prior.degree <= 2
            and goal is goal.plain
            and window.truncated
            and (underdetermined or not memory.noisy)
        ):
            carried = hessian
            changes -= ((steps @ carried) * steps).sum(axis=1, keepdims=True) / 2
    sizes = np.einsum("ij,ij->i", outputs, outputs)
    most = max(band.most / unit, UNHEARD)  # an output of exactly zero has no share to allow
    blurred = sizes + (BLUR * band.likely / unit) ** 2  # or a draw that is zero by chance would pass for exact
    data = Data(steps, changes, blurred, EPSILON**2 * sizes, (band.least / unit) ** 2, most**2)
    fit = _tuned(replace(memory, kernel=kernel), data, unit, fresh, doubt)
    if fit.misfit == np.inf:
        return None, replace(memory, kernel=kernel, rivals=())

    wall = find_wall(np.vstack([window.steps, 0 * x]), np.append(window.failed, False))
    region = Region((space.lower - x) / scale, (space.upper - x) / scale, wall, space.polytope.about(x, scale))
    if not goal.rotatable:
        fit, centre = fit.for_outputs(outputs[:-1] - outputs[-1]), outputs[-1]
    aim = goal.about(space, x, scale, unit, weights) if isinstance(goal, Limited) else goal.about(space, x, scale, unit)
    model, rows = TaylorModel(fit, centre, aim, carried), window.rows[~window.failed]
    local = Local(x, scale, unit, model, region, space, rows, outputs.shape[1], band, weights)
    return local, replace(memory, kernel=fit.kernel, rivals=(), last=(unit, fit.variance, data.slope))


def _weights(window: Window) -> Array | float:
    """Limited outputs count as they do in the Lagrangian, so that the model's doubt and noise are the merit's."""
    goal, centre = window.goal, window.outputs[-1]
    if not isinstance(goal, Limited) or not goal.rows.columns.size:
        return 1.0
    near = np.argsort(-goal.charged(centre) + goal.rows.peak * goal.worst(goal.charged(centre)))[
        : 2 * len(window.x) + 2
    ]
    shares = np.full(len(goal.prices), FAR_SHARE / np.sqrt(len(goal.prices)))
    shares[near] = NEAR_SHARE / np.sqrt(len(near))
    pull = 2 * np.linalg.norm(goal.own(window.outputs), axis=1).mean() + 1e-150 if goal.squares else 1.0
    weights = np.zeros(centre.size)
    np.maximum.at(weights, goal.rows.columns, np.maximum(goal.multipliers, shares * goal.prices) / pull)
    return np.where(weights > 0, weights, np.where(np.arange(centre.size) < goal.own(centre).size, 1, FAR_SHARE**2))


def tuning_job(local: Local) -> TuningJob:
    """A second opinion on the hyperparameters. It starts from the prior, as the fits may be stuck in a rut.

    For a very long window it carries the tuning on instead, and the next fit is left with one factorisation.
    """
    kernel, data = local.model.kernel, local.model.fit.data
    start = kernel if len(data.points) > TRAINER_POINTS else Kernel(kernel.prior, kernel.prior.mean)
    return TuningJob(start, data, _affordable(JOB_TUNING, data))


def _tuned(memory: Memory, data: Data, unit: float, fresh: int, doubt: bool) -> Factorisation:
    prior, variance = memory.kernel.prior, data.slope
    trained = bool(memory.rivals) and len(data.points) > TRAINER_POINTS
    thetas = np.array(memory.rivals if trained else [memory.kernel.theta, *memory.rivals])
    if memory.last is not None:  # keep the same errors in the user's units, though their reference has moved
        last_variance, last_slope = np.array(memory.last[1:]) * (memory.last[0] / unit) ** 2
        variance = max(last_variance, 1e-30 * data.slope)
        thetas[:, prior.index(Error.RELATIVE)] += np.nan_to_num(np.log(data.slope / last_slope), posinf=0, neginf=0)
    data = replace(data, known=data.known / variance)
    fit = min((factorise(Kernel(prior, theta), data) for theta in thetas), key=lambda each: each.misfit)
    if fit.misfit == np.inf:
        return fit
    fit = confine_noise(scan_noise(fit) if doubt else fit)
    # In a symmetric problem the first perturbations tie, and tuning would put that down to curvature.
    tied = memory.last is None and np.median(data.squares) <= EPSILON * data.change
    return fit if trained or tied else confine_noise(tune_either(fit, _affordable(min(1 + fresh, TUNING), data)))


def _affordable(evaluations: int, data: Data) -> int:
    """Fewer for a long window, whose likelihood is both dearer and steadier."""
    return int(np.ceil(evaluations * min(1, USUAL_POINTS / len(data.points)) ** 1.5))

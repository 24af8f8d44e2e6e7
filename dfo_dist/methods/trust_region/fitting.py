"""A fit is a function: from a window, and what is remembered of earlier fits, to a model and a new memory."""

from dataclasses import replace

import numpy as np

from dfo_dist.methods.desk import beside_model
from dfo_dist.methods.failures import find_wall
from dfo_dist.methods.noise import Band
from dfo_dist.methods.stopping import EPSILON
from dfo_dist.methods.trust_region.local import Local, Memory
from dfo_dist.methods.trust_region.subproblem import Region
from dfo_dist.methods.trust_region.window import (
    DEAR_POINTS,
    USUAL_POINTS,
    Window,
    compress,
    quadratic_unknowns,
    typical_change,
)
from dfo_dist.problem import Array
from dfo_dist.problem.arrays import Tensor, finite, host, like, namespace, placed
from dfo_dist.problem.limits import Limited
from dfo_dist.surrogates.kernel import Error, Kernel
from dfo_dist.surrogates.likelihood import Data, Factorisation, factorise
from dfo_dist.surrogates.taylor import TaylorModel
from dfo_dist.surrogates.tuning import Effort, TuningJob, confine_noise, likeliest_links, scan_noise, tune, tune_either

TUNING = 10  # the most likelihood evaluations in one tuning; more only overfit
SOFTEST = 1e-3  # of the Jacobian's largest singular value: or slopes not yet seen would be taken for none
BLUR = 20  # deviations of the noise: outputs that are no larger all have much the same noise
UNHEARD = 1e-8  # of a typical change: noise that a model may always assume
NEAR_SHARE, FAR_SHARE = 0.2, 1e-4  # of the penalty: the weight in the likelihood of the nearest limits, and of others
TURNING = 0.3  # how far the metric turns to the curvature, for each gradient's worth of samples


@beside_model
def curvature_of(local: Local, hessian: Array) -> Array | None:
    """For the next fit's `Memory`. A scalar's is made positive, as in a quasi-Newton method.

    Residuals bend most in the directions in which they move most, though not in proportion.
    """
    xp, kernel = namespace(local.model.centre), local.model.kernel
    if local.goal.squares:
        slopes = finite(local.model.origin.slopes[0])
        squares, axes = xp.linalg.eigh(slopes @ slopes.T)
        return host((axes * xp.sqrt(xp.abs(squares) + SOFTEST**2 * xp.max(squares))) @ axes.T)
    if not (np.isfinite(hessian).all() and hessian.any()):
        return None
    curvatures, axes = xp.linalg.eigh(kernel.inverse_metric @ like(hessian, kernel.metric) @ kernel.inverse_metric.T)
    axes = kernel.metric @ axes
    return host((axes * xp.abs(curvatures)) @ axes.T) * local.unit / np.outer(local.scale, local.scale)


def fit_model(window: Window, band: Band, memory: Memory, fresh: int, doubt: bool, device: str) -> Local | None:
    """Tuning takes longer the more samples are `fresh`. With `doubt`, it also looks for unsuspected noise."""
    space, goal, x, scale = window.space, window.goal, window.x, window.scale
    everywhere, outputs = window.steps(), window.outputs()
    steps, weights = everywhere[~window.failed], _weights(window, outputs)
    unit = typical_change(outputs := outputs * weights)
    outputs /= unit
    if isinstance(weights, np.ndarray):  # the noise was measured on unweighted terms, and may be in any
        band = replace(
            band, least=0.0, **{name: getattr(band, name) * weights.max() for name in ("shown", "most", "proven")}
        )
    (changes, centre), (kernel, carried) = compress(outputs), _inherited(window, memory, unit, fresh, device)
    if carried is not None:
        changes -= ((steps @ carried) * steps).sum(axis=1, keepdims=True) / 2
    sizes = np.vecdot(outputs, outputs)
    most = max(band.most / unit, UNHEARD)  # an output of exactly zero has no share to allow
    blurred = sizes + (BLUR * band.likely / unit) ** 2  # or a draw that is zero by chance would pass for exact
    data = Data(steps, changes, blurred, EPSILON**2 * sizes, (band.least / unit) ** 2, most**2, device)
    fit, links = _resumed(replace(memory, kernel=kernel), data, unit), None
    if fit.misfit == np.inf:
        return None
    fit = confine_noise(scan_noise(fit) if doubt else fit)
    # In a symmetric problem the first perturbations tie, and tuning would put that down to curvature.
    tied = memory.last is None and np.median(data.squares) <= EPSILON * data.change
    evaluations = (0, 0) if tied else _affordable(min(1 + fresh, TUNING), data)
    if not tied and (doubt or len(steps) < DEAR_POINTS):
        fit = confine_noise(tune_either(fit, evaluations))
    if kernel.prior.degree > 2 and _can_link(data, outputs):
        fit, links = _linked(fit, placed(outputs[:-1] - outputs[-1], device), evaluations)
        centre = centre if links is None else outputs[-1]
    if links is None and not goal.rotatable:
        fit, centre = fit.for_outputs(outputs[:-1] - outputs[-1]), outputs[-1]

    wall = find_wall(np.vstack([everywhere, 0 * x]), np.append(window.failed, False))
    region = Region((space.lower - x) / scale, (space.upper - x) / scale, wall, space.polytope.about(x, scale))
    aim = goal.about(space, x, scale, unit, weights) if isinstance(goal, Limited) else goal.about(space, x, scale, unit)
    model = TaylorModel(fit, centre, aim, None if carried is None else placed(carried, device), links)
    last = unit, fit.variance, fit.data.slope
    return Local(x, scale, unit, model, region, space, window.rows, outputs.shape[1], band, weights, last)


def _inherited(window: Window, memory: Memory, unit: float, fresh: int, device: str) -> tuple[Kernel, Array | None]:
    """The last kernel, turned toward the last curvature; and the Hessian to fit the least change to, if any."""
    kernel, goal, n = memory.kernel.on(device), window.goal, window.space.n
    pace = min(1, fresh / (n + 1))
    if memory.curvature is None:
        return kernel, None
    if goal.squares:
        return kernel.turned_toward(placed(memory.curvature, device), TURNING * pace), None
    hessian = memory.curvature * np.outer(window.scale, window.scale) / unit
    if not memory.noisy:  # a noisy curvature misleads more than it helps
        kernel = kernel.turned_toward(placed(hessian, device), TURNING * pace)
    # A Taylor model has the curvature in its metric already, and would grow too sure of it.
    classical = kernel.prior.degree <= 2 and goal is goal.plain and window.truncated
    return kernel, hessian if classical and (len(window.rows) < quadratic_unknowns(n) or not memory.noisy) else None


def _weights(window: Window, outputs: Array) -> Array | float:
    """Limited outputs count as they do in the Lagrangian, so that the model's doubt and noise are the merit's."""
    goal, centre = window.goal, outputs[-1]
    if not isinstance(goal, Limited) or not goal.rows.columns.size:
        return 1.0
    near = np.argsort(-goal.charged(centre) + goal.rows.peak * goal.worst(goal.charged(centre)))[
        : 2 * len(window.x) + 2
    ]
    shares = np.full(len(goal.prices), FAR_SHARE / np.sqrt(len(goal.prices)))
    shares[near] = NEAR_SHARE / np.sqrt(len(near))
    pull = 2 * np.linalg.norm(goal.own(outputs), axis=1).mean() + 1e-150 if goal.squares else 1.0
    weights = np.zeros(centre.size)
    np.maximum.at(weights, goal.rows.columns, np.maximum(goal.multipliers, shares * goal.prices) / pull)
    return np.where(weights > 0, weights, np.where(np.arange(centre.size) < goal.own(centre).size, 1, FAR_SHARE**2))


def _can_link(data: Data, outputs: Array) -> bool:
    """That takes points beyond a gradient, a second tuning, and each output by itself."""
    count, n = data.points.shape
    return count > n + 2 and _affordable(TUNING, data)[0] > 1 and outputs.size <= DEAR_POINTS**2


def _linked(fit: Factorisation, changes: Tensor, evaluations: Effort) -> tuple[Factorisation, Tensor | None]:
    """The fit to the outputs' likeliest transforms. The kernel must be tuned, or they would mend its faults."""
    links, linked = likeliest_links(fit, changes)
    if not host(links).any():
        return fit, None
    data = replace(fit.data, changes=compress(np.vstack([host(linked), np.zeros(len(links))]))[0])
    if (tuned := tune(factorise(fit.kernel, data), evaluations, fit.kernel.bent)).misfit == np.inf:
        return fit, None
    links, linked = likeliest_links(tuned := confine_noise(tuned), changes)
    return tuned.for_outputs(linked), links


def tuning_job(local: Local) -> TuningJob:
    """For a dear window it does the tuning, and a fit that is in no doubt is left with one factorisation.

    For another it is a second opinion. That starts from the prior, as the fits may be stuck in a rut.
    """
    kernel, fit = local.summary.kernel, local.model.fit
    if len(fit.data.points) >= DEAR_POINTS:
        return TuningJob(kernel, fit.data, _affordable(TUNING, fit.data), fit)
    return TuningJob(kernel.at(kernel.prior.mean), replace(fit.data, device="cpu"), _affordable(TUNING, fit.data))


def _resumed(memory: Memory, data: Data, unit: float) -> Factorisation:
    """With the likeliest of the hyperparameters that are remembered."""
    kernel, variance = memory.kernel, data.slope
    thetas = np.array([kernel.theta, *memory.rivals][-1 if len(data.points) >= DEAR_POINTS else 0 :])
    if memory.last is not None:  # keep the same errors in the user's units, though their reference has moved
        last_variance, last_slope = np.array(memory.last[1:]) * (memory.last[0] / unit) ** 2
        variance = max(last_variance, 1e-30 * data.slope)
        shift = np.nan_to_num(np.log(data.slope / last_slope), posinf=0, neginf=0)
        thetas[:, kernel.prior.index(Error.RELATIVE)] += shift
    data = replace(data, known=data.known / variance)
    return min((factorise(kernel.at(theta), data) for theta in thetas), key=lambda each: each.misfit)


def _affordable(evaluations: int, data: Data) -> Effort:
    """Fewer for a long window, whose likelihood is both dearer and steadier."""
    usual, most = (
        max(round(evaluations * min(1, points / len(data.points)) ** 2), 1) for points in (USUAL_POINTS, DEAR_POINTS)
    )
    return usual, most

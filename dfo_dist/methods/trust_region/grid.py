"""Variables that the objective rounds so coarsely that it matters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.desk import beside_model
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region.finishing import Ending, Finish, proposals
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.subproblem import Trials
from dfo_dist.methods.yardsticks import SIGNIFICANT
from dfo_dist.problem import Array, Mask
from dfo_dist.problem.arrays import finite, host
from dfo_dist.problem.geometry import reflect
from dfo_dist.problem.samples import Purpose

COARSE = 1e-3  # of a scale: perturbations cannot resolve a variable with a wider grid
PASSES = 4  # over the neighbours, each with a better model of what the other variables should be there
CLOSEST = 4  # neighbours, at which the other variables' slopes are measured
WIDTH = 1e-2  # of a scale, for the slopes at a neighbour
REMARK = "Rounded variables were tried at their neighbouring values."


def pin(local: Local, trials: Trials, negligible: float) -> Local | None:
    """The model with those variables held whose leading step would be rounded away, if their rounding matters."""
    step = trials.steps[0]
    lost = (
        (local.space.snap(local.points(step)) == local.x)
        & (local.region.lower < local.region.upper)
        & ~local.space.discrete
    )
    if not lost.any():
        return None
    if trials.gains[0] * local.value_unit - local.gains(step[None] * ~lost)[0][0] <= negligible / 10:
        lost &= np.all([local.space.snap(local.x + side * COARSE * local.scale) == local.x for side in (-1, 1)], axis=0)
        if not lost.any():
            return None
    lower, upper = (np.where(lost, 0, side) for side in (local.region.lower, local.region.upper))
    return replace(local, region=replace(local.region, lower=lower, upper=upper))


def try_neighbours(
    task: Task, refit: Callable[[], Local | None], held: Mask, negligible: float, ending: Ending
) -> Finish:
    """Move each held variable to the next value on either side, and the others to what the model thinks best there."""
    local = refit()
    for turn in range(PASSES):
        if local is None:
            break
        x, value = local.x, task.samples.values[task.samples.rows_at(local.x)[0]]
        plain = [local.steps(each) for i in np.flatnonzero(held).tolist() for each in _neighbours(task, local, i)]
        if not plain:
            break
        steps = np.array([_adjusted(local, step, ~held) for step in plain])
        gains, deviations = local.gains(steps)
        if not len(points := local.points(steps[(gains + SIGNIFICANT * deviations > negligible) | (turn == 0)])):
            break
        batch = proposals(task, points, Purpose.TRIAL)
        if turn == 0 and not held.all():  # the adjustment must rest on slopes that were measured there
            closest, axes = np.argsort(-gains - deviations)[:CLOSEST], WIDTH * np.eye(len(x))[~held]
            for step, alone in zip(steps[closest], np.array(plain)[closest], strict=True):
                around = np.vstack([alone, reflect(step, axes, local.region.lower, local.region.upper)])
                batch += proposals(task, local.points(around), Purpose.PERTURBATION)
        if (yield batch).min() < value - negligible:
            return Ending(None)
        local = refit()
    status = Status.SMALL_RADIUS if ending.status is Status.SMALL_OBJECTIVE else ending.status
    return Ending(status, ending.left, REMARK)


def with_differences(task: Task, local: Local, jacobian: Array, doubt: Array) -> tuple[Array, Array]:
    """The Jacobian and its doubt, with central differences for variables that were tried alone at both neighbours.

    A model that has seen only three values of a variable cannot tell its slope from a cubic.
    """
    samples, jacobian, doubt = task.samples, jacobian.copy(), doubt.copy()
    for i in range(task.space.n) if task.space.rounded else ():
        sides = [samples.rows_at(each)[:1] for each in _neighbours(task, local, i)]
        rows = [row for side in sides for row in side if np.isfinite(samples.values[row])]
        if len(rows) == 2 and abs(width := np.diff(samples.x[rows, i]).item()) > COARSE * local.scale[i]:
            jacobian[:, i] = np.diff(samples.outputs(rows), axis=0)[0] / width
            doubt[i] = doubt[:, i] = 0
            doubt[i, i] = 2 * local.output_noise * (local.unit / width) ** 2
    return jacobian, doubt


def _neighbours(task: Task, local: Local, variable: int) -> list[Array]:
    moves = (task.space.moved(local.x, variable, side * 1e-9 * local.scale[variable]) for side in (-1, 1))
    return [each for each in moves if each is not None]


@beside_model
def _adjusted(local: Local, step: Array, free: Mask) -> Array:
    """Newton's method on the free variables, for as long as it gains."""
    region, lengths = local.region, np.array([0, 1, 0.3, 0.1])[:, None]
    for _ in range(5 * free.any()):
        here = local.at(step[None])
        hessian = finite(host(here.hessian[0]))[np.ix_(free, free)]
        move = np.zeros(len(step))
        move[free] = -np.linalg.lstsq(hessian, finite(host(here.gradient[0])[free]))[0]
        candidates = np.clip(step + lengths * move, region.lower, region.upper)
        gains, deviations = local.gains(candidates)
        step = candidates[np.argmax(np.nan_to_num(gains - deviations, nan=-np.inf))]
    return step

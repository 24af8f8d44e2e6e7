"""Sliding along the edge of a failing region, of which nothing is known but where evaluations failed.

Candidates are drawn on the model's level set for a small gain. While something is left to gain along the edge, about
half of that set lies on its safe side. So once they all fail for a negligible gain, the minimum has been found.
"""

from collections.abc import Callable
from math import log

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region.finishing import Ending, Finish, proposals
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.outlook import Outlook
from dfo_dist.methods.trust_region.progress import Obstacle
from dfo_dist.problem import Array
from dfo_dist.problem.geometry import directions
from dfo_dist.problem.samples import Purpose

SHRINK, GROWTH = 0.7, 2  # of the gain that is aimed at, after each failure and after a success
SIDEWAYS = 0.03, 3  # the range of what a move along the level set would cost in a straight line, in gains
FAILURES = 14  # in a row for each direction along the edge, at the least gain: at best, each has even odds
MOST_MISSES = 10  # for each variable: candidates in a row that work but gain nothing, so the model is wrong


def slide(task: Task, refit: Callable[[], Local | None], negligible: float, width: int) -> Finish:
    """`refit` gives a model about the lowest point so far."""
    gain, failures, misses, local = np.inf, 0, 0, refit()
    while local is not None and misses <= MOST_MISSES * (task.space.n + width):
        outlook = Outlook.of(local, negligible)
        sideways, value = outlook.free.sum() - 1, task.samples.values[task.samples.rows_at(local.x)[0]]
        least = max(negligible, 3 * local.shown_noise) / (sideways + 1)
        gain = max(min(gain, outlook.gain / 16) if gain == np.inf else gain, least)
        if gain > outlook.gain / 2:  # the edge is no longer in the way
            break
        if failures > FAILURES * sideways + 1:
            return Ending(Status.SMALL_DECREASE, (sideways + 1) * least, Obstacle.EDGE.value)
        spread = 1 + width / (2 * sideways + 2)  # many workers can try many gains
        gains = np.maximum(gain * spread ** task.rng.uniform(-2, 1, width), least)
        points = local.points(_on_level_set(task.rng, outlook, gains))
        values = yield proposals(task, points, Purpose.TRIAL)
        failed, won = np.isinf(values), value - values > gains / 2
        if won.any():
            gain, failures, misses = GROWTH * gains[won].max(), 0, 0
        else:
            failures += int((failed & (gains <= 2 * least)).sum())
            misses += int((~failed).sum())
            gain *= max(SHRINK ** failed.sum(), 0.5 / spread**2)
        local = local if failed.all() else refit()
    return Ending(None if local is not None and not misses else Status.SLOW_PROGRESS)


def _on_level_set(rng: np.random.Generator, outlook: Outlook, gains: Array) -> Array:
    """Steps with these gains. In coordinates that make the Hessian round, the level sets are spheres."""
    free, gradient = outlook.free, outlook.gradient[outlook.free]
    curvatures, axes = np.linalg.eigh(outlook.hessian[np.ix_(free, free)])
    bent = np.abs(curvatures) + np.linalg.norm(gradient) / 10  # the edge may be curved where the objective is not
    basis = axes / np.sqrt(bent)
    slope = np.linalg.norm(pull := gradient @ basis)
    across = directions(rng, len(gains), free.sum())
    across -= np.outer(across @ pull, pull) / slope**2
    across /= np.linalg.norm(across, axis=1, keepdims=True) + 1e-8
    across *= np.sqrt(2 * gains * np.exp(rng.uniform(log(SIDEWAYS[0]), log(SIDEWAYS[1]), len(gains))))[:, None]
    down, moves = -basis @ pull / slope, across @ basis.T
    hessian, depths = outlook.hessian[np.ix_(free, free)], np.zeros(len(gains))
    for _ in range(4):
        points = moves + np.outer(depths, down)
        depths += (gains + points @ gradient + ((points @ hessian) * points).sum(axis=1) / 2) / slope
    steps = np.zeros((len(gains), len(free)))
    steps[:, free] = moves + np.outer(depths, down)
    return steps

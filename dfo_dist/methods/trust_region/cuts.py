"""Descending along kinks, and proving a minimum at one, by cutting planes (a level bundle method).

Each cut is the tangent plane beside some trial point. The next trial is the nearest point at which every cut allows a
given gain. When there is none for a negligible gain, the minimum has been found, if the objective is convex nearby.
"""

from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.status import Status
from dfo_dist.methods.stopping import EPSILON
from dfo_dist.methods.trust_region.finishing import Ending, Finish, proposals
from dfo_dist.methods.trust_region.outlook import HORIZON
from dfo_dist.methods.trust_region.progress import Obstacle
from dfo_dist.problem import Array
from dfo_dist.problem.geometry import directions
from dfo_dist.problem.projection import shortest
from dfo_dist.problem.samples import Proposal, Purpose

RESOLUTION = 100  # deviations of the noise: the least gain that differences can vouch for
FACTOR = 4  # by which the gain that is aimed at rises and falls
MOST_TRIALS = 8  # in a round
KEPT, PATIENCE = 20, 30  # for each variable: cuts that are kept, and that may pass without progress


@dataclass
class Bundle:
    """Cuts, each with the point where it was taken and the value there, about the lowest point `x`."""

    task: Task
    scale: Array
    x: Array
    value: float
    cuts: list[tuple[Array, float, Array]]

    def trial(self, gain: float) -> Array | None:
        """The nearest point within the horizon that promises `gain`, by least-distance programming."""
        if not self.cuts:
            return self.x
        space, n = self.task.space, len(self.x)
        places, values, slopes = map(np.array, zip(*self.cuts, strict=True))
        # A cut that passes above x is no lower bound, and is mirrored below it.
        slack = np.abs(self.value - values - (slopes * (self.x - places) / self.scale).sum(axis=1))
        rows = np.vstack([slopes, np.eye(n), -np.eye(n), space.polytope.rows * self.scale])
        box = np.r_[space.upper - self.x, self.x - space.lower] / np.tile(self.scale, 2)
        found = shortest(rows, np.r_[slack - gain, box, space.polytope.about(self.x, self.scale).room])
        return None if found is None or np.linalg.norm(found[0]) >= HORIZON else self.x + self.scale * found[0]


def cut_down(task: Task, row: int, scale: Array, negligible: float, noise: float, size: float, width: int) -> Finish:
    """From the sample `row`. The objective changes by about `size` over a scale."""
    n, least = task.space.n, max(negligible, RESOLUTION * noise)
    bundle = Bundle(task, scale, task.samples.x[row], float(task.samples.values[row]), [])
    error = max(noise, least / RESOLUTION**2, EPSILON * abs(bundle.value))
    spacing, offset = np.sqrt(error / size), np.sqrt(least / size)
    count, gain, idle = int(np.clip(width // (n + 3), 1, MOST_TRIALS)), FACTOR * least, 0
    fresh_at = marked = bundle.value
    while idle <= PATIENCE * (n + 1):
        while (first := bundle.trial(gain)) is None and gain > least:
            gain = max(gain / FACTOR, least)
        if first is None and bundle.value >= fresh_at - FACTOR * least:
            return Ending(Status.SMALL_DECREASE, least, Obstacle.KINK.value)
        if first is None:  # old cuts, from where the objective is not convex, may bar the way
            bundle.cuts, fresh_at, first = [], bundle.value, bundle.x
        gains = np.maximum(gain * float(FACTOR) ** np.array([0, 1, -1, 2, 0, 3, -2, 1])[:count], least)
        trials = [first, *(first if (point := bundle.trial(each)) is None else point for each in gains[1:])]
        clusters = [_cluster(task, x, scale, offset, spacing) for x in trials]
        batch = [proposal for cluster in clusters for proposal in cluster]
        values = (yield batch).reshape(count, n + 3)

        for cluster, seen in zip(clusters, values, strict=True):
            if (cut := _cut(np.array([each.x for each in cluster[1:]]), seen[1:], scale, error)) is not None:
                bundle.cuts = [*bundle.cuts[-KEPT * (n + 1) :], cut]
        won = bundle.value - values.min(axis=1) > gains / 2
        gain = FACTOR * gains[won].max() if won.any() else max(gain / (2 if np.isinf(values[0, 0]) else 1.1), least)
        if values.min() < bundle.value:
            bundle.x, bundle.value = batch[values.argmin()].x, float(values.min())
        idle, marked = (0, bundle.value) if bundle.value < marked - max(least, 1e-6 * size) else (idle + count, marked)
    return Ending(Status.SLOW_PROGRESS)


def _cluster(task: Task, x: Array, scale: Array, offset: float, spacing: float) -> list[Proposal]:
    """The trial, and n + 2 points beside it. Trials land on kinks, where differences would mix the two sides."""
    n, space = len(x), task.space
    x = np.clip(x, space.lower, space.upper)
    centre = space.around(x, offset * scale * directions(task.rng, 1, n)[0])
    moves = spacing * scale * np.vstack([np.zeros(n), np.eye(n), np.full(n, -1 / np.sqrt(n))])
    return proposals(task, [x], Purpose.TRIAL) + proposals(task, space.around(centre, moves), Purpose.PERTURBATION)


def _cut(points: Array, values: Array, scale: Array, error: float) -> tuple[Array, float, Array] | None:
    """The plane through these, unless they straddle a kink: one point more than it needs shows that."""
    if not np.isfinite(values).all():
        return None
    steps, changes = (points[1:] - points[0]) / scale, values[1:] - values[0]
    slopes = np.linalg.lstsq(steps, changes)[0]
    flat = np.abs(steps @ slopes - changes).max() <= 5 * error + 1e-3 * np.abs(changes).max()
    return (points[0], float(values[0]), slopes) if flat else None

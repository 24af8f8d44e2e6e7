"""Integers and catalogues: the other assignments of them that are worth simulating."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count as counting
from itertools import islice

import numpy as np

from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.program import Program
from dfo_dist.methods.trust_region.sequential import Sequential
from dfo_dist.methods.trust_region.subproblem import Trials
from dfo_dist.methods.yardsticks import PLAUSIBLE
from dfo_dist.problem import Array
from dfo_dist.problem.samples import Purpose, Samples, key

LEAVES = 12  # assignments that are taken from the tree, beyond those that the workers can try
NODES = 400  # of that tree, beyond those of its first leaf
ADJUSTING = 3  # iterations, on the continuous variables of each assignment
VISITS = 3  # after which an assignment is tried again only if the model expects it to win
REMARK = (
    "Each discrete variable was simulated at its neighbouring values; other combinations were ruled out by the model, "
    "which is no proof."
)


@dataclass(frozen=True)
class Alternatives:
    """Steps to other assignments, the best first. `merits` count the doubt against them."""

    trials: Trials
    merits: Array


def visits(samples: Samples) -> Counter[bytes]:
    """How often each assignment has been simulated, not counting the perturbations after its first."""
    keys = [key(x) for x in samples.x[:, samples.space.discrete]]
    return Counter(set(keys)) + Counter(
        name for name, proposal in zip(keys, samples.proposals, strict=True) if proposal.purpose is Purpose.TRIAL
    )


def alternatives(
    local: Local, visited: Counter[bytes], width: int, radius: float, caution: float, gain: float, negligible: float
) -> Alternatives:
    """Those that branch and bound finds about the relaxed step, and the incumbent's neighbours.

    That step takes the model at its word, since a careful one would keep to the levels that have been tried.
    """
    space, n, discrete = local.space, len(local.x), local.space.discrete
    radius = max(radius, 1)  # short steps of the continuous variables say nothing of how far the levels may lie
    relaxed = Sequential(local, np.zeros((1, n)), np.zeros(n, bool), np.array([radius]), np.zeros(1), gain)
    centre = relaxed.solve().steps[0]
    program = relaxed.program(0).shifted(relaxed.shifts[0], np.eye(n), centre)
    leaves = islice(_leaves(local, program, centre, radius), LEAVES + width // (1 + n - discrete.sum()))
    near = [
        x
        for i in np.flatnonzero(discrete).tolist()
        for side in (-1, 1)
        if (x := space.stepped(local.x, i, side)) is not None
    ]
    points = {key(x[discrete]): x for x in (*near, *map(space.snap, map(local.points, leaves)))}
    points.pop(key(local.x[discrete]), None)
    counts = np.array([visited[name] for name in points], int)
    unseen = (np.arange(len(points)) < len(near)) & (counts == 0)
    starts = local.steps(np.reshape(list(points.values()), (-1, n)))
    radii = np.maximum(radius, 2 * local.lengths(starts))
    adjusted = Sequential(local, starts, discrete, radii, np.full(len(starts), caution / PLAUSIBLE), gain)
    trials = adjusted.solve(ADJUSTING)
    hopeful = (
        np.where(counts > VISITS, -adjusted.merits * local.value_unit, local.hopes(trials.steps, PLAUSIBLE))
        > negligible
    )
    hopeful &= counts <= (0 if discrete.all() else 3 * VISITS)
    order = [i for i in np.argsort(adjusted.merits) if hopeful[i] or unseen[i]]
    return Alternatives(trials.take(order), adjusted.merits[order])


def rounded_trials(local: Local, radii: Array, cautions: Array, gain: float) -> Trials:
    """The relaxed step of each boldness at its nearest levels, where those are not the incumbent's."""
    space, n = local.space, len(local.x)
    relaxed = Sequential(local, np.zeros((len(radii), n)), np.zeros(n, bool), radii, cautions, gain).solve()
    starts = local.steps(np.array([space.snap(x) for x in local.points(relaxed.steps)]))
    moved = starts[:, space.discrete].any(axis=1)
    return Sequential(local, starts[moved], space.discrete, radii[moved], cautions[moved], gain).solve(ADJUSTING)


def _leaves(local: Local, program: Program, centre: Array, radius: float) -> Iterator[Array]:
    """Steps with allowed values, roughly best first: each is a dive from the best node that has been left."""
    space, tickets, solved = local.space, counting(), 0
    nodes = [(0.0, next(tickets), program.lower, program.upper)]
    while nodes and solved < NODES:
        _, _, lower, upper = heapq.heappop(nodes)
        while (solution := replace(program, lower=lower, upper=upper).solve(radius)) is not None:
            x, solved = local.points(centre + solution.move), solved + 1
            if not (undecided := np.flatnonzero(space.discrete & (lower < upper - 1e-9))).size:
                yield centre + solution.move
                break
            nearest = space.levelled(x)
            i = int(undecided[np.argmax((np.abs(nearest - x) / local.scale)[undecided])])
            here = local.steps(nearest)[i] - centre[i]
            for side in -1, 1:
                beyond = local.steps(space.next_level(nearest, i, side))[i] - centre[i]
                if side * (beyond - here) > 0 and lower[i] - 1e-9 <= beyond <= upper[i] + 1e-9:
                    child = lower.copy(), upper.copy()
                    child[0][i], child[1][i] = sorted((beyond, upper[i] if side > 0 else lower[i]))
                    bound = replace(program, lower=child[0], upper=child[1]).solve(radius)
                    if bound is not None:
                        heapq.heappush(nodes, (bound.change, next(tickets), *child))
            lower, upper = (np.where(np.arange(len(x)) == i, here, side) for side in (lower, upper))

"""Deciding when a descent is over, and what is in its way if it has stalled."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.status import Status
from dfo_dist.methods.stopping import COST_SHARE, Tolerance
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.outlook import Outlook, surrounded
from dfo_dist.methods.trust_region.pricing import is_idle
from dfo_dist.methods.trust_region.subproblem import Trials
from dfo_dist.methods.yardsticks import SLOW

# A descent has stalled once it has spent this effort, in gradients or rounds, with no decrease of this share of:
CRAWL_SHARE, CRAWL_EFFORT = 1e-2, 3  # the objective; then a kink or an edge is looked for
SLOW_EFFORT = 30  # the objective, by `SLOW`
AUDIBLE_SHARE, STAGNANT_EFFORT = 0.3, 8  # the noise, or the tolerance
NEARLY = 100  # tolerances: with less left to gain, or hardly any, the next round is probably the last
SURPRISE = 10  # times the gain that was promised: a larger decrease or jump must be looked into before the end
LOUD = 1e-6  # of the decrease so far: noise that could hide a gain that matters
STUCK = 1e-3  # of a violation: if no more of it can be removed, it is the least
FRESH = 0.75  # of a gradient: under limits the tolerance is too loose to be judged by older slopes
FAR = 1e20  # scales from the start


class Obstacle(Enum):
    KINK = "x is at a kink."
    EDGE = "x is on the edge of a region where the objective fails; if you know that edge, give it as a bound."


@dataclass(frozen=True)
class Standing:
    """What a round's plan needs to know of `Progress`."""

    negligible: float
    settled: bool
    nearly: bool


@dataclass
class Milestone:
    """The last value that was a notable decrease, and the effort since."""

    value: float = np.inf
    effort: float = 0.0

    def update(self, value: float, notable: float, effort: float) -> None:
        if value < self.value - notable:
            self.value, self.effort = value, 0.0
        else:
            self.effort += effort


class Progress:
    def __init__(self, task: Task, tolerance: Tolerance, detect_stagnation: bool) -> None:
        self._task, self.tolerance, self._detect_stagnation = task, tolerance, detect_stagnation
        self._crawl, self._slow, self._audible = Milestone(), Milestone(), Milestone()
        self._obstructed = 0.0  # the effort for which an obstacle has been seen
        self.negligible = 0.0  # the gain that is not worth a round
        self.settled = False  # no trial step promises more than that, but the model may be in doubt
        self.nearly = False
        self.confirmed = False
        self.unexplained = False  # the model does not follow the evaluations nearby
        self.left = np.inf  # what there is still to gain, once that is known
        self.obstacle: Obstacle | None = None

    @property
    def stagnation(self) -> float:
        """The effort since the last decrease that stood out from the fitted noise."""
        return self._audible.effort

    @property
    def standing(self) -> Standing:
        return Standing(self.negligible, self.settled, self.nearly)

    def shift(self, change: float) -> None:
        """The incumbent's merit has changed with the penalty."""
        for milestone in self._crawl, self._slow, self._audible:
            milestone.value += change

    def afresh(self) -> "Progress":
        return Progress(self._task, self.tolerance, self._detect_stagnation)

    def judge(
        self, local: Local, trials: Trials, value: float, radius: float, effort: float, gap: float
    ) -> Status | None:
        """Take in a model about the incumbent, whose merit is `value`, and `gap` below the best feasible one."""
        tolerance, space, squares = self.tolerance, self._task.space, local.goal.squares
        if np.abs((local.x - space.start) / np.maximum(space.scale, space.fallback)).max() > FAR:
            return Status.UNBOUNDED
        limited = local.goal is not local.goal.plain
        wanted, small_step = tolerance.gain(value), tolerance.step(local.x, local.scale) / local.scale
        floor = tolerance.floor(value, local.shown_noise, np.sqrt(local.shown_output_noise) * local.unit)
        self._crawl.update(value, CRAWL_SHARE * tolerance.size(value), effort)
        self._slow.update(value, SLOW * tolerance.size(value), effort)
        self._audible.update(value, AUDIBLE_SHARE * local.noise + wanted, effort)

        # A repeatable value that happens to lie below the model is that much nearer to the minimum.
        luck = float(np.clip(local.value - value, 0, min(10 * wanted, COST_SHARE * abs(value))))
        promised = trials.gains.max() * local.value_unit - luck
        zero = tolerance.zero(value, trials.steps[0] * local.scale, local.x, local.scale)
        vanishing = bool((np.abs(trials.steps) <= small_step).all())
        self.negligible = wanted + floor + zero * (abs(value) <= 10 * max(promised, 0))
        idle = promised <= self.negligible or vanishing
        self.settled = idle and (not gap or promised + gap <= self.negligible)  # or a step must make x feasible
        self.nearly = promised <= max(NEARLY * self.negligible, SLOW / 10 * tolerance.size(value))
        stagnant = self.stagnation >= STAGNANT_EFFORT and (self._detect_stagnation or not local.shown_noise)
        stalled = radius < small_step.min() / 10 or self._slow.effort >= SLOW_EFFORT
        if not (idle or stalled or self._crawl.effort or gap == np.inf or (squares and value == 0)):
            self._obstructed = 0
            return None

        outlook = Outlook.of(local, self.negligible)
        self.unexplained = not outlook.credible
        left = max(outlook.gain - luck, promised, 0)
        self.left = left = (min(left, value) if squares else left) + gap
        if gap == np.inf and outlook.credible and _least_violation(local, max(outlook.gain, promised)):
            return Status.INFEASIBLE
        step = np.abs(outlook.step) + outlook.step_doubt
        zero = tolerance.zero(value, step * local.scale, local.x, local.scale) * (abs(value) <= 10 * left)
        self.obstacle = self._obstacle(local, outlook, value)
        self._obstructed = self._obstructed + effort if self.obstacle else 0
        loud = not squares and not limited and local.shown_noise > LOUD * tolerance.decrease(value)
        sharp = surrounded(local) if loud else outlook.sharp
        sharp &= not limited or max(self.stagnation, effort) >= FRESH
        if (
            outlook.credible
            and gap < np.inf
            and (sharp or stagnant)
            and (self.obstacle is not Obstacle.KINK or squares)
        ):
            self.confirmed = True
            if squares and (value <= zero or (vanishing and left > value / 2 and (step <= small_step).all())):
                return Status.SMALL_OBJECTIVE
            if left <= zero + (tolerance.rough_gain(value) if self.stagnation >= CRAWL_EFFORT else wanted):
                return Status.SMALL_DECREASE
            if local.band.measured and left <= wanted + (local.shown_noise if stagnant else floor):
                return Status.NOISE_LEVEL
            if vanishing and (step <= small_step).all() and gap <= wanted:
                return Status.SMALL_RADIUS
        self.confirmed = False
        obstructed = min(self._obstructed, self._crawl.effort) >= CRAWL_EFFORT
        lost = stagnant and (idle or local.shown_noise > wanted)
        return Status.SLOW_PROGRESS if stalled or obstructed or lost else None

    def _obstacle(self, local: Local, outlook: Outlook, value: float) -> Obstacle | None:
        wall = local.region.wall
        if wall is not None and wall.depth(outlook.step) > 0 and outlook.gain > self.negligible:
            return Obstacle.EDGE
        if local.goal is not local.goal.plain:  # its merit has kinks that the model knows of
            return None
        return Obstacle.KINK if outlook.kinked(local, self._task.samples, value) else None


def _least_violation(local: Local, gain: float) -> bool:
    program = local.program(local.limited)
    violation = program.violation(0 * local.x)
    return is_idle(program, violation) and gain <= STUCK * violation * local.value_unit

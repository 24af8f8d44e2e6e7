"""The descents of a run: when one is started, dropped or followed by a restart, and when the last has ended."""

from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.scales import NEAR
from dfo_dist.methods.status import Status
from dfo_dist.methods.stopping import Tolerance
from dfo_dist.methods.trust_region.descent import Descent
from dfo_dist.methods.trust_region.modeller import Modeller
from dfo_dist.methods.trust_region.progress import Progress
from dfo_dist.methods.trust_region.restarts import Minimum, Restart, add_minimum, survey
from dfo_dist.methods.trust_region.settings import TrustRegionSettings
from dfo_dist.methods.trust_region.start import Start
from dfo_dist.methods.trust_region.window import DEAR_POINTS
from dfo_dist.methods.yardsticks import FIRST_RADIUS, SLOW
from dfo_dist.problem import Mask
from dfo_dist.problem.samples import Proposal

SPREAD_GROWTH = 1.1  # after each fruitless restart (Cartis, Fiala, Marteau and Roberts)
FRUITFUL = 1e-6  # of the objective, or of its decrease so far: a restart that gains less found nothing new
RESCALED = 5  # a scale that later probes change by this factor makes a descent begin again
ASTRAY = 3e-3  # of the strongest variable's effect: what a model may invent for one that has run far onto a plateau
VARIATION = 1e-2  # of the change over a first probe: the decrease that a start at the minimum is credited with
SURVEY_POINTS = 3  # for each variable, at most
MOST_DESCENTS = 16
PATIENCE, PATIENCE_GLOBAL = 2, 10  # restarts in a row that may be fruitless
USEFUL_GRADIENTS, USEFUL_POINTS = 4, 32  # in a round; see `useful_workers`


@dataclass(frozen=True)
class Context:
    """What all of a run's descents share."""

    task: Task
    settings: TrustRegionSettings
    noise: Noise
    start: Start
    tolerance: Tolerance
    degree: int
    seek_global: bool


class Search:
    """Each lane holds a descent, or the restart that leads to one. Only `seek_global` has more than one lane."""

    def __init__(self, context: Context) -> None:
        self._context, self._task, self.scale = context, context.task, context.start.scale
        self.status: Status | None = None
        self.minima: list[Minimum] = []
        self.restarts = 0
        self._fruitless = 0
        self._ended_iterations = 0
        self._ended: Descent | None = None  # the best of those that have
        self._surveyed = np.inf  # only a value below this is a new place to survey from
        self._unsurveyed: list[Proposal] = []
        self._revisited: int | None = None
        self._timid = False  # the restart is from a plateau, which a long step would land on again
        self.lanes: list[Descent | Restart] = [self._first_descent()]

    @property
    def descents(self) -> list[Descent]:
        return [lane for lane in self.lanes if isinstance(lane, Descent)]

    @property
    def iterations(self) -> int:
        return self._ended_iterations + sum(descent.iterations for descent in self.descents)

    @property
    def best(self) -> Descent:
        """Under noise an estimate is charged its standard error, so that a young descent's luck does not win."""
        candidates = [*self.descents, *filter(None, [self._ended])]
        return min(candidates, key=lambda each: each.value + (each.standard_error if each.noisy else 0))

    def absorb(self, row: int) -> None:
        """Give a sample to the lane that asked for it. If none did, to the best descent, unless it is a leftover."""
        proposal = self._task.samples.proposals[row]
        owners = [lane for lane in self.lanes if proposal in lane.expected]
        if not owners and (not self._context.seek_global or self._task.samples.best == row):
            owners = [*sorted(self.descents, key=lambda descent: descent.value)]
        for lane in owners[:1]:
            lane.absorb(row)

    def update(self, workers: int) -> None:
        """Share out the workers, move every lane on, and replace the descents that have ended."""
        count, width = self.shares(workers)
        if self._ended is None and (np.abs(np.log(self._context.start.scale / self.scale)) > np.log(RESCALED)).any():
            self._ended_iterations, self.scale = self.iterations, self._context.start.scale
            self.lanes[0] = self._first_descent()
        for lane in list(self.lanes):
            if isinstance(lane, Restart) and lane.ready:
                index = self.lanes.index(lane)
                lane = self.lanes[index] = self._resume(lane)
            if isinstance(lane, Descent):
                lane.workers, lane.may_end = width, not self._context.start.probing
                lane.update()
                known = self._is_known(lane)
                if known or lane.outcome is not None:
                    self._end(lane, known)
        if self._ended is None and not self._context.seek_global:
            return
        while len(self.lanes) < count and self._wants_restart():
            self.restarts += 1
            self.lanes.append(self._restart(width))
        if not self.lanes and (row := self._overlooked()) is not None:
            self.lanes.append(self._descent(row, 0))
            self.update(workers)
        elif not self.lanes:
            self.status = self._verdict()

    def survey(self, count: int) -> list[Proposal]:
        """Work for the workers that a descent leaves idle while it confirms its minimum. It adds no round."""
        best, context = self.best, self._context
        exact = context.task.goal.squares and best.value <= FRUITFUL**2 * context.tolerance.first
        if not best.progress.nearly or best.noisy or context.seek_global or exact:
            return []
        if best.value < self._surveyed:
            self._surveyed = best.value - FRUITFUL * context.tolerance.decrease(best.value)
            self._unsurveyed = survey(self._task, best.x, best.scale, SURVEY_POINTS * self._task.space.n)
        offers, self._unsurveyed = self._unsurveyed[:count], self._unsurveyed[count:]
        return offers

    def stranded(self, descent: Descent, far: float = 1) -> Mask:
        """Which variables mattered at the start, and have since been carried `far` scales onto a plateau."""
        moved = np.abs(descent.x - self._task.space.start) / self.scale
        flat = (descent.flat() & (moved > far)) | (descent.flat(ASTRAY) & (moved > 2))
        return flat & self._context.start.heard

    def shares(self, workers: int) -> tuple[int, int]:
        """How many lanes there should be, and how many workers each can use."""
        n = self._task.space.n
        count = int(np.clip(workers // max(8, 3 * (n + 1)), 1, MOST_DESCENTS)) if self._context.seek_global else 1
        return count, min(-(-workers // count), useful_workers(self._task, self._context.noise))

    def _first_descent(self) -> Descent:
        """It passes over points that only a wrong guess at a scale has reached: they may lie on a plateau."""
        samples, start = self._task.samples, self._context.start
        self._context.tolerance.variation = VARIATION * start.variation
        assert samples.best is not None and start.inherited is not None
        near = (np.abs(samples.x - start.origin) <= NEAR * self.scale).all(axis=1)
        eligible = (near | (np.arange(len(samples)) < start.inherited)) & np.isfinite(samples.values)
        rows = np.flatnonzero(eligible).tolist() or [samples.best]
        descent = self._descent(min(rows, key=samples.values.__getitem__), 0)
        for row in rows:
            descent.absorb(row)
        return descent

    def _descent(self, row: int, first_row: int, radius: float = 1) -> Descent:
        task, settings = self._task, self._context.settings
        progress = Progress(task, self._context.tolerance, settings.detect_stagnation)
        modeller = Modeller(task, self._context.noise, self._context.degree, settings.points, first_row)
        if self._ended is not None and self._ended.local is not None and len(self._ended.local.rows) >= DEAR_POINTS:
            modeller.remember(kernel=self._ended.modeller.memory.kernel)  # it is tuned too seldom to begin anew
        radius *= FIRST_RADIUS * np.sqrt(task.space.n)
        descent = Descent(task, self._context.noise, modeller, progress, row, self.scale, radius)
        descent.last_resort = settings.restart == "none" or self._ended is not None or task.goal is not task.goal.plain
        return descent

    def _is_known(self, descent: Descent) -> bool:
        """Whether a global search's descent has come down to where another has been."""
        if not self._context.seek_global or descent.iterations == 0:
            return False
        others = [Minimum(other.x, other.value) for other in self.descents if other is not descent]
        return any(
            other.value <= descent.value and other.covers(descent.x, self.scale) for other in self.minima + others
        )

    def _end(self, descent: Descent, known: bool) -> None:
        self.lanes.remove(descent)
        self._ended_iterations += descent.iterations
        before = self._ended
        error = np.hypot(descent.standard_error, before.standard_error) if before and descent.noisy else 0
        margin = max(FRUITFUL * descent.size, descent.progress.negligible, 2 * error)
        fruitful = before is None or descent.value < before.value - margin
        if not known and descent.outcome is not Status.INFEASIBLE:
            self.minima = add_minimum(self.minima, Minimum(descent.x, descent.value), self.scale)
        if known:
            self._fruitless += 1
            return
        self._fruitless = 0 if fruitful else self._fruitless + 1
        if before is None or fruitful or (descent.value <= before.value + margin and _converged(descent)):
            self._ended = descent  # in a tie, the later one has seen more

    def _overlooked(self) -> int | None:
        """The lowest sample, if it is plainly lower than where any descent has ended, and new."""
        best, samples = self.best, self._task.samples
        lower = samples.values[samples.best] < best.value - 10 * (best.progress.negligible + best.noise)
        if not lower or samples.best == self._revisited:
            return None
        self._revisited = samples.best
        return samples.best

    def _wants_restart(self) -> bool:
        settings, ended = self._context.settings, self._ended
        outcome = ended.outcome if ended else None
        if settings.restart == "none" or outcome in (Status.UNBOUNDED, Status.SMALL_OBJECTIVE):
            return False
        if self._context.seek_global or ended is None:
            patience = PATIENCE_GLOBAL
        elif outcome is Status.SLOW_PROGRESS or (outcome is Status.NOISE_LEVEL and self._may_hide_more(ended)):
            patience = PATIENCE
        elif outcome is Status.INFEASIBLE or self.stranded(ended).any():
            patience = 1  # a second would start from the same place
        else:
            return False
        return self._fruitless < (patience if settings.fruitless_restarts is None else settings.fruitless_restarts)

    def _may_hide_more(self, ended: Descent) -> bool:
        """A minimum that the model has confirmed is the end, unless the user has asked for more."""
        settings = self._context.settings
        asked = settings.ftol is not None or settings.fruitless_restarts is not None or self._task.target is not None
        loud = self._context.noise.random and ended.noise > SLOW * ended.size
        return loud and (asked or not ended.progress.confirmed)

    def _restart(self, width: int) -> Restart:
        best, space, is_global = self.best, self._task.space, self._context.seek_global
        stranded = self.stranded(best) & (not is_global)
        centre = np.where(stranded, space.start, best.x)
        spread = (
            np.maximum(self.scale, np.abs(centre) * (not space.scale_given))
            if is_global
            else FIRST_RADIUS / 2 * self.scale
        )
        growth = (SPREAD_GROWTH**2 if is_global else SPREAD_GROWTH) ** self._fruitless
        count = max(width, space.n + 1 if self._context.settings.restart == "hard" or is_global else min(3, space.n))
        self._timid = bool(stranded.any())
        return Restart(self._task, centre, spread * growth, count, is_global)

    def _resume(self, restart: Restart) -> Descent:
        kind, seed = self._context.settings.restart, restart.seed()
        moves = seed is not None and (kind == "moving" or self._context.seek_global or self._timid)
        row = seed if moves and seed is not None else self.best.row
        descent = self._descent(row, restart.first_row if kind == "hard" else 0, 0.1 if self._timid else 1)
        for each in [row] if self._context.seek_global else restart.rows:
            descent.absorb(each)
        return descent

    def _verdict(self) -> Status:
        assert self._ended is not None and self._ended.outcome is not None
        outcome = self._ended.outcome
        if self._context.seek_global and outcome.success and outcome is not Status.SMALL_OBJECTIVE and self.restarts:
            return Status.FRUITLESS_RESTARTS
        return outcome


def _converged(descent: Descent) -> bool:
    return descent.outcome is not None and descent.outcome.success


def useful_workers(task: Task, noise: Noise) -> int:
    """More than this seldom save one descent a round, and would only be paid for.

    A fit needs slopes at a few trial steps. A scalar also needs its curvature, and random noise must be averaged.
    """
    n, slopes_suffice = task.space.n, task.goal.squares and not noise.random
    return max(USEFUL_GRADIENTS * (n + 1), USEFUL_POINTS * (1 if slopes_suffice else min(n + 1, 5)))


def most_in_reserve(workers: int, n: int) -> int:
    """The points that a driver may hold ready beyond its workers: a round, or half a gradient. More would go stale."""
    return max(workers, n // 2)

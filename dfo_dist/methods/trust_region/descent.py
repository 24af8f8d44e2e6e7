"""One descent: from an incumbent to a local minimum, a batch at a time."""

from collections import Counter
from copy import copy
from dataclasses import replace

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.diagnostics import NOTABLE_EFFECT
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region.batch import Batch, confirming_points, solve_trials
from dfo_dist.methods.trust_region.concluding import Conclusion
from dfo_dist.methods.trust_region.discrete import visits
from dfo_dist.methods.trust_region.finishing import Ending, Finish, Finishing
from dfo_dist.methods.trust_region.fitting import curvature_of
from dfo_dist.methods.trust_region.listener import AUDIBLE, Listener
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.modeller import Modeller
from dfo_dist.methods.trust_region.pricing import repriced
from dfo_dist.methods.trust_region.progress import SURPRISE, Obstacle, Progress
from dfo_dist.methods.trust_region.radius import Expectation, Stride
from dfo_dist.methods.yardsticks import HORIZON, SIGNIFICANT, SLOW
from dfo_dist.problem import Array, Mask
from dfo_dist.problem.geometry import directions
from dfo_dist.problem.limits import Limited
from dfo_dist.problem.samples import Proposal, Purpose

REFITS = 8  # in each batch's worth of results, while they trickle in
PLANS = 32  # the most fits for a gradient's worth of points: a step on less of it is mostly wasted
REPEAT_WIDTH = 4  # a batch this wide can spare a worker to look for noise before any step has failed
LEAST_SCALE = 0.25  # of the way that a variable has come: its scale grows with that
LUCK = 0.75  # standard deviations of repeatable noise: how far from the minimum a lucky point may be the answer
PLATEAU = 100  # tolerances: the most that a stranded variable changes it, over its whole scale


class Descent:
    def __init__(
        self,
        task: Task,
        noise: Noise,
        modeller: Modeller,
        progress: Progress,
        row: int,
        scale: Array,
        radius: float,
    ) -> None:
        self._task, self._noise, self.modeller, self.progress = task, noise, modeller, progress
        self.row, self.value = row, float(task.samples.values[row])  # the incumbent; under noise, with its estimate
        self.scale, self.stride = scale, Stride(radius, radius)
        self.workers = 1  # the workers that it has
        self.ending: Ending | None = None
        self.may_end = True  # no probe that could change its scales is still to come
        self.last_resort = False  # cutting planes are to be tried if it stalls, for whatever reason
        self.iterations = 0
        self.expected: dict[Proposal, Expectation] = {}  # of its points that are queued or pending
        self._listener = Listener(task, noise)
        self._own = {row}  # the samples that may become its incumbent
        self._arrived: list[tuple[int, Expectation | None]] = []
        self._queue: list[Proposal] = []
        self.suggested = np.empty((0, task.space.n))  # another surrogate's trial steps
        self._batch: Batch | None = None
        self._finishing: Finishing | None = None
        self._finished = False  # by such a search, whose points the last model has not seen
        self._stepped = False  # this model's trial steps have been proposed
        self._proven = noise.random  # measured noise has been in the way
        self._heard = False  # the model has been searched for noise since some was found

    @property
    def x(self) -> Array:
        return self._task.samples.x[self.row]

    @property
    def width(self) -> int:
        """The points that one model plans. With far fewer workers than variables, they take several rounds."""
        n = self._task.space.n  # a scalar's slopes go stale sooner, as its curvature has n times more to learn
        wanted = n // PLANS if self._task.goal.squares else min(n * n // PLANS, n) // 2
        return self.workers * max(1, round(wanted / self.workers))

    @property
    def local(self) -> Local | None:
        return self._batch.local if self._batch else None

    @property
    def noise(self) -> float:
        return self.local.shown_noise if self.local else 0.0

    @property
    def standard_error(self) -> float:
        return self.local.standard_error if self.local else np.inf

    @property
    def outcome(self) -> Status | None:
        return self.ending.status if self.ending else None

    @property
    def noisy(self) -> bool:
        return self.modeller.memory.noisy

    @property
    def size(self) -> float:
        return self.progress.tolerance.size(self.value)

    @property
    def absorbed(self) -> int:
        return len(self._own)

    @property
    def pending(self) -> int:
        return len(self.expected) - len(self._queue)

    def absorb(self, row: int) -> None:
        self._own.add(row)
        if self._finishing:
            self._finishing.awaited.discard(self._task.samples.proposals[row])
        self._arrived.append((row, self.expected.pop(self._task.samples.proposals[row], None)))

    def withdraw(self, proposal: Proposal) -> None:
        """Forget a proposal that fell on a known point. If perturbations do, the input is rounded: widen them."""
        expected = self.expected.pop(proposal, None)
        if self._finishing:
            self._finishing.awaited.discard(proposal)
        elif expected and self._batch and proposal.purpose in (Purpose.PERTURBATION, Purpose.GEOMETRY):
            self.stride = replace(self.stride, grain=min(1.5 * max(self.stride.grain, 1e-7), 1.0))
            self._batch = replace(self._batch, stride=replace(self._batch.stride, grain=self.stride.grain))

    def update(self, force: bool = False) -> None:
        """Refit, if enough has arrived to be worth it."""
        if self._finishing:
            return self._go_on_finishing(self._finishing)
        values = self._task.samples.values
        led = any(values[row] < self.value and each and each.shortest is not None for row, each in self._arrived)
        due = force or not self.expected or len(self._arrived) >= self._spell
        due |= self.workers == self.width and (led or not self.pending)
        if self.outcome is None and (not self.iterations or (self._arrived and due)):
            for proposal in self._queue:
                del self.expected[proposal]
            arrived, self._arrived, self._queue = self._arrived, [], []
            self._iterate(arrived)

    def propose(self, count: int) -> list[Proposal]:
        if len(self._queue) < count:
            self.update(force=True)
        if self.outcome is not None:
            return []
        if self._finishing:
            offers, self._finishing.queue = self._finishing.queue[:count], self._finishing.queue[count:]
            return self._unforeseen(offers)
        if self._useful < self.width:
            count = min(count, max(self._useful - self.pending, 0))
        if len(self._queue) < count:
            self._queue += self._plan(max(count - len(self._queue), self._spell))
        offers, self._queue = self._queue[:count], self._queue[count:]
        return offers

    def answer_row(self, lowest: int) -> int:
        """The `lowest` sample. Under repeatable noise, the lowest of those that the model says are not so by luck."""
        if self._task.goal is not self._task.goal.plain and not self._noise.random:
            return self._task.samples.winner or 0
        if not self.noisy or self.local is None:
            return lowest
        if self._noise.random:
            return self.row
        samples, rows = self._task.samples, np.append(self.local.rows, lowest)
        losses = self.progress.left - self.local.gains(self.local.steps(samples.x[rows]))[0]
        fair = [self.row, *rows[losses <= max(self.progress.negligible, LUCK * self.noise)].tolist()]
        return min(fair, key=samples.values.__getitem__)

    def model_at(self, row: int) -> Local | None:
        """A model about this sample: the descent's own, if that is its incumbent."""
        if self.local is not None and not self._finished and (self.local.x == self._task.samples.x[row]).all():
            return self.local
        return copy(self.modeller).fit(row, self.scale, self.width)  # asking must not change the run

    def influential(self) -> Mask:
        """Which variables plainly matter here."""
        return self._effects() > max(self.noise, NOTABLE_EFFECT * self._effects().max())

    def flat(self, share: float = 0) -> Mask:
        """Which variables do not matter over their whole scale, or by this `share` of the strongest, off any bound."""
        space, effects = self._task.space, self._effects()
        faint = effects <= max(PLATEAU * self.progress.negligible, self.noise, share * np.nan_to_num(effects.max()))
        return faint & (self.x > space.lower) & (self.x < space.upper)

    @property
    def _spell(self) -> int:
        """While results trickle in, the model is refitted after this many."""
        return -(-self.width // REFITS) if self.workers == self.width else self.width

    @property
    def _useful(self) -> int:
        """The points of a round."""
        ending = self.progress.nearly and not self.noisy and not self._task.space.discrete.any()
        return min(self.width, confirming_points(len(self.x))) if ending else self.width

    def _effects(self) -> Array:
        if self._batch is None:
            return np.full(len(self.x), np.inf)
        local, effects = self._batch.local, np.abs(self._batch.trials.hessians[0].diagonal())
        if isinstance(goal := local.goal, Limited):  # where limits hold x, slopes remain
            program = local.program(goal)
            effects += np.abs(program.gradient) + goal.multipliers / goal.prices @ np.abs(program.slopes)
        return effects * local.value_unit

    def _iterate(self, arrived: list[tuple[int, Expectation | None]]) -> None:
        self.iterations += 1
        before, previous, samples, stride = self.row, self.value, self._task.samples, self.stride
        local, progress, n = self._choose_incumbent([row for row, _ in arrived]), self.progress, len(self.x)
        if local is None:  # everything nearby has failed
            self._batch, self.stride = (
                None,
                replace(stride, radius=stride.radius / 4 ** (len(arrived) / max(self.width, n))),
            )
            self.ending = Ending(Status.SLOW_PROGRESS) if self.stride.radius < 1e-12 else None
            return
        seen = [(samples.values[row], expected, row == self.row != before) for row, expected in arrived]
        stride = stride.after(seen, local, self.value, samples.x[before], self.width, self.noisy)
        effort = sum(expected is not None for _, expected in arrived) / max(n + 1, self._useful)
        surprised = previous - self.value > SURPRISE * (stride.promised + progress.negligible + local.shown_noise)
        if not stride.gain:  # in a symmetric problem most changes are zero
            stride = replace(
                stride, gain=max(np.median(np.abs(samples.values[local.rows] - self.value)), local.value_unit)
            )
        local = self._reprice(local, min(effort, 1))
        visited = visits(samples) if local.space.discrete.any() else Counter()
        local, trials, others, self.stride = solve_trials(local, self.width, stride, progress.negligible, visited)
        untried = [self._noise.random or not samples.rows_at(local.space.snap(x)) for x in local.points(others)]
        others = others[np.array(untried, bool)]
        status = progress.judge(local, trials, self.value, stride.radius, effort, self._gap(local))
        if local.space.discrete.all():  # only the neighbours can tell
            status = Status.SMALL_RADIUS if self._gap(local) < np.inf else Status.INFEASIBLE
            surprised = False
        status = None if len(others) and status is not Status.UNBOUNDED else status
        self._batch, self._stepped = (
            Batch(local, trials, others, self.stride, progress.standing, self.value, self.width, self.noisy),
            False,
        )
        if (curvature := curvature_of(local, trials.hessians[0])) is not None:
            self.modeller.remember(curvature=curvature)
        if stride.failed or progress.nearly or self.width >= REPEAT_WIDTH:
            self._noise.repeat(self.x)
        if progress.obstacle is not Obstacle.EDGE:
            self._listener.check(self._batch, progress, self.row, status)
        if status is not None and self.may_end and not surprised and not self._noise.waiting:
            self._conclude(self._batch, status)

    def _reprice(self, local: Local, pace: float) -> Local:
        samples, goal = self._task.samples, self._task.goal
        if not isinstance(goal, Limited) or not goal.rows.columns.size:
            return local
        negligible = self.progress.negligible or self.progress.tolerance.gain(self.value)
        new = repriced(goal, local, negligible, pace, self._noise.random)
        if new.insets is goal.insets:
            samples.goal = new
        else:
            samples.aim(new)
        local, before = local.aiming(new), self.value
        self.value = local.value if self.noisy else float(samples.values[self.row])
        self.progress.shift(self.value - before)
        return local

    def _gap(self, local: Local) -> float:
        """How far the best feasible value is above the incumbent's merit. Under random noise, only estimates count."""
        goal, samples = local.goal, self._task.samples
        if not isinstance(goal, Limited):
            return 0.0
        if self._noise.random:
            allowed = (
                goal.rows.equal * SIGNIFICANT * local.row_noise()
                + goal.rows.equal * self.progress.negligible / local.value_unit / goal.penalty
            )
            return 0.0 if (goal.rows(local.summary.centre) <= allowed)[~goal.rows.peak].all() else np.inf
        violation, value = samples.rank(samples.winner)
        return np.inf if violation else max(value - self.value, 0)

    def _conclude(self, batch: Batch, status: Status) -> None:
        conclusion = Conclusion(self._task, self._noise, self.progress, batch, self.row, self._refit)
        last: Ending | Finish = Ending(status, self.progress.left)
        if status.success:
            last = conclusion.succeed(status)
        elif status is Status.SLOW_PROGRESS:
            last = conclusion.stall(self.last_resort)
        if isinstance(last, Ending):
            self.ending = last
        else:
            self._finishing = Finishing(self._task, last)
            self._go_on_finishing(self._finishing)

    def _go_on_finishing(self, finishing: Finishing) -> None:
        self._take_lowest([row for row, _ in self._arrived])
        self._arrived = []
        finishing.advance()
        if finishing.ending is None:
            return
        self._finishing = None
        if finishing.ending.status is None:
            self.progress = self.progress.afresh()
            self.stride = replace(self.stride, radius=max(self.stride.radius, HORIZON))
            self._iterate([])
        else:
            short = self.local is not None and self._gap(self.local) > 10 * (self.progress.negligible + self.noise)
            self.ending, self._finished = Ending(Status.SLOW_PROGRESS) if short else finishing.ending, True

    def _refit(self) -> Local | None:
        self.iterations += 1
        return self.modeller.fit(self.row, self.scale, self.width, self.width)

    def _take_lowest(self, rows: list[int]) -> None:
        values = self._task.samples.values
        for row in rows:
            if values[row] < self.value:
                self.row, self.value = row, float(values[row])

    def _choose_incumbent(self, rows: list[int]) -> Local | None:
        """Move to the best point and fit a model there. Under noise, the best is the best by that model."""
        samples, space, before, previous = self._task.samples, self._task.space, self.row, self.value
        if self._task.goal is not self._task.goal.plain and not self.noisy:  # the penalty may have changed
            self.value = float(samples.values[self.row])
            self._take_lowest(list(self._own))
        self._take_lowest(rows)
        if not space.scale_given:
            self.scale = np.maximum(self.scale, LEAST_SCALE * np.abs(self.x - space.start))
        noisy = self.noisy
        slowing = self.value > previous - SLOW * abs(previous) and len(rows) > max(1, len(self.x) / 2) and not noisy
        doubt = (self._noise.found and not self._heard) or (self.row == before and self.stride.failed) or slowing
        self._heard = self._noise.found
        local = self.modeller.fit(self.row, self.scale, self.width, len(rows), doubt)
        if local is not None and self.stride.gain:
            audible = AUDIBLE * max(self.stride.promised, self.progress.negligible)
            self._proven |= local.proven_noise > audible
            self.modeller.remember(noisy=self._proven or local.shown_noise > audible)
        if local is None or not self.noisy:
            return local
        candidates = np.array([self.row, before, *self._own.intersection(local.rows.tolist())])
        gains, deviations = local.gains(local.steps(samples.x[candidates]))
        # A point that the model passes over as a blow-up is no candidate, whatever the model says there.
        plausible = samples.values[candidates] <= max(samples.values[before], previous) + 5 * local.shown_noise
        best = candidates[np.argmin(np.where(plausible, deviations / 8 - gains, np.inf))]
        if (samples.x[best] != self.x).any() and (moved := self.modeller.fit(best, self.scale, self.width)):
            self.row, local = int(best), moved
        self.value = local.value
        return local

    def _plan(self, count: int) -> list[Proposal]:
        task, radius = self._task, self.stride.radius
        if self._batch is None:
            moves = radius * self.scale * directions(task.rng, count, task.space.n) / 4
            return self._unforeseen([Proposal(x, Purpose.GEOMETRY) for x in task.space.around(self.x, moves)])
        seed = int(task.rng.integers(2**63))
        planned = self._batch.plan(count, list(self.expected), self._stepped, self.suggested, self.iterations, seed)
        for proposal, expected in planned.items():
            if expected.shortest is not None:
                self.stride = replace(self.stride, reach=expected.length)
            if proposal.purpose is Purpose.SURROGATE:
                self.suggested = self.suggested[:0]
        self.expected, self._stepped = self.expected | planned, True
        return list(planned)

    def _unforeseen(self, proposals: list[Proposal]) -> list[Proposal]:
        self.expected |= dict.fromkeys(proposals, Expectation(self.value, 0, 0, self.stride.radius, self.stride.radius))
        return proposals

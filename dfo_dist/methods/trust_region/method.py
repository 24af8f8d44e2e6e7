"""The trust-region method's face to the optimizer: it gathers each batch, and hands out training."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from dfo_dist.methods.base import Answer, Task
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.status import Status
from dfo_dist.methods.stopping import Tolerance
from dfo_dist.methods.threads import solver_threads
from dfo_dist.methods.trust_region.finishing import Ending
from dfo_dist.methods.trust_region.grid import with_differences
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.pricing import first_prices
from dfo_dist.methods.trust_region.search import Context, Search, most_in_reserve, useful_workers
from dfo_dist.methods.trust_region.settings import TrustRegionSettings
from dfo_dist.methods.trust_region.start import Start
from dfo_dist.methods.trust_region.training import Training
from dfo_dist.methods.yardsticks import HORIZON
from dfo_dist.problem.limits import Limited
from dfo_dist.problem.samples import Proposal, Purpose, key
from dfo_dist.surrogates import TrainingJob

DEGREES = {"linear": 1, "quadratic": 2}
TAYLOR_DEGREE = 6
MOST_REPEATS = 30
ATTEMPTS = 30  # to fill a batch, when proposals fall on known points


class TrustRegion:
    def __init__(
        self, task: Task, surrogate: str, seek_global: bool, settings: TrustRegionSettings, noise: Noise
    ) -> None:
        self._task, self._settings, self._noise = task, settings, noise
        self._start, self._training = Start(task, self._noise), Training(task, surrogate)
        tolerance, degree = Tolerance(task, settings.ftol, settings.xtol), DEGREES.get(surrogate, TAYLOR_DEGREE)
        self._context = Context(task, settings, self._noise, self._start, tolerance, degree, seek_global)
        self._search: Search | None = None
        self._seen = 0
        self._copies: list[Proposal] = []
        self.status: Status | None = None

    @property
    def iterations(self) -> int:
        return self._search.iterations if self._search else 0

    def update(self) -> None:
        samples = self._task.samples
        with self._numerics():
            if self._search is None and samples.best is not None and isinstance(samples.goal, Limited):
                samples.aim(first_prices(samples))
            self._noise.update()
            for row in range(self._seen, len(samples)):
                for part in self._start, self._search:
                    if part is not None:
                        part.absorb(row)
            self._seen = len(samples)
            self._advance()

    def propose(self, count: int) -> list[Proposal]:
        samples = self._task.samples
        batch: list[Proposal] = []
        keys: set[bytes] = set()
        self._start.begin()
        with self._numerics():
            for _ in range(ATTEMPTS):
                offers = self._offers(count - len(batch), len(batch))
                for proposal in offers:
                    proposal.x[:] = self._task.space.snap(proposal.x)
                    known = key(proposal.x) in keys or not samples.is_new(proposal.x)
                    if known and not self._noise.random and proposal.purpose not in (Purpose.REPEAT, Purpose.CHECK):
                        self.withdraw(proposal)
                        continue
                    batch.append(proposal)
                    keys.add(key(proposal.x))
                    if proposal.purpose not in (Purpose.REPEAT, Purpose.CHECK):
                        self._copies += [Proposal(proposal.x.copy(), Purpose.REPEAT) for _ in range(self._repeats - 1)]
                if len(batch) == count or self.status is not None or (not offers and (batch or samples.pending)):
                    break
        if not batch and not samples.pending and self.status is None:  # every point worth trying is known
            self.status = Status.SMALL_RADIUS if self._task.space.rounded else Status.SLOW_PROGRESS
        return batch

    def withdraw(self, proposal: Proposal) -> None:
        for part in self._noise, self._start, *(self._search.lanes if self._search else []):
            part.withdraw(proposal)

    def training_job(self) -> TrainingJob | None:
        return self._training.job(self._search.descents) if self._search else None

    def receive(self, trained: Any) -> None:
        with self._numerics():
            self._training.receive(trained)

    def answer(self) -> Answer:
        samples, search, random = self._task.samples, self._search, self._noise.random
        assert samples.best is not None
        best, goal = search.best if search else None, samples.goal
        with self._numerics():
            row = best.answer_row(samples.best) if best else samples.winner or 0
            local = (
                best.model_at(row) if best and (self._noise.found or goal.squares or goal is not goal.plain) else None
            )
            x, outputs, value = samples.x[row].copy(), samples.outputs([row])[0], float(samples.objectives[row])
            answer = Answer(x, outputs, value, extras={"restarts": search.restarts if search else 0})
            if best is not None and local is not None:
                estimate, jacobian, doubt = local.estimate(samples.outputs([*local.rows, row]))
                jacobian, doubt = with_differences(self._task, local, jacobian, doubt)
                noise = local.shown_noise * (self._noise.found or best.noisy)
                answer = replace(answer, noise=noise, standard_error=noise, jacobian=jacobian, jacobian_doubt=doubt)
                if (named := self._task.goal.outputs) is not None and named.unused.size:
                    said = np.array([*(samples.raw[each] for each in local.rows), samples.said_at(x)])[:, named.unused]
                    estimates, slopes = local.forecast(said)
                    answer = replace(answer, forecasts=(estimates if random else said[-1], slopes))
                if random:
                    answer = replace(answer, outputs=estimate, value=local.value, standard_error=local.standard_error)
                if isinstance(goal, Limited):
                    answer = _with_multipliers(answer, local, random)
        if search is None or best is None:
            return answer
        others = [(each.x.copy(), each.value) for each in search.minima if not each.covers(x, search.scale)]
        answer = replace(answer, minima=((x, answer.value), *others) if search.minima else (), scale=best.scale)
        if self.status is None or best.ending is None:
            return answer
        return replace(answer, influential=best.influential(), remark=self._remark(search, best.ending, answer.value))

    def _remark(self, search: Search, ending: Ending, value: float) -> str:
        remarks = [ending.remark]
        if self.status is not None and self.status.success and ending.left < np.inf:
            remarks.insert(0, self._context.tolerance.closeness(value, ending.left))
        if (stranded := self._task.space.free[search.stranded(search.best, far=0)]).size:
            names = ", ".join(f"x[{i}]" for i in stranded)
            remarks.append(f"Here {names} has no effect any more, so x may be on a plateau and not at a minimum.")
        return " ".join(filter(None, remarks))

    @property
    def _repeats(self) -> int:
        if self._settings.repeats != "radius":
            return self._settings.repeats
        return int(np.clip(1 / self._search.best.stride.radius, 1, MOST_REPEATS)) if self._search else 1

    @property
    def _workers(self) -> int:
        return -(-self._task.workers // self._repeats)

    def _advance(self) -> None:
        self._start.review()
        if self._search is None:
            if not self._start.finished(self._settings.initial_points):
                return
            samples = self._task.samples
            moved = np.ptp(samples.x[np.isfinite(samples.values)], axis=0).any()
            if samples.constant and moved and not self._context.seek_global:
                self.status = Status.CONSTANT
                return
            if self._settings.initial_points is None:
                self._start.complete(1)
            self._search = Search(self._context)
        self._search.update(self._workers)
        self.status = self._search.status

    def _offers(self, count: int, gathered: int) -> list[Proposal]:
        """Up to `count` proposals from the first source that has any."""
        for queue in self._copies, self._start.urgent, self._noise.queue:
            if queue:
                offers, queue[:] = queue[:count], queue[count:]
                return offers
        count = -(-count // self._repeats)
        if self._search is None:
            room = useful_workers(self._task, self._noise) - len(self._task.samples.pending) - gathered
            offers = self._start.propose(min(count, room))
            return self._offers(count, gathered) if self._start.urgent and not offers else offers
        width = self._search.shares(self._workers)[1]
        width += most_in_reserve(width, self._task.space.n) * (width == self._workers)
        for lane in sorted(self._search.lanes, key=lambda lane: lane.pending):
            if lane.pending < width and (offers := lane.propose(min(count, width - lane.pending))):
                return offers
        if count and (offers := self._search.survey(count)):
            return offers
        self._advance()
        return []

    @contextmanager
    def _numerics(self) -> Iterator[None]:
        """Overflow is expected far from the data, and is handled where it matters."""
        with np.errstate(all="ignore"), solver_threads(self._task.space.n):
            yield


def _with_multipliers(answer: Answer, local: Local, random: bool) -> Answer:
    """And with the penalty taken out of an estimated value."""
    goal, n = local.limited, len(local.x)
    program = local.program(goal)
    value = answer.value - random * program.violation(np.zeros(n)) * local.value_unit
    if (solution := program.within(HORIZON, np.eye(n), np.zeros(n))) is None:
        return replace(answer, value=value)
    walls = solution.held[: len(program.room)]
    normals = (
        np.vstack([program.slopes[(solution.shares > 0) | goal.rows.equal], program.walls[walls > 0]]) / local.scale
    )
    multipliers = np.r_[solution.shares * goal.prices, walls * local.value_unit]
    return replace(answer, value=value, multipliers=multipliers, normals=normals)

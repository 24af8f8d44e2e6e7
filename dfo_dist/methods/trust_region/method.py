"""The trust-region method's face to the optimizer: it gathers each batch, and hands out training."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dfo_dist.methods.base import Answer, Task
from dfo_dist.methods.samples import Proposal, Purpose, key
from dfo_dist.methods.status import Status
from dfo_dist.methods.threads import solver_threads
from dfo_dist.methods.trust_region.noise import NoiseChecks
from dfo_dist.methods.trust_region.search import Context, Search, useful_workers
from dfo_dist.methods.trust_region.settings import TrustRegionSettings
from dfo_dist.methods.trust_region.start import Start
from dfo_dist.methods.trust_region.training import Training
from dfo_dist.surrogates import TrainingJob

DEGREES = {"linear": 1, "quadratic": 2}
TAYLOR_DEGREE = 6
MOST_REPEATS = 30
ATTEMPTS = 30  # to fill a batch, when proposals fall on known points


class TrustRegion:
    def __init__(self, task: Task, surrogate: str, seek_global: bool, settings: TrustRegionSettings) -> None:
        self._task, self._settings, self._checks = task, settings, NoiseChecks(task)
        self._context = Context(task, settings, self._checks, DEGREES.get(surrogate, TAYLOR_DEGREE), seek_global)
        self._start, self._training = Start(task, self._checks), Training(task, surrogate)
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
            for row in range(self._seen, len(samples)):
                for part in self._checks, self._start, self._search:
                    if part is not None:
                        part.absorb(row)
            self._seen = len(samples)
            self._advance()

    def propose(self, count: int) -> list[Proposal]:
        samples = self._task.samples
        batch: list[Proposal] = []
        keys: set[bytes] = set()
        with self._numerics():
            for _ in range(ATTEMPTS):
                offers = self._offers(count - len(batch), len(batch))
                for proposal in offers:
                    proposal.x[:] = self._task.snap(proposal.x)
                    known = key(proposal.x) in keys or not samples.is_new(proposal.x)
                    if known and proposal.purpose not in (Purpose.REPEAT, Purpose.CHECK):
                        self._withdraw(proposal)
                        continue
                    batch.append(proposal)
                    keys.add(key(proposal.x))
                    if proposal.purpose not in (Purpose.REPEAT, Purpose.CHECK):
                        self._copies += [Proposal(proposal.x.copy(), Purpose.REPEAT) for _ in range(self._repeats - 1)]
                if len(batch) == count or self.status is not None or (not offers and (batch or samples.pending)):
                    break
        if not batch and not samples.pending and self.status is None:  # every point worth trying is known
            self.status = Status.SMALL_RADIUS
        return batch

    def training_job(self) -> TrainingJob | None:
        return self._training.job(self._search.descents) if self._search else None

    def receive(self, trained: Any) -> None:
        with self._numerics():
            self._training.receive(trained)

    def answer(self) -> Answer:
        samples, search, noisy = self._task.samples, self._search, self._checks.noisy
        assert samples.best is not None
        extras = {"restarts": search.restarts if search else 0}
        best = search.best if search else None
        row = best.row if best and noisy else samples.best
        x, outputs, value = samples.x[row].copy(), samples.outputs([row])[0], float(samples.values[row])
        if search is None or best is None:
            return Answer(x, outputs, value, extras=extras)
        with self._numerics():
            local = best.model_at(row)
            jacobian, noise, error = None, 0.0, 0.0
            if local is not None and (noisy or self._task.least_squares):
                estimate, jacobian = best.modeller.jacobian(local, row)
                if noisy:
                    outputs, value, noise, error = estimate, local.value, local.noise, local.standard_error
        others = [(each.x.copy(), each.value) for each in search.minima if not each.covers(x, search.scale)]
        minima = ((x, value), *others) if search.minima else ()
        influential = best.influential() if self.status is not None else None
        return Answer(x, outputs, value, noise, error, jacobian, minima, influential, extras)

    @property
    def _repeats(self) -> int:
        if self._settings.repeats != "radius":
            return self._settings.repeats
        return int(np.clip(1 / self._search.best.radius, 1, MOST_REPEATS)) if self._search else 1

    @property
    def _workers(self) -> int:
        return -(-self._task.workers // self._repeats)

    def _advance(self) -> None:
        if self._search is None:
            self._start.review()
            if not self._start.finished(self._settings.initial_points):
                return
            if self._task.samples.constant and not self._context.seek_global:
                self.status = Status.CONSTANT
                return
            if self._settings.initial_points is None:
                self._start.complete_gradient()
            self._search = Search(self._context, self._start.likely_scale())
        self._search.update(self._workers)
        self.status = self._search.status

    def _offers(self, count: int, gathered: int) -> list[Proposal]:
        """Up to `count` proposals from the first source that has any."""
        for queue in self._copies, self._start.urgent, self._checks.queue:
            if queue:
                offers, queue[:] = queue[:count], queue[count:]
                return offers
        count = -(-count // self._repeats)
        if self._search is None:
            room = useful_workers(self._task.space.n) - len(self._task.samples.pending) - gathered
            return self._start.propose(min(count, room))
        width = self._search.shares(self._workers)[1]
        width += width // 2 * (width == self._workers)  # a driver may keep a reserve beyond its workers
        for lane in sorted(self._search.lanes, key=lambda lane: lane.pending):
            if lane.pending < width and (offers := lane.propose(min(count, width - lane.pending))):
                return offers
        if count and (offers := self._search.survey(count)):
            return offers
        self._advance()
        return []

    def _withdraw(self, proposal: Proposal) -> None:
        self._start.withdraw(proposal)
        for lane in self._search.lanes if self._search else []:
            lane.withdraw(proposal)

    @contextmanager
    def _numerics(self) -> Iterator[None]:
        """Overflow is expected far from the data, and is handled where it matters."""
        with np.errstate(all="ignore"), solver_threads(self._task.space.n):
            yield

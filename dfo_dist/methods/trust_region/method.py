"""The trust-region method as a whole: the start, one or more descents, and the restarts between them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from dfo_dist._knobs import K
from dfo_dist.methods.base import Answer, Task
from dfo_dist.methods.samples import Proposal, Purpose, key
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region.descent import Descent
from dfo_dist.methods.trust_region.local import Modeller
from dfo_dist.methods.trust_region.noise import NoiseChecks
from dfo_dist.methods.trust_region.progress import Progress
from dfo_dist.methods.trust_region.settings import TrustRegionSettings
from dfo_dist.methods.trust_region.start import Start
from dfo_dist.surrogates import TrainingJob

DEGREES = {"linear": 1, "quadratic": 2}


class TrustRegion:
    def __init__(self, task: Task, surrogate: str, seek_global: bool, settings: TrustRegionSettings) -> None:
        self._task, self._settings = task, settings
        self._degree = DEGREES.get(surrogate, K("D", 6))
        self.status: Status | None = None
        self._checks = NoiseChecks(task)
        self._start = Start(task, task.space.scale)
        self._descent: Descent | None = None
        self._seen = 0
        self._job: Any = None
        self._restarts = 0

    @property
    def iterations(self) -> int:
        return self._descent.iterations if self._descent else 0

    @property
    def _width(self) -> int:
        n = self._task.space.n
        return min(self._task.workers, max(160, 4 * (n + 1)))

    def update(self) -> None:
        samples, n = self._task.samples, self._task.space.n
        with _quietly():
            for row in range(self._seen, len(samples)):
                self._checks.absorb(row)
                self._start.absorb(row)
                if self._descent:
                    self._descent.absorb(row)
            self._seen = len(samples)
            self._start.review()
            if self._descent is None:
                if samples.best is None or len(samples) < (self._settings.initial_points or n + 1) or self._start.widening:
                    return
                self._descent = self._new_descent(samples.best)
                for row in range(len(samples)):
                    self._descent.absorb(row)
            self._descent.width = self._width
            self._descent.scale = self._start.scale
            self._descent.update()
            self._conclude()

    def _new_descent(self, row: int) -> Descent:
        task, values = self._task, self._task.samples.values
        progress = Progress(self._settings, values[np.isfinite(values)][0], task.samples.x[row], values[row])
        modeller = Modeller(task, self._degree, self._settings.points)
        radius = K("r0ls" if task.least_squares else "r0", 0.5) * np.sqrt(task.space.n)
        return Descent(task, self._checks, modeller, progress, row, self._start.scale, radius)

    def _conclude(self) -> None:
        d = self._descent
        if d and d.outcome in (Status.NOISE_LEVEL, Status.SLOW_PROGRESS) and self._restarts < 3:
            self._restarts += 1
            self._descent = self._new_descent(d.row)
            self._descent.width = self._width
        elif d and d.outcome:
            self.status = d.outcome

    def propose(self, count: int) -> list[Proposal]:
        task, samples = self._task, self._task.samples
        batch: dict[Any, Proposal] = {}
        count = min(count, max(self._width - len(samples.pending), 0 if samples.pending else 1))
        with _quietly():
            for _ in range(20):
                for proposal in self._next(count - len(batch)):
                    task.snap(proposal)
                    if proposal.purpose in (Purpose.REPEAT, Purpose.CHECK):
                        batch[proposal] = proposal
                    elif (samples.is_new(proposal.x) or self._checks.random) and key(proposal.x) not in batch:
                        batch[key(proposal.x)] = proposal
                    elif self._descent:
                        self._descent.withdraw(proposal)
                if len(batch) == count or self.status:
                    break
        if not batch and not samples.pending and not self.status:
            self.status = Status.SMALL_RADIUS
        return list(batch.values())

    def _next(self, count: int) -> list[Proposal]:
        for queue in self._start.retries, self._checks.queue:
            if queue:
                batch, queue[:] = queue[:count], queue[count:]
                return batch
        if count == 0:
            return []
        if self._descent is None:
            batch = [next(self._start.points) for _ in range(count)]
            if count >= 2 * self._task.space.n + 2 and self._task.noise is None and K("rep0", 1):
                self._checks.repeat(self._task.space.start)
                return batch[: count - len(self._checks.queue)]
            return batch
        batch = self._descent.propose(count)
        self._conclude()
        return batch

    def training_job(self) -> TrainingJob | None:
        self._job = self._descent and K("job", 6) and self._descent.modeller.training_job() or None
        return self._job

    def receive(self, trained: Any) -> None:
        if trained is not None and self._descent:
            self._descent.modeller.receive(self._job, trained)

    def answer(self) -> Answer:
        samples, d = self._task.samples, self._descent
        row = d.row if d and self._checks.noisy else samples.best
        return Answer(samples.x[row], samples.outputs([row])[0], samples.values[row])


@cache
def _threads() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def _quietly() -> Iterator[None]:
    with np.errstate(all="ignore"), _threads().limit(limits=1):
        yield

"""Finite differences go as far as they can resolve. The default method then takes the same samples to a verdict."""

from dataclasses import replace
from typing import Any

import numpy as np

from dfo_dist.methods.base import Answer, Task
from dfo_dist.methods.finite_difference.parallel import Parallel
from dfo_dist.methods.finite_difference.settings import FiniteDifferenceSettings
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region import TrustRegion, TrustRegionSettings
from dfo_dist.problem.samples import Proposal
from dfo_dist.surrogates import TrainingJob


class Relay:
    def __init__(self, task: Task, surrogate: str, settings: FiniteDifferenceSettings, noise: Noise) -> None:
        self._task, self._settings, self._noise = task, TrustRegionSettings(ftol=settings.ftol), noise
        self._descent = Parallel(task, surrogate, settings, self._noise)
        self._verdict: TrustRegion | None = None

    @property
    def status(self) -> Status | None:
        return (self._verdict or self._descent).status

    @property
    def iterations(self) -> int:
        return self._descent.iterations + (self._verdict.iterations if self._verdict else 0)

    def update(self) -> None:
        if self._verdict is None:
            self._noise.update()
            self._descent.update()
            if self._descent.status is Status.SLOW_PROGRESS:
                self._verdict = TrustRegion(self._task, "taylor", False, self._settings, self._noise)
        if self._verdict is not None:
            self._verdict.update()

    def propose(self, count: int) -> list[Proposal]:
        if self._verdict is None:
            self.update()
        if self._verdict is not None:
            return self._verdict.propose(count)
        checks, self._noise.queue = self._noise.queue[:count], self._noise.queue[count:]
        for check in checks:
            check.x[:] = self._task.space.snap(check.x)
        return checks + self._descent.propose(count - len(checks))

    def withdraw(self, proposal: Proposal) -> None:
        (self._verdict or self._noise).withdraw(proposal)

    def training_job(self) -> TrainingJob | None:
        return None if self._verdict else self._descent.training_job()

    def receive(self, trained: Any) -> None:
        self._descent.receive(trained)

    def answer(self) -> Answer:
        if (verdict := self._verdict) is None:  # asking must not change the run
            task = replace(self._task, rng=np.random.default_rng(0))
            verdict = TrustRegion(task, "taylor", False, self._settings, Noise(task))
            verdict.update()
        return replace(verdict.answer(), extras=self._descent.extras())

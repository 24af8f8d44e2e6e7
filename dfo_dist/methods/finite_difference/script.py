"""Runs an algorithm that is written from top to bottom behind the ask-and-tell protocol.

The algorithm is a generator. It requests evaluations, then yields the condition on which it can go on.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.status import Status
from dfo_dist.problem import Array
from dfo_dist.problem.samples import Proposal, Purpose, Samples, key

T = TypeVar("T")
Condition = Callable[[], bool]
Script = Generator[Condition, None, T]

SCATTER = (0.1, 0.5, 0.01, 1.0)  # distances, in scales, at which to look for a start that works
RUNAWAY = 1e15  # times the start's size: a point this far out means that there is no minimum


@dataclass(eq=False)
class Request:
    """Evaluations at one point, which is already rounded as the simulator's format will round it."""

    samples: Samples
    x: Array
    purpose: Purpose
    unsent: int

    @property
    def done(self) -> bool:
        return self.unsent <= 0 and key(self.x) not in self.samples.pending

    @property
    def rows(self) -> list[int]:
        """The successful evaluations."""
        return [row for row in self.samples.rows_at(self.x) if not math.isnan(self.samples.values[row])]

    @property
    def value(self) -> float:
        """Their mean value; infinity if there is none, so that a failure compares as no decrease."""
        rows, values = self.rows, self.samples.values
        return float(sum(values[row] / len(rows) for row in rows)) if rows else np.inf

    @property
    def outputs(self) -> Array:
        return self.samples.outputs(self.rows).mean(axis=0)


Requester = Callable[[Array, Purpose, int], Request]


def finished(requests: Iterable[Request]) -> Condition:
    waiting = list(requests)

    def condition() -> bool:
        while waiting and waiting[-1].done:
            waiting.pop()
        return not waiting

    return condition


class Scripted(ABC):
    """What both forms of the method share: the queue of requests, the start, and the count of surrogate steps."""

    def __init__(self, task: Task) -> None:
        self.task, self.samples, self.space = task, task.samples, task.space
        self.status: Status | None = None
        self.iterations = 0
        self._queue: dict[bytes, Request] = {}
        self._script = self._run()
        self._ready: Condition = lambda: True

    @abstractmethod
    def _run(self) -> Script[Status]:
        """The algorithm."""

    @abstractmethod
    def _use_spare_workers(self, count: int) -> None:
        """Request up to `count` points that the algorithm does not wait for."""

    def update(self) -> None:
        # Values near the ends of the floating-point range may overflow. The scripts test their results instead.
        with np.errstate(all="ignore"):
            while self.status is None and self._ready():
                try:
                    self._ready = next(self._script)
                except StopIteration as end:
                    self.status = end.value

    def propose(self, count: int) -> list[Proposal]:
        self.update()
        if self.status is not None:
            return []
        if len(self._queue) < count and (spare := count - sum(r.unsent for r in self._queue.values())) > 0:
            with np.errstate(all="ignore"):
                self._use_spare_workers(spare)
        proposals: list[Proposal] = []
        while self._queue and len(proposals) < count:
            name, request = next(iter(self._queue.items()))
            proposals.append(Proposal(request.x, request.purpose))
            request.unsent -= 1
            if not request.unsent:
                del self._queue[name]
        return proposals

    def withdraw(self, proposal: Proposal) -> None:  # noqa: B027
        """A request is done once nothing is pending at its point, and counts as failed if it has no result."""

    def request(self, x: Array, purpose: Purpose, total: int = 1) -> Request:
        """Ask for as many evaluations as it takes to have `total` at `x`, counting known and pending ones."""
        x = self.task.space.snap(x)
        name = key(x)
        request = self._queue.get(name) or Request(self.samples, x, purpose, 0)
        missing = total - len(self.samples.rows_at(x)) - len(self.samples.pending.get(name, ()))
        request.unsent = max(request.unsent, missing)
        if request.unsent:
            self._queue[name] = request
        return request

    def _best(self) -> Request:
        """The lowest evaluation so far, or else the start."""
        row = self.samples.best
        return self.request(self.space.start if row is None else self.samples.x[row], Purpose.START)

    def _scatter(self, count: int) -> Script[None]:
        """Evaluate random points around the start."""
        space = self.space
        reach = np.resize(SCATTER, count)[:, None] * space.scale
        low, high = np.maximum(space.start - reach, space.lower), np.minimum(space.start + reach, space.upper)
        points = np.clip(self.task.rng.uniform(low, high), low, high)
        yield finished([self.request(x, Purpose.GEOMETRY) for x in points])

    def _start(self) -> Script[Request]:
        """The best known point, once some evaluation has succeeded."""
        yield finished([self._best()])
        for _ in range(self.space.n + 1):
            if self.samples.best is None:
                yield from self._scatter(2 * len(SCATTER))
        return self._best()

    def _ran_away(self, x: Array) -> bool:
        far = np.abs(x) > RUNAWAY * np.maximum(np.maximum(self.space.scale, np.abs(self.space.start)), 1)
        return bool((far & np.isinf(np.where(x > 0, self.space.upper, self.space.lower))).any())

    def _gain(self, steps: int) -> dict[str, Any]:
        """η(S) = (1 + S / (2(n + 1))) / (1 + S), for a mean of S accepted surrogate steps per iteration."""
        mean = steps / max(self.iterations, 1)
        gain = (1 + mean / (2 * (self.space.n + 1))) / (1 + mean)
        return {"surrogate_steps": steps, "surrogate_gain": gain}

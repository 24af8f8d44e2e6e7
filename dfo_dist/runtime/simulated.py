"""An executor on a simulated clock, so that the real driver can be measured with 1,000 workers on a laptop."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.runtime.executors import worker
from dfo_dist.runtime.executors.base import Evaluation, Event, Executor, Fit, Fitted, Needs, Solved, timed
from dfo_dist.runtime.executors.worker import Objective, Outcome, Rank, Report
from dfo_dist.surrogates import TrainingJob

Charge = float | Literal["measured"]


class SimulatedExecutor(Executor):
    """Calls the objective at once, in this process, and delivers the result when the simulated clock says.

    Parameters
    ----------
    workers
        The size of the cluster. By default it is the run's `workers`, or else 1.
    duration
        Seconds for an evaluation, or a function of x that gives them.
    training, solver
        Seconds for each training job and each step of the solver, or "measured" for the time that they really take.
    overlap
        Whether evaluations can start while a training job runs.
    losses
        Increasing times at which a random node dies. They may be endless.
    node_size, recovery
        The workers on a node, and the seconds until a lost node is replaced.
    """

    def __init__(
        self,
        workers: int | None = None,
        duration: float | Callable[[Array], float] = 1.0,
        *,
        training: Charge = 0.0,
        solver: Charge = 0.0,
        overlap: bool = True,
        losses: Iterable[float] = (),
        node_size: int = 8,
        recovery: float = 0.0,
        seed: int = 0,
    ) -> None:
        self._workers, self._duration, self._training, self._solver = workers, duration, training, solver
        self._overlap, self._losses, self._node_size, self._recovery = overlap, losses, node_size, recovery
        self._seed = seed

    def start(self, objective: Objective, needs: Needs) -> None:
        self._objective, self._size = objective, int(self._workers or needs.workers or 1)
        self._now = self._blocked_until = 0.0
        self._agenda: list[tuple[float, int, Event | Callable[[], None]]] = []
        self._tickets = itertools.count()
        self._free = list(range(self._size))  # a heap
        self._down: set[int] = set()
        self._running: dict[Evaluation, int] = {}
        self._memory: dict[str, Any] = {}
        self._rng = np.random.default_rng(self._seed)
        self._coming_losses = iter(self._losses)
        self._schedule_loss()
        self.interrupted = False

    def now(self) -> float:
        return self._now

    def skip(self, seconds: float) -> None:
        self._now += seconds

    def capacity(self) -> int:
        return self._size - len(self._down)

    def submit(self, evaluation: Evaluation, best: Rank) -> None:
        seconds = self._duration(evaluation.x) if callable(self._duration) else self._duration
        report, limit = worker.call(self._objective, evaluation.x), self._objective.timeout
        if limit is not None and seconds >= limit:
            report, seconds = worker.timed_out(limit), limit
        self._running[evaluation] = slot = heapq.heappop(self._free)
        report.worker, report.seconds = f"node{slot // self._node_size}:{slot}", seconds
        evaluation.report, evaluation.started = report, max(self._now, self._blocked_until)
        self._schedule(evaluation.started + seconds, evaluation)

    def train(self, job: TrainingJob) -> None:
        trained = worker.train(job, self._memory, "cpu")
        end = self._now + (trained.seconds if self._training == "measured" else self._training)
        self._blocked_until = 0.0 if self._overlap else end
        self._schedule(end, Fitted(trained, Fit(self._now, end, "cpu")))

    def solve(self, step: Callable[[], Any]) -> None:
        solved = timed(step) if self._solver == "measured" else Solved(step(), self._solver)
        self._schedule(self._now + solved.seconds, solved)

    def wait(self, until: float) -> Iterator[Event]:
        self._now = max(self._now, min(until, self._agenda[0][0] if self._agenda else math.inf))
        while self._agenda and self._agenda[0][0] <= self._now:
            event = heapq.heappop(self._agenda)[2]
            if callable(event):
                event()
            elif not isinstance(event, Evaluation):
                yield event
            elif event in self._running:
                yield self._release(event)

    def cancel(self) -> list[Evaluation]:
        return [self._release(_cut_short(evaluation, Outcome.CANCELLED)) for evaluation in list(self._running)]

    def _schedule(self, time: float, event: Event | Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (time, next(self._tickets), event))

    def _release(self, evaluation: Evaluation) -> Evaluation:
        slot = self._running.pop(evaluation)
        if slot not in self._down:
            heapq.heappush(self._free, slot)
        evaluation.started, evaluation.finished = min(evaluation.started, self._now), self._now
        return evaluation

    def _schedule_loss(self) -> None:
        for time in itertools.islice(self._coming_losses, 1):
            self._schedule(time, self._lose_node)

    def _lose_node(self) -> None:
        first = int(self._rng.integers(math.ceil(self._size / self._node_size))) * self._node_size
        slots = set(range(first, min(first + self._node_size, self._size))) - self._down
        self._down |= slots
        self._free = sorted(set(self._free) - slots)
        for evaluation, slot in self._running.items():
            if slot in slots:
                self._schedule(self._now, _cut_short(evaluation, Outcome.LOST))
        self._schedule(self._now + self._recovery, lambda: self._replace_node(slots))
        self._schedule_loss()

    def _replace_node(self, slots: set[int]) -> None:
        self._down -= slots
        self._free = sorted({*self._free, *slots})


def _cut_short(evaluation: Evaluation, outcome: Outcome) -> Evaluation:
    evaluation.report = Report(outcome, worker=evaluation.report.worker)
    return evaluation

"""What the driver needs from a place that runs evaluations, and the clock and events that real ones share."""

import contextlib
import math
import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dfo_dist.problem import Array
from dfo_dist.problem.samples import Purpose
from dfo_dist.runtime.executors.worker import Objective, Outcome, Rank, Report, Trained
from dfo_dist.surrogates import TrainingJob

TICK = 0.2  # seconds between looks at the clock and the cluster when nothing happens
OVERTIME = 0.25  # seconds past `timeout` in which an objective may still end its program and report its stderr


class Needs(NamedTuple):
    """What a run asks of its executor."""

    workers: int | None
    max_evals: float | None
    synchronous: bool
    address: str | None
    resources: dict[str, float]  # of one evaluation


@dataclass(slots=True, eq=False)
class Evaluation:
    """One call of the objective. Its times are seconds on the run's clock."""

    x: Array
    purpose: Purpose
    round: int
    order: int = 0  # in which points were proposed
    submitted: float = math.nan
    started: float = math.nan
    finished: float = math.nan
    report: Report = field(init=False)

    @property
    def output(self) -> Array | None:
        """As `Optimizer` takes it."""
        return self.report.output if self.report.outcome is Outcome.OK else None

    def repeated(self) -> "Evaluation":
        return Evaluation(self.x, self.purpose, self.round, self.order)


class Fit(NamedTuple):
    """When and where one training job ran."""

    started: float
    finished: float
    device: str


@dataclass(frozen=True)
class Solved:
    """The solver has taken a step."""

    plan: Any
    seconds: float


@dataclass(frozen=True)
class Fitted:
    """A training job has ended."""

    trained: Trained
    fit: Fit


Event = Evaluation | Solved | Fitted


class Executor(ABC):
    """Evaluations, training jobs and the solver's steps are started here, and come back from `wait` as events."""

    jitter = 0.0  # seconds by which evaluations of equal length may arrive apart
    patience = 0.0  # seconds that the end of a run waits for evaluations that are still out
    serial = False  # whether it does one thing at a time, so that only synchronous rounds make sense
    trainer = "on the CPU, in the driver"
    plans = False  # whether its trainer is a process of its own, which can be consulted
    interrupted = False

    @abstractmethod
    def start(self, objective: Objective, needs: Needs) -> None:
        """Check the objective and set the clock to zero. Nothing slow happens yet."""

    def launch(self) -> None:  # noqa: B027
        """Bring up the workers."""

    @abstractmethod
    def now(self) -> float:
        """Seconds on the run's clock."""

    @abstractmethod
    def skip(self, seconds: float) -> None:
        """Move the clock on, past what a resumed run took before."""

    @abstractmethod
    def capacity(self) -> int:
        """How many evaluations can run at once now."""

    def request(self, count: int) -> None:  # noqa: B027
        """Say how many evaluations at once would be of use."""

    @abstractmethod
    def submit(self, evaluation: Evaluation, best: Rank) -> None:
        """Start an evaluation. Its files are wanted if it fails or is lower than `best`."""

    @abstractmethod
    def train(self, job: TrainingJob) -> None:
        """Start the one training job."""

    def consult(self, job: TrainingJob) -> Fitted | None:
        """From within a step of the solver, run a job on the trainer and wait for it. None if no trainer is ready."""
        return None

    @abstractmethod
    def solve(self, step: Callable[[], Any]) -> None:
        """Start the one step of the solver."""

    @abstractmethod
    def wait(self, until: float) -> Iterator[Event]:
        """All that has happened, waiting for something at most until the clock reads `until`."""

    def interrupt(self) -> None:
        """Called by a signal handler."""
        self.interrupted = True

    @abstractmethod
    def cancel(self) -> list[Evaluation]:
        """End every evaluation that is out, and return those that had begun."""

    def close(self) -> None:  # noqa: B027
        """Release everything."""


class RealExecutor(Executor):
    """The solver has a thread of its own, so results are recorded and workers are served while it works."""

    patience = 1.0

    def start(self, objective: Objective, needs: Needs) -> None:
        self._objective, self._needs = objective, needs
        self._origin = time.monotonic()
        self._ready: queue.SimpleQueue[Callable[[], Event | None]] = queue.SimpleQueue()
        self._cleanup = contextlib.ExitStack()
        self._solver = self._cleanup.enter_context(ThreadPoolExecutor(1, "dfo-dist-solver"))

    def now(self) -> float:
        return time.monotonic() - self._origin

    def skip(self, seconds: float) -> None:
        self._origin -= seconds

    def solve(self, step: Callable[[], Any]) -> None:
        self._when_done(self._solver.submit(timed, step), Future.result)

    def wait(self, until: float) -> Iterator[Event]:
        try:
            first = self._ready.get(timeout=min(max(until - self.now(), 0), TICK))
        except queue.Empty:
            return
        for index in range(1 + self._ready.qsize()):
            if (event := (self._ready.get() if index else first)()) is not None:
                yield event

    def interrupt(self) -> None:
        super().interrupt()
        self._wake()

    def close(self) -> None:
        self._cleanup.close()

    def _wake(self) -> None:
        self._ready.put(lambda: None)

    def _when_done(self, future: Future[Any], then: Callable[[Future[Any]], Event | None]) -> None:
        """`then` runs inside `wait`, on the driver's thread."""
        future.add_done_callback(lambda done: self._ready.put(lambda: then(done)))

    def _landed(self, evaluation: Evaluation, report: Report) -> Evaluation:
        evaluation.report = report
        evaluation.started, evaluation.finished = self._interval(evaluation.submitted, report.started, report.seconds)
        return evaluation

    def _fitted(self, submitted: float, trained: Trained) -> Fitted:
        return Fitted(trained, Fit(*self._interval(submitted, trained.started, trained.seconds), trained.device))

    def _interval(self, submitted: float, started: float | None, seconds: float | None) -> tuple[float, float]:
        """Another machine's clock may be off, so its times are held between what this one saw."""
        now = self.now()
        start = submitted if started is None else now - (time.time() - started)
        start = max(min(start, now - (seconds or 0)), submitted)
        return start, min(start + (math.inf if seconds is None else seconds), now)


def timed(step: Callable[[], Any]) -> Solved:
    begun = time.monotonic()
    return Solved(step(), time.monotonic() - begun)

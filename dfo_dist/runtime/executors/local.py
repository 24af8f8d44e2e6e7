"""Executors without Ray: this thread, or a `concurrent.futures.Executor`."""

import contextlib
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent import futures
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dfo_dist.methods.threads import Effort, objective_runs, solver_threads
from dfo_dist.problem import Array
from dfo_dist.runtime.executors import worker
from dfo_dist.runtime.executors.base import OVERTIME, Evaluation, Event, Needs, RealExecutor, timed
from dfo_dist.runtime.executors.shipping import Parcel
from dfo_dist.runtime.executors.worker import Objective, Outcome, Rank, Report, Trained
from dfo_dist.runtime.programs import named_cpus, surroundings
from dfo_dist.runtime.programs.watchdog import Guard, Watchdog, kill_marked
from dfo_dist.surrogates import TrainingJob


class _Overdue(BaseException):
    """Raised inside an objective that has run out of time. `except Exception` does not catch it."""


@dataclass(frozen=True)
class _Shared:
    """What is the same for every evaluation of a run."""

    guard: Guard
    cpus: int
    effort: Effort = field(default_factory=Effort)


class LocalExecutor(RealExecutor):
    """Objectives on this machine share one watchdog, which lasts as long as the run."""

    def launch(self) -> None:
        self._memory: dict[str, Any] = {}
        watchdog = Watchdog()
        self._shared = _Shared(watchdog.guard, named_cpus(self._needs.resources))
        self._cleanup.callback(watchdog.dismiss)
        self._cleanup.callback(self.cancel)

    def _train(self, job: TrainingJob) -> Trained:
        with solver_threads(0):  # one, as on Ray: the evaluations have the CPUs now
            return worker.train(job, self._memory, "cpu")


class InlineExecutor(LocalExecutor):
    """Does everything on the caller's thread, one thing at a time, where a debugger can follow."""

    serial = True

    def __init__(self) -> None:
        self._queue: deque[tuple[Evaluation, Rank]] = deque()
        self._calling = False

    def capacity(self) -> int:
        return 1

    def submit(self, evaluation: Evaluation, best: Rank) -> None:
        self._queue.append((evaluation, best))

    def train(self, job: TrainingJob) -> None:
        fitted = self._fitted(self.now(), self._train(job))
        self._ready.put(lambda: fitted)

    def solve(self, step: Callable[[], Any]) -> None:
        solved = timed(step)
        self._ready.put(lambda: solved)

    def wait(self, until: float) -> Iterator[Event]:
        if self._ready.empty() and self._queue:
            yield self._evaluate(*self._queue.popleft())
        else:
            yield from super().wait(until)

    def interrupt(self) -> None:
        super().interrupt()
        if self._calling:
            self._calling = False
            raise KeyboardInterrupt

    def cancel(self) -> list[Evaluation]:
        self._queue.clear()
        return []

    def _evaluate(self, evaluation: Evaluation, best: Rank) -> Evaluation:
        try:
            self._calling = True
            report = _evaluate(self._objective, evaluation.x, best, self._shared)
            self._calling = False
        except KeyboardInterrupt:
            self._calling, self.interrupted = False, True
            self._shared.guard.kill()
            report = Report(Outcome.CANCELLED, worker=worker.name())
        return self._landed(evaluation, report)


class FuturesExecutor(LocalExecutor):
    """Evaluates on the user's pool, which it leaves open, and trains on a thread."""

    jitter = 0.005
    trainer = "on the CPU, in a thread of the driver"

    def __init__(self, pool: futures.Executor) -> None:
        self._pool = pool
        self._running: dict[futures.Future[Report], Evaluation] = {}
        self._abandoned = False  # whether a call was given up, whose processes may still run

    def start(self, objective: Objective, needs: Needs) -> None:
        super().start(objective, needs)
        self._parcel = Parcel(objective)
        if isinstance(self._pool, futures.ProcessPoolExecutor):
            self._parcel.pack()

    def launch(self) -> None:
        super().launch()
        self._trainer = futures.ThreadPoolExecutor(1, "dfo-dist-trainer")
        self._cleanup.callback(self._trainer.shutdown, wait=False)
        if isinstance(self._pool, futures.ProcessPoolExecutor):
            self._pool.submit(int)  # a pool that forks does so now, before the solver and the trainer have threads

    def capacity(self) -> int:
        return int(self._needs.workers or getattr(self._pool, "_max_workers", None) or os.cpu_count() or 1)

    def submit(self, evaluation: Evaluation, best: Rank) -> None:
        future = self._pool.submit(_evaluate_parcel, self._parcel, evaluation.x, best, self._shared)
        self._running[future] = evaluation
        self._when_done(future, self._finished)

    def train(self, job: TrainingJob) -> None:
        fitted = partial(self._fitted, self.now())
        self._when_done(self._trainer.submit(self._train, job), lambda done: fitted(done.result()))

    def cancel(self) -> list[Evaluation]:
        begun = []
        for future, evaluation in self._running.items():
            if not future.cancel():
                whole = future.done() and future.exception() is None
                begun.append(self._landed(evaluation, future.result() if whole else Report(Outcome.CANCELLED)))
        self._running.clear()
        if begun or self._abandoned:
            self._abandoned = False
            self._shared.guard.kill()
        return begun

    def _finished(self, future: futures.Future[Report]) -> Evaluation | None:
        if future not in self._running:
            return None
        if isinstance(future.exception(), KeyboardInterrupt):
            self.interrupted = True
            return None
        report = future.result()  # raises if the pool is broken, or the objective cannot be loaded
        self._abandoned |= report.outcome is Outcome.TIMEOUT
        return self._landed(self._running.pop(future), report)


def _evaluate_parcel(parcel: Parcel, x: Array, best: Rank, shared: _Shared) -> Report:
    return _evaluate(parcel.open(), x, best, shared)


def _evaluate(objective: Objective, x: Array, best: Rank, shared: _Shared) -> Report:
    """The process is not ours to kill, so at `timeout` the call is interrupted, or off the main thread given up."""
    guard, alone = shared.guard, threading.active_count() == 1

    def call() -> Report:
        with surroundings(guard, shared.cpus, whole_process=alone), objective_runs(shared.effort):
            return worker.evaluate(objective, x, best, guard)

    if objective.timeout is None:
        return call()
    started, limit = time.time(), objective.timeout + OVERTIME
    main = threading.current_thread() is threading.main_thread()
    with contextlib.suppress(_Overdue):
        return (_interrupted_after if main else _given_up_after)(limit, call, guard)
    report = worker.timed_out(objective.timeout)
    report.worker, report.started = worker.name(), started
    return report


def _interrupted_after(seconds: float, call: Callable[[], Report], guard: Guard) -> Report:
    calling, mark = True, guard.mark

    def on_alarm(*_: Any) -> None:
        if calling:
            raise _Overdue

    def expire() -> None:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)
        kill_marked(mark)  # a call that waits for its program in C code returns only now

    earlier, timer = signal.signal(signal.SIGALRM, on_alarm), threading.Timer(seconds, expire)
    try:
        timer.start()
        return call()
    finally:
        calling = False
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGALRM, earlier)


def _given_up_after(seconds: float, call: Callable[[], Report], guard: Guard) -> Report:
    reports: list[Report] = []
    thread = threading.Thread(target=lambda: reports.append(call()), daemon=True)
    thread.start()
    thread.join(seconds)
    if not reports:
        kill_marked(guard.mark_of(thread.native_id or 0))
        raise _Overdue
    return reports[0]

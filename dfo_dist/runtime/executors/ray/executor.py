"""Each evaluation as one Ray task, which Ray never runs again by itself."""

import math
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from ray import exceptions

from dfo_dist.runtime.executors import worker
from dfo_dist.runtime.executors.base import OVERTIME, TICK, Evaluation, Event, Fitted, Needs, RealExecutor
from dfo_dist.runtime.executors.ray import remote
from dfo_dist.runtime.executors.ray.cluster import Cluster, task_options
from dfo_dist.runtime.executors.ray.remote import Assignment, Begun
from dfo_dist.runtime.executors.ray.trainer import RayTrainer
from dfo_dist.runtime.executors.shipping import Parcel, Unloadable
from dfo_dist.runtime.executors.worker import Objective, Outcome, Rank, Report
from dfo_dist.runtime.ray_start import connected
from dfo_dist.surrogates import TrainingJob

WARMING_STALL = 5.0  # seconds without a new worker, after which the run begins with those it has
WARMING_LIMIT = 20.0  # seconds in all
TRAINER_DELAY = 0.1  # seconds after the first batch went out: by then no warm worker that it needs is free to take
LOOK, QUICK_LOOK = 0.1, 0.005  # seconds between looks at the tasks: usually, and while a job waits for one to begin
BRIEF = 0.02  # seconds: announcing a task's start doubles Ray's cost, which matters for evaluations this short
_LOSSES = (exceptions.NodeDiedError, exceptions.ObjectLostError, exceptions.LocalRayletDiedError)


@dataclass
class _Task:
    source: Any  # a stream of a Begun and a Report, or a reference to the Report alone
    begun: Begun | None = None
    deadline: float = math.inf

    @property
    def announces(self) -> bool:
        return not isinstance(self.source, ray.ObjectRef)

    def references(self, ended: bool) -> Iterator[Any]:
        """What has come, without waiting."""
        if not self.announces:
            yield from [self.source] if ended else ray.wait([self.source], timeout=0)[0]
        else:
            while (ended or self.source.next_ready()) and (reference := next(self.source, None)) is not None:
                yield reference


class RayExecutor(RealExecutor):
    jitter, plans = 0.05, True

    def start(self, objective: Objective, needs: Needs) -> None:
        super().start(objective, needs)
        self._parcel = Parcel(objective)
        self._parcel.pack()
        self._need = needs.resources
        self._tasks: dict[Evaluation, _Task] = {}
        self._brief = False  # whether the last evaluation was
        self._job: TrainingJob | None = None
        self._trainer_due, self._next_look = math.inf, 0.0

    def launch(self) -> None:
        needs, need = self._needs, self._need
        embedded = self._cleanup.enter_context(connected(needs.address, needs.workers, need))
        self._cluster = Cluster(need, embedded)
        self._cleanup.callback(self._cluster.close)
        self._unlimited = int(needs.workers or max(ray.cluster_resources().get("CPU", 0), 1))
        reserved = need["GPU"] * (needs.workers or math.inf) if "GPU" in need else 0
        self._trainer = RayTrainer(self._cluster, reserved, not needs.synchronous, self._wake)
        self._cleanup.callback(self._trainer.close)
        self._cleanup.callback(self.cancel)
        if not embedded:
            self._parcel.add_sources()
        self._assignment = ray.put(Assignment(self._parcel, os.getcwd(), need))
        shape = task_options(need)
        self._announcing: Any = ray.remote(**shape)(remote.announce_and_evaluate)
        self._silent: Any = ray.remote(**shape)(remote.evaluate)
        self._warm_up(ray.remote(**shape)(remote.warm))

    @property
    def trainer(self) -> str:  # type: ignore[override]
        return str(self._trainer)

    def capacity(self) -> int:
        return self._cluster.capacity if self._cluster.capacity < sys.maxsize else self._unlimited

    def request(self, count: int) -> None:
        self._cluster.request(count)

    def submit(self, evaluation: Evaluation, best: Rank) -> None:
        function = self._silent if self._brief and self._objective.timeout is None else self._announcing
        task = self._tasks[evaluation] = _Task(function.remote(self._assignment, evaluation.x.tobytes(), best))
        end = task.source.completed() if task.announces else task.source
        self._when_done(end.future(), lambda done: self._finished(evaluation, done))
        self._trainer_due = min(self._trainer_due, self.now() + TRAINER_DELAY)

    def train(self, job: TrainingJob) -> None:
        self._job, self._job_sent, self._next_look = job, self.now(), 0.0
        self._trainer_due = min(self._trainer_due, self._job_sent + TRAINER_DELAY)

    def consult(self, job: TrainingJob) -> Fitted | None:
        sent, trained = self.now(), self._trainer.consult(job)
        return None if trained is None else self._fitted(sent, trained)

    def wait(self, until: float) -> Iterator[Event]:
        self._hand_over_job()
        yield from super().wait(min(until, self._next_look))
        self._cluster.refresh()
        if self.now() >= self._next_look:
            yield from self._look_at_tasks()
            self._next_look = self.now() + (LOOK if self._job is None else QUICK_LOOK)
        if self.now() >= self._trainer_due and (trained := self._trainer.poll()) is not None:
            yield self._fitted(self._job_sent, trained)

    def cancel(self) -> list[Evaluation]:
        ended = {self._end(e, Report(Outcome.CANCELLED)): task for e, task in list(self._tasks.items())}
        return [evaluation for evaluation, task in ended.items() if task.begun or not task.announces]

    def _warm_up(self, warm: Any) -> None:
        """Start the workers and load the objective on them, so that the first batch starts as one."""
        free = self._cluster.slots(ray.available_resources())
        count = min(free, self.capacity(), self._needs.workers or math.inf, self._needs.max_evals or math.inf)
        seen: set[str] = set()
        wave: list[Any] = []
        begun = last_new = time.monotonic()
        while len(seen) < count and not self.interrupted:
            if time.monotonic() > min(last_new + WARMING_STALL, begun + WARMING_LIMIT):
                break
            wave += [warm.remote(self._assignment) for _ in range(int(count) - len(wave))]
            done, wave = ray.wait(wave, num_returns=len(wave), timeout=TICK)
            for reference in done:
                try:
                    name = ray.get(reference)
                except exceptions.RayError as error:
                    _raise_if_unloadable(error)
                else:
                    last_new = last_new if name in seen else time.monotonic()
                    seen.add(name)
        ray.wait(wave, num_returns=len(wave), timeout=TICK)

    def _hand_over_job(self) -> None:
        """Evaluations go first: a job is held until one of them runs, so that it never competes with their start."""
        under_way = not self._tasks or any(task.begun or not task.announces for task in self._tasks.values())
        if self._job is not None and (under_way or self.now() >= self._job_sent + LOOK):
            self._trainer.train(self._job)
            self._job = None

    def _finished(self, evaluation: Evaluation, done: Future[Any]) -> Evaluation | None:
        task = self._tasks.pop(evaluation, None)
        if task is None:
            return None
        report = None if task.announces or done.exception() else done.result()
        report = report or self._read(task, ended=True) or Report(Outcome.FAILED, "The worker gave no result.")
        self._brief = report.seconds is not None and report.seconds < BRIEF
        if report.outcome is Outcome.OK:
            self._trainer.evaluation_seconds = report.seconds or 0.0
        return self._landed(evaluation, _signed(report, task.begun))

    def _look_at_tasks(self) -> Iterator[Evaluation]:
        """Note which have begun, since Ray drops what was unread when a task dies, and end those that are overdue.

        The limit runs from when a task is seen to have begun, so no queue and no other clock counts against it.
        """
        limit = self._objective.timeout or math.inf
        for evaluation, task in list(self._tasks.items()):
            if task.begun is not None:
                if self.now() >= task.deadline:
                    yield self._end(evaluation, worker.timed_out(limit))
            elif task.announces and (report := self._read(task, ended=False)) is not None:
                del self._tasks[evaluation]
                yield self._landed(evaluation, _signed(report, task.begun))
            else:
                task.deadline = self.now() + limit + OVERTIME

    def _end(self, evaluation: Evaluation, otherwise: Report) -> Evaluation:
        """Kill the task's worker, whose watchdog kills the rest, unless the result has just come."""
        task = self._tasks.pop(evaluation)
        report = self._read(task, ended=False)
        if report is None:
            ray.cancel(task.source, force=True)
        return self._landed(evaluation, _signed(report or otherwise, task.begun))

    def _read(self, task: _Task, ended: bool) -> Report | None:
        try:
            for reference in task.references(ended):
                item = ray.get(reference)
                if isinstance(item, Report):
                    return item
                task.begun = item
        except exceptions.RayError as error:
            return self._explain(error, task.begun)
        return None

    def _explain(self, error: exceptions.RayError, begun: Begun | None) -> Report:
        _raise_if_unloadable(error)
        if isinstance(error, exceptions.TaskCancelledError):  # which is how Ray reports a KeyboardInterrupt
            self.interrupted = True
            return Report(Outcome.CANCELLED)
        if isinstance(error, _LOSSES) or (begun is not None and not self._cluster.is_alive(begun.node)):
            self._cluster.refresh(now=True)
            return Report(Outcome.LOST, "Its node was lost.")
        if isinstance(error, exceptions.OutOfMemoryError):  # Ray's victim is the newest task, and not the largest
            return Report(
                Outcome.LOST, "Ray ended it because its node was short of memory. `resources` can reserve some."
            )
        if isinstance(error, exceptions.WorkerCrashedError):
            return Report(Outcome.FAILED, "The worker died: a segmentation fault, a call of exit, or a kill.")
        return Report(Outcome.FAILED, str(error)[: worker.ERROR_LENGTH])


def _signed(report: Report, begun: Begun | None) -> Report:
    if report.worker is None and begun is not None:
        report.worker, report.started = begun.worker, begun.started
    return report


def _raise_if_unloadable(error: exceptions.RayError) -> None:
    if isinstance(cause := getattr(error, "cause", None), Unloadable):
        raise cause from None

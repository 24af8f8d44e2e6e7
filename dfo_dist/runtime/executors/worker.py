"""What runs where the work is done: a call of the objective, or a training job. It imports little, to start fast."""

import contextlib
import math
import os
import socket
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.space import Space
from dfo_dist.runtime.programs import EvaluationFailed, KeptFile, Scope, current, plain_text
from dfo_dist.runtime.programs.watchdog import Guard
from dfo_dist.surrogates import TrainingJob

ERROR_LENGTH = 4000  # characters kept from the end of a traceback or of stderr


class Outcome(StrEnum):
    """How an evaluation ended. `LOST` and `CANCELLED` say nothing about the point."""

    OK = "ok"
    FAILED = "failed"
    TIMEOUT = "timeout"
    LOST = "lost"
    CANCELLED = "cancelled"


UNINFORMATIVE = (Outcome.LOST, Outcome.CANCELLED)
Rank = tuple[float, float]  # an evaluation's violation of the limits, and then its value: less is better
WORST: Rank = math.inf, math.inf


class Reading(NamedTuple):
    """All that a simulation said."""

    outputs: Array
    tables: bytes | None  # those that the outputs were read from, whole
    sizes: tuple[int, ...] | None = None  # of the named outputs, where only an evaluation can tell


class Described(ABC):
    """An objective that knows its own variables and goal, so that a run can record what it said before any weights."""

    space: Space
    goal: Goal
    prior: tuple[Array, Array] | None

    @abstractmethod
    def simulate(self, x: Array) -> Reading:
        """At exactly `x`."""

    @abstractmethod
    def reread(self, tables: bytes, sizes: tuple[int, ...]) -> Array:
        """The outputs, of these sizes, that an earlier reading's tables hold, and NaN for the others."""


class Objective(NamedTuple):
    """The user's function, with what every call of it needs."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    goal: Goal
    timeout: float | None = None


@dataclass(slots=True)
class Report:
    """A worker's account of one call."""

    outcome: Outcome
    error: str | None = None
    output: Array | None = None
    value: float = math.nan  # by the goal
    tables: bytes | None = None
    worker: str | None = None
    started: float | None = None  # by the worker's time.time
    seconds: float | None = None
    files: dict[str, KeptFile] = field(default_factory=dict)
    violation: float = 0.0
    sizes: tuple[int, ...] | None = None

    @property
    def rank(self) -> Rank:
        """NaN for a failure."""
        return self.violation + 0 * self.value, self.value


@dataclass(frozen=True)
class Trained:
    """A trainer's account of one job."""

    model: Any  # None if the job failed
    device: str
    seconds: float
    started: float | None = None  # by the trainer's time.time
    error: str | None = None


def name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def timed_out(timeout: float | None, detail: str | None = None) -> Report:
    return Report(Outcome.TIMEOUT, "\n".join(filter(None, [f"The evaluation ran past timeout={timeout} s.", detail])))


def call(objective: Objective, x: Array) -> Report:
    """Call the objective on a copy of `x` and copy what it returns."""
    try:
        returned = objective.function(x.copy(), *objective.args, **objective.kwargs)
        returned, tables, sizes = returned if isinstance(returned, Reading) else (returned, None, None)
        if returned is None or np.iscomplexobj(returned):
            raise EvaluationFailed(f"The objective returned {returned!r}; it must return real numbers.")
        output = np.array(returned, dtype=float)
    except EvaluationFailed as failure:
        return Report(Outcome.FAILED, _tail(str(failure)))
    except (Exception, SystemExit) as error:
        frames = error.__traceback__ and error.__traceback__.tb_next  # the user's, without this one
        return Report(Outcome.FAILED, _tail("".join(traceback.format_exception(type(error), error, frames))))
    if sizes is None:
        return judge(output, x, objective.goal, tables)
    try:
        report = judge(output, x, objective.goal.sized(sizes), tables)
    except ValueError as error:
        return Report(Outcome.FAILED, str(error))
    return replace(report, sizes=sizes, output=output if report.outcome is Outcome.OK else None)


def judge(output: Array, x: Array, goal: Goal, tables: bytes | None = None) -> Report:
    value, violation, _ = goal.judge(x, output.ravel())
    if math.isnan(value):
        return Report(Outcome.FAILED, f"The objective returned {np.array2string(output, threshold=20)}.", output)
    return Report(Outcome.OK, None, output, value, tables, violation=violation)


def evaluate(objective: Objective, x: Array, best: Rank, guard: Guard) -> Report:
    """A timed `call`, with the files of its workspace if it failed or was lower than `best`."""
    started, begun, limit = time.time(), time.monotonic(), objective.timeout
    scope = Scope(guard, None if limit is None else begun + limit)
    token = current.set(scope)
    try:
        report = call(objective, x)
        seconds = time.monotonic() - begun
        if limit is not None and seconds >= limit:
            report = timed_out(limit, report.error)
        if not report.rank >= best:
            with contextlib.suppress(OSError):  # unreadable files must not cost the result
                report.files = scope.files()
    finally:
        current.reset(token)
        scope.clear()
    report.worker, report.started, report.seconds = name(), started, seconds
    return report


def train(job: TrainingJob, memory: dict[str, Any], device: str) -> Trained:
    """Run the job. If it fails, out of device memory for example, all that was kept between jobs is dropped.

    The modules that a job names in `imports` are loaded before its clock starts: that is the trainer's start-up.
    """
    for module in getattr(job, "imports", ()):
        import_module(module)
    started, begun = time.time(), time.monotonic()
    try:
        model, error = job.run(memory, device), None
    except Exception:
        model, error = None, _tail(traceback.format_exc())
        memory.clear()
    return Trained(model, device, time.monotonic() - begun, started, error)


def _tail(text: str) -> str:
    """The end of `text`, as plain and valid Unicode: file names and stderr may hold stray bytes."""
    return plain_text(text).strip()[-ERROR_LENGTH:].encode(errors="backslashreplace").decode()

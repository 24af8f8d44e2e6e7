"""The code of Ray's tasks and of its trainer actor. It imports little, so that a new worker is soon of use."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
import ray
from threadpoolctl import threadpool_limits

from dfo_dist.runtime.executors import worker
from dfo_dist.runtime.executors.shipping import Parcel
from dfo_dist.runtime.executors.worker import Rank
from dfo_dist.runtime.programs import surroundings
from dfo_dist.runtime.programs.spawning import changed_environment
from dfo_dist.runtime.programs.watchdog import own_guard
from dfo_dist.surrogates import TrainingJob

WARMING = 0.05  # seconds for which a warming task holds its worker, so that the others of its wave need other workers


@dataclass(frozen=True)
class Assignment:
    """What is the same for every evaluation of a run."""

    parcel: Parcel
    folder: str  # the driver's working directory
    need: dict[str, float]


@dataclass(frozen=True)
class Begun:
    """Sent before the objective is called, so that it is known even if the worker then dies."""

    worker: str
    node: str
    started: float


def announce_and_evaluate(assignment: Assignment, x: bytes, best: Rank) -> Iterator[Begun | worker.Report]:
    with _surroundings(assignment):
        objective = assignment.parcel.open()
        yield Begun(worker.name(), ray.get_runtime_context().get_node_id(), time.time())
        report = worker.evaluate(objective, np.frombuffer(x), best, own_guard())
    yield report


def evaluate(assignment: Assignment, x: bytes, best: Rank) -> Begun | worker.Report:
    return list(announce_and_evaluate(assignment, x, best))[-1]


def warm(assignment: Assignment) -> str:
    with _surroundings(assignment):
        assignment.parcel.open()
    time.sleep(WARMING)
    return worker.name()


@contextlib.contextmanager
def _surroundings(assignment: Assignment) -> Iterator[None]:
    """The driver's folder if this node has it, as many threads as CPUs, and no GPU that was not asked for."""
    with contextlib.ExitStack() as undo:
        with contextlib.suppress(OSError):
            undo.enter_context(contextlib.chdir(assignment.folder))
        if (cpus := math.ceil(assignment.need.get("CPU", 0))) > 1:
            undo.enter_context(threadpool_limits(cpus))
        if "GPU" not in assignment.need:
            undo.enter_context(changed_environment({"CUDA_VISIBLE_DEVICES": ""}))
        undo.enter_context(surroundings(own_guard(), cpus, whole_process=True))
        yield


class Trainer:
    """Keeps the jobs' memory, on the GPU if it was given one that PyTorch can use."""

    def __init__(self) -> None:
        import_module("dfo_dist.methods.solver")  # now, while the first batch runs, and not with the first job
        self._memory: dict[str, Any] = {}
        self._device = "cuda" if ray.get_gpu_ids() and import_module("torch").cuda.is_available() else "cpu"

    def describe(self) -> tuple[str, str]:
        """The device, and where it is in words."""
        return self._device, f"on the {'GPU' if self._device == 'cuda' else 'CPU'}, in a Ray actor at {worker.name()}"

    def train(self, job: TrainingJob) -> worker.Trained:
        first = worker.train(job, self._memory, self._device)
        if first.error is None or self._device == "cpu":
            return first
        import_module("torch").cuda.empty_cache()  # most likely the GPU ran out of memory
        second = worker.train(job, self._memory, "cpu")
        return replace(second, started=first.started, seconds=first.seconds + second.seconds)

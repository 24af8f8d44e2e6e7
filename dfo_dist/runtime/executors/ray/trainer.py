"""The one trainer actor: starting it, holding a GPU only while that pays, and replacing it when it dies."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dfo_dist.runtime import log
from dfo_dist.runtime.executors.base import TICK
from dfo_dist.runtime.executors.ray.cluster import Cluster
from dfo_dist.runtime.executors.ray.remote import Trainer
from dfo_dist.runtime.executors.worker import Trained
from dfo_dist.surrogates import TrainingJob

GPU_PATIENCE = 60.0  # seconds for an actor to start on a GPU that looked free
GPU_IDLE = 300.0  # seconds without a job for it, after which a GPU is given back: about what a new node takes to come
GPU_DEATHS = 3  # after so many, training stays on the CPU
SLOW_FIT = 1.0  # seconds on the CPU. Launching its kernels takes a GPU up to 0.4 s, so it gains little on less.
HIDDEN_FIT = 0.5  # of an evaluation's time: a shorter fit is over before its model is needed
ATTEMPTS = 2  # at one job: the actor may have died while idle, or the job may be what kills it


class _Actor:
    def __init__(self, gpu: bool) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        placement = {"num_gpus": 1} if gpu else {"scheduling_strategy": here}  # the driver's node does not come and go
        kind: Any = ray.remote(Trainer)
        self.handle = kind.options(num_cpus=0, max_restarts=0, **placement).remote()
        self.gpu, self.born = gpu, time.monotonic()
        self.description: Future[tuple[str, str]] = self.handle.describe.remote().future()

    @property
    def started(self) -> bool:
        return self.description.done() and self.description.exception() is None

    @property
    def wastes_gpu(self) -> bool:
        return self.gpu and self.started and self.description.result()[0] == "cpu"


class RayTrainer:
    """Only `consult` blocks, on the solver's thread. `poll` moves things on, and `wake` says when it has an answer.

    Only a job whose `uses_gpu` is true gets a GPU: one that is free, or from an autoscaler if the CPU is too slow.
    """

    def __init__(self, cluster: Cluster, reserved_gpus: float, may_move: bool, wake: Callable[[], None]) -> None:
        self._cluster, self._wake = cluster, wake
        self._reserved_gpus = reserved_gpus  # for evaluations
        self._may_move = may_move  # a move loses the memory at a moment that no seed fixes
        self._actor: _Actor | None = None
        self._candidate: _Actor | None = None  # waits for a GPU node
        self._job: TrainingJob | None = None
        self._answer: Future[Trained] | None = None
        self._attempts = self._deaths = self._gpu_deaths = 0
        self._last_use: float | None = None  # of a job that could use a GPU
        self._slow = self._unusable = False
        self._where = "on the CPU, in a Ray actor"
        self._lock, self._closed = threading.RLock(), False
        self.evaluation_seconds = 0.0

    def __str__(self) -> str:
        unusable = "; a GPU was given back, since PyTorch cannot use it" * self._unusable
        return self._where + unusable + (f"; replaced {self._deaths} time(s)" if self._deaths else "")

    def train(self, job: TrainingJob) -> None:
        with self._lock:
            self._job, self._attempts = job, 0
            if self._actor is not None:
                self._send()

    def poll(self) -> Trained | None:
        """The answer to the job, once there is one."""
        with self._lock:
            self._review_gpu()
            if self._answer is None:
                self._send()
            actor = self._current()
            if actor.started and self._where != actor.description.result()[1]:
                self._where = actor.description.result()[1]
                log.info("Training runs %s.", self._where)
            return self._receive(actor, self._answer) if self._answer is not None and self._answer.done() else None

    def consult(self, job: TrainingJob) -> Trained | None:
        """The answer to one more job, or None if the actor is lost. Only a repeatable run waits for one to start."""
        with self._lock:
            if self._closed:
                return None
            if _uses_gpu(job):
                self._seek_gpu()
            if not (actor := self._current()).description.done() and self._may_move:
                return None
            answer = actor.handle.train.remote(job).future()
        while self._actor is actor and not wait([answer], TICK).done:
            pass
        with self._lock:
            if self._actor is not actor:
                return None
            try:
                self._note(job, actor, trained := answer.result())
            except RayError:
                self._bury(actor)
                return None
            return trained

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._drop_candidate()
            self._replace(None)

    def _current(self) -> _Actor:
        self._actor = self._actor or _Actor(gpu=False)
        return self._actor

    def _review_gpu(self) -> None:
        """Give back a GPU that is unusable, idle or slow to come. A job that was sent there is sent again."""
        actor, now = self._actor, time.monotonic()
        if not self._unusable and any(each is not None and each.wastes_gpu for each in (actor, self._candidate)):
            self._unusable = True
            log.warning("The trainer was given a GPU that PyTorch cannot use, and gives it back.")
        idle = self._may_move and self._last_use is not None and now > self._last_use + GPU_IDLE
        if self._unusable or (idle and self._job is None):
            self._drop_candidate()
        if actor is not None and actor.gpu:
            late = not actor.description.done() and now > actor.born + GPU_PATIENCE
            self._gpu_deaths += late
            if late or self._unusable or (idle and self._job is None):
                self._attempts = 0
                self._replace(None)

    def _seek_gpu(self) -> None:
        first, self._last_use = self._last_use is None, time.monotonic()
        if (self._actor is not None and self._actor.gpu) or not (self._may_move or first) or not self._may_have_gpu():
            return
        if self._candidate is not None:
            if self._candidate.description.done():
                self._replace(self._candidate)
                self._candidate = None
        elif self._cluster.autoscales and self._may_move:  # even a free GPU is rented for as long as it is held
            self._candidate = _Actor(gpu=True) if self._slow else None
        elif ray.available_resources().get("GPU", 0) >= 1:
            self._replace(_Actor(gpu=True))

    def _may_have_gpu(self) -> bool:
        spare = not self._reserved_gpus or ray.cluster_resources().get("GPU", 0) >= self._reserved_gpus + 1
        return spare and not self._unusable and self._gpu_deaths < GPU_DEATHS

    def _send(self) -> None:
        if self._job is None:
            return
        if _uses_gpu(self._job):
            self._seek_gpu()
        self._attempts += 1
        self._answer = self._current().handle.train.remote(self._job).future()
        self._answer.add_done_callback(lambda _: self._wake())

    def _receive(self, actor: _Actor, answer: Future[Trained]) -> Trained | None:
        self._answer = None
        try:
            trained = answer.result()
        except RayError as error:
            self._bury(actor)
            if self._attempts < ATTEMPTS:
                return self.poll()
            trained = Trained(None, "cpu", 0.0, error=str(error))
        self._note(self._job, actor, trained)
        self._job = None
        return trained

    def _note(self, job: TrainingJob | None, actor: _Actor, trained: Trained) -> None:
        if _uses_gpu(job):
            self._last_use = time.monotonic()
            if not actor.gpu:
                self._slow = trained.seconds > max(SLOW_FIT, HIDDEN_FIT * self.evaluation_seconds)

    def _bury(self, actor: _Actor) -> None:
        self._deaths += 1
        self._gpu_deaths += actor.gpu
        if self._deaths <= GPU_DEATHS:
            log.warning("The trainer, which ran %s, has died. A new actor takes over.", self._where)
        self._replace(None)

    def _drop_candidate(self) -> None:
        if self._candidate is not None:
            ray.kill(self._candidate.handle)
        self._candidate = None

    def _replace(self, successor: _Actor | None) -> None:
        if self._actor is not None:
            ray.kill(self._actor.handle)
        self._actor, self._answer = successor, None


def _uses_gpu(job: TrainingJob | None) -> bool:
    return bool(getattr(job, "uses_gpu", False))

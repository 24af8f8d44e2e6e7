"""The one trainer actor: starting it, moving it to a GPU when one comes, and replacing it when it dies."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dfo_dist.runtime.executor import log
from dfo_dist.runtime.ray_cluster import Cluster
from dfo_dist.runtime.ray_remote import Trainer
from dfo_dist.runtime.worker import Trained
from dfo_dist.surrogates import TrainingJob

GPU_PATIENCE = 60.0  # seconds for an actor to start on a GPU that looked free
GPU_DEATHS = 3  # after so many, training stays on the CPU
ATTEMPTS = 2  # at one job: the actor may have died while idle, or the job may be what kills it


class _Actor:
    def __init__(self, gpu: bool) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        placement = {"num_gpus": 1} if gpu else {"scheduling_strategy": here}  # the driver's node does not come and go
        kind: Any = ray.remote(Trainer)
        self.handle = kind.options(num_cpus=0, max_restarts=0, **placement).remote()
        self.gpu, self.born = gpu, time.monotonic()
        self.description: Future[str] = self.handle.describe.remote().future()

    @property
    def started(self) -> bool:
        return self.description.done() and self.description.exception() is None


class RayTrainer:
    """Nothing here blocks. `poll` moves things on, and `wake` is called when it has something to return."""

    def __init__(self, cluster: Cluster, reserved_gpus: float, may_move: bool, wake: Callable[[], None]) -> None:
        self._cluster, self._wake = cluster, wake
        self._reserved_gpus = reserved_gpus  # for evaluations
        self._may_move = may_move  # a move loses the memory at a moment that no seed fixes
        self._actor: _Actor | None = None
        self._candidate: _Actor | None = None  # waits for a GPU
        self._job: TrainingJob | None = None
        self._answer: Future[Trained] | None = None
        self._attempts = self._deaths = self._gpu_deaths = 0
        self._where = "on the CPU, in a Ray actor"

    def __str__(self) -> str:
        return self._where + (f"; replaced {self._deaths} time(s)" if self._deaths else "")

    def train(self, job: TrainingJob) -> None:
        self._job, self._attempts = job, 0
        if self._actor is not None:
            self._send(self._actor)

    def poll(self) -> Trained | None:
        """The answer to the job, once there is one."""
        if self._actor is None:
            self._actor = _Actor(self._wants_gpu() and ray.available_resources().get("GPU", 0) >= 1)
        actor = self._actor
        if actor.started and self._where != actor.description.result():
            self._where = actor.description.result()
            log.info("Training runs %s.", self._where)
        if actor.gpu and not actor.description.done() and time.monotonic() > actor.born + GPU_PATIENCE:
            self._gpu_deaths += 1
            self._replace(_Actor(gpu=False))
        elif self._answer is None:
            self._send(actor)
        elif self._answer.done():
            return self._receive(actor, self._answer)
        return None

    def close(self) -> None:
        for actor in self._actor, self._candidate:
            if actor is not None:
                ray.kill(actor.handle)

    def _wants_gpu(self) -> bool:
        spare = not self._reserved_gpus or ray.cluster_resources().get("GPU", 0) >= self._reserved_gpus + 1
        return spare and self._gpu_deaths < GPU_DEATHS

    def _may_gain_gpu(self) -> bool:
        return self._cluster.may_have_gpus and self._wants_gpu()

    def _send(self, actor: _Actor) -> None:
        if self._job is None:
            return
        if self._candidate is not None and self._candidate.description.done():
            actor, self._candidate = self._candidate, None
            self._replace(actor)
        elif self._may_move and not actor.gpu and self._candidate is None and self._may_gain_gpu():
            self._candidate = _Actor(gpu=True)  # only now, so that a method that trains nothing gets no GPU node
        self._attempts += 1
        self._answer = actor.handle.train.remote(self._job).future()
        self._answer.add_done_callback(lambda _: self._wake())

    def _receive(self, actor: _Actor, answer: Future[Trained]) -> Trained | None:
        self._answer = None
        try:
            trained = answer.result()
        except RayError as error:
            self._deaths += 1
            self._gpu_deaths += actor.gpu
            if self._deaths <= GPU_DEATHS:
                log.warning("The trainer, which ran %s, has died. A new actor takes over.", self._where)
            self._replace(None)
            if self._attempts < ATTEMPTS:
                return self.poll()
            trained = Trained(None, "cpu", 0.0, error=str(error))
        self._job = None
        return trained

    def _replace(self, successor: _Actor | None) -> None:
        if self._actor is not None:
            ray.kill(self._actor.handle)
        self._actor, self._answer = successor, None

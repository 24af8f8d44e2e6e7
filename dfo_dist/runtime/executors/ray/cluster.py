"""What the cluster can hold, now and with its autoscaler's help."""

import math
import sys
import time
from collections.abc import Mapping
from typing import Any

import ray

from dfo_dist.runtime import log
from dfo_dist.runtime.executors.ray.request import Request
from dfo_dist.runtime.ray_start.private import Autoscaler, shape

REFRESH = 1.0  # seconds between looks at the nodes
JOINING = 20.0  # seconds in which a fitting node may yet join a cluster that no autoscaler can add one to


def task_options(need: Mapping[str, float]) -> dict[str, Any]:
    """Those of `ray.remote`, for a task that takes `need` and that Ray never runs again."""
    return {
        "num_cpus": need.get("CPU", 0),
        "num_gpus": need.get("GPU", 0),
        "memory": need.get("memory"),
        "resources": {name: amount for name, amount in need.items() if name not in ("CPU", "GPU", "memory")},
        "max_retries": 0,
        "max_calls": 0,  # by default a worker with a GPU would exit after each task
        "enable_task_events": False,
    }


class Cluster:
    """A view of the nodes, for evaluations that each take `need`."""

    def __init__(self, need: Mapping[str, float], embedded: bool) -> None:
        self._need, self._embedded = dict(need), embedded
        self._give_up = time.monotonic() + (0 if embedded else JOINING)
        self._next_look = 0.0
        self._request, self._wanted = Request(need), 0
        self._scout: Any = None
        self.capacity = -1
        self.autoscales = False
        self.refresh()

    def refresh(self, now: bool = False) -> None:
        """Count the slots, at most once a second unless `now`. Raises if there are none and none can be expected."""
        if not now and time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + REFRESH
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        earlier, self.capacity = self.capacity, sum(map(self.slots, nodes))
        may_grow = not self._embedded and self._ask_autoscaler()
        if self.capacity:
            self._give_up = math.inf
            return
        most = {name: max(node.get(name, 0) for node in nodes) for name in self._need}
        problem = f"Each evaluation asks for the resources {self._need}, but the most on one node is {most}."
        if time.monotonic() >= self._give_up and not may_grow:
            raise ValueError(f"{problem} Ask for less in `resources`, or use a cluster with such a node.")
        if earlier:
            log.warning("%s Waiting for a node that has them.", problem)

    def slots(self, node: Mapping[str, float]) -> int:
        """How many evaluations fit in these resources. Those that need nothing are not limited by them."""
        fitting = (math.floor(node.get(name, 0) / amount + 1e-6) for name, amount in self._need.items())
        return min(fitting, default=sys.maxsize)

    def is_alive(self, node_id: str) -> bool:
        return any(node["Alive"] and node["NodeID"] == node_id for node in ray.nodes())

    def request(self, count: int) -> None:
        """Ray sees only submitted work, so ask for room for `count` evaluations."""
        earlier, self._wanted = self._wanted, count
        if self.autoscales and not earlier:
            self._next_look = 0.0

    def close(self) -> None:
        self._keep_scout(False)
        self._request.close()

    def _ask_autoscaler(self) -> bool:
        """Keep the request up, and return whether a node that fits may come."""
        autoscaler = Autoscaler.hear()
        self.autoscales |= autoscaler.present
        if self.autoscales and self._need:
            self._request.update(autoscaler, self._wanted, self.capacity)
            self._keep_scout(self._wanted > 0 and not self.capacity)
        return self.autoscales and shape(self._need) not in autoscaler.impossible

    def _keep_scout(self, wanted: bool) -> None:
        """An empty task that waits. It gets the first node, or a refusal, whatever others have put in the request."""
        if self._scout is not None and (not wanted or ray.wait([self._scout], timeout=0)[0]):
            ray.cancel(self._scout)
            self._scout = None
        if wanted and self._scout is None:
            self._scout = ray.remote(**task_options(self._need))(lambda: None).remote()

"""What the cluster can hold, now and with its autoscaler's help."""

import json
import math
import re
import sys
import time
from collections.abc import Mapping
from typing import Any

import ray
from ray._private import ray_constants
from ray.autoscaler.sdk import request_resources
from ray.core.generated import autoscaler_pb2
from ray.experimental import internal_kv

from dfo_dist.runtime.executor import log
from dfo_dist.runtime.watchdog import Will

REFRESH = 1.0  # seconds between looks at the nodes
JOINING = 20.0  # seconds in which a fitting node may yet join a cluster that no autoscaler can add one to
_MIRRORED = re.compile("node_[0-9a-f]{56}")  # a kind of node that a mere monitor makes up for each node it sees
_RELEASE = (
    "import ray, sys; from ray.autoscaler.sdk import request_resources; "
    "ray.init(sys.argv[1]); request_resources(bundles=[])"
)


class Cluster:
    """A view of the nodes, for evaluations that each take `need`."""

    def __init__(self, need: Mapping[str, float], embedded: bool) -> None:
        self._need, self._embedded = dict(need), embedded
        self._give_up = time.monotonic() + (0 if embedded else JOINING)
        self._next_look = 0.0
        self._autoscales = False
        self._wanted = self._requested = 0
        self._refused = sys.maxsize  # the smallest request that the autoscaler could not meet
        self._will: Will | None = None
        self.capacity = -1
        self.may_have_gpus = False
        self.refresh()

    def refresh(self, now: bool = False) -> None:
        """Count the slots, at most once a second unless `now`. Raises if there are none and none can be expected."""
        if not now and time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + REFRESH
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        earlier, self.capacity = self.capacity, sum(map(self.slots, nodes))
        if not self._embedded:
            self._hear_autoscaler()
            self.request(self._wanted)
        self.may_have_gpus = self._autoscales or any(node.get("GPU") for node in nodes)
        if self.capacity:
            self._give_up = math.inf
            return
        most = {name: max(node.get(name, 0) for node in nodes) for name in self._need}
        problem = f"Each evaluation asks for the resources {self._need}, but the most on one node is {most}."
        if time.monotonic() >= self._give_up and (not self._autoscales or self._refused == 1):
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
        """Ray sees only submitted work, so ask for room for `count` evaluations. Zero withdraws the request.

        An autoscaler that cannot meet all of a request meets none of it, so its limit is found by bisection.
        """
        self._wanted = count
        if count >= self._refused:
            count = (min(self.capacity, self._refused - 1) + self._refused) // 2
        if not self._autoscales or not self._need or count == self._requested:
            return
        if self._will is None:  # the request would outlive a killed driver, and keep its nodes for ever
            self._will = Will(sys.executable, "-c", _RELEASE, ray.get_runtime_context().gcs_address)
        request_resources(bundles=[self._need] * count)
        self._requested = count

    def close(self) -> None:
        if self._will is not None:
            self.request(0)
            self._will.dismiss()

    def _hear_autoscaler(self) -> None:
        """Ray's second autoscaler gives nodes instance ids and lists what it refuses. The first names their kinds."""
        reply: Any = autoscaler_pb2.GetClusterStatusReply  # type: ignore[attr-defined]
        status = reply.FromString(internal_kv.internal_kv_get_gcs_client().get_cluster_status())
        for constraint in status.autoscaling_state.infeasible_cluster_resource_constraints:
            if 0 < self._requested == sum(group.count for group in constraint.resource_requests):
                self._refused = min(self._refused, self._requested)
        if not self._autoscales:
            first = json.loads(internal_kv._internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}")
            kinds = first.get("autoscaler_report", {}).get("active_nodes", [])
            managed = any(node.instance_id for node in status.cluster_resource_state.node_states)
            self._autoscales = managed or not all(map(_MIRRORED.fullmatch, kinds))

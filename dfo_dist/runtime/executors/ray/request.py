"""A run's part of the one resource request that Ray keeps for a whole cluster.

Anyone may replace that request. So a run changes only the count for its own shape of evaluation, and sends it again
whenever it finds less. Runs of one shape thus hold the largest of their counts, and their waiting tasks add the rest.

Run as a module, this file withdraws the part of a driver that was killed.
"""

import json
import math
import sys
from collections import Counter
from collections.abc import Mapping

import ray

from dfo_dist.runtime.programs.watchdog import Will
from dfo_dist.runtime.ray_start.private import Autoscaler, Shape, request_resources, shape


class Request:
    """An autoscaler that cannot meet all of a request meets none of it, so its limit is found by bisection."""

    def __init__(self, need: Mapping[str, float]) -> None:
        self._need, self._shape = dict(need), shape(need)
        self._count = 0
        self._refused = math.inf  # the smallest count that the autoscaler could not meet
        self._others: set[Shape] = set()  # that were in the request then, and may have been the reason
        self._will: Will | None = None

    def update(self, autoscaler: Autoscaler, wanted: int, capacity: int) -> None:
        standing, others = autoscaler.request[self._shape], set(autoscaler.request) - {self._shape}
        if not self._others <= others:
            self._refused, self._others = math.inf, set()
        if autoscaler.request_refused and 0 < standing < self._refused:
            self._refused, self._others = standing, others
        count = wanted if wanted < self._refused else int(min(capacity, self._refused - 1) + self._refused) // 2
        count = max(count, min(wanted, 1))
        if count > standing or (count < self._count == standing):
            if self._will is None:  # the request would outlive a killed driver, and keep its nodes for ever
                address = ray.get_runtime_context().gcs_address
                self._will = Will(sys.executable, "-m", __name__, address, json.dumps(self._need))
            _send(autoscaler, self._shape, count)
        self._count = count

    def close(self) -> None:
        if self._will is not None:
            _send(Autoscaler.hear(), self._shape, 0)
            self._will.dismiss()


def _send(autoscaler: Autoscaler, own: Shape, count: int) -> None:
    request_resources(Counter({**autoscaler.request, own: count}))


if __name__ == "__main__":
    ray.init(sys.argv[1])
    _send(Autoscaler.hear(), shape(json.loads(sys.argv[2])), 0)

"""Every use of a name that Ray does not promise to keep. Each is looked up when it is needed, and never at import."""

import contextlib
import json
import pkgutil
import re
import secrets
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from unittest import mock

import ray

from dfo_dist.runtime.programs.spawning import changed_environment

TESTED = "2.52 to 2.61"
STARTING = 600  # seconds for each of Ray's processes to come up. Its own limits are 20 to 60.
UNUSED_PORT = -1

Shape = frozenset[tuple[str, float]]  # the resources of one evaluation

_MIRRORED = re.compile("node_[0-9a-f]{56}")  # a kind of node that a mere monitor makes up for each node it sees
_METRICS_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")
_CONSTANTS, _KV = "ray._private.ray_constants", "ray.experimental.internal_kv"


class UnsupportedRay(RuntimeError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"dfo_dist cannot use Ray {ray.__version__}: {reason}. It is tested with Ray {TESTED}. "
            "Install one of those, or use a process pool as the executor."
        )


@contextlib.contextmanager
def private() -> Iterator[None]:
    """A Ray that starts meanwhile has loopback addresses, and a token that nobody else has and no file holds."""
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what selects loopback on Linux too
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    rereads = _find("ray._raylet:Config.initialize"), _find("ray._raylet:AuthenticationTokenLoader.instance")
    with contextlib.ExitStack() as undo:

        def reread() -> None:
            rereads[0]("")
            rereads[1]().reset_cache()

        undo.callback(reread)
        undo.enter_context(changed_environment(settings))
        undo.enter_context(_replaced(f"{_CONSTANTS}:ENABLE_RAY_CLUSTER", False))
        reread()
        if _find("ray._raylet:get_authentication_mode")() != _find("ray._raylet:AuthenticationMode.TOKEN"):
            raise UnsupportedRay("it would start without a token")
        if ray.util.get_node_ip_address() not in ("127.0.0.1", "::1"):
            raise UnsupportedRay("it would listen beyond loopback")
        yield


@contextlib.contextmanager
def starting() -> Iterator[None]:
    """A node that starts meanwhile contacts nothing, and waits for its processes on a loaded machine."""
    get_node = _find("ray._private.services:get_node")

    def when_registered(*args: Any, **options: Any) -> Any:
        deadline = time.monotonic() + STARTING
        while time.monotonic() < deadline and _raylet_runs(nodes):
            with contextlib.suppress(RuntimeError):
                return get_node(*args, **options)
            time.sleep(0.1)
        raise RuntimeError("Ray did not start: its raylet has ended or does not answer. Is the machine out of memory?")

    def start_raylet(node: Any, *args: Any, **options: Any) -> None:
        nodes.append(node)
        _choose_agent_ports(node)
        original(node, *args, **options)

    nodes: list[Any] = []
    original = _find("ray._private.node:Node.start_raylet")
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",
        "RAY_worker_niceness": "0",  # at Ray's 15, any other job starves them
        "RAY_gcs_server_port_wait_time_s": str(STARTING),
        "RAY_agent_register_timeout_ms": str(1000 * STARTING),
        "RAY_worker_register_timeout_seconds": str(STARTING),
    }
    with (
        changed_environment(settings),
        _replaced("ray._private.node:Node.start_api_server", mock.Mock()),  # it asks cloud metadata servers
        _replaced(f"{_CONSTANTS}:RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),  # it uploads the whole folder
        _replaced("ray._private.node:Node.start_raylet", start_raylet),
        _replaced("ray._private.services:get_node", when_registered),
    ):
        yield


def _choose_agent_ports(node: Any) -> None:
    """Newer raylets abort unless their agents report ports within 15 s, so those are settled beforehand."""
    if not node._ray_params.runtime_env_agent_port:
        with socket.create_server(("127.0.0.1", 0)) as free:
            node._ray_params.runtime_env_agent_port = free.getsockname()[1]
    with contextlib.suppress(UnsupportedRay):
        for name in _METRICS_PORTS:
            _find("ray._raylet:persist_port")(node.get_session_dir_path(), node.node_id, name, UNUSED_PORT)


def _raylet_runs(nodes: list[Any]) -> bool:
    return all(node.all_processes["raylet"][0].process.poll() is None for node in nodes)


def init_embedded(temp: str, memory: int | None = None, **options: Any) -> None:
    ray.init("local", include_dashboard=False, _temp_dir=temp, _memory=memory, **options)


def start_node(head: bool, **parameters: Any) -> Callable[[], bool]:
    """Start a node on free ports, which ends with this process. Return a way to ask whether it still runs."""
    ports = dict.fromkeys(("min_worker_port", "max_worker_port", "node_manager_port", *_METRICS_PORTS), 0)
    settings = _find("ray._private.parameter:RayParams")(include_dashboard=False, **ports, **parameters)
    with starting():
        node = _find("ray._private.node:Node")(settings, head=head)
    return lambda: _raylet_runs([node])


def last_started_address() -> str | None:
    """That of this machine's last `ray start`."""
    return _find("ray._private.utils:read_ray_address")()


@dataclass(frozen=True)
class Autoscaler:
    """What a cluster's autoscaler has been asked, and what it refuses. Ray's first autoscaler names no refusals."""

    present: bool
    request: Counter[Shape]
    request_refused: bool
    impossible: set[Shape]  # of waiting tasks for which no node is coming

    @classmethod
    def hear(cls) -> "Autoscaler":
        reply = _find(f"{_KV}:internal_kv_get_gcs_client")().get_cluster_status()
        status = _find("ray.core.generated.autoscaler_pb2:GetClusterStatusReply").FromString(reply)
        state, verdicts = status.cluster_resource_state, status.autoscaling_state
        if any(node.instance_id for node in state.node_states):
            request = _counted(state.cluster_resource_constraints)
            refused = bool(request) and request == _counted(verdicts.infeasible_cluster_resource_constraints)
            coming = verdicts.pending_instances or verdicts.pending_instance_requests
            tasks = verdicts.infeasible_resource_requests if refused and not coming else []  # or it is merely full
            return cls(True, request, refused, {shape(task.resources_bundle) for task in tasks})
        kinds = _stored("DEBUG_AUTOSCALING_STATUS", {}).get("autoscaler_report", {}).get("active_nodes", [])
        request = Counter(map(shape, _stored("AUTOSCALER_RESOURCE_REQUEST_CHANNEL", [])))
        return cls(not all(map(_MIRRORED.fullmatch, kinds)), request, False, set())


def request_resources(request: Counter[Shape]) -> None:
    """In older releases the public function, which calls this one, takes only whole numbers."""
    _find("ray.autoscaler._private.commands:request_resources")(bundles=[dict(each) for each in request.elements()])


def shape(resources: Mapping[str, float]) -> Shape:
    return frozenset((name, round(amount, 4)) for name, amount in resources.items())  # Ray's own precision


def _counted(constraints: Iterable[Any]) -> Counter[Shape]:
    groups = (group for constraint in constraints for group in constraint.resource_requests)
    return sum((Counter({shape(group.request.resources_bundle): group.count}) for group in groups), Counter())


def _stored(key: str, default: Any) -> Any:
    text = _find(f"{_KV}:_internal_kv_get")(_find(f"{_CONSTANTS}:{key}"))
    return json.loads(text) if text else default


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        raise UnsupportedRay(f"it lacks {name.replace(':', '.')}") from None


def _replaced(name: str, value: Any) -> contextlib.AbstractContextManager[Any]:
    _find(name)
    return mock.patch(name.replace(":", "."), value)

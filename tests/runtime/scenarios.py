"""Clusters of several nodes on this machine. `test_runtime_nodes.py` runs each in namespaces of its own."""

import itertools
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import ray
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID
from ray.autoscaler.sdk import request_resources
from ray.autoscaler.v2.sdk import get_cluster_status

import dfo_dist
from dfo_dist.runtime.executors.ray.remote import Trainer
from dfo_dist.runtime.programs.watchdog import Watchdog, marking
from dfo_dist.runtime.ray_start import embedded
from dfo_dist.runtime.record.folder import Folder
from tests.runtime.support import Counted, Job, bowl, column, sampling, script, valley, wait_until

STORE = 100 << 20


NODE = f"""
import sys, signal, ray._private.node, ray._private.parameter
ports = dict.fromkeys(["min_worker_port", "max_worker_port", "node_manager_port", "dashboard_agent_listen_port"], 0)
settings = ray._private.parameter.RayParams(
    gcs_address=sys.argv[1], num_cpus=int(sys.argv[2]), object_store_memory={STORE}, include_log_monitor=False, **ports
)
node = ray._private.node.Node(settings, head=False)
signal.pause()
"""


def add_node(cpus, hidden):
    """A loopback node, as `ray.cluster_utils` makes them, that cannot see the folder `hidden`.

    Returns its first process, and a guard over all of its processes.
    """
    guard, address = Watchdog().guard, ray.get_runtime_context().gcs_address
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
    with marking(guard.mark):
        return subprocess.Popen([*hiding, sys.executable, "-c", NODE, address, str(cpus)], cwd="/"), guard


def nodes_come_and_go():
    Path("code/plant").mkdir(parents=True)
    Path("code/plant/__init__.py").write_text("def f(x):\n    return float(x @ x)\n")
    sys.path.insert(0, code := os.path.abspath("code"))
    import plant

    hold = Path("hold").absolute()

    def objective(x):
        assert not os.listdir(code)
        while hold.exists():
            time.sleep(0.05)
        return time.sleep(0.2) or plant.f(x)

    counted, finished = Counted(Path("calls").absolute(), objective), threading.Event()

    def lose(kill, running, left):
        hold.touch()
        time.sleep(1)
        wait_until(lambda: len(counted.calls) - Folder("run").read().history.rows == running)
        time.sleep(0.5)
        kill()
        wait_until(lambda: method.task.workers == left)
        hold.unlink()
        calls = len(counted.calls)
        wait_until(lambda: len(counted.calls) > calls + 6)

    def upset():
        try:
            wait_until(lambda: len(counted.calls) > 4)
            _, crashing = add_node(2, code)
            wait_until(lambda: method.task.workers == 3)
            stopping, _ = add_node(1, code)
            wait_until(lambda: method.task.workers == 4)
            lose(crashing.kill, running=4, left=2)
            raylet = next(child for child in psutil.Process(stopping.pid).children() if child.name() == "raylet")
            lose(raylet.terminate, running=2, left=1)
            finished.set()
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    with embedded(0, object_store_memory=STORE), sampling() as method:
        add_node(1, code)
        wait_until(lambda: ray.cluster_resources().get("CPU"))
        threading.Thread(target=upset, daemon=True).start()
        result = dfo_dist.minimize(counted, [1, 1], run_dir="run", max_evals=10**6)
    rows = result.history.to_pylist()
    lost, good = ([row["x"] for row in rows if row["outcome"] == outcome] for outcome in ("lost", "ok"))
    assert finished.is_set() and result.nfail == 0, set(column(result, "error"))
    assert len(lost) == 3 and all(x in good for x in lost), column(result, "outcome")
    assert len(counted.calls) - len(set(counted.calls)) == 3 and np.isfinite(method.task.samples.values).all()


def start_autoscaler():
    """Ray's real autoscaler, with the provider whose nodes are local processes."""

    def kind(count, **resources):
        return {"resources": {**resources, "object_store_memory": STORE}, "node_config": {}, "max_workers": count}

    lists = "initialization_commands setup_commands head_setup_commands worker_setup_commands head_start_ray_commands"
    lists += " worker_start_ray_commands cluster_synced_files rsync_exclude rsync_filter"
    config = {
        "cluster_name": "local",
        "max_workers": 4,
        "idle_timeout_minutes": 0.05,
        "upscaling_speed": 10,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "head_node_id": FAKE_HEAD_NODE_ID,
            "gcs_address": "127.0.0.1:6379",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "cpu": kind(2, CPU=1) | {"min_workers": 0},
            "gpu": kind(1, CPU=0, GPU=1) | {"min_workers": 0},
        },
        **{name: {} for name in ("auth", "docker", "file_mounts")},
        **{name: [] for name in lists.split()},
    }
    Path("cluster.json").write_text(json.dumps(config))
    Path.home().joinpath("ray_bootstrap_config.yaml").write_text("{}")  # no cloud metadata requests
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    head = {"RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID}
    head |= {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    command = "ray start --head --block --port=6379 --num-cpus=0 --include-dashboard=false --disable-usage-stats "
    command += f"--object-store-memory={STORE} --autoscaling-config=cluster.json"
    with open("head.log", "w") as log:
        subprocess.Popen(command.split(), env=os.environ | head, stdout=log, stderr=log)
    wait_until(lambda: "runtime started" in Path("head.log").read_text())
    del os.environ["RAY_ADDRESS"]


OTHER_RUN = """
import pathlib, time, dfo_dist
from tests.runtime.support import Counted, sampling
with sampling():
    objective = Counted(pathlib.Path("calls").absolute(), lambda x: time.sleep(0.5) or 0)
    dfo_dist.minimize(objective, [0], workers=1, max_evals=10**6, run_dir=False)
"""


def requested():
    demands = get_cluster_status("127.0.0.1:6379").resource_demands.cluster_constraint_demand
    return sum(bundle.count for demand in demands for bundle in demand.bundles_by_count)


def gpu_nodes():
    """Whether each that ever started is still alive."""
    status = get_cluster_status("127.0.0.1:6379")
    nodes = status.active_nodes + status.idle_nodes + status.failed_nodes
    return [node not in status.failed_nodes for node in nodes if node.ray_node_type_name == "gpu"]


def autoscaling():
    start_autoscaler()
    counted = Counted(Path("calls"))
    with script(".", OTHER_RUN) as other:  # with no address it finds the cluster
        ray.init("127.0.0.1:6379")
        wait_until(lambda: requested() == 1)
        request_resources(bundles=[])  # as an earlier release does when it ends, here with no node up yet
        wait_until(lambda: requested() == 1 and counted.calls)

        small = dfo_dist.least_squares(lambda x: time.sleep(0.2) or valley(x), [-1.2, 1], max_time=240)
        assert small.success and small.training.num_rows and not gpu_nodes(), small
        assert ray.cluster_resources()["CPU"] == 2  # all that there can be, of the 12 that it asked for
        calls = len(counted.calls)
        wait_until(lambda: requested() == 1 and len(counted.calls) > calls + 3)
        assert other.poll() is None
    wait_until(lambda: requested() == 0)  # although the driver was killed

    def until_given_back(x):
        if gpu_nodes() == [False]:
            raise StopIteration

    with sampling(Job(1.1, uses_gpu=True)):  # its node's GPU is only Ray's word, so PyTorch cannot use it
        options = {"workers": 1, "callback": until_given_back, "max_time": 240, "max_evals": 10**6}
        slow = dfo_dist.minimize(lambda x: time.sleep(0.2) or bowl(x), [0], **options)
    assert slow.status is dfo_dist.Status.CALLBACK and "given back" in slow.trainer, slow
    with (
        pytest.raises(ValueError, match="Ask for less"),
        mock.patch("dfo_dist.runtime.executors.ray.cluster.JOINING", 0),
    ):
        dfo_dist.minimize(bowl, [0], workers=1, resources={"cpus": 2})
    assert requested() == 0


def short_of_memory():
    """Ray's own monitor, with a threshold that this machine is always above."""
    os.environ.update(RAY_memory_usage_threshold="0.001", RAY_min_memory_free_bytes="-1")
    with embedded(1, object_store_memory=STORE), sampling():
        result = dfo_dist.minimize(lambda x: time.sleep(600), [0], max_evals=4, run_dir=False)
    assert column(result, "outcome") == ["lost"] * 3 + ["failed"] and len(set(map(tuple, column(result, "x")))) == 1
    assert "short of memory" in column(result, "error")[-1]


class Located(Job):
    def run(self, memory, device):
        return device


class Willing(Trainer):
    """Takes Ray's logical GPU for a real one."""

    def __init__(self):
        self._memory, self._device = {}, "cuda" if ray.get_gpu_ids() else "cpu"


def gpus():
    """A free GPU is taken by the jobs that use one, and only while they come."""
    phases = [(False, "cpu"), (True, "cuda"), (False, "cpu")]

    def advance(x):
        if method.received[-2:] == [phases[0][1]] * 2:
            wait_until(lambda: ray.available_resources().get("GPU", 0) == (not phases[0][0]))
            if len(phases) == 1:
                raise StopIteration
            del phases[0]
            method.job = Located(uses_gpu=phases[0][0])

    with (
        embedded(1, num_gpus=1, object_store_memory=STORE),
        mock.patch.multiple("dfo_dist.runtime.executors.ray.trainer", Trainer=Willing, GPU_IDLE=2),
        sampling(Located()) as method,
    ):
        result = dfo_dist.minimize(lambda x: time.sleep(0.1) or 1, [0], callback=advance, max_time=240, max_evals=10**6)
    assert result.status is dfo_dist.Status.CALLBACK
    assert [device for device, _ in itertools.groupby(method.received)] == ["cpu", "cuda", "cpu"]


if __name__ == "__main__":
    globals()[sys.argv[1]]()

"""Clusters of several nodes on this machine. `test_runtime_nodes.py` runs each in namespaces of its own."""

import json
import os
import secrets
import signal
import socket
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
from ray.autoscaler.v2.sdk import get_cluster_status

import dfo_dist
from dfo_dist.runtime.folder import Folder
from dfo_dist.runtime.ray_start import embedded
from dfo_dist.runtime.watchdog import Watchdog, marking
from tests.runtime.support import ROOT, Counted, Job, bowl, column, sampling, script, wait_until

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
        wait_until(lambda: len(counted.calls) - sum(map(len, Folder("run").read_journal().batches)) == running)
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


class Located(Job):
    def run(self, memory, device):
        return len(ray.get_gpu_ids())


def autoscaling():
    start_autoscaler()
    sizes = []

    def watch(x):
        sizes.append(ray.cluster_resources().get("CPU"))
        if method.task.workers == 2 and method.received[-1:] == [1]:
            raise StopIteration

    with sampling(Located()) as method:  # with no address it finds the cluster, which can give 2 of the 5 workers
        result = dfo_dist.minimize(
            lambda x: time.sleep(0.2) or bowl(x), [0], workers=5, callback=watch, max_time=240, max_evals=10**6
        )
    assert result.status is dfo_dist.Status.CALLBACK and max(sizes) == 2 and not result.nfail, (result, sizes)
    assert method.received[0] == 0 and not ray.is_initialized()
    ray.init("127.0.0.1:6379")
    wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)

    def requested():
        demands = get_cluster_status("127.0.0.1:6379").resource_demands.cluster_constraint_demand
        return sum(bundle.count for demand in demands for bundle in demand.bundles_by_count)

    with pytest.raises(ValueError, match="Ask for less"), mock.patch("dfo_dist.runtime.ray_cluster.JOINING", 0):
        dfo_dist.minimize(bowl, [0], workers=1, resources={"cpus": 2})
    with script(".", "import dfo_dist; dfo_dist.minimize(sum, [0], workers=1)"):
        wait_until(lambda: requested() == 1)
    wait_until(lambda: requested() == 0)  # although the driver was killed


def start_slurm():
    """One node that claims four CPUs, with every file in the current folder."""
    here = Path.cwd()
    socket.sethostname("localhost")
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)  # or getaddrinfo finds no IPv4
    Path("spool").mkdir()
    Path("munge.key").write_bytes(os.urandom(128))
    Path("munge.key").chmod(0o600)
    munge = f"--key-file={here}/munge.key --socket={here}/munge --pid-file={here}/munge.pid --seed-file={here}/seed"
    subprocess.Popen(["munged", "--foreground", "--force", *munge.split()])
    settings = f"""
        ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmUser=root AuthInfo=socket={here}/munge
        StateSaveLocation={here} SlurmdSpoolDir={here}/spool SlurmctldPidFile={here}/ctl.pid SlurmdPidFile={here}/d.pid
        ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none MailProg=/bin/true
        SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides
    """.split()
    settings += ["NodeName=localhost NodeAddr=127.0.0.1 CPUs=4", "PartitionName=all Nodes=ALL Default=YES"]
    Path("slurm.conf").write_text("\n".join(settings) + "\n")
    os.environ["SLURM_CONF"] = str(here / "slurm.conf")
    wait_until(Path("munge").exists)
    for daemon in "slurmctld", "slurmd":
        subprocess.Popen([daemon, "-D"])
    wait_until(lambda: "idle" in subprocess.getoutput("sinfo"))


SLURM_JOB = """
import os, time, ray, dfo_dist
from tests.runtime.support import bowl, sampling
def look(x):
    assert ray.cluster_resources()["CPU"] == 2 and len(os.environ["RAY_AUTH_TOKEN"]) == 64
again = "SLURM_RESTART_COUNT" in os.environ
with sampling():
    budget = dfo_dist.load("run").nfev + 9 if again else 10**6
    print(dfo_dist.minimize(lambda x: time.sleep(0.2) or bowl(x), [0], run_dir="run", max_evals=budget, callback=look))
"""


def slurm():
    start_slurm()
    Path("job.py").write_text(SLURM_JOB)
    submit = f"sbatch --parsable --nodes=1 --cpus-per-task=2 --output=job.log {ROOT}/cluster/slurm.sbatch python job.py"
    job = subprocess.check_output(submit.split(), text=True).strip()

    def state():
        return subprocess.getoutput(f"squeue --states=all --noheader --format=%T --job={job}")

    try:
        wait_until(
            lambda: state() == "FAILED" or (Path("run/history.arrow").exists() and dfo_dist.load("run").nfev > 3)
        )
        subprocess.run(f"scontrol update job={job} TimeLimit=2".split(), check=True)  # within the warning's 120 s
        wait_until(lambda: state() == "PENDING")
        first = dfo_dist.load("run")
        # Slurm would wait two minutes. It refuses a launch within the second in which it revoked the job's credential.
        subprocess.run(f"scontrol update job={job} TimeLimit=60 StartTime=now+3".split(), check=True)
        wait_until(lambda: state() in ("COMPLETED", "FAILED"), 300)
    finally:
        print(Path("job.log").read_text())
    second = dfo_dist.load("run")
    assert state() == "COMPLETED" and first.status is dfo_dist.Status.INTERRUPTED
    assert column(second, "x")[: first.nfev] == column(first, "x") and column(second, "purpose")[first.nfev] == "check"
    assert (second.nfev, second.nfail) == (first.nfev + 9, 0)
    wait_until(lambda: not any("ray" in process.name() for process in psutil.process_iter()))


if __name__ == "__main__":
    globals()[sys.argv[1]]()

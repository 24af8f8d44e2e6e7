"""The embedded Ray, and the end of a driver by a signal. Each test has a driver process of its own."""

import re
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

import dfo_dist
from dfo_dist.runtime.ray_start import _logical_cpus
from dfo_dist.runtime.ray_start.allocation import Allocation, available_cpus
from tests.runtime.support import assert_ended, bowl, environment, pids_in, run_isolated, script, wait_until

PRIVATE = """
import os, pathlib, psutil, signal, time, ray, dfo_dist
listeners, variables = set(), dict(os.environ)
def look(x):
    listeners.update(c.laddr.ip for c in psutil.net_connections() if c.status in ("LISTEN", "NONE"))
    offered = ray.cluster_resources()
    assert offered["CPU"] == 1 and offered["memory"] + offered["object_store_memory"] < 1.01 * (2000 << 20)
    assert ray._raylet.get_authentication_mode() == ray._raylet.AuthenticationMode.TOKEN
result = dfo_dist.minimize(lambda x: time.sleep(1) or x @ x, [1], workers=2, max_evals=3, callback=look, run_dir=False)
assert result.nfev == 3 and not result.nfail and not ray.is_initialized()
assert listeners and listeners <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}, listeners
assert "RAY_AUTH_TOKEN" not in os.environ and not pathlib.Path(".ray").exists()
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
for _ in range(600):
    others = [p.cmdline() for p in psutil.process_iter() if p.pid > os.getpid() and p.status() != "zombie"]
    if not others:
        break
    time.sleep(0.05)
assert not others and not os.listdir(os.environ["TMPDIR"]), others
"""

REFUSED = """
import psutil, pytest, ray, ray._private.node, dfo_dist
del ray.{name}
with pytest.raises(RuntimeError, match="cannot use Ray .* it lacks ray.{name}"):
    dfo_dist.minimize(sum, [0], run_dir=False)
assert not ray.is_initialized() and not psutil.Process().children()
"""

STALLED_AGENTS = """
import sys, time
if any(word.endswith(("agent.py", "agent/main.py")) for word in sys.orig_argv[:4]):
    time.sleep(600)
"""

LATE_RAYLET = """
import pathlib, time, types, ray._private.node, ray._private.services as services
late = pathlib.Path("raylet").absolute()
late.write_text(f'#!/bin/sh\\nsleep 2; exec {services.RAYLET_EXECUTABLE} "$@"')
late.chmod(0o700)
services.RAYLET_EXECUTABLE = str(late)
ray._private.node.time = types.SimpleNamespace(**vars(time) | {"monotonic": lambda: 100 * time.monotonic()})
"""

TWO_THREADS = """
import os, threading, ray, dfo_dist
from tests.runtime.support import bowl, wait_until
def run(name, objective):
    results[name] = dfo_dist.minimize(objective, [0], workers=1, max_evals=3, resources={"cpus": 0}, run_dir=False)
def after(file, begun):
    return lambda x: open(begun, "w").close() or wait_until(lambda: os.path.exists(file)) or bowl(x)
results = {}
first = threading.Thread(target=run, args=["first", after("second", "first")])
second = threading.Thread(target=run, args=["second", after("ended", "second")])
first.start()
wait_until(lambda: os.path.exists("first"))
second.start()
first.join()
wait_until(lambda: not os.path.exists(f"/proc/self/task/{first.native_id}"))
open("ended", "w").close()
second.join()
assert [(result.nfev, result.nfail) for result in results.values()] == [(3, 0)] * 2 and not ray.is_initialized()
"""

HANGING = """
import pathlib, subprocess, sys
from concurrent.futures import ThreadPoolExecutor
import dfo_dist
from tests.runtime.support import Counted, bowl, sampling, tree_command
counted = Counted(pathlib.Path("calls").absolute())
pids = pathlib.Path("pids").absolute()
def simulate(x):
    if len(counted.calls) == 3:
        subprocess.run(tree_command(pids))
    return counted(x)
executor = ThreadPoolExecutor() if sys.argv[1] == "threads" else sys.argv[1]
with sampling():
    result = dfo_dist.minimize(simulate, [0], workers=1, executor=executor, run_dir="run")
print(result.status.name, result.fun)
"""


@pytest.mark.skipif(not shutil.which("strace"), reason="this needs strace")
def test_the_embedded_ray_is_private_keeps_to_its_allocation_and_leaves_nothing(tmp_path):
    """It is given none of the tests' own precautions, but a network that leads nowhere, and a long TMPDIR."""
    (temp := tmp_path / ("long" * 30)).mkdir()
    unset = [
        "RAY_ADDRESS",
        "RAY_AUTH_TOKEN",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
        "RAY_USAGE_STATS_ENABLED",
        "RAY_USAGE_STATS_REPORT_URL",
    ]
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", "trace", "-e", "trace=connect,bind"]
    settings = {"TMPDIR": str(temp), "RAY_AUTH_MODE": "disabled", **dict.fromkeys(unset)}
    settings |= {"SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "2000"}
    run_isolated([*trace, "python", "-c", PRIVATE], tmp_path, **settings)
    addresses = re.findall(r'connect\(.*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', Path("trace").read_text())
    assert addresses and set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.mark.parametrize(
    "name",
    ["_private.node.Node.start_api_server", "_private.ray_constants.ENABLE_RAY_CLUSTER", "_raylet.AuthenticationMode"],
)
def test_a_ray_that_cannot_be_made_private_is_not_started(name, tmp_path):
    run_isolated(["python", "-c", REFUSED.format(name=name)], tmp_path)


def test_a_run_outlasts_the_thread_that_started_ray_and_a_slow_start(tmp_path):
    """By Ray's clock the raylet takes 200 s, where 30 are allowed. Its agents, which it awaits, never come up."""
    Path("sitecustomize.py").write_text(STALLED_AGENTS)
    path = f"{tmp_path}:{environment()['PYTHONPATH']}"
    run_isolated(["python", "-c", LATE_RAYLET + TWO_THREADS], tmp_path, PYTHONPATH=path)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"CPUS_ON_NODE": 4}, Allocation(4, 0, 0)),
        ({"CPUS_ON_NODE": 4, "MEM_PER_NODE": 1024, "GPUS": 8, "GPUS_ON_NODE": 2}, Allocation(4, 2, 1 << 30)),
        ({"CPUS_ON_NODE": 4, "MEM_PER_GPU": 512, "GPUS_ON_NODE": 2}, Allocation(4, 2, 1 << 30)),
    ],
)
def test_an_allocation_is_this_nodes_share(variables, expected, monkeypatch):
    monkeypatch.setattr("os.environ", {f"SLURM_{name}": str(value) for name, value in variables.items()})
    assert Allocation.here() == expected


@pytest.mark.parametrize(("visible", "gpus"), [("", 0), ("1", 1), ("0,1,2,3", 2)])
def test_a_job_offers_no_gpu_that_is_hidden_from_it(visible, gpus, monkeypatch):
    variables = {"SLURM_CPUS_ON_NODE": "4", "SLURM_GPUS_ON_NODE": "2", "CUDA_VISIBLE_DEVICES": visible}
    monkeypatch.setattr("os.environ", variables)
    assert Allocation.here().ray_options()["num_gpus"] == gpus


def test_more_workers_than_cpus_share_them_only_on_request(monkeypatch):
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    monkeypatch.setattr("dfo_dist.runtime.ray_start.allocation.usable_cpus", lambda: 1)
    assert available_cpus() == _logical_cpus(None, {"CPU": 1}) == _logical_cpus(4, {"CPU": 2}) == 1
    assert _logical_cpus(4, {"CPU": 1}) == 4 and _logical_cpus(1000, {"CPU": 1}) <= 32


@pytest.mark.parametrize(
    ("where", "ending"),
    [
        ("ray", signal.SIGINT),
        ("ray", signal.SIGKILL),
        ("inline", signal.SIGTERM),
        ("inline", signal.SIGKILL),
        ("threads", signal.SIGINT),
    ],
)
def test_however_the_driver_ends_no_process_survives_and_the_run_resumes(where, ending, tmp_path, sampler):
    with script(tmp_path, HANGING, where) as driver:
        wait_until(lambda: len(pids_in("pids")) == 2)
        family = [child.pid for child in psutil.Process(driver.pid).children(recursive=True)]
        if sys.platform == "linux":  # the watchdogs are nobody's children, but they share the driver's folder
            family += [p.pid for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)]
        driver.send_signal(ending)
        printed = driver.communicate(timeout=120)[0].split()
    assert_ended([pid for pid in family + pids_in("pids") if pid != psutil.Process().pid])
    saved = dfo_dist.load("run")
    assert printed == ([] if ending == signal.SIGKILL else ["INTERRUPTED", str(saved.fun)])
    resumed = dfo_dist.minimize(bowl, [0], executor="inline", run_dir="run", max_evals=8)
    assert resumed.history["outcome"].to_pylist()[:3] == ["ok"] * 3 and (resumed.nfev, resumed.nfail) == (8, 0)

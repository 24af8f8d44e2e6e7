"""Objectives, a plain method and process checks for the runtime's tests."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

from dfo_dist.methods.base import Answer
from dfo_dist.problem.samples import Proposal, Purpose

ROOT = Path(__file__).parents[2]
NO_THREAD_VARIABLES = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"])
MPI_ISOLATED = {  # in a namespace, a test is root and has only loopback
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_pml": "ob1",
}

# A child, and an orphan that has its own session and an empty environment and ignores SIGTERM. Each notes its id.
# Beside other threads, the mark that outlasts an empty environment is set only once the program has started.
_STUBBORN = 'trap "" TERM INT HUP; echo $$ >> "$0"; exec sleep 600'
_TREE = f"""sleep 0.2; (setsid env -i /bin/sh -c '{_STUBBORN}' "$0" &); {_STUBBORN}"""


def environment():
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))}


def bowl(x):
    return float(np.sum((x - 1) ** 2))


def valley(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def tree_command(pids):
    return ["/bin/sh", "-c", _TREE, str(pids)]


def build_plume(folder):
    """A copy of the MPI example, compiled."""
    shutil.copytree(ROOT / "examples/plume", folder, ignore=shutil.ignore_patterns("dfo-runs"))
    subprocess.run(["mpicc", "-O2", "-o", "plume", "plume.c", "-lm"], cwd=folder, check=True)


def pids_in(path):
    return [int(word) for word in Path(path).read_text().split()] if Path(path).exists() else []


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


def assert_ended(pids):
    assert pids
    try:
        wait_until(lambda: not any(map(is_running, pids)), 30)
    finally:
        for pid in filter(is_running, pids):
            psutil.Process(pid).kill()


@dataclass
class Counted:
    """Notes each call in a file, which works from any process."""

    path: Path
    function: object = bowl

    def __call__(self, x):
        with open(self.path, "a") as file:
            file.write(x.tobytes().hex() + "\n")
        return self.function(x)

    @property
    def calls(self):
        return self.path.read_text().split() if self.path.exists() else []


@dataclass
class Job:
    """Training of known duration, which returns its process and how many jobs that process remembers."""

    seconds: float = 0.0
    uses_gpu: bool = False

    def run(self, memory, device):
        time.sleep(self.seconds)
        memory["jobs"] = memory.get("jobs", 0) + 1
        return os.getpid(), memory["jobs"]


class Sampler:
    """A method that draws random points for ever, so that a test of the driver depends on no tuning."""

    status = None
    iterations = 0

    def __init__(self, job=None, most=None):
        self.job, self.most = job, most
        self.received, self.counts = [], []

    def bind(self, task, *_):
        self.task = task
        return self

    def update(self):
        pass

    def propose(self, count):
        space, samples = self.task.space, self.task.samples
        self.counts.append(count)
        count = count if self.most is None else min(count, self.most - len(samples.pending))
        draws = np.random.default_rng(len(samples) + len(samples.pending)).normal(size=(count, space.n))
        return [Proposal(x, Purpose.TRIAL) for x in np.clip(space.start + draws, space.lower, space.upper)]

    def training_job(self):
        return self.job

    def receive(self, trained):
        self.received.append(trained)

    def answer(self):
        samples = self.task.samples
        return Answer(samples.x[samples.best], samples.outputs([samples.best])[0], samples.values[samples.best])


@contextlib.contextmanager
def sampling(job=None, most=None):
    method = Sampler(job, most)
    with mock.patch("dfo_dist.methods.solver.build_method", method.bind):
        yield method


def column(result, name):
    return result.history[name].to_pylist()


@contextlib.contextmanager
def script(folder, source, *arguments):
    """A Python program running in its own session. It is killed at the end if it is still there."""
    path = Path(folder, "program.py")
    path.write_text(source)
    command = [sys.executable, path, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment(), start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def run_isolated(command, folder, seconds=600, **changes):
    """Run a command with no network but its own loopback, and with every process of it ending when it does."""
    prefix = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    prefix += [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix += ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this needs Linux namespaces, and `ip` from iproute2")
    home = {"HOME": str(folder), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    variables = {name: value for name, value in (environment() | home | changes).items() if value is not None}
    done = subprocess.run(
        [*prefix, *command], cwd=folder, env=variables, capture_output=True, text=True, timeout=seconds
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done

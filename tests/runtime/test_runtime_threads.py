"""The solver's BLAS threads, and the objective's. Run as a program, this file does its checks with BLAS's defaults."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import ThreadpoolController

import dfo_dist
from dfo_dist.methods import threads
from dfo_dist.methods.threads import Effort, Usage, objective_runs, solver_threads
from tests.runtime.support import NO_THREAD_VARIABLES, ROOT, bowl, sampling, wait_until

BLAS = ThreadpoolController().select(user_api="blas")


def blas_threads():
    return {library["num_threads"] for library in BLAS.info()}


@pytest.mark.parametrize(
    ("idle", "own", "usable", "free"),
    [
        (15, 1, 16, 16),
        (3, 1, 16, 4),
        (0, 8, 16, 0),  # its threads take a share of a full machine
        (15, 1, 4, 4),  # a container on an idle host
        (12, 1, 4, 1),  # whose evaluations use three of its CPUs
    ],
)
def test_the_cpus_that_are_really_free(idle, own, usable, free):
    assert Usage(16, 2, 2 * idle, 2 * own).free_since(Usage(16, 0, 0, 0), usable) == free


@pytest.mark.parametrize(
    ("variables", "free", "repeatable", "count"),
    [(120, 16, False, 1), (400, 16, False, 4), (1000, 6, False, 3), (1000, 64, False, 6), (1000, 16, True, 1)],
)
def test_threads_follow_the_size_and_the_free_cpus(variables, free, repeatable, count, monkeypatch):
    monkeypatch.setattr(threads._load, "free_cpus", lambda: free)
    with BLAS.limit(limits=6):
        with solver_threads(variables, repeatable), solver_threads(variables):
            assert blas_threads() == {count}
        assert blas_threads() == {6}


@pytest.mark.parametrize(("cpu", "others", "count"), [(0.01, 4, 1), (0.01, 0, 6), (0.5, 4, 6)])
def test_only_a_waiting_objective_on_a_crowded_machine_shares_the_limit(cpu, others, count, monkeypatch):
    monkeypatch.setattr(threads, "usable_cpus", lambda: 8)
    monkeypatch.setattr(threads._load, "_look", lambda: [Usage(8, 0, 0, 0), Usage(8, 1, 7 - others, 1)])
    with BLAS.limit(limits=6), ThreadPoolExecutor(1) as pool:
        evaluation = objective_runs(Effort(clock=1, cpu=cpu))
        pool.submit(evaluation.__enter__).result()
        with solver_threads(120):
            seen = blas_threads()
        pool.submit(evaluation.__exit__, None, None, None).result()
        assert (seen, blas_threads()) == ({count}, {6})


def test_with_no_thread_variables_set():
    env = {name: value for name, value in os.environ.items() if name not in NO_THREAD_VARIABLES}
    subprocess.run([sys.executable, __file__], env=env | {"PYTHONPATH": str(ROOT)}, check=True, timeout=300)


def a_busy_machine_gives_the_solver_one_thread():
    busy = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in os.sched_getaffinity(0)]
    seen = []
    try:
        with sampling() as method:
            method.update = lambda: seen.append(blas_threads())
            dfo_dist.minimize(slow_bowl, np.zeros(1000), executor="inline", max_evals=4, run_dir=False)
    finally:
        for process in busy:
            process.kill()
    assert seen and set().union(*seen) == {1}, seen


def slow_bowl(x):
    subprocess.run(["sleep", "0.3"])
    return bowl(x)


def an_objective_on_threads_keeps_its_own():
    """It looks while the solver is at work, before and after it has waited for a program."""
    own, seen, solving, calls = blas_threads(), [], threading.Event(), iter(range(9))

    def objective(x):
        if next(calls) == 1:
            solving.wait()
            seen.append(blas_threads())
            with subprocess.Popen(["sleep", "600"]) as method.program:
                method.program.wait()
            seen.append(blas_threads())
        begun = time.thread_time()
        while time.thread_time() < begun + 0.1:
            scipy.linalg.norm(x)
        return 0

    def update():
        if not solving.is_set() and len(method.task.samples):
            solving.set()
            wait_until(lambda: seen and hasattr(method, "program") and blas_threads() == {1})
            method.program.kill()
            wait_until(lambda: len(seen) == 2)

    with ThreadPoolExecutor(2) as pool, sampling() as method:
        method.update = update
        dfo_dist.minimize(objective, [0], executor=pool, max_evals=2, run_dir=False)
    assert seen == [own, own] and blas_threads() == own, seen
    with BLAS.limit(limits=1):  # the user's own limits still work
        assert blas_threads() == {1}


if __name__ == "__main__":
    a_busy_machine_gives_the_solver_one_thread()
    an_objective_on_threads_keeps_its_own()

"""What must hold on every real executor."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

import dfo_dist
from dfo_dist import Status
from dfo_dist.runtime.programs import EvaluationFailed, run_program, workspace
from dfo_dist.runtime.record.folder import Folder
from dfo_dist.runtime.simulated import SimulatedExecutor
from tests.runtime.support import (
    Counted,
    Job,
    assert_ended,
    bowl,
    column,
    is_running,
    pids_in,
    tree_command,
    valley,
    wait_until,
)


def test_a_seed_fixes_a_synchronous_run_wherever_it_runs(executor):
    def uneven(x):
        time.sleep(np.random.default_rng().uniform(0, 0.01))
        return valley(x)

    options = {"workers": 4, "synchronous": True, "run_dir": False, "max_evals": 24}
    expected = dfo_dist.least_squares(valley, [-1.2, 1], executor=SimulatedExecutor(), **options)
    result = dfo_dist.least_squares(uneven, [-1.2, 1], executor=executor, **options)
    assert sorted(column(result, "x")) == sorted(column(expected, "x"))
    assert result.rounds == expected.rounds


def test_an_objective_may_overwrite_x_and_reuse_its_buffer(executor):
    buffers = {}

    def untidy(x):
        buffer = buffers.setdefault(threading.get_ident(), np.zeros(2))
        buffer[:] = valley(x)
        x[:] = np.nan
        return buffer

    result = dfo_dist.least_squares(untidy, [-1.2, 1], executor=executor, workers=4, run_dir=False)
    assert result.success and result.x == pytest.approx([1, 1], abs=1e-5)
    for row in result.history.to_pylist():
        assert row["outcome"] != "ok" or row["residuals"] == list(valley(row["x"]))


@pytest.mark.parametrize("budget", [1, 3, 5])
def test_calls_never_exceed_the_budget_and_equal_nfev(executor, budget, tmp_path):
    counted = Counted(tmp_path / "calls")
    result = dfo_dist.minimize(counted, [0, 0, 0], executor=executor, workers=8, max_evals=budget)
    assert len(counted.calls) == result.nfev == result.history.num_rows == budget
    assert result.status is Status.MAX_EVALS and result.fun <= 3


def test_a_failing_start_stops_at_once_with_the_users_traceback(executor):
    def broken(x):
        return {}["viscosity"]

    result = dfo_dist.minimize(broken, [0, 0], executor=executor, workers=4)
    assert result.status is Status.OBJECTIVE_FAILED and not result.success and result.nfev <= 16
    assert 'return {}["viscosity"]' in result.message and "KeyError" in result.message
    assert "dfo_dist/runtime" not in result.message


@pytest.mark.parametrize(
    ("returned", "words"), [(None, "returned None"), (np.nan, "returned nan"), (1j, "real"), ("high", "high")]
)
def test_an_output_that_is_no_number_is_explained(returned, words):
    assert words in dfo_dist.minimize(lambda x: returned, [0], executor="inline").message


def test_an_objective_that_exits_fails_like_any_other(executor, sampler):
    result = dfo_dist.minimize(lambda x: sys.exit(3) if x[0] < 0 else bowl(x), [0], executor=executor, max_evals=12)
    assert [outcome == "failed" for outcome in column(result, "outcome")] == [x < 0 for (x,) in column(result, "x")]
    assert 0 < result.nfail < 12


@pytest.mark.parametrize(
    ("solve", "objective", "words"),
    [
        (dfo_dist.least_squares, lambda x: np.eye(2), "must be a vector"),
        (dfo_dist.minimize, valley, "2 values"),
        (dfo_dist.least_squares, lambda x: np.ones(2 + (x[0] != 0)), "changed from"),
    ],
)
def test_an_output_of_the_wrong_shape_is_an_error(executor, solve, objective, words):
    with pytest.raises(ValueError, match=words):
        solve(objective, [0, 0], executor=executor, workers=4, run_dir="run")
    assert "failed" in column(dfo_dist.load("run"), "outcome")


def test_the_accounts_match_known_durations(executor, sampler):
    sampler.job = Job(0.1)
    begun = time.monotonic()
    result = dfo_dist.minimize(
        lambda x: time.sleep(0.3) or bowl(x), [0], executor=executor, workers=2, max_evals=8, synchronous=True
    )
    timing, history = result.timing, result.history.to_pandas()
    assert timing.wall == pytest.approx(time.monotonic() - begun, abs=0.5)
    assert 8 * 0.3 <= timing.evaluation <= 8 * 0.45
    assert result.training.num_rows == 4 and 0.4 <= timing.training <= 0.7
    assert (history.submitted <= history.started).all() and history.finished.max() <= timing.wall
    assert history.started.min() <= timing.startup + 1e-9 and 0 < timing.solver < timing.wall
    slots = 1 if executor == "inline" else 2
    assert timing.utilization == pytest.approx(timing.evaluation / slots / (timing.wall - timing.startup), abs=0.02)
    instants = np.arange(0, timing.wall, 0.001)[:, None]
    evaluating, training = (
        ((instants >= spans.started.values) & (instants < spans.finished.values)).any(axis=1)
        for spans in (history, result.training.to_pandas())
    )
    assert timing.training_hidden == pytest.approx(0.001 * (evaluating & training).sum(), abs=0.01)
    assert (timing.training_hidden > 0) == (executor != "inline")
    assert [jobs for _, jobs in sampler.received] == [1, 2, 3, 4]
    assert (sampler.received[0][0] != os.getpid()) == (executor == "ray")


@pytest.mark.parametrize("plain", [True, False], ids=["subprocess", "run_program"])
def test_a_timeout_ends_the_whole_process_tree(executor, sampler, plain, tmp_path):
    def simulate(x):
        if not (tmp_path / "pids").exists():
            (subprocess.run if plain else run_program)(tree_command(tmp_path / "pids"))
        return bowl(x)

    result = dfo_dist.minimize(simulate, [0], executor=executor, workers=1, max_evals=3, timeout=1)
    assert column(result, "outcome") == ["timeout", "ok", "ok"] and "timeout=1" in column(result, "error")[0]
    assert len(pids_in("pids")) == 2
    assert_ended(pids_in("pids"))


def test_max_time_cuts_running_evaluations_short(executor, sampler, tmp_path):
    if executor == "inline":
        pytest.skip("an inline evaluation is never cut short by max_time")

    def simulate(x):
        return run_program(tree_command(tmp_path / "pids"))

    dfo_dist.minimize(bowl, [0], executor=executor, workers=2, max_evals=2)  # a pool's processes start slowly
    result = dfo_dist.minimize(simulate, [0], executor=executor, workers=2, max_time=2)
    assert result.status is Status.MAX_TIME and column(result, "outcome") == ["cancelled"] * 2
    assert_ended(pids_in("pids"))


def test_the_files_of_failures_and_of_the_best_point_are_kept(executor, sampler):
    def simulate(x):
        with workspace() as folder:
            (folder / "out").mkdir()
            (folder / "out" / "x.txt").write_text(f"{float(x[0])} {folder}")
            (folder / "link").symlink_to(sys.executable)
            if x[0] < 0:
                raise EvaluationFailed("negative \udcff")
            return bowl(x)

    result = dfo_dist.minimize(simulate, [0], executor=executor, workers=2, max_evals=60, run_dir="run")
    x, folder = Path("run/best/out/x.txt").read_text().split()
    assert float(x) == result.x[0] and not Path(folder).exists() and not Path("run/best/link").exists()
    failed = [row for row, outcome in enumerate(column(result, "outcome")) if outcome == "failed"]
    assert len(failed) > 20 and sorted(int(path.name) for path in Path("run/failures").iterdir()) == failed[:20]
    assert (
        float(Path(f"run/failures/{failed[0]}/out/x.txt").read_text().split()[0]) == column(result, "x")[failed[0]][0]
    )
    assert column(result, "error")[failed[0]] == "negative \\udcff"


def test_a_keyboard_interrupt_in_the_objective_returns_the_best_so_far(executor, sampler, tmp_path):
    counted = Counted(tmp_path / "calls")

    def impatient(x):
        if len(counted.calls) == 5:
            raise KeyboardInterrupt
        return counted(x)

    result = dfo_dist.minimize(impatient, [0], executor=executor, workers=1)
    assert result.status is Status.INTERRUPTED and result.fun == np.nanmin(column(result, "value"))
    assert column(result, "outcome") == ["ok"] * 5 + ["cancelled"]


def test_results_are_recorded_while_the_solver_works(sampler):
    recorded = []

    def slow_update():
        if not recorded:
            deadline = time.monotonic() + 30
            while Folder("run").read().history.rows < 2:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            recorded.append(len(sampler.task.samples))

    durations = iter([0, 0.5])
    sampler.update = slow_update
    with ThreadPoolExecutor(2) as pool:
        dfo_dist.minimize(
            lambda x: time.sleep(next(durations)) or 1, [0], executor=pool, workers=2, max_evals=2, run_dir="run"
        )
    assert recorded == [1]


@pytest.mark.parametrize("where", ["inline", "threads"])
def test_only_an_evaluations_own_processes_are_ended(where, sampler, tmp_path):
    """A callback, a thread that has ended and another run each start one while an evaluation hangs."""
    others, pids = [], tmp_path / "pids"

    def start(x=None, **how):
        others.append(process := subprocess.Popen(["sleep", "600"], **how))
        return process

    def meanwhile():
        wait_until(lambda: len(pids_in(pids)) == 2)
        start()
        start(env={}, start_new_session=True)

    def hanging(x):
        return bowl(x) if pids.exists() else os.system(f"(sleep 600 & echo $! >> {pids}); echo $$ >> {pids}; sleep 600")

    with ThreadPoolExecutor(4) as pool:
        try:
            other_run = pool.submit(dfo_dist.minimize, lambda x: start().wait(), [0], executor=pool, max_evals=1)
            threading.Thread(target=meanwhile).start()
            options = {"executor": pool if where == "threads" else where, "workers": 1, "max_evals": 3}
            result = dfo_dist.minimize(hanging, [0], timeout=2, callback=start, **options)
            assert column(result, "outcome") == ["timeout", "ok", "ok"]
            assert_ended(pids_in(pids))
            assert len(others) > 3 and all(is_running(process.pid) for process in others) and not other_run.done()
        finally:
            for process in others:
                process.kill()
                process.wait()


def test_the_wrapped_ways_to_start_a_program_can_still_be_shipped(sampler):
    dfo_dist.minimize(bowl, [0], executor="inline", max_evals=1)
    assert pickle.loads(pickle.dumps(os.system)) is os.system


def test_a_failed_training_job_is_reported_once_and_the_run_goes_on(sampler, caplog):
    sampler.job = Job(-1)
    result = dfo_dist.minimize(bowl, [0], executor="inline", max_evals=4)
    assert result.nfev == 4 and sampler.received == [None] * 4
    assert caplog.text.count("A training job failed") == 1 and "non-negative" in caplog.text


def test_a_broken_pool_is_an_error_and_its_processes_end(sampler, tmp_path):
    def crash(x):
        subprocess.Popen(tree_command(tmp_path / "pids"))
        while len(pids_in(tmp_path / "pids")) < 2:
            time.sleep(0.01)
        os._exit(1)

    with ProcessPoolExecutor(1, get_context("spawn")) as pool, pytest.raises(BrokenExecutor):
        dfo_dist.minimize(crash, [0], executor=pool)
    assert_ended(pids_in("pids"))


def test_a_child_that_the_objective_forks_can_still_be_terminated():
    def objective(x):
        child = get_context("fork").Process(target=time.sleep, args=[30])
        child.start()
        time.sleep(0.3)
        child.terminate()
        child.join()
        return child.exitcode

    assert dfo_dist.minimize(objective, [0], executor="inline", max_evals=1).fun == -signal.SIGTERM

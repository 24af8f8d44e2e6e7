"""Recording, reading and resuming runs."""

import errno
import json
import os
import random
import shutil
import signal
import socket
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest

import dfo_dist
from dfo_dist import Status
from dfo_dist.runtime.record import journal
from dfo_dist.runtime.record.folder import Folder
from dfo_dist.runtime.simulated import SimulatedExecutor
from tests.runtime.support import Counted, Job, bowl, column, run_isolated, script, valley, wait_until


def fit(objective=valley, x0=(-1.2, 1), **options):
    return dfo_dist.least_squares(objective, x0, **{"executor": "inline", "workers": 4, "run_dir": "run"} | options)


def snapshot():
    return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


def same(first, second):
    return first.to_pandas().astype(str).equals(second.to_pandas().astype(str))


def test_pyarrow_and_pandas_open_the_history_and_load_gives_the_result():
    result = fit(lambda x: np.append(valley(x), 1) if x[0] > -1.3 else 1 / 0)
    assert same(pa.ipc.open_file("run/history.arrow").read_all(), result.history)
    assert len(pd.read_feather("run/history.arrow")) == result.nfev
    assert json.loads(Path("run/run.json").read_text())["format"] == 2
    saved = dfo_dist.load("run")
    assert str(saved) == str(result) and saved.status is result.status and saved.timing == result.timing
    assert same(saved.history, result.history) and same(saved.training, result.training)
    np.testing.assert_array_equal(saved.covariance, result.covariance)


def test_a_live_run_can_be_read_but_not_driven_twice():
    seen = []

    def look(x):
        seen.append(dfo_dist.load("run"))
        with pytest.raises(RuntimeError, match="Another driver"):
            fit()

    result = fit(callback=look, max_evals=8)
    assert [(live.alive, live.status) for live in seen] == [(True, Status.RUNNING)] * result.rounds
    assert seen[-1].nfev == 8 and seen[-1].cost == result.cost and not dfo_dist.load("run").alive


def test_resuming_carries_on_the_budget_and_the_accounts(tmp_path, sampler):
    counted, sampler.job = Counted(tmp_path / "calls", valley), Job()
    first = fit(counted, max_evals=12, executor=SimulatedExecutor(training=0.5))
    second = fit(counted, max_evals=29, workers=8, executor=SimulatedExecutor(training=0.5))
    assert same(second.history[:12], first.history) and column(second, "purpose")[12:14] == ["check"] * 2
    assert len(counted.calls) == second.nfev == 29 and len(set(counted.calls)) == 27
    assert (second.rounds, second.timing.wall, second.timing.evaluation, second.timing.training) == (6, 6, 29, 2.5)
    assert min(column(second, "started")[12:]) == first.timing.wall


def test_max_time_is_a_limit_on_the_whole_run(sampler):
    walls = [fit(max_time=limit, executor=SimulatedExecutor()).timing.wall for limit in (3.5, 6)]
    assert walls == [3.5, 6]


@pytest.mark.parametrize("method", ["trust-region", "fd"])
def test_resuming_with_wider_bounds_reuses_what_is_known(tmp_path, method):
    counted = Counted(tmp_path / "calls", valley)
    first = fit(counted, bounds=([-2, -2], [0.5, 2]), method=method)
    second = fit(counted, bounds=([-2, -2], [2, 2]), method=method)
    assert first.x[0] == pytest.approx(0.5) and second.success and second.x == pytest.approx([1, 1], abs=1e-4)
    assert sum(call in counted.calls[: first.nfev] for call in counted.calls[first.nfev :]) <= 3


def test_resuming_with_narrower_bounds_stays_within_them():
    fit()
    assert fit(bounds=([-2, -2], [0.5, 2])).x[0] == pytest.approx(0.5)


@pytest.mark.parametrize("budget", [None, 10])
def test_a_finished_run_costs_only_the_check(budget, tmp_path):
    counted = Counted(tmp_path / "calls", valley)
    first, second = fit(counted, max_evals=budget), fit(counted, max_evals=budget)
    assert len(counted.calls) == first.nfev + 2 and second.nfev == (budget or first.nfev + 2)
    assert second.status is first.status and second.cost == first.cost


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fit(lambda x: valley(x) * 1.0001), "objective has changed"),
        (lambda: fit(lambda x: valley(x) + (x - [-1.2, 1]), max_evals=12), "objective has changed"),
        (lambda: fit(lambda x: np.append(valley(x), 0)), "3 numbers"),
        (lambda: fit(lambda x: 1 / 0), "ZeroDivisionError"),
        (lambda: fit(x0=[1, 2, 3]), "2 variables"),
        (lambda: dfo_dist.minimize(bowl, [0, 0], executor="inline", run_dir="run"), "run of least_squares"),
    ],
)
def test_another_problem_is_refused_and_nothing_is_written(call, words):
    fit(max_evals=12)
    before = snapshot()
    with pytest.raises(ValueError, match=words):
        call()
    assert snapshot() == before


def test_noise_and_random_failures_are_not_taken_for_a_change(sampler):
    rng = np.random.default_rng(0)

    def noisy(x, shift=0):
        return np.nan if rng.random() < 0.2 else bowl(x) + 0.1 * rng.normal() + shift

    for resumes in range(1, 20):
        result = dfo_dist.minimize(noisy, [0], executor="inline", run_dir="run", max_evals=15 * resumes)
        assert result.nfev == 15 * resumes
    with pytest.raises(ValueError, match="objective has changed"):
        dfo_dist.minimize(noisy, [0], args=5, executor="inline", run_dir="run")


def test_a_run_that_never_worked_starts_afresh_once_the_objective_is_mended():
    assert fit(lambda x: 1 / 0).status is Status.OBJECTIVE_FAILED
    assert fit().success


def test_folders_that_are_no_run_of_this_release_are_refused():
    with pytest.raises(FileNotFoundError, match="holds no run"):
        dfo_dist.load("run")
    Path("run").mkdir()
    Path("run/result.json").write_text("mine")
    with pytest.raises(ValueError, match=r"result\.json but no run\.json"):
        fit()
    Path("run/run.json").write_text('{"format": 3}')
    with pytest.raises(ValueError, match="in no format that this release"):
        fit()
    assert Path("run/result.json").read_text() == "mine"


def test_a_journal_cut_or_zeroed_anywhere_gives_only_true_records(sampler):
    whole = fit(max_evals=6).history
    data, counts = Path("run/history.arrow").read_bytes(), []
    for end in [*range(0, len(data), 29), len(data)]:
        for tail in b"", bytes(len(data) - end):
            Path("cut.arrow").write_bytes(data[:end] + tail)
            table = pa.Table.from_batches(journal.read(Path("cut.arrow"), [whole.schema]).batches, whole.schema)
            assert table.to_pylist() == whole[: len(table)].to_pylist()
        counts.append(len(table))
    assert counts == sorted(counts) and set(counts) == set(range(7))


def test_a_torn_last_record_is_set_aside_and_the_run_resumes(sampler, caplog):
    sizes = []
    first = fit(max_evals=8, callback=lambda x: sizes.append(os.path.getsize("run/history.arrow")))
    os.truncate("run/history.arrow", sizes[-1] - 10)
    assert (dfo_dist.load("run").nfev, dfo_dist.load("run").status) == (7, Status.INTERRUPTED)
    second = fit(max_evals=12)
    assert same(second.history[:7], first.history[:7]) and len(pd.read_feather("run/history.arrow")) == 12
    assert "torn" in caplog.text and len(list(Path("run").glob("unread-*"))) == 1


def test_a_long_history_ends_in_few_batches(sampler):
    result = fit(max_evals=1200, workers=1, executor=SimulatedExecutor())
    assert pa.ipc.open_file("run/history.arrow").num_record_batches <= 3
    assert same(dfo_dist.load("run").history, result.history)


def test_a_full_disk_is_reported_and_nothing_recorded_is_lost(tmp_path):
    source = f"""
import subprocess, dfo_dist, pathlib
from tests.runtime.support import Counted, sampling
subprocess.run("mkdir disk && mount -t tmpfs -o size=64k tmpfs disk", shell=True, check=True)
counted = Counted(pathlib.Path("calls"))
run = lambda: dfo_dist.minimize(counted, [0, 0], executor="inline", run_dir="disk/run", max_evals=100)
with sampling():
    for attempt in range(2):
        try:
            run()
        except OSError as error:
            assert error.errno == {errno.ENOSPC} and "make room" in str(error), error
            recorded = dfo_dist.load("disk/run").history["x"].to_pylist()
            assert 20 < len(recorded) == len(counted.calls) - 1 - 2 * attempt  # the torn one, and then the checks
        else:
            raise AssertionError("no error")
    subprocess.run("mount -o remount,size=1m disk", shell=True, check=True)
    result = run()
assert result.nfev == 100 and result.history["x"].to_pylist()[:len(recorded)] == recorded
"""
    run_isolated(["python", "-c", source], tmp_path)


def without_flock(*_):
    raise OSError(524, "Unknown error 524")  # as on Cray DVS; Lustre gives ENOSYS, and NFS ENOLCK


def test_without_flock_a_second_driver_is_still_kept_out(sampler, monkeypatch):
    monkeypatch.setattr("fcntl.flock", without_flock)
    monkeypatch.setattr("dfo_dist.runtime.record.lock.LEASE", 3.0)

    def intrude(x):
        assert dfo_dist.load("run").alive
        with pytest.raises(RuntimeError, match="Another driver"):
            Folder("run").lock()
        shutil.copy("run/lease", "lease")
        raise StopIteration

    assert fit(callback=intrude).status is Status.CALLBACK and not dfo_dist.load("run").alive
    Path("run/lease").write_text(Path("lease").read_text().replace(socket.gethostname(), "elsewhere"))  # it was killed
    assert fit(max_evals=8).nfev == 8


def test_a_file_system_on_which_a_renamed_file_goes_stale(sampler, monkeypatch):
    """As on GCS FUSE. Whatever has the file open when it is renamed can write no more."""
    replace = os.replace

    def replace_and_spoil(source, target):
        with open(os.devnull) as stale:
            for file in psutil.Process().open_files():
                if file.path == str(source):
                    os.dup2(stale.fileno(), file.fd)
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_and_spoil)
    fit(max_evals=4)
    assert fit(max_evals=8).nfev == len(pd.read_feather("run/history.arrow")) == 8


KILLED = """
import pathlib, sys, time
from concurrent.futures import ThreadPoolExecutor
import dfo_dist
from tests.runtime.support import Counted, bowl, sampling
counted = Counted(pathlib.Path("calls"), lambda x: time.sleep(0.002) or bowl(x))
with sampling():
    dfo_dist.minimize(counted, [0, 0], executor=ThreadPoolExecutor(4), run_dir="run", max_evals=10**6)
"""


def test_sigkills_lose_and_repeat_nothing_that_was_recorded(tmp_path, sampler):
    counted, recorded, rng = Counted(tmp_path / "calls"), [], random.Random(0)
    for _ in range(3):
        before = len(counted.calls)
        with script(tmp_path, KILLED) as driver:
            wait_until(lambda before=before: len(counted.calls) > before + 20)
            time.sleep(rng.uniform(0, 0.1))
            driver.send_signal(signal.SIGKILL)
        saved = dfo_dist.load("run")
        points = [np.array(x).tobytes().hex() for x in column(saved, "x")]
        assert points[: len(recorded)] == recorded and not saved.alive
        assert len(points) - len(recorded) >= len(counted.calls) - before - 4  # those in flight
        assert sum(call in recorded for call in counted.calls[before:]) <= 2 * bool(recorded)  # the checks
        recorded = points


@pytest.mark.parametrize(
    "form",
    [
        lambda first: first,
        lambda first: first.run_dir,
        lambda first: first.history,
        lambda first: first.history.to_pandas()[["x", "residuals"]],
        lambda first: (column(first, "x"), [[float(f"{r:.5g}") for r in row] for row in column(first, "residuals")]),
    ],
    ids=["result", "folder", "table", "frame", "rounded lists"],
)
def test_a_warm_start_is_free_and_recorded(form, tmp_path):
    first, counted = fit(max_evals=12, run_dir="first"), Counted(tmp_path / "calls", valley)
    second = fit(counted, warm_start=form(first), max_evals=5)
    assert column(second, "purpose")[:13] == ["given"] * 12 + ["check"]
    assert second.nfev == len(counted.calls) == 5 and second.cost <= first.cost * 1.001
    assert column(fit(warm_start=form(first), max_evals=9), "purpose").count("given") == 12


def test_a_warm_start_from_another_objective_is_refused():
    with pytest.raises(ValueError, match="changed since the evaluations in warm_start"):
        dfo_dist.minimize(bowl, [0], warm_start=([0.5, 3], [-7, -9]), executor="inline", run_dir="run")
    assert not Path("run/run.json").exists()

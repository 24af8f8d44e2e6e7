"""Both sides of the benchmark, on problems that need no further package."""

import contextlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy.optimize import minimize

import dfo_dist
from benchmarks import ours
from benchmarks.clocks import Finished
from benchmarks.noise import Case, Form, Noise
from benchmarks.peers.records import scores
from benchmarks.peers.solvers import peers
from benchmarks.peers.trial import Trial
from benchmarks.problems import HALVES, Problem, suite
from benchmarks.problems.nist import regressions
from benchmarks.scores import Measure, Setting
from benchmarks.tracks import Entry

CALIBRATIONS = Setting("calibrations-tuning", Form.LEAST_SQUARES, Noise.NONE, 8)


def measures(peer, problem):
    trial = Trial(Case(problem, peer.form, Noise.NONE), seed=0)
    with contextlib.suppress(Finished):
        peer.solve(trial)
    return {batching: ledger.measures() for batching, ledger in trial.ledgers.items()}


@pytest.mark.parametrize("fit", regressions().values(), ids=lambda fit: fit.name)
def test_each_model_gives_nists_certified_sum_of_squares(fit):
    assert np.sum(fit.residuals(fit.certified) ** 2) == pytest.approx(fit.sum_of_squares, rel=1e-8, abs=1e-20)


def test_scipys_two_ways_of_batching_are_counted_apart():
    plane = Problem("plane", np.full(9, 2.0), lambda x: x - 1, True, 0.0)  # one Gauss–Newton step solves it
    found = measures(peers(Noise.NONE)[0], plane)
    assert found["one batch"] == {"rounds/1": 11, "rounds/8": 3, "rounds/32": 2, "rounds/128": 2}
    assert found["two batches"] == {"rounds/1": 11, "rounds/8": 4, "rounds/32": 3, "rounds/128": 3}


def test_the_record_is_what_the_peer_does_today():
    peer = peers(Noise.NONE)[2]
    (recorded,) = (score for score in scores(CALIBRATIONS) if score.solver == f"{peer.name}, one batch")
    again = [measures(peer, problem)["one batch"]["rounds/8"] for problem in CALIBRATIONS.problems]
    assert recorded.mean == pytest.approx(np.exp(np.log(again).mean()), rel=0.1)


def test_our_cost_is_the_round_of_the_first_solving_point_in_a_plain_run():
    problem = CALIBRATIONS.problems[0]
    history = dfo_dist.least_squares(
        problem.residuals, problem.x0, workers=8, target=problem.target() / 2, executor="inline", run_dir=False
    ).history.to_pandas()
    expected = history["round"][2 * history["value"] <= problem.target()].min()
    assert ours.cost(Entry(CALIBRATIONS, (("synchronous", True),)), 0, seed=0) == expected


def test_stopping_early_leaves_a_problem_unsolved():
    assert ours.cost(Entry(CALIBRATIONS, (("max_evals", 2),)), 0, seed=0) == 200


def test_uneven_durations_reach_the_clock():
    uneven = Setting("calibrations-tuning", Form.LEAST_SQUARES, Noise.NONE, 32, Measure.TIME)
    cost = ours.cost(Entry(uneven), 0, seed=0)
    assert 0 < cost < uneven.cap(4)
    assert not cost.is_integer()


def test_the_solvers_own_time_counts_only_with_uneven_durations(monkeypatch):
    monkeypatch.setattr(ours, "durations", lambda *_: 1.0)
    uneven = Setting("calibrations-tuning", Form.LEAST_SQUARES, Noise.NONE, 8, Measure.TIME)
    options = (("synchronous", True),)
    rounds = ours.cost(Entry(CALIBRATIONS, options), 0, seed=0)
    assert rounds.is_integer()
    assert ours.cost(Entry(uneven, options), 0, seed=0) > rounds


@pytest.mark.parametrize("problem", [p for half in HALVES for p in suite(f"dense-{half}")], ids=lambda p: p.name)
def test_each_dense_problem_has_its_catalogued_minimum(problem):
    found = minimize(problem.value, problem.x0, method="L-BFGS-B", tol=1e-11, options={"maxfun": 10**5})
    assert abs(found.fun - problem.f_star) < 0.01 * (problem.target() - problem.f_star)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_run_and_its_workers(number):
    command = [sys.executable, "-m", "benchmarks", "run", "dense-tuning", "--dry", "--processes", "1"]
    run = psutil.Popen(command, cwd=Path(ours.__file__).parents[1], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    workers = []
    try:
        while run.poll() is None and not any(worker.cpu_times().user > 0.3 for worker in workers):
            time.sleep(0.1)
            workers = run.children()
        for process in run, *workers:
            process.send_signal(number)
        run.communicate(timeout=20)  # until the workers have closed the pipes too
    finally:
        for process in run, *workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    assert run.returncode == -number

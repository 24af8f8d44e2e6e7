"""The driver's scheduling and accounts, on the simulated clock."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dfo_dist
from dfo_dist import Status
from dfo_dist.runtime.pacing import Demand
from dfo_dist.runtime.simulated import SimulatedExecutor
from tests.runtime.support import Job, bowl, column, sampling, valley


def simulate(executor, objective=bowl, **options):
    return dfo_dist.minimize(objective, [0, 0], executor=executor, run_dir=False, **options)


def log_normal(sigma, seed=0):
    rng = np.random.default_rng(seed)
    return lambda x: rng.lognormal(0, sigma)


def test_a_free_worker_does_not_wait_for_the_slowest(sampler):
    busy = {
        synchronous: simulate(SimulatedExecutor(16, log_normal(1)), max_time=100, synchronous=synchronous)
        for synchronous in (False, True)
    }
    assert busy[False].timing.utilization > 0.99 and busy[True].timing.utilization < 0.4


def test_one_straggler_holds_the_others_up_only_briefly_and_is_still_used(sampler):
    durations = itertools.chain([10.0], itertools.repeat(1.0))
    result = simulate(SimulatedExecutor(4, lambda x: next(durations)), max_time=12)
    assert result.timing.utilization > 0.95
    assert len(sampler.task.samples) == column(result, "outcome").count("ok") > 32
    assert 10.0 in np.subtract(column(result, "finished"), column(result, "started"))


def test_nearly_equal_durations_cost_nothing_against_synchronous_rounds():
    results = [
        dfo_dist.least_squares(
            valley, [-1.2, 1], executor=SimulatedExecutor(8, log_normal(0.02)), run_dir=False, synchronous=synchronous
        )
        for synchronous in (False, True)
    ]
    assert results[0].success and results[0].rounds <= results[1].rounds + 1
    assert len(set(column(results[0], "submitted"))) == results[0].rounds


def test_workers_that_fall_out_of_step_are_brought_together_again(sampler):
    durations = itertools.chain([1.0] * 8, [1.4, 1.7], itertools.repeat(1.0))
    simulate(SimulatedExecutor(8, lambda x: next(durations)), max_time=10)
    assert sampler.counts[-3:] == [8, 8, 8]


def test_a_slow_solver_leaves_few_workers_idle(sampler):
    result = simulate(SimulatedExecutor(32, log_normal(1), solver=0.2), max_time=100)
    assert result.timing.utilization > 0.93  # with no points in reserve, each would wait 0.3 s in 1.65: 0.85


def test_workers_stay_idle_if_the_method_has_no_use_for_them(sampler):
    sampler.most = 3
    result = simulate(SimulatedExecutor(12), max_evals=30)
    assert result.timing.wall == 10 and result.timing.utilization == pytest.approx(0.25)


def test_demand_falls_to_what_the_method_uses_and_rises_when_it_takes_every_slot():
    demand = Demand(100)
    counts = []
    for rounds, (in_flight, filled) in enumerate([(7, False)] * 6 + [(7, True)], 1):
        demand.observe(rounds, in_flight, filled)
        counts.append(demand.count())
    assert counts == [100] * 4 + [7, 7, 100]


@pytest.mark.parametrize(
    ("options", "synchronous", "wall", "hidden"),
    [
        ({"training": 0.5}, False, 5, 2.5),
        ({"training": 0.5, "overlap": False}, False, 7.5, 0),
        ({"training": 1.5}, True, 7.5, 5),
        ({"training": 0.5, "solver": 0.25}, True, 6.5, 2.5),
    ],
)
def test_the_accounts_are_exact(options, synchronous, wall, hidden, sampler):
    sampler.job = Job()
    timing = simulate(SimulatedExecutor(4, **options), max_evals=20, synchronous=synchronous).timing
    assert (timing.wall, timing.evaluation, timing.training_hidden) == (wall, 20, hidden)
    assert timing.training == 5 * options["training"] and timing.solver == 6 * options.get("solver", 0)
    assert timing.utilization == pytest.approx(20 / 4 / (wall - timing.startup))


def test_no_evaluation_waits_for_slow_training(sampler):
    sampler.job = Job()
    assert simulate(SimulatedExecutor(4, training=100), max_evals=20).timing.wall == 5


def test_the_points_of_a_lost_node_run_again_and_are_not_marked_bad(sampler):
    result = simulate(SimulatedExecutor(8, losses=[1.5], node_size=4, recovery=3), max_time=8)
    rows = result.history.to_pylist()
    lost = [row["x"] for row in rows if row["outcome"] == "lost"]
    assert len(lost) == 4 and all(x in [row["x"] for row in rows if row["outcome"] == "ok"] for x in lost)
    assert result.nfail == 0 and np.isfinite(sampler.task.samples.values).all()
    assert min(sampler.counts) <= 4 and sampler.task.workers == 8


def test_a_point_that_kills_every_node_is_given_up(sampler):
    result = simulate(SimulatedExecutor(1, losses=[0.5, 1.0, 1.5, 2.0]), max_evals=5)
    assert column(result, "outcome") == ["lost", "lost", "lost", "failed", "ok"]


def test_no_evaluation_is_ended_unless_a_timeout_is_given(sampler):
    def run(**options):
        durations = itertools.chain([0.01] * 20, itertools.repeat(2000.0))
        return Counter(
            column(simulate(SimulatedExecutor(4, lambda x: next(durations)), max_evals=30, **options), "outcome")
        )

    assert run() == {"ok": 30} and run(timeout=1000) == {"ok": 20, "timeout": 10}


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    workers=st.integers(1, 12),
    budget=st.integers(1, 60),
    sigma=st.sampled_from([0, 0.05, 1]),
    losses=st.lists(st.floats(0, 10), max_size=6).map(sorted),
    recovery=st.sampled_from([0, 2]),
    solver=st.sampled_from([0, 0.3]),
    failing=st.sampled_from([0, 0.3, 1]),
    synchronous=st.booleans(),
)
def test_whatever_happens_the_budget_and_the_slots_hold(
    workers, budget, sigma, losses, recovery, solver, failing, synchronous
):
    calls, rng = [], np.random.default_rng(0)

    def objective(x):
        calls.append(x)
        return np.nan if rng.random() < failing else bowl(x)

    executor = SimulatedExecutor(
        workers, log_normal(sigma), solver=solver, training=0.4, losses=losses, node_size=3, recovery=recovery
    )
    with sampling(Job()):
        result = simulate(executor, objective, max_evals=budget, synchronous=synchronous)
    assert len(calls) == result.nfev == result.history.num_rows <= budget
    assert result.status is Status.OBJECTIVE_FAILED or (result.status, result.nfev) == (Status.MAX_EVALS, budget)
    started, finished = np.array(column(result, "started")), np.array(column(result, "finished"))
    assert ((started[:, None] >= started) & (started[:, None] < finished)).sum(axis=1).max() <= workers
    assert result.timing.training_hidden <= result.timing.training + 1e-9


@pytest.mark.parametrize("solver", [0.2, 2])
def test_with_many_variables_a_slow_solver_plans_ahead_of_equal_evaluations(sampler, solver):
    executor = SimulatedExecutor(16, solver=solver)
    result = dfo_dist.minimize(bowl, np.zeros(200), executor=executor, max_time=60, run_dir=False, progress=False)
    assert result.timing.utilization > 0.9 > 1 / (1 + solver)

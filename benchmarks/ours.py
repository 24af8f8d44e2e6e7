"""dfo_dist's side: the real driver, on the simulated clock."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import dfo_dist
from benchmarks.clocks import FIXED_ROUNDS, PENALTY, Finished, durations, round_cap
from benchmarks.noise import Case, Form
from benchmarks.problems.problem import generator
from benchmarks.scores import Measure
from benchmarks.tracks import Entry
from dfo_dist.methods.status import Status
from dfo_dist.runtime.executor import Event, log
from dfo_dist.runtime.history import Evaluation
from dfo_dist.runtime.simulated import SimulatedExecutor
from dfo_dist.surrogates import Array

FAILURE_RATE = 0.1
NODE_LIFE = 20  # rounds between the deaths of nodes; the first comes at a random moment within as many
NODE_SIZE = 8
NODE_RECOVERY = 1  # rounds


class Refereed(SimulatedExecutor):
    """Ends the run at the moment when a point that solves the case is delivered. The solver never learns the target."""

    def __init__(self, case: Case, **cluster: Any) -> None:
        super().__init__(**cluster)
        self._case = case

    def wait(self, until: float) -> Iterator[Event]:
        for event in super().wait(until):
            if isinstance(event, Evaluation) and self._solves(event):
                raise Finished
            yield event

    def _solves(self, evaluation: Evaluation) -> bool:
        return evaluation.output is not None and self._case.problem.value(evaluation.x) <= self._case.target


def cost(entry: Entry, index: int, seed: int) -> float:
    """One run on the entry's problem of this index."""
    setting = entry.setting
    problem = setting.problems[index]
    case, rng = Case(problem, setting.form, setting.noise), generator(problem.name, seed)

    def objective(x: Array) -> Array:
        seen = case.observe(x, rng)[0]
        return seen * np.nan if entry.faults and rng.random() < FAILURE_RATE else seen

    cluster: dict[str, Any] = {"seed": seed}
    limits: dict[str, Any] = {"max_time": setting.cap(problem.n)}
    if setting.measure is Measure.TIME:
        cluster["duration"] = lambda _: float(durations(rng, ()))
        limits["max_evals"] = round_cap(problem.n, setting.workers) * setting.workers
    if entry.faults:
        deaths = itertools.count(rng.uniform(0, NODE_LIFE), NODE_LIFE)
        cluster |= {"losses": deaths, "node_size": NODE_SIZE, "recovery": NODE_RECOVERY}
    if setting.measure is Measure.RETURNED:
        executor, limits = SimulatedExecutor(**cluster), {"max_time": FIXED_ROUNDS}
    else:
        executor = Refereed(case, **cluster)

    solve = dfo_dist.least_squares if setting.form is Form.LEAST_SQUARES else dfo_dist.minimize
    options = {"bounds": problem.bounds, "workers": setting.workers, "seed": seed, **limits, **dict(entry.options)}
    try:
        result = solve(objective, problem.x0, executor=executor, run_dir=False, progress=False, **options)
    except Finished:
        return executor.now()
    except Exception as error:
        error.add_note(f"in {entry.name}, on {problem.name} with seed {seed}")
        raise
    if result.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    if setting.measure is Measure.RETURNED:
        return case.remaining(problem.value(result.x))
    return PENALTY * setting.cap(problem.n)


def _prepare() -> None:
    threadpool_limits(1)
    log.setLevel(logging.ERROR)  # some problems do ignore a variable


def run(entries: Iterable[Entry], seeds: int, processes: int) -> Iterator[tuple[Entry, pd.DataFrame]]:
    """Each entry's runs, as soon as they are complete. Later entries keep the processes busy meanwhile."""
    pool = ProcessPoolExecutor(processes, initializer=_prepare)
    try:
        jobs = {
            entry: [
                (problem.name, seed, pool.submit(cost, entry, index, seed))
                for (index, problem), seed in itertools.product(enumerate(entry.setting.problems), range(seeds))
            ]
            for entry in entries
        }
        for entry, submitted in jobs.items():
            rows = [(name, seed, future.result()) for name, seed, future in submitted]
            yield entry, pd.DataFrame(rows, columns=["problem", "seed", "cost"])
    finally:
        pool.shutdown(cancel_futures=True)

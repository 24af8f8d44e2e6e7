"""dfo_dist's side: the real driver, on the simulated clock."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np
import pandas as pd

import dfo_dist
from benchmarks.clocks import FIXED_ROUNDS, PENALTY, Finished, durations, round_cap
from benchmarks.noise import Case, Form
from benchmarks.pool import pool
from benchmarks.problems.problem import Problem, generator
from benchmarks.problems.simulations import simulation
from benchmarks.scores import Measure, Stop
from benchmarks.tracks import Entry
from dfo_dist.methods.finite_difference import FiniteDifferenceSettings
from dfo_dist.methods.result import Result
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region import TrustRegionSettings
from dfo_dist.problem import Array
from dfo_dist.runtime.executors.base import Evaluation, Event
from dfo_dist.runtime.simulated import SimulatedExecutor

FAILURE_RATE = 0.1
NODE_LIFE = 20  # rounds between the deaths of nodes; the first comes at a random moment within as many
NODE_SIZE = 8
NODE_RECOVERY = 1  # rounds
TIGHT = {"ftol": 1e-10, "xtol": 1e-8}  # where reach is scored, so that no run stops short of its target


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


def tightened(options: dict[str, Any]) -> dict[str, Any]:
    """The options with tight stopping tests, but for those that they set themselves."""
    defaults = FiniteDifferenceSettings() if options.get("method") == "fd" else TrustRegionSettings()
    settings = options.get("settings", defaults)
    unset = {name: value for name, value in TIGHT.items() if getattr(settings, name, 0) == getattr(defaults, name, 1)}
    return options | {"settings": dataclasses.replace(settings, **unset)}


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
        cluster |= {"duration": lambda _: float(durations(rng, ())), "solver": "measured", "training": "measured"}
        limits["max_evals"] = round_cap(problem.n, setting.workers) * setting.workers
    if entry.faults:
        deaths = itertools.count(rng.uniform(0, NODE_LIFE), NODE_LIFE)
        cluster |= {"losses": deaths, "node_size": NODE_SIZE, "recovery": NODE_RECOVERY}
    if setting.measure is Measure.RETURNED:
        executor, limits = SimulatedExecutor(**cluster), {"max_time": FIXED_ROUNDS}
    else:
        executor = Refereed(case, **cluster)

    try:
        result = _solve(entry, problem, objective, seed, executor, tightened(limits | dict(entry.options)))
    except Finished:
        return executor.now()
    if setting.measure is Measure.RETURNED:
        return case.remaining(problem.value(result.x))
    return PENALTY * setting.cap(problem.n)


def stop(entry: Entry, name: str, seed: int) -> Stop:
    """One run on a simulation with the default stopping tests, until it returns."""
    problem, executor, reach, evaluations = simulation(name), SimulatedExecutor(seed=seed), np.inf, 0

    def objective(x: Array) -> Array:
        nonlocal reach, evaluations
        residuals, evaluations = problem.outputs(x), evaluations + 1
        if problem.reduce(residuals) <= problem.target():
            reach = min(reach, executor.now() + 1)  # it is called as the round begins
        return residuals[: problem.observed.size]

    options = {"max_time": entry.setting.cap(problem.n), "prior": problem.prior, **dict(entry.options)}
    result = _solve(entry, problem, objective, seed, executor, options)
    return Stop.judge(
        problem,
        entry.setting.workers,
        rounds=executor.now(),
        reach=reach,
        evaluations=evaluations,
        value=problem.value(result.x),
        success=result.success,
        status=result.status.name.lower(),
    )


def _solve(
    entry: Entry,
    problem: Problem,
    objective: Callable[[Array], Array],
    seed: int,
    executor: SimulatedExecutor,
    options: dict[str, Any],
) -> Result:
    solve = dfo_dist.least_squares if entry.setting.form is Form.LEAST_SQUARES else dfo_dist.minimize
    options = {"bounds": problem.bounds, "workers": entry.setting.workers, "seed": seed, **options}
    try:
        result = solve(objective, problem.x0, executor=executor, run_dir=False, progress=False, **options)
    except Exception as error:
        error.add_note(f"in {entry}, on {problem.name} with seed {seed}")
        raise
    if result.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    return result


def _row(entry: Entry, index: int, name: str, seed: int) -> dict[str, Any]:
    stops = entry.setting.measure is Measure.STOP
    figures = dataclasses.asdict(stop(entry, name, seed)) if stops else {"cost": cost(entry, index, seed)}
    return {"problem": name, "seed": seed, **figures}


def run(entries: Iterable[Entry], seeds: int, processes: int) -> Iterator[tuple[Entry, pd.DataFrame]]:
    """Each entry's runs, as soon as they are complete. Later entries keep the processes busy meanwhile."""
    futures: dict[tuple[Entry, str, int], Future[dict[str, Any]]] = {}

    def submit(entry: Entry, index: int, name: str, seed: int) -> Future[dict[str, Any]]:
        """Suites that share a problem share its runs."""
        key = dataclasses.replace(entry, setting=dataclasses.replace(entry.setting, suite="")), name, seed
        if key not in futures:
            futures[key] = executor.submit(_row, entry, index, name, seed)
        return futures[key]

    with pool(processes) as executor:
        jobs = {
            entry: [
                submit(entry, *problem, seed) for problem in enumerate(entry.setting.sizes) for seed in range(seeds)
            ]
            for entry in entries
        }
        for entry, submitted in jobs.items():
            yield entry, pd.DataFrame([future.result() for future in submitted])

"""dfo_dist's side: the real driver, on the simulated clock."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.optimize import Bounds, NonlinearConstraint

import dfo_dist
from benchmarks.clocks import Finished
from benchmarks.designs.problems import Design, Family, design
from benchmarks.designs.problems.design import VIOLATION
from benchmarks.designs.runs import row
from benchmarks.designs.tracks import DesignSetting
from benchmarks.ours import tightened
from benchmarks.scores import Measure, Stop
from dfo_dist.methods.result import Result
from dfo_dist.methods.status import Status
from dfo_dist.problem import Array
from dfo_dist.runtime.executors.base import Event
from dfo_dist.runtime.simulated import SimulatedExecutor
from dfo_dist.simulators import Function

Simulate = Callable[[Array], tuple[Array, Array]]


class Watched(SimulatedExecutor):
    """Simulates a design once at each point, and notes when a good one comes. Where reach is scored, that ends it."""

    def __init__(self, problem: Design, setting: DesignSetting, seed: int) -> None:
        super().__init__(seed=seed)
        self.problem, self.setting, self.reach, self.evaluations = problem, setting, np.inf, 0
        self.limited = np.empty(0)  # the limited outputs of the last simulation

    def simulate(self, x: Array) -> tuple[Array, Array]:
        f, self.limited, merit = self.problem.observe(x, self.setting.noise)
        self.evaluations += 1
        if merit <= self.problem.target():
            self.reach = min(self.reach, self.now() + 1)  # it is called as the round begins
        return f, self.limited

    def wait(self, until: float) -> Iterator[Event]:
        for event in super().wait(until):
            if self.setting.measure is Measure.ROUNDS and self.reach <= self.now():
                raise Finished
            yield event


def run(setting: DesignSetting, name: str, seed: int) -> dict[str, Any]:
    """Where reach is scored the stopping tests are tight, as the peers' are. Otherwise all is at its default."""
    problem = design(name)
    watched = Watched(problem, setting, seed)
    options = {"workers": setting.workers, "seed": seed, "executor": watched, "max_time": setting.cap(problem.n)}
    options |= {"run_dir": False, "progress": False}
    ending, faults = {"value": np.inf, "success": False, "status": "reached"}, {}
    try:
        result = _solve(watched, options if setting.measure is Measure.STOP else tightened(options))
    except Finished:
        pass
    except Exception as error:
        error.add_note(f"on {name} with {setting.workers} workers and seed {seed}")
        raise
    else:
        if result.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        f, c = problem.simulate(result.x)
        ending = {"value": problem.merit(f, c), "success": result.success, "status": result.status.name.lower()}
        faults = {"infeasible": not feasible(problem, result.x, c), "short": not problem.good(f, c)}
    counts = {"rounds": watched.now(), "reach": watched.reach, "evaluations": watched.evaluations}
    stop = Stop.judge(problem, setting.workers, **counts, **ending)
    false_successes = {fault: ending["success"] and faults[fault] for fault in ("infeasible", "short")}
    return row(name, setting.noise, setting.measure, setting.workers, stop, seed) | false_successes


def feasible(problem: Design, x: Array, c: Array) -> bool:
    """Stricter than good: an inequality must hold as evaluated."""
    allowed = all(x[index] in values for index, values in problem.allowed.items())
    return allowed and bool((problem.violations(c) <= VIOLATION * problem.equalities).all())


def _solve(watched: Watched, options: dict[str, Any]) -> Result:
    problem, bounds = watched.problem, Bounds(watched.problem.lower, watched.problem.upper)
    if watched.setting.family is Family.MINIMAX:
        return dfo_dist.minimax(lambda x: watched.simulate(x)[0], problem.x0, bounds=bounds, **options)
    if not all(map(problem.is_integer, problem.allowed)):
        return _with_catalogues(problem, watched.simulate).optimize(**options)
    if problem.allowed:
        options["integrality"] = np.isin(np.arange(problem.n), list(problem.allowed))
    if problem.c_size.size:  # they are called right after the objective, at the same point
        options["constraints"] = [NonlinearConstraint(lambda _: watched.limited, problem.c_lower, problem.c_upper)]
    return dfo_dist.minimize(lambda x: watched.simulate(x)[0].item(), problem.x0, bounds=bounds, **options)


def _with_catalogues(problem: Design, simulate: Simulate) -> Function:
    """The limited outputs that share their limits are one array."""
    parameters: dict[str, dict[str, Any]] = {}
    for i, (start, lower, upper) in enumerate(np.c_[problem.x0, problem.lower, problem.upper].tolist()):
        if i in problem.allowed and not problem.is_integer(i):
            parameters[f"x{i}"] = {"start": start, "values": problem.allowed[i].tolist()}
        else:
            parameters[f"x{i}"] = {"start": start, "lower": lower, "upper": upper, "integer": problem.is_integer(i)}
    ends, groups = np.unique(np.c_[problem.c_lower, problem.c_upper], axis=0, return_inverse=True)
    limits = {
        f"c{k}": {side: end for side, end in zip(("lower", "upper"), pair, strict=True) if np.isfinite(end)}
        for k, pair in enumerate(ends.tolist())
    }

    def outputs(**values: float) -> dict[str, float | Array]:
        f, c = simulate(np.array([values[name] for name in parameters], dtype=float))
        return {"f": f.item()} | {name: c[groups == k] for k, name in enumerate(limits)}

    return Function(outputs, parameters=parameters, outputs={"f": {"minimize": True}} | limits)

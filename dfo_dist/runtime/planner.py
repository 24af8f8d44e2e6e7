"""One step of the solver: take in what has arrived, and say what to do next. Nothing else touches the solver."""

import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from dfo_dist.methods.diagnostics import EARLY_GRADIENTS
from dfo_dist.methods.solver import Solver
from dfo_dist.methods.status import Status
from dfo_dist.problem.limits import Limited
from dfo_dist.runtime import log
from dfo_dist.runtime.executors.base import Evaluation
from dfo_dist.runtime.executors.worker import UNINFORMATIVE, Trained
from dfo_dist.surrogates import TrainingJob


@dataclass(frozen=True)
class Plan:
    status: Status
    evaluations: list[Evaluation]
    filled: bool  # whether the method used every slot that it was offered
    job: TrainingJob | None
    rounds: int
    budget: int
    advanced: bool  # whether a round has ended


class Planner:
    def __init__(self, solver: Solver, callback: Callable[..., Any] | None) -> None:
        self.solver = solver
        self._callback = callback
        self._wants_result = callback is not None and _takes_result(callback)
        self._orders = itertools.count()
        self._ignored: set[int] = set()
        self._watching = True  # for ignored variables, which show only early on

    def tell(self, arrived: list[Evaluation]) -> None:
        informative = [evaluation for evaluation in arrived if evaluation.report.outcome not in UNINFORMATIVE]
        for sizes in {e.report.sizes for e in informative if e.output is not None and e.report.sizes}:
            self.solver.resize(sizes)
        if informative:
            self.solver.restore(np.array([e.x for e in informative]), [e.output for e in informative])
        self.solver.charge(len(arrived))

    def step(self, arrived: list[Evaluation], trained: Trained | None, workers: int, count: int) -> Plan:
        solver = self.solver
        solver.workers = max(workers, 1)
        earlier = solver.rounds
        if trained is not None:
            solver.receive(trained.model)
        self.tell(arrived)
        proposals = solver.propose(count)
        evaluations = [Evaluation(p.x, p.purpose, solver.rounds + 1, next(self._orders)) for p in proposals]
        job = solver.training_job() if arrived or proposals or (count and not solver.pending) else None
        advanced = solver.rounds > earlier
        if advanced and self._watching:
            self._name_ignored()
        filled = len(proposals) >= count
        return Plan(solver.status, evaluations, filled, job, solver.rounds, solver.max_evals, advanced)

    def call_back(self) -> bool:
        """Call the user's callback as SciPy does, and return whether it asked to stop."""
        if self._callback is None:
            return False
        solver = self.solver
        x, value = solver.best
        try:
            if self._wants_result:
                row, squares = solver.samples.winner, solver.goal.squares
                residuals = np.array([np.nan]) if row is None else solver.goal.own(solver.samples.outputs([row])[0])
                values = {"fun": residuals, "cost": value} if squares else {"fun": value}
                if row is not None and isinstance(solver.goal, Limited):
                    values["maxcv"] = -solver.goal.margins(solver.samples.raw[row]).min(initial=0) + 0.0
                counts = {"nfev": solver.nfev, "nit": solver.rounds, "rounds": solver.rounds}
                self._callback(intermediate_result=OptimizeResult(x=x, **values, **counts))
            else:
                self._callback(x)
        except StopIteration:
            return True
        return False

    def _name_ignored(self) -> None:
        self._watching = self.solver.nfev < EARLY_GRADIENTS * (self.solver.space.n + 1)
        if found := [index for index in self.solver.ignored if index not in self._ignored]:
            self._ignored.update(found)
            names = ", ".join(self.solver.space.names[index] for index in found)
            log.warning("The objective seems to ignore %s: changing it had no effect on the output.", names)


def _takes_result(callback: Callable[..., Any]) -> bool:
    try:
        return set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # some built-in functions have no signature
        return False

"""One step of the solver: take in what has arrived, and say what to do next. Nothing else touches the optimizer."""

import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from dfo_dist.methods.diagnostics import EARLY_GRADIENTS
from dfo_dist.methods.optimizer import Optimizer
from dfo_dist.methods.status import Status
from dfo_dist.runtime.executor import log
from dfo_dist.runtime.history import UNINFORMATIVE, Evaluation
from dfo_dist.runtime.worker import Trained
from dfo_dist.surrogates import Array, TrainingJob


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
    def __init__(self, optimizer: Optimizer, names: list[str], callback: Callable[..., Any] | None) -> None:
        self.optimizer = optimizer
        self._names, self._callback = names, callback
        self._wants_result = callback is not None and _takes_result(callback)
        self._orders = itertools.count()
        self._ignored: set[int] = set()
        self._watching = True  # for ignored variables, which show only early on
        self._best: tuple[float, Array] = (np.inf, np.array([np.nan]))

    def restore(self, points: Array, outputs: list[Any]) -> None:
        """Tell results without copying them."""
        self.optimizer.restore(points, outputs)
        if self._wants_result and self.optimizer.least_squares:
            for inside, output in zip(self.optimizer.space.contains(points), outputs, strict=True):
                if inside and output is not None and (squares := output @ output) < self._best[0]:
                    self._best = squares, output

    def tell(self, arrived: list[Evaluation]) -> None:
        informative = [evaluation for evaluation in arrived if evaluation.report.outcome not in UNINFORMATIVE]
        if informative:
            self.restore(np.array([e.x for e in informative]), [e.output for e in informative])
        self.optimizer.charge(len(arrived))

    def step(self, arrived: list[Evaluation], trained: Trained | None, workers: int, count: int) -> Plan:
        optimizer = self.optimizer
        optimizer.workers = max(workers, 1)
        earlier = optimizer.rounds
        if trained is not None:
            optimizer.receive(trained.model)
        self.tell(arrived)
        proposals = optimizer.propose(count)
        evaluations = [Evaluation(p.x, p.purpose, optimizer.rounds + 1, next(self._orders)) for p in proposals]
        job = optimizer.training_job() if arrived or proposals or (count and not optimizer.pending) else None
        advanced = optimizer.rounds > earlier
        if advanced and self._watching:
            self._name_ignored()
        filled = len(proposals) >= count
        return Plan(optimizer.status, evaluations, filled, job, optimizer.rounds, optimizer.max_evals, advanced)

    def call_back(self) -> bool:
        """Call the user's callback as SciPy does, and return whether it asked to stop."""
        if self._callback is None:
            return False
        optimizer = self.optimizer
        x, value = optimizer.best
        try:
            if self._wants_result:
                values = {"fun": np.copy(self._best[1]), "cost": value} if optimizer.least_squares else {"fun": value}
                counts = {"nfev": optimizer.nfev, "nit": optimizer.rounds, "rounds": optimizer.rounds}
                self._callback(intermediate_result=OptimizeResult(x=x, **values, **counts))
            else:
                self._callback(x)
        except StopIteration:
            return True
        return False

    def _name_ignored(self) -> None:
        self._watching = self.optimizer.nfev < EARLY_GRADIENTS * (self.optimizer.space.n + 1)
        if found := [index for index in self.optimizer.ignored if index not in self._ignored]:
            self._ignored.update(found)
            names = ", ".join(self._names[index] for index in found)
            log.warning("The objective seems to ignore %s: changing it had no effect on the output.", names)


def _takes_result(callback: Callable[..., Any]) -> bool:
    try:
        return set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # some built-in functions have no signature
        return False

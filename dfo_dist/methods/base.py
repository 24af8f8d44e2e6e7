"""What a method is given, and what it must provide."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from dfo_dist.methods.desk import Desk
from dfo_dist.methods.status import Status
from dfo_dist.problem import Array, Mask
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.samples import Proposal, Samples
from dfo_dist.problem.space import Space
from dfo_dist.surrogates import TrainingJob


@dataclass
class Task:
    """The problem and the run so far. `workers` may change between calls."""

    space: Space
    samples: Samples
    workers: int
    noise: bool | float | None  # None: find out; True: there is some; a float: each output's standard deviation
    rng: np.random.Generator
    target: float | None = None  # as a sample's value

    @property
    def goal(self) -> Goal:
        return self.samples.goal

    @cached_property
    def desk(self) -> Desk:
        return Desk(self.space)

    @cached_property
    def goal_by_coordinates(self) -> Goal:
        return self.goal.about(self.space, np.zeros(self.space.n), np.ones(self.space.n), 1.0)


@dataclass(frozen=True)
class Answer:
    """A method's best point. Under noise, `outputs` and `value` are estimates and not one draw."""

    x: Array
    outputs: Array
    value: float
    noise: float = 0.0  # the standard deviation of one evaluation of `value`
    standard_error: float = 0.0  # of `value`
    jacobian: Array | None = None  # of `outputs`, by the free variables
    jacobian_doubt: Array | None = None  # the covariance of its rows, summed over them
    forecasts: tuple[Array, Array] | None = None  # the outputs that the goal does not use, and their Jacobian
    multipliers: Array | None = None  # of the goal's rows, then of the polytope's
    normals: Array | None = None  # of the limits that hold x
    scale: Array | None = None  # of the variables, as the run has found it
    minima: tuple[tuple[Array, float], ...] = ()
    influential: Mask | None = None  # free variables that are known to matter here
    remark: str = ""  # how close to the minimum it is, and what is special about it
    extras: dict[str, Any] = field(default_factory=dict)  # copied into the result


class Method(Protocol):
    """A method reads results from `task.samples`, which may hold any evaluations before it is first called."""

    @property
    def status(self) -> Status | None:
        """Set once the method has finished."""

    @property
    def iterations(self) -> int: ...

    def update(self) -> None:
        """Take in the samples added since the last call, and set `status` if they end the run."""

    def propose(self, count: int) -> list[Proposal]:
        """At most `count` useful points, each passed through `task.space.snap`. None only to finish or to wait."""

    def withdraw(self, proposal: Proposal) -> None:
        """Stop waiting for a point that will not be evaluated."""

    def training_job(self) -> TrainingJob | None:
        """Work for the trainer, if there is any. No other job is requested until this one is received."""

    def receive(self, trained: Any) -> None:
        """Take what the last job returned, or None if it could not be run."""

    def answer(self) -> Answer:
        """Called only once some evaluation has succeeded."""

"""What a method is given, and what it must provide."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from dfo_dist.methods.geometry import reflect
from dfo_dist.methods.samples import Proposal, Samples
from dfo_dist.methods.space import Space
from dfo_dist.methods.status import Status
from dfo_dist.surrogates import Array, Mask, TrainingJob


@dataclass
class Task:
    """The problem and the run so far. `workers` may change between calls."""

    space: Space
    samples: Samples
    least_squares: bool
    workers: int
    noise: bool | float | None  # None: find out; True: there is some; a float: each output's standard deviation
    rng: np.random.Generator
    quantize: Callable[[Array], Array] | None = None  # from a full vector to the one that the objective would use
    target: float | None = None  # as a sample's value

    @property
    def outputs(self) -> int:
        """How many an evaluation has, once one has succeeded."""
        assert self.samples.best is not None
        return self.samples.outputs([self.samples.best]).size

    def snap(self, x: Array) -> Array:
        """The point that would really be evaluated. Only rounding crosses a bound."""
        space = self.space
        x = np.clip(x, space.lower, space.upper)
        if self.quantize is not None:
            x = np.clip(np.asarray(self.quantize(space.expand(x)), dtype=float)[space.free], space.lower, space.upper)
        return x

    def moved(self, x: Array, variable: int, offset: float) -> Array | None:
        """`x` with one variable moved by `offset`, or by as much more as its rounding needs. None if it cannot be."""
        space, axis = self.space, np.arange(len(x)) == variable
        while 0 < abs(offset) < np.inf:
            point = self.snap(reflect(x, np.where(axis, offset, 0), space.lower, space.upper))
            if point[variable] != x[variable]:
                return point
            offset = 2 * offset if abs(offset) < 4 * space.width[variable] else 0
        return None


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
        """At most `count` useful points, each passed through `task.snap`. None only to finish or to wait."""

    def withdraw(self, proposal: Proposal) -> None:
        """Stop waiting for a point that will not be evaluated."""

    def training_job(self) -> TrainingJob | None:
        """Work for the trainer, if there is any. No other job is requested until this one is received."""

    def receive(self, trained: Any) -> None:
        """Take what the last job returned, or None if it could not be run."""

    def answer(self) -> Answer:
        """Called only once some evaluation has succeeded."""

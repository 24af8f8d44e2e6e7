"""What every kind of simulation shares: named parameters go in, and named outputs make the objective."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dfo_dist.problem import Array, goal
from dfo_dist.problem.space import Space
from dfo_dist.simulators.errors import ProblemError, under
from dfo_dist.simulators.outputs import Goal
from dfo_dist.simulators.parameters import Parameter, Rounding

if TYPE_CHECKING:
    from scipy.optimize import Bounds

    from dfo_dist.methods.result import Result

T = TypeVar("T")


class Simulation(ABC):
    """An objective with its own start and bounds. Calling it takes the parameters' values, in order."""

    def __init__(self, parameters: Mapping[str, Parameter], goal: Goal, formats: Mapping[str, list[str]]) -> None:
        if not parameters:
            raise ProblemError("name at least one parameter", "parameters")
        self.parameters, self.names, self.goal = dict(parameters), list(parameters), goal
        self.least_squares = goal.name is None
        self.formats = [formats.get(name, []) for name in parameters]
        self._roundings = []
        for (name, parameter), specs in zip(parameters.items(), self.formats, strict=True):
            with under("parameters", name):
                self._roundings.append(Rounding(parameter, specs))

    @abstractmethod
    def evaluate(self, x: ArrayLike) -> dict[str, Array]:
        """Run once, and return every output by name."""

    def __call__(self, x: ArrayLike) -> Array | float:
        return self.objective(self.evaluate(x))

    def objective(self, outputs: Mapping[str, Array]) -> Array | float:
        """The weighted residuals, or the value to minimise."""
        return self.goal.objective(outputs)

    @property
    def x0(self) -> Array:
        return self.quantize([parameter.start for parameter in self.parameters.values()])

    @property
    def bounds(self) -> "Bounds":
        from scipy.optimize import Bounds

        return Bounds(*self.space.limits)

    @property
    def metadata(self) -> dict[str, Any]:
        """What a report needs to show the fit, recorded with the run."""
        name = self.goal.name if self.goal.sign > 0 else f"-{self.goal.name}"
        return {"objective": name, "fits": [reader.description() for reader in self.goal.fitted]}

    def quantize(self, x: ArrayLike) -> Array:
        """The values that the simulator is really given for `x`."""
        return np.array([rounding(value) for rounding, value in zip(self._roundings, np.ravel(x), strict=True)])

    def optimize(self, **options: Any) -> "Result":
        """Solve the problem, with any options of `dfo_dist.minimize`. The result is in the user's units and sign."""
        from dfo_dist.runtime import api  # here, so that workers load no optimizer

        metadata = self.metadata | {"objective": self.goal.name}
        return api.run(
            api.Objective(self._unsigned, (), {}, self.posed), self.space, api.Options.read(options), metadata
        )

    @property
    def space(self) -> Space:
        *limits, log = np.array([[p.lower, p.upper, p.log] for p in self.parameters.values()], dtype=float).T
        return Space(self.x0, np.array(limits), self.names, log > 0, None, self.quantize if any(self.formats) else None)

    @property
    def posed(self) -> goal.Goal:
        return goal.Fit() if self.least_squares else goal.Goal(self.goal.sign)

    def _unsigned(self, x: Array) -> Array | float:
        return self.goal.sign * self(x)

    def _written(self, x: ArrayLike) -> dict[str, float]:
        values = np.ravel(np.asarray(x, dtype=float))
        if values.size != len(self.names) or not np.isfinite(values).all():
            raise ValueError(f"expected {len(self.names)} finite values, for {', '.join(self.names)}, not {values}")
        return dict(zip(self.names, self.quantize(values).tolist(), strict=True))


def records(kind: type[T], table: str, entries: Mapping[str, T | Mapping[str, Any]]) -> dict[str, T]:
    """Entries may be given as dicts, just as the problem file spells them."""
    built = {}
    for name, entry in entries.items():
        with under(table, name):
            built[name] = kind(**entry) if isinstance(entry, Mapping) else entry
    return built


def words(value: Sequence[str], example: str) -> list[str]:
    if isinstance(value, str):
        raise ProblemError(f"give a list, such as {example}")
    return [str(word) for word in value]

"""What every kind of simulation shares: named parameters go in, and named outputs make the objective."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dfo_dist.problem import Array
from dfo_dist.problem.goal import Goal
from dfo_dist.runtime.executors.worker import Described, Reading
from dfo_dist.simulators.errors import ProblemError, under
from dfo_dist.simulators.kept_tables import pack, reread
from dfo_dist.simulators.limits import Constraint, linear_of
from dfo_dist.simulators.parameters import Parameter, prior_of, space_of
from dfo_dist.simulators.readers import Reader
from dfo_dist.simulators.tables import Table
from dfo_dist.simulators.templates import Values

if TYPE_CHECKING:
    from scipy.optimize import Bounds

    from dfo_dist.methods.result import Result

T = TypeVar("T")


class Simulation(Described):
    """An objective with its own start and bounds. Calling it takes the parameters' values, in order.

    A constant that is text has no place among them.
    """

    def __init__(
        self,
        declared: Mapping[str, Parameter],
        readers: dict[str, Reader],
        goal: Goal,
        formats: Mapping[str, list[str]],
        constraints: Mapping[str, Constraint | Mapping[str, Any]] | None = None,
    ) -> None:
        self.declared, self.readers, self.goal = dict(declared), readers, goal
        self.parameters = {name: each for name, each in declared.items() if not isinstance(each.value, str)}
        if not self.parameters:
            raise ProblemError("name at least one parameter", "parameters")
        self.constraints = records(Constraint, "constraints", constraints or {})
        for name in self.constraints.keys() & readers.keys():
            raise ProblemError("an output has this name too", "constraints", name)
        linear = linear_of(self.constraints, list(self.parameters))
        self.space, self.prior = space_of(self.parameters, formats, linear), prior_of(self.parameters)
        self.names, self.least_squares = self.space.names, goal.squares
        for name in (name for name, each in declared.items() if each.prior and not goal.squares):
            raise ProblemError("a prior needs a fit, so give the outputs targets or observations", "parameters", name)

    def evaluate(self, x: ArrayLike) -> dict[str, Array]:
        """Run once, and return every output by name."""
        return self._run(self._values(self.quantize(x)), [])

    def __call__(self, x: ArrayLike) -> Array | float:
        return self.objective(self.evaluate(x))

    def objective(self, outputs: Mapping[str, Array]) -> Array | float:
        """The weighted residuals, the values whose largest is to be least, or the value to minimise."""
        parts = [outputs[name] for name in self.readers or outputs]
        goal = self.goal.sized(tuple(map(np.size, parts))) if self._unsized else self.goal
        terms = goal.terms(np.concatenate(parts))
        return terms if self.least_squares or (goal.outputs and goal.outputs.peak) else float(terms[0])

    def simulate(self, x: Array) -> Reading:
        tables: list[Table] = []
        parts = list(self._run(self._values(x), tables).values())
        sizes = tuple(map(np.size, parts)) if self._unsized else None
        return Reading(np.concatenate(parts), pack(tables, self._masked), sizes)

    def reread(self, tables: bytes, sizes: tuple[int, ...]) -> Array:
        return reread(tables, self.readers.values(), sizes)

    @property
    def _unsized(self) -> bool:
        return self.goal.outputs is not None and self.goal.outputs.unsized

    @property
    def x0(self) -> Array:
        return self.space.x0.copy()

    @property
    def bounds(self) -> "Bounds":
        from scipy.optimize import Bounds

        return Bounds(*self.space.limits.copy())

    def quantize(self, x: ArrayLike) -> Array:
        """The values that the simulator is really given for `x`."""
        return self.space.written(self._checked(x))

    def optimize(self, **options: Any) -> "Result":
        """Solve the problem, with any options of `dfo_dist.least_squares`. The result is in the user's units."""
        from dfo_dist.runtime.api import optimize  # here, so that workers load no optimizer

        return optimize(self, self.space, self.goal, options)

    @abstractmethod
    def _run(self, values: Values, tables: list[Table]) -> dict[str, Array]:
        """Every output, in order. The tables that they were read from are added to `tables`."""

    def _masked(self, content: bytes) -> bytes:
        return content

    def _values(self, x: Array) -> Values:
        """By name, with the constants as they were given."""
        numbers = dict(zip(self.names, self._checked(x).tolist(), strict=True))
        whole = (name for name, each in self.parameters.items() if each.whole)
        numbers |= {name: int(numbers[name]) for name in whole if numbers[name].is_integer()}
        return {name: numbers.get(name, each.value) for name, each in self.declared.items()}

    def _checked(self, x: ArrayLike) -> Array:
        values = np.ravel(np.asarray(x, dtype=float))
        if values.size != len(self.names) or not np.isfinite(values).all():
            raise ValueError(f"expected {len(self.names)} finite values, for {', '.join(self.names)}, not {values}")
        return values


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

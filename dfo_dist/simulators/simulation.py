"""What every kind of simulation shares: named parameters go in, and named outputs make the objective."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dfo_dist.simulators.errors import ProblemError, under
from dfo_dist.simulators.outputs import Goal
from dfo_dist.simulators.parameters import Coordinates, Parameter, Rounding
from dfo_dist.surrogates import Array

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

        return Bounds(*np.array([[p.lower, p.upper] for p in self.parameters.values()], dtype=float).T)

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
        from dfo_dist.simulators.solving import solve  # here, so that workers load no optimizer

        return solve(self, options)

    def _written(self, x: ArrayLike) -> dict[str, float]:
        values = np.ravel(np.asarray(x, dtype=float))
        if values.size != len(self.names) or not np.isfinite(values).all():
            raise ValueError(f"expected {len(self.names)} finite values, for {', '.join(self.names)}, not {values}")
        return dict(zip(self.names, self.quantize(values).tolist(), strict=True))


class InCoordinates:
    """A simulation as the optimizer sees it."""

    def __init__(self, simulation: Simulation, coordinates: Coordinates) -> None:
        self.simulation, self.names, self.coordinates = simulation, simulation.names, coordinates
        self._rounded = np.array([bool(specs) for specs in simulation.formats])

    @property
    def metadata(self) -> dict[str, Any]:
        """With all that it takes to turn the run's record back into the user's units."""
        simulation = self.simulation
        return simulation.metadata | {
            "objective": simulation.goal.name,
            "sign": simulation.goal.sign,
            "log": self.coordinates.log.tolist(),
            "origins": self.coordinates.origins.tolist(),
            "ranges": [[p.start, p.lower, p.upper] for p in simulation.parameters.values()],
            "formats": simulation.formats,
        }

    def __call__(self, x: Array) -> Array | float:
        return self.simulation(self.coordinates.to_user(x))

    def quantize(self, x: Array) -> Array:
        if not self._rounded.any():
            return x
        written = self.coordinates.from_user(self.simulation.quantize(self.coordinates.to_user(x)))
        return np.where(self._rounded, written, x)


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

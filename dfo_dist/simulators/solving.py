"""From a simulation, and options in the user's units, to a call of `minimize` or `least_squares`."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.optimize import Bounds

from dfo_dist.methods.result import Result
from dfo_dist.runtime.api import least_squares, minimize
from dfo_dist.runtime.folder import Folder
from dfo_dist.runtime.options import Options
from dfo_dist.simulators.parameters import Coordinates
from dfo_dist.simulators.simulation import InCoordinates, Simulation
from dfo_dist.simulators.units import in_user_units, load, points
from dfo_dist.surrogates import Array


def solve(simulation: Simulation, options: Mapping[str, Any]) -> Result:
    origins = _recorded_origins(simulation, options.get("run_dir"))
    objective = InCoordinates(simulation, Coordinates(simulation.parameters.values(), origins))
    method = least_squares if simulation.least_squares else minimize
    return in_user_units(method(objective, **_arguments(objective, options)))


def check_options(simulation: Simulation, options: Mapping[str, Any]) -> None:
    """Raise what `solve` would raise for bad options, and start nothing."""
    arguments = _arguments(InCoordinates(simulation, Coordinates(simulation.parameters.values())), options)
    x0, bounds = arguments.pop("x0"), arguments.pop("bounds")
    Options.read(arguments).optimizer(x0, bounds, simulation.least_squares)


def _recorded_origins(simulation: Simulation, run_dir: Any) -> list[float] | None:
    """A run that is resumed keeps its coordinates."""
    earlier = Folder(run_dir).read_problem() if isinstance(run_dir, str | os.PathLike) else None
    if earlier is None:
        return None
    logs = earlier.metadata.get("log", [False] * len(earlier.names))
    before, now = (
        ", ".join(name + " (log)" * log for name, log in pairs)
        for pairs in (zip(earlier.names, logs, strict=True), ((k, p.log) for k, p in simulation.parameters.items()))
    )
    if before != now:
        raise ValueError(f"{Folder(run_dir).path} holds a run with the parameters {before}, not {now}.")
    return earlier.metadata.get("origins")


def _arguments(objective: InCoordinates, options: Mapping[str, Any]) -> dict[str, Any]:
    if "x0" in options or "bounds" in options:
        raise TypeError("the start and the bounds come from the parameters")
    coordinates, arguments = objective.coordinates, dict(options)
    if options.get("target") is not None:
        arguments["target"] *= objective.simulation.goal.sign
    if options.get("warm_start") is not None:
        arguments["warm_start"] = _warm_start(objective, options["warm_start"])
    if callable(options.get("callback")):
        arguments["callback"] = _callback(objective, options["callback"])
    x0 = objective.quantize(coordinates.start)
    return arguments | {"x0": x0, "bounds": Bounds(coordinates.lower, coordinates.upper)}


def _callback(objective: InCoordinates, callback: Callable[..., Any]) -> Callable[..., Any]:
    simulation, wants_result = objective.simulation, "intermediate_result" in inspect.signature(callback).parameters

    def converted(intermediate_result: Any) -> Any:
        x = simulation.quantize(objective.coordinates.to_user(intermediate_result.x))
        intermediate_result.update(x=x, fun=simulation.goal.sign * intermediate_result.fun)
        return callback(intermediate_result=intermediate_result) if wants_result else callback(x)

    return converted


def _warm_start(objective: InCoordinates, earlier: Any) -> tuple[Array, list[Array]]:
    """From a run's folder, a result or (points, outputs). An earlier run's parameters are matched by name."""
    simulation, coordinates = objective.simulation, objective.coordinates
    if isinstance(earlier, str | os.PathLike):
        try:
            earlier = load(earlier)
        except FileNotFoundError as error:
            raise ValueError(f"warm_start: {error}") from None
    if isinstance(earlier, Result):
        names = list(earlier.problem.names)
        if set(names) != set(simulation.names) or earlier.problem.least_squares != simulation.least_squares:
            raise ValueError(f"warm_start is a run of another problem, with the parameters {', '.join(names)}")
        history = earlier.history.filter(pa.array(np.isfinite(earlier.history["value"].to_numpy())))
        outputs = history["residuals" if simulation.least_squares else "value"].to_numpy()
        earlier = points(history)[:, [names.index(name) for name in simulation.names]], outputs
    if not isinstance(earlier, tuple | list) or len(earlier) != 2 or len(earlier[0]) != len(earlier[1]):
        raise ValueError("a simulation's warm_start must be a run's folder, a result, or (points, outputs)")
    values, bounds = (
        np.array(earlier[0], dtype=float).reshape(len(earlier[1]), len(simulation.names)),
        simulation.bounds,
    )
    usable = (values >= bounds.lb) & (values <= bounds.ub) & ((values > 0) | ~coordinates.log)
    rows = np.flatnonzero(usable.all(axis=1))
    return coordinates.from_user(values[rows]), [simulation.goal.sign * np.array(earlier[1][i], float) for i in rows]

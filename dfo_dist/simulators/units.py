"""Between a run's record, which is in the optimizer's coordinates, and the user's units."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dfo_dist.methods.result import Result
from dfo_dist.runtime import api
from dfo_dist.simulators.parameters import Coordinates, Parameter, Rounding
from dfo_dist.surrogates import Array


def load(run_dir: str | os.PathLike[str]) -> Result:
    """Read a run, even a live one. A simulation's parameters and sign are as its user gave them."""
    return in_user_units(api.load(run_dir))


def in_user_units(result: Result) -> Result:
    """Undo the logarithms and the sign. Errors are carried over to first order."""
    metadata = result.problem.metadata or {}
    if "ranges" not in metadata:
        return result
    units, sign = _Units(metadata), metadata["sign"]
    converted = Result(result)
    converted.x = units.values(result.x)
    converted.minima = [(units.values(x), sign * value) for x, value in result.minima]
    converted.fun = sign * result.fun
    slopes = units.coordinates.slopes(converted.x)
    for name, factor in (("jac", sign / slopes), ("x_errors", slopes), ("covariance", np.outer(slopes, slopes))):
        if result.get(name) is not None:
            converted[name] = result[name] * factor
    history = result.history
    x = pa.FixedSizeListArray.from_arrays(units.values(points(history)).ravel(), len(slopes))
    for name, column in (("x", x), ("value", pa.array(sign * history["value"].to_numpy()))):
        history = history.set_column(history.column_names.index(name), name, column)
    converted.history = history
    lower, upper = np.array([[p.lower, p.upper] for p in units.parameters]).T
    remaining = {key: value for key, value in metadata.items() if key != "ranges"}
    x0 = units.values(result.problem.x0)
    converted.problem = replace(result.problem, x0=x0, lower=lower, upper=upper, metadata=remaining)
    return converted


def points(history: pa.Table) -> Array:
    column = history["x"].combine_chunks()
    return column.flatten().to_numpy().reshape(-1, column.type.list_size)


class _Units:
    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.parameters = [
            Parameter(start, lower, upper, log)
            for (start, lower, upper), log in zip(metadata["ranges"], metadata["log"], strict=True)
        ]
        self.coordinates = Coordinates(self.parameters, metadata["origins"])
        self._formats = metadata["formats"]

    def values(self, x: Array) -> Array:
        """Exactly what was written: the exponential of a logarithm can be off in its last bit."""
        values = self.coordinates.to_user(x)
        for i, (parameter, formats) in enumerate(zip(self.parameters, self._formats, strict=True)):
            if parameter.log and formats:
                values[..., i] = np.vectorize(Rounding(parameter, formats).nearest, [float])(values[..., i])
        return values

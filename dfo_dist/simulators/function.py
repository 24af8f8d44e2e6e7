"""A Python function with named parameters and outputs."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.goal import Fit
from dfo_dist.runtime.programs import EvaluationFailed
from dfo_dist.simulators.errors import ProblemError, ReadError, suggestion, under
from dfo_dist.simulators.limits import Constraint
from dfo_dist.simulators.outputs import Output
from dfo_dist.simulators.parameters import Parameter
from dfo_dist.simulators.readers import RETURNED, read_outputs
from dfo_dist.simulators.simulation import Simulation, records
from dfo_dist.simulators.tables import Table
from dfo_dist.simulators.templates import Values
from dfo_dist.simulators.workspace import existing


class Function(Simulation):
    """Calls `function` with the parameters as keywords if it names them, and otherwise with one array.

    It returns a mapping that holds the outputs, or their values in order. With no outputs it returns the value to
    minimise or, with `least_squares`, the residuals.
    """

    def __init__(
        self,
        function: Callable[..., Any] | str,
        *,
        parameters: Mapping[str, Parameter | Mapping[str, Any]],
        outputs: Mapping[str, Output | Mapping[str, Any]] | None = None,
        constraints: Mapping[str, Constraint | Mapping[str, Any]] | None = None,
        least_squares: bool = False,
        folder: str | os.PathLike[str] = ".",
    ) -> None:
        home = Path(os.path.abspath(folder))
        declared = records(Output, "outputs", outputs or {"value": Output()})
        for name, output in declared.items():
            if output.pattern or output.file:
                raise ProblemError("a function returns its outputs, so there is no file or pattern", "outputs", name)
        if least_squares and outputs:
            raise ProblemError("with [outputs], targets make it least squares", "simulation", "least_squares")
        readers, goal = ({}, Fit()) if least_squares else read_outputs(declared, home)
        super().__init__(records(Parameter, "parameters", parameters), readers, goal, {}, constraints)
        with under("simulation", "function"):
            self.function = _import(function, home) if isinstance(function, str) else function
            self._keywords = _takes_keywords(self.function, list(self.declared))
            if not self._keywords and len(self.declared) > len(self.names):
                raise ProblemError(f"a constant is text, so the function must take {', '.join(self.declared)} by name")

    def _run(self, values: Values, tables: list[Table]) -> dict[str, Array]:
        returned = self.function(**values) if self._keywords else self.function(np.array([*values.values()], float))
        try:
            if not self.readers:
                return {"residuals": _finite_vector(returned)}
            document = returned if isinstance(returned, Mapping) else self._by_name(returned)
            return {name: reader.from_document(document, RETURNED, tables) for name, reader in self.readers.items()}
        except ReadError as error:
            raise EvaluationFailed(str(error)) from None

    def _by_name(self, returned: Any) -> dict[str, Any]:
        readers = list(self.readers.values())
        items = list(returned) if np.iterable(returned) and not isinstance(returned, str) else [returned]
        if len(readers) == 1 and (readers[0].observations or readers[0].many):
            return {readers[0].column: items}
        if len(items) != len(readers):
            raise ReadError(
                f"the function returned {len(items)} values, not {len(readers)}. "
                "List them under [outputs], or set least_squares = true if they are residuals."
            )
        return {reader.column: item for reader, item in zip(readers, items, strict=True)}


def _finite_vector(returned: Any) -> Array:
    vector = np.array(returned, dtype=float, ndmin=1)
    if not np.isfinite(vector).all():
        raise ReadError(f"{RETURNED}: residual {np.argmin(np.isfinite(vector))} is not a finite number")
    return vector


def _import(reference: str, folder: Path) -> Callable[..., Any]:
    """From "model.py:simulate" or "package.module:simulate". The module can import those beside it."""
    location, _, name = reference.rpartition(":")
    if not location or not name:
        raise ProblemError(f'name a file or module and its function, as in "model.py:simulate", not {reference!r}')
    path = existing(folder, location) if location.endswith(".py") else None
    sys.path.insert(0, str(folder if path is None else path.parent))
    try:
        module = import_module(location if path is None else path.stem)
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in f.filename]
        trace = "".join(["\n", *traceback.format_list(frames), *traceback.format_exception_only(error)])
        raise ProblemError(f"importing {location} failed:{trace.rstrip()}") from None
    if path is not None and not path.samefile(getattr(module, "__file__", None) or os.devnull):
        raise ProblemError(f"Python already has a module named {path.stem}; rename {location}")
    if not callable(function := getattr(module, name, None)):
        public = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ProblemError(f"{location} has no function {name!r}. {suggestion(name, public, 'functions')}")
    return function


def _takes_keywords(function: Callable[..., Any], names: list[str]) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:  # compiled functions often have no signature
        return False
    try:
        signature.bind(**dict.fromkeys(names))
    except TypeError as mismatch:
        try:
            signature.bind(None)
        except TypeError:
            raise ProblemError(f"the function must take {', '.join(names)}, or one array: {mismatch}") from None
        return False
    return True

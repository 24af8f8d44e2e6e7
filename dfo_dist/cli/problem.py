"""The problem file: its tables and keys, and messages that give the line of each fault."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, create_model

from dfo_dist.cli.source import Source, is_control_file
from dfo_dist.methods.choice import OTHER_SPELLINGS, SETTINGS
from dfo_dist.methods.solver import Solver
from dfo_dist.runtime.api import simulation_options
from dfo_dist.runtime.options import Options
from dfo_dist.simulators import Constraint, Function, Output, Parameter, ProblemError, Simulation, Simulator
from dfo_dist.simulators.errors import Key, shorten, suggestion
from dfo_dist.simulators.parameters import Normal, Tied
from dfo_dist.simulators.pest import PestCase

MOST_FAULTS = 10
SYNONYMS = {  # what other optimizers call our keys
    "start": ("initial", "initial_point", "init", "x0", "guess"),
    "lower": ("min", "minimum", "lb", "lower_bounds", "bounds"),
    "upper": ("max", "maximum", "ub", "upper_bounds"),
    "equals": ("equal", "eq", "equality"),
    "integer": ("int", "integrality", "type"),
    "values": ("choices", "levels", "catalogue", "elements"),
    "sigma": ("sd", "std", "stdev", "stddev", "error"),
    "mean": ("mu",),
    "to": ("parent", "with"),
    "pattern": ("regex", "regexp"),
    "json": ("key", "path"),
    "maximize": ("goal", "sense", "direction"),
    "parameters": ("variables",),
    "outputs": ("responses", "objective"),
    "files": ("copy", "copy_files", "inputs"),
    **OTHER_SPELLINGS,
}
_EXPECTED = {  # by the start of pydantic's name for the fault
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
    "string": "text in quotes",
    "list": "a list",
    "dict": "a table",
    "model": "a table",
    "dataclass": "a table, { key = value, ... }",
}


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Simulation(_Table):
    command: list[str] | None = None
    templates: dict[str, str] = {}
    instructions: dict[str, str] = {}
    files: list[str] = []
    links: list[str] = []
    stdin: str = ""
    env: dict[str, str] = {}
    exit_codes: list[int] = []
    complete: str = ""
    markers: list[str] = []
    dakota: bool | Literal["aprepro", "json"] = False
    analysis_components: list[str] = []
    function: str | None = None
    least_squares: bool = False


# Only the keys that the file sets are passed on, so the defaults are the library's.
_IN_FILE = {"settings": dict[str, Any], "executor": Literal["ray", "inline"], "run_dir": str | Literal[False]}
_RUN_KEYS: Any = {each.name: (_IN_FILE.get(each.name, each.type), None) for each in fields(Options)}
del _RUN_KEYS["callback"], _RUN_KEYS["prior"]
_Run: Any = create_model("run", __base__=_Table, **_RUN_KEYS | dict.fromkeys(("warm_start", "loss"), (str, None)))


class _File(_Table):
    simulation: _Simulation
    parameters: dict[str, Parameter]
    outputs: dict[str, Output] = {}
    constraints: dict[str, Constraint] = {}
    run: _Run = _Run()


_KEYS = {
    "": list(_File.model_fields),
    "simulation": list(_Simulation.model_fields),
    "parameters": [field.name for field in fields(Parameter)],
    "outputs": [field.name for field in fields(Output)],
    "constraints": [field.name for field in fields(Constraint)],
    "prior": [field.name for field in fields(Normal)],
    "tied": [field.name for field in fields(Tied)],
    "run": list(_Run.model_fields),
}


@dataclass(frozen=True)
class Problem:
    """A checked problem file. `options` are for `simulation.optimize`, with every path made absolute."""

    source: Source
    folder: Path
    simulation: Simulation
    options: dict[str, Any]

    @classmethod
    def read(cls, path: Path, overrides: Mapping[str, Any] | None = None) -> "Problem":
        source = Source.read(path)
        if is_control_file(path):
            case = PestCase(path)
            defaults = {"run_dir": recorded_in(source), "timeout": case.estimation().timeout}
            return cls(source, case.path.parent, case, defaults | dict(overrides or {}))
        folder, tables = Path(os.path.abspath(path)).parent, _validated(source)
        run_dir = recorded_in(source)
        with _located(source), chdir(folder):  # a function's module may read files as it loads
            simulation = _simulation(tables, folder)
            options = tables.run.model_dump(exclude_unset=True)
            options["run_dir"] = run_dir
            if "warm_start" in options:
                options["warm_start"] = folder / options["warm_start"]
            if "settings" in options:
                options["settings"] = _settings(options["settings"], options.get("method"))
            options |= overrides or {}
            try:
                Solver(simulation.space, simulation.goal, simulation_options(simulation, options))
            except (ValueError, TypeError) as error:
                named = [word for word in re.findall(r"\w+(?![\w=])", str(error)) if word in options]
                raise ProblemError(str(error), "run", *named[:1]) from None
        return cls(source, folder, simulation, options)


def recorded_in(source: Source) -> Path | Literal[False]:
    """The run's folder. It needs nothing else of the file, so a run can be read after its inputs have moved."""
    path, run = Path(os.path.abspath(source.path)), source.document.get("run")
    named = run.get("run_dir") if isinstance(run, dict) else None
    if named is False:
        return False
    return path.parent / (Path(named).expanduser() if isinstance(named, str) else Path("dfo-runs", path.stem))


@contextmanager
def _located(source: Source) -> Iterator[None]:
    try:
        yield
    except ProblemError as error:
        raise ValueError(f"{source.place(error.key)}: {error.reason}") from None


def _simulation(tables: _File, folder: Path) -> Simulation:
    keys = tables.simulation.model_dump(exclude_unset=True)
    if ("command" in keys) == ("function" in keys):
        raise ProblemError("give either a command or a function", "simulation")
    kind, other = (Function, "command") if "function" in keys else (Simulator, "function")
    for key in keys:
        if (key in ("function", "least_squares")) != (kind is Function):
            raise ProblemError(f"this applies only to a {other}", "simulation", key)
    return kind(
        **keys, parameters=tables.parameters, outputs=tables.outputs, constraints=tables.constraints, folder=folder
    )


def _settings(table: dict[str, Any], method: str | None) -> Any:
    kind = SETTINGS["fd" if method == "fd" else "trust-region"]
    known = [field.name for field in fields(kind)]
    for key in (key for key in table if key not in known):
        raise ProblemError(f"unknown key. {suggestion(key, known, 'settings')}", "run", "settings", key)
    try:
        return TypeAdapter(kind).validate_json(json.dumps(table, default=str), strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ProblemError(fault["msg"], "run", "settings", *fault["loc"]) from None


def _validated(source: Source) -> _File:
    """As JSON, pydantic's strict mode takes a table for a dataclass, but not text or true for a number."""
    try:
        return _File.model_validate_json(json.dumps(source.document, default=str), strict=True)
    except ValidationError as error:
        faults = error.errors()
    unknown = [fault for fault in faults if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument")]
    explained = {fault["loc"][:-1] for fault in unknown}  # a key is often missing because it is misspelt
    faults = [fault for fault in faults if fault["type"] != "missing" or fault["loc"][:-1] not in explained]
    messages: dict[Key, str] = {}
    for fault in faults:
        key = source.present(fault["loc"])
        if key not in messages and len(messages) < MOST_FAULTS:
            messages[key] = f"{source.place(key)}: {_unknown(key) if fault in unknown else _explain(fault, key)}"
    raise ValueError("\n".join(messages.values()))


def _unknown(key: Key) -> str:
    word, table = str(key[-1]), str(key[2 if len(key) > 3 else 0]) if len(key) > 1 else ""
    meant = [name for name in _KEYS[table] if word.lower() in SYNONYMS.get(name, ())]
    homes = [name for name, keys in _KEYS.items() if name in _KEYS[""] and word in keys]
    if homes and not meant:
        return f"unknown key here. It belongs under [{homes[0]}]."
    return f"unknown key. {suggestion(meant[0] if meant else word, _KEYS[table], 'keys')}"


def _explain(fault: Any, key: Key) -> str:
    kind, given = fault["type"], fault["input"]
    if kind == "missing":
        return f"{fault['loc'][-1]} is missing" if key else f"the table [{fault['loc'][-1]}] is missing"
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    expected = fault["ctx"]["expected"] if kind == "literal_error" else _EXPECTED.get(kind.split("_")[0])
    if expected is None:
        return str(fault["msg"])
    if key == ("simulation", "command") and isinstance(given, str):
        with suppress(ValueError):
            return f"no shell reads the command, so give its words as a list: {json.dumps(shlex.split(given))}"
    if key[:2] in (("simulation", "templates"), ("simulation", "instructions")) and isinstance(given, dict):
        return 'put both file names in quotes, as in "deck.in" = "deck"'
    return f"expected {expected}, not {shorten(json.dumps(given, ensure_ascii=False))}"

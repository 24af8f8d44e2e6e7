"""A result by its parameters' names, as JSON and as the rows that the terminal and the report share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfo_dist.methods.result import Result
from dfo_dist.methods.status import Status
from dfo_dist.problem import Array
from dfo_dist.runtime.record.accounts import duration
from dfo_dist.simulators.errors import shorten

NEAR_BOUND = 1e-9  # relative


@dataclass(frozen=True)
class Variable:
    name: str
    value: float
    error: float | None
    start: float
    lower: float
    upper: float
    log: bool
    note: str

    def cells(self) -> list[str]:
        error = "" if self.error is None or math.isnan(self.error) or self.lower == self.upper else f"{self.error:.2g}"
        bounds = ("" if math.isinf(bound) else f"{bound:.6g}" for bound in (self.lower, self.upper))
        return [self.name, f"{self.value:.8g}", error, f"{self.start:.6g}", *bounds, self.note]


VARIABLE_HEADER = ("parameter", "value", "standard error", "start", "lower", "upper", "")


@dataclass(frozen=True)
class Fit:
    """One output beside its targets. `keys` has each target's cells in the columns `by`, if there are any."""

    name: str
    targets: Array
    simulated: Array
    residuals: Array
    by: list[str]
    keys: list[list[Any]]

    def cells(self) -> list[str]:
        misfit = f"{self.residuals @ self.residuals / 2:.4g}"
        if self.targets.size == 1:
            return [self.name, f"{self.simulated[0]:.8g}", f"{self.targets[0]:.8g}", misfit]
        spread = math.sqrt(np.mean((self.simulated - self.targets) ** 2))
        return [self.name, f"off by {spread:.4g} (rms)", f"{self.targets.size} values", misfit]


FIT_HEADER = ("output", "simulated", "target", "cost")


def metadata(result: Result) -> Mapping[str, Any]:
    return (result.problem.metadata or {}) if "problem" in result else {}


def objective_name(result: Result) -> str:
    return "cost" if "cost" in result else metadata(result).get("objective") or "fun"


def variables(result: Result) -> list[Variable]:
    """A result from ask and tell has no names or bounds."""
    n, problem = len(result.x), result.get("problem")
    unknown = np.full(n, np.inf)
    names = problem.names if problem else [f"x[{i}]" for i in range(n)]
    x0, lower, upper = (problem.x0, problem.lower, problem.upper) if problem else (unknown * np.nan, -unknown, unknown)
    errors = [None] * n if result.get("x_errors") is None else result.x_errors
    logs = problem.space.log if problem else [False] * n
    return [
        Variable(names[i], x, errors[i], x0[i], lower[i], upper[i], logs[i], _note(result, i, lower[i], upper[i]))
        for i, x in enumerate(result.x)
    ]


def _note(result: Result, i: int, lower: float, upper: float) -> str:
    if lower == upper:
        return "fixed"
    if i in result.get("ignored", ()):
        return "has no effect"
    if i in result.get("undetermined", ()):
        return "not determined by the data"
    for side, bound in (("lower", lower), ("upper", upper)):
        if math.isfinite(bound) and abs(result.x[i] - bound) <= NEAR_BOUND * min(abs(bound), upper - lower):
            return f"at its {side} bound"
    return ""


def fits(result: Result) -> list[Fit]:
    described = metadata(result).get("fits", [])
    sizes = [len(fit["targets"]) for fit in described]
    if not described or np.size(result.fun) != sum(sizes) or not np.isfinite(result.fun).all():
        return []
    return [
        Fit(fit["name"], np.array(fit["targets"]), fit["targets"] + part / fit["weights"], part, fit["by"], fit["keys"])
        for fit, part in zip(described, np.split(np.asarray(result.fun), np.cumsum(sizes)[:-1]), strict=True)
    ]


def facts(result: Result) -> dict[str, str]:
    """The headline figures, each under its label."""
    value, timing = result.cost if "cost" in result else result.fun, result.get("timing")
    noise = f" ± {result.standard_error:.2g} (noise {result.noise:.2g})" if result.get("noise") else ""
    errors = result.history["error"].drop_null() if result.nfail and timing else []
    rows = {
        "objective": f"{objective_name(result)} = {value:.10g}{noise}" if math.isfinite(value) else "",
        "evaluations": f"{result.nfev:,} in {result.rounds:,} rounds"
        + (f", {result.nfail:,} failed" if result.nfail else ""),
        "last failure": headline(errors[-1].as_py()) if len(errors) else "",
        "minima": f"{len(result.minima)} distinct" if len(result.minima) > 1 else "",
        "wall time": timing and f"{duration(timing['wall'])}, with {duration(timing['startup'])} of start-up",
        "workers": timing and f"{duration(timing['evaluation'])} of evaluations, {timing['utilization']:.0%} busy",
        "trainer": result.get("trainer"),
        "recorded in": result.get("run_dir"),
    }
    return {label: str(text) for label, text in rows.items() if text}


def headline(error: str) -> str:
    lines = error.strip().splitlines() or [""]
    return shorten(lines[-1 if error.startswith("Traceback") else 0], 200)


def as_json(result: Result) -> dict[str, Any]:
    """SciPy's fields, with names in place of positions. A number that is not finite becomes null."""
    names = [variable.name for variable in variables(result)]

    def named(vector: Array | None) -> dict[str, float] | None:
        return None if vector is None else dict(zip(names, vector, strict=True))

    plain = ("fun", "cost", "success", "status", "message", "nfev", "nfail", "nit", "rounds", "noise", "standard_error")
    document = {"x": named(result.x), **{key: result[key] for key in plain if key in result}}
    document["reason"] = Status(result.status).name.lower()
    if "cost" in result:
        document["x_errors"] = named(result.get("x_errors"))
        document["undetermined"] = [names[i] for i in result.get("undetermined", ())]
        document["outputs"] = {f.name: f.simulated[0] if f.targets.size == 1 else f.simulated for f in fits(result)}
    else:
        document["outputs"] = {objective_name(result): result.fun}
    document["ignored"] = [names[i] for i in result.ignored]
    document["minima"] = [{"x": named(x), "value": value} for x, value in result.minima]
    return _plain(document | {key: result.get(key) for key in ("timing", "trainer", "run_dir", "alive")})


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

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


def objective_name(result: Result) -> str:
    problem = result.get("problem")
    if "cost" in result or problem is None:
        return "cost" if "cost" in result else "fun"
    chosen = [
        each.name if each.weights[0] == problem.goal.sign else f"-{each.name}" for each in problem.series if each.used
    ]
    return chosen[0] if chosen else problem.metadata.get("objective") or "fun"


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
    for tie in result.problem.space.ties if "problem" in result else ():
        if tie.variable == i:
            return f"{tie.factor:g} × {result.problem.names[tie.leader]}"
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
    if "cost" not in result or "problem" not in result or not np.isfinite(result.fun).all():
        return []
    fitted = [each for each in result.problem.series if each.used]
    parts = np.split(np.asarray(result.fun), np.cumsum([len(each.keys) for each in fitted])[:-1])
    return [
        Fit(
            each.name,
            np.array(each.targets),
            np.atleast_1d(result.outputs[each.name]),
            part,
            each.by,
            each.keys * bool(each.by),
        )
        for each, part in zip(fitted, parts, strict=False)
    ]


def output_tables(result: Result) -> list[tuple[tuple[str, ...], list[list[str]]]]:
    """The fitted outputs and the others, each under its header."""
    errors = result.get("output_errors") or {}
    others = [
        [each.name, _span(result.outputs[each.name], ".8g"), _span(errors.get(each.name, np.nan), ".2g")]
        for each in (result.problem.series if "problem" in result else ())
        if not each.used
    ]
    tables = [
        (FIT_HEADER, [fit.cells() for fit in fits(result)]),
        (("forecast" if "cost" in result else "output", "value", "standard error"), others),
    ]
    return [(header, rows) for header, rows in tables if rows]


def _span(values: Any, spec: str) -> str:
    low, high = format(np.min(values), spec), format(np.max(values), spec)
    return "" if low == "nan" else low if low == high else f"{low} to {high}"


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
        covariance = result.get("covariance")
        document["covariance"] = None if covariance is None else dict(zip(names, map(named, covariance), strict=True))
        document["output_errors"] = result.get("output_errors")
    document["outputs"] = result.outputs or ({} if "cost" in result else {objective_name(result): result.fun})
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

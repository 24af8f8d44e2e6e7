"""A result by the names of its parameters and outputs, as JSON and as rows that the terminal and the report share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dfo_dist.cli.limits import LIMIT_HEADER, limit_rows
from dfo_dist.methods.result import Result
from dfo_dist.methods.status import Status
from dfo_dist.problem import Array
from dfo_dist.problem.goal import RobustFit
from dfo_dist.problem.series import Series
from dfo_dist.runtime.record.accounts import duration
from dfo_dist.simulators.errors import shorten

NEAR_BOUND = 1e-9  # relative
TERMINAL_PARAMETERS, TERMINAL_ROWS = 50, 20  # the answer gets a screen, and each other table half of one
PRIOR = "(prior)"  # its entry among the groups

VARIABLE_HEADER = ("parameter", "value", "standard error", "start", "lower", "upper", "prior", "")
FIT_HEADER = ("output", "simulated", "target", "cost", "group")
SHARE_HEADER = ("group", "values", "cost", "share")

T = TypeVar("T")


class Belief(NamedTuple):
    """A parameter's prior. If the parameter is `log`, `sigma` is that of its natural logarithm."""

    mean: float
    sigma: float


@dataclass(frozen=True)
class Variable:
    name: str
    value: float
    error: float | None
    start: float
    lower: float
    upper: float
    log: bool
    free: bool  # neither fixed nor tied
    prior: Belief | None
    note: str

    def cells(self) -> list[str]:
        error = "" if self.error is None or math.isnan(self.error) or self.lower == self.upper else f"{self.error:.2g}"
        bounds = ("" if math.isinf(bound) else f"{bound:.6g}" for bound in (self.lower, self.upper))
        prior = f"{self.prior.mean:.6g} ± {self.prior.sigma:.3g}" + " in ln" * bool(self.log) if self.prior else ""
        return [self.name, f"{self.value:.8g}", error, f"{self.start:.6g}", *bounds, prior, self.note]


@dataclass(frozen=True)
class Output:
    """One named output at the result. One that is not fitted has no `residuals` and no cost."""

    series: Series
    simulated: Array
    errors: Array  # NaN where unknown
    residuals: Array
    cost: float

    @property
    def name(self) -> str:
        return self.series.name

    @property
    def group(self) -> str:
        return self.series.group or self.series.name

    @property
    def targets(self) -> Array:
        """Empty if it has none."""
        return np.array(self.series.targets or (), dtype=float)

    def fit_cells(self) -> list[str]:
        targets = self.targets
        if targets.size == 1:
            compared = [f"{self.simulated[0]:.8g}", f"{targets[0]:.8g}"]
        else:
            compared = [self._miss(), f"{targets.size:,} values"]
        return [self.name, *compared, f"{self.cost:.4g}", self.group * (self.group != self.name)]

    def forecast_cells(self, with_errors: bool) -> list[str]:
        targets, errors = self.targets, self.errors
        gaps = ("undetermined" * bool(np.isinf(errors).any()), "unknown" * bool(np.isnan(errors).any()))
        error = ", ".join(filter(None, (_span(errors, ".2g"), *gaps))) * with_errors
        observed = f"{targets.size:,} values, {self._miss()}" if targets.size > 1 else _span(targets, ".8g")
        return [self.name, _span(self.simulated, ".8g" if self.simulated.size == 1 else ".5g"), error, observed]

    def _miss(self) -> str:
        with np.errstate(all="ignore"):
            if self.series.log:
                return f"off by a factor of {np.exp(_rms(np.log(self.simulated / self.targets))):.4g} (rms)"
            return f"off by {_rms(self.simulated - self.targets):.4g} (rms)"


class Share(NamedTuple):
    """A part of the cost: a group's, which has this many `values`, or the prior's."""

    name: str
    values: int
    cost: float
    prior: bool = False

    def cells(self, total: float) -> list[str]:
        return [self.name, f"{self.values:,}", f"{self.cost:.4g}", f"{self.cost / total:.1%}" if total > 0 else ""]


class Breakdown:
    """A result by its outputs. It is empty if no evaluation has succeeded, or the result is from ask and tell.

    `others` are the outputs outside the goal. `shares` add up to the cost, the largest first.
    """

    def __init__(self, result: Result) -> None:
        self.is_fit, self._result = "cost" in result, result
        self.fitted: list[Output] = []
        self.others: list[Output] = []
        self.shares: list[Share] = []
        if "problem" in result and np.isfinite(result.fun).all():
            self._data = replace(result.problem.goal.plain, prior=None)
            self._read_outputs()
            self.shares = sorted(self._shares() if self.is_fit else (), key=lambda share: -share.cost)
        self.total = sum(share.cost for share in self.shares)
        self.grouped = any(each.group != each.name for each in self.fitted)

    @property
    def forecast_header(self) -> tuple[str, ...]:
        return "forecast" if self.is_fit else "output", "value", "standard error", "observed, not fitted"

    def _read_outputs(self) -> None:
        result, place = self._result, 0
        known = result.get("output_errors") or {}
        for each in result.problem.series:
            values = np.array(result.outputs.get(each.name, np.nan), dtype=float) + np.zeros(len(each.keys))
            errors = np.array(known.get(each.name, np.nan), dtype=float) + np.zeros(values.size)
            if not (each.used or each.limited):
                self.others.append(Output(each, values, errors, np.empty(0), 0.0))
            elif self.is_fit and each.used:
                residuals, place = np.asarray(result.fun[place : place + values.size]), place + values.size
                self.fitted.append(Output(each, values, errors, residuals, self._cost(residuals)))

    def _cost(self, residuals: Array) -> float:
        return self._data.report(self._data.total(residuals, self._result.x))

    def _shares(self) -> list[Share]:
        groups: dict[str, list[Share]] = {}
        for each in self.fitted:
            groups.setdefault(each.group, []).append(Share(each.name, each.residuals.size, each.cost))
        shares = [together(parts, name) for name, parts in groups.items()]
        residuals = np.asarray(self._result.fun)
        return (shares or [Share("residuals", residuals.size, self._cost(residuals))]) + _prior_share(self._result)


def _prior_share(result: Result) -> list[Share]:
    """None or one."""
    if "problem" not in result or (goal := result.problem.goal).prior is None or not math.isfinite(result.cost):
        return []
    residuals = goal.prior.residuals(result.x)
    return [Share(PRIOR, residuals.size, goal.report(residuals @ residuals), prior=True)]


def together(shares: Sequence[Share], name: str) -> Share:
    return Share(name, sum(share.values for share in shares), sum(share.cost for share in shares))


def largest(shares: Sequence[Share], most: int) -> list[Share]:
    """The prior and the costliest groups, and then the other groups as one."""
    kept, rest = foremost(shares, most, lambda share: math.inf if share.prior else share.cost)
    return kept + [together(rest, f"{len(rest):,} other groups")] * bool(rest)


def foremost(items: Sequence[T], most: int, importance: Callable[[T], float]) -> tuple[list[T], list[T]]:
    """The `most` items that matter most, and the rest, both in their own order. One item alone is never left over."""
    ranked = sorted(range(len(items)), key=lambda i: -importance(items[i]))
    most += len(items) == most + 1
    return [items[i] for i in sorted(ranked[:most])], [items[i] for i in sorted(ranked[most:])]


def by_cost(output: Output) -> float:
    return output.cost


def forecasts_first(output: Output) -> float:
    """Before validation data."""
    return output.series.targets is None


def objective_name(result: Result) -> str:
    problem = result.get("problem")
    if "cost" in result or problem is None:
        return "cost" if "cost" in result else "fun"
    chosen = [
        each.name if each.weights[0] == problem.goal.sign else f"-{each.name}" for each in problem.series if each.used
    ]
    if problem.goal.outputs and problem.goal.outputs.peak:
        return f"{'largest' if problem.goal.sign > 0 else 'least'} {chosen[0]}"
    return chosen[0] if chosen else problem.metadata.get("objective") or "fun"


def parameters(result: Result) -> list[Variable]:
    """A result from ask and tell has no names or bounds."""
    n, problem = len(result.x), result.get("problem")
    unknown = np.full(n, np.inf)
    names = problem.names if problem else [f"x[{i}]" for i in range(n)]
    x0, lower, upper = (problem.x0, problem.lower, problem.upper) if problem else (unknown * np.nan, -unknown, unknown)
    errors = [None] * n if result.get("x_errors") is None else result.x_errors
    logs = problem.space.log if problem else [False] * n
    free = np.isin(range(n), problem.space.free) if problem else [True] * n
    notes = [_note(result, i, lower[i], upper[i]) for i in range(n)]
    columns = names, result.x, errors, x0, lower, upper, logs, free, _beliefs(result), notes
    return [Variable(*row) for row in zip(*columns, strict=True)]


def _beliefs(result: Result) -> list[Belief | None]:
    if "problem" not in result or (prior := result.problem.goal.prior) is None:
        return [None] * len(result.x)
    means, sigmas = (np.array(part, dtype=float) for part in result.problem.options["prior"] or prior.marginals)
    sigmas = np.sqrt(sigmas.diagonal()) if sigmas.ndim == 2 else sigmas
    rows = zip(means, sigmas, prior.root.any(axis=1) & np.isfinite(sigmas), strict=True)
    return [Belief(mean, sigma) if known else None for mean, sigma, known in rows]


def _note(result: Result, i: int, lower: float, upper: float) -> str:
    for tie in result.problem.space.ties if "problem" in result else ():
        if tie.variable == i:
            return f"{tie.factor:g} × {result.problem.names[tie.leader]}"
    if lower == upper:
        return "fixed"
    if i in result.get("ignored", ()):
        return "has no effect" + " on the fit" * ("cost" in result)  # a forecast may still depend on it
    if i in result.get("undetermined", ()):
        return "not determined by the data"
    for side, bound in (("lower", lower), ("upper", upper)):
        if math.isfinite(bound) and abs(result.x[i] - bound) <= NEAR_BOUND * min(abs(bound), upper - lower):
            return f"at its {side} bound"
    return ""


class Rest(NamedTuple):
    """The last row of a table in the terminal that has been cut short."""

    size: int
    header: tuple[str, ...]
    cost: float = 0.0

    def cells(self) -> list[str]:
        costs = (f"{self.cost:.4g}" * (title == "cost") for title in self.header[1:])
        return [f"{self.size:,} more, in the report", *costs]


def variables(result: Result) -> Sequence[Variable | Rest]:
    """The terminal's rows. Of many parameters it keeps those that need attention, and then the first free ones."""
    kept, rest = foremost(parameters(result), TERMINAL_PARAMETERS, lambda each: each.free * (1 + bool(each.note)))
    return [*kept, *[Rest(len(rest), VARIABLE_HEADER)] * bool(rest)]


def output_tables(result: Result) -> list[tuple[tuple[str, ...], list[list[str]]]]:
    """For the terminal: the fitted outputs, the groups and the other outputs, each under its header."""
    parts = Breakdown(result)

    def table(header: tuple[str, ...], outputs: list[Output], importance: Any, cells: Any) -> Any:
        kept, rest = foremost(outputs, TERMINAL_ROWS, importance)
        return header, [*map(cells, kept), *[Rest(len(rest), header, sum(map(by_cost, rest))).cells()] * bool(rest)]

    limits, others = foremost(limit_rows(result), TERMINAL_ROWS, lambda each: each.urgency)
    tables = [
        (LIMIT_HEADER, [each.cells for each in limits] + [Rest(len(others), LIMIT_HEADER).cells()] * bool(others)),
        table(FIT_HEADER, parts.fitted, by_cost, Output.fit_cells),
        (SHARE_HEADER, [share.cells(parts.total) for share in largest(parts.shares, TERMINAL_ROWS) if parts.grouped]),
        table(parts.forecast_header, parts.others, forecasts_first, lambda each: each.forecast_cells(parts.is_fit)),
    ]
    return [(header, rows) for header, rows in tables if rows]


def _rms(values: Array) -> float:
    return math.sqrt(np.mean(values**2))


def _span(values: Array, spec: str) -> str:
    """Of the finite values."""
    if not (values := values[np.isfinite(values)]).size:
        return ""
    low, high = format(values.min(), spec), format(values.max(), spec)
    return low if low == high else f"{low} to {high}"


def _loss(result: Result) -> str:
    if "problem" not in result or not isinstance(goal := result.problem.goal.plain, RobustFit):
        return ""
    name = result.problem.options["loss"]
    return f"{name if isinstance(name, str) else 'your own function'}, with f_scale = {goal.f_scale:g}"


def facts(result: Result) -> dict[str, str]:
    """The headline figures, each under its label."""
    value, timing = result.cost if "cost" in result else result.fun, result.get("timing")
    noise = f" ± {result.standard_error:.2g} (noise {result.noise:.2g})" if result.get("noise") else ""
    errors = result.history["error"].drop_null() if result.nfail and timing else []
    rows = {
        "objective": f"{objective_name(result)} = {value:.10g}{noise}" if math.isfinite(value) else "",
        "violation": f"{result.maxcv:.3g}" if result.get("violated") else "",
        "prior": "".join(f"{share.cost:.4g} of that cost" for share in _prior_share(result)),
        "loss": _loss(result),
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
    names = [variable.name for variable in parameters(result)]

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
        document["costs"] = {share.name: share.cost for share in Breakdown(result).shares}
    document["outputs"] = result.outputs or ({} if "cost" in result else {objective_name(result): result.fun})
    document |= {key: result[key] for key in ("maxcv", "margins", "multipliers", "violated") if key in result}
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

"""Reading the evaluations that a user gives to a new run."""

import os
from typing import Any

import numpy as np
import pyarrow as pa

from dfo_dist.problem import Array
from dfo_dist.problem.samples import Purpose
from dfo_dist.runtime import log
from dfo_dist.runtime.executors.base import Evaluation
from dfo_dist.runtime.executors.worker import UNINFORMATIVE, Outcome, Report, judge
from dfo_dist.runtime.record.folder import Folder
from dfo_dist.runtime.record.history import History, Reread, points_of, with_column
from dfo_dist.runtime.record.problem import Problem


def read_warm_start(source: Any, problem: Problem, reread: Reread | None) -> list[Evaluation]:
    """From a run's folder, a result, a table with `x` and `value` or `residuals`, or a pair of arrays.

    They come best first by the goal that they were made for, where the new goal cannot judge them.
    """
    try:
        if isinstance(source, str | os.PathLike):
            if (run := Folder(source).read()) is None:
                raise ValueError(f"{Folder(source).path} holds no run")
            if run.loss:
                log.warning("In the journal of warm_start, %s.", run.loss)
            source = {"history": run.history.with_residuals(), "problem": run.history.problem}
        earlier = source.get("problem") if isinstance(source, dict) else None
        order = slice(None) if earlier is None else _order(earlier, problem)
        if earlier is not None and earlier.series and problem.series:
            return _reread(
                History(earlier, source["history"].select(History(earlier).schema.names).to_batches()),
                problem,
                order,
                reread,
            )
        points, outputs = source if isinstance(source, tuple | list) else _columns(source, problem)
        points = np.array(points, dtype=float).reshape(len(outputs), -1) if len(outputs) else np.empty((0, 1))
        outputs = [_raw(output, problem) for output in outputs]
    except (TypeError, ValueError, KeyError) as error:
        column = "residuals" if problem.least_squares else "value"
        raise ValueError(
            f"warm_start must be a run_dir, a result, (points, outputs) with one output for each point, "
            f"or a table with the columns 'x' and {column!r}: {error}"
        ) from None
    if len(points) and points.shape[1] != problem.x0.size:
        raise ValueError(f"the points of warm_start have {points.shape[1]} variables, but x0 has {problem.x0.size}")
    given = [_given(x[order], judge(raw, x[order], problem.goal.plain)) for x, raw in zip(points, outputs, strict=True)]
    if (named := problem.goal.outputs) and (named.has_limits or named.peak):
        given.sort(key=lambda each: np.nan_to_num(each.report.value, nan=np.inf))
        for each in given:
            each.report.value, each.report.violation, _ = problem.goal.judge(each.x, each.output)
    return given


def _order(earlier: Problem, problem: Problem) -> list[int] | slice:
    """Parameters are matched by name."""
    if sorted(earlier.names) == sorted(set(problem.names)):
        return [earlier.names.index(name) for name in problem.names]
    if earlier.space.formats and problem.space.formats:  # of two simulations
        raise ValueError(f"it is a run of another problem, with the parameters {', '.join(earlier.names)}")
    return slice(None)


def _reread(history: History, problem: Problem, order: Any, reread: Reread | None) -> list[Evaluation]:
    """A simulation's own outputs, which any goal can judge."""
    n, before = problem.x0.size, history.past().values
    batches = [
        with_column(batch, "x", pa.FixedSizeListArray.from_arrays(points_of(batch)[:, order].ravel(), n))
        for batch in history.batches()
    ]
    history = History(history.problem, batches).under(problem.following(history.problem), reread)
    past, tables = history.past(), history.table()["tables"]
    reports = [
        Report(Outcome.FAILED, "It failed in the run that it was given from.")
        if raw is None
        else Report(Outcome.OK, None, raw, value, tables[row].as_py(), violation=violation)
        for row, raw, value, violation in zip(past.rows, past.outputs, past.values, past.violations, strict=True)
    ]
    rows = np.argsort(before, kind="stable") if np.isnan(past.values).all() else np.arange(len(reports))
    return [_given(past.points[row], reports[row]) for row in rows.tolist()]


def _columns(source: Any, problem: Problem) -> tuple[Any, Any]:
    table = pa.table(source["history"] if isinstance(source, dict) and "history" in source else source)
    if "outcome" in table.column_names:
        table = table.filter([outcome not in UNINFORMATIVE for outcome in table["outcome"].to_pylist()])
    outputs = table["residuals" if problem.least_squares else "value"]
    if len(outputs) and outputs.null_count == len(outputs):
        raise ValueError("that column is empty")
    return list(table["x"].to_numpy()), outputs.to_numpy()


def _raw(output: Any, problem: Problem) -> Array:
    """From residuals, or a value with the user's sign."""
    given, named = np.array(np.nan if output is None else output, dtype=float), problem.goal.outputs
    if named is None:
        return given
    if np.isfinite(given).any() and given.size != named.used.size:
        raise ValueError(f"an output has {given.size} numbers, but this problem has {named.used.size}")
    return named.raw(problem.goal.sign * given.ravel() if given.size == named.used.size else np.array(np.nan))


def _given(x: Array, report: Report) -> Evaluation:
    evaluation = Evaluation(x, Purpose.GIVEN, 0)
    evaluation.report = report
    return evaluation

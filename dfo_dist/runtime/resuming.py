"""Starting from earlier evaluations: reading the user's, and checking that they belong to this objective."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dfo_dist.problem import Array
from dfo_dist.problem.samples import Purpose
from dfo_dist.problem.space import Space
from dfo_dist.runtime.executors.base import Evaluation
from dfo_dist.runtime.executors.worker import UNINFORMATIVE, Outcome, judge
from dfo_dist.runtime.record.folder import Folder
from dfo_dist.runtime.record.problem import Problem

SAME = 1e-6  # relative: another machine's libraries may round otherwise
SAME_AS_GIVEN = 1e-3  # a user's table may have few digits
FLOOR = 1e-12  # of the first output: near a minimum of zero, only rounding is left
CHECKS = 6  # draws that tell noise from a change, if the first differs
DEVIATIONS = 10  # noise goes this far, in deviations estimated from six draws, about once in 4,000 resumes
MOST_CHECKS = 12  # with those that fail or are lost


@dataclass(frozen=True)
class Reference:
    """An earlier evaluation, to be made again."""

    x: Array
    output: Array
    tolerance: float
    source: str

    @classmethod
    def choose(cls, space: Space, points: Array, outputs: list[Any], given: bool, source: str) -> "Reference | None":
        """A middling point with every variable moved: at x0 and at a minimum, different objectives often agree."""
        rows = np.flatnonzero(space.contains(points) & [output is not None for output in outputs])
        if not rows.size:
            return None
        moved = (points[rows] != space.x0).sum(axis=1)
        generic = sorted(rows[moved == moved.max()], key=lambda row: np.linalg.norm(outputs[row]))
        row = generic[len(generic) // 2]
        size, first = (float(np.linalg.norm(outputs[index])) for index in (row, rows[0]))
        tolerance = (SAME_AS_GIVEN if given else SAME) * size + FLOOR * first
        return cls(points[row].copy(), np.ravel(outputs[row]), tolerance, source)

    def more_checks(self, checks: list[Evaluation]) -> int:
        """How many more evaluations it takes to decide: none if the objective is the same. Raises if it is not."""
        draws = [check.output.ravel() for check in checks if check.output is not None]
        if any(draw.size != self.output.size for draw in draws):
            raise self._changed(f"it returns {draws[-1].size} numbers, where {self.output.size} were recorded")
        if any(np.linalg.norm(draw - self.output) <= self.tolerance for draw in draws):
            return 0
        failures = [check for check in checks if check.report.outcome not in (Outcome.OK, *UNINFORMATIVE)]
        if not draws and len(failures) >= CHECKS:
            raise self._changed(f"it now fails at x = {_brief(self.x)}:\n{failures[-1].report.error}\n")
        if not draws or (len(draws) < CHECKS and len(checks) < MOST_CHECKS):
            return CHECKS - len(draws) if draws else 1
        scatter = np.sqrt(np.var(draws, axis=0, ddof=1).sum()) if len(draws) > 1 else 0.0
        if np.linalg.norm(np.mean(draws, axis=0) - self.output) <= DEVIATIONS * scatter:
            return 0
        raise self._changed(f"at x = {_brief(self.x)} it gives {_brief(draws[0])}, not {_brief(self.output)}")

    def _changed(self, evidence: str) -> ValueError:
        return ValueError(
            f"The objective has changed since the evaluations in {self.source}: {evidence}. "
            "Nothing was written. Restore the objective, or start a new run without them."
        )


def read_warm_start(source: Any, problem: Problem) -> list[Evaluation]:
    """The evaluations in a run's folder, a result, a table with `x` and `value` or `residuals`, or a pair of arrays."""
    try:
        points, outputs = source if isinstance(source, tuple | list) else _columns(source, problem)
        points = np.array(points, dtype=float).reshape(len(outputs), -1) if len(outputs) else np.empty((0, 1))
        outputs = [np.asarray(np.nan if output is None else output, dtype=float) for output in outputs]
    except (TypeError, ValueError, KeyError) as error:
        column = "residuals" if problem.least_squares else "value"
        raise ValueError(
            f"warm_start must be a run_dir, a result, (points, outputs) with one output for each point, "
            f"or a table with the columns 'x' and {column!r}: {error}"
        ) from None
    if len(points) and points.shape[1] != problem.x0.size:
        raise ValueError(f"the points of warm_start have {points.shape[1]} variables, but x0 has {problem.x0.size}")
    evaluations = [Evaluation(x, Purpose.GIVEN, 0) for x in points]
    for evaluation, output in zip(evaluations, outputs, strict=True):
        evaluation.report = judge(output.copy(), problem.goal)
    return evaluations


def _columns(source: Any, problem: Problem) -> tuple[Any, Any]:
    if isinstance(source, str | os.PathLike):
        folder = Folder(source)
        if (earlier := folder.read_problem()) is None:
            raise ValueError(f"{folder.path} holds no run")
        source = {"history": pa.Table.from_batches(folder.read_journal().batches), "problem": earlier}
    names = source["problem"].names if isinstance(source, dict) and "problem" in source else ()
    order = [names.index(name) for name in problem.names] if set(names) == set(problem.names) else slice(None)
    table = pa.table(source["history"] if isinstance(source, dict) and "history" in source else source)
    if "outcome" in table.column_names:
        table = table.filter([outcome not in UNINFORMATIVE for outcome in table["outcome"].to_pylist()])
    outputs = table["residuals" if problem.least_squares else "value"]
    if len(outputs) and outputs.null_count == len(outputs):
        raise ValueError("that column is empty")
    return [x[order] for x in table["x"].to_numpy()], outputs.to_numpy()


def _brief(vector: Array) -> str:
    return np.array2string(vector, precision=8, threshold=6)

"""The evaluations of a run: one record each, and the Arrow table that they make."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfo_dist.methods.outage import outside_outages
from dfo_dist.problem import Array, Indices, Mask
from dfo_dist.problem.samples import Purpose
from dfo_dist.runtime.executors.base import Evaluation
from dfo_dist.runtime.executors.worker import UNINFORMATIVE, Outcome
from dfo_dist.runtime.record.problem import Problem

BATCH_BYTES = 1 << 20  # of numbers in one record batch
VECTORS = pa.list_(pa.float64())

Reread = Callable[[bytes, tuple[int, ...]], Array]  # see `Described.reread`


def schema(n: int, named: bool) -> pa.Schema:
    return pa.schema(
        {
            "round": pa.int64(),
            "purpose": pa.string(),
            "outcome": pa.string(),
            "x": pa.list_(pa.float64(), n),
            "value": pa.float64(),
            **({"outputs": VECTORS, "tables": pa.binary()} if named else {"residuals": VECTORS}),
            "worker": pa.string(),
            "submitted": pa.float64(),
            "started": pa.float64(),
            "finished": pa.float64(),
            "error": pa.string(),
        }
    )


@dataclass(frozen=True)
class Past:
    """The evaluations from which something was learnt. Failures during an outage say nothing of their points."""

    rows: Indices
    points: Array
    outputs: list[Array | None]  # views into the history where that is possible; None for a failure
    values: Array  # NaN also where an output that the goal uses was not recorded
    given: Mask
    violations: Array

    @property
    def worked(self) -> Mask:
        return np.array([output is not None for output in self.outputs], dtype=bool)

    def usable(self) -> tuple[Array, list[Array | None]]:
        """Without those that the goal cannot judge."""
        rows = np.flatnonzero(~(self.worked & np.isnan(self.values))).tolist()
        return self.points[rows], [self.outputs[row] for row in rows]


class History:
    """Earlier evaluations as Arrow batches and new ones as records. The solver shares their outputs' memory."""

    def __init__(self, problem: Problem, earlier: Sequence[pa.RecordBatch] = ()) -> None:
        self.problem, self.schema = problem, schema(problem.x0.size, bool(problem.series))
        self._earlier, self._new = list(earlier), list[Evaluation]()
        table = self.table()
        self.rows = table.num_rows
        self.spent = self.rows - _count(table["purpose"], Purpose.GIVEN)
        self.failures = _count(table["outcome"], Outcome.FAILED, Outcome.TIMEOUT)
        self.rounds: int = pc.max(table["round"]).as_py() or 0
        self.first_error: str | None = None  # of the new evaluations since the last success

    @property
    def worked(self) -> bool:
        return _count(self.table()["outcome"], Outcome.OK) > 0

    def add(self, evaluation: Evaluation) -> None:
        report = evaluation.report
        self._new.append(evaluation)
        self.rows += 1
        self.spent += evaluation.purpose is not Purpose.GIVEN
        self.rounds = max(self.rounds, evaluation.round)
        if report.outcome is Outcome.OK:
            self.first_error = None
        elif report.outcome not in UNINFORMATIVE:
            self.failures += 1
            self.first_error = self.first_error or report.error

    def table(self) -> pa.Table:
        return pa.Table.from_batches(self.batches(), self.schema)

    def with_residuals(self) -> pa.Table:
        """The table as a result has it."""
        table, goal = self.table(), self.problem.goal
        if goal.outputs is None:
            return table
        residuals = [
            vectors(
                [goal.plain.terms(raw) if goal.squares and raw is not None else None for raw in self._outputs(batch)]
            )
            for batch in table.to_batches()
        ]
        if goal.outputs.has_limits:
            table = table.append_column("violation", pa.array(self._violations(table)))
        return table.add_column(table.column_names.index("outputs"), "residuals", pa.chunked_array(residuals, VECTORS))

    def past(self) -> Past:
        table = self.table()
        outcomes, values = table["outcome"].to_pylist(), table["value"].to_numpy() / self.problem.goal.report(1)
        said = itertools.chain.from_iterable(map(self._outputs, table.to_batches()))
        outputs = [raw if outcome == Outcome.OK else None for raw, outcome in zip(said, outcomes, strict=True)]
        rows = np.flatnonzero([outcome not in UNINFORMATIVE for outcome in outcomes])
        rows = rows[outside_outages([outputs[row] is None for row in rows.tolist()])]
        given = table["purpose"].to_numpy()[rows] == Purpose.GIVEN
        kept = [outputs[row] for row in rows.tolist()]
        return Past(rows, points_of(table)[rows], kept, values[rows], given, self._violations(table)[rows])

    def under(self, problem: Problem, reread: Reread | None) -> "History":
        """The same evaluations for a problem `following` this one: with its values, and what it reads of the tables."""
        layout, batches = problem.layout, []
        moved = not np.array_equal(layout.places, self.problem.layout.places)
        for batch in self.batches():
            recorded = self._recorded(batch)
            lacking = [row for row, raw in enumerate(recorded) if raw is not None and (moved or raw.size < layout.size)]
            if reread is not None and lacking:
                for row in lacking:
                    if tables := batch["tables"][row].as_py():
                        recorded[row] = layout.write(reread(tables, problem.sizes), recorded[row])
                batch = with_column(batch, "outputs", vectors(recorded))
            values = [
                np.nan if raw is None else problem.goal.value(x, layout.read(raw))
                for x, raw in zip(points_of(batch), recorded, strict=True)
            ]
            batches.append(with_column(batch, "value", pa.array(problem.goal.report(np.array(values)))))
        return History(problem, batches)

    def batches(self) -> Iterator[pa.RecordBatch]:
        return itertools.chain(self._earlier, self.batches_of(self._new))

    def batches_of(self, evaluations: Sequence[Evaluation]) -> Iterator[pa.RecordBatch]:
        sizes = (e.report.output.size + len(e.report.tables or b"") for e in evaluations if e.report.output is not None)
        step = max(1, BATCH_BYTES // (8 * (self.problem.x0.size + max(sizes, default=0))))
        for first in range(0, len(evaluations), step):
            yield self.batch(evaluations[first : first + step])

    def batch(self, evaluations: Sequence[Evaluation]) -> pa.RecordBatch:
        problem, reports = self.problem, [evaluation.report for evaluation in evaluations]
        outputs = [report.output if problem.series or problem.least_squares else None for report in reports]
        columns: list[Any] = [
            [evaluation.round for evaluation in evaluations],
            [evaluation.purpose.value for evaluation in evaluations],
            [report.outcome.value for report in reports],
            pa.FixedSizeListArray.from_arrays(_joined([evaluation.x for evaluation in evaluations]), problem.x0.size),
            [problem.goal.report(report.value) for report in reports],
            vectors([None if output is None else problem.layout.write(output.ravel()) for output in outputs]),
            *([[report.tables for report in reports]] if problem.series else []),
            [report.worker for report in reports],
            [evaluation.submitted for evaluation in evaluations],
            [evaluation.started for evaluation in evaluations],
            [evaluation.finished for evaluation in evaluations],
            [report.error for report in reports],
        ]
        return pa.record_batch(columns, schema=self.schema)

    def _violations(self, table: pa.Table) -> Array:
        if (named := self.problem.goal.outputs) is None or not named.has_limits:
            return np.zeros(table.num_rows)
        said = itertools.chain.from_iterable(map(self._outputs, table.to_batches()))
        return np.array([self.problem.goal.judge(x, raw)[1] for x, raw in zip(points_of(table), said, strict=True)])

    def _recorded(self, batch: pa.RecordBatch) -> list[Array | None]:
        if self.problem.series or self.problem.least_squares:
            return rows_of(batch["outputs" if self.problem.series else "residuals"])
        return list(batch["value"].to_numpy()[:, None])

    def _outputs(self, batch: pa.RecordBatch) -> list[Array | None]:
        return [None if raw is None else self.problem.layout.read(raw) for raw in self._recorded(batch)]


def points_of(history: pa.Table | pa.RecordBatch) -> Array:
    return np.asarray(pc.list_flatten(history["x"])).reshape(-1, history["x"].type.list_size)


def with_column(batch: pa.RecordBatch, name: str, column: pa.Array) -> pa.RecordBatch:
    return batch.set_column(batch.schema.get_field_index(name), name, column)


def vectors(rows: Sequence[Array | None]) -> pa.ListArray:
    return pa.ListArray.from_arrays(
        np.cumsum([0, *(0 if row is None else row.size for row in rows)], dtype=np.int32),
        _joined([row for row in rows if row is not None]),
        mask=pa.array([row is None for row in rows], pa.bool_()),
    )


def rows_of(column: pa.ListArray) -> list[Array | None]:
    """The inverse of `vectors`, without copying."""
    flat, ends = column.values.to_numpy(), itertools.pairwise(column.offsets.to_pylist())
    return [flat[a:b] if valid else None for (a, b), valid in zip(ends, column.is_valid().to_pylist(), strict=False)]


def _joined(rows: list[Array]) -> Array:
    """End to end. A vector that fills a batch by itself is not copied."""
    return rows[0] if len(rows) == 1 else np.concatenate([np.empty(0), *rows])


def _count(column: pa.ChunkedArray, *values: str) -> int:
    return pc.sum(pc.is_in(column, pa.array(values, pa.string()))).as_py() or 0

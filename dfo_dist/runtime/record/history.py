"""The evaluations of a run: one record each, and the Arrow table that they make."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfo_dist.methods.outage import outside_outages
from dfo_dist.problem import Array
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.samples import Purpose
from dfo_dist.runtime.executors.base import Evaluation
from dfo_dist.runtime.executors.worker import UNINFORMATIVE, Outcome

BATCH_BYTES = 1 << 20  # of numbers in one record batch


def schema(n: int) -> pa.Schema:
    return pa.schema(
        {
            "round": pa.int64(),
            "purpose": pa.string(),
            "outcome": pa.string(),
            "x": pa.list_(pa.float64(), n),
            "value": pa.float64(),
            "residuals": pa.list_(pa.float64()),
            "worker": pa.string(),
            "submitted": pa.float64(),
            "started": pa.float64(),
            "finished": pa.float64(),
            "error": pa.string(),
        }
    )


class History:
    """Earlier evaluations as Arrow batches and new ones as records. The optimizer shares their residuals' memory."""

    def __init__(self, n: int, goal: Goal, earlier: Sequence[pa.RecordBatch] = ()) -> None:
        self.schema, self.goal = schema(n), goal
        self._n, self._earlier = n, list(earlier)
        self._new: list[Evaluation] = []
        table = self.table()
        self.rows = table.num_rows
        self.spent = self.rows - _count(table["purpose"], Purpose.GIVEN)
        self.failures = _count(table["outcome"], Outcome.FAILED, Outcome.TIMEOUT)
        self.rounds: int = pc.max(table["round"]).as_py() or 0
        self.first_error: str | None = None  # of the new evaluations since the last success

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

    def batches(self) -> Iterator[pa.RecordBatch]:
        return itertools.chain(self._earlier, self.batches_of(self._new))

    def batches_of(self, evaluations: Sequence[Evaluation]) -> Iterator[pa.RecordBatch]:
        width = self._n + max((e.report.output.size for e in evaluations if e.report.output is not None), default=0)
        step = max(1, BATCH_BYTES // (8 * width))
        for first in range(0, len(evaluations), step):
            yield self.batch(evaluations[first : first + step])

    def batch(self, evaluations: Sequence[Evaluation]) -> pa.RecordBatch:
        reports = [evaluation.report for evaluation in evaluations]
        residuals = [report.output if self.goal.squares else None for report in reports]
        columns: list[Any] = [
            [evaluation.round for evaluation in evaluations],
            [evaluation.purpose.value for evaluation in evaluations],
            [report.outcome.value for report in reports],
            pa.FixedSizeListArray.from_arrays(_joined([evaluation.x for evaluation in evaluations]), self._n),
            [self.goal.report(report.value) for report in reports],
            pa.ListArray.from_arrays(
                np.cumsum([0, *(0 if row is None else row.size for row in residuals)], dtype=np.int32),
                _joined([row.ravel() for row in residuals if row is not None]),
                mask=pa.array([row is None for row in residuals], pa.bool_()),
            ),
            [report.worker for report in reports],
            [evaluation.submitted for evaluation in evaluations],
            [evaluation.started for evaluation in evaluations],
            [evaluation.finished for evaluation in evaluations],
            [report.error for report in reports],
        ]
        return pa.record_batch(columns, schema=self.schema)


def points_of(history: pa.Table | pa.RecordBatch) -> Array:
    return np.asarray(pc.list_flatten(history["x"])).reshape(-1, history["x"].type.list_size)


def known(table: pa.Table, least_squares: bool) -> tuple[Array, list[Any]]:
    """The points about which something was learnt, and their outputs: views into the table, or None for a failure.

    Failures during an outage say nothing of their points, and are left out.
    """
    points, outputs = [points_of(table[:0])], []
    for batch in table.to_batches():
        outcomes = batch["outcome"].to_pylist()
        rows = [row for row, outcome in enumerate(outcomes) if outcome not in UNINFORMATIVE]
        if least_squares:
            flat, offsets = batch["residuals"].values.to_numpy(), batch["residuals"].offsets.to_pylist()
            values: Any = [flat[offsets[row] : offsets[row + 1]] for row in range(len(batch))]
        else:
            values = batch["value"].to_numpy()[:, None]
        points.append(points_of(batch)[rows])
        outputs += [values[row] if outcomes[row] == Outcome.OK else None for row in rows]
    kept = outside_outages([output is None for output in outputs])
    return np.concatenate(points)[kept], [outputs[row] for row in kept]


def _joined(vectors: list[Array]) -> Array:
    """End to end. A vector that fills a batch by itself is not copied."""
    return vectors[0] if len(vectors) == 1 else np.concatenate([np.empty(0), *vectors])


def _count(column: pa.ChunkedArray, *values: str) -> int:
    return pc.sum(pc.is_in(column, pa.array(values, pa.string()))).as_py() or 0

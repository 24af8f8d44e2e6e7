"""The evaluations of a run: one record each, and the Arrow table that they make."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfo_dist.methods.outage import outside_outages
from dfo_dist.methods.samples import Purpose
from dfo_dist.runtime.worker import Outcome, Report
from dfo_dist.surrogates import Array

BATCH_BYTES = 1 << 20  # of numbers in one record batch
UNINFORMATIVE = (Outcome.LOST, Outcome.CANCELLED)


@dataclass(slots=True, eq=False)
class Evaluation:
    """One call of the objective. Its times are seconds on the run's clock."""

    x: Array
    purpose: Purpose
    round: int
    order: int = 0  # in which points were proposed
    submitted: float = math.nan
    started: float = math.nan
    finished: float = math.nan
    report: Report = field(init=False)

    @property
    def output(self) -> Array | None:
        """As `Optimizer` takes it."""
        return self.report.output if self.report.outcome is Outcome.OK else None

    def repeated(self) -> "Evaluation":
        return Evaluation(self.x, self.purpose, self.round, self.order)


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

    def __init__(self, n: int, least_squares: bool, earlier: Sequence[pa.RecordBatch] = ()) -> None:
        self.schema, self.least_squares = schema(n), least_squares
        self._n, self._earlier = n, list(earlier)
        self._new: list[Evaluation] = []
        table = self.table()
        self.rows = table.num_rows
        self.spent = self.rows - _count(table["purpose"], Purpose.GIVEN)
        self.failures = _count(table["outcome"], Outcome.FAILED, Outcome.TIMEOUT)
        self.rounds: int = pc.max(table["round"]).as_py() or 0
        self.best_value = float(np.fmin.reduce(table["value"].to_numpy(), initial=np.inf))
        self.first_error: str | None = None  # of the new evaluations since the last success

    def add(self, evaluation: Evaluation) -> None:
        report = evaluation.report
        self._new.append(evaluation)
        self.rows += 1
        self.spent += evaluation.purpose is not Purpose.GIVEN
        self.rounds = max(self.rounds, evaluation.round)
        if report.outcome is Outcome.OK:
            self.best_value, self.first_error = min(self.best_value, report.value), None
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
        residuals = [report.output if self.least_squares else None for report in reports]
        columns: list[Any] = [
            [evaluation.round for evaluation in evaluations],
            [evaluation.purpose.value for evaluation in evaluations],
            [report.outcome.value for report in reports],
            pa.FixedSizeListArray.from_arrays(_joined([evaluation.x for evaluation in evaluations]), self._n),
            [report.value for report in reports],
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


def known(table: pa.Table, least_squares: bool) -> tuple[Array, list[Any]]:
    """The points about which something was learnt, and their outputs: views into the table, or None for a failure.

    Failures during an outage say nothing of their points, and are left out.
    """
    points, outputs = [np.empty((0, table.schema.field("x").type.list_size))], []
    for batch in table.to_batches():
        outcomes = batch["outcome"].to_pylist()
        rows = [row for row, outcome in enumerate(outcomes) if outcome not in UNINFORMATIVE]
        if least_squares:
            flat, offsets = batch["residuals"].values.to_numpy(), batch["residuals"].offsets.to_pylist()
            values: Any = [flat[offsets[row] : offsets[row + 1]] for row in range(len(batch))]
        else:
            values = batch["value"].to_numpy()
        points.append(batch["x"].flatten().to_numpy().reshape(-1, points[0].shape[1])[rows])
        outputs += [values[row] if outcomes[row] == Outcome.OK else None for row in rows]
    kept = outside_outages([output is None for output in outputs])
    return np.concatenate(points)[kept], [outputs[row] for row in kept]


def _joined(vectors: list[Array]) -> Array:
    """End to end. A vector that fills a batch by itself is not copied."""
    return vectors[0] if len(vectors) == 1 else np.concatenate([np.empty(0), *vectors])


def _count(column: pa.ChunkedArray, *values: str) -> int:
    return pc.sum(pc.is_in(column, pa.array(values, pa.string()))).as_py() or 0

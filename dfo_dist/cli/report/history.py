"""A result's history as arrays, and what the report derives from it."""

from dataclasses import dataclass
from heapq import heappop, heappush

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dfo_dist.methods.result import Result
from dfo_dist.problem import Array, Indices
from dfo_dist.runtime.record.history import points_of

FAILURES = ("failed", "timeout", "lost")


@dataclass(frozen=True)
class Restart:
    """A restart's samples begin at `row`. `best` is the best value from there to the next restart."""

    row: int
    samples: int
    before: float
    best: float


class History:
    """One entry per evaluation, in order of arrival. Times are NaN where the run recorded none."""

    def __init__(self, result: Result) -> None:
        table = result.history
        self.size = table.num_rows
        self.sign = result.problem.goal.sign if "problem" in result else 1.0
        self.x, self.round = points_of(table), table["round"].to_numpy()
        self.value, self.started, self.finished = (_floats(table, name) for name in ("value", "started", "finished"))
        self.purpose, self.outcome, self.worker, self.error = (
            _texts(table, name) for name in ("purpose", "outcome", "worker", "error")
        )
        self.failed = np.isin(self.outcome, FAILURES)
        self.timed = np.isfinite(self.started) & np.isfinite(self.finished) & (self.purpose != "given")
        self.feasible = np.where(_floats(table, "violation") > 0, np.nan, self.value)
        self.best = self.sign * np.fmin.accumulate(self.sign * self.feasible)
        training = result.get("training")
        spans = np.empty((2, 0)) if training is None else [_floats(training, name) for name in ("started", "finished")]
        self.training: Array = np.array(spans, dtype=float).T

    def restarts(self) -> list[Restart]:
        """Restart samples in one round, or in rounds that follow one another, make one restart."""
        rows = np.flatnonzero(self.purpose == "restart")
        rows = rows[np.argsort(self.round[rows], kind="stable")]
        groups = np.split(rows, np.flatnonzero(np.diff(self.round[rows]) > 1) + 1) if rows.size else []
        groups.sort(key=np.min)
        edges = [*(int(group.min()) for group in groups), self.size]
        return [
            Restart(
                row,
                len(group),
                self.best[row - 1] if row else np.nan,
                self.sign * np.fmin.reduce(self.sign * self.feasible[row:end]),
            )
            for group, row, end in zip(groups, edges, edges[1:], strict=False)
        ]

    def lanes(self) -> tuple[Indices, list[str]]:
        """A lane for each timed evaluation, and each lane's label. A process with threads has several lanes."""
        rows = np.flatnonzero(self.timed)
        lane, labels = np.zeros(self.size, dtype=np.intp), list[str]()
        ends: dict[str, list[tuple[float, int]]] = {}
        for row in rows[np.argsort(self.started[rows], kind="stable")]:
            worker = self.worker[row] or "unknown"
            own = ends.setdefault(worker, [])
            if own and own[0][0] <= self.started[row]:
                lane[row] = heappop(own)[1]
            else:
                lane[row] = len(labels)
                labels.append(f"{worker} #{len(own) + 1}" if own else worker)
            heappush(own, (self.finished[row], int(lane[row])))
        return lane, labels

    def busy(self) -> tuple[Array, Array]:
        """The moments at which an evaluation began or ended, and how many ran from each on."""
        moments = np.concatenate([self.started[self.timed], self.finished[self.timed]])
        order = np.argsort(moments, kind="stable")
        return moments[order], np.cumsum(np.where(order < self.timed.sum(), 1.0, -1.0))


def _floats(table: pa.Table, name: str) -> Array:
    return table[name].to_numpy().astype(float) if name in table.column_names else np.full(table.num_rows, np.nan)


def _texts(table: pa.Table, name: str) -> NDArray[np.object_]:
    if name not in table.column_names:
        return np.full(table.num_rows, "", dtype=object)
    return table[name].cast(pa.string()).fill_null("").to_numpy()

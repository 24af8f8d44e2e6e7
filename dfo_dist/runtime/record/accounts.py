"""Where a run's time went."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from scipy.optimize import OptimizeResult

from dfo_dist.problem import Array
from dfo_dist.runtime.executors.base import Fit


class Timing(OptimizeResult):
    """Seconds of `wall`, `startup`, `evaluation`, `training`, `training_hidden` and `solver`, and `utilization`."""

    def __repr__(self) -> str:
        hidden = f" ({self.training_hidden / self.training:.0%} hidden)" if self.training else ""
        return (
            f"{duration(self.wall)} wall: {duration(self.startup)} start-up, {duration(self.solver)} solver, "
            f"{duration(self.training)} training{hidden}; "
            f"{duration(self.evaluation)} of evaluation, workers {self.utilization:.0%} busy"
        )


@dataclass
class Accounts:
    """The totals that the history does not give. They are carried on when a run is resumed."""

    wall: float = 0.0
    startup: float = 0.0  # until the first evaluation began, and stopping Ray at the end
    solver: float = 0.0
    offered: float = 0.0  # worker-seconds that could have been used
    iterations: int = 0
    fits: list[Fit] = field(default_factory=list)

    def timing(self, history: pa.Table) -> Timing:
        started, finished = history["started"].to_numpy(), history["finished"].to_numpy()
        ran = finished >= started  # given points have no times
        evaluation = float((finished - started)[ran].sum())
        fits = np.array([fit[:2] for fit in self.fits]).reshape(-1, 2)
        return Timing(
            wall=self.wall,
            startup=self.startup,
            evaluation=evaluation,
            training=float(np.diff(fits).sum()),
            training_hidden=float(np.diff(_covered(started[ran], finished[ran], fits)).sum()),
            solver=self.solver,
            utilization=min(evaluation / self.offered, 1.0) if self.offered else 0.0,
        )

    def training(self) -> pa.Table:
        columns = pa.schema({"started": pa.float64(), "finished": pa.float64(), "device": pa.string()})
        return pa.Table.from_pylist([fit._asdict() for fit in self.fits], columns)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _covered(started: Array, finished: Array, times: Array) -> Array:
    """For each of `times`, how much of the time before it lies in at least one of the intervals."""
    if not started.size:
        return np.zeros_like(times)
    edges = np.concatenate([started, finished])
    order = np.argsort(edges, kind="stable")
    open_after = np.cumsum(np.repeat([1, -1], started.size)[order])[:-1] > 0
    return np.interp(times, edges[order], np.concatenate([[0], np.cumsum(np.diff(edges[order]) * open_after)]))

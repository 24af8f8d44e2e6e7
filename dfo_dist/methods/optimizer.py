"""Ask and tell."""

from collections.abc import Callable, Sized
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from dfo_dist.methods.choice import MAX_WORKERS, Choices
from dfo_dist.methods.result import Result
from dfo_dist.methods.solver import Solver
from dfo_dist.problem import Array
from dfo_dist.problem.arguments import read_space, whole
from dfo_dist.problem.constraints import constrained, goal_with, joined, read_constraints, read_integrality


class Optimizer(Solver):
    """Proposes batches of points and learns from their results. It uses no Ray, no files and no clock.

    Parameters
    ----------
    x0, bounds
        As in `scipy.optimize.minimize`, or in `scipy.optimize.least_squares` if `least_squares` is set.
    least_squares
        Whether an output is a vector of residuals.
    minimax
        Whether it is a vector whose largest entry is to be least.
    constraints, integrality
        As in `dfo_dist.minimize`. See `tell`.
    quantize
        Maps a point to the one that the objective would really use, if it rounds its input.
    device
        Where surrogates are trained and dear rounds are planned: "cuda" for a GPU.
    options
        Those of `dfo_dist.minimize` that concern the method. The attribute `workers` may be changed during a run.
    """

    def __init__(
        self,
        x0: ArrayLike,
        *,
        bounds: Any = None,
        least_squares: bool = False,
        minimax: bool = False,
        constraints: Any = None,
        integrality: Any = None,
        quantize: Callable[[Array], Array] | None = None,
        device: str = "cpu",
        **options: Any,
    ) -> None:
        space = read_space(x0, bounds, least_squares, quantize=quantize)
        self._constraints, linear = read_constraints(constraints, space.x0.size)
        space = constrained(space, linear, read_integrality(integrality, space.x0.size))
        super().__init__(space, goal_with(self._constraints, least_squares, minimax), Choices.read(options))
        self._memory: dict[str, Any] = {}
        self._device = device
        if device != "cpu":
            self.plan_with(lambda job: job.run(self._memory, device))

    def ask(self, count: int | None = None) -> Array:
        """Up to `count` points to evaluate, one a row; by default, enough to fill the workers.

        There are fewer when more would be of no use. There are none only when results are pending or the run is done.
        """
        count = max(self.workers - self.pending, 0) if count is None else whole(count, "count", least=0)
        self._task.workers = max(self.workers, min(count, MAX_WORKERS))  # until the next call
        proposals = self.propose(count)
        if count and (job := self.training_job()) is not None:
            self.receive(job.run(self._memory, self._device))
            proposals += self.propose(count - len(proposals))
        return np.array([proposal.x for proposal in proposals]).reshape(len(proposals), self.space.x0.size)

    def tell(self, points: ArrayLike, outputs: Any, constraints: Any = None) -> None:
        """Report results for any points, in any order. NaN, infinity or None marks a failed evaluation.

        A point that agrees with a pending one to six digits counts as that one. The functions of nonlinear constraints
        are called here, unless `constraints` has their values: for each point, a list with an entry for each function.
        """
        points, samples, waiting = self._read_points(points, outputs), self.samples, self.pending
        if not (inside := self.space.contains(np.reshape([*map(samples.asked_for, points)], points.shape))).all():
            raise ValueError(f"the point {points[~inside][0]} lies outside the bounds, or is not an allowed one")
        rows = (
            self._read_outputs(outputs) if self.goal.outputs is None else self._read_named(points, outputs, constraints)
        )
        for x, row in zip(points, rows, strict=True):
            self.restore(samples.asked_for(x)[None], [row])
        self.charge(len(points))
        if waiting and not self.pending:  # otherwise the next `ask` takes them in
            self.review()

    def withdraw(self, points: ArrayLike) -> None:
        """Give back points that were asked for and will not be evaluated. They cost nothing and say nothing."""
        for x in self._read_points(points, np.atleast_2d(points)):
            proposal = self.samples.claim(self.samples.asked_for(x))
            if self._round_of.pop(proposal, None) is None:
                raise ValueError(f"the point {x} is not pending")
            self._outage.withdraw(proposal)
            self._method.withdraw(proposal)
            self._seen = 0  # the method may have been waiting for it

    def result(self) -> Result:
        samples = self.samples
        history = {
            "round": pa.array([self._round_of.get(proposal, 0) for proposal in samples.proposals], pa.int64()),
            "purpose": pa.array([str(proposal.purpose) for proposal in samples.proposals], pa.string()),
            "outcome": pa.array(np.where(np.isnan(samples.values), "failed", "ok"), pa.string()),
            "x": pa.FixedSizeListArray.from_arrays(np.ravel(samples.points), self.space.x0.size),
            "value": self.goal.report(samples.objectives),
        }
        return Result(super().result(), history=pa.table(history))

    def _read_points(self, points: ArrayLike, outputs: Any) -> Array:
        array, n = np.array(points, dtype=float), self.space.x0.size
        if array.size and (array.ndim != 2 or array.shape[1] != n):
            raise ValueError(f"points must have shape (k, {n}), not {array.shape}")
        if not isinstance(outputs, Sized) or len(outputs) != len(array):
            raise ValueError(f"there must be a sequence of outputs, one for each of the {len(array)} points")
        return array.reshape(-1, n)

    def _read_named(self, points: Array, outputs: Any, constraints: Any) -> list[Array]:
        rows, goal = [], self.goal
        for x, output, given in zip(
            points, outputs, [None] * len(points) if constraints is None else constraints, strict=True
        ):
            if output is None or np.isnan(np.asarray(output, dtype=float)).all():
                rows.append(np.empty(0))
                continue
            values = [each.function(x.copy(), *each.args) for each in self._constraints] if given is None else given
            if len(values) != len(self._constraints):
                raise ValueError(f"constraints must hold a list of {len(self._constraints)} entries for each point")
            row, sizes = joined([output, *values])
            rows.append(row if np.isfinite(row).all() else np.empty(0))
            goal = goal.sized(sizes) if rows[-1].size else goal
        if goal is not self.goal:
            self.samples.aim(goal)
        return rows

    def _read_outputs(self, outputs: Any) -> list[Array]:
        """Check every output before any is kept, so that a refused call changes nothing."""
        rows, length = [], self.samples.length or None
        for output in outputs:
            if np.iscomplexobj(output):
                raise ValueError("the objective returned complex numbers; return real ones")
            rows.append(np.array(np.nan if output is None else output, dtype=float))
            length = self.goal.checked_length(rows[-1], length)
        return rows

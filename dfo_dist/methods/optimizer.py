"""Ask and tell: the methods' one front door, for users and for the driver."""

import numbers
from collections.abc import Callable, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dfo_dist.methods.base import Answer, Task
from dfo_dist.methods.choice import build_method, with_tolerance
from dfo_dist.methods.diagnostics import ignored_variables, still_ignored
from dfo_dist.methods.outage import Outage
from dfo_dist.methods.result import Result
from dfo_dist.methods.samples import ROUNDED, Proposal, Purpose, Samples
from dfo_dist.methods.space import Space
from dfo_dist.methods.status import Status
from dfo_dist.methods.uncertainty import uncertainty
from dfo_dist.surrogates import Array, TrainingJob

MAX_RESIDUALS = 1_000_000
MAX_WORKERS = 100_000
DEFAULT_GRADIENTS = 500  # the default budget buys this many gradients, or this many full rounds if that is more
FAILED_START = 8  # the run ends when this many evaluations, and n + 1 at least, have failed and none has succeeded


class Optimizer:
    """Proposes batches of points and learns from their results. It uses no Ray, no files and no clock.

    Parameters
    ----------
    x0, bounds, x_scale
        As in `scipy.optimize.minimize`, or in `scipy.optimize.least_squares` if `least_squares` is set.
    least_squares
        Whether an output is a vector of residuals.
    workers
        How many evaluations can run at once. The attribute may be changed during a run.
    method, surrogate
        "trust-region" with "taylor", "linear", "quadratic", "rbf" or "nn"; or "fd" with "rbf", "nn" or "none".
    noise
        "auto", False, True, or the standard deviation of each output.
    max_evals, target
        A hard limit on evaluations, and a value of `fun` (for least squares, of `cost`) good enough to stop at.
    tol
        Sets each of the tolerances in `settings`, for more digits than the default stopping rules give.
    seek_global
        Keep restarting, to escape local minima.
    settings
        A `TrustRegionSettings` or a `FiniteDifferenceSettings`.
    quantize
        Maps a point to the one that the objective would really use, if it rounds its input.
    """

    def __init__(
        self,
        x0: ArrayLike,
        *,
        bounds: Any = None,
        least_squares: bool = False,
        workers: int = 1,
        method: str = "trust-region",
        surrogate: str | None = None,
        noise: str | bool | float = "auto",
        max_evals: int | None = None,
        target: float | None = None,
        tol: float | None = None,
        seed: int | None = 0,
        x_scale: ArrayLike | None = None,
        seek_global: bool = False,
        settings: Any = None,
        quantize: Callable[[Array], Array] | None = None,
    ) -> None:
        self.space = Space.build(x0, bounds, x_scale, least_squares)
        self.least_squares = least_squares
        self.nfev = 0  # evaluations told or charged
        self.rounds = 0  # the longest chain of evaluations that had to follow one another
        if target is not None and (not isinstance(target, numbers.Real) or np.isnan(target)):
            raise ValueError(f"target must be a number, not {target!r}")
        self._target = target
        self._max_evals = None if max_evals is None else _count(max_evals, "max_evals", np.inf)
        self._samples = Samples(self.space.n)
        rng = np.random.default_rng(seed)
        aim = None if target is None else target / self._reported(1)
        self._task = Task(self.space, self._samples, least_squares, 1, _read_noise(noise), rng, quantize, aim)
        self._outage = Outage(self._samples)
        self._most_workers = 1
        self.workers = workers
        self._method = build_method(self._task, method, surrogate, seek_global, with_tolerance(settings, method, tol))
        self._round_of: dict[Proposal, int] = {}
        self._stopped: Status | None = None
        self._length: int | None = None  # of an output
        self._seen = 0  # samples that the method has taken in
        self._training = False
        self._memory: dict[str, Any] = {}

    @property
    def workers(self) -> int:
        return self._workers

    @workers.setter
    def workers(self, count: int) -> None:
        self._task.workers = self._workers = _count(count, "workers", MAX_WORKERS)
        self._most_workers = max(self._most_workers, self._workers)

    @property
    def max_evals(self) -> int:
        return self._max_evals or DEFAULT_GRADIENTS * max(self.space.n + 1, self._most_workers)

    @property
    def pending(self) -> int:
        return sum(map(len, self._samples.pending.values()))

    @property
    def status(self) -> Status:
        """Why the run is over, or `Status.RUNNING`."""
        samples = self._samples
        if self._stopped is not None:
            return self._stopped
        if self._hopeless:
            return Status.RUNNING if self.pending else Status.OBJECTIVE_FAILED
        if self.space.n == 0 and samples.best is not None:
            return Status.ALL_FIXED
        if self._outage.certain:
            return Status.OBJECTIVE_FAILED
        self._take_in()
        if self._reached_target():
            return Status.TARGET
        if self._method.status is not None and not self._outage.suspected:
            return Status.OBJECTIVE_FAILED if samples.best is None else self._method.status
        if self.nfev >= self.max_evals:
            return Status.OBJECTIVE_FAILED if samples.best is None else Status.MAX_EVALS
        return Status.RUNNING

    @property
    def done(self) -> bool:
        return self.status is not Status.RUNNING

    @property
    def best(self) -> tuple[Array, float]:
        """The lowest evaluation so far, as x and `fun` (or `cost`). It is cheap, but under noise a lucky draw."""
        row = self._samples.best
        if row is None:
            return self.space.x0.copy(), np.nan
        return self.space.expand(self._samples.x[row]), self._reported(self._samples.values[row])

    @property
    def ignored(self) -> list[int]:
        """Variables that have been changed alone, at the start, without any effect on the output."""
        return ignored_variables(self.space, self._samples)

    def ask(self, count: int | None = None) -> Array:
        """Up to `count` points to evaluate, one a row; by default, enough to fill the workers.

        There are fewer when more would be of no use. There are none only when results are pending or the run is done.
        """
        count = max(self.workers - self.pending, 0) if count is None else _count(count, "count", np.inf, least=0)
        self._task.workers = max(self.workers, min(count, MAX_WORKERS))  # until the next call
        proposals = self.propose(count)
        if count and (job := self.training_job()) is not None:
            self.receive(job.run(self._memory, "cpu"))
            proposals += self.propose(count - len(proposals))
        return np.array([proposal.x for proposal in proposals]).reshape(len(proposals), self.space.x0.size)

    def tell(self, points: ArrayLike, outputs: Any) -> None:
        """Report results for any points, in any order. NaN, infinity or None marks a failed evaluation.

        A point that agrees with a pending one to six digits counts as that one.
        """
        points = self._read_points(points, outputs)
        if not (inside := self.space.contains(np.reshape([self._asked_for(x) for x in points], points.shape))).all():
            raise ValueError(f"the point {points[~inside][0]} lies outside the bounds")
        for x, row in zip(points, self._read_outputs(outputs), strict=True):
            self._add(self._asked_for(x)[None], [row.copy()])
        self.nfev += len(points)

    def withdraw(self, points: ArrayLike) -> None:
        """Give back points that were asked for and will not be evaluated. They cost nothing and say nothing."""
        for x in self._read_points(points, np.atleast_2d(points)):
            proposal = self._samples.claim(self._asked_for(x)[self.space.free])
            if self._round_of.pop(proposal, None) is None:
                raise ValueError(f"the point {x} is not pending")
            self._outage.withdraw(proposal)
            self._method.withdraw(proposal)
            self._seen = 0  # the method may have been waiting for it

    def result(self) -> Result:
        """The answer so far. It is complete at any time."""
        status, samples = self.status, self._samples
        answer = self._answer()
        result = Result(
            x=self.space.expand(answer.x),
            fun=answer.outputs if self.least_squares else answer.value,
            success=status.success,
            status=status,
            message=status.explain(answer.remark),
            nfev=self.nfev,
            nfail=int(np.isnan(samples.values).sum()),
            nit=self._method.iterations,
            rounds=self.rounds,
            noise=self._reported(answer.noise),
            standard_error=self._reported(answer.standard_error),
            minima=[(self.space.expand(x), self._reported(value)) for x, value in answer.minima],
            ignored=still_ignored(self.space, self.ignored, answer),
            history=self._history(),
            **answer.extras,
        )
        if self.least_squares:
            result.update(cost=self._reported(answer.value), **uncertainty(self.space, answer, status.success))
        return result

    # The rest is for drivers, which also record purposes, resume runs and train elsewhere.

    def propose(self, count: int) -> list[Proposal]:
        """Like `ask`, but with each point's purpose, and leaving training to the caller."""
        count = min(count, self.max_evals - self.nfev - self.pending)
        if count <= 0 or self._hopeless or self.done:
            return []
        if self.space.n:
            proposals = self._outage.propose(count)
            if len(proposals) < count and not self._outage.likely and self._method.status is None:
                proposals += self._method.propose(count - len(proposals))
        else:
            proposals = [] if self.pending else [Proposal(self.space.start, Purpose.START)]
        for proposal in proposals:
            self._samples.expect(proposal)
            self._round_of[proposal] = self.rounds + 1
        return [Proposal(self.space.expand(proposal.x), proposal.purpose) for proposal in proposals]

    def restore(self, points: ArrayLike, outputs: Any) -> None:
        """Take earlier evaluations, free of charge and without copying their outputs. Infeasible ones are left out."""
        points = self._read_points(points, outputs)
        rows, inside = self._read_outputs(outputs), np.flatnonzero(self.space.contains(points))
        self._add(points[inside], [rows[i] for i in inside])

    def charge(self, evaluations: int, rounds: int = 0) -> None:
        """Count evaluations that were paid for but not told, and the rounds that they took."""
        self.nfev += evaluations
        self.rounds += rounds

    def stop(self, status: Status) -> None:
        """End the run for a reason that only the caller can see."""
        self._stopped = status

    def training_job(self) -> TrainingJob | None:
        """Work for a trainer, if there is any and no earlier job is out. Answer it with `receive`."""
        if self._training or self.space.n == 0 or self.done:
            return None
        job = self._method.training_job()
        self._training = job is not None
        return job

    def receive(self, trained: Any) -> None:
        """Take what the job returned, or None if it could not be run."""
        self._training = False
        self._method.receive(trained)

    @property
    def _hopeless(self) -> bool:
        enough = max(FAILED_START, self.space.n + 1) if self.space.n else 1
        return self._samples.best is None and len(self._samples) >= enough

    def _take_in(self) -> None:
        if self.space.n and len(self._samples) > self._seen:
            self._seen = len(self._samples)
            self._method.update()

    def _reported(self, value: float) -> float:
        """SciPy's cost is half the sum of squares."""
        return float(value) / 2 if self.least_squares else float(value)

    def _reached_target(self) -> bool:
        if self._target is None or not self.best[1] <= self._target:
            return False
        return self._reported(self._answer().value) <= self._target  # a lucky draw does not count

    def _answer(self) -> Answer:
        samples = self._samples
        if samples.best is None:
            return Answer(self.space.start, np.full(self._length or 1, np.nan), np.nan)
        if self.space.n == 0:
            return Answer(self.space.start, samples.outputs([samples.best])[0], samples.values[samples.best])
        self._take_in()
        return self._method.answer()

    def _asked_for(self, x: Array) -> Array:
        """The pending point that the full vector `x` stands for, or else `x`."""
        asked = self.space.expand(self._samples.asked_for(x[self.space.free]))
        return asked if np.allclose(x, asked, rtol=2 * ROUNDED, atol=1e-30) else x

    def _read_points(self, points: ArrayLike, outputs: Any) -> Array:
        array, n = np.array(points, dtype=float), self.space.x0.size
        if array.size and (array.ndim != 2 or array.shape[1] != n):
            raise ValueError(f"points must have shape (k, {n}), not {array.shape}")
        if not isinstance(outputs, Sized) or len(outputs) != len(array):
            raise ValueError(f"there must be a sequence of outputs, one for each of the {len(array)} points")
        return array.reshape(-1, n)

    def _read_outputs(self, outputs: Any) -> list[Array]:
        """Check every output before any is kept, so that a refused call changes nothing."""
        rows, length = [], self._length
        for output in outputs:
            if np.iscomplexobj(output):
                raise ValueError("the objective returned complex numbers; return real ones")
            row = np.asarray(np.nan if output is None else output, dtype=float)
            if np.isfinite(row).any() or row.size == 0:
                check_shape(row, length, self.least_squares)
                length = row.size
            rows.append(row.reshape(-1))
        self._length = length
        return rows

    def _add(self, points: Array, rows: list[Array]) -> None:
        for x, row in zip(points[:, self.space.free], rows, strict=True):
            with np.errstate(over="ignore", invalid="ignore"):
                value = float(row @ row if self.least_squares else row[0])
            proposal = self._samples.claim(x)
            self._samples.add(proposal, row, value if np.isfinite(value) else np.nan)
            self._outage.absorb(proposal, not np.isfinite(value))
            self.rounds = max(self.rounds, self._round_of.get(proposal, 0))

    def _history(self) -> Any:
        import pyarrow as pa

        samples = self._samples
        points = np.tile(self.space.x0, (len(samples), 1))
        points[:, self.space.free] = samples.x
        return pa.table(
            {
                "round": pa.array([self._round_of.get(proposal, 0) for proposal in samples.proposals], pa.int64()),
                "purpose": pa.array([str(proposal.purpose) for proposal in samples.proposals], pa.string()),
                "outcome": pa.array(np.where(np.isnan(samples.values), "failed", "ok"), pa.string()),
                "x": pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1]),
                "value": samples.values * self._reported(1),
            }
        )


def check_shape(row: Array, length: int | None, least_squares: bool) -> None:
    if not least_squares:
        if row.size != 1:
            raise ValueError(f"the objective returned {row.size} values; minimize needs one. Use least_squares?")
    elif row.ndim == 0:
        raise ValueError("the objective returned a scalar; least_squares needs a vector of residuals. Use minimize?")
    elif row.ndim > 1 or row.size == 0:
        raise ValueError(f"the residuals must be a vector with at least one entry, not an array of shape {row.shape}")
    elif row.size > MAX_RESIDUALS:
        raise ValueError(f"the objective returned {row.size} residuals; the limit is {MAX_RESIDUALS}")
    elif length is not None and row.size != length:
        raise ValueError(f"the number of residuals changed from {length} to {row.size}")


def _count(value: Any, name: str, most: float, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value).is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must be at least {least}" + (f" and at most {most}" if most < np.inf else ""))
    return int(float(value))


def _read_noise(noise: Any) -> bool | float | None:
    if isinstance(noise, str) and noise == "auto":
        return None
    if isinstance(noise, bool | np.bool_):
        return bool(noise)
    if isinstance(noise, numbers.Real) and 0 <= float(noise) < np.inf:
        return float(noise) or False
    raise ValueError(f"noise must be 'auto', True, False or a standard deviation, not {noise!r}")

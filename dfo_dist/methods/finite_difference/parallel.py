"""The parallel form of the finite-difference method: a batch of perturbations, then batches of steps."""

from typing import Any

import numpy as np
from scipy.linalg import norm

from dfo_dist.methods.base import Task
from dfo_dist.methods.finite_difference.descent import FIRST_RADIUS, Descent, Search
from dfo_dist.methods.finite_difference.differences import FORWARD, Centre, Differences, Stencil
from dfo_dist.methods.finite_difference.guide import Guide
from dfo_dist.methods.finite_difference.quadratic import bfgs
from dfo_dist.methods.finite_difference.script import Script, Scripted
from dfo_dist.methods.finite_difference.settings import FiniteDifferenceSettings
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.status import Status
from dfo_dist.methods.stopping import Tolerance
from dfo_dist.problem import Array
from dfo_dist.problem.geometry import directions
from dfo_dist.surrogates import TrainingJob

WIDEST_LEVEL = 0.1  # the relative width of central differences in the loudest noise
PREPARED_SHARE = 0.6  # a step whose gradient is already paid for wins with this share of the best decrease
FLATTENING = 0.01  # a sum of squares that falls by less is staying large, and BFGS serves better than Gauss-Newton
SHORT_STEP = 0.1  # in widths: over a shorter step, the change in the gradient may be mostly error
MOST_CRAWLS = 4  # short steps in a row


class Parallel(Scripted):
    """The paper's method in normalised variables, with spare workers on further σ and on the surrogate's path.

    It gives no verdict: it ends with `SLOW_PROGRESS` wherever its differences show no more to gain.
    """

    def __init__(self, task: Task, surrogate: str, settings: FiniteDifferenceSettings, noise: Noise) -> None:
        super().__init__(task)
        self._differences = Differences(task, self.request)
        self._noise, self._tolerance = noise, Tolerance(task, settings.ftol)
        self._guide = Guide(task, surrogate, settings)
        self._descent = Descent(task, self.request, self._differences, self._guide)
        self._hessian = np.zeros((task.space.n, task.space.n))
        self._level = FORWARD
        self._crawls = 0
        self._stencil: Stencil | None = None

    def training_job(self) -> TrainingJob | None:
        with np.errstate(all="ignore"):
            return self._guide.job()

    def receive(self, trained: Any) -> None:
        self._guide.receive(trained)

    def extras(self) -> dict[str, Any]:
        return self._gain(self._descent.surrogate_steps)

    def _use_spare_workers(self, count: int) -> None:
        self._descent.use_spare_workers(count)

    def _run(self) -> Script[Status]:
        if self.task.workers > 1 and not self._noise.random:
            self._differences.send(self._best().x, FORWARD)
        if not (point := (yield from self._start())).rows:
            return Status.OBJECTIVE_FAILED
        start = self.request(self.space.start, point.purpose, 0)
        x = start.x if start.rows and len(self.samples) <= self.space.n + 1 else point.x
        while not self._ran_away(x):
            if self._noise.random and self._level == FORWARD:
                yield from self._widen_for_noise(x)
            stencil = yield from self._measure(x)
            value = stencil.centre.value
            negligible = max(self._tolerance.gain(value), 2 * stencil.centre.noise)
            search = yield from self._descent.run(stencil, self._hessian, negligible)
            self.iterations += 1
            x = self._next_centre(search)
            self._noise.repeat(x)  # under noise, lucky draws would pass for steps
            step = x - stencil.centre.x
            at_zero = abs(value - search.decrease) <= self._tolerance.zero(value, step, x, stencil.size)
            if search.succeeded and not at_zero and not self._crawling(search):
                continue
            resolved = bool(stencil.gradient.all()) and (at_zero or not search.trials)
            if resolved or self._level != FORWARD or not (yield from self._widen_for_noise(x)):
                return Status.SLOW_PROGRESS
        return Status.UNBOUNDED

    def _crawling(self, search: Search) -> bool:
        """Whether the differences' own error sets the pace."""
        stencil = search.stencil
        step = search.best.x - stencil.centre.x
        bias = np.abs(step) @ (search.quadratic.hessian.diagonal() * stencil.widths) * (self._level == FORWARD)
        self._crawls = self._crawls + 1 if np.abs(step / stencil.widths).max() < SHORT_STEP else 0
        return self._crawls >= MOST_CRAWLS or bool(bias > -stencil.gradient @ step > 0)

    def _widen_for_noise(self, x: Array) -> Script[bool]:
        """Measure the noise. If there is any, start again with central differences that stand out from it."""
        row, n = self._row(x), self.space.n
        move = self._differences.size(x) * directions(self.task.rng, 1, n)[0] * np.sqrt(n)
        self._noise.measure(row, move, self.task.workers)
        yield lambda: not self._noise.waiting
        if not (noise := self._noise.band(row).likely):
            return False
        share = noise / (norm(self.samples.outputs([row])[0]) + noise)
        self._level = float(np.clip(share ** (1 / 3), 2 * FORWARD, WIDEST_LEVEL))  # this balances noise and truncation
        self._stencil, self._descent.radius, self._crawls = None, FIRST_RADIUS, 0
        self._hessian = np.zeros_like(self._hessian)
        self._guide.forget()
        return True

    def _row(self, x: Array) -> int:
        return next(row for row in self.samples.rows_at(x) if np.isfinite(self.samples.values[row]))

    def _measure(self, x: Array) -> Script[Stencil]:
        """Evaluate the perturbations around `x`, and update the metric with their gradient."""
        point, noise = self.request(x, self.samples.proposals[self._row(x)].purpose, 0), 0.0
        if self._level != FORWARD:
            noise = self.task.goal.deviation(self._noise.band(self._row(x)).likely, point.value, self.samples.length)
        centre = Centre(x, point.outputs, point.value, noise)
        stencil = yield from self._differences.measure(centre, self._level, first=not self.iterations)
        last, self._stencil = self._stencil, stencil
        is_flattening = last is not None and 0 < last.centre.value - centre.value < FLATTENING * centre.value
        if self.task.goal.squares and (self._noise.random or not is_flattening):
            self._hessian = self.task.goal_by_coordinates.gauss_newton(centre.outputs, stencil.jacobian.T)
        elif last is not None and not np.isnan([last.walls, stencil.walls]).any():
            step, change = x - last.centre.x, stencil.gradient - last.gradient
            error = centre.noise * np.linalg.norm(step / stencil.widths)
            is_long = np.abs(step / np.maximum(stencil.widths, last.widths)).max() > SHORT_STEP
            if is_long and abs(step @ change) > 2 * error:
                self._hessian = bfgs(self._hessian, step, change, stencil.size)
        return stencil

    def _next_centre(self, search: Search) -> Array:
        centre, best = search.stencil.centre, self._best()
        prepared = min(search.prepared, key=lambda step: step.value, default=best)
        if centre.value - prepared.value > max(PREPARED_SHARE * (centre.value - best.value), search.negligible):
            best = prepared
        return best.x

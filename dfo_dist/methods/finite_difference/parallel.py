"""The parallel form of the finite-difference method: a batch of perturbations, then batches of steps."""

from typing import Any

import numpy as np

from dfo_dist.methods.base import Answer, Task
from dfo_dist.methods.finite_difference.convergence import is_stationary, judge, negligible_decrease
from dfo_dist.methods.finite_difference.descent import FIRST_RADIUS, Descent, Search
from dfo_dist.methods.finite_difference.differences import FORWARD, Centre, Differences, Stencil
from dfo_dist.methods.finite_difference.guide import Guide
from dfo_dist.methods.finite_difference.noise import Noise
from dfo_dist.methods.finite_difference.quadratic import bfgs
from dfo_dist.methods.finite_difference.script import Request, Script, Scripted, finished
from dfo_dist.methods.finite_difference.settings import FiniteDifferenceSettings
from dfo_dist.methods.status import Status
from dfo_dist.surrogates import Array, TrainingJob

# Relative widths of central differences. Each is kept while it gives progress; a round of them with none ends the run.
LEVELS = (1e-5, 1e-3, 1e-1, 1e-2, 1e-4, 1e-7, 1e-9)
NOISY_LEVEL = 1e-1  # where to begin under random noise
PREPARED_SHARE = 0.6  # a step whose gradient is already paid for wins with this share of the best decrease
FLATTENING = 0.01  # a sum of squares that falls by less is staying large, and BFGS serves better than Gauss-Newton
SHORT_STEP = 0.1  # in widths: over a shorter step, the change in the gradient may be mostly error
MOST_CRAWLS = 4  # short steps in a row, at one width


class Parallel(Scripted):
    """The paper's method in normalised variables, with spare workers on further σ and on the surrogate's path."""

    def __init__(self, task: Task, surrogate: str, settings: FiniteDifferenceSettings) -> None:
        super().__init__(task)
        self._differences = Differences(task, self.request)
        self._noise = Noise(task, self.request)
        self._guide = Guide(task, surrogate, settings)
        self._descent = Descent(task, self.request, self._differences, self._guide)
        self._hessian = np.zeros((task.space.n, task.space.n))
        self._level = NOISY_LEVEL if self._noise.random else FORWARD
        self._crawls = 0
        self._roughness = 0.0  # of a deterministic objective, once the run has ended in it
        self._stencil: Stencil | None = None

    def training_job(self) -> TrainingJob | None:
        with np.errstate(all="ignore"):
            return self._guide.job()

    def receive(self, trained: Any) -> None:
        self._guide.receive(trained)

    def answer(self) -> Answer:
        jacobian = None if self._stencil is None else self._stencil.jacobian
        extras = self._gain(self._descent.surrogate_steps)
        if (centre := self._noise.centre) is not None:
            value = float(centre.outputs @ centre.outputs) if self.task.least_squares else centre.value
            return Answer(centre.x, centre.outputs, value, centre.noise, centre.error, jacobian, extras=extras)
        best = self._best()
        return Answer(best.x, best.outputs, best.value, self._roughness, self._roughness, jacobian, extras=extras)

    def _use_spare_workers(self, count: int) -> None:
        self._descent.use_spare_workers(count)

    def _run(self) -> Script[Status]:
        point = yield from self._first_point()
        if isinstance(point, Status):
            return point
        x, first, stalls = point.x, point.value, list[Stencil]()
        while not self._ran_away(x):
            stencil = yield from self._measure(x)
            centre, is_central = stencil.centre, stencil.level != FORWARD
            if self.task.least_squares and centre.value == 0:
                return Status.SMALL_OBJECTIVE
            negligible = max(negligible_decrease(first, centre.value), 2 * centre.error)
            search = yield from self._descent.run(stencil, self._hessian, negligible)
            if is_central and not search.succeeded:
                if not stalls and is_stationary(stencil, search.quadratic.free, negligible):
                    return Status.SMALL_DECREASE
                search = yield from self._descend_by_diagonal(search)
            self.iterations += 1
            x, value = self._next_centre(search)
            if centre.value - value > negligible:
                stalls.clear()
            elif is_central:
                stalls.append(stencil)
            if len(stalls) == len(LEVELS):
                status, self._roughness = judge(stalls)
                yield from self._noise.settle(x)
                return status
            self._adapt_level(search, len(stalls))
        return Status.UNBOUNDED

    def _adapt_level(self, search: Search, stalls: int) -> None:
        """Move on to the next width when this one has failed, or when its truncation error sets the pace."""
        stencil, is_forward = search.stencil, self._level == FORWARD
        if search.succeeded and not stalls:
            step = search.best.x - stencil.centre.x
            bias = np.abs(step) @ (search.quadratic.hessian.diagonal() * stencil.widths)
            self._crawls = self._crawls + 1 if np.abs(step / stencil.widths).max() < SHORT_STEP else 0
            if self._crawls < MOST_CRAWLS and not (is_forward and bias > -stencil.gradient @ step > 0):
                return
        self._level = LEVELS[0 if is_forward else (LEVELS.index(self._level) + 1) % len(LEVELS)]
        self._descent.radius, self._crawls = max(self._descent.radius, 10 * self._level), 0
        self._noise.average_more(stalls)

    def _first_point(self) -> Script[Request | Status]:
        """Evaluate the start with its perturbations, and move far in each variable that seems to have no effect."""
        differences, x = self._differences, self._best().x
        if self.task.workers > 1:
            differences.send(x, self._level, 1)
        point = yield from self._start()
        if not point.rows:
            return Status.OBJECTIVE_FAILED
        if not (start := self.request(x, point.purpose)).rows:
            start = point
        batch = differences.send(start.x, self._level, 1)
        yield finished(probe for pair in batch.values() for probe in pair)
        same = [i for i, pair in batch.items() if pair[0].rows and np.array_equal(pair[0].outputs, start.outputs)]
        far = [differences.perturb(start.x, i, differences.widest(start.x)[i] / 5, 1)[0] for i in same]
        if len(same) < x.size:
            return start
        yield finished(far)
        if self.samples.constant:
            yield from self._scatter(8)
        if self.samples.constant:
            self._stencil = yield from differences.measure(Centre(start.x, start.outputs, start.value), FORWARD, 1)
            return Status.CONSTANT
        return self._best()

    def _measure(self, x: Array) -> Script[Stencil]:
        """Evaluate the perturbations around `x`, and update the metric with their gradient."""
        noise = self._noise
        if self.task.workers > 2 * x.size:
            self._differences.send(x, self._level, noise.repeats)
        if self._level != FORWARD and (yield from noise.discover(x)):  # all that was learnt so far was noise
            self._level, self._stencil, self._descent.radius = NOISY_LEVEL, None, FIRST_RADIUS
            self._hessian = np.zeros_like(self._hessian)
            self._guide.forget()
        self._differences.send(x, self._level, noise.repeats)
        centre = yield from noise.settle(x)
        stencil = yield from self._differences.measure(centre, self._level, noise.repeats)
        last, self._stencil = self._stencil, stencil
        is_flattening = last is not None and 0 < last.centre.value - centre.value < FLATTENING * centre.value
        if self.task.least_squares and (noise.random or not is_flattening):
            self._hessian = 2 * stencil.jacobian.T @ stencil.jacobian
        elif last is not None and not np.isnan([last.walls, stencil.walls]).any():
            step, change = x - last.centre.x, stencil.gradient - last.gradient
            error = centre.noise / np.sqrt(noise.repeats) * np.linalg.norm(step / stencil.widths)
            is_long = np.abs(step / np.maximum(stencil.widths, last.widths)).max() > SHORT_STEP
            if is_long and abs(step @ change) > 2 * error:
                self._hessian = bfgs(self._hessian, step, change, stencil.size)
        return stencil

    def _descend_by_diagonal(self, failed: Search) -> Script[Search]:
        """In case the metric was at fault, try the curvatures that the central differences have just measured."""
        diagonal, radius = np.diag(np.abs(failed.stencil.curvatures)), self._descent.radius
        self._descent.radius = 1.0
        search = yield from self._descent.run(failed.stencil, diagonal, failed.negligible)
        if search.succeeded or not self._hessian.any():
            self._hessian = diagonal
        if not search.succeeded:
            self._descent.radius = radius
        search.trials[:0] = failed.trials
        return search

    def _next_centre(self, search: Search) -> tuple[Array, float]:
        centre = search.stencil.centre
        if self._noise.random:
            return self._noise.choose(centre, search.trials, search.stencil.probes)
        best = self._best()
        prepared = min(search.prepared, key=lambda step: step.value, default=best)
        if centre.value - prepared.value > max(PREPARED_SHARE * (centre.value - best.value), search.negligible):
            best = prepared
        return best.x, best.value

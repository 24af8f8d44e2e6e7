"""The parallel form of the finite-difference method: a batch of perturbations, then batches of steps."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dfo_dist.methods.base import Answer, Task
from dfo_dist.methods.finite_difference.convergence import is_stationary, judge, negligible_decrease
from dfo_dist.methods.finite_difference.differences import FORWARD, Centre, Differences, Stencil
from dfo_dist.methods.finite_difference.guide import Guide
from dfo_dist.methods.finite_difference.quadratic import Quadratic, bfgs
from dfo_dist.methods.finite_difference.script import Request, Script, Scripted, finished
from dfo_dist.methods.finite_difference.settings import FiniteDifferenceSettings
from dfo_dist.methods.samples import Purpose
from dfo_dist.methods.status import Status
from dfo_dist.surrogates import Array, TrainingJob

# Relative widths of central differences. Each is kept while it gives progress; a round of them with none ends the run.
LEVELS = (1e-5, 1e-3, 1e-1, 1e-2, 1e-4, 1e-7, 1e-9)
NOISY_LEVEL = LEVELS.index(1e-1)  # where to begin under random noise
MOST_REPEATS = 16
NOISE_CHECKS = 2  # repeats that a deterministic objective pays for
JITTER = 1e-13  # of the value: a spread this small comes from the order of a sum, and is not noise
FIRST_RADIUS = 0.3
GROWTH = 3.0  # of the radius, over the last step
MULTIPLES = (1, 0.3, 2, 0.6, 0.1, 4, 0.03, 1.4)  # of the base step's length, as many as there are workers
SURROGATE_SLOTS = 4  # steps along the surrogate's path, at once
SURROGATE_REACH = 1.0  # in radii
WORTHWHILE = 0.1  # a round of surrogate steps must promise this share of what the iteration's rounds gave on average
QUORUM = 0.7  # once a step has succeeded, the stragglers beyond this share of a batch are not waited for
PACE = 0.1


@dataclass
class Search:
    """The steps tried from one stencil."""

    stencil: Stencil
    quadratic: Quadratic
    negligible: float
    trials: list[Request] = field(default_factory=list)
    required: float = np.inf  # the least sufficient decrease of the base steps tried
    guided: bool = False  # whether the surrogate has had its turn since the last results

    @property
    def best(self) -> Request:
        return min(self.trials, key=lambda trial: trial.value)

    @property
    def decrease(self) -> float:
        return self.stencil.centre.value - self.best.value if self.trials else -np.inf

    @property
    def succeeded(self) -> bool:
        return self.decrease >= self.required and self.decrease > self.negligible


class Parallel(Scripted):
    """The paper's method in normalised variables, with spare workers on further σ and on the surrogate's path."""

    def __init__(self, task: Task, surrogate: str, settings: FiniteDifferenceSettings) -> None:
        super().__init__(task)
        self._overlap = settings.overlap
        self._differences = Differences(task, self.request)
        self._guide = Guide(task, surrogate, settings)
        self._hessian, self._radius = np.zeros((task.space.n, task.space.n)), FIRST_RADIUS
        self._noisy, self._checks = bool(task.noise), NOISE_CHECKS if task.noise is None else 0
        self._level = NOISY_LEVEL if self._noisy else None
        self._repeats, self._roughness = 1, 0.0
        self._moved_at = 0  # draws before this row helped to choose the centre, so they flatter it
        self._centre: Centre | None = None
        self._stencil: Stencil | None = None
        self._search: Search | None = None

    def training_job(self) -> TrainingJob | None:
        with np.errstate(all="ignore"):
            return self._guide.job()

    def receive(self, trained: Any) -> None:
        self._guide.receive(trained)

    def answer(self) -> Answer:
        jacobian = None if self._stencil is None else self._stencil.jacobian
        if self._noisy and (centre := self._centre) is not None:
            value = float(centre.outputs @ centre.outputs) if self.task.least_squares else centre.value
            return Answer(centre.x, centre.outputs, value, centre.noise, centre.error, jacobian, extras=self._gain())
        best = self._best()
        return Answer(best.x, best.outputs, best.value, self._roughness, self._roughness, jacobian, extras=self._gain())

    @property
    def _width(self) -> float:
        return FORWARD if self._level is None else LEVELS[self._level]

    def _run(self) -> Script[Status]:
        point = yield from self._first_point()
        if isinstance(point, Status):
            return point
        x, first, stalls = point.x, point.value, list[Stencil]()
        while not self._ran_away(x):
            stencil = yield from self._measure(x)
            centre = stencil.centre
            if self.task.least_squares and centre.value == 0:
                return Status.SMALL_OBJECTIVE
            negligible = max(negligible_decrease(first, centre.value), 2 * centre.error)
            search = yield from self._descend(stencil, self._hessian, negligible)
            if self._level is not None and not search.succeeded:
                if not self._noisy and not stalls and is_stationary(stencil, search.quadratic.free, negligible):
                    return Status.SMALL_DECREASE
                search = yield from self._descend_by_diagonal(search)
            self.iterations += 1
            x, value = self._next_centre(search)
            if centre.value - value > negligible:
                stalls.clear()
                continue
            stalls += [stencil] if self._level is not None else []
            if len(stalls) == len(LEVELS):
                verdict = judge(stalls)
                self._roughness = verdict.noise
                yield from self._settle(x)
                return verdict.status
            self._change_level(len(stalls))
        return Status.UNBOUNDED

    def _first_point(self) -> Script[Request | Status]:
        """Evaluate the start with its perturbations, and move far in each variable that seems to have no effect."""
        differences, x = self._differences, self._best().x
        if self.task.workers > 1:
            differences.send(x, self._width, self._repeats)
        point = yield from self._start()
        if not point.rows:
            return Status.OBJECTIVE_FAILED
        x, batch = point.x, differences.send(point.x, self._width, self._repeats)
        yield finished(probe for pair in batch.values() for probe in pair)
        same = [i for i, pair in batch.items() if pair[0].rows and np.array_equal(pair[0].outputs, point.outputs)]
        far = [differences.perturb(x, i, differences.widest(x)[i] / 5, 1)[0] for i in same]
        if len(same) == x.size:
            yield finished(far)
            if np.nanmin(self.samples.values) == np.nanmax(self.samples.values):
                yield from self._scatter(8)
                if np.nanmin(self.samples.values) == np.nanmax(self.samples.values):
                    self._stencil = yield from differences.measure(Centre(x, point.outputs, point.value), FORWARD, 1)
                    return Status.CONSTANT
                return self._best()
        return point if np.array_equal(x, self.space.start) or self._noisy else self._best()

    def _measure(self, x: Array) -> Script[Stencil]:
        """Evaluate the perturbations around `x`, and update the metric with their gradient."""
        if self._level is not None and self._checks and not self._noisy:
            self._checks -= 1
            if self.task.workers > 2 * x.size:
                self._differences.send(x, self._width, 1)
            check = self.request(x, Purpose.REPEAT, 2)
            yield finished([check])
            if np.ptp(self.samples.values[check.rows]) > JITTER * abs(check.value):
                self._noisy, self._level, self._stencil = True, NOISY_LEVEL, None
                self._hessian, self._radius = np.zeros_like(self._hessian), FIRST_RADIUS
        self._differences.send(x, self._width, self._repeats)
        centre = yield from self._settle(x)
        stencil = yield from self._differences.measure(centre, self._width, self._repeats)
        last, self._stencil = self._stencil, stencil
        if self.task.least_squares:
            self._hessian = 2 * stencil.jacobian.T @ stencil.jacobian
        elif last is not None and not np.isnan([last.walls, stencil.walls]).any():
            step, change = x - last.centre.x, stencil.gradient - last.gradient
            error = centre.noise / np.sqrt(self._repeats) * np.linalg.norm(step / stencil.widths)
            if abs(step @ change) > 2 * error and np.abs(step / np.maximum(stencil.widths, last.widths)).max() > PACE:
                self._hessian = bfgs(self._hessian, step, change, stencil.size)
        return stencil

    def _settle(self, x: Array) -> Script[Centre]:
        """The value at `x`. Under noise, it and the noise are estimated from draws that had no part in choosing `x`."""
        point = self.request(x, Purpose.REPEAT)
        if not self._noisy:
            return Centre(x, point.outputs, point.value)
        chosen_on = sum(row < self._moved_at for row in self.samples.rows_at(x))
        point = self.request(x, Purpose.REPEAT, chosen_on + 2 * self._repeats + 1)
        yield finished([point])
        rows = [row for row in point.rows if row >= self._moved_at] or point.rows
        values, outputs = self.samples.values[rows], self.samples.outputs(rows).mean(axis=0)
        spread, earlier = float(values.std()), 0.0 if self._centre is None else self._centre.noise
        # The earlier estimate counts as one draw, unless the noise has plainly shrunk with the value.
        noise = float(np.hypot(spread, min(earlier, 10 * spread) / np.sqrt(len(rows)))) if len(rows) > 1 else earlier
        if isinstance(told := self.task.noise, float):
            noise = told * (
                np.sqrt(4 * outputs @ outputs + 2 * outputs.size * told**2) if self.task.least_squares else 1
            )
        self._centre = Centre(x, outputs, float(values.mean()), noise, len(rows))
        return self._centre

    def _descend(self, stencil: Stencil, hessian: Array, negligible: float) -> Script[Search]:
        """Raise σ until some step gives sufficient decrease, then follow the surrogate while that pays."""
        x, walls = stencil.centre.x, stencil.walls
        box = np.where(walls < 0, x, self.space.lower), np.where(walls > 0, x, self.space.upper)
        quadratic = Quadratic(x, stencil.gradient, hessian, stencil.size, box)
        search, radius = Search(stencil, quadratic, negligible), self._radius
        self._search = None
        self._guide.observe(stencil, quadratic, radius)
        yield self._trained
        self._search = search
        while not search.succeeded and (steps := self._base_steps(search, radius)):
            yield from self._collect(search)
            radius = _backtrack(search, steps[int(np.argmin([quadratic.length(step.x) for step in steps]))])
            if radius * quadratic.size.max() == 0:
                break
        if not search.succeeded:
            return search
        first_try = len([trial for trial in search.trials if trial.purpose is Purpose.TRIAL]) <= self.task.workers
        self._radius = max(GROWTH * quadratic.length(search.best.x), self._radius / 2 * first_try)
        self.surrogate_steps += search.best.purpose is Purpose.SURROGATE
        rounds = -(-x.size // self.task.workers) + 1
        while self.task.workers <= x.size:  # with more, surrogate steps run beside the next perturbations
            before = search.decrease
            self._guide.due = True and self._guide.current
            yield self._trained
            worth = min(before, abs(search.best.value)) * WORTHWHILE / rounds
            if not self._surrogate_steps(search, self.task.workers, max(worth, negligible)):
                break
            yield from self._collect(search)
            if search.decrease <= before + negligible:
                break
            self.surrogate_steps += 1
            self._radius = max(self._radius, GROWTH * quadratic.length(search.best.x))
        return search

    def _descend_by_diagonal(self, failed: Search) -> Script[Search]:
        """In case the metric was at fault, try the curvatures that the central differences have just measured."""
        diagonal, radius = np.diag(np.abs(failed.stencil.curvatures)), self._radius
        self._radius = 1.0
        search = yield from self._descend(failed.stencil, diagonal, failed.negligible)
        if search.succeeded or not self._hessian.any():
            self._hessian = diagonal
        if not search.succeeded:
            self._radius = radius
        search.trials[:0] = failed.trials
        return search

    def _base_steps(self, search: Search, radius: float) -> list[Request]:
        """Request steps for several σ. There are none once they are too short for the differences to vouch for."""
        quadratic, stencil, is_first = search.quadratic, search.stencil, not search.trials
        x, gradient = quadratic.x, quadratic.gradient
        main = quadratic.step(x, gradient, radius)
        promising = quadratic.decrease(main) > (0 if is_first and self._noisy else search.negligible / 2)
        if not promising or not (is_first or np.abs((main - x) / stencil.widths).max() > 0.1):
            return []
        count = max(self.task.workers // self._repeats, 1)
        count -= count // 3 if self._guide.busy or self._guide.current else 0
        multiples = MULTIPLES[:count] if is_first else 0.3 ** np.arange(min(count, len(MULTIPLES)))
        steps = []
        for multiple in multiples:
            length = multiple * quadratic.length(main)
            point = main if multiple == 1 else quadratic.step(x, max(multiple, 1) * gradient, length)
            steps.append(self.request(point, Purpose.TRIAL, self._repeats))
            search.required = min(search.required, gradient @ (x - point) / 8)  # ‖g‖² / (8σ) for the step −g/σ
        search.trials += steps
        return steps

    def _surrogate_steps(self, search: Search, count: int, worth: float) -> bool:
        """Request up to `count` points spread along the surrogate's path, if its end promises more than `worth`."""
        search.guided = True
        known = [trial for trial in search.trials if trial.done and trial.rows]
        start = search.best.x if search.decrease > 0 else search.quadratic.x
        path = self._guide.path(start, list({search.best, known[-1]}) if known else [], SURROGATE_REACH * self._radius)
        if not path or path[-1][1] <= worth:
            return False
        count = min(max(count // self._repeats, 1), SURROGATE_SLOTS, len(path))
        chosen = np.linspace(len(path) - 1, 0, count).round().astype(int)
        search.trials += [self.request(path[i][0], Purpose.SURROGATE, self._repeats) for i in chosen]
        return True

    def _use_spare_workers(self, count: int) -> None:
        search = self._search
        if search is not None and not search.guided and count >= self._repeats and self._guide.current:
            self._surrogate_steps(search, count, search.negligible)

    def _collect(self, search: Search) -> Script[None]:
        earlier = sum(trial.done for trial in search.trials)

        def enough() -> bool:
            share = (sum(trial.done for trial in search.trials) - earlier) / max(len(search.trials) - earlier, 1)
            sent = not any(trial.unsent for trial in search.trials)
            return all(trial.done for trial in search.trials) or (sent and share >= QUORUM and search.succeeded)

        yield enough
        search.guided = False

    def _trained(self) -> bool:
        return self._overlap or not self._guide.busy

    def _next_centre(self, search: Search) -> tuple[Array, float]:
        """The lowest point. Under noise, the lowest mean if it is clearly lower, and else the model's own step."""
        centre = search.stencil.centre
        if not self._noisy:
            best = self._best()
            self.surrogate_steps += best.purpose is Purpose.SURROGATE
            return best.x, best.value
        error = centre.noise * np.sqrt(1 / self._repeats + 1 / centre.count)
        best = min(search.trials + search.stencil.probes, key=lambda point: point.value)
        if best.value < centre.value - 3 * error:
            x, value = best.x, best.value
        elif search.trials and search.trials[0].value < centre.value + 2 * error:
            x, value = search.trials[0].x, centre.value
        else:
            return centre.x, centre.value
        self._moved_at = len(self.samples)
        return x, value

    def _change_level(self, stalls: int) -> None:
        self._level = 0 if self._level is None else (self._level + 1) % len(LEVELS)
        self._radius = max(self._radius, 10 * self._width)
        if self._noisy:
            self._repeats = min(max(self._repeats, 2 ** (stalls - 1)), MOST_REPEATS)


def _backtrack(search: Search, shortest: Request) -> float:
    """The next radius: where the parabola through the shortest step's value has its minimum."""
    quadratic = search.quadratic
    promised = quadratic.gradient @ (quadratic.x - shortest.x)
    shortfall = shortest.value - search.stencil.centre.value + promised
    share = promised / (2 * shortfall) if 0 < shortfall < np.inf else 0.3
    return float(np.clip(share, 0.1, 0.5) * quadratic.length(shortest.x))

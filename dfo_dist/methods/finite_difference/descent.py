"""From one gradient to a lower point: base steps for several σ, and steps along the surrogate's path."""

from dataclasses import dataclass, field

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.failures import find_wall
from dfo_dist.methods.finite_difference.differences import FORWARD, Differences, Stencil, is_usable
from dfo_dist.methods.finite_difference.guide import Guide
from dfo_dist.methods.finite_difference.quadratic import Quadratic
from dfo_dist.methods.finite_difference.script import Request, Requester, Script
from dfo_dist.problem import Array
from dfo_dist.problem.samples import Purpose

FIRST_RADIUS = 0.5  # in units of the variables' sizes
GROWTH, SLOW_GROWTH = 4.0, 1.5  # the next radius over the last step, if the model was faithful and if not
FAITHFUL = 0.5  # the share of its predicted decrease that a step of the first batch must then give
MULTIPLES = (1, 0.3, 2, 0.6, 0.1, 4)  # of the main step's length, as many as there are workers for
SURROGATE_SLOTS = 3  # steps along the surrogate's path, at once
WORTHWHILE = 0.7  # a round of surrogate steps must promise this share of what the iteration's rounds gave on average
QUORUM = 0.7  # once a step has succeeded, the stragglers beyond this share of a batch are not waited for
WALL_GRADIENTS = 15  # the boundary of a failing region is fitted to this many gradients' worth of recent points


@dataclass
class Search:
    """The steps tried from one stencil."""

    stencil: Stencil
    quadratic: Quadratic
    negligible: float
    trials: list[Request] = field(default_factory=list)
    prepared: list[Request] = field(default_factory=list)  # the trials whose perturbations went out with them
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
        decrease = self.decrease
        return decrease >= self.required and decrease > self.negligible


class Descent:
    """σ is set through the radius, which is the length that it allows the main step."""

    def __init__(self, task: Task, request: Requester, differences: Differences, guide: Guide) -> None:
        self._task, self._request, self._differences, self._guide = task, request, differences, guide
        self.radius, self.surrogate_steps = FIRST_RADIUS, 0
        self._search: Search | None = None

    def run(self, stencil: Stencil, hessian: Array, negligible: float) -> Script[Search]:
        """Raise σ until some step gives sufficient decrease, then follow the surrogate while that pays."""
        radius, self._search = self.radius, None
        search = Search(stencil, self._model(stencil, hessian, radius), negligible)
        self._guide.observe(stencil, search.quadratic, radius)
        yield self._guide.ready
        self._search = search
        while not search.succeeded and (steps := self._base_steps(search, radius)):
            yield from self._collect(search)
            if not search.succeeded and len(search.trials) == 1 and self._surrogate_steps(search, 1, negligible):
                yield from self._collect(search)
            if not search.succeeded:
                shortest = min(steps, key=lambda step: search.quadratic.length(step.x))
                radius = _backtrack(search, shortest)
                if not is_usable(shortest.value, stencil.centre):
                    search.quadratic = self._model(stencil, hessian, radius)
        if search.succeeded:
            faithful = search.decrease > FAITHFUL * search.quadratic.decrease(search.best.x) and radius == self.radius
            length = search.quadratic.length(search.best.x)
            self.radius = max(GROWTH * length, radius / 2) if faithful else SLOW_GROWTH * length
            yield from self._follow_surrogate(search)
        if not search.succeeded or stencil.centre.noise:  # later steps from here would not be taken up
            self._search = None
        return search

    def use_spare_workers(self, count: int) -> None:
        """Steps from a fresh model take free workers at once, beside the base steps or the next perturbations."""
        search = self._search
        if search is not None and not search.guided and self._guide.current:
            self._surrogate_steps(search, count, search.negligible)

    def _follow_surrogate(self, search: Search) -> Script[None]:
        """Spend whole rounds on surrogate steps, unless there are workers enough to take them beside a gradient."""
        n, workers = self._task.space.n, self._task.workers
        while workers <= n:
            before = search.decrease
            worth = WORTHWHILE * min(before, abs(search.best.value)) / (np.ceil(n / workers) + 1)
            if not self._surrogate_steps(search, workers, max(worth, search.negligible)):
                return
            yield from self._collect(search)
            if search.decrease <= before + search.negligible:
                return
            self.radius = max(self.radius, GROWTH * search.quadratic.length(search.best.x))

    def _model(self, stencil: Stencil, hessian: Array, radius: float) -> Quadratic:
        """The quadratic, kept by bounds or by stiffness out of a region where evaluations fail."""
        space, x, size, walls = self._task.space, stencil.centre.x, stencil.size, stencil.walls
        box = np.where(walls < 0, x, space.lower), np.where(walls > 0, x, space.upper)
        plain = Quadratic(x, stencil.gradient, hessian, size, box)
        recent = slice(-WALL_GRADIENTS * (space.n + 1), None)
        failed = ~is_usable(self._task.samples.values[recent], stencil.centre)
        if (np.abs(walls) == 1).sum() == 1 or not failed.any():  # a boundary across one variable is a bound
            return plain
        wall = find_wall((self._task.samples.x[recent] - x) / size, failed)
        free = Quadratic(x, stencil.gradient, hessian, size, (space.lower, space.upper))
        step = (free.step(x, stencil.gradient, radius) - x) / size
        if wall is None or not wall.depth(step) > 0:
            return plain
        # Stiff enough that the step goes only about halfway to the wall, and slides along it.
        approach = np.dot(wall.normal, step)
        stiffness = -(stencil.gradient * size) @ step / approach / max(-wall.offset / 2, 1e-3 * approach)
        hessian = hessian + stiffness * np.outer(wall.normal / size, wall.normal / size)
        return Quadratic(x, stencil.gradient, hessian, size, (space.lower, space.upper))

    def _base_steps(self, search: Search, radius: float) -> list[Request]:
        """Request steps for several σ. There are none once they are too short for the differences to vouch for."""
        quadratic, stencil, is_first = search.quadratic, search.stencil, not search.trials
        x, gradient = quadratic.x, quadratic.gradient
        main = quadratic.step(x, gradient, radius)
        promising = quadratic.decrease(main) > (0 if is_first and stencil.centre.noise else search.negligible / 2)
        if not promising or not (is_first or np.abs((main - x) / stencil.widths).max() > 0.1):
            return []
        steps, count = [self._request(main, Purpose.TRIAL, 1)], self._task.workers - 1
        count -= self._prepare(search, steps[0], count)
        count -= (count + 1) // 3 if self._guide.active else 0
        for multiple in MULTIPLES[1 : max(count, 0) + 1] if is_first else 0.3 ** np.arange(1, min(count + 1, 8)):
            point = quadratic.step(x, max(multiple, 1) * gradient, multiple * quadratic.length(main))
            steps.append(self._request(point, Purpose.TRIAL, 1))
        # For the step −g/σ this is the paper's ‖g‖² / (8σ).
        search.required = min(search.required, *(float(gradient @ (x - step.x)) / 8 for step in steps))
        search.trials += steps
        return steps

    def _surrogate_steps(self, search: Search, count: int, worth: float) -> bool:
        """Request up to `count` points spread along the surrogate's path, if its end promises more than `worth`."""
        search.guided = True
        known = [trial for trial in search.trials if is_usable(trial.value, search.stencil.centre)]
        start = search.best.x if search.decrease > 0 else search.quadratic.x
        path = self._guide.path(start, list(dict.fromkeys([search.best, known[-1]])) if known else [], self.radius)
        if not path or path[-1][1] <= worth:
            return False
        steps = [self._request(path[-1][0], Purpose.SURROGATE, 1)]
        count -= self._prepare(search, steps[0], count - 1)
        for i in np.linspace(len(path) - 1, 0, min(max(count, 1), SURROGATE_SLOTS, len(path)))[1:]:
            steps.append(self._request(path[round(i)][0], Purpose.SURROGATE, 1))
        search.trials += steps
        return True

    def _prepare(self, search: Search, step: Request, spare: int) -> int:
        """Send a step's perturbations with it if they fit, which saves a round if it wins. Return the workers taken."""
        if search.stencil.level != FORWARD or spare < step.x.size:
            return 0
        self._differences.send(step.x, FORWARD)
        search.prepared.append(step)
        return step.x.size

    def _collect(self, search: Search) -> Script[None]:
        earlier, before = sum(trial.done for trial in search.trials), max(search.decrease, 0)

        def enough() -> bool:
            done, sent = sum(trial.done for trial in search.trials), not any(trial.unsent for trial in search.trials)
            most = sent and done - earlier >= QUORUM * (len(search.trials) - earlier)
            return done == len(search.trials) or (most and search.succeeded)

        yield enough
        search.guided = False
        self.surrogate_steps += bool(
            search.best.purpose is Purpose.SURROGATE and search.decrease > before + search.negligible
        )


def _backtrack(search: Search, shortest: Request) -> float:
    """The next radius: where the parabola through the shortest step's value has its minimum."""
    quadratic, centre = search.quadratic, search.stencil.centre
    promised = quadratic.gradient @ (quadratic.x - shortest.x)
    shortfall = shortest.value - centre.value + promised
    share = promised / (2 * shortfall) if is_usable(shortest.value, centre) and shortfall > 0 else 0.5
    return float(np.clip(share, 0.1, 0.5) * quadratic.length(shortest.x))

"""The paper's Algorithms 1 to 3, with the constants of its authors' implementation."""

from collections import deque
from typing import Any

import numpy as np

from dfo_dist.methods.base import Answer, Task
from dfo_dist.methods.finite_difference.script import Request, Script, Scripted, finished
from dfo_dist.methods.finite_difference.settings import FiniteDifferenceSettings
from dfo_dist.methods.status import Status
from dfo_dist.problem import Array
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.samples import Purpose
from dfo_dist.surrogates import TrainingJob
from dfo_dist.surrogates.jobs import NetworkJob, RadialJob
from dfo_dist.surrogates.models import Model, Observations, objective

FIRST_SIGMA, LEAST_SIGMA = 1.0, 0.01
RHO = 1e-4  # Armijo's constant, on the surrogate
GAMMA = 12.5  # a surrogate step must lower f by more than ε² / (γσ)
MEMORY = 10  # the surrogate is trained on this many gradients, and on n + 1 times as many values
PENALTY = 1e-4  # λ, on the network's weights
ITERATIONS = 1000  # of L-BFGS in one fit of the network


class Published(Scripted):
    """The paper gives no stopping rule. This stops at a gradient under 4ε/5, or when rounding hides the differences."""

    def __init__(self, task: Task, surrogate: str, settings: FiniteDifferenceSettings) -> None:
        if np.isfinite([task.space.lower, task.space.upper]).any():
            raise ValueError("the published algorithm takes no bounds; remove them, or set published=False")
        super().__init__(task)
        self._surrogate, self._settings = surrogate, settings
        self._gradients: deque[tuple[Array, Array]] = deque(maxlen=MEMORY if settings.sobolev else 0)
        self._accepted = 0  # surrogate steps
        self._jacobian: Array | None = None
        self._job: TrainingJob | None = None
        self._trained: list[Model | None] = []

    def training_job(self) -> TrainingJob | None:
        job, self._job = self._job, None
        return job

    def receive(self, trained: Any) -> None:
        self._trained.append(trained)

    def answer(self) -> Answer:
        best = self._best()
        return Answer(best.x, best.outputs, best.value, jacobian=self._jacobian, extras=self._gain(self._accepted))

    def _use_spare_workers(self, count: int) -> None:
        """Only the perturbations run in parallel."""

    def _run(self) -> Script[Status]:
        point, sigma = (yield from self._start()), FIRST_SIGMA
        if not point.rows:
            return Status.OBJECTIVE_FAILED
        while not self._ran_away(point.x):
            step = yield from self._base_step(point, sigma)
            if isinstance(step, Status):
                return step
            point, sigma = step
            self.iterations += 1
            if self._surrogate != "none":
                point = yield from self._surrogate_steps(point, sigma)
            sigma = max(sigma / 2, LEAST_SIGMA)
        return Status.UNBOUNDED

    def _base_step(self, point: Request, sigma: float) -> Script[tuple[Request, float] | Status]:
        """Algorithm 2: double σ until the step −g/σ gives sufficient decrease."""
        n, epsilon, was_small = self.space.n, self._settings.tolerance, False
        while True:
            h = 2 * epsilon / (5 * sigma * np.sqrt(n))
            probes = [self.request(x, Purpose.PERTURBATION) for x in point.x + h * np.eye(n)]
            yield finished(probes)
            widths = np.array([probe.x[i] for i, probe in enumerate(probes)]) - point.x
            if not widths.all() or h < np.finfo(float).eps ** 2:
                return Status.SLOW_PROGRESS
            gradient = (np.array([probe.value for probe in probes]) - point.value) / widths
            norm = np.linalg.norm(gradient)
            if np.isfinite(norm):
                self._jacobian = (np.array([probe.outputs for probe in probes]) - point.outputs).T / widths
            small = bool(norm < 4 * epsilon / 5)
            if small and was_small:  # at two widths, so not by a cancellation
                resolved = np.spacing(abs(point.value)) * np.sqrt(n) / h < epsilon
                return Status.SMALL_GRADIENT if resolved else Status.SLOW_PROGRESS
            if np.isfinite(norm) and not small:
                trial = self.request(point.x - gradient / sigma, Purpose.TRIAL)
                yield finished([trial])
                if point.value - trial.value >= norm**2 / (8 * sigma):
                    self._gradients.append((point.x, gradient))
                    return trial, sigma
            sigma, was_small = 2 * sigma, small

    def _surrogate_steps(self, point: Request, sigma: float) -> Script[Request]:
        """Algorithm 1: descend on the surrogate for as long as each step lowers f enough."""
        self._job = self._fit()
        yield lambda: bool(self._trained)
        model, lipschitz = self._trained.pop(), sigma
        while model is not None and (step := armijo_step(model, point.x, lipschitz)) is not None:
            trial = self.request(step[0], Purpose.SURROGATE)
            yield finished([trial])
            if not point.value - trial.value > self._settings.tolerance**2 / (GAMMA * sigma):
                break
            point, lipschitz = trial, step[1] / 2
            self._accepted += 1
        return point

    def _fit(self) -> TrainingJob:
        n, settings = self.space.n, self._settings
        rows = np.flatnonzero(~np.isnan(self.samples.values))[-MEMORY * (n + 1) :]
        places, gradients = np.array(self._gradients).reshape(-1, 2, n).swapaxes(0, 1)
        data = Observations(self.samples.x[rows], self.samples.values[rows, None], places, gradients[:, None])
        if self._surrogate == "rbf":
            return RadialJob(data, settings.kernel)
        seed = int(self.task.rng.integers(2**32))
        return NetworkJob(data, settings.activation, PENALTY, settings.training_iterations or ITERATIONS, seed)


def armijo_step(model: Model, x: Array, lipschitz: float) -> tuple[Array, float] | None:
    """The point x − ∇m/L, and L, doubled until m falls by ρ‖∇m‖²/L. None if no such step moves x."""
    value, gradient = objective(model, x, Goal())
    while np.isfinite([*gradient, lipschitz]).all() and not np.array_equal(y := x - gradient / lipschitz, x):
        if objective(model, y, Goal())[0] <= value - RHO * (gradient @ gradient) / lipschitz:
            return y, lipschitz
        lipschitz *= 2
    return None

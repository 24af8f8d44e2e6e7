"""Training jobs for the RBF and the network. They are plain arrays; PyTorch is imported only where one runs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from dfo_dist.problem import Array
from dfo_dist.problem.goal import Goal
from dfo_dist.surrogates.models import Model, NetworkModel, Observations, RadialModel, objective

STEP_REACH = 4  # the kernel's width, in units of the points' typical distance from the centre
STEP_SLACK = 1e-10  # of the values' variance: rounding error, as far as the interpolation system is concerned
STEP_PENALTY = 1e-7  # on the network's weights; the data are normalised, and steps need a close fit
STEP_ITERATIONS = 300  # warm starts carry the training on from round to round


class TorchJob:
    imports = ("torch",)  # the trainer loads it before it starts the clock
    uses_gpu = True


@dataclass(frozen=True)
class RadialJob(TorchJob):
    """Fit an RBF: by least squares, or with a `slack` for each point and gradient point by Hermite interpolation."""

    data: Observations
    kernel: str = "gaussian"
    slack: Array | None = None

    def run(self, memory: dict[str, Any], device: str) -> RadialModel:
        from dfo_dist.surrogates import rbf

        if self.slack is None:
            return rbf.regress(self.data, self.kernel, device)
        return rbf.interpolate(self.data, self.kernel, self.slack, device)


@dataclass(frozen=True)
class NetworkJob(TorchJob):
    """Train the network. `seed` sets its first weights; later jobs start from those left on the trainer."""

    data: Observations
    activation: str = "softplus"
    penalty: float = 1e-4
    iterations: int = 1000
    seed: int = 0

    def run(self, memory: dict[str, Any], device: str) -> NetworkModel:
        from dfo_dist.surrogates import network

        return network.train(self.data, self.activation, self.penalty, self.iterations, self.seed, memory, device)


@dataclass(frozen=True)
class StepJob(TorchJob):
    """Fit an "rbf" or "nn" model, and return its minimiser within the box and each radius of `centre`, one a row.

    Distances are Euclidean in the coordinates given. `values` has one column, or for least squares one per residual.
    """

    kind: str
    points: Array
    values: Array
    centre: Array
    lower: Array
    upper: Array
    radii: Array
    goal: Goal
    seed: int = 0
    noise: float = 0.0  # the standard deviation of each value

    def run(self, memory: dict[str, Any], device: str) -> Array:
        model = self._fit(memory, device)
        steps = np.array([self._step(model, radius) for radius in self.radii])
        return steps[np.isfinite(steps).all(axis=1)]

    def _fit(self, memory: dict[str, Any], device: str) -> Model:
        """A model of the outputs, fitted to normalised data."""
        n, values = self.centre.size, self.values.reshape(len(self.points), -1)
        typical = np.sqrt(((self.points - self.centre) ** 2).sum(axis=1).mean()) or 1.0
        length = typical * (STEP_REACH if self.kind == "rbf" else 1)
        mean = values.mean(axis=0)
        unit = np.abs(values - mean).max() or 1.0
        places, slopes = np.empty((0, n)), np.empty((0, mean.size, n))
        data = Observations((self.points - self.centre) / length, (values - mean) / unit, places, slopes)
        slack = np.full(len(values), STEP_SLACK + (self.noise / unit) ** 2)
        job: RadialJob | NetworkJob = RadialJob(data, slack=slack)
        if self.kind == "nn":
            job = NetworkJob(data, penalty=STEP_PENALTY, iterations=STEP_ITERATIONS, seed=self.seed)
        fitted = job.run(memory, device)

        def model(x: Array) -> tuple[Array, Array]:
            outputs, jacobian = fitted((x - self.centre) / length)
            return unit * outputs + mean, jacobian * (unit / length)

        return model

    def _step(self, model: Model, radius: float) -> Array:
        base, slope = objective(model, self.centre, self.goal)
        unit = radius * np.linalg.norm(slope) or 1.0

        def change(u: Array) -> tuple[float, Array]:
            value, gradient = objective(model, self.centre + radius * u, self.goal)
            return (value - base) / unit, gradient * (radius / unit)

        box = Bounds(
            np.maximum((self.lower - self.centre) / radius, -1), np.minimum((self.upper - self.centre) / radius, 1)
        )
        ball = {"type": "ineq", "fun": lambda u: 1 - u @ u, "jac": lambda u: -2 * u}
        u = minimize(change, np.zeros_like(self.centre), jac=True, method="SLSQP", bounds=box, constraints=ball).x
        return np.clip(self.centre + radius * u / max(1, np.linalg.norm(u)), self.lower, self.upper)

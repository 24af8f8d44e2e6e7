"""A model about the incumbent, seen in the user's units."""

from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.noise import Band
from dfo_dist.methods.trust_region.subproblem import Region
from dfo_dist.problem import Array, Indices
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.space import Space
from dfo_dist.surrogates.taylor import TaylorModel

CALIBRATING = 10  # points, at least


@dataclass(frozen=True)
class Local:
    """A model about the incumbent `x`, in steps of the variables' `scale` and multiples of the outputs' `unit`."""

    x: Array
    scale: Array
    unit: float
    model: TaylorModel
    region: Region
    space: Space
    rows: Indices  # the samples that it was fitted to
    outputs: int  # how many there are
    band: Band

    @property
    def goal(self) -> Goal:
        return self.model.goal

    @property
    def value_unit(self) -> float:
        return self.goal.of_size(self.unit)

    @property
    def value(self) -> float:
        return float(self.model.value * self.value_unit)

    def steps(self, points: Array) -> Array:
        return (points - self.x) / self.scale

    def points(self, steps: Array) -> Array:
        """The inverse of `steps`. A step to a bound lands on it exactly, whatever the rounding."""
        lower, upper = self.space.lower, self.space.upper
        inside = np.where(steps >= self.steps(upper), upper, self.x + steps * self.scale)
        return np.where(steps <= self.steps(lower), lower, inside)

    def lengths(self, steps: Array) -> Array:
        return np.linalg.norm(steps @ self.model.kernel.metric, axis=-1)

    def gains(self, steps: Array) -> tuple[Array, Array]:
        """The predicted decreases of the objective, and their standard deviations."""
        changes, variances = self.model.predict(steps)
        return -changes * self.value_unit, self._deviation(variances)

    @property
    def output_noise(self) -> float:
        """The variance of one evaluation's outputs here, summed over them, in `unit`s."""
        return self.model.fit.noise

    @property
    def noise(self) -> float:
        """The standard deviation of one evaluation of the objective here, as the fit sees it."""
        return float(self._deviation(np.array(self.output_noise)))

    @property
    def shown_output_noise(self) -> float:
        """As much of `output_noise` as measurements support."""
        return self._output_noise_within(self.band.shown)

    @property
    def shown_noise(self) -> float:
        return float(self._deviation(np.array(self.shown_output_noise)))

    @property
    def proven_noise(self) -> float:
        return float(self._deviation(np.array(self._output_noise_within(self.band.proven))))

    @property
    def standard_error(self) -> float:
        return float(self._deviation(np.array(self.model.centre_variance())))

    def slope_doubt(self, covariance: Array, weights: Array | None = None) -> Array:
        """The model's `covariance` of slopes, in proportion to how well it has predicted the nearest points."""
        fit = self.model.fit
        return covariance * (fit.nearest_variance(max(2 * len(self.x), CALIBRATING), weights) / fit.variance)

    def estimate(self, outputs: Array) -> tuple[Array, Array, Array]:
        """From `outputs` at `rows` and then at `x`: their estimate there, their Jacobian, and its doubt."""
        model, units, outputs = self.model, self.unit / self.scale, outputs / self.unit
        covariance = model.derivatives(np.zeros((1, len(units))), with_covariance=True).slope_covariance[0]
        if self.outputs != model.centre.size:  # undo the compression
            model = TaylorModel(model.fit.for_outputs(outputs[:-1] - outputs[-1]), outputs[-1], Goal())
        return model.centre * self.unit, model.jacobian() * units, self.slope_doubt(covariance) * np.outer(units, units)

    def _output_noise_within(self, deviation: float) -> float:
        return min(self.output_noise, (deviation / self.unit) ** 2)

    def _deviation(self, variance: Array) -> Array:
        return self.goal.deviation(np.sqrt(variance), self.model.value, self.outputs) * self.value_unit

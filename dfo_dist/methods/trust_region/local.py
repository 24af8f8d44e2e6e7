"""A model about the incumbent, seen in the user's units."""

from dataclasses import dataclass, replace

import numpy as np

from dfo_dist.methods.noise import Band
from dfo_dist.methods.trust_region.program import Program
from dfo_dist.methods.trust_region.subproblem import Region
from dfo_dist.problem import Array, Indices
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.limits import Limited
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
    weights: Array | float = 1.0  # of the terms in the model

    @property
    def goal(self) -> Goal:
        return self.model.goal

    @property
    def limited(self) -> Limited:
        assert isinstance(self.model.goal, Limited)
        return self.model.goal

    @property
    def of_outputs(self) -> bool:
        """Whether it follows several outputs. Their slopes then matter more than their curvature."""
        return self.goal.squares or self.outputs > 1

    def aiming(self, goal: Limited) -> "Local":
        return replace(
            self, model=self.model.aiming(goal.about(self.space, self.x, self.scale, self.unit, self.weights))
        )

    def program(self, goal: Limited) -> Program:
        """At the incumbent, with the discrete variables held."""
        here = self.model.derivatives(np.zeros((1, len(self.x))), False, goal).at(0)
        lower, upper = (np.where(self.space.discrete, 0, side) for side in (self.region.lower, self.region.upper))
        return Program.at(0 * self.x, here, goal, replace(self.region, lower=lower, upper=upper))

    @property
    def row_doubts(self) -> Array:
        """The standard deviation of each of the goal's rows, for each unit of that of all the outputs."""
        return np.abs(self.limited.rows.slopes) * self.model.fit.amplitudes()[self.limited.rows.columns]

    @property
    def row_noise(self) -> Array:
        """The standard deviation of each row's own noise, as far as measurements support it."""
        rows = self.limited.rows
        return np.abs(rows.slopes) * np.sqrt(self.shown_output_noise * self.model.fit.noise_shares()[rows.columns])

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

    def hopes(self, steps: Array, deviations: float) -> Array:
        """The decreases if the objective, and each limit, were so many `deviations` better than predicted."""
        changes, variances = self.model.changes(steps)
        margins = -deviations * np.outer(
            np.sqrt(variances), self.limited.prices * self.row_doubts * ~self.limited.rows.peak
        )
        change = self.limited.change(self.model.centre, changes, steps, margins)
        return deviations * self._deviation(variances) - change * self.value_unit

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
        if self.outputs != model.centre.size or isinstance(self.goal, Limited):  # undo the compression or the weights
            model = TaylorModel(model.fit.for_outputs(outputs[:-1] - outputs[-1]), outputs[-1], Goal())
        return model.centre * self.unit, model.jacobian() * units, self.slope_doubt(covariance) * np.outer(units, units)

    def _output_noise_within(self, deviation: float) -> float:
        return min(self.output_noise, (deviation / self.unit) ** 2)

    def _deviation(self, variance: Array) -> Array:
        return self.goal.deviation(np.sqrt(variance), self.model.value, self.outputs) * self.value_unit

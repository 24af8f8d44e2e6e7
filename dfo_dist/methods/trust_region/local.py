"""A model about the incumbent, seen in the user's units."""

from dataclasses import dataclass, replace

import numpy as np

from dfo_dist.methods.desk import Kept, beside_model
from dfo_dist.methods.noise import Band
from dfo_dist.methods.trust_region.program import Program
from dfo_dist.methods.trust_region.subproblem import Region
from dfo_dist.problem import Array, Indices
from dfo_dist.problem.arrays import host, like
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.limits import Limited
from dfo_dist.problem.space import Space
from dfo_dist.surrogates.forecast import forecast
from dfo_dist.surrogates.kernel import Kernel
from dfo_dist.surrogates.taylor import Prediction, Summary, TaylorModel

CALIBRATING = 10  # points, at least


@dataclass(frozen=True)
class Memory:
    """What one fit hands to the next."""

    kernel: Kernel
    noisy: bool  # whether noise is known to matter at this stage of the descent
    rivals: tuple[Array, ...] = ()  # other values of θ to try first
    last: tuple[float, float, float] | None = None  # the last fit's unit, variance and squared slope
    curvature: Array | None = None  # a scalar's Hessian by coordinates, or a fit's (JᵀJ)^½ by scales


@dataclass(frozen=True)
class Local:
    """A model about the incumbent `x`, in steps of the variables' `scale` and multiples of the outputs' `unit`.

    The model may be on the trainer. Only functions that run `beside_model` read it; all others read its `summary`.
    """

    x: Array
    scale: Array
    unit: float
    held: TaylorModel | Kept
    region: Region
    space: Space
    rows: Indices  # the samples that it was fitted to
    outputs: int  # how many there are
    band: Band
    weights: Array | float  # of the terms in the model
    last: tuple[float, float, float]  # as in `Memory`

    @property
    def model(self) -> TaylorModel:
        return self.held.remade if isinstance(self.held, Kept) else self.held

    @property
    def summary(self) -> Summary:
        return self.held.summary

    @property
    def goal(self) -> Goal:
        return self.summary.goal

    @property
    def limited(self) -> Limited:
        assert isinstance(self.goal, Limited)
        return self.goal

    @property
    def of_outputs(self) -> bool:
        """Whether it follows several outputs. Their slopes then matter more than their curvature."""
        return self.goal.squares or self.outputs > 1

    def at(self, steps: Array) -> Prediction:
        return self.model.at(like(steps, self.model.centre))

    @beside_model
    def aiming(self, goal: Limited) -> "Local":
        return replace(
            self, held=self.model.aiming(goal.about(self.space, self.x, self.scale, self.unit, self.weights))
        )

    @beside_model
    def program(self, goal: Limited) -> Program:
        """At the incumbent, with the discrete variables held."""
        here = self.model.at(np.zeros((1, len(self.x))), goal)
        lower, upper = (np.where(self.space.discrete, 0, side) for side in (self.region.lower, self.region.upper))
        return Program.at(0 * self.x, here, goal, replace(self.region, lower=lower, upper=upper))

    @beside_model
    def row_doubts(self) -> Array:
        """The standard deviation of each of the goal's rows, for each unit of that of all the outputs."""
        return np.abs(self.limited.rows.slopes) * self.model.fit.amplitudes()[self.limited.rows.columns]

    @beside_model
    def row_noise(self) -> Array:
        """The standard deviation of each row's own noise, as far as measurements support it."""
        rows = self.limited.rows
        return np.abs(rows.slopes) * np.sqrt(self.shown_output_noise * self.model.fit.noise_shares()[rows.columns])

    @property
    def value_unit(self) -> float:
        return self.goal.of_size(self.unit)

    @property
    def value(self) -> float:
        return float(self.summary.value * self.value_unit)

    def steps(self, points: Array) -> Array:
        return (points - self.x) / self.scale

    def points(self, steps: Array) -> Array:
        """The inverse of `steps`. A step to a bound lands on it exactly, whatever the rounding."""
        lower, upper = self.space.lower, self.space.upper
        inside = np.where(steps >= self.steps(upper), upper, self.x + steps * self.scale)
        return np.where(steps <= self.steps(lower), lower, inside)

    def lengths(self, steps: Array) -> Array:
        return np.linalg.norm(steps @ self.summary.kernel.metric, axis=-1)

    @beside_model
    def gains(self, steps: Array) -> tuple[Array, Array]:
        """The predicted decreases of the objective, and their standard deviations."""
        there = self.at(steps)
        return -host(there.change) * self.value_unit, self._deviation(host(there.variance))

    def hopes(self, steps: Array, deviations: float) -> Array:
        """The decreases if the objective, and each limit, were so many `deviations` better than predicted."""
        there, goal = self.at(steps), self.limited
        margins = -deviations * np.outer(np.sqrt(there.variance), goal.prices * self.row_doubts() * ~goal.rows.peak)
        change = goal.change(self.summary.centre, there.changes, steps, margins)
        return deviations * self._deviation(there.variance) - change * self.value_unit

    @property
    def output_noise(self) -> float:
        """The variance of one evaluation's outputs here, summed over them, in `unit`s."""
        return self.summary.noise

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
        return float(self._deviation(np.array(self.summary.centre_variance)))

    def slope_doubt(self, weights: Array | None = None) -> Array:
        """The covariance of the slopes at the incumbent, in proportion to the errors at the nearest points."""
        fit, covariance = self.model.fit, host(self.model.origin.slope_covariance[0])
        return covariance * (fit.nearest_variance(max(2 * len(self.x), CALIBRATING), weights) / fit.variance)

    @beside_model
    def estimate(self, outputs: Array) -> tuple[Array, Array, Array]:
        """From `outputs` at `rows` and then at `x`: their estimate there, their Jacobian, and its doubt."""
        model, units, outputs = self.model, self.unit / self.scale, outputs / self.unit
        if self.outputs != len(model.centre) or isinstance(self.goal, Limited):  # undo the compression or the weights
            model = TaylorModel(
                model.fit.for_outputs(like(outputs[:-1] - outputs[-1], model.centre)), outputs[-1], Goal()
            )
        jacobian = host(model.origin.slopes[0]).T
        return model.summary.centre * self.unit, jacobian * units, self.slope_doubt() * np.outer(units, units)

    @beside_model
    def forecast(self, outputs: Array) -> tuple[Array, Array]:
        """Like `estimate`, for outputs that the model was not fitted to, and with no doubt."""
        estimates, slopes = forecast(self.model.fit, outputs)
        return estimates, slopes / self.scale

    def _output_noise_within(self, deviation: float) -> float:
        return min(self.output_noise, (deviation / self.unit) ** 2)

    def _deviation(self, variance: Array) -> Array:
        return self.goal.deviation(np.sqrt(variance), self.summary.value, self.outputs) * self.value_unit

"""How small a gain is not worth another round. Values of a fit are sums of squares."""

import numbers
from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.problem import Array
from dfo_dist.problem.limits import Limited

EPSILON = float(np.finfo(float).eps)
OFFSET = 0.1  # standard errors: what a fit may leave of each parameter; spread over n, that gains √n times more
COST_SHARE = 5e-4  # of a fit's cost: half of the 1e-3 that is promised, since what is left is only estimated
FTOL = 1e-8  # of a scalar: a thousandth of what matters, since its flattest direction may not have been found
ROUGH_FTOL = 1e-6  # once each digit costs several rounds, as at a kink or an edge
DESIGN_FTOL = 1e-4  # under simulated limits, where each further digit costs a round or two
ZERO_SHARE, ZERO_STEP = 1e-12, 1e-3  # of the decrease and of each variable: a minimum of zero has no size of its own
ZERO_VARIABLE = 1e-3  # of its scale: below this, a variable's accuracy is absolute and not relative
NOISE_SHARE = 0.1  # of the noise: a smaller gain would take a hundred evaluations to see


def check_tolerance(name: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value!r}")


@dataclass
class Tolerance:
    """A given `ftol` replaces the default rules."""

    task: Task
    ftol: float | None
    xtol: float = 0.0
    variation: float = 0.0  # of the objective close to the start, which stands in for a decrease if there is none

    @property
    def first(self) -> float:
        return float(self.task.samples.values[self.task.samples.first])

    def decrease(self, value: float) -> float:
        return max(self.first - value, self.variation)

    def size(self, value: float) -> float:
        """What tolerances are shares of: the objective, or its decrease so far if that is smaller."""
        return min(abs(value), self.decrease(value))

    def variance(self, value: float) -> float:
        """Of a fit's residuals. Weights may overstate the data's precision, though a prior takes them at their word."""
        goal, terms = self.task.goal, self.task.samples.outputs([self.task.samples.best or 0])[0]
        return max(
            goal.variance(terms, value, self.task.space.n), value / goal.own(terms).size * (goal.prior is not None)
        )

    def statistical(self, value: float) -> bool:
        """Whether the run is to end by its standard errors."""
        return self.ftol is None and self.variance(value) > 0

    def gain(self, value: float, share: float = FTOL) -> float:
        share = DESIGN_FTOL if isinstance(goal := self.task.goal, Limited) and goal.rows.columns.size else share
        if self.ftol is None and (variance := self.variance(value)) > 0:
            gain = min(OFFSET**2 * variance * np.sqrt(self.task.space.n), COST_SHARE * value)
        else:
            gain = (share if self.ftol is None else self.ftol) * self.size(value)
        if self.task.target is not None and value > self.task.target:  # the user wants that, if it can be had
            gain = min(gain, (value - self.task.target) / 2)
        return gain + 8 * EPSILON * abs(value)

    def rough_gain(self, value: float) -> float:
        """Like `gain`, where progress has become slow."""
        return self.gain(value, ROUGH_FTOL)

    def zero(self, value: float, step: Array, x: Array, scale: Array) -> float:
        """The gain that is negligible if the minimum is zero, and `step` away from `x`."""
        share = ZERO_SHARE if self.ftol is None else self.ftol**2
        gain = share * self.decrease(value)
        if self.first - value <= self.variation:  # a start at the minimum has no decrease to take a share of
            gain = (FTOL if self.ftol is None else self.ftol) * self.variation
        reach = np.inf if self.task.target is None or self.task.target <= 0 else self.task.target
        short = (np.abs(step) <= ZERO_STEP * self._sizes(x, scale)).all()
        return min(gain, reach) if short else 0.0

    def floor(self, value: float, noise: float, output_noise: float) -> float:
        """The gain that is lost in noise of these deviations, of the objective and of its outputs.

        A fit is judged by its residuals, so its noise hides only what their error would gain along the Jacobian.
        By default it may also leave half the noise of its cost, as long as that is a small share of the cost.
        """
        task = self.task
        if not task.goal.squares:
            return NOISE_SHARE * noise
        unseen = min(noise / 2, COST_SHARE * value - self.gain(value)) if self.statistical(value) else 0
        return max(NOISE_SHARE * output_noise**2 * min(task.space.n / task.samples.length, 1), unseen)

    def step(self, x: Array, scale: Array) -> Array:
        """The step that is negligible."""
        return self.xtol * self._sizes(x, scale) + 4 * EPSILON * np.abs(x)

    def closeness(self, value: float, left: float) -> str:
        """In words, for a run that ends at `value` with about `left` still to gain."""
        left = max(left, EPSILON * abs(value))
        if not self.task.goal.squares:
            return f"The objective is within about {left:.1g} of its minimum."
        if (variance := self.variance(value)) and left < value / 2:
            errors = np.sqrt(left / variance)
            return f"x is about {errors:.1g} standard errors from the best fit, whose cost is {left / 2:.1g} lower."
        return f"The cost is within about {left / 2:.1g} of its minimum."

    def _sizes(self, x: Array, scale: Array) -> Array:
        return np.minimum(np.abs(x) + ZERO_VARIABLE * scale, scale)

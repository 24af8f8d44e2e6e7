"""Deciding when a descent is over."""

from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.samples import Purpose
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region.batch import Batch
from dfo_dist.methods.trust_region.local import EPSILON, Local
from dfo_dist.methods.trust_region.settings import TrustRegionSettings
from dfo_dist.surrogates import Array

ZERO_VARIABLE = 1e-3  # of its scale: below this, a variable's accuracy is absolute and not relative
HARMLESS_NOISE = 1e-6  # of the objective: noise this small needs no check, and simply raises the tolerance
FAINT_NOISE = 1e-4  # likewise: noise below this hides nothing that averaging or a restart would be worth
SLOW_SHARE, SLOW_EFFORT = 1e-4, 30  # a smaller relative decrease for this effort is too slow
PREDICTION_ERROR, TINY_ERROR = 0.05, 1e-14  # of a perturbation's effect, and of the decrease so far
AUDIBLE_SHARE, STAGNANT_EFFORT = 0.3, 8  # no decrease of this share of the noise, for this effort, is stagnation
PLAUSIBLE_CURVATURE = 1e3  # times the decrease so far, over a scale
SHORT_STEP = 1e-4  # of the scales
FAR = 1e20  # scales from the start


@dataclass
class Milestone:
    """The last value that was a notable decrease, and the effort since: gradients or rounds, whichever are fewer."""

    value: float
    effort: float = 0.0

    def update(self, value: float, notable: float, effort: float) -> None:
        if value < self.value - notable:
            self.value, self.effort = value, 0.0
        else:
            self.effort += effort


class Progress:
    def __init__(self, task: Task, settings: TrustRegionSettings, first_value: float, row: int) -> None:
        self._task, self._settings, self._first_value = task, settings, first_value
        self._x, self._value = task.samples.x[row], float(task.samples.values[row])  # after the last notable move
        self._foreseen = 0  # perturbations since then
        self._slow, self._audible = Milestone(np.inf), Milestone(np.inf)
        self.size = 0.0  # what tolerances are shares of: the objective, or its decrease so far if that is smaller
        self.settled = False  # the model sees nothing more to gain, but may be wrong

    @property
    def stagnation(self) -> float:
        """The effort since the last decrease that stood out from the fitted noise."""
        return self._audible.effort

    def judge(self, batch: Batch, row: int, value: float, asked: list[tuple[int, float]]) -> Status | None:
        """Take in a model about the sample `row`, fitted after those `asked` arrived, each with its predicted value."""
        local, trials, space = batch.local, batch.trials, self._task.space
        decrease = max(self._first_value - value, 0)
        rounded_away = self._task.samples.values[row] == 0  # such a value has no size of its own
        size = self.size = decrease if rounded_away else min(abs(value), decrease)
        small_gain, small_step = self._small_gain(batch, value, decrease), self._small_step(local)
        allowance = 10 * small_gain + 4 * local.noise * batch.noisy + TINY_ERROR * decrease
        self._count_foreseen(asked, value, allowance)
        if value < self._value - small_gain and (np.abs(local.x - self._x) > small_step).any():
            self._x, self._value, self._foreseen = local.x, value, 0
        effort = len(asked) / max(space.n + 1, batch.width)
        self._slow.update(value, SLOW_SHARE * size, effort)
        self._audible.update(value, AUDIBLE_SHARE * local.noise + small_gain, effort)

        gains, length = trials.gains * local.value_unit, float(local.lengths(trials.steps[0]))
        little_gain, little_step = gains.max() <= small_gain, self._steps_vanish(batch, small_step)
        # A step that the radius cuts short says little, unless the slope along it is negligible too.
        unhindered = length < batch.radius / 2 or gains[0] <= 10 * length * small_gain
        self.settled = (little_gain or little_step) and unhindered
        confirmed = self.settled and self._foreseen >= space.n
        noisy = batch.noisy and local.noise > small_gain
        stagnant = self._settings.detect_stagnation and self.stagnation >= STAGNANT_EFFORT

        if local.model.least_squares and (value == 0 or (confirmed and little_step and gains.max() > value / 2)):
            return Status.SMALL_OBJECTIVE
        if np.abs(local.x / np.maximum(space.scale, space.fallback)).max() > FAR:
            return Status.UNBOUNDED
        if noisy and (stagnant or (confirmed and local.noise <= FAINT_NOISE * size)):
            return Status.NOISE_LEVEL
        if confirmed and not noisy:
            return Status.SMALL_DECREASE if little_gain else Status.SMALL_RADIUS
        if batch.radius < (small_step / local.scale).min() / 10 or self._slow.effort >= SLOW_EFFORT:
            return Status.NOISE_LEVEL if batch.noisy else Status.SLOW_PROGRESS
        return None

    def _small_gain(self, batch: Batch, value: float, decrease: float) -> float:
        local, trials, ftol = batch.local, batch.trials, self._settings.ftol
        size, length = self.size, float(local.lengths(trials.steps[0]))
        small = ftol * size + 8 * EPSILON * abs(value)
        if np.abs(trials.steps[0]).max() <= SHORT_STEP:  # a zero minimum has no size to be relative to
            small += ftol**2 * decrease / 100
        # A kink also passes for faint noise, but only in a model with an absurd curvature.
        if batch.noisy or trials.gains[0] * local.value_unit <= PLAUSIBLE_CURVATURE * decrease * length**2:
            small += min(local.noise, HARMLESS_NOISE * size)
        return small

    def _small_step(self, local: Local) -> Array:
        sizes = np.abs(local.x) + ZERO_VARIABLE * local.scale
        return self._settings.xtol * np.minimum(sizes, local.space.width) + 4 * EPSILON * sizes

    def _steps_vanish(self, batch: Batch, small_step: Array) -> bool:
        task, local, steps = self._task, batch.local, batch.trials.steps
        if task.quantize is not None and all(task.samples.rows_at(task.snap(x)) for x in local.points(steps)):
            return True
        return bool((np.abs(steps) * local.scale <= small_step).all())

    def _count_foreseen(self, asked: list[tuple[int, float]], value: float, allowance: float) -> None:
        """Only a model that predicts its perturbations may say that nothing is left to gain. At a kink none can."""
        samples = self._task.samples
        for row, predicted in asked:
            if samples.proposals[row].purpose != Purpose.TRIAL and np.isfinite(actual := samples.values[row]):
                foreseen = abs(actual - predicted) <= PREDICTION_ERROR * abs(actual - value) + allowance
                self._foreseen = self._foreseen + 1 if foreseen else self._foreseen // 2

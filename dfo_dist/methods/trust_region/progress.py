"""Deciding when a descent is over."""

from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.samples import Purpose
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region.batch import Batch
from dfo_dist.methods.trust_region.local import EPSILON
from dfo_dist.methods.trust_region.settings import TrustRegionSettings

ZERO_VARIABLE = 1e-3  # of its scale: below this, a variable's accuracy is absolute and not relative
HARMLESS_NOISE = 1e-7  # of the objective: noise this small needs no check, and simply raises the tolerance
SLOW_SHARE, SLOW_EFFORT = 1e-4, 30  # a smaller relative decrease for this effort is too slow
PREDICTION_ERROR, TINY_ERROR = 0.05, 1e-14  # of a perturbation's effect, and of the decrease so far
AUDIBLE_SHARE, STAGNANT_EFFORT = 0.3, 8  # no decrease of this share of the noise, for this effort, is stagnation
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
        self._perturbations = 0  # since then
        self._slow, self._audible = Milestone(np.inf), Milestone(np.inf)
        self.settled = False  # the model sees nothing more to gain, but may be wrong

    @property
    def stagnation(self) -> float:
        """The effort since the last decrease that stood out from the fitted noise."""
        return self._audible.effort

    def judge(self, batch: Batch, value: float, asked: list[tuple[int, float]]) -> Status | None:
        """Take in a new model, fitted after the samples `asked` arrived, each with the value predicted for it."""
        settings, samples, local, trials = self._settings, self._task.samples, batch.local, batch.trials
        size = min(abs(value), max(self._first_value - value, 0))
        small_gain = settings.ftol * size + 8 * EPSILON * abs(value) + min(local.noise, HARMLESS_NOISE * size)
        if (np.abs(trials.steps[0]) <= SHORT_STEP).all():  # a zero minimum has no size to be relative to
            small_gain += settings.ftol**2 * 1e-2 * max(self._first_value - value, 0)
        small_step = settings.xtol * np.minimum(np.abs(local.x) + ZERO_VARIABLE * local.scale, local.space.width)
        small_step += 4 * EPSILON * (np.abs(local.x) + ZERO_VARIABLE * local.scale)
        # Only a model that predicts its perturbations may say that nothing is left to gain. At a kink none can.
        allowance = 10 * small_gain + TINY_ERROR * max(self._first_value - value, 0)
        for row, predicted in asked:
            if samples.proposals[row].purpose != Purpose.TRIAL and np.isfinite(actual := samples.values[row]):
                foreseen = abs(actual - predicted) <= PREDICTION_ERROR * abs(actual - value) + allowance
                self._perturbations = self._perturbations + 1 if foreseen else self._perturbations // 2
        if value < self._value - small_gain and (np.abs(local.x - self._x) > small_step).any():
            self._x, self._value, self._perturbations = local.x, value, 0
        effort = len(asked) / max(len(local.x) + 1, batch.width)
        self._slow.update(value, SLOW_SHARE * size, effort)
        self._audible.update(value, AUDIBLE_SHARE * local.noise + small_gain, effort)

        gain = trials.gains.max() * local.value_unit
        little_step = bool((np.abs(trials.steps) * local.scale <= small_step).all())
        if self._task.quantize is not None:  # or every step rounds to a point that is known
            little_step |= all(samples.rows_at(self._task.snap(x)) for x in local.points(trials.steps))
        length = float(local.lengths(trials.steps[0]))
        # A step that the radius cuts short says little, unless the slope along it is negligible too.
        unhindered = length < batch.radius / 2 or trials.gains[0] * local.value_unit <= 10 * length * small_gain
        self.settled = (gain <= small_gain or little_step) and unhindered
        noisy = batch.noisy and local.noise > small_gain
        if local.model.least_squares and value == 0:
            return Status.SMALL_OBJECTIVE
        if np.abs(local.x / np.maximum(self._task.space.scale, self._task.space.fallback)).max() > FAR:
            return Status.UNBOUNDED
        if noisy and self.stagnation >= STAGNANT_EFFORT and settings.detect_stagnation:
            return Status.NOISE_LEVEL
        if self.settled and self._perturbations >= len(local.x) and not noisy:
            if local.model.least_squares and little_step and gain > value / 2:
                return Status.SMALL_OBJECTIVE
            return Status.SMALL_DECREASE if gain <= small_gain else Status.SMALL_RADIUS
        if batch.radius < (small_step / local.scale).min() / 10 or self._slow.effort >= SLOW_EFFORT:
            return Status.NOISE_LEVEL if batch.noisy else Status.SLOW_PROGRESS
        return None

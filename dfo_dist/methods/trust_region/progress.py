"""Deciding when a descent is over."""

import numpy as np

from dfo_dist._knobs import K
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region.local import EPSILON, Local
from dfo_dist.methods.trust_region.settings import TrustRegionSettings
from dfo_dist.methods.trust_region.subproblem import Trials
from dfo_dist.surrogates import Array

ZERO_VARIABLE = 1e-3  # of its scale: below this, a variable's accuracy is absolute and not relative
SLOW_SHARE = 1e-4  # a smaller relative decrease over the slow span is too slow
SLOW_SPAN = 30  # gradients, or rounds if they are larger
FAR = 1e20  # scales from the start


class Milestone:
    """The last value that was a notable decrease, and the effort since, in gradients or rounds, whichever is less."""

    def __init__(self, value: float) -> None:
        self.value, self.effort = value, 0.0

    def update(self, value: float, notable: float, effort: float) -> None:
        if value < self.value - notable:
            self.value, self.effort = value, 0.0
        else:
            self.effort += effort


class Progress:
    def __init__(self, settings: TrustRegionSettings, first_value: float, x: Array, value: float) -> None:
        self._settings, self._first_value = settings, first_value
        self._x, self._value, self._perturbations = x, value, 0  # the last notable move, and the perturbations since
        self._slow, self._noisy = Milestone(value), Milestone(value)
        self.settled = False  # the model sees nothing more to gain, but may be wrong

    @property
    def stagnant(self) -> float:
        """The effort since the last decrease that stood out from the fitted noise."""
        return self._noisy.effort

    def judge(
        self, local: Local, trials: Trials, value: float, radius: float, noisy: bool, perturbations: int, effort: float
    ) -> Status | None:
        """Take in a new model, made after this many more perturbations and this much more effort."""
        settings, n = self._settings, len(local.x)
        size = min(abs(value), max(self._first_value - value, 0))
        small_gain = settings.ftol * size + 8 * EPSILON * abs(value)
        small_step = max(settings.xtol, 4 * EPSILON) * (np.abs(local.x) + ZERO_VARIABLE * local.scale)
        self._perturbations += perturbations
        if value < self._value - small_gain and (np.abs(local.x - self._x) > small_step).any():
            self._x, self._value, self._perturbations = local.x, value, 0
        self._slow.update(value, SLOW_SHARE * size, effort)
        self._noisy.update(value, K("nprog", 0.3) * local.noise + small_gain, effort)

        little_gain = trials.gains.max() * local.value_unit <= small_gain
        little_step = bool((np.abs(trials.steps) * local.scale <= small_step).all())
        self.settled = (little_gain or little_step) and local.lengths(trials.steps[0]) < radius / 2
        if local.model.least_squares and value == 0:
            return Status.SMALL_OBJECTIVE
        if np.abs(local.x / local.scale).max() > FAR:
            return Status.UNBOUNDED
        audible = noisy and local.noise > small_gain
        if audible and self.stagnant >= K("pat", 4) and settings.detect_stagnation:
            return Status.NOISE_LEVEL
        if self.settled and self._perturbations >= n and not audible:
            if little_gain:
                return Status.SMALL_DECREASE
            vanishing = local.model.least_squares and trials.gains.max() * local.value_unit > value / 2
            return Status.SMALL_OBJECTIVE if vanishing else Status.SMALL_RADIUS
        if radius < (small_step / local.scale).min() / 10 or self._slow.effort >= SLOW_SPAN:
            return Status.NOISE_LEVEL if audible else Status.SLOW_PROGRESS
        return None

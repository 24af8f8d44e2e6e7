"""Adapting the trust radius."""

from dataclasses import dataclass, replace

import numpy as np

from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.yardsticks import PLAUSIBLE
from dfo_dist.problem import Array

TOLERATED_ERROR = 1.5  # of the predicted decrease: the radius grows until the error would be this share
MOST_GROWTH, SHRINK = 20, 0.5
MOST_CAUTION = 30


@dataclass(frozen=True)
class Expectation:
    """What was expected of a point when it was proposed. Results may come late, so each carries its own.

    In the rules `pace` is at most 1, and less for a narrow batch, which is weak evidence.
    """

    base: float  # the incumbent's value
    gain: float
    deviation: float  # of the gain
    length: float
    radius: float
    shortest: float | None = None  # for the leading trial step, the length of the shortest one beside it

    def radius_after_win(self, value: float, pace: float) -> float:
        """The point has become the incumbent."""
        error = abs(1 - (self.base - value) / max(self.gain, 1e-300))
        growth = np.clip(np.sqrt(TOLERATED_ERROR / (error + 1e-9)), 1, MOST_GROWTH)
        return max(growth * self.length, self.radius * SHRINK**pace)

    def caution_after(self, value: float, caution: float) -> float:
        """The model's deviations are only as good as its prior, so they are scaled to the errors that it has made."""
        error = abs(self.base - self.gain - value)
        surprise = np.clip(error / (self.deviation + 1e-300), 1, MOST_CAUTION)
        return float(np.sqrt(caution * surprise)) if np.isfinite(value) else caution

    def radius_after_loss(self, pace: float, gently: bool) -> float:
        """The point was the leading step, and neither it nor any other was better than the incumbent."""
        assert self.shortest is not None
        shrink = SHRINK if gently else np.clip(SHRINK * self.shortest / self.radius, SHRINK**2, SHRINK)
        return self.radius * shrink**pace


@dataclass(frozen=True)
class Stride:
    """What recent steps have taught. With a fit's memory, it is all that one round hands to the next."""

    radius: float
    reach: float  # the length of the last leading step
    caution: float = 1.0
    gain: float = 0.0  # typical
    promised: float = 0.0  # by the last leading step
    grain: float = 0.0  # shorter perturbations have been lost in the rounding of x
    failed: bool = False  # the last leading step, and all beside it

    def after(
        self,
        arrived: list[tuple[float, Expectation | None, bool]],
        local: Local,
        value: float,
        before: Array,
        width: int,
        noisy: bool,
    ) -> "Stride":
        """For each point's value, its expectation and whether it has won. The incumbent was at `before`."""
        radius, caution, failed, n = self.radius, self.caution, False, len(before)
        pace, allowance = np.sqrt(min(1, width / (n + 1))), PLAUSIBLE * local.noise if noisy else 0
        for seen, expected, _ in arrived if not noisy and not local.goal.squares else ():
            if expected is not None and expected.shortest is not None:
                caution = expected.caution_after(seen, caution)
        for seen, expected, won in arrived:
            if won and expected is None:  # a find of somebody else's
                radius = max(radius, float(local.lengths(local.steps(before))) / 4)
            elif won and expected:
                radius, failed = expected.radius_after_win(value - allowance, pace), False
            elif expected and expected.shortest is not None and not seen < expected.base:
                failed |= (lost := value >= expected.base - allowance)
                if lost and not seen < expected.base + allowance:
                    radius = min(radius, expected.radius_after_loss(pace, noisy or np.isnan(seen)))
            if won:
                break
        return replace(self, radius=radius, caution=caution, failed=failed)

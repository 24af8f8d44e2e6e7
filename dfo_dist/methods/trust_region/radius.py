"""Adapting the trust radius."""

from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.trust_region.window import FEW_VARIABLES

GOOD, FAIR = 0.6, 0.1  # shares of the predicted decrease
GOOD_GROWTH, FAIR_GROWTH, MOST_GROWTH = 2.3, 1.3, 20  # of the step that won
TOLERATED_ERROR = 0.1  # a near-exact prediction lets the radius grow until the error would be this share
SHRINK, MOST_SHRINK = 0.5, 0.22
LEAST_CAUTION, MOST_CAUTION, LEARNING = 1, 30, 0.5  # the newest error has this weight, in logarithms
CURSE = 0.8  # beyond a few variables, caution grows as this power of their number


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
        agreement = (self.base - value) / max(self.gain, 1e-300)
        growth = GOOD_GROWTH if agreement > GOOD else FAIR_GROWTH if agreement > FAIR else 1
        growth = max(growth, min(np.sqrt(TOLERATED_ERROR / (abs(1 - agreement) + 1e-9)), MOST_GROWTH))
        return max(growth * self.length, self.radius * SHRINK**pace)

    def caution_after(self, value: float, caution: float, n: int) -> float:
        """The model's deviations are only as good as its prior, so they are scaled to the errors that it has made.

        A step seeks out the directions in which the model is too hopeful, and more variables offer it more of them.
        """
        error = abs(self.base - self.gain - value) * max(1, n / FEW_VARIABLES) ** CURSE
        surprise = np.clip(error / (self.deviation + 1e-300), LEAST_CAUTION, MOST_CAUTION)
        return float(caution ** (1 - LEARNING) * surprise**LEARNING) if np.isfinite(value) else caution

    def radius_after_loss(self, pace: float, gently: bool) -> float:
        """The point was the leading step, and neither it nor any other was better than the incumbent."""
        assert self.shortest is not None
        shrink = SHRINK if gently else np.clip(SHRINK * self.shortest / self.radius, MOST_SHRINK, SHRINK)
        return self.radius * shrink**pace

"""A variable's scale, from what moving it alone does to the outputs. The start's size is only the first guess."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import norm
from scipy.special import expit

from dfo_dist.methods.yardsticks import SIGNIFICANT
from dfo_dist.problem import Array

NARROW, WIDE = 0.05, -0.2  # of a scale: the first two probes; mixed widths reveal curvature at once
AIM = 0.25  # of the outputs' size: what the narrow probe does to them, once a scale that was too wide is mended
FAINT = 1e-2  # of a well-scaled variable's effect
NEAR = 10  # a probe within this factor of the width that it suggests needs no other
RUNG, LEAP = 30.0, 1e3  # the factors between probes that all have the same effect, and that all have none
FARTHEST = 1e13  # the factor by which a guess may be wrong
ALIKE = 0.15  # probes on either side whose effects differ by less than this share have both left a feature behind
BENT = 3  # times a wide probe's slope: a narrow one that is steeper shows that the wide one has left a feature behind
EFFECT_VARIANCE = 0.3  # of the logarithms of well-scaled variables' effects, at the least
OWN_UNITS = 3.0  # the prior log odds that each start shows its variable's size, against one size for all


@dataclass(frozen=True)
class Finding:
    """What one variable's probes say."""

    scale: float
    effect: float  # of a narrow probe at that scale; zero if none was seen
    wanted: tuple[float, ...] = ()  # offsets to probe next, the most useful first
    urgent: bool = False  # the scale is so doubtful that steps would be wasted


@dataclass(frozen=True)
class Axis:
    """The probes of one variable: their offsets from the start, and the outputs' changes, NaN where they failed."""

    offsets: Array
    changes: Array
    guess: float
    widest: float  # that its scale may become
    trusted: bool  # whether the guess says anything of the variable's size

    def effects(self) -> Array:
        return np.array([norm(change, check_finite=False) for change in self.changes])

    def judge(self, size: float, usual: float, noise: float) -> Finding:
        """Against the outputs' `size`, the `usual` effect of a narrow probe, and the noise."""
        widths, effects = np.abs(self.offsets), self.effects()
        opposite = () if len(widths) > 1 else (WIDE * self.guess,)
        if not (works := np.isfinite(effects)).any():
            return Finding(self.guess, 0.0, opposite or (widths.min() / LEAP, -widths.min() / LEAP))
        effects = np.where(effects > SIGNIFICANT * noise, effects, 0 * effects)
        first = effects[:2] * np.minimum(NARROW * self.guess / widths[:2], 1) ** 2  # as if both were narrow
        first[1:] *= widths[1:2] <= max(self.guess / 2, 2 * widths[0])  # a later rung says nothing of the guess
        alike = not opposite and norm(self.changes[1] - self.changes[0], check_finite=False) < ALIKE * effects[0]
        side = np.sign(self.offsets[works][0])
        steep = ~(first <= (size or np.inf))
        if steep.sum() == 1 and not opposite and not alike:  # the other side tells a narrow feature from a cliff
            side = np.sign(self.offsets[:2][~steep][0])
            gentle = np.flatnonzero(works & (self.offsets * side > 0))
            near, far = gentle[widths[gentle].argmin()], gentle[widths[gentle].argmax()]
            if NEAR * widths[near] <= widths[far] and effects[near] / widths[near] <= BENT * effects[far] / widths[far]:
                return Finding(self.guess, effects[far] * NARROW * self.guess / widths[far])
        if alike or steep.any():
            scale, effect, rungs = _bracket(widths[works], effects[works], size or np.inf, NARROW * self.guess, noise)
        elif first.max() <= (0 if self.trusted else FAINT * usual):
            limit = min([NARROW * self.widest, *np.sqrt(widths[~works] * widths[works].max())])
            scale, effect, rungs = _bracket(widths[works], effects[works], max(usual, 10 * noise) / AIM, limit, noise)
            scale = max(scale, self.guess) if effects[works].any() else self.guess
            opposite = ()
        else:
            effect = effects[0] * NARROW * self.guess / widths[0]
            return Finding(self.guess, effect, opposite if effect > AIM * size > 0 else ())
        urgent = bool(rungs) and not 1 / NEAR <= scale / self.guess <= NEAR
        return Finding(scale, effect, (*opposite, *(side * each for each in rungs)), urgent)


def _bracket(
    widths: Array, effects: Array, most: float, widest: float, noise: float
) -> tuple[float, float, list[float]]:
    """The scale at which a narrow probe has well under the `most` effect; that effect; and the widths to try next."""
    order = np.argsort(widths)
    widths, effects = widths[order], np.maximum.accumulate(effects[order])
    # An effect that no longer grows with the width is the whole height of a feature.
    level = (widths[1:] > 1.9 * widths[:-1]) & (effects[1:] < 1.5 * effects[:-1]) & (effects[:-1] > 10 * noise)
    most = min([most, *effects[:-1][level] / 2])
    below = int(np.searchsorted(effects, most, "right"))
    if not below:
        saturated = level[:1].any()
        width = widths[0] / (RUNG if saturated else np.clip(np.sqrt(effects[0] / (AIM * most)), 2, LEAP))
        rungs = width / RUNG ** np.arange(3 if saturated else 1)
        return width / NARROW, AIM * most, rungs[rungs > widest / FARTHEST].tolist()
    known, effect = widths[below - 1], effects[below - 1]
    width = min(known * (AIM * most / effect if effect else LEAP), widest, *np.sqrt(known * widths[below:]))
    rungs = np.unique(np.minimum(width * LEAP ** np.arange(1 if effects.any() else 3), widest))
    rungs = rungs[rungs > (NEAR if effect else 2) * known]
    if widths[0] >= widest / 2 and effects[0]:  # there is no telling yet whether the effect grows with the width
        rungs = widths[:1] / RUNG
    return width / NARROW, effect * width / known, rungs.tolist()


def from_slopes(scale: Array, jacobian: Array, outputs: Array) -> Array:
    """`scale`, narrowed wherever a narrow probe would change the `outputs` by more than their size."""
    effects, size = (
        NARROW * scale * np.array([norm(column, check_finite=False) for column in jacobian.T]),
        norm(outputs),
    )
    return np.where((effects > size) & (size > 0), scale * np.maximum(AIM * size / effects, 1 / FARTHEST), scale)


def shared(scale: Array, effects: Array) -> Array:
    """`scale`, moved toward one size for all as far as the narrow probes' `effects` suggest.

    If the variables share a unit, a start that happens to be small has a small effect. If each has its own unit,
    effects are unrelated to starts. The likelier account is the one that leaves less variance unexplained.
    """
    known = effects > 0
    if known.sum() < 2:
        return scale
    effects, sizes = np.log(effects[known]), np.log(scale[known])
    own, common = (np.log(left.var() + EFFECT_VARIANCE) for left in (effects, effects - sizes))
    return scale * (np.median(scale) / scale) ** expit((known.sum() - 1) / 2 * (own - common) - OWN_UNITS)

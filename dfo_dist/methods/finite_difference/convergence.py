"""Whether a point from which no step is found has converged, judged by central differences of several widths."""

import numpy as np
from numpy.typing import NDArray

from dfo_dist.methods.finite_difference.differences import ABOVE_ROUNDING, EPSILON, Stencil
from dfo_dist.methods.status import Status
from dfo_dist.surrogates import Array

RELATIVE_DECREASE = 1e-10  # of the value, or of the decrease so far if that is less
FINAL_DECREASE = 1e-20  # of the decrease so far, or of 1 if that is less; this ends a descent toward zero
TRUSTED_LEVEL = 1e-5
KINK_ORDERS = 0.6, 1.4  # a second difference grows as width² if smooth, as width at a kink, and not at all in noise


def negligible_decrease(first: float, value: float) -> float:
    """The decrease that is not worth another iteration, in a descent from `first` to `value`."""
    so_far = first - value
    return max(16 * EPSILON * abs(value), RELATIVE_DECREASE * min(abs(value), so_far), FINAL_DECREASE * min(so_far, 1))


def is_stationary(stencil: Stencil, free: NDArray[np.bool_], negligible: float) -> bool:
    """Whether each free variable is at the bottom of a parabola that its own differences resolve, or has no effect."""
    slopes, curvatures = stencil.gradient[free], stencil.curvatures[free]
    shifts = np.abs(slopes / curvatures)
    # At a kink or in noise the parabola is an artefact: its bottom is a good part of a width away, and the narrower
    # the width, the shallower it seems.
    negligible *= min(1, stencil.level / TRUSTED_LEVEL)
    at_bottom = (curvatures > 0) & (shifts * np.abs(slopes) <= negligible) & (shifts <= 0.1 * stencil.widths[free])
    settled = (at_bottom | ((slopes == 0) & (curvatures == 0))).all()
    return bool(settled) and not stencil.blocked and not stencil.centre.noise


def judge(stencils: list[Stencil]) -> tuple[Status, float]:
    """Why stencils of many widths around much the same point all led to no decrease, and the roughness they show."""
    if 2 * sum(stencil.blocked for stencil in stencils) > len(stencils):
        return (Status.SLOW_PROGRESS, 0.0)
    if stencils[-1].centre.noise:
        return (Status.NOISE_LEVEL, 0.0)
    widths, curvatures = np.array([(stencil.widths, stencil.curvatures) for stencil in stencils]).transpose(1, 2, 0)
    roughness = []
    for own_widths, own_curvatures in zip(widths, curvatures, strict=True):
        distinct, where = np.unique(own_widths, return_index=True)
        if _has_kink(distinct, own_curvatures[where]):
            return (Status.SLOW_PROGRESS, 0.0)
        if len(distinct) > 1:  # what the narrowest second difference has beyond the next one's curvature
            roughness.append(abs(np.diff(own_curvatures[where[:2]])[0]) * distinct[0] ** 2 / np.sqrt(6))
    noise = float(np.median(roughness)) if roughness else 0.0
    rough = noise > ABOVE_ROUNDING * EPSILON * max(abs(stencils[-1].centre.value), EPSILON)
    return (Status.NOISE_LEVEL, noise) if rough else (Status.SMALL_RADIUS, 0.0)


def _has_kink(widths: Array, curvatures: Array) -> bool:
    """Whether the second difference is proportional to the width, over two successive steps in width."""
    orders = 2 + np.diff(np.log(curvatures)) / np.diff(np.log(widths))
    linear = (KINK_ORDERS[0] < orders) & (orders < KINK_ORDERS[1])
    return bool((linear[1:] & linear[:-1]).any())

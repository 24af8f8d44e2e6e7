"""What a violation costs: each limit's unit, the penalty, and how far inside the limits the merit aims."""

from dataclasses import replace

import numpy as np

from dfo_dist.methods.stopping import EPSILON
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.program import Program
from dfo_dist.methods.yardsticks import PLAUSIBLE, SIGNIFICANT
from dfo_dist.problem import Array
from dfo_dist.problem.limits import Limited
from dfo_dist.problem.samples import Samples

FIRST_PENALTY = 3  # times the value's change beside that of its terms
SAFETY, RAISE, RAISES = 2, 4, 4  # the penalty over the multipliers' sum; the factor by which it rises, and how often
FAR = 3  # scales: the reach within which a penalty must make the model's violation fall
IDLE = 1e-2  # an objective whose slope is this share of the violation's cost no longer matters
INSET = 0.05  # of the gain that is not worth a round: what aiming inside the limits may cost


def first_prices(samples: Samples) -> Limited:
    """From the changes over the first evaluations."""
    goal, space = samples.goal, samples.space
    assert isinstance(goal, Limited)
    rows = np.flatnonzero(np.isfinite(samples.values))[: 2 * space.n + 2]
    changes = (terms := Limited.of(goal.objective).terms(np.array([samples.raw[row] for row in rows]))) - terms[0]
    own, limited = np.hsplit(changes, [changes.shape[1] - goal.units.size])
    length = _typical(np.linalg.norm((samples.x[rows] - samples.x[rows[0]]) / space.scale, axis=1), 1.0)
    size = _typical(np.abs(own).max(axis=1) if goal.rows.peak.any() else np.linalg.norm(own, axis=1), 1.0)
    spans = np.array(
        [
            _typical(each, length * (abs(first) or 1))
            for each, first in zip(limited.T, terms[0, own.shape[1] :], strict=True)
        ]
    )
    penalty = FIRST_PENALTY * _typical(samples.objectives[rows] - samples.objectives[rows[0]], size) / size
    return replace(Limited.of(goal.objective, size / spans, spans / length), penalty=penalty)


def repriced(goal: Limited, local: Local, negligible: float, pace: float, random: bool) -> Limited:
    """The penalty must exceed the multipliers' sum, or the merit's minimum would not be feasible."""
    limits, n = ~goal.rows.peak, len(local.x)
    penalty, multipliers = goal.penalty, goal.multipliers
    for attempt in range(RAISES * bool(limits.size)):
        trial = replace(local.limited, penalty=penalty, multipliers=multipliers)
        program = local.program(trial)
        if (solution := program.within(FAR, np.eye(n), np.zeros(n))) is None:
            break
        multipliers, bare = (
            solution.shares * trial.prices,
            replace(program, values=program.values - trial.prices * trial.insets),
        )
        left, share = bare.violation(solution.move), solution.shares[limits].sum()
        ample = share < 0.99  # then what is left is only rounding error, which a higher penalty would make worse
        if (
            ample
            or left <= max(bare.violation(np.zeros(n)) / 2, negligible / local.value_unit)
            or is_idle(program, left)
        ):
            least = 1 if attempt or local.space.discrete.any() or not share else 0.5**pace
            factor = np.clip(SAFETY * share, least, 1 + ample)
            penalty *= 1 if least < 1 and 0.7 < SAFETY * share < 1.3 else factor
            break
        penalty *= RAISE
    noise = local.row_noise() * local.value_unit
    insets = INSET * negligible / penalty + 8 * EPSILON * np.abs(goal.rows.offsets) + PLAUSIBLE * noise * random
    insets = np.where(goal.rows.equal | goal.rows.peak, 0, insets)
    tolerances, places = goal.tolerances.copy(), goal.rows.columns[goal.rows.equal] - (local.outputs - goal.units.size)
    tolerances[places] = np.maximum(tolerances[places], SIGNIFICANT * noise[goal.rows.equal] / goal.units[places])
    steady = np.allclose(insets, goal.insets, 0.5, 0) and np.allclose(tolerances, goal.tolerances, 0.2, 0)
    if steady and penalty == goal.penalty:  # or every sample would be ranked again after every fit
        return replace(goal, multipliers=multipliers)
    return replace(goal, penalty=penalty, multipliers=multipliers, insets=insets, tolerances=tolerances)


def is_idle(program: Program, violation: float) -> bool:
    """Whether a violation that costs this much outweighs all that the objective could gain."""
    slope = np.linalg.norm(program.gradient) + np.linalg.norm(program.slopes[program.peak], axis=1).max(initial=0)
    return bool(violation > 0 and slope <= IDLE * violation)


def _typical(changes: Array, otherwise: float) -> float:
    sizes = np.abs(changes[changes != 0])
    return float(np.median(sizes)) if sizes.size else otherwise

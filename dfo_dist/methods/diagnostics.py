"""What the evaluations say about the variables: which have no effect."""

import numpy as np

from dfo_dist.methods.base import Answer
from dfo_dist.problem.samples import Samples
from dfo_dist.problem.space import Space

EARLY_GRADIENTS = 8  # variables are changed one at a time only within the first few gradients' worth of samples
NOTABLE_EFFECT = 1e-2  # of the strongest variable's: a model's error does not reach this
NOTABLE_MOVE = 1e-3  # of a variable's scale: a smaller move may vanish in rounding


def ignored_variables(space: Space, samples: Samples) -> list[int]:
    """Variables that were moved alone from the start, and never changed the output by one bit."""
    origin = [row for row in samples.rows_at(space.start) if np.isfinite(samples.values[row])]
    if not origin:
        return []
    early = slice(EARLY_GRADIENTS * (space.n + 1))
    moves = samples.x[early] - space.start
    reference = samples.raw[origin[0]]
    tried, mattered = set(), set()
    for row in np.flatnonzero(((moves != 0).sum(axis=1) == 1) & np.isfinite(samples.values[early])):
        variable = int(np.argmax(moves[row] != 0))
        if not np.array_equal(samples.raw[row], reference, equal_nan=True):
            mattered.add(variable)
        elif abs(moves[row, variable]) >= NOTABLE_MOVE * max(space.scale[variable], min(1, space.width[variable] / 2)):
            tried.add(variable)
    return [int(space.free[variable]) for variable in sorted(tried - mattered)]


def still_ignored(space: Space, ignored: list[int], answer: Answer) -> list[int]:
    """Leave out variables that matter at the answer, such as the rate of a term whose amplitude started at zero."""
    matters = np.zeros(space.n, dtype=bool) if answer.influential is None else answer.influential
    if answer.jacobian is not None:
        effects = np.linalg.norm(answer.jacobian, axis=0) * (space.scale if answer.scale is None else answer.scale)
        matters = effects > NOTABLE_EFFECT * effects.max()
    return [variable for variable in ignored if variable not in space.free[matters]]

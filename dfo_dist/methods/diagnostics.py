"""What the evaluations say about the variables: which have no effect, and how well a fit determines each."""

from typing import Any

import numpy as np

from dfo_dist.methods.base import Answer
from dfo_dist.methods.samples import Samples
from dfo_dist.methods.space import Space

EARLY_GRADIENTS = 8  # variables are changed one at a time only within the first few gradients' worth of samples
RANK_TOLERANCE = 1e-6  # a surrogate's Jacobian is no more accurate than this, relative to its columns
NULL_SHARE = 1e-2  # a variable with this much weight in the Jacobian's null space is undetermined
NOTABLE_EFFECT = 1e-2  # of the strongest variable's: a model's error does not reach this
NOTABLE_MOVE = 1e-3  # of a variable's scale: a smaller move may vanish in rounding


def ignored_variables(space: Space, samples: Samples) -> list[int]:
    """Variables that were moved alone from the start, and never changed the output by one bit."""
    origin = [row for row in samples.rows_at(space.start) if np.isfinite(samples.values[row])]
    if not origin:
        return []
    early = slice(EARLY_GRADIENTS * (space.n + 1))
    moves = samples.x[early] - space.start
    reference = samples.outputs(origin[:1])
    tried, mattered = set(), set()
    for row in np.flatnonzero(((moves != 0).sum(axis=1) == 1) & np.isfinite(samples.values[early])):
        variable = int(np.argmax(moves[row] != 0))
        if not np.array_equal(samples.outputs([int(row)]), reference):
            mattered.add(variable)
        elif abs(moves[row, variable]) >= NOTABLE_MOVE * max(space.scale[variable], min(1, space.width[variable] / 2)):
            tried.add(variable)
    return [int(space.free[variable]) for variable in sorted(tried - mattered)]


def still_ignored(space: Space, ignored: list[int], answer: Answer) -> list[int]:
    """Leave out variables that matter at the answer, such as the rate of a term whose amplitude started at zero."""
    matters = np.zeros(space.n, dtype=bool) if answer.influential is None else answer.influential
    if answer.jacobian is not None:
        effects = np.linalg.norm(answer.jacobian, axis=0) * space.scale
        matters = effects > NOTABLE_EFFECT * effects.max()
    return [variable for variable in ignored if variable not in space.free[matters]]


def uncertainty(space: Space, answer: Answer) -> dict[str, Any]:
    """The Jacobian, and the covariance s²(JᵀJ)⁻¹ with s² = RSS / (m - rank), over all the user's variables.

    A fixed variable has no error. One that the data cannot determine has an infinite error.
    """
    m, n = answer.outputs.size, space.x0.size
    jacobian, covariance = np.zeros((m, n)), np.zeros((n, n))
    if space.n and answer.jacobian is None:
        jacobian[:, space.free] = np.nan
        return {"jac": jacobian, "covariance": None, "x_errors": None, "undetermined": []}
    undetermined = space.free[:0]
    if answer.jacobian is not None:
        jacobian[:, space.free] = answer.jacobian
        norms = np.linalg.norm(answer.jacobian, axis=0)
        effects = norms * np.maximum(space.scale, np.abs(answer.x))
        units = np.divide(1, norms, out=np.zeros(space.n), where=effects > RANK_TOLERANCE**1.5 * effects.max())
        _, singular, basis = np.linalg.svd(np.linalg.qr(answer.jacobian * units, mode="r"))
        rank = int((singular > RANK_TOLERANCE).sum())
        root = units[:, None] * basis[:rank].T / singular[:rank]
        covariance[np.ix_(space.free, space.free)] = root @ root.T * (answer.value / (m - rank) if m > rank else np.nan)
        undetermined = space.free[np.linalg.norm(basis[rank:], axis=0) > NULL_SHARE]
        covariance[undetermined] = covariance[:, undetermined] = np.nan
        covariance[undetermined, undetermined] = np.inf
    errors = np.sqrt(np.diag(covariance))
    return {"jac": jacobian, "covariance": covariance, "x_errors": errors, "undetermined": undetermined.tolist()}

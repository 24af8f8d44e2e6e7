"""How well a fit determines each variable."""

from typing import Any

import numpy as np
from scipy.linalg import eigh

from dfo_dist.methods.base import Answer
from dfo_dist.problem import Array, Mask
from dfo_dist.problem.space import Space

RANK_TOLERANCE = 1e-6  # no Jacobian from differences is more accurate than this, relative to its columns
RESOLVED = 3  # a direction is determined if the Jacobian along it is this many times its own doubt
RESOLVED_LOOSE = 30  # likewise, if its standard error would exceed the scales, as that of a false slope does
DOMINANT = 10  # a variable is undetermined if the other directions would multiply its variance by this, at the least
ON_BOUND = 1e-8  # of a variable's scale


def uncertainty(space: Space, answer: Answer, converged: bool) -> dict[str, Any]:
    """The Jacobian, and the covariance s²(JᵀJ)⁻¹ with s² = RSS / (m - rank), over all the user's variables.

    A fixed variable has no error, and one that the data cannot determine an infinite one. NaN stands for unknown. So
    is the error of a variable on a bound, which is held there for the errors of the others.
    """
    m, n = answer.outputs.size, space.x0.size
    jacobian, covariance = np.zeros((m, n)), np.zeros((n, n))
    if space.n and (answer.jacobian is None or not np.isfinite(answer.jacobian).all()):
        jacobian[:, space.free] = np.nan
        return {"jac": jacobian, "covariance": None, "x_errors": None, "undetermined": []}
    undetermined = unknown = space.free[:0]
    if answer.jacobian is not None:
        scale = space.scale if answer.scale is None else answer.scale
        doubt = np.zeros((space.n, space.n)) if answer.jacobian_doubt is None else answer.jacobian_doubt
        norms = np.linalg.norm(answer.jacobian, axis=0)
        blurred = ~(RESOLVED**2 * doubt.diagonal() <= norms**2) & (not converged)
        jacobian[:, space.free] = np.where(blurred, np.nan, answer.jacobian)
        inside = np.minimum(answer.x - space.lower, space.upper - answer.x) > ON_BOUND * scale
        unknown, moving = space.free[~inside], space.free[inside]
        if inside.any():
            # A column that is nothing beside the others is rounding error, however it is scaled.
            least = RANK_TOLERANCE**0.5 * (norms * scale).max() / scale
            units = 1 / (np.maximum(norms, least)[inside] + 1e-150)
            scaled_doubt = np.nan_to_num(
                doubt[np.ix_(inside, inside)] * np.outer(units, units), nan=0, posinf=0, neginf=0
            )
            deviations = np.sqrt(answer.value / m) * units / scale[inside]
            inverse, rank, lost = _invert(answer.jacobian[:, inside] * units, scaled_doubt, deviations)
            variance = answer.value / (m - rank) if m > rank else np.nan
            covariance[np.ix_(moving, moving)] = variance * inverse * np.outer(units, units)
            unknown, undetermined = np.r_[unknown, moving[lost]], moving[lost & converged]
        covariance[unknown] = covariance[:, unknown] = np.nan
        covariance[undetermined, undetermined] = np.inf
    slopes = np.ones(n)
    slopes[space.free] = space.slopes(space.point(answer.x))
    jacobian, covariance = jacobian / slopes, covariance * np.outer(slopes, slopes)
    errors = np.sqrt(np.diag(covariance))
    return {"jac": jacobian, "covariance": covariance, "x_errors": errors, "undetermined": undetermined.tolist()}


def _invert(jacobian: Array, doubt: Array, deviations: Array) -> tuple[Array, int, Mask]:
    """(JᵀJ)⁻¹ on the directions that stand out from J's doubt; their number; and who depends on the others.

    `deviations` are the variables' standard errors, in scales, for columns of unit length that are independent.
    """
    spreads, axes = eigh(doubt)
    whiten = axes / np.sqrt(np.abs(spreads) + (RANK_TOLERANCE / RESOLVED) ** 2)
    _, found, basis = np.linalg.svd(np.linalg.qr(jacobian, mode="r") @ whiten)
    singular, directions = np.pad(found, (0, len(basis) - len(found))), whiten @ basis.T
    loose = np.abs(directions * deviations[:, None]).max(axis=0) > singular
    known = singular > np.where(loose, RESOLVED_LOOSE, RESOLVED)
    root = directions[:, known] / singular[known]
    lost = (directions[:, ~known] ** 2).sum(axis=1) > DOMINANT * (root**2).sum(axis=1)
    return root @ root.T, int(known.sum()), lost

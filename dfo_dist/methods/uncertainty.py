"""An answer's outputs, and how well a fit determines them and the variables."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import eigh

from dfo_dist.methods.base import Answer
from dfo_dist.methods.trust_region.program import null_space
from dfo_dist.problem import Array, Mask
from dfo_dist.problem.goal import Fit
from dfo_dist.problem.limits import Limited
from dfo_dist.problem.samples import Samples
from dfo_dist.problem.series import Outputs
from dfo_dist.problem.space import Space

RANK_TOLERANCE = 1e-6  # no Jacobian from differences is more accurate than this, relative to its columns
RESOLVED = 3  # a direction is determined if the Jacobian along it is this many times its own doubt
RESOLVED_LOOSE = 30  # likewise, if its standard error would exceed the scales, as that of a false slope does
DOMINANT = 10  # a quantity is undetermined if the other directions would multiply its variance by this, at the least
ON_BOUND = 1e-8  # of a variable's scale


def describe(samples: Samples, answer: Answer, converged: bool) -> dict[str, Any]:
    """The result's outputs; and for a fit its cost, Jacobian and errors, all in the user's units.

    A fixed variable has no error, and what the data cannot determine an infinite one. NaN stands for unknown. So is
    the error of a variable on a bound, which is held there for the other errors.
    """
    space, goal, named, whole = samples.space, samples.goal.plain, samples.goal.outputs, answer
    raw = np.empty(0) if named is None else _raw(samples, named, answer)
    fields: dict[str, Any] = {"outputs": {} if named is None else named.named(raw), "output_errors": None}
    if not isinstance(goal, Fit):
        return fields
    own = samples.goal.own
    answer = replace(
        answer, outputs=own(answer.outputs), jacobian=None if answer.jacobian is None else own(answer.jacobian.T).T
    )
    by_coordinates = space.slopes(samples.point(answer.x))
    fields |= {"cost": goal.report(answer.value), "covariance": None, "x_errors": None, "undetermined": []}
    jacobian = np.full((answer.outputs.size, space.n), np.nan) if answer.jacobian is None else answer.jacobian
    doubt = np.zeros((space.n, space.n)) if answer.jacobian_doubt is None else answer.jacobian_doubt
    blurred = ~(RESOLVED**2 * doubt.diagonal() <= np.linalg.norm(jacobian, axis=0) ** 2) & (not converged)
    weighted = np.sqrt(goal.leverage(answer.outputs))[:, None] * jacobian  # as SciPy's is, under a loss
    fields["jac"] = np.zeros((answer.outputs.size, space.x0.size))
    fields["jac"][:, space.free] = np.where(blurred, np.nan, weighted / by_coordinates[space.free].diagonal())
    if not np.isfinite(jacobian).all() or np.isnan(answer.value):
        return fields

    posterior = _Posterior.of(space, goal, answer, weighted, doubt)
    root, lost = by_coordinates @ posterior.root, posterior.loses(by_coordinates)
    unknown = lost | by_coordinates[:, posterior.held | (blurred & (goal.prior is not None))].any(axis=1)
    covariance, undetermined = root @ root.T, np.flatnonzero(lost & converged)
    covariance[unknown] = covariance[:, unknown] = np.nan
    covariance[~by_coordinates.any(axis=1)] = covariance[:, ~by_coordinates.any(axis=1)] = 0
    covariance[undetermined, undetermined] = np.inf
    fields |= {"covariance": covariance, "x_errors": np.sqrt(covariance.diagonal())}
    fields |= {"undetermined": undetermined.tolist(), "output_errors": {}}
    if named is not None:
        slopes = np.full((named.size, space.n), np.nan)
        if isinstance(samples.goal, Limited) and whole.jacobian is not None:
            slopes[named.limited] = whole.jacobian[len(jacobian) :] / samples.goal.units[:, None]
        slopes[named.used] = named.slopes(raw)[:, None] * jacobian
        slopes[named.unused] = np.nan if answer.forecasts is None else answer.forecasts[1]
        errors = np.linalg.norm(slopes @ posterior.root, axis=1) + 0 * raw
        errors[posterior.loses(slopes)] = np.inf if converged else np.nan
        fields["output_errors"] = named.named(errors + np.nan if blurred.any() else errors)
    return fields


def _raw(samples: Samples, named: Outputs, answer: Answer) -> Array:
    """What the simulator said at x; under random noise, the estimates."""
    if samples.best is None:
        return np.full(named.size, np.nan)
    raw = samples.said_at(answer.x)
    if not np.array_equal((goal := samples.goal).terms(raw), answer.outputs):
        if isinstance(goal, Limited):
            raw[named.limited] = answer.outputs[named.used.size :] / goal.units
        raw[named.used] = named.raw(goal.own(answer.outputs))[named.used]
    if answer.forecasts is not None:
        raw[named.unused] = answer.forecasts[0]
    return raw


@dataclass(frozen=True)
class _Posterior:
    """The covariance of the coordinates, s²(JᵀJ + the prior's precision)⁻¹, on the directions that it determines."""

    root: Array
    unit_root: Array  # for s = 1
    others: Array  # the remaining directions, at the least deviations that they can have
    held: Mask

    @classmethod
    def of(cls, space: Space, goal: Fit, answer: Answer, jacobian: Array, doubt: Array) -> "_Posterior":
        scale = space.scale if answer.scale is None else answer.scale
        inside = np.minimum(answer.x - space.lower, space.upper - answer.x) > ON_BOUND * scale
        inside &= ~space.discrete
        if not inside.any():
            return cls(none := np.zeros((space.n, 0)), none, none, ~inside)
        if goal.prior is not None:  # it determines its variables, however doubtful their slopes
            loose = 1.0 - (rows := goal.prior.root[space.free]).any(axis=1)
            jacobian, doubt = np.vstack([jacobian, rows.T]), doubt * np.outer(loose, loose)
        # A column that is nothing beside the others is rounding error, however it is scaled.
        norms = np.linalg.norm(jacobian, axis=0)
        units = 1 / (np.maximum(norms, RANK_TOLERANCE**0.5 * (norms * scale).max() / scale)[inside] + 1e-150)
        doubt = np.nan_to_num(doubt[np.ix_(inside, inside)] * np.outer(units, units), nan=0, posinf=0, neginf=0)
        deviations = np.sqrt(goal.variance(answer.outputs, answer.value, 0)) * units / scale[inside]
        place = np.eye(space.n)[:, inside] * units
        if answer.normals is not None and len(answer.normals):  # errors lie along the limits that hold x
            basis = null_space(answer.normals @ place)
            place, doubt, deviations = (
                place @ basis,
                basis.T @ doubt @ basis,
                np.linalg.norm(deviations * basis.T, axis=1),
            )
        if not place.size:
            return cls(place, place, place, np.ones(space.n, bool))
        root, others = (place @ each for each in _invert(jacobian @ place, doubt, deviations))
        spare = goal.prior is not None or answer.outputs.size > root.shape[1]
        variance = goal.variance(answer.outputs, answer.value, root.shape[1]) if spare else np.nan
        return cls(np.sqrt(variance) * root, root, others, ~inside)

    def loses(self, slopes: Array) -> Mask:
        """Which of the quantities with these slopes depend on the other directions."""
        return ((slopes @ self.others) ** 2).sum(axis=1) > DOMINANT * ((slopes @ self.unit_root) ** 2).sum(axis=1)


def _invert(jacobian: Array, doubt: Array, deviations: Array) -> tuple[Array, Array]:
    """A root of (JᵀJ)⁻¹ on the directions that stand out from J's doubt; and the other directions.

    `deviations` are the variables' standard errors, in scales, for columns of unit length that are independent.
    """
    spreads, axes = eigh(doubt)
    whiten = axes / np.sqrt(np.abs(spreads) + (RANK_TOLERANCE / RESOLVED) ** 2)
    _, found, basis = np.linalg.svd(np.linalg.qr(jacobian, mode="r") @ whiten)
    singular, directions = np.pad(found, (0, len(basis) - len(found))), whiten @ basis.T
    loose = np.abs(directions * deviations[:, None]).max(axis=0) > singular
    known = singular > np.where(loose, RESOLVED_LOOSE, RESOLVED)
    return directions[:, known] / singular[known], directions[:, ~known]

"""What a model says is left to gain, whatever the trust radius, and with its own doubt counted in."""

from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.desk import beside_model
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.program import null_space
from dfo_dist.methods.trust_region.window import USUAL_POINTS, quadratic_unknowns
from dfo_dist.methods.yardsticks import HORIZON, RECENT, SIGNIFICANT
from dfo_dist.problem import Array, Mask
from dfo_dist.problem.arrays import finite, host
from dfo_dist.problem.limits import Limited
from dfo_dist.problem.samples import Samples

HELD = 10  # likewise, for a bound to be taken to hold its variable: no later step would test that
BLUR = 0.1  # the relative doubt with which a fit's Jacobian gives true standard errors
MISSED = 0.3  # a model may miss this share of the points by this share of their change
KINK_SPAN, KINK_RATIO = 100, 3  # between the predicted rises of near and far points, and between their errors
TELLING = 2, 50  # deviations of the noise: the rises that show the curvature about a noisy minimum
REDUNDANCY, SPARE = 1.5, 4  # such points for each coefficient of a quadratic, and beyond those


@dataclass(frozen=True)
class Outlook:
    gain: float  # the expected decrease to the minimum
    step: Array  # Newton's, in scales
    step_doubt: Array
    sharp: bool  # a fit's Jacobian is known well enough for its standard errors
    credible: bool  # the model follows the evaluations nearby, and has not explained them away
    gradient: Array  # by scales, in the user's units
    hessian: Array
    free: Mask  # the variables that no bound holds

    @staticmethod
    @beside_model
    def of(local: Local, negligible: float) -> "Outlook":
        """Along each axis of the Hessian, a slope g with variance v promises (g² + v) / 2λ, up to the horizon."""
        here, region, n = local.model.origin, local.region, len(local.x)
        gradient, gauss_newton, hessian = (
            host(here.gradient[0]),
            host(here.gauss_newton[0]),
            finite(host(here.hessian[0])),
        )
        blur, doubt = local.slope_doubt(), local.slope_doubt(local.goal.pull(local.summary.centre))
        if isinstance(local.goal, Limited):
            basis, sure_gain, sure_step = _along_limits(local, doubt)
            free, pull = (region.lower < region.upper) & ~local.space.discrete, 0 * gradient
        else:
            push = gradient / (np.sqrt(np.abs(doubt.diagonal())) + 1e-300)
            outward = ((region.lower >= 0) & (push > 0)) | ((region.upper <= 0) & (push < 0))
            free = ~(outward & (np.abs(push) >= HELD)) & (region.lower < region.upper)
            gradient = pull = np.where(outward & free, 0, gradient)  # nothing is gained that way, but the doubt counts
            basis, sure_gain, sure_step = np.eye(n)[:, free], 0.0, np.zeros(n)

        curvatures, inner = np.linalg.eigh(basis.T @ hessian @ basis)
        axes, curvatures = basis @ inner, np.abs(curvatures)
        slopes, variances = pull @ axes, _along(axes, doubt)
        squares = slopes**2 + variances
        horizons = HORIZON * np.maximum(1, slopes**2 / (SIGNIFICANT**2 * variances + 1e-300))
        stiffness = curvatures + np.sqrt(squares) / (2 * horizons) + 1e-300
        effects = np.sqrt(squares) * horizons + curvatures * HORIZON**2 / 2
        heard = effects * local.value_unit > local.shown_noise
        gain = float((squares / (2 * stiffness))[heard].sum() + sure_gain) * local.value_unit

        # Where the residuals hardly move at all, it is enough to know that.
        least = 2 * max(negligible, local.shown_noise) / local.value_unit / (BLUR * HORIZON) ** 2
        sharp = (
            not local.goal.squares or (2 * _along(axes, blur) <= BLUR**2 * (_along(axes, gauss_newton) + least)).all()
        )
        return Outlook(
            gain if np.isfinite(gain) else np.inf,
            sure_step - axes @ (slopes / stiffness * heard),
            np.sqrt(axes**2 @ (variances / stiffness**2 * (effects * local.value_unit > negligible))),
            bool(sharp),
            _follows(local, negligible),
            gradient * local.value_unit,
            hessian * local.value_unit,
            free,
        )

    def kinked(self, local: Local, samples: Samples, value: float) -> bool:
        """Whether the objective rises less and less, against this parabola, at greater distances, as a cone does."""
        steps, rises = local.steps(samples.x[-RECENT:]), samples.values[-RECENT:] - value
        expected = steps @ self.gradient + np.abs(((steps @ self.hessian) * steps).sum(axis=1)) / 2
        usable = (expected > 0) & (rises > 5 * local.shown_noise) & (np.abs(steps).max(axis=1) <= HORIZON)
        order, count = np.argsort(expected[usable]), 2 * len(local.x) + 2
        expected, ratios = expected[usable][order], (rises[usable] / expected[usable])[order]
        far = ratios[expected > KINK_SPAN * np.median(expected[:count])][:count] if len(ratios) else ratios
        return len(far) > 2 and bool(np.median(ratios[:count]) > KINK_RATIO * np.median(far))


@beside_model
def surrounded(local: Local) -> bool:
    """Whether enough points lie just above a scalar's noise to vouch for its curvature in every direction.

    A model with fewer takes a flat direction for a steep one, looks only a short way along it, and is sure of itself.
    """
    squares = local.model.fit.data.squares
    low, high = np.square(TELLING) * local.shown_output_noise
    wanted = min(REDUNDANCY * quadratic_unknowns(len(local.x)) + SPARE, max(len(squares), USUAL_POINTS) / 2)
    return bool(((low < squares) & (squares < high)).sum() >= wanted)


def _along_limits(local: Local, doubt: Array) -> tuple[Array, float, Array]:
    """The directions that no limit firmly holds; and the gain and the step of the quadratic program."""
    program, n = local.program(local.limited), len(local.x)
    if (solution := program.within(HORIZON, np.eye(n), np.zeros(n))) is None:
        return np.eye(n), np.inf, np.zeros(n)
    multipliers, normals = np.r_[solution.shares, solution.held], program.normals
    normals, multipliers = normals[multipliers > 0], multipliers[multipliers > 0]
    peak = np.r_[program.peak, np.zeros(len(solution.held), bool)][np.r_[solution.shares, solution.held] > 0]
    if peak.any():  # only differences between the largest terms hold a step
        normals[peak] -= normals[peak][np.argmax(multipliers[peak])]
    lengths = np.linalg.norm(normals, axis=1)
    firm = multipliers * lengths**2 > HELD * np.sqrt(_along(normals.T, doubt))
    firm |= np.r_[local.limited.rows.equal, np.zeros(len(solution.held), bool)][
        np.r_[solution.shares, solution.held] > 0
    ]
    basis = null_space(np.vstack([normals[firm], np.eye(n)[program.lower >= program.upper]]))
    return basis, max(-solution.change, 0), solution.move


def _follows(local: Local, negligible: float) -> bool:
    """Whether most of the changes within the horizon that stand out from the noise are in the model."""
    fit = local.model.fit
    faint = negligible / local.value_unit if local.goal.squares else (negligible / local.value_unit) ** 2
    audible = fit.data.squares > 25 * local.shown_output_noise + faint
    near = audible & (np.abs(fit.data.points).max(axis=1) <= HORIZON)
    near = near if near.any() else audible  # or scales that are far too small would make any place a minimum
    return not near.any() or bool(np.mean(fit.misses()[near] > MISSED**2 * fit.data.squares[near]) <= MISSED)


def _along(axes: Array, matrix: Array) -> Array:
    return np.abs((axes * (matrix @ axes)).sum(axis=0))

"""Trial steps: minimise the model, plus a charge for its uncertainty, within a ball and the bounds."""

from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.failures import Wall
from dfo_dist.problem import Array, Indices, Mask
from dfo_dist.problem.linear import Polytope
from dfo_dist.surrogates.algebra import ball_shift
from dfo_dist.surrogates.taylor import TaylorModel

# Each iteration tries these Levenberg-Marquardt dampings, with these step lengths, and keeps the best.
DAMPINGS = np.array([0, 0, 0.5, 3, 20, 200, 3000])
LENGTHS = np.array([1, 0.4, 1, 1, 1, 1, 1])[:, None]
COVARIANCE_ITERATIONS = (0, 1, 3, 6, 10, 15)  # the dearest derivative, and only a preconditioner, so seldom renewed
MOST_DAMPING = 1e8
ITERATIONS, TOLERANCE = 20, 1e-2  # with many variables there are fewer iterations, as each is dear


@dataclass(frozen=True)
class Region:
    """Where steps may go, as displacements from the incumbent."""

    lower: Array
    upper: Array
    wall: Wall | None
    polytope: Polytope


@dataclass(frozen=True)
class Trials:
    """One row, or entry, for each radius."""

    steps: Array
    gains: Array  # the predicted decreases
    hessians: Array

    def take(self, rows: list[int]) -> "Trials":
        return Trials(self.steps[rows], self.gains[rows], self.hessians[rows])

    def then(self, later: "Trials") -> "Trials":
        return Trials(*map(np.concatenate, zip(vars(self).values(), vars(later).values(), strict=True)))


def charge(squares: bool, variances: Array, cautions: Array, typical_gain: float) -> Array:
    """For doubt: (caution·σ)² for least squares, which at a caution of 1 gives the expected sum of squares.

    For a scalar it is caution·σ, rounded off below a tenth of `typical_gain`.
    """
    blunt = typical_gain / 10 + 1e-150
    return cautions**2 * variances if squares else cautions * variances / (np.sqrt(variances + blunt**2) + blunt)


def charge_rate(squares: bool, variances: Array, cautions: Array, typical_gain: float) -> Array:
    """Its derivative by the variance."""
    return cautions**2 if squares else cautions / (2 * np.sqrt(variances + (typical_gain / 10 + 1e-150) ** 2))


class Subproblems:
    """One subproblem for each pair of a radius and a caution, all solved together by a projected Newton method."""

    def __init__(self, model: TaylorModel, region: Region, radii: Array, cautions: Array, typical_gain: float) -> None:
        self._model, self._region, self._radii, self._cautions = model, region, radii, cautions
        self._gain = typical_gain
        count, n = len(radii), len(region.lower)
        self._steps, self._merits = np.zeros((count, n)), np.zeros(count)
        self._changes, self._variances, self._damping = np.zeros(count), np.zeros(count), np.ones(count)
        self._hessians, self._covariances = np.zeros((count, n, n)), np.zeros((count, n, n))

    def solve(self) -> Trials:
        active, n = np.arange(len(self._radii)), len(self._region.lower)
        for iteration in range(int(np.clip(ITERATIONS * np.sqrt(25 / n), 4, ITERATIONS))):
            gradient, hessian = self._expand(active, iteration)
            active = active[self._advance(active, self._candidates(active, gradient, hessian))]
            if not active.size:
                break
        return Trials(self._steps, -self._changes, self._hessians)

    def _expand(self, active: Indices, iteration: int) -> tuple[Array, Array]:
        """The merit's gradient and Hessian. Least squares alternates Gauss-Newton and Newton: either may be better."""
        model, steps, cautions = self._model, self._steps[active], self._cautions[active]
        local = model.derivatives(steps[:1] if iteration == 0 else steps, iteration in COVARIANCE_ITERATIONS)
        self._hessians[active] = local.gauss_newton + local.curvature
        if local.slope_covariance.size:
            self._covariances[active] = local.slope_covariance
        rate = charge_rate(model.goal.squares, self._variances[active], cautions, self._gain)
        gradient = local.gradient + rate[:, None] * local.variance_gradient
        hessian = local.gauss_newton + 2 * rate[:, None, None] * self._covariances[active]
        if iteration % 2 or not model.goal.squares:
            hessian += local.curvature
        if (wall := self._region.wall) is not None:
            depth = wall.depth(steps)
            gradient += 2 * self._gain * depth[:, None] * wall.normal
            hessian += 2 * self._gain * (depth > 0)[:, None, None] * np.outer(wall.normal, wall.normal)
        return np.nan_to_num(gradient, posinf=0, neginf=0), np.nan_to_num(hessian, posinf=0, neginf=0)

    def _candidates(self, active: Indices, gradient: Array, hessian: Array) -> Array:
        """Damped Newton points in the ball, moving only the variables that no bound holds."""
        region, steps, radii, kernel = self._region, self._steps[active], self._radii[active], self._model.kernel
        held = ((steps <= region.lower) & (gradient >= 0)) | ((steps >= region.upper) & (gradient <= 0))
        outward = steps @ kernel.metric @ kernel.metric.T
        basis = kernel.inverse_metric.T  # its columns are orthonormal in the metric
        if held.any():
            moving = ~held[:, :, None] & ~held[:, None]
            root = np.linalg.cholesky(np.where(moving, kernel.metric @ kernel.metric.T, np.eye(len(basis))))
            basis = np.linalg.inv(root).transpose(0, 2, 1) * moving
        curvatures, axes = np.linalg.eigh(basis.swapaxes(-1, -2) @ hessian @ basis)
        basis = basis @ axes
        slopes, position = gradient[:, None] @ basis, outward[:, None] @ basis
        curvatures = (np.abs(curvatures) + 1e-14 * np.abs(curvatures).max(axis=1, keepdims=True) + 1e-150)[:, None]
        # The held variables cut a smaller ball from the whole one.
        room = radii**2 - (steps * outward).sum(axis=1) + (position**2).sum(axis=(1, 2))
        room = np.sqrt(np.maximum(room, 1e-6 * radii**2))[:, None, None]
        newton = _ball_moves(slopes, curvatures, position, room) ** 2
        along = (newton * curvatures).sum(axis=(1, 2)) / (newton.sum(axis=(1, 2)) + 1e-300)
        unit = (along + 0.1 * np.linalg.norm(slopes, axis=(1, 2)) / radii) * self._damping[active]
        moves = _ball_moves(slopes, curvatures + np.outer(unit, DAMPINGS)[:, :, None], position, room) * LENGTHS
        points = np.clip(steps[:, None] + moves @ basis.transpose(0, 2, 1), region.lower, region.upper)
        # Projecting onto the box can leave the ball, whose axes are not the box's.
        excess = np.linalg.norm(points @ kernel.metric, axis=2) / (1.05 * radii[:, None])
        return points / np.maximum(excess, 1)[:, :, None]

    def _advance(self, active: Indices, candidates: Array) -> Mask:
        """Move each subproblem to its best candidate, and say which are worth another iteration."""
        model, flat = self._model, candidates.reshape(-1, candidates.shape[2])
        changes, variances = model.predict(flat)
        cautions = np.repeat(self._cautions[active], len(DAMPINGS))
        merits = changes + charge(model.goal.squares, variances, cautions, self._gain)
        if (wall := self._region.wall) is not None:
            merits += self._gain * (wall.depth(flat) ** 2 - wall.depth(0 * flat[:1]) ** 2)
        choice = np.where(np.isfinite(merits), merits, np.inf).reshape(len(active), -1).argmin(axis=1)
        best = choice + len(DAMPINGS) * np.arange(len(active))
        progress = self._merits[active] - merits[best]
        improved = progress > 0
        moved, best = active[improved], best[improved]
        self._steps[moved], self._merits[moved] = flat[best], merits[best]
        self._changes[moved], self._variances[moved] = changes[best], variances[best]
        factor = np.where(improved, np.where(DAMPINGS[choice] > 100, 10, np.where(DAMPINGS[choice] < 1, 0.1, 1)), 1e3)
        self._damping[active] = np.maximum(self._damping[active] * factor, 1)
        won = -self._merits[active]
        # Iterate while that changes what will be left after the step: known for least squares, guessed for a scalar.
        left = np.minimum(won, np.abs(model.value - won)) if model.goal.squares else TOLERANCE * won
        return np.where(improved, progress > TOLERANCE * left, self._damping[active] < MOST_DAMPING)


def _ball_moves(slopes: Array, curvatures: Array, position: Array, radii: Array) -> Array:
    """Minimise separable convex quadratics about `position` within balls about zero, by the secular equation."""
    pull = curvatures * position - slopes
    return pull / (curvatures + ball_shift(pull, curvatures, radii)) - position

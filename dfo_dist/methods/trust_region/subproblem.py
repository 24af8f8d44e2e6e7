"""Trial steps: minimise the model, plus a charge for its uncertainty, within a ball and the bounds."""

from dataclasses import dataclass, replace

import numpy as np

from dfo_dist.methods.failures import Wall
from dfo_dist.problem import Array
from dfo_dist.problem.arrays import Tensor, finite, host, identity, like, namespace, zeros
from dfo_dist.problem.linear import Polytope
from dfo_dist.surrogates.algebra import ball_shift, squares
from dfo_dist.surrogates.taylor import Prediction, TaylorModel

DAMPINGS = np.array([0, 0.5, 3, 20, 200, 3000])  # Levenberg-Marquardt's: each iteration keeps the best
VARIABLES_PER_RENEWAL = 24  # a Hessian costs n gradients, so it serves one iteration for each so many variables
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


def charge(fit: bool, variances: Array, cautions: Array, typical_gain: float) -> Array:
    """For doubt: (caution·σ)² for least squares, which at a caution of 1 gives the expected sum of squares.

    For a scalar it is caution·σ, rounded off below a tenth of `typical_gain`.
    """
    blunt = typical_gain / 10 + 1e-150
    return cautions**2 * variances if fit else cautions * variances / ((variances + blunt**2) ** 0.5 + blunt)


def charge_rate(fit: bool, variances: Array, cautions: Array, typical_gain: float) -> Array:
    """Its derivative by the variance."""
    return cautions**2 if fit else cautions / (2 * (variances + (typical_gain / 10 + 1e-150) ** 2) ** 0.5)


class Subproblems:
    """One subproblem for each pair of a radius and a caution, all solved together by a projected Newton method.

    It works on the model's device, from which only the answer and a few flags come back.
    """

    def __init__(self, model: TaylorModel, region: Region, radii: Array, cautions: Array, typical_gain: float) -> None:
        self._model, self._gain, self._xp = model, float(typical_gain), namespace(there := model.centre)
        self._radii, self._cautions, self._lower, self._upper, self._dampings = (
            like(each, there) for each in (radii, cautions, region.lower, region.upper, DAMPINGS)
        )
        self._wall = region.wall and replace(region.wall, normal=like(region.wall.normal, there))
        self._shape = model.kernel.metric @ model.kernel.metric.T
        self._steps = zeros((len(radii), len(region.lower)), there)
        self._merits = self._changes = self._variances = zeros((len(radii),), there)
        self._damping, self._active = self._merits + 1, self._merits == 0

    def solve(self) -> Trials:
        xp, model, (count, n) = self._xp, self._model, self._steps.shape
        period, held = -(-n // VARIABLES_PER_RENEWAL), None
        for iteration in range(int(np.clip(ITERATIONS * np.sqrt(VARIABLES_PER_RENEWAL / n), 6, ITERATIONS))):
            here = model.at(self._steps) if iteration else model.origin
            rate = charge_rate(model.goal.squares, self._variances, self._cautions, self._gain)[:, None]
            gradient = finite(here.gradient + rate * here.variance_gradient + self._wall_gradient())
            if renewed := iteration % period == 0:  # least squares alternates Gauss-Newton and Newton: either may win
                hessians, exact = here.hessian, iteration // period % 2 == 1 or not model.goal.squares
                hessian = self._charged(hessians if exact else here.gauss_newton, here, rate)
            before, held = (
                held,
                ((self._steps <= self._lower) & (gradient >= 0)) | ((self._steps >= self._upper) & (gradient <= 0)),
            )
            if renewed or xp.any(held != before):
                curvatures, basis = self._axes(hessian, held)
            self._advance(self._candidates(gradient, curvatures, basis))
            if not xp.any(self._active):
                break
        return Trials(host(self._steps), -host(self._changes), np.broadcast_to(host(hessians), (count, n, n)))

    def _wall_gradient(self) -> Tensor:
        return (
            0.0 if self._wall is None else 2 * self._gain * self._wall.depth(self._steps)[:, None] * self._wall.normal
        )

    def _charged(self, hessian: Tensor, here: Prediction, rate: Tensor) -> Tensor:
        """With the curvature of the charges for doubt and for crossing the wall."""
        hessian = hessian + 2 * rate[:, :, None] * here.slope_covariance
        if (wall := self._wall) is not None:
            inside = self._xp.sign(wall.depth(self._steps))[:, None, None]
            hessian += 2 * self._gain * inside * wall.normal[:, None] * wall.normal
        return finite(hessian)

    def _axes(self, hessian: Tensor, held: Tensor) -> tuple[Tensor, Tensor]:
        """Positive curvatures, and their axes: columns that are orthonormal in the metric and move nothing held."""
        xp, basis = self._xp, self._model.kernel.inverse_metric.T
        if xp.any(held):
            moving = ~held[:, :, None] & ~held[:, None]
            root = xp.linalg.cholesky(xp.where(moving, self._shape, identity(len(basis), basis)))
            basis = xp.where(moving, xp.linalg.inv(root).mT, 0.0)
        curvatures, axes = xp.linalg.eigh(basis.mT @ hessian @ basis)
        curvatures = xp.abs(curvatures)
        return (curvatures + 1e-14 * xp.max(curvatures, axis=1, keepdims=True) + 1e-150)[:, None], basis @ axes

    def _candidates(self, gradient: Tensor, curvatures: Tensor, basis: Tensor) -> Tensor:
        """Damped Newton points in the ball."""
        xp, steps, radii = self._xp, self._steps, self._radii
        outward = steps @ self._shape
        slopes, position = gradient[:, None] @ basis, outward[:, None] @ basis
        # The held variables cut a smaller ball from the whole one.
        room = radii**2 - xp.vecdot(steps, outward) + squares(position)[:, 0]
        room = xp.sqrt(xp.maximum(room, 1e-6 * radii**2))[:, None, None]
        newton = _ball_moves(slopes, curvatures, position, room)
        along = xp.vecdot(newton * curvatures, newton) / (squares(newton) + 1e-300)
        unit = (along + 0.1 * xp.sqrt(squares(slopes)) / radii[:, None]) * self._damping[:, None]
        moves = _ball_moves(slopes, curvatures + (unit * self._dampings)[:, :, None], position, room)
        points = xp.minimum(xp.maximum(steps[:, None] + moves @ basis.mT, self._lower), self._upper)
        # Projecting onto the box can leave the ball, whose axes are not the box's.
        excess = xp.sqrt(squares(points @ self._model.kernel.metric)) / (1.05 * radii[:, None])
        return points / xp.where(excess > 1, excess, 1.0)[:, :, None]

    def _advance(self, candidates: Tensor) -> None:
        """Move each subproblem to its best candidate, and note which are worth another iteration."""
        xp, model, (count, tried, n) = self._xp, self._model, candidates.shape
        there = model.at(flat := xp.reshape(candidates, (-1, n)))
        changes, variances = xp.reshape(there.change, (count, tried)), xp.reshape(there.variance, (count, tried))
        merits = changes + charge(model.goal.squares, variances, self._cautions[:, None], self._gain)
        if (wall := self._wall) is not None:
            merits += self._gain * (wall.depth(candidates) ** 2 - wall.depth(0 * flat[:1]) ** 2)
        choice = xp.argmin(merits := finite(merits, xp.inf), axis=1)
        best, progress = choice + tried * xp.arange(count, device=flat.device), self._merits - xp.min(merits, axis=1)
        improved, damping = self._active & (progress > 0), xp.take(self._dampings, choice)
        self._steps = xp.where(improved[:, None], xp.take(flat, best, axis=0), self._steps)
        self._merits = xp.where(improved, xp.min(merits, axis=1), self._merits)
        self._changes = xp.where(improved, xp.take(there.change, best), self._changes)
        self._variances = xp.where(improved, xp.take(there.variance, best), self._variances)
        eased = xp.where(damping > 100, 10 * self._damping, xp.where(damping < 1, self._damping / 10, self._damping))
        self._damping = xp.clip(xp.where(improved, eased, 1e3 * self._damping), 1.0, MOST_DAMPING)
        # Iterate while that changes what will be left after the step: known for least squares, guessed for a scalar.
        won = -self._merits
        left = xp.minimum(won, xp.abs(model.summary.value - won)) if model.goal.squares else TOLERANCE * won
        self._active = self._active & xp.where(improved, progress > TOLERANCE * left, self._damping < MOST_DAMPING)


def _ball_moves(slopes: Tensor, curvatures: Tensor, position: Tensor, radii: Tensor) -> Tensor:
    """Minimise separable convex quadratics about `position` within balls about zero, by the secular equation."""
    pull = curvatures * position - slopes
    return pull / (curvatures + ball_shift(pull, curvatures, radii)) - position

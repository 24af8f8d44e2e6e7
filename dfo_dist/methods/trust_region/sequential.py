"""Trial steps under constraints: sequential quadratic programming on the model, aiming inside each limit."""

from dataclasses import replace

import numpy as np

from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.program import Program, Solution
from dfo_dist.methods.trust_region.subproblem import TOLERANCE, Trials, charge, charge_rate
from dfo_dist.problem import Array, Mask

ITERATIONS = 12
FRACTIONS = np.array([1, 0.4, 0.1])[:, None]  # of a move, which are tried beside its second-order correction


class Sequential:
    """One problem for each of `starts`, within its radius of that, and with the variables `held` there.

    The merit is that of `Subproblems`, with each inequality tightened by its deviation times the caution.
    """

    def __init__(
        self, local: Local, starts: Array, held: Mask, radii: Array, cautions: Array, typical_gain: float
    ) -> None:
        self._local, self._model, self._goal, self._gain = local, local.model, local.limited, typical_gain
        self._starts, self._held, self._radii, self._cautions = starts, held, radii, cautions
        rows, (count, n) = self._goal.rows, starts.shape
        self._doubts = np.where(rows.equal | rows.peak, 0, self._goal.prices * local.row_doubts())
        self._steps, self._multipliers = starts.copy(), np.tile(self._goal.multipliers, (count, 1))
        self.shifts, self._damping = np.zeros(count), np.zeros(count)
        self._hessians, self._covariances = np.zeros((count, n, n)), np.zeros((count, n, n))
        self.merits, self._variances = self._merits(starts, cautions)

    def solve(self, iterations: int = ITERATIONS) -> Trials:
        active = list(range(len(self._steps))) if not self._held.all() else []
        for iteration in range(iterations):
            active = [i for i in active if self._advance(i, iteration)]
        return Trials(self._steps, -self._model.at(self._steps).change, self._hessians)

    def program(self, i: int, with_covariance: bool = False) -> Program:
        """About the present step of problem `i`, with no variable held."""
        goal, step, caution = replace(self._goal, multipliers=self._multipliers[i]), self._steps[i], self._cautions[i]
        here = self._model.at(step[None], goal)
        self._hessians[i] = here.hessian[0]
        self._covariances[i] = here.slope_covariance[0] if with_covariance else self._covariances[i]
        aiming = caution * (goal.multipliers / goal.prices) @ self._doubts
        rate = charge_rate(goal.squares, self._variances[i], caution, self._gain)
        rate += charge_rate(False, self._variances[i], aiming, self._gain)
        gradient, curvature = rate * here.variance_gradient[0], 2 * rate * self._covariances[i]
        if (wall := self._local.region.wall) is not None and (depth := wall.depth(step)) > 0:
            gradient += 2 * self._gain * depth * wall.normal
            curvature += 2 * self._gain * np.outer(wall.normal, wall.normal)
        program = Program.at(step, here, goal, self._local.region, (gradient, curvature))
        return replace(program, values=program.values + self._margins(self._variances[i], caution))

    def _advance(self, i: int, iteration: int) -> bool:
        """Take a step, and say whether another is worth it."""
        program, radius, step = self.program(i, iteration % 3 < 1 or iteration == 1), self._radii[i], self._steps[i]
        lower, upper = (np.where(self._held, 0, side) for side in (program.lower, program.upper))
        program = replace(
            program, lower=lower, upper=upper, hessian=program.hessian + self._damping[i] * np.eye(len(step))
        )
        metric, offset = self._model.kernel.metric, step - self._starts[i]
        if (solution := program.within(radius, metric, offset, self.shifts[i])) is None:
            return False
        self.shifts[i], self._multipliers[i] = solution.shift, solution.shares * self._goal.prices
        if -solution.change <= TOLERANCE**2 * abs(self.merits[i]):
            return False
        moves = np.vstack([FRACTIONS * solution.move, self._corrected(i, program, solution, offset)])
        points = np.clip(step + moves, self._local.region.lower, self._local.region.upper)
        merits, variances = self._merits(points, self._cautions[i])
        best = int(np.argmin(merits))
        if not merits[best] < self.merits[i]:
            self._damping[i] = 10 * self._damping[i] - 20 * solution.change / (solution.move @ solution.move)
            return iteration < 3
        progress = self.merits[i] - merits[best]
        self._steps[i], self.merits[i], self._variances[i] = points[best], merits[best], variances[best]
        self._damping[i] /= 10
        return bool(progress > TOLERANCE**2 * abs(merits[best]))

    def _corrected(self, i: int, program: Program, solution: Solution, offset: Array) -> Array:
        """The move again, with the rows shifted by what their curvature and their margins add along it."""
        move, metric = solution.move, self._model.kernel.metric
        if not solution.shares.any():
            return move
        there = self._model.at((self._steps[i] + move)[None])
        values = self._goal.charged(there.outputs[0]) + self._margins(there.variance[0], self._cautions[i])
        program = replace(program, values=np.nan_to_num(values) - program.slopes @ move)
        again = program.shifted(solution.shift, metric @ metric.T, offset).solve(self._radii[i])
        return move if again is None or self._local.lengths(offset + again.move) > 1.3 * self._radii[i] else again.move

    def _margins(self, variances: Array, cautions: Array) -> Array:
        return np.multiply.outer(cautions * np.sqrt(variances), self._doubts)

    def _merits(self, steps: Array, cautions: Array) -> tuple[Array, Array]:
        changes, variances = (there := self._model.at(steps)).changes, there.variance
        merits = self._goal.change(self._model.centre, changes, steps, self._margins(variances, cautions))
        merits += charge(self._goal.squares, variances, cautions, self._gain)
        if (wall := self._local.region.wall) is not None:
            merits += self._gain * (wall.depth(steps) ** 2 - wall.depth(0 * steps[:1]) ** 2)
        return np.where(np.isfinite(merits), merits, np.inf), variances

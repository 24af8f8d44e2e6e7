"""The base step −(B + σI)⁻¹g in scaled variables and within the bounds. With B = 0 it is the paper's −g/σ."""

import numpy as np
from scipy.optimize import lsq_linear

from dfo_dist.problem import Array
from dfo_dist.surrogates.algebra import ball_shift

FLATTEST = 1e-16  # of the largest curvature: smaller eigenvalues are rounding error
DAMPING = 0.2  # Powell's: an update lowers the curvature along its step by at most this factor


class Quadratic:
    """A model of the objective around `x`, factorised once for many steps. Radii are in units of `size`."""

    def __init__(self, x: Array, gradient: Array, hessian: Array, size: Array, box: tuple[Array, Array]) -> None:
        self.x, self.gradient, self.hessian, self.size = x, gradient, hessian, size
        self.lower, self.upper = box
        self.free = ~(((x <= self.lower) & (gradient >= 0)) | ((x >= self.upper) & (gradient <= 0)))
        self.scaled = np.nan_to_num(size[:, None] * hessian * size, nan=0, posinf=0, neginf=0)
        curvatures, self._axes = np.linalg.eigh(self.scaled[np.ix_(self.free, self.free)])
        self._curvatures = np.maximum(curvatures, FLATTEST * curvatures.max(initial=0))

    def length(self, point: Array) -> float:
        return float(np.linalg.norm((point - self.x) / self.size))

    def decrease(self, point: Array) -> float:
        step = point - self.x
        return -float(step @ (self.gradient + self.hessian @ step / 2))

    def sigma(self, gradient: Array, radius: float) -> float:
        return (
            float(ball_shift(self._slopes(gradient) / radius, self._curvatures, 1.0)[0])
            if self._curvatures.size
            else 0.0
        )

    def step(self, start: Array, gradient: Array, radius: float) -> Array:
        """The end of the step from `start`, where the gradient is `gradient`."""
        free, size, point = self.free, self.size[self.free], start.copy()
        divisors = np.maximum(self._curvatures + self.sigma(gradient, radius), np.finfo(float).tiny)
        along = -self._slopes(gradient) / divisors
        length = np.linalg.norm(along)
        if not 0 < length < np.inf:
            return point
        point[free] += size * (self._axes @ along)
        if (point < self.lower).any() or (point > self.upper).any():
            weights = np.sqrt(divisors / divisors.max())
            weights /= np.linalg.norm(weights * along / length)
            low, high = ((side[free] - start[free]) / size / length for side in (self.lower, self.upper))
            box = low, np.maximum(high, np.nextafter(low, np.inf))
            solved = lsq_linear(weights[:, None] * self._axes.T, weights * along / length, box, method="bvls")
            sides = [solved.active_mask < 0, solved.active_mask > 0]
            point[free] = np.select(sides, [self.lower[free], self.upper[free]], start[free] + size * length * solved.x)
        return np.clip(point, self.lower, self.upper)  # against rounding only

    def _slopes(self, gradient: Array) -> Array:
        return (gradient * self.size)[self.free] @ self._axes


def bfgs(hessian: Array, step: Array, change: Array, size: Array) -> Array:
    """The damped, self-scaling BFGS update for a `change` of the gradient over `step`. Zero means no metric yet."""
    curvature = float(step @ change)
    if not hessian.any():
        if not curvature > 0:
            return hessian
        hessian = np.diag(curvature / ((step / size) ** 2).sum() / size**2)
    expected = hessian @ step
    predicted = np.dot(step, expected)
    if curvature < DAMPING * predicted:
        share = (1 - DAMPING) * predicted / (predicted - curvature)
        change, curvature = share * change + (1 - share) * expected, DAMPING * predicted
    kept = hessian - np.outer(expected, expected / predicted)
    updated = np.sqrt(min(1, curvature / predicted)) * kept + np.outer(change, change / curvature)
    return updated if predicted > 0 and np.isfinite(updated).all() else hessian

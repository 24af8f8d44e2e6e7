"""Steering clear of failed evaluations, which have no value and so never enter a model."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from dfo_dist.problem import Array, Mask

LEAST_FAILURES = 3
LEAST_RECALL = 0.7  # scattered failures, which no plane separates, leave no wall
SAFE_LOGIT = -1.0  # the wall begins where about a quarter of evaluations fail
RIDGE = 1e-6


@dataclass(frozen=True)
class Wall:
    """A half-space of displacements from the incumbent in which evaluations are likely to fail."""

    normal: Array
    offset: float

    def depth(self, steps: Array) -> Array:
        return (depths := steps @ self.normal + self.offset) * (depths > 0)


def find_wall(steps: Array, failed: Mask) -> Wall | None:
    """Separate the failed points from the others by logistic regression, if that can be done."""
    if failed.sum() < LEAST_FAILURES or len(steps) < 2 * steps.shape[1] + LEAST_FAILURES:
        return None
    unit = np.median(np.linalg.norm(steps[failed], axis=1)) + 1e-300
    design = np.column_stack([steps / unit, np.ones(len(steps))])
    # Far points count by their direction alone: the boundary is flat only nearby.
    signed = design / np.linalg.norm(design, axis=1, keepdims=True) * np.where(failed, -1, 1)[:, None]

    def loss(plane: Array) -> tuple[float, Array]:
        margins = signed @ plane
        return np.logaddexp(0, margins).sum() + RIDGE * plane @ plane, expit(margins) @ signed + 2 * RIDGE * plane

    plane = minimize(loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B", options={"maxiter": 60}).x
    flagged = design @ plane > 0
    if (flagged & failed).sum() < LEAST_RECALL * max(failed.sum(), flagged.sum()):
        return None
    return Wall(plane[:-1] / unit, min(float(plane[-1]) - SAFE_LOGIT, 0))

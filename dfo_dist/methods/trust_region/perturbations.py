"""Perturbations: the points around a trial step that teach the model most about the slope there."""

import numpy as np

from dfo_dist.methods.trust_region.subproblem import Region
from dfo_dist.problem import Array
from dfo_dist.problem.geometry import directions, reflect, turned_inside
from dfo_dist.surrogates.taylor import TaylorModel

SHELL = 0.02  # of the width: without some thickness, one variable would have only two points


def scatter(rng: np.random.Generator, centre: Array, shape: Array, count: int, region: Region) -> Array:
    """Random feasible points on the ellipsoid about `centre` whose semi-axes are the rows of `shape`."""
    depths = rng.uniform(1 - SHELL, 1, (count, 1))
    return _feasible(centre, depths * directions(rng, count, len(centre)) @ shape, region)


def principal(rng: np.random.Generator, model: TaylorModel, centre: Array, shape: Array, region: Region) -> Array:
    """Points on the same ellipsoid, along the principal axes of the doubt about the slope at `centre`."""
    covariance = model.derivatives(centre[None], with_covariance=True).slope_covariance
    axes = np.linalg.eigh(np.nan_to_num(shape @ covariance[0] @ shape.T, posinf=0, neginf=0))[1]
    return _feasible(centre, (axes * rng.choice([-1, 1], len(centre))).T @ shape, region)


def _feasible(centre: Array, moves: Array, region: Region) -> Array:
    if region.wall is not None:
        moves[region.wall.depth(centre + moves) > region.wall.depth(centre - moves)] *= -1
    if not region.polytope.room.size:
        return reflect(centre, moves, region.lower, region.upper)
    return turned_inside(centre, moves, region.lower, region.upper, region.polytope, np.ones(len(centre)))


def most_informative(model: TaylorModel, planned: Array, pools: list[Array], turns: list[int]) -> Array:
    """For each of `turns`, the point of that pool with the most variance left, given `planned` and the earlier picks.

    This is a pivoted Cholesky factorisation of the posterior covariance.
    """
    points = np.vstack([planned, *pools])
    covariance, error = model.covariance(points)
    edges = len(planned) + np.cumsum([0, *map(len, pools)])
    left, rows = covariance.diagonal().copy(), np.zeros((len(planned) + len(turns), len(points)))
    chosen = []
    for i, row in enumerate(rows):
        pick = i
        if i >= len(planned):
            pool = slice(*edges[turns[i - len(planned)] :][:2])
            pick = pool.start + int(np.argmax(np.nan_to_num(left[pool] / error[pool], nan=-1e300, neginf=-np.inf)))
            chosen.append(pick)
        if left[pick] > 0:  # otherwise it is lost in rounding
            row[:] = (covariance[pick] - rows[:i, pick] @ rows[:i]) / np.sqrt(left[pick] + error[pick])
            left -= row**2
        left[pick] = -np.inf
    return points[chosen]

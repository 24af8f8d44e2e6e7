"""Perturbations: the points around a trial step that teach the model most about the slope there."""

import numpy as np

from dfo_dist.methods.trust_region.subproblem import Region
from dfo_dist.problem import Array
from dfo_dist.problem.arrays import finite, host, like, namespace, zeros
from dfo_dist.problem.geometry import directions, reflect, turned_inside
from dfo_dist.surrogates.algebra import diagonal
from dfo_dist.surrogates.taylor import TaylorModel

SHELL = 0.02  # of the width: without some thickness, one variable would have only two points


def scatter(rng: np.random.Generator, centre: Array, shape: Array, count: int, region: Region) -> Array:
    """Random feasible points on the ellipsoid about `centre` that `shape` makes of the unit sphere."""
    depths = rng.uniform(1 - SHELL, 1, (count, 1))
    return _feasible(centre, depths * directions(rng, count, len(centre)) @ shape, region)


def principal(rng: np.random.Generator, model: TaylorModel, centre: Array, shape: Array, region: Region) -> Array:
    """Points on the same ellipsoid, along the principal axes of the doubt about the slope at `centre`."""
    there, frame = model.at(like(centre[None], model.centre)), like(shape, model.centre)
    axes = host(namespace(frame).linalg.eigh(finite(frame @ there.slope_covariance[0] @ frame.T))[1])
    return _feasible(centre, (axes * np.sign(rng.standard_normal(len(centre)) @ axes)).T @ shape, region)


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
    xp, (covariance, error) = namespace(model.centre), model.at(like(points, model.centre)).covariance()
    edges, places = np.cumsum([len(planned), *map(len, pools)]).tolist(), xp.arange(len(points), device=error.device)
    choices = [slice(i, i + 1) for i in range(len(planned))] + [slice(edges[turn], edges[turn + 1]) for turn in turns]
    left, rows, picks = 1 * diagonal(covariance), zeros((len(choices), len(points)), error), []
    taken = places < 0
    for i, pool in enumerate(choices):
        worth = xp.where(taken[pool], -xp.inf, finite(left[pool] / error[pool], -1e300))
        picks.append(pick := pool.start + xp.argmax(worth, axis=0, keepdims=True))
        row, own = xp.take(covariance, pick, axis=0) - xp.take(rows[:i], pick, axis=1).T @ rows[:i], xp.take(left, pick)
        rows[i] = xp.where(own > 0, row[0] / xp.sqrt(own + xp.take(error, pick)), 0.0)  # or it is lost in rounding
        left, taken = left - rows[i] ** 2, taken | (places == pick)
    return points[host(xp.concat(picks)).astype(int)[len(planned) :]]

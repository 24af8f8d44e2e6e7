"""Random directions, and moves that respect the bounds and the linear rows."""

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.linear import Polytope


def directions(rng: np.random.Generator, count: int, n: int) -> Array:
    normal = rng.standard_normal((count, n))
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)


def reflect(centre: Array, moves: Array, lower: Array, upper: Array) -> Array:
    """`centre + moves`, with each coordinate that would cross a bound sent toward the side with more room."""
    above, below = upper - centre, centre - lower
    room = np.maximum(above, below)
    lengths = np.where(np.abs(moves) <= room, np.abs(moves), np.abs(moves) % (room + 1e-300))
    turned = np.where(above >= below, lengths, -lengths)
    return centre + np.where((moves <= above) & (-moves <= below), moves, turned)


def turned_inside(centre: Array, moves: Array, lower: Array, upper: Array, polytope: Polytope, scale: Array) -> Array:
    """Like `reflect`. A move that would cross a row goes the other way if that is better, and is then projected."""
    ahead, behind = (np.atleast_2d(reflect(centre, side * moves, lower, upper)) for side in (1, -1))
    lengths = np.linalg.norm(polytope.rows * scale, axis=1) + 1e-300
    first, second = ((polytope.excess(points) / lengths).max(axis=1, initial=0) for points in (ahead, behind))
    points = np.where((second < first)[:, None], behind, ahead)
    for row in np.flatnonzero(np.minimum(first, second) > 0):
        points[row] = centre if (found := polytope.project(points[row], lower, upper, scale)) is None else found
    return points.reshape(moves.shape)

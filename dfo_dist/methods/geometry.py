"""Random directions, and moves that respect the bounds."""

import numpy as np

from dfo_dist.surrogates import Array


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

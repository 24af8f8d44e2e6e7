"""The nearest point of a polyhedron, by least-distance programming (Lawson and Hanson, chapter 23)."""

import numpy as np

from dfo_dist.problem import Array

WORKING_ROWS = 4  # for each variable: the most violated rows, which join the problem at a time
HOLDS = 1e-12  # of the greatest violation at the origin


def shortest(rows: Array, room: Array) -> tuple[Array, Array] | None:
    """The shortest z with `rows @ z <= room`, and the multipliers of ½|z|². None if there is no such z."""
    from scipy.optimize import nnls

    n, lengths = rows.shape[1], np.linalg.norm(rows, axis=1) + 1e-300
    rows, room = rows / lengths[:, None], room / lengths
    z, multipliers, working = np.zeros(n), np.zeros(len(room)), np.zeros(len(room), bool)
    if (unit := -room.min(initial=0)) == 0:
        return z, multipliers
    if not unit < 1e250 or not np.isfinite(rows).all():
        return None
    last, excess = np.eye(n + 1)[n], -room
    while (excess[~working] > HOLDS * unit).any():
        nearest = np.argsort(np.where(working, np.inf, -excess))[: WORKING_ROWS * (n + 2)]
        working[nearest[excess[nearest] > -1e9 * unit]] = True
        system = -np.vstack([rows[working].T, room[working] / unit])
        try:
            weights = nnls(system, last, maxiter=30 * sum(system.shape))[0]
        except RuntimeError:  # it goes round in circles
            return None
        residual = system @ weights - last
        if not (square := residual @ residual) > 1e-22:  # the last entry is minus this, but with far less accuracy
            return None
        z, multipliers[working] = unit * residual[:n] / square, unit * weights / square
        excess = rows @ z - room
    return z, multipliers / lengths

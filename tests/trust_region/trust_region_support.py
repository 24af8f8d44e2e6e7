"""Small problems, and ask and tell in a loop."""

import numpy as np

from dfo_dist import Optimizer


def rosenbrock(x):
    return np.r_[10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]]


def freudenstein_roth(x):
    return np.array([-13 + x[0] + ((5 - x[1]) * x[1] - 2) * x[1], -29 + x[0] + ((x[1] + 1) * x[1] - 14) * x[1]])


TIMES = np.linspace(0, 4, 20)


def decay(x):
    """Zero at (3, 0.8, 0.5)."""
    return x[0] * np.exp(-x[1] * TIMES) + x[2] - (3 * np.exp(-0.8 * TIMES) + 0.5)


def squared(residuals):
    return lambda x: float(np.sum(residuals(x) ** 2))


def in_form(residuals, least_squares):
    return residuals if least_squares else squared(residuals)


def finish(optimizer, function):
    while not optimizer.done:
        points = optimizer.ask()
        assert len(points), "with nothing pending, an unfinished run must propose something"
        with np.errstate(all="ignore"):
            optimizer.tell(points, [function(x) for x in points])
    return optimizer.result()


def solve(function, x0, **options):
    return finish(Optimizer(x0, **{"workers": 8, **options}), function)


def points_of(result):
    return np.array(result.history["x"].to_pylist())


def purposes_of(result):
    return result.history["purpose"].to_pylist()

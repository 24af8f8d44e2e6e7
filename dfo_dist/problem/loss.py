"""SciPy's robust losses. Each gives ρ(z), ρ′(z) and ρ″(z) for the squared residuals z."""

from collections.abc import Callable

import numpy as np

from dfo_dist.problem import Array

Loss = Callable[[Array], Array]


def soft_l1(z: Array) -> Array:
    root = np.sqrt(1 + z)
    return np.array([2 * z / (root + 1), 1 / root, -0.5 / root**3])


def huber(z: Array) -> Array:
    root = np.sqrt(np.maximum(z, 1))
    return np.array([np.where(z <= 1, z, 2 * root - 1), 1 / root, np.where(z <= 1, 0, -0.5 / root**3)])


def cauchy(z: Array) -> Array:
    return np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])


def arctan(z: Array) -> Array:
    return np.array([np.arctan(z), 1 / (1 + z**2), -2 * z / (1 + z**2) ** 2])


LOSSES: dict[str, Loss | None] = {"linear": None} | {loss.__name__: loss for loss in (soft_l1, huber, cauchy, arctan)}

"""Scalar problems of 20 to 100 variables with dense Hessians. No function is in both halves.

Each is smooth and moderately conditioned. The data are drawn from a generator that the problem's name seeds.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from benchmarks.problems.problem import HALVES, Problem, catalogue, generator
from dfo_dist.problem import Array

Posed = tuple[Callable[[Array], float], Array]  # the function and the start


def _rotation(rng: Generator, n: int) -> Array:
    return np.linalg.qr(rng.standard_normal((n, n))).Q


def _features(rng: Generator, rows: int, n: int, spread: float) -> Array:
    """Rows of about unit length, whose principal axes are oblique and differ in length by `spread`."""
    lengths = np.geomspace(1, 1 / spread, n)
    return rng.standard_normal((rows, n)) * (lengths / np.linalg.norm(lengths)) @ _rotation(rng, n)


def logistic_regression(rng: Generator, n: int) -> Posed:
    features = _features(rng, 10 * n, n, 10)
    labels = np.where(rng.random(10 * n) < expit(features @ (2 * rng.standard_normal(n))), 1, -1)
    return lambda x: np.logaddexp(0, -labels * (features @ x)).sum() + 0.02 * x @ x, np.zeros(n)


def log_sum_exp(rng: Generator, n: int) -> Posed:
    """A smoothed maximum of planes, whose slopes sum to zero so that it has a minimum."""
    slopes, heights = _features(rng, 6 * n, n, 5), 0.5 * rng.standard_normal(6 * n)
    slopes -= slopes.mean(axis=0)
    return lambda x: np.logaddexp.reduce(slopes @ x + heights), 2 * rng.standard_normal(n)


def rotated_valley(rng: Generator, n: int) -> Posed:
    """Half the coordinates follow the others along the floor of a winding valley."""
    rotation, centre = _rotation(rng, n), rng.standard_normal(n)
    walls = np.geomspace(3, 30, n // 2)

    def value(x: Array) -> float:
        along, across = np.split(rotation @ (x - centre), 2)
        return walls @ (across - np.sin(along)) ** 2 + along @ along

    return value, np.zeros(n)


def minimal_surface(rng: Generator, n: int) -> Posed:
    """The area of a film on a bent wire frame. The variables are the amplitudes of its sine modes."""
    side, grid = round(n**0.5), np.linspace(0, 1, 17)
    modes, width = np.sin(np.pi * np.outer(grid, np.arange(1, side + 1))), grid[1]
    frame = 0.4 * np.sin(np.add.outer(5 * grid, 3 * grid**2) + rng.uniform(0, np.pi))

    def value(x: Array) -> float:
        height = frame + modes @ x.reshape(side, side) @ modes.T / 10
        east, north = np.diff(height, axis=0) / width, np.diff(height, axis=1) / width
        triangles = np.sqrt(1 + east[:, 1:] ** 2 + north[1:] ** 2) + np.sqrt(1 + east[:, :-1] ** 2 + north[:-1] ** 2)
        return triangles.mean() / 2

    return value, np.zeros(n)


def saturating_map(rng: Generator, n: int) -> Posed:
    """The squared misfit of a dense map with two layers, the first of which saturates."""
    first, second = _features(rng, 3 * n, n, 4), rng.standard_normal((2 * n, 3 * n)) / np.sqrt(n)
    observed = second @ np.tanh(first @ rng.standard_normal(n)) + 0.02 * rng.standard_normal(2 * n)
    return lambda x: np.sum((second @ np.tanh(first @ x) - observed) ** 2), np.zeros(n)


def robust_regression(rng: Generator, n: int) -> Posed:
    """The pseudo-Huber loss, on errors with heavy tails."""
    features = _features(rng, 3 * n, n, 6)
    observed = features @ (2 * rng.standard_normal(n)) + 0.3 * rng.standard_t(2, 3 * n)
    return lambda x: np.hypot(1, features @ x - observed).sum(), np.zeros(n)


def variance_components(rng: Generator, n: int) -> Posed:
    """The Gaussian likelihood of a sample, in the logarithms of the variances along given directions."""
    size = 3 * n // 4
    directions = rng.standard_normal((size, n)) / np.sqrt(size)

    def covariance(x: Array) -> Array:
        return (directions * np.exp(x)) @ directions.T + 0.05 * np.eye(size)

    sample = rng.multivariate_normal(np.zeros(size), covariance(rng.standard_normal(n)), 400, method="cholesky")
    scatter = np.cov(sample.T)

    def value(x: Array) -> float:
        matrix = covariance(np.minimum(x, 20))  # beyond that it is singular to rounding
        return np.linalg.slogdet(matrix)[1] + np.trace(np.linalg.solve(matrix, scatter)) + 0.005 * x @ x

    return value, np.zeros(n)


def elastica(rng: Generator, n: int) -> Posed:
    """The energy of a clamped, tapering rod that bends far under its weight. The variables are its curvatures."""
    stiffness, weights = np.geomspace(5, 0.02, n), rng.uniform(1, 3, n)
    weights[-1] += n / 2  # a load at the tip

    def value(x: Array) -> float:
        heights = np.cumsum(np.sin(np.cumsum(x) / n)) / n
        return (stiffness @ x**2 / 2 + 5 * weights @ heights) / n

    return value, np.zeros(n)


def poisson_regression(rng: Generator, n: int) -> Posed:
    features = _features(rng, 8 * n, n, 10)
    counts = rng.poisson(np.exp(1 + features @ rng.standard_normal(n)))

    def value(x: Array) -> float:
        logarithms = 1 + features @ x
        return np.exp(logarithms).sum() - counts @ logarithms + 0.05 * x @ x

    return value, np.zeros(n)


def steering(rng: Generator, n: int) -> Posed:
    """A vehicle's speeds and rates of turn, step by step, that keep it near a curved road at little effort."""
    steps = n // 2
    road = np.cumsum(np.exp(1j * np.sin(np.linspace(0, 5, steps) + rng.uniform(0, 1))))

    def value(x: Array) -> float:
        speeds, turns = np.split(x, 2)
        path = np.cumsum((1 + speeds) * np.exp(0.2j * np.cumsum(turns)))
        return np.mean(abs(path - road) ** 2) + 0.2 * x @ x

    return value, np.zeros(n)


def rotated_exponentials(rng: Generator, n: int) -> Posed:
    """Steep on one side of each oblique axis and nearly straight on the other, with curvatures from 1 to 100."""
    rotation, centre, weights = _rotation(rng, n), rng.standard_normal(n), np.geomspace(1, 100, n)

    def value(x: Array) -> float:
        z = rotation @ (x - centre)
        return weights @ (np.expm1(z) - z)

    return value, np.zeros(n)


def synchronisation(rng: Generator, n: int) -> Posed:
    """Phases from noisy measurements of their differences, all to all and to a reference, with uneven trust."""
    truth, trust = 0.7 * rng.standard_normal(n), np.geomspace(1, 0.02, n)
    measured = np.subtract.outer(truth, truth) + 0.3 * rng.standard_normal((n, n))
    couplings = np.outer(trust, trust) * rng.exponential(size=(n, n)) * np.exp(1j * measured)

    def value(x: Array) -> float:
        phases = np.exp(1j * x)
        return -(phases.conj() @ couplings @ phases).real - trust @ np.cos(x - truth)

    return value, np.zeros(n)


# By half, each with its number of variables.
_MEMBERS = (
    {
        rotated_valley: 20,
        logistic_regression: 24,
        saturating_map: 32,
        log_sum_exp: 40,
        minimal_surface: 49,
        robust_regression: 90,
    },
    {
        variance_components: 20,
        elastica: 24,
        poisson_regression: 30,
        steering: 40,
        rotated_exponentials: 50,
        synchronisation: 100,
    },
)


def dense(half: str) -> list[Problem]:
    known, problems = catalogue().get("dense", {}), []
    for pose, n in _MEMBERS[HALVES.index(half)].items():
        name = pose.__name__
        function, x0 = pose(generator(name), n)
        problems.append(Problem(name, x0, function, False, known.get(name, {}).get("f_star", np.nan)))
    return problems

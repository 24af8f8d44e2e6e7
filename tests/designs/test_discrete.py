"""Integers, alone and beside continuous variables."""

import itertools

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

import dfo_dist
from tests.designs.support import QUICK, recording


def finds_the_best(seed):
    rng = np.random.default_rng(seed)
    shape, centre = rng.normal(size=(4, 4)) + 3 * rng.normal(size=4), rng.uniform(2, 7, 4)
    fun, points = recording(lambda x: 1 + np.sum((shape @ (x - centre)) ** 2))
    options = QUICK | {"workers": [1, 8, 32][seed % 3], "bounds": [(0, 9)] * 3 + [(-99, 99)]}
    result = dfo_dist.minimize(fun, [1, 1, 1, 1], integrality=[1, 1, 1, 0], **options)
    assert (np.array(points)[:, :3] % 1 == 0).all()
    misses = (np.array([*itertools.product(*[range(10)] * 3, [0])]) - centre) @ shape.T
    along = shape[:, 3] / np.linalg.norm(shape[:, 3])
    assert result.success
    return result.fun == pytest.approx(1 + ((misses**2).sum(1) - (misses @ along) ** 2).min(), 1e-3)


def test_the_best_whole_numbers_are_mostly_found_where_rounding_would_miss_them():
    assert sum(map(finds_the_best, range(9))) >= 7


def test_the_message_claims_the_neighbours_and_they_were_simulated():
    fun, points = recording(lambda x: np.cosh((x - [3.3, -41.8]) / 9).sum())
    result = dfo_dist.minimize(fun, [0, 0], integrality=1, **QUICK)
    assert result.success and result.x.tolist() == [3, -42] and "neighbouring" in result.message
    assert {(2, -42), (4, -42), (3, -41), (3, -43)} <= set(map(tuple, points))


def test_a_knapsack_with_a_linear_limit_and_a_simulated_one():
    worth, weight = np.array([5, 7, 4, 3.1]), np.array([3, 5, 2, 2])
    fun, points = recording(lambda x: -worth @ np.sqrt(x + 1))
    limits = [LinearConstraint(weight, ub=23), NonlinearConstraint(lambda x: x[0] * x[2], -np.inf, 5.5)]
    result = dfo_dist.minimize(fun, [0] * 4, bounds=[(0, 6)] * 4, integrality=1, constraints=limits, **QUICK)
    assert (np.array(points) @ weight <= 23).all()
    grid = np.array([*itertools.product(range(7), repeat=4)])
    assert result.success and result.fun == min(fun(x) for x in grid if x @ weight <= 23 and x[0] * x[2] <= 5.5)


def test_whole_numbers_with_a_fixed_sum():
    fun, points = recording(lambda x: np.sum([1, 4, 9] / x))
    total = LinearConstraint([1, 1, 1], 12, 12)
    result = dfo_dist.minimize(fun, [4, 4, 4], bounds=[(1, 10)] * 3, integrality=1, constraints=total, **QUICK)
    assert result.success and result.x.tolist() == [2, 4, 6] and set(np.sum(points, axis=1)) == {12}


def test_fine_levels_far_away_are_soon_reached():
    result = dfo_dist.minimize(
        lambda x: 1 + (x[0] / 54321 - 1) ** 2 * 1e6 + (x[1] - 1) ** 2, [1000, 0], integrality=[1, 0], **QUICK
    )
    assert result.success and result.x[0] == 54321 and result.rounds <= 12


def test_a_fit_with_a_whole_exponent():
    t = np.linspace(0.5, 2, 12)
    result = dfo_dist.least_squares(lambda x: x[0] * t ** x[1] - 2 * t**3.2, [1, 1], integrality=[0, 1], **QUICK)
    assert result.success and result.x[1] == 3 and result.x[0] == pytest.approx(2 * (t**6.2).sum() / (t**6).sum(), 1e-3)

"""Printed digits: the grid on which an output's values lie, whatever has been added to them or multiplied in."""

import numpy as np

from dfo_dist.problem import Array

LEAST_GAPS = 5  # between an output's distinct values; fewer may have a common divisor by chance
OFF_GRID = 1e-3  # of a step: how far from the grid floating-point arithmetic may have moved a value
FINEST = 1e-6  # of the largest gap: a finer grid cannot be told from none
MOST_OUTPUTS = 64  # that are looked at, evenly spaced


def rounding_error(outputs: Array) -> float:
    """The standard deviation that rounding gives a row of `outputs`, as a norm. Zero unless most lie on grids."""
    sampled = outputs[:, :: -(-outputs.shape[1] // MOST_OUTPUTS)]
    gaps = np.diff(np.sort(sampled, axis=0), axis=0)
    gaps = gaps[:, (gaps > 0).sum(axis=0) >= LEAST_GAPS]
    if not gaps.size:
        return 0.0
    steps = _common_divisors(gaps)
    if 2 * np.count_nonzero(steps) <= steps.size:
        return 0.0
    return float(steps.max() * np.sqrt(((steps / steps.max()) ** 2).mean() * outputs.shape[1] / 12))


def _common_divisors(gaps: Array) -> Array:
    """Euclid's algorithm on each column, with zero where there is no divisor.

    Each number is divided by the next smaller. Small quotients keep floating-point errors from growing.
    """
    least, numbers = FINEST * gaps.max(axis=0), np.sort(gaps, axis=0)
    while (going := (numbers[-2] > 0) & (numbers[-1] >= least)).any():
        divisors = np.where(going & (numbers[:-1] > 0), numbers[:-1], np.inf)
        remainders = np.minimum(rest := numbers[1:] % divisors, divisors - rest)
        numbers[1:] = np.where(np.isfinite(divisors) & (remainders <= OFF_GRID * divisors), 0, remainders)
        numbers.sort(axis=0)
    return np.where(numbers[-1] >= least, numbers[-1], 0)

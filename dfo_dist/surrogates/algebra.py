"""Dense algebra on any device. The array API standard has no triangular solves, so those are spelt twice.

On the CPU they go straight to LAPACK: most matrices here are so small that SciPy's checks would double the time.
"""

from importlib import import_module

import numpy as np
from scipy.linalg import blas, lapack

from dfo_dist.problem import Array
from dfo_dist.problem.arrays import Tensor, namespace


def cholesky(matrix: Tensor) -> Tensor | None:
    """The lower factor, or None if there is none. `matrix` may be overwritten."""
    if isinstance(matrix, np.ndarray):
        factor, info = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    else:
        factor, info = import_module("torch").linalg.cholesky_ex(matrix)
    return None if info else factor


def solve(factor: Tensor, columns: Tensor, transposed: bool = False) -> Tensor:
    if not isinstance(factor, np.ndarray):
        triangle = factor.T if transposed else factor
        return import_module("torch").linalg.solve_triangular(triangle, columns, upper=transposed)
    if columns.flags.f_contiguous:
        return blas.dtrsm(1.0, factor, columns, lower=True, trans_a=transposed)
    return blas.dtrsm(1.0, factor, columns.T, side=1, lower=True, trans_a=not transposed).T


def inverse(factor: Tensor) -> Tensor:
    """Of the matrix that has this factor."""
    if not isinstance(factor, np.ndarray):
        return factor.cholesky_inverse().contiguous()
    triangle, _ = lapack.dpotri(factor, lower=True)
    whole = np.add(triangle, triangle.T, order="C")
    diagonal(whole)[:] /= 2
    return whole


def diagonal(matrices: Tensor) -> Tensor:
    """A writable view of the diagonals of contiguous square matrices."""
    *stack, _, n = matrices.shape
    return namespace(matrices).reshape(matrices, (*stack, n * n))[..., :: n + 1]


def squares(rows: Tensor) -> Tensor:
    """The squared length of each."""
    return namespace(rows).vecdot(rows, rows)


def horner(coefficients: Array, x: Tensor) -> Tensor:
    """The polynomial with these coefficients, lowest first, at each entry of `x`."""
    *lower, highest = coefficients.tolist() or [0.0]
    if not lower:
        return 0 * x + highest
    total = x * highest
    for coefficient in lower[:0:-1]:
        total += coefficient
        total *= x
    total += lower[0]
    return total


def derivative(coefficients: Array) -> Array:
    return coefficients[1:] * np.arange(1, len(coefficients))


def ball_shift(pull: Tensor, curvatures: Tensor, radii: Tensor) -> Tensor:
    """The least σ that keeps pull / (curvatures + σ) about within the radius, by Newton's method on 1 / its length."""
    xp = namespace(pull)
    shift = xp.max(xp.abs(pull) / radii - curvatures, axis=-1, keepdims=True)
    for _ in range(8):
        divisors = curvatures + (shift := xp.where(shift > 0, shift, 0.0)) + 1e-300
        parts = (pull / divisors) ** 2
        length2 = xp.sum(parts, axis=-1, keepdims=True)
        if not xp.any(length2 > 1.02 * radii**2):
            break
        rate = xp.sum(parts / divisors, axis=-1, keepdims=True) + 1e-300
        shift = shift + (xp.sqrt(length2) / radii - 1) * length2 / rate
    return xp.where(shift > 0, shift, 0.0)

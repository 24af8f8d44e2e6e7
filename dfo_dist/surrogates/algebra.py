"""The few dense operations that NumPy and PyTorch spell differently, so that the Taylor model is written once."""

from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from dfo_dist.problem import Array


class Algebra:
    """On the CPU, straight to LAPACK: most matrices here are so small that SciPy's checks would double the time."""

    def array(self, host: Array) -> Any:
        return host

    def host(self, array: Any) -> Array:
        return array

    def cholesky(self, matrix: Any) -> Any | None:
        """The lower factor, or None if there is none. `matrix` may be overwritten."""
        factor, info = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        return None if info else factor

    def solve(self, factor: Any, columns: Any, transposed: bool = False) -> Any:
        return blas.dtrsm(1.0, factor, columns, lower=True, trans_a=transposed)

    def inverse(self, factor: Any) -> Any:
        triangle, _ = lapack.dpotri(factor, lower=True)
        inverse = np.add(triangle, triangle.T, order="C")
        diagonal(inverse)[:] /= 2
        return inverse


class TorchAlgebra(Algebra):
    def __init__(self, device: str) -> None:
        import torch

        self._torch, self._device = torch, device

    def array(self, host: Array) -> Any:
        return self._torch.tensor(np.ascontiguousarray(host), device=self._device)

    def host(self, array: Any) -> Array:
        return array.cpu().numpy()

    def cholesky(self, matrix: Any) -> Any | None:
        factor, info = self._torch.linalg.cholesky_ex(matrix)
        return None if info else factor

    def solve(self, factor: Any, columns: Any, transposed: bool = False) -> Any:
        return self._torch.linalg.solve_triangular(factor.T if transposed else factor, columns, upper=transposed)

    def inverse(self, factor: Any) -> Any:
        return self._torch.cholesky_inverse(factor).contiguous()


def diagonal(matrix: Any) -> Any:
    """A writable view of a contiguous square matrix's diagonal."""
    return matrix.reshape(-1)[:: len(matrix) + 1]


def horner(coefficients: Array, x: Any) -> Any:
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


def ball_shift(pull: Array, curvatures: Array, radii: Any) -> Array:
    """The least σ that keeps pull / (curvatures + σ) about within the radius, by Newton's method on 1 / its length."""
    shift = np.maximum((np.abs(pull) / radii - curvatures).max(axis=-1, keepdims=True, initial=0), 0)
    for _ in range(8):
        divisors = np.maximum(curvatures + shift, np.finfo(float).tiny)
        squares = (pull / divisors) ** 2
        length2 = squares.sum(axis=-1, keepdims=True)
        if not (length2 > 1.02 * radii**2).any():
            break
        rate = (squares / divisors).sum(axis=-1, keepdims=True) + 1e-300
        shift = np.maximum(shift + (np.sqrt(length2) / radii - 1) * length2 / rate, 0)
    return shift

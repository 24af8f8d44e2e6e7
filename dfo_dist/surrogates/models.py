"""Fitted RBF and network models. They are trained in PyTorch and hold NumPy arrays, so using one needs no PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from dfo_dist.problem import Array
from dfo_dist.problem.goal import Goal

KERNELS = ("gaussian", "multiquadric", "cubic")
ACTIVATIONS = ("softplus", "silu", "sigmoid")

Model = Callable[[Array], tuple[Array, Array]]  # from one point to its m outputs and their m-by-n Jacobian


@dataclass(frozen=True)
class Observations:
    """What a model with n inputs and m outputs is fitted to. With no gradients there is no Sobolev learning."""

    points: Array  # (k, n)
    values: Array  # (k, m)
    gradient_points: Array  # (g, n)
    gradients: Array  # (g, m, n)


def kernel(name: str, q: Any, exp: Callable[[Any], Any] = np.exp) -> tuple[Any, Any, Any]:
    """φ and its first two derivatives by the squared distance q, for arrays or tensors."""
    if name == "gaussian":
        value = exp(-q)
        return value, -value, value
    if name == "multiquadric":
        root = (1 + q) ** 0.5
        return -root, -0.5 / root, 0.25 / root**3
    root = q**0.5
    return q * root, 1.5 * root, 0.75 / (root + (q == 0))  # where φ'' has its pole, it multiplies zero


def activation(name: str, z: Any, logistic: Any, softplus: Callable[[Any], Any]) -> tuple[Any, Any, Any]:
    """The activation and its first two derivatives at z, given the logistic function's value there."""
    slope = logistic - logistic * logistic
    if name == "softplus":
        return softplus(z), logistic, slope
    bend = slope * (1 - 2 * logistic)
    if name == "sigmoid":
        return logistic, slope, bend
    return z * logistic, logistic + z * slope, 2 * slope + z * bend


@dataclass(frozen=True)
class RadialModel:
    """Σ wⱼ φ(|x − cⱼ|²) + Σ uⱼ·∇_z φ(|x − zⱼ|²) + a linear tail. Only a Hermite interpolant has the middle sum."""

    kernel: str
    centres: Array  # (k, n)
    weights: Array  # (k, m)
    dipole_centres: Array  # (g, n)
    dipoles: Array  # (g, n, m)
    tail: Array  # (n + 1, m), the constant last

    def __call__(self, x: Array) -> tuple[Array, Array]:
        offsets = x - self.centres
        phi, slope, _ = kernel(self.kernel, (offsets**2).sum(axis=1))
        values = phi @ self.weights + x @ self.tail[:-1] + self.tail[-1]
        gradients = (2 * slope * offsets.T) @ self.weights + self.tail[:-1]
        if len(self.dipoles):
            offsets = x - self.dipole_centres
            _, slope, bend = kernel(self.kernel, (offsets**2).sum(axis=1))
            along = np.einsum("gn,gnm->gm", offsets, self.dipoles)
            values -= 2 * slope @ along
            gradients -= 2 * np.einsum("g,gnm->nm", slope, self.dipoles) + (4 * bend * offsets.T) @ along
        return values, gradients.T


@dataclass(frozen=True)
class NetworkModel:
    """One hidden layer."""

    activation: str
    hidden: Array  # (width, n + 1), the biases last
    output: Array  # (m, width)
    bias: Array  # (m,)
    iterations: int  # that its training took

    def __call__(self, x: Array) -> tuple[Array, Array]:
        z = self.hidden[:, :-1] @ x + self.hidden[:, -1]
        value, slope, _ = activation(self.activation, z, expit(z), lambda z: np.logaddexp(0, z))
        return self.output @ value + self.bias, (self.output * slope) @ self.hidden[:, :-1]


def objective(model: Model, x: Array, goal: Goal) -> tuple[float, Array]:
    """The value and gradient that the model's outputs make."""
    values, jacobian = model(x)
    return goal.total(values, x), goal.gradient(values, jacobian.T, x)

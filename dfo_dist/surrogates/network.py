"""Training a network with one hidden layer on values and gradients, in PyTorch, on any device."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dfo_dist.problem import Array
from dfo_dist.surrogates import lbfgs
from dfo_dist.surrogates.models import NetworkModel, Observations, activation

WIDTH_PER_INPUT = 5
_softplus = partial(torch.nn.functional.softplus, threshold=40)  # from there on it equals z in double precision


class SobolevLoss:
    """mean (m − f)² + mean ‖∇m − g‖² + λ‖θ‖², and its gradient, for a batch of parameter vectors θ.

    The gradient is written out, because differentiating twice automatically launches several times as many kernels.
    """

    def __init__(self, data: Observations, name: str, penalty: float, device: str) -> None:
        self.name, self.penalty = name, penalty
        (self.k, self.n), (self.g, self.m, _) = data.points.shape, data.gradients.shape
        self.width = WIDTH_PER_INPUT * self.n
        points = np.vstack([data.points, data.gradient_points])
        self.inputs = torch.tensor(np.column_stack([points, np.ones(len(points))]), device=device)
        self.columns = self.inputs.T.contiguous()
        self.values = torch.tensor(data.values, device=device).T.contiguous()
        self.gradients = torch.tensor(data.gradients, device=device).flatten(0, 1)

    def split(self, theta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Views of the hidden weights with their biases, the output weights, and the output biases."""
        hidden, output, bias = theta.split_with_sizes([self.width * (self.n + 1), self.m * self.width, self.m], dim=1)
        return hidden.view(-1, self.width, self.n + 1), output.view(-1, self.m, self.width), bias.view(-1, self.m, 1)

    def __call__(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        k, g = self.k, self.g
        hidden, output, bias = self.split(theta)
        z = hidden @ self.columns
        units, slopes, bends = activation(self.name, z, z.sigmoid(), _softplus)
        units = units.narrow(2, 0, k)
        errors = torch.baddbmm(bias - self.values, output, units)
        by_z = torch.bmm(output.mT, errors).mul_(slopes.narrow(2, 0, k))
        by_output = torch.bmm(errors, units.mT)
        # Until the last line, the loss is k times too large and the gradient k / 2 times.
        loss = torch.add(errors.square().sum((1, 2)), theta.square().sum(1), alpha=self.penalty * k)
        if g:
            weights, rows, slopes = hidden.narrow(2, 0, self.n), output.unsqueeze(1), slopes.narrow(2, k, g).mT
            mixed = (rows * slopes.unsqueeze(2)).flatten(1, 2)
            misfits = torch.baddbmm(self.gradients, mixed, weights, beta=-1)
            loss.add_(misfits.square().sum((1, 2)), alpha=k / g)
            by_mixed = torch.bmm(misfits.mul_(k / g), weights.mT).view(-1, g, self.m, self.width)
            by_output += (by_mixed * slopes.unsqueeze(2)).sum(1)
            by_z = torch.cat([by_z, (by_mixed * rows).sum(2).mT * bends.narrow(2, k, g)], dim=2)
        by_hidden = by_z @ self.inputs
        if g:
            by_hidden.narrow(2, 0, self.n).add_(torch.bmm(mixed.mT, misfits))
        gradient = torch.cat([by_hidden.flatten(1), by_output.flatten(1), errors.sum(2)], dim=1)
        return loss.div_(k), gradient.add_(theta, alpha=self.penalty * k).mul_(2 / k)


def first_weights(name: str, n: int, m: int, seed: int) -> Array:
    """Glorot's start for the sigmoid and He's for the others, drawn on the host so that every device gets the same."""
    rng, width = np.random.default_rng(seed), WIDTH_PER_INPUT * n
    hidden, output = (
        rng.normal(0, np.sqrt(2 / (inputs + outputs if name == "sigmoid" else inputs)), (outputs, inputs))
        for inputs, outputs in ((n, width), (width, m))
    )
    return np.concatenate([np.column_stack([hidden, np.zeros(width)]).ravel(), output.ravel(), np.zeros(m)])


@torch.inference_mode()
def train(
    data: Observations, name: str, penalty: float, iterations: int, seed: int, memory: dict[str, Any], device: str
) -> NetworkModel:
    """Fit the network, starting from the weights that the last fit of this shape left in `memory`."""
    loss = SobolevLoss(data, name, penalty, device)
    key = f"network {name} {loss.n} {loss.m}"
    start = memory[key] if key in memory else torch.tensor(first_weights(name, loss.n, loss.m, seed))
    memory[key], done = lbfgs.minimize(loss, start.to(device), iterations)
    hidden, output, bias = (part[0].numpy() for part in loss.split(memory[key].cpu()[None]))
    return NetworkModel(name, hidden, output, bias[:, 0], done)

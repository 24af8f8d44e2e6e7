"""Fitting radial basis functions with a linear tail, in PyTorch, on any device."""

import torch
from torch import Tensor

from dfo_dist.problem import Array
from dfo_dist.surrogates.models import Observations, RadialModel, kernel

TAIL_SLACK = 1e-10  # keeps the interpolation system regular when the points do not determine the tail


def regress(data: Observations, name: str, device: str) -> RadialModel:
    """The minimum-norm least-squares fit on one function per point. Value and gradient rows weigh the same."""
    points, gradient_points, targets = _tensors(data, device)
    design = torch.cat([_value_columns(name, points, gradient_points), _tail_columns(points, gradient_points)], dim=1)
    # A ridge at rounding level picks the minimum-norm solution. It needs only QR, which unlike an SVD suits a GPU.
    size = design.shape[1]
    ridge = torch.finfo(design.dtype).eps * max(design.shape) * torch.linalg.matrix_norm(design)
    padding = ridge * torch.eye(size, size + targets.shape[1], dtype=design.dtype, device=device)
    triangle = torch.linalg.qr(torch.cat([torch.cat([design, targets], dim=1), padding]), mode="r").R
    solution = torch.linalg.solve_triangular(triangle[:size, :size], triangle[:size, size:], upper=True)
    return _model(name, data.points, data.gradient_points[:0], solution)


def interpolate(data: Observations, name: str, slack: Array, device: str) -> RadialModel:
    """The Hermite interpolant. `slack` is the variance allowed at each point, and then at each gradient point."""
    points, gradient_points, targets = _tensors(data, device)
    (k, n), size = points.shape, len(targets)
    columns, tail = _value_columns(name, points, gradient_points), _tail_columns(points, gradient_points)
    system = points.new_zeros(size + n + 1, size + n + 1)
    system[:size, :k], system[:k, k:size] = columns, columns[k:].T
    system[k:size, k:size] = _dipole_block(name, gradient_points)
    system[:size, size:], system[size:, :size] = tail, tail.T
    variances = torch.tensor(slack, device=device)
    system.diagonal().add_(
        torch.cat([variances[:k], variances[k:].repeat_interleave(n), points.new_full((n + 1,), -TAIL_SLACK)])
    )
    solution = torch.linalg.solve_ex(system, torch.cat([targets, targets.new_zeros(n + 1, targets.shape[1])])).result
    return _model(name, data.points, data.gradient_points, solution)


def _tensors(data: Observations, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """The points, the gradient points, and one row of targets for each value and each partial derivative."""
    points, values, gradient_points, gradients = (
        torch.tensor(array, device=device) for array in (data.points, data.values, data.gradient_points, data.gradients)
    )
    return points, gradient_points, torch.cat([values, gradients.mT.flatten(0, 1)])


def _value_columns(name: str, points: Tensor, gradient_points: Tensor) -> Tensor:
    """The values and partial derivatives of the functions centred on `points`."""
    # Perturbed points lie so close together that expanding the square would lose their distances.
    distances = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    offsets = gradient_points[:, :, None] - points.T
    slope = kernel(name, offsets.square().sum(dim=1, keepdim=True), torch.exp)[1]
    return torch.cat([kernel(name, distances.square(), torch.exp)[0], (2 * slope * offsets).flatten(0, 1)])


def _tail_columns(points: Tensor, gradient_points: Tensor) -> Tensor:
    k, n = points.shape
    derivatives = torch.eye(n, n + 1, dtype=points.dtype, device=points.device).repeat(len(gradient_points), 1)
    return torch.cat([torch.cat([points, points.new_ones(k, 1)], dim=1), derivatives])


def _dipole_block(name: str, points: Tensor) -> Tensor:
    """The mixed second derivatives −2φ'I − 4φ''ddᵀ, for each pair of points at the offset d."""
    g, n = points.shape
    offsets = points[:, None] - points
    _, slope, bend = kernel(name, offsets.square().sum(dim=2, keepdim=True), torch.exp)
    blocks = (-4 * bend * offsets)[:, :, :, None] * offsets[:, :, None, :]
    blocks.diagonal(dim1=2, dim2=3).sub_(2 * slope)
    return blocks.transpose(1, 2).reshape(g * n, g * n)


def _model(name: str, centres: Array, dipole_centres: Array, solution: Tensor) -> RadialModel:
    weights, (k, n) = solution.cpu().numpy(), centres.shape
    dipoles = weights[k : -n - 1].reshape(len(dipole_centres), n, weights.shape[1])
    return RadialModel(name, centres, weights[:k], dipole_centres, dipoles, weights[-n - 1 :])

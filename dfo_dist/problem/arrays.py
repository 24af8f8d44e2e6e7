"""Code that runs on NumPy arrays and on PyTorch tensors alike, through the array API standard.

The device "cpu" means NumPy. Any other is PyTorch's name of one, such as "cuda", or "cpu:0" for its tensors on the CPU.
"""

from typing import Any

import numpy as np
from array_api_compat import array_namespace

from dfo_dist.problem import Array

Tensor = Any  # an array on any device


def namespace(array: Tensor) -> Any:
    """NumPy follows the standard by itself."""
    return np if isinstance(array, np.ndarray | np.generic) else array_namespace(array)


def placed(values: Any, device: Any) -> Tensor:
    if isinstance(device, str) and device == "cpu":
        return np.asarray(values)
    import torch

    return torch.asarray(np.array(values, order="C"), device=device)


def like(values: Any, other: Tensor) -> Tensor:
    """Values of the host, on the device of another array."""
    return placed(values, other.device)


def host(array: Tensor) -> Array:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def finite(array: Tensor, otherwise: float = 0.0) -> Tensor:
    xp = namespace(array)
    return xp.where(xp.isfinite(array), array, otherwise)


def zeros(shape: tuple[int, ...], other: Tensor) -> Tensor:
    return namespace(other).zeros(shape, dtype=other.dtype, device=other.device)


def identity(n: int, other: Tensor) -> Tensor:
    return namespace(other).eye(n, dtype=other.dtype, device=other.device)

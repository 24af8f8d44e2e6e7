"""L-BFGS with no branch on a computed value, so that a GPU can replay it as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

MEMORY = 10  # curvature pairs; also the iterations in a sweep, between two looks at the gradient from the host
ARMIJO = 1e-4
BACKTRACK = 0.25  # after an iteration in which no step was accepted, the next tries steps this much shorter
TOLERANCE = 1e-6  # training ends when the gradient's norm is this share of max(1, its first norm)
# The steps that a line search tries at once. They come free on a GPU, while a CPU pays for each.
STEPS = {"cpu": (1.0,), "cuda": (2.0, 1.0, 0.4, 0.1)}

Loss = Callable[[Tensor], tuple[Tensor, Tensor]]  # from a batch of parameter vectors to their losses and gradients


class Lbfgs:
    """The state of a minimisation. Every update is in place, as a graph's replay requires.

    The inverse Hessian is H = γ(I − AᵀY)(I − YᵀA) + AᵀDA, the compact form with A = R⁻¹S kept up to date. That takes
    five matrix products where the two-loop recursion takes forty, and the pairs may be stored in any order.
    """

    def __init__(self, loss: Loss, start: Tensor, steps: tuple[float, ...]) -> None:
        self.loss, self.x, self.steps = loss, start.clone(), start.new_tensor(steps)
        self.value, self.gradient = (batch[0].clone() for batch in loss(start[None]))
        self.gamma = 1 / self.gradient.norm().clamp(min=1)
        self.reach, self.zero, self.one = start.new_ones(()), start.new_zeros(()), start.new_ones(())
        self.a, self.y = start.new_zeros(MEMORY, len(start)), start.new_zeros(MEMORY, len(start))
        self.d = start.new_zeros(MEMORY)

    def sweep(self) -> None:
        for slot in range(MEMORY):
            self._iterate(slot)

    def _iterate(self, slot: int) -> None:
        alpha = self.a @ self.gradient
        scaled = torch.addmv(self.gradient, self.y.T, alpha, alpha=-1).mul_(self.gamma)
        ascent = torch.addmv(scaled, self.a.T, torch.addmv(self.d * alpha, self.y, scaled, alpha=-1))
        moves = torch.outer(self.steps, ascent.mul_(self.reach))
        values, gradients = self.loss(self.x - moves)
        if len(moves) > 1:
            best = values.nan_to_num(torch.inf).argmin(dim=0, keepdim=True)
            moves, values, gradients = (batch.index_select(0, best) for batch in (moves, values, gradients))
        move, value, gradient = moves[0], values[0], gradients[0]
        accepted = value <= torch.add(self.value, move @ self.gradient, alpha=-ARMIJO)
        self._remember(slot, move, (self.gradient - gradient).nan_to_num_(0, 0, 0))  # a rejected step teaches too
        self.x.sub_(torch.where(accepted, move, self.zero))
        torch.where(accepted, value, self.value, out=self.value)
        torch.where(accepted, gradient, self.gradient, out=self.gradient)
        torch.where(accepted, self.one, self.reach * BACKTRACK, out=self.reach)

    def _remember(self, slot: int, s: Tensor, y: Tensor) -> None:
        """Replace the oldest pair. One without positive curvature is stored as zeros, which have no effect."""
        curvature = s @ y
        usable = curvature > torch.finfo(s.dtype).tiny ** 0.5
        row = torch.where(usable, s / curvature, self.zero)
        self.a.addr_(self.a @ y, row, alpha=-1)
        self.a[slot], self.y[slot], self.d[slot] = row, y, curvature
        torch.where(usable, curvature / (y @ y), self.gamma, out=self.gamma)


def minimize(loss: Loss, start: Tensor, iterations: int) -> tuple[Tensor, int]:
    """The last iterate and the number of iterations, which is a whole number of sweeps."""
    state = Lbfgs(loss, start, STEPS[start.device.type])
    tolerance = TOLERANCE * max(1.0, float(state.gradient.norm()))
    sweep, done = state.sweep, 0
    if start.is_cuda:
        sweep, done = _capture(state.sweep), MEMORY
    while done < iterations and float(state.gradient.norm()) > tolerance:
        sweep()
        done += MEMORY
    return state.x, done


def _capture(sweep: Callable[[], None]) -> Callable[[], None]:
    """Run `sweep` once, so that cuBLAS sets itself up outside the capture, and then record it without running it."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        sweep()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        sweep()
    return graph.replay

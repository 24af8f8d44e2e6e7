"""One descent's models: the samples that each is fitted to, and the memory that goes from one to the next."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.desk import Device, Excerpt
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.scales import NEAR
from dfo_dist.methods.trust_region.fitting import fit_model
from dfo_dist.methods.trust_region.local import Local, Memory
from dfo_dist.methods.trust_region.window import DEAR_POINTS, MOST_POINTS, Window, distances, window_size
from dfo_dist.problem import Array, Indices
from dfo_dist.surrogates.kernel import Kernel, Prior

LOOK_BACK = 6  # windows' worth of the newest samples that a fit chooses from, so that its cost does not grow


class Modeller:
    def __init__(self, task: Task, noise: Noise, degree: int, points: int | None, first_row: int) -> None:
        self._task, self._noise, self._points, self._first_row = task, noise, points, first_row
        self._born, prior = len(task.samples), Prior.build(task.space.n, degree)
        self._rows = np.zeros(0, dtype=np.intp)  # of the last window
        self.memory = Memory(Kernel(prior, prior.mean), noise.random)

    def fit(self, row: int, scale: Array, width: int, fresh: int = 0, doubt: bool = False) -> Local | None:
        """A model about the sample `row`, for batches of `width` points, or None if it has no usable neighbours."""
        samples, memory = self._task.samples, self.memory
        size = window_size(len(scale), width, memory.kernel.prior.degree, samples.goal.squares, memory.noisy)
        size = size if self._points is None else min(self._points - 1, MOST_POINTS)
        candidates, dear = self._candidates(row, scale, size), size >= DEAR_POINTS
        metric = memory.kernel.metric / scale[:, None]
        lengths = self._run(dear, distances, Excerpt.of(samples, candidates), samples.x[row], metric)
        window = Window.choose(samples, row, candidates, scale, lengths, size, memory.noisy)
        if not (samples.x[window.rows] != window.x).any():
            return None
        self._noise.read_digits(np.append(window.rows, row))
        local = self._run(dear, fit_model, window, self._noise.band(row), memory, fresh, doubt)
        if local is not None:
            self.remember(kernel=local.summary.kernel, rivals=(), last=local.last)
            self._rows = window.samples.rows[:-1]
        return local

    def remember(self, **facts: Any) -> None:
        self.memory = replace(self.memory, **facts)

    def _run(self, dear: bool, function: Callable[..., Any], *arguments: Any) -> Any:
        """Losses and limits are computed in NumPy, so their models are of no use on a GPU."""
        arguments += (Device("cpu") if self._task.goal.rotatable else "cpu",)
        return self._task.desk.run(function, arguments) if dear else function(*arguments)

    def _candidates(self, row: int, scale: Array, size: int) -> Indices:
        samples = self._task.samples
        oldest = max(self._first_row, len(samples) - LOOK_BACK * size if self.memory.last else 0)
        candidates = np.union1d(np.append(self._rows, row), np.arange(oldest, len(samples)))
        if candidates[0] >= self._born:
            return candidates
        # Earlier points that only a wrong guess at a scale has reached would be taken for the objective's shape.
        spans = np.abs((samples.x[candidates] - samples.x[row]) / scale).max(axis=1)
        return candidates[(spans <= NEAR * max([1, *np.sort(spans[spans > 0])[:1]])) | (candidates >= self._born)]

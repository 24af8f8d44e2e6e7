"""One descent's models: the samples that each is fitted to, and the memory that goes from one to the next."""

from dataclasses import replace
from typing import Any

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.scales import NEAR
from dfo_dist.methods.trust_region.fitting import Memory, fit_model
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.window import MOST_POINTS, Window, window_size
from dfo_dist.problem import Array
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
        window = self._window(row, scale, width)
        if not window.steps[~window.failed].any():
            return None
        self._noise.read_digits(np.append(window.rows[~window.failed], row))
        local, self.memory = fit_model(window, self._noise.band(row), self.memory, fresh, doubt)
        self._rows = self._rows if local is None else window.rows
        return local

    def remember(self, **facts: Any) -> None:
        self.memory = replace(self.memory, **facts)

    def _window(self, row: int, scale: Array, width: int) -> Window:
        samples, memory = self._task.samples, self.memory
        size = window_size(len(scale), width, memory.kernel.prior.degree, samples.goal.squares, memory.noisy)
        size = size if self._points is None else min(self._points - 1, MOST_POINTS)
        oldest = max(self._first_row, len(samples) - LOOK_BACK * size if memory.last else 0)
        candidates = np.union1d(self._rows, np.arange(oldest, len(samples)))
        # Earlier points that only a wrong guess at a scale has reached would be taken for the objective's shape.
        spans = np.abs((samples.x[candidates] - samples.x[row]) / scale).max(axis=1)
        candidates = candidates[(spans <= NEAR * max([1, *np.sort(spans[spans > 0])[:1]])) | (candidates >= self._born)]
        return Window.choose(samples, row, candidates, scale, memory.kernel.metric, size, memory.noisy)

"""Finding out whether the objective is noisy.

The model's likelihood measures the noise, but cannot tell a little noise from a poor fit. These checks can.
"""

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.samples import Proposal, Purpose
from dfo_dist.methods.trust_region.perturbations import directions, reflect
from dfo_dist.surrogates import Array

LINE_POINTS = 6
LINE_SPACING = 1e-5  # of the scales: a smooth function's third differences are then near rounding error
NEGLIGIBLE = 1e-12  # noise below this share of the outputs is floating-point arithmetic
UNCHECKED = 1e-4  # the most noise, as a share of the outputs, that a model may assume without a check
CONFIRMING = 0.03  # the share of the suspected noise that a line must show
NEW_SUSPICION = 1e-3  # a line is tried again only for noise this much smaller


class NoiseChecks:
    """One repeat finds random noise. A short line of points finds rounding, and a solver's tolerances."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.random = bool(task.noise)
        self.rough = False
        self.share: float | None = None  # the noise that a check found, as a share of the outputs
        self.ceiling = NEGLIGIBLE if task.noise is False else UNCHECKED  # likewise, on noise not yet found
        self.queue: list[Proposal] = []
        self._repeated = task.noise is not None
        self._line: dict[Proposal, int | None] = {}  # each point's sample, once it has one
        self._suspected = 0.0 if task.noise is False else np.inf
        self._origin, self._move = task.space.start, task.space.start

    @property
    def noisy(self) -> bool:
        return self.random or self.rough

    @property
    def waiting(self) -> bool:
        return bool(self._line)

    def repeat(self, x: Array) -> None:
        if not self._repeated:
            self._repeated = True
            self.queue.append(Proposal(x.copy(), Purpose.REPEAT))

    def suspect(self, x: Array, scale: Array, share: float) -> None:
        """Check near `x` for noise of about this share of the outputs."""
        self.repeat(x)
        if not self.noisy and not self._line and NEGLIGIBLE < share < NEW_SUSPICION * self._suspected:
            self._suspected = min(share, 1)
            self._draw_line(x, LINE_SPACING * scale * directions(self._task.rng, 1, len(x))[0] * np.sqrt(len(x)))

    def absorb(self, row: int) -> None:
        samples = self._task.samples
        first = samples.rows_at(samples.x[row])[0]
        if first != row and self._task.noise is None and np.isfinite(samples.values[[first, row]]).all():
            pair = samples.outputs([first, row])
            self._repeated = True
            pair /= np.abs(pair).max() or 1
            share = np.linalg.norm(pair[0] - pair[1]) / (np.linalg.norm(pair) or 1)
            if share > NEGLIGIBLE and not self.random:
                self.random, self.share = True, float(share)
        if samples.proposals[row] in self._line:
            self._line[samples.proposals[row]] = row
            rows = [each for each in self._line.values() if each is not None]
            if len(rows) == len(self._line):
                self._line = {}
                self._read_line([each for each in rows if np.isfinite(samples.values[each])])

    def _draw_line(self, x: Array, move: Array) -> None:
        space = self._task.space
        self._origin, self._move = x, move
        end = reflect(x, LINE_POINTS * move, space.lower, space.upper)
        points = [Proposal(point, Purpose.CHECK) for point in np.linspace(x, end, LINE_POINTS + 1)[1:]]
        self._line = dict.fromkeys(points)
        self.queue += points

    def _read_line(self, rows: list[int]) -> None:
        if len(rows) < LINE_POINTS:
            return
        outputs = self._task.samples.outputs(rows)
        flat = len(np.unique(outputs, axis=0)) <= LINE_POINTS // 2
        if flat and np.abs(self._move / self._task.space.scale).max() < 1e-2:  # too short to cross a rounding step
            self._draw_line(self._origin, 30 * self._move)
            return
        # Independent noise gives third differences of 20 times its variance. The median passes over one kink.
        second, third = (np.median(np.linalg.norm(np.diff(outputs, k, axis=0), axis=1)) for k in (2, 3))
        share = third / np.sqrt(20) / (np.linalg.norm(outputs, axis=1).max() + 1e-300)
        self.rough = bool(third > second / 4 and share > max(CONFIRMING * self._suspected, NEGLIGIBLE))
        self.share = share if self.rough else self.share
        self.ceiling = float(np.clip(share, NEGLIGIBLE, UNCHECKED))

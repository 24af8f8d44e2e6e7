"""Finding out whether the objective is noisy.

The model's likelihood measures the noise, but cannot tell a little noise from a poor fit. These checks can.
"""

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.samples import Proposal, Purpose
from dfo_dist.methods.trust_region.perturbations import directions, reflect
from dfo_dist.surrogates import Array, Indices, Mask

LINE_POINTS = 6
LINE_SPACING = 1e-5  # of the scales: a smooth function's third differences are then near rounding error
LINE_OFFSET = 30  # spacings from the incumbent: descents stall beside kinks, and a line across one looks noisy
NEGLIGIBLE = 1e-12  # noise below this share of the outputs is floating-point arithmetic
UNCHECKED = 1e-4  # the most noise, as a share of the outputs, that a model may assume without a check
CONFIRMING = 0.03  # the share of the suspected noise that a line must show
NEW_SUSPICION = 1e-3  # a line is tried again only for noise this much smaller
GRID_VALUES, OFF_GRID = 5, 1e-3  # this many values, each within this share of a step from a grid, show rounding
SCATTER = 30  # noise parts two values by at most this many times the range of the lowest ones
FEW_VALUES, RECENT = 16, 4000  # those are the lowest among at least, and at most, this many


class NoiseChecks:
    """A repeat finds random noise, and a tie rounding. A short line of points finds any repeatable roughness."""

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
        self._steps: dict[float, float] = {}  # of the rounding, at the values where a tie has shown it

    @property
    def noisy(self) -> bool:
        return self.random or self.rough

    @property
    def waiting(self) -> bool:
        return bool(self._line)

    def least(self, row: int, neighbours: Indices) -> float:
        """The standard deviation that each output is known to have at this sample: as told, or from its rounding."""
        task = self._task
        if task.noise is not None or task.least_squares:
            return task.noise if isinstance(task.noise, float) else 0.0
        value = task.samples.values[row]
        if value not in self._steps and (step := _grid_step(task.samples.values[neighbours] - value)):
            self._steps[value] = step
            self.rough |= bool(step > NEGLIGIBLE * abs(value))
        return self._steps.get(value, 0.0) / np.sqrt(12)

    def credible(self, rows: Indices | list[int]) -> Mask:
        """Which of these samples might, for all the noise, be the best of them.

        This asks no model: one that has taken its own misfit for noise would believe anything.
        """
        values = self._task.samples.values
        recent = np.sort(values[-RECENT:][np.isfinite(values[-RECENT:])])
        lowest = recent[: len(recent) // 4 if self.random else FEW_VALUES]  # a repeatable value is no lucky draw
        scatter = lowest[-1] - lowest[0] if len(recent) >= FEW_VALUES else np.inf
        return np.asarray(values[rows] <= values[rows].min() + SCATTER * scatter)

    def repeat(self, x: Array) -> None:
        if not self._repeated:
            self._repeated = True
            self.queue.append(Proposal(x.copy(), Purpose.REPEAT))

    def suspect(self, x: Array, scale: Array, share: float) -> None:
        """Check near `x` for noise of about this share of the outputs."""
        self.repeat(x)
        if not self.noisy and not self._line and NEGLIGIBLE < share < NEW_SUSPICION * self._suspected:
            self._suspected = min(share, 1)
            space = self._task.space
            move = LINE_SPACING * scale * directions(self._task.rng, 1, len(x))[0] * np.sqrt(len(x))
            self._draw_line(reflect(x, LINE_OFFSET * move, space.lower, space.upper), move)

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
        rough = bool(third > second / 4 and share > max(CONFIRMING * self._suspected, NEGLIGIBLE))
        if rough:
            self.rough, self.share = True, share
        self.ceiling = float(np.clip(share, NEGLIGIBLE, UNCHECKED))


def _grid_step(changes: Array) -> float:
    """If one of these changes is zero, and the smallest are multiples of one step, that step. Otherwise zero."""
    levels = np.unique(np.abs(changes))[:GRID_VALUES]
    if len(levels) < GRID_VALUES or levels[0] > 0:
        return 0.0
    step = float(np.diff(levels).min())
    multiples = levels / step
    on_grid = (np.abs(multiples - multiples.round()) < OFF_GRID).all() and multiples[-1] < 1 / OFF_GRID**2
    return step if on_grid else 0.0

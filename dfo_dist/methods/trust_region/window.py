"""The window: the evaluations that a model is fitted to."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from dfo_dist.methods.desk import Device, Excerpt
from dfo_dist.problem import Array, Indices, Mask
from dfo_dist.problem.arrays import host, placed
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.samples import Purpose, Samples
from dfo_dist.problem.space import Space
from dfo_dist.surrogates.algebra import squares

MOST_POINTS = 3000
DEAR_POINTS = 800  # a window of this length makes a round dear enough to be planned on the trainer
USUAL_POINTS, CURVATURE_POINTS = 200, 480  # a window is longer only to hold enough gradients or batches
GRADIENTS, BATCHES = 8, 2  # that a window holds at least
NOISY_FACTOR = 3  # noise is averaged over a longer window
AGEING = 3  # the k-th newest point competes as if it were the (AGEING·k)-th nearest
BLOW_UP = 1e20  # a change in the objective this many times the usual says nothing about the incumbent's surroundings


def quadratic_unknowns(n: int) -> int:
    return n * (n + 3) // 2


def window_size(n: int, width: int, degree: int, least_squares: bool, noisy: bool) -> int:
    if degree <= 2:  # such a model cannot follow the objective far, and would take its own misfit for noise
        size = max(2 * n * degree, 2 * quadratic_unknowns(n) + 10 if noisy and degree == 2 else 0)
    else:  # enough for slopes and some curvature of residuals, or for the whole curvature of a scalar
        wanted = max(10 * n if least_squares else int(1.4 * quadratic_unknowns(n)) + 4 * n, 40)
        averaged = min(NOISY_FACTOR * wanted, USUAL_POINTS) if noisy else 0
        size = max(min(wanted, USUAL_POINTS if least_squares else CURVATURE_POINTS), averaged, GRADIENTS * n)
    return min(max(size, BATCHES * width), MOST_POINTS)


@dataclass(frozen=True)
class Window:
    """Samples about the incumbent, farthest first, and then the incumbent: all that a fit needs of a run."""

    space: Space
    goal: Goal
    scale: Array
    samples: Excerpt
    failed: Mask
    truncated: bool  # some candidates were left out

    @property
    def rows(self) -> Indices:
        """Of the successes, without the incumbent."""
        return self.samples.rows[:-1][~self.failed]

    @property
    def x(self) -> Array:
        return self.samples.x[-1]

    def steps(self) -> Array:
        return (np.array(self.samples.x[:-1]) - self.x) / self.scale

    def outputs(self) -> Array:
        """Of the successes, and then of the incumbent."""
        raws = zip(self.samples.raw, [*self.failed, False], strict=True)
        return self.goal.terms(np.array([raw for raw, failed in raws if not failed]))

    @classmethod
    def choose(
        cls, samples: Samples, row: int, candidates: Indices, scale: Array, distances: Array, size: int, noisy: bool
    ) -> "Window":
        """The `size` best-placed successes among `candidates`, oldest first, with the failures that lie among them."""
        # Without noise a repeat of the incumbent says nothing, and would hide the noise of rounding.
        others = np.flatnonzero((candidates != row) & ((distances > 0) | noisy))
        # The newest points were chosen for what they would tell, so they stay for a while, however far they lie.
        telling = np.array([samples.proposals[each].purpose is not Purpose.SURVEY for each in candidates[others]], bool)
        ages = np.where(telling, (telling.sum() - telling.cumsum()) * AGEING, len(others))
        if (discrete := samples.space.discrete).any():  # each assignment's best stays, however closely others crowd
            order = np.argsort(samples.values[candidates[others]])
            firsts = order[np.unique(samples.x[candidates[others][order]][:, discrete], axis=0, return_index=True)[1]]
            ages[firsts] = np.minimum(ages[firsts], np.argsort(np.argsort(distances[others][firsts])))
        chosen = others[np.argsort(np.minimum(np.argsort(np.argsort(distances[others])), ages))][: 3 * size]
        chosen = chosen[: np.searchsorted(np.cumsum(np.isfinite(samples.values[candidates[chosen]])), size) + 1]
        rows = candidates[chosen[np.argsort(-distances[chosen])]]
        failed, excerpt = _unusable(samples.values[rows], samples.values[row]), Excerpt.of(samples, np.r_[rows, row])
        return cls(samples.space, samples.goal, scale, excerpt, failed, len(chosen) < len(others))


def distances(samples: Excerpt, x: Array, metric: Array, device: Device) -> Array:
    return np.sqrt(host(squares(placed(np.array(samples.x) - x, device) @ placed(metric, device))))


def _unusable(values: Array, incumbent: float) -> Mask:
    """Failures, and blow-ups, which are as good as failures. Most of the values may be either."""
    changes = np.abs(values - incumbent)
    notable = np.sort(changes[changes > 0])
    usual = min(notable[len(notable) // 4], np.sqrt(BLOW_UP) * notable[0]) if notable.size else 0
    return ~(np.isfinite(changes) & (changes <= BLOW_UP * max(usual, abs(incumbent))))


def typical_change(outputs: Array) -> float:
    """From the last row. In this unit no square overflows."""
    changes, size = np.array([np.abs(each - outputs[-1]).max() for each in outputs]), np.abs(outputs[-1]).max()
    notable = np.sort(changes[changes > 1e-14 * size])
    return notable[len(notable) // 4] if notable.size else size or np.float64(1)


def compress(outputs: Array) -> tuple[Array, Array]:
    """The changes from the last row, and that row. Long residuals are rotated into the few dimensions they span."""
    table = outputs - outputs[-1]
    table[-1] = outputs[-1]
    if table.shape[1] > 2 * len(table):
        table = qr(table.T, mode="raw", overwrite_a=True, check_finite=False)[1].T
    return table[:-1], table[-1]

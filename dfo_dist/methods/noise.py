"""The one account of the objective's noise: what has been measured of it, and so how much a model may assume.

A model's likelihood estimates noise well, but cannot tell it from a poor fit. Repeats, printed digits and the
differences along a short line can. All deviations here are norms over the outputs.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import norm
from scipy.special import chdtri, comb

from dfo_dist.methods.base import Task
from dfo_dist.methods.rounding import rounding_error
from dfo_dist.problem import Array, Indices
from dfo_dist.problem.samples import Proposal, Purpose

NEGLIGIBLE = 1e-12  # noise below this share of the outputs is floating-point arithmetic
UNCHECKED = 1e-4  # the most noise, as a share of the outputs, that a model may assume without a check
DOUBT = 0.05  # the chance that the noise lies beyond either end of its band
ALIKE = 3  # outputs whose sizes are within this factor have much the same noise, of whichever kind
MEASURED, MOST_FREEDOM = 5, 30  # the degrees of freedom with which the noise is known, and beyond which none are sought
GRID_POINTS = 12  # the nearest, whose digits are read
LINE_POINTS, MOST_LINES = 7, 4
LINE_SPACING = 3e-4  # of the scales: far narrower than any true feature, and wider than most jumps are apart
WIDE_SPACING = 3e-2  # for rarer jumps, such as a change in an adaptive solver's number of steps
RARER = 10  # the factor by which the jumps that a wide line has missed may exceed its roughness
LONGER = 10  # the factor by which a line is lengthened, if it may have crossed no jump
LINE_OFFSET = 10  # spacings from the incumbent: descents stall beside kinks, and a line across one looks noisy
SPIKE = 30  # times the usual second difference along a line
RECENT = 200  # readings


@dataclass(frozen=True)
class Reading:
    """A measurement of the noise, where the outputs had this size."""

    size: float
    deviation: float
    freedom: float


@dataclass(frozen=True)
class Band:
    """What is known of the noise at one point."""

    least: float = 0.0
    shown: float = 0.0  # the most that the evidence supports; zero if there is none
    most: float = 0.0  # that a model may assume
    freedom: float = 0.0  # of the readings at outputs of this size
    proven: float = 0.0  # as much of `shown` as has been measured, and not presumed

    @property
    def likely(self) -> float:
        return float(np.sqrt(self.least) * np.sqrt(self.proven)) if self.least else 0.0

    @property
    def measured(self) -> bool:
        return self.freedom >= MEASURED


class Noise:
    def __init__(self, task: Task) -> None:
        self._task = task
        self.random = bool(task.noise)
        self.queue: list[Proposal] = []
        self.harmless = 0.0  # noise that is so small beside a fit's residuals that it needs only rough proof
        self.roughness: float | None = None  # the largest third differences along any wide line
        self._readings: list[Reading] = []
        self._rounding: Reading | None = None
        self._ceiling = NEGLIGIBLE if task.noise is False else UNCHECKED
        self._repeated = task.noise is False or isinstance(task.noise, float)
        self._awaited: set[Proposal] = set()
        self._line: dict[Proposal, int | None] = {}  # each point's sample, once it has one
        self.lines = MOST_LINES if task.noise is False else 0
        self._spacing = LINE_SPACING  # of the last line
        self._smooth: set[float] = set()  # the spacings at which a line has shown no noise
        self._origin = self._move = task.space.start
        self._seen = 0

    @property
    def waiting(self) -> bool:
        return bool(self._awaited)

    @property
    def found(self) -> bool:
        return self.random or bool(self._readings or self._rounding)

    def band(self, row: int) -> Band:
        """At this sample. Noise that was measured at other outputs may be additive, multiplicative or in between."""
        outputs, told = self._task.samples.outputs([row])[0], self._task.noise
        size = norm(outputs)
        least, shown, freedom = 0.0, np.inf if told is True else 0.0, 0.0
        if self._readings:
            least, shown, freedom = _extrapolate(self._readings, size)
        if self._rounding is not None:
            low, high, known = _extrapolate([self._rounding], size)
            if least <= high and told is not True:  # nothing has been measured that the rounding does not explain
                least, shown, freedom = low, high, known
        if isinstance(told, float):
            given = told * np.sqrt(outputs.size)
            least, shown, freedom = max(least, given), max(shown, 1.5 * given), max(freedom, MEASURED)
        presumed = self.harmless if self.roughness is None else min(self.harmless, RARER * self.roughness)
        return Band(least, max(shown, presumed), max(shown, presumed, self._ceiling * size), freedom, shown)

    def jumps(self, value: float) -> float:
        """The deviation that the jumps found on wide lines give a sum of squares of this value."""
        largest = max((each.deviation for each in self._readings), default=0.0)
        return self._task.goal.deviation(
            min(largest, self.roughness or 0, self.harmless), value, self._task.samples.length
        )

    def read_digits(self, rows: Indices) -> None:
        """Look for rounding in these samples, the nearest last. Regularly spaced ones would show a grid regardless."""
        if self._task.noise is False or self.random:
            return
        samples, discrete = self._task.samples, self._task.space.discrete
        rows = rows[(samples.x[rows] == samples.x[rows[-1]])[:, discrete].all(axis=1)]
        probes = (samples.x[rows] != self._task.space.start).sum(axis=1) < min(2, self._task.space.n)
        distinct = {
            samples.values[row]: row for row in rows[~probes] if samples.proposals[row].purpose != Purpose.CHECK
        }
        if generic := list(distinct.values())[-GRID_POINTS:]:
            outputs = samples.outputs(generic)
            if (deviation := rounding_error(outputs)) > NEGLIGIBLE * self._typical_size():
                self._rounding = Reading(norm(outputs[-1]), deviation, MOST_FREEDOM)

    def repeat(self, x: Array) -> None:
        """Find out whether there is random noise, unless that has been done."""
        if not self._repeated:
            self._repeated = True
            self._ask([x], Purpose.REPEAT)

    def measure(self, row: int, move: Array, width: int, spacing: float = LINE_SPACING) -> None:
        """Learn more of the noise at this sample, with a share of `width` workers. `move` is a scale long."""
        x, freedom = self._task.samples.x[row], self.band(row).freedom
        if self.waiting or (self.random and freedom >= MOST_FREEDOM):
            return
        self.repeat(x)
        if self.random:
            self._ask([x] * int(np.clip(MEASURED - freedom, 1, max(width // 4, 1))), Purpose.REPEAT)
        elif self.lines < MOST_LINES and (spacing == WIDE_SPACING or spacing not in self._smooth):
            space, offset = self._task.space, LINE_OFFSET * LINE_SPACING * move
            self.lines, self._spacing = self.lines + 1, spacing
            self._draw_line(space.around(x, offset), spacing * move)

    def withdraw(self, proposal: Proposal) -> None:
        self._awaited.discard(proposal)
        if proposal in self._line:
            self._line = {}

    def update(self) -> None:
        """Take in the samples that are new."""
        rows, self._seen = range(self._seen, len(self._task.samples)), len(self._task.samples)
        for row in rows:
            self._absorb(row)

    def _absorb(self, row: int) -> None:
        samples = self._task.samples
        proposal = samples.proposals[row]
        self._awaited.discard(proposal)
        twins = [each for each in samples.rows_at(proposal.x) if each <= row and np.isfinite(samples.values[each])]
        if len(twins) > 1 and twins[-1] == row and self._task.noise is not False:
            self._read_repeat(samples.outputs(twins[-MOST_FREEDOM:]))
        if proposal in self._line:
            self._line[proposal] = row
            rows = [each for each in self._line.values() if each is not None]
            if len(rows) == len(self._line):
                self._line = {}
                if np.isfinite(samples.values[rows]).all():
                    self._read_line(samples.outputs(rows))

    def _typical_size(self) -> float:
        """Of the outputs at the start. Near a minimum of zero their own size says nothing of their arithmetic."""
        samples = self._task.samples
        return float(norm(samples.outputs([samples.first])[0]))

    def _ask(self, points: list[Array] | Array, purpose: Purpose) -> list[Proposal]:
        proposals = [Proposal(x.copy(), purpose) for x in points]
        self._awaited.update(proposals)
        self.queue += proposals
        return proposals

    def _read_repeat(self, draws: Array) -> None:
        """Each new draw, against the mean of the earlier ones, is an independent reading."""
        self._repeated = True
        error, size = (draws[-1] - draws[:-1].mean(axis=0)) * np.sqrt(1 - 1 / len(draws)), norm(draws.mean(axis=0))
        if norm(error) > NEGLIGIBLE * size:
            if not self.random:
                self.random, self._rounding = True, None
            self._readings.append(Reading(size, norm(error), _effective_outputs(error)))

    def _draw_line(self, x: Array, move: Array) -> None:
        space = self._task.space
        self._origin, self._move = x, move
        end = space.around(x, (LINE_POINTS - 1) * move)
        self._line = dict.fromkeys(self._ask(np.linspace(x, end, LINE_POINTS), Purpose.CHECK))

    def _read_line(self, outputs: Array) -> None:
        """Differences of a smooth function fall with their order, and those of noise do not (Moré and Wild, 2011)."""
        if len(np.unique(outputs, axis=0)) <= LINE_POINTS // 2:  # too short to cross a step of the rounding
            if np.abs(self._move / self._task.space.scale).max() < 1e-2:
                self._draw_line(self._origin, LONGER * self._move)
            return
        third, fourth = (np.diff(outputs, k, axis=0) / np.sqrt(comb(2 * k, k)) for k in (3, 4))
        deviation, higher = (norm(each.ravel()) / np.sqrt(len(each)) for each in (third, fourth))
        size = norm(outputs[0])
        if self._spacing == WIDE_SPACING:
            self.roughness = max(self.roughness or 0, min(deviation, higher))
        if _one_kink(outputs):
            return
        if higher > deviation / 4 and deviation > NEGLIGIBLE * max(size, self._typical_size()):
            correlation = ((third[1:] / deviation) * (third[:-1] / deviation)).sum()
            if correlation >= 0:  # noise alternates; a steep rise does not
                return
            self._readings.append(Reading(size, deviation, len(third) / 2 * _effective_outputs(fourth[0])))
        else:
            self._smooth.add(self._spacing)
        self._ceiling = float(np.clip(deviation / (size + 1e-300), NEGLIGIBLE, UNCHECKED))


def _one_kink(outputs: Array) -> bool:
    """Whether a line bends in one place only, and one way. A jump bends it both ways, and noise everywhere."""
    bends = np.diff(outputs, 2, axis=0)
    bends -= np.median(bends, axis=0)
    sizes = np.sort([norm(bend) for bend in bends])
    return bool(sizes[-3] < sizes[-1] / SPIKE and norm(bends.sum(axis=0)) > sizes[-1] / 2)


def _effective_outputs(error: Array) -> float:
    """How many independent draws of one size the entries are worth."""
    squares = (error / (np.abs(error).max() + 1e-300)) ** 2
    return float(np.clip(3 * squares.sum() ** 2 / ((squares**2).sum() + 1e-300) - 2, 1, error.size))


def _extrapolate(readings: list[Reading], size: float) -> tuple[float, float, float]:
    """The least and the most noise at outputs of this size, from the readings nearest to it; and their freedom."""
    sizes, deviations, freedoms = np.array([(r.size, r.deviation, r.freedom) for r in readings[-RECENT:]]).T
    blur = ALIKE * deviations[-MEASURED:].mean()  # sizes that are lost in the noise are alike
    ratios = np.hypot(size, blur) / (np.hypot(sizes, blur) + 1e-300) + 1e-300
    distances = np.abs(np.log(ratios))
    near = distances <= distances.min() + np.log(ALIKE) / 2
    freedom, ratio = freedoms[near].sum(), np.median(ratios[near])
    deviation = norm(deviations[near] * np.sqrt(freedoms[near] / freedom))
    low, high = np.sqrt(min(freedom, MOST_FREEDOM) / chdtri(min(freedom, MOST_FREEDOM), [DOUBT / 5, 1 - DOUBT]))
    alike = distances.min() <= np.log(ALIKE)
    return deviation * low * min(ratio, 1), deviation * high * max(ratio, 1), float(freedom * alike)

"""The first points: x0, probes of each variable until its scale is known, and wider ones for the workers left over."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
from scipy.linalg import norm

from dfo_dist.methods.base import Task
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.scales import FARTHEST, NARROW, NEAR, WIDE, Axis, Finding, shared
from dfo_dist.methods.stopping import EPSILON
from dfo_dist.methods.yardsticks import FIRST_RADIUS
from dfo_dist.problem import Array, Mask
from dfo_dist.problem.geometry import directions
from dfo_dist.problem.samples import Proposal, Purpose

SMALL_START = 1e-3  # of the fallback scale: a start below this says nothing of its variable's size
MOST_PROBES = 20  # of one variable


class Start:
    """Probes go on beside the first steps, unless a scale is so doubtful that those would be wasted."""

    def __init__(self, task: Task, noise: Noise) -> None:
        self._task, self._noise, space = task, noise, task.space
        self._probes: dict[Proposal, int] = {}  # that are queued or pending, with the variable that each one moves
        self._rows: list[list[int]] = [[] for _ in range(space.n)]  # of each variable's probes
        self._tried: list[set[float]] = [set() for _ in range(space.n)]  # the offsets that were asked for
        self._findings = [Finding(scale, 0.0) for scale in space.scale]
        self._trusted = (space.scale >= SMALL_START * space.fallback) & (space.start != 0)
        self._unjudged: set[int] = set()
        self._strongest, self._noisy = 0.0, False  # the largest effect so far, and whether noise was allowed for
        self._points = self._design()
        self.origin = task.space.snap(space.start)
        self.urgent = [Proposal(self.origin.copy(), Purpose.START)]
        self.inherited: int | None = None  # how many samples were there before it began

    @property
    def scale(self) -> Array:
        space, scale = self._task.space, np.array([finding.scale for finding in self._findings])
        scale = np.where(space.informed, scale, shared(scale, self._effects))
        return space.scale if space.scale_given else np.clip(scale, space.least_scale, space.width)

    @property
    def probing(self) -> bool:
        return bool(self._probes)

    @property
    def heard(self) -> Mask:
        """The variables that have been seen to matter."""
        return self._effects > 0

    @property
    def variation(self) -> float:
        """The objective's typical change over a narrow probe."""
        effect = float(np.median(self._effects[self.heard])) if self.heard.any() else 0.0
        return self._task.goal.of_size(effect) * (1 if self._task.goal is self._task.goal.plain else 1 / NARROW**2)

    @property
    def _effects(self) -> Array:
        return np.array([finding.effect for finding in self._findings])

    @property
    def _first_gradient(self) -> int:
        """The evaluations before the first model, which does not wait for a last, partly filled round."""
        n, workers = self._task.space.n, self._task.workers
        return max(n + 1 - self._task.space.informed.sum(), 2) // workers * workers or min(n + 1, workers)

    @property
    def _doubtful(self) -> bool:
        return any(self._findings[variable].urgent for variable in self._probes.values())

    def finished(self, points: int | None) -> bool:
        """Whether there is enough for a first model."""
        samples, n = self._task.samples, self._task.space.n
        if samples.best is None or len(samples) < (points or self._first_gradient):
            return False
        if samples.constant:
            return not self.probing and len(samples) > 3 * n + 2
        return not self._doubtful

    def complete(self, sides: int) -> None:
        """Have each variable probed on this many sides, beside whatever else goes out. A prior can spare it that."""
        space, samples = self._task.space, self._task.samples
        lacks_forecast = samples.best is not None and np.isnan(samples.raw[samples.best]).any()
        wanted = np.flatnonzero(~space.informed | lacks_forecast).tolist()
        for offset in (NARROW, WIDE)[:sides]:
            self.urgent += filter(None, (self._probe(i, offset * space.scale[i]) for i in wanted))

    def propose(self, wanted: int) -> list[Proposal]:
        if wanted > 2 * self._task.space.n + 1:  # a worker can be spared to look for noise
            self._noise.repeat(self.origin)
        if self._doubtful:
            self.complete(1 + (wanted > self._task.space.n))
            return []
        return list(islice(self._points, max(wanted - len(self._noise.queue), 0)))

    def withdraw(self, proposal: Proposal) -> None:
        """The point was known already, or will not be evaluated."""
        if (variable := self._probes.pop(proposal, None)) is not None:
            self._rows[variable] += self._task.samples.rows_at(proposal.x)[:1]
            self._unjudged.add(variable)

    def absorb(self, row: int) -> None:
        self.withdraw(self._task.samples.proposals[row])

    def review(self) -> None:
        """Judge each variable whose probes are all back, and send the next."""
        self.begin()
        if self._noise.found and not self._noisy:
            self._noisy, self._unjudged = True, set(range(self._task.space.n))
        while self._judge():  # in a resumed run, the next probes may be known too
            pass

    def begin(self) -> None:
        """A resumed run has its probes already. After other earlier samples, the best of them is probed.

        So it is if it lacks a forecast, whose slopes would otherwise stay unknown.
        """
        samples, space = self._task.samples, self._task.space
        if self.inherited is not None:
            return
        self.inherited = len(samples)
        if samples.best is None:
            return
        places = [
            [self._task.space.moved(self.origin, i, side * s) for i, s in enumerate(space.scale)]
            for side in (NARROW, WIDE)
        ]
        if all(x is None or samples.is_new(x) for x in places[0]) or np.isnan(samples.raw[samples.best]).any():
            self.origin = samples.x[samples.best].copy()
            return
        for side, points in zip((NARROW, WIDE), places, strict=True):
            for i in (i for i, x in enumerate(points) if x is not None and samples.rows_at(x)):
                self._probe(i, side * space.scale[i])

    def _judge(self) -> bool:
        task, samples = self._task, self._task.samples
        origins = [row for row in samples.rows_at(self.origin) if np.isfinite(samples.values[row])]
        due = {i for i in self._unjudged - set(self._probes.values()) if self._rows[i]}
        if not origins or not due or len(samples) < self._first_gradient:
            return False
        self._unjudged -= due
        centre, band = samples.outputs(origins[:1])[0], self._noise.band(origins[0])
        axes, size = (
            {i: self._axis(i, centre) for i in sorted(due)},
            max(norm(centre), norm(samples.outputs([samples.first])[0])),
        )
        strongest = np.nanmax([self._strongest, *(axis.effects()[0] for axis in axes.values())])
        if strongest > NEAR * self._strongest > 0:  # beside this, those judged before may be faint
            self._unjudged |= {i for i in range(task.space.n) if self._rows[i]} - due
        self._strongest = strongest
        usual = NARROW * size if task.goal.squares else min(self._strongest, NARROW * size or np.inf)
        noise = max(band.likely, 4 * EPSILON * norm(centre))
        if size and not task.goal.squares:  # a scalar's zero is arbitrary, but a decrease is not
            size = max(size, centre[0] - np.nanmin(samples.values[[*origins, *chain(*self._rows)]]))
        for i, axis in axes.items():
            self._findings[i] = axis.judge(size, usual, noise)
            if not task.space.scale_given and len(self._rows[i]) < MOST_PROBES:
                probes = filter(None, (self._probe(i, offset) for offset in self._findings[i].wanted))
                self.urgent += islice(probes, max(2, task.workers // task.space.n))
        return True

    def _axis(self, i: int, centre: Array) -> Axis:
        samples, space, rows = self._task.samples, self._task.space, self._rows[i]
        rows = sorted(rows[:2], key=lambda row: abs(samples.x[row, i] - self.origin[i])) + rows[2:]
        changes = np.full((len(rows), centre.size), np.nan)
        for k in np.flatnonzero(np.isfinite(samples.values[rows])):
            changes[k] = samples.outputs([rows[k]])[0] - centre
        widest = max(space.scale[i], space.fallback[i]) / NARROW if self._trusted[i] else FARTHEST * space.fallback[i]
        offsets = samples.x[rows, i] - self.origin[i]
        return Axis(offsets, changes, space.scale[i], min(widest, space.width[i] / NARROW / 2), self._trusted[i])

    def _design(self) -> Iterator[Proposal]:
        space, rng = self._task.space, self._task.rng
        for offset in NARROW, WIDE:
            order = np.argsort(space.informed, kind="stable").tolist()
            yield from filter(None, (self._probe(i, offset * space.scale[i]) for i in order))
        while True:
            move = FIRST_RADIUS * directions(rng, 1, space.n)[0]
            scale = space.scale if space.scale_given else np.array([finding.scale for finding in self._findings])
            yield Proposal(space.around(self.origin, move * scale), Purpose.PERTURBATION)

    def _probe(self, variable: int, offset: float) -> Proposal | None:
        """None if it has been asked for or evaluated before, or if the variable cannot move."""
        if offset in self._tried[variable] or (x := self._task.space.moved(self.origin, variable, offset)) is None:
            return None
        self._tried[variable].add(offset)
        self._probes[proposal := Proposal(x, Purpose.PERTURBATION)] = variable
        if not self._task.samples.rows_at(x):
            return proposal
        self.withdraw(proposal)
        return None

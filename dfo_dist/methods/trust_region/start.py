"""The first points: x0, a perturbation of each variable, and wider ones for the workers left over."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np
from scipy.linalg import norm
from scipy.special import expit

from dfo_dist.methods.base import Task
from dfo_dist.methods.samples import Proposal, Purpose
from dfo_dist.methods.trust_region.noise import NoiseChecks
from dfo_dist.methods.trust_region.perturbations import directions, reflect
from dfo_dist.surrogates import Array

NARROW, WIDE, SCATTERED = 0.05, 0.2, 0.6  # of the scales; mixed widths reveal curvature at once
MOST_VARIETY = 5  # scattered points lie within this factor of SCATTERED
SMALL_START = 1e-3  # of the fallback scale: only such a start may have given a variable too small a scale
FAINT = 1e-4  # of the change that a well-scaled variable's perturbation makes to the outputs
WIDENING, MOST_WIDENINGS, FAR = 30, 3, 1e6
EFFECT_VARIANCE = 0.3  # of the logarithms of well-scaled variables' effects, at the least
OWN_UNITS = 3.0  # the prior log odds that each start shows its variable's size, against one size for all


class Start:
    """Also corrects, in `scale`, any variable whose perturbation was too small to matter, and perturbs it again."""

    def __init__(self, task: Task, checks: NoiseChecks) -> None:
        self._task, self._checks, self.scale = task, checks, task.space.scale
        self._probes: dict[Proposal, int] = {}  # the variable that each one perturbs
        self._unjudged: list[tuple[int, int]] = []  # variables, each with the sample that shows its effect
        self._widenings = np.zeros(task.space.n, dtype=int)
        self._awaited = np.ones(task.space.n, dtype=bool)  # the variables whose effect is not known yet
        self._effects = np.zeros(task.space.n)  # of each variable's perturbation on the outputs
        self._points = self._design()
        self.urgent = [Proposal(task.space.start, Purpose.START)]

    def finished(self, points: int | None) -> bool:
        """Whether there is enough for a first model. It does not wait for a gradient's last, partly filled round."""
        samples, n, workers = self._task.samples, self._task.space.n, self._task.workers
        if samples.best is None or len(samples) < (points or (n + 1) // workers * workers or n + 1):
            return False
        if samples.constant:
            return not self._awaited.any() and len(samples) > 3 * n + 2
        doubtful = (self.scale < SMALL_START * self._task.space.fallback) | (self._widenings > 0)
        return not (self._awaited & doubtful).any()

    def complete_gradient(self) -> None:
        """Have the perturbations that the first model did not wait for go out beside its steps."""
        samples = self._task.samples
        self.urgent += islice(self._points, max(self._task.space.n + 1 - len(samples) - len(samples.pending), 0))

    def likely_scale(self) -> Array:
        """`scale`, moved toward one size for all as far as the perturbations' effects suggest.

        If the variables share a unit, a start that happens to be small has a small effect. If each has its own unit,
        effects are unrelated to starts. The likelier account is the one that leaves less variance unexplained.
        """
        space, known = self._task.space, self._effects > 0
        if space.scale_given or known.sum() < 2:
            return self.scale
        effects, sizes = np.log(self._effects[known]), np.log(self.scale[known])
        own, shared = (np.log(left.var() + EFFECT_VARIANCE) for left in (effects, effects - sizes))
        share = expit((known.sum() - 1) / 2 * (own - shared) - OWN_UNITS)
        return np.minimum(self.scale * (np.median(self.scale) / self.scale) ** share, space.width)

    def propose(self, wanted: int) -> list[Proposal]:
        n = self._task.space.n
        if wanted > 2 * n + 1:  # a worker can be spared to look for noise
            self._checks.repeat(self._task.space.start)
        return list(islice(self._points, max(wanted - len(self._checks.queue), 0)))

    def withdraw(self, proposal: Proposal) -> None:
        """A perturbation fell on a known point. If that is x0, the objective rounded it away."""
        if (variable := self._probes.pop(proposal, None)) is None:
            return
        self._awaited[variable] = False
        if (proposal.x == self._task.space.start).all():
            self._widen(variable, 3 * self.scale[variable])
        else:
            self._unjudged += [(variable, row) for row in self._task.samples.rows_at(proposal.x)[:1]]

    def absorb(self, row: int) -> None:
        if (variable := self._probes.pop(self._task.samples.proposals[row], None)) is not None:
            self._unjudged.append((variable, row))

    def review(self) -> None:
        samples, space = self._task.samples, self._task.space
        origins = samples.rows_at(space.start)
        if not origins:
            return
        unjudged, self._unjudged = self._unjudged, []
        for variable, row in unjudged:
            rows, self._awaited[variable] = [origins[0], row], False
            if np.isfinite(samples.values[rows]).all() and self._widenings[variable] < MOST_WIDENINGS:
                before, after = samples.outputs(rows)
                self._effects[variable] = norm(after - before)
                self._judge(variable, np.abs(after - before).max() / (NARROW * np.abs(before).max() + 1e-300))

    def _judge(self, variable: int, effect: float) -> None:
        space, scale = self._task.space, self.scale[variable]
        if effect < FAINT and scale < SMALL_START * space.fallback[variable]:
            self._widen(variable, min(space.fallback[variable], scale / (effect + 1e-300)))
        elif effect == 0 and (self._task.samples.constant or scale < space.fallback[variable] / WIDENING):
            self._widen(variable, WIDENING * scale)

    def _widen(self, variable: int, scale: float) -> None:
        space = self._task.space
        scale = min(scale, space.width[variable], FAR * space.fallback[variable])
        if scale > 2 * self.scale[variable]:
            self._widenings[variable] += 1
            self._awaited[variable] = True
            self.scale = np.where(np.arange(space.n) == variable, scale, self.scale)
            self.urgent.append(self._probe(variable))

    def _design(self) -> Iterator[Proposal]:
        n, rng = self._task.space.n, self._task.rng
        yield from map(self._probe, range(n))
        for variable in range(n):
            yield self._moved(-WIDE * (np.arange(n) == variable))
        for drawn in count():  # the more workers there are, the more scales they can cover
            variety = min(1 + drawn / (2 * n + 10), MOST_VARIETY)
            yield self._moved(SCATTERED * variety ** rng.uniform(-1, 1) * directions(rng, 1, n)[0])

    def _probe(self, variable: int) -> Proposal:
        proposal = self._moved(NARROW * (np.arange(self._task.space.n) == variable))
        self._probes[proposal] = variable
        return proposal

    def _moved(self, move: Array) -> Proposal:
        space = self._task.space
        return Proposal(reflect(space.start, move * self.scale, space.lower, space.upper), Purpose.PERTURBATION)

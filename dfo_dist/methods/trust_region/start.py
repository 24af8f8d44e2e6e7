"""The first points: x0, a perturbation of each variable, and wider ones for the workers left over."""

from collections.abc import Iterator

import numpy as np

from dfo_dist._knobs import K
from dfo_dist.methods.base import Task
from dfo_dist.methods.samples import Proposal, Purpose
from dfo_dist.methods.trust_region.perturbations import directions, reflect
from dfo_dist.surrogates import Array

NARROW, WIDE, SCATTERED = K("h1", 0.02), K("h2", 0.1), K("h3", 0.24)  # of the scales; mixed widths reveal curvature
FAINT = 1e-5  # a variable whose perturbation has this share of the largest effect is on too small a scale
WIDENINGS = 3


class Start:
    """Proposes the first points, and corrects in `scale` any variable whose perturbation was too small to matter."""

    def __init__(self, task: Task, scale: Array) -> None:
        self._task, self.scale = task, scale
        self._probes: dict[Proposal, int] = {}  # the variable that each one perturbs
        self._effects: dict[int, int] = {}  # the sample that shows each variable's effect, until it is judged
        self._widened = np.zeros(task.space.n, dtype=int)
        self._strongest = 0.0
        self.retries: list[Proposal] = []
        self.points = self._design()

    @property
    def widening(self) -> bool:
        return bool(self.retries) or any(self._widened[variable] for variable in self._probes.values())

    def absorb(self, row: int) -> None:
        if (variable := self._probes.pop(self._task.samples.proposals[row], None)) is not None:
            self._effects[variable] = row

    def review(self) -> None:
        samples, space = self._task.samples, self._task.space
        origin = [row for row in samples.rows_at(space.start) if np.isfinite(samples.values[row])][:1]
        if not origin or not self._effects:
            return
        outputs = samples.outputs(origin)[0]
        effects = {
            variable: float(np.abs(samples.outputs([row])[0] - outputs).max())
            for variable, row in self._effects.items()
            if np.isfinite(samples.values[row])
        }
        self._effects = {}
        # The objective's own size is a yardstick only up to a point: it may hold a large constant.
        self._strongest = max([self._strongest, *effects.values()])
        reference = min(NARROW * np.abs(outputs).max(), self._strongest or np.inf) if space.n > 1 else 0
        for variable, effect in effects.items():
            small_start = self.scale[variable] < 1e-3 * space.fallback[variable] and not space.scale_given
            if effect == 0 or (small_start and effect < FAINT * max(reference, NARROW * np.abs(outputs).max())):
                self._widen(variable, space.fallback[variable] if small_start else 30 * self.scale[variable], effect, outputs)

    def _widen(self, variable: int, scale: float, effect: float, outputs: Array) -> None:
        space = self._task.space
        if effect:
            scale = min(scale, self.scale[variable] * NARROW * np.abs(outputs).max() / effect)
        scale = min(scale, space.upper[variable] - space.lower[variable])
        if self._widened[variable] < WIDENINGS and scale > 2 * self.scale[variable] and (
            self.scale[variable] < space.fallback[variable] or not self._strongest
        ):
            self._widened[variable] += 1
            self.scale = self.scale.copy()
            self.scale[variable] = scale
            self.retries.append(self._probe(variable))

    def _design(self) -> Iterator[Proposal]:
        space, rng = self._task.space, self._task.rng
        yield Proposal(space.start, Purpose.START)
        yield from map(self._probe, range(space.n))
        for move in -WIDE * np.eye(space.n):
            yield self._moved(move)
        while True:
            yield self._moved(SCATTERED * directions(rng, 1, space.n)[0])

    def _probe(self, variable: int) -> Proposal:
        proposal = self._moved(NARROW * (np.arange(self._task.space.n) == variable))
        self._probes[proposal] = variable
        return proposal

    def _moved(self, move: Array) -> Proposal:
        space = self._task.space
        return Proposal(reflect(space.start, move * self.scale, space.lower, space.upper), Purpose.PERTURBATION)

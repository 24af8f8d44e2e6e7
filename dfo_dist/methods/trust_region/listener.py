"""Deciding when to measure the noise: when it is in the way, and the model would have to be taken at its word."""

from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.noise import LINE_POINTS, LINE_SPACING, LONGER, WIDE_SPACING, Noise
from dfo_dist.methods.status import Status
from dfo_dist.methods.stopping import OFFSET
from dfo_dist.methods.trust_region.batch import Batch, confirming_points
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.progress import Progress
from dfo_dist.problem.geometry import directions

AUDIBLE = 1e-2  # of the gain that a step promises: less noise makes no difference to it
SUSPICIOUS_EFFORT = 2  # gradients or rounds without a decrease that stands out from the fitted noise
PRESSING = 0.7, 1.3  # of the most noise that is supported, and of the likeliest: a fit beyond both may want more
SCATTER = 0.1  # of a fit's value: if the next step would leave more, that is taken for the scatter of its data


@dataclass(frozen=True)
class Listener:
    task: Task
    noise: Noise

    def check(self, batch: Batch, progress: Progress, row: int, status: Status | None) -> None:
        """After a fit about the sample `row`, on which the descent would end with this `status`."""
        noise, local, width, n = self.noise, batch.local, batch.width, len(batch.local.x)
        band, gain = local.band, batch.trials.gains[0] * local.value_unit
        spare = width >= confirming_points(n) + LINE_POINTS and not noise.lines
        stalled = (status is not None and not status.success) or progress.stagnation >= SUSPICIOUS_EFFORT
        fitted, matters = np.sqrt(local.output_noise) * local.unit, local.noise > max(gain, progress.negligible) / 10
        pressing = fitted > max(PRESSING[0] * band.shown, PRESSING[1] * band.likely)
        affordable = width > n + LINE_POINTS or progress.stagnation >= 1
        if not noise.random and progress.tolerance.statistical(local.value) and gain < (1 - SCATTER) * local.value:
            # An adaptive solver's larger jumps are too rare for a line to be sure of crossing one.
            noise.harmless = OFFSET * np.sqrt(local.value - gain)
            presumes = matters and fitted > band.proven and (noise.roughness is None or (pressing and not status))
            if (spare and not status) or (presumes and (affordable or status is not None)):
                self._measure(local, row, width, WIDE_SPACING)
        if status is not None and status.success:
            return
        if noise.random:
            if (pressing and local.noise > AUDIBLE * gain) or ((matters or stalled) and not band.measured):
                self._measure(local, row, width, LINE_SPACING)
            return
        idle = spare and progress.nearly and not noise.found
        if idle or ((stalled or (matters and affordable)) and (pressing or not band.measured)):
            self._measure(local, row, width, LINE_SPACING)
        if stalled and progress.unexplained:
            self._measure(local, row, width, LONGER * LINE_SPACING)

    def _measure(self, local: Local, row: int, width: int, spacing: float) -> None:
        move = directions(self.task.rng, 1, len(local.x))[0] @ local.summary.kernel.inverse_metric
        if (move := move * ~local.space.discrete).any() or self.noise.random:
            self.noise.measure(row, local.scale * move / (np.abs(move).max() or 1), width, spacing)

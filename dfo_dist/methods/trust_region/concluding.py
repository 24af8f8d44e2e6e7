"""How a descent ends: at once, or after a search that needs no smooth model has had the last word."""

from collections.abc import Callable
from dataclasses import dataclass

from dfo_dist.methods.base import Task
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region.batch import Batch, confirming_points
from dfo_dist.methods.trust_region.cuts import cut_down
from dfo_dist.methods.trust_region.discrete import REMARK
from dfo_dist.methods.trust_region.edge import slide
from dfo_dist.methods.trust_region.finishing import Ending, Finish
from dfo_dist.methods.trust_region.grid import try_neighbours
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.progress import SURPRISE, Obstacle, Progress
from dfo_dist.methods.trust_region.ties import break_ties
from dfo_dist.methods.yardsticks import SIGNIFICANT


@dataclass(frozen=True)
class Conclusion:
    """Of a descent whose last `batch` is about the sample `row`. `refit` gives a model about the lowest point."""

    task: Task
    noise: Noise
    progress: Progress
    batch: Batch
    row: int
    refit: Callable[[], Local | None]

    def succeed(self, status: Status) -> Ending | Finish:
        task, local, negligible = self.task, self.batch.local, self.progress.negligible
        ending = Ending(status, self.progress.left, REMARK * bool(task.space.discrete.any()))
        if (held := local.region.lower == local.region.upper).any():
            return try_neighbours(task, self.refit, held, max(negligible, SIGNIFICANT * local.shown_noise), ending)
        fit = task.goal is task.goal.plain and self.progress.tolerance.statistical(self.batch.value)
        if fit and not self.noise.random and local.shown_noise > SURPRISE * negligible:
            return break_ties(task, local, negligible, confirming_points(task.space.n), ending)
        return ending

    def stall(self, last_resort: bool) -> Ending | Finish:
        """As a `last_resort`, cutting planes are tried even if no kink has been seen."""
        task, progress, local, value = self.task, self.progress, self.batch.local, self.batch.value
        rough, noise = max(progress.negligible, progress.tolerance.rough_gain(value)), local.shown_noise
        if progress.obstacle is Obstacle.EDGE:
            return slide(task, self.refit, rough, self.batch.width)
        if self.noise.random:
            return Ending(Status.NOISE_LEVEL if noise > progress.negligible else Status.SLOW_PROGRESS)
        if progress.left < 2 * self.noise.jumps(value):  # what looks like a kink is the edge of a jump
            return self.succeed(Status.NOISE_LEVEL)
        held = (local.region.lower == local.region.upper) | task.space.discrete
        if (progress.obstacle or last_resort) and not held.any():
            size = progress.tolerance.decrease(value) or local.value_unit
            return cut_down(task, self.row, local.scale, rough, noise, size, self.batch.width)
        return Ending(Status.SLOW_PROGRESS, progress.left)

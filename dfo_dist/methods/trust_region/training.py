"""What the trust-region method has the trainer do while evaluations are pending."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.desk import Kept, beside_model
from dfo_dist.methods.trust_region.descent import Descent
from dfo_dist.methods.trust_region.fitting import tuning_job
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.problem import Array
from dfo_dist.surrogates import TrainingJob
from dfo_dist.surrogates.jobs import StepJob

STEP_RADII = np.array([1, 0.3, 3])  # of the trust radius, most wanted first


class Training:
    """A job tunes the Taylor model further or, for "rbf" and "nn", finds trial steps on that surrogate."""

    def __init__(self, task: Task, surrogate: str) -> None:
        self._task, self._surrogate = task, surrogate
        self._trained: WeakKeyDictionary[Descent, int] = WeakKeyDictionary()  # how many samples each had then
        self._deliver: Callable[[Any], None] | None = None

    def job(self, descents: list[Descent]) -> TrainingJob | None:
        def news(descent: Descent) -> int:
            return descent.absorbed - self._trained.get(descent, 0)

        descent = max(descents, key=news, default=None)
        if descent is None or descent.local is None:
            return None
        steps = self._surrogate in ("rbf", "nn")
        if news(descent) < (max(self._task.space.n, descent.width) if steps else len(descent.local.rows)) / 2:
            return None
        self._trained[descent], local = descent.absorbed, descent.local
        if steps:
            self._deliver = lambda steps: setattr(descent, "suggested", local.points(steps))
            radii = descent.stride.radius * STEP_RADII[: max(1, descent.width // 8)]
            return _step_job(local, self._surrogate, radii, int(self._task.rng.integers(2**31)))
        if isinstance(local.held, Kept) and not local.held.lost:
            desk = local.held.desk
            self._deliver = lambda reply: descent.modeller.remember(rivals=(desk.read(reply),))
            return desk.job(_tune, local)
        self._deliver = lambda theta: descent.modeller.remember(rivals=(theta,))  # for the next fit's data to judge
        return tuning_job(local)

    def receive(self, trained: Any) -> None:
        if trained is not None and self._deliver is not None:
            self._deliver(trained)


def _tune(local: Local) -> Array:
    return tuning_job(local).run({}, "cpu")


@beside_model
def _step_job(local: Local, surrogate: str, radii: Array, seed: int) -> StepJob:
    data, centre, n = local.model.fit.data, local.summary.centre, len(local.x)
    near = slice(-10 * (n + 1), None)
    return StepJob(
        surrogate,
        np.vstack([data.points[near], np.zeros(n)]),
        centre + np.vstack([local.model.observed_changes()[near], 0 * centre]),
        np.zeros(n),
        local.region.lower,
        local.region.upper,
        radii,
        local.goal,
        seed=seed,
        noise=float(np.sqrt(local.output_noise / centre.size)),
    )

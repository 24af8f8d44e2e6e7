"""Running a finish: a search for where a smooth model cannot go, which is written as a generator of whole batches."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.status import Status
from dfo_dist.problem import Array
from dfo_dist.problem.samples import Proposal, Purpose, key


@dataclass(frozen=True)
class Ending:
    """With no status, the descent goes on."""

    status: Status | None
    left: float = np.inf  # to gain
    remark: str = ""


# It yields points, and is sent their values: infinity for a failure.
Finish = Generator[list[Proposal], Array, Ending]


class Finishing:
    def __init__(self, task: Task, finish: Finish) -> None:
        self._task, self._finish = task, finish
        self._batch: list[Proposal] = []
        self.queue: list[Proposal] = []
        self.awaited: set[Proposal] = set()
        self.ending: Ending | None = None
        self.advance()

    def advance(self) -> None:
        """Go on for as long as nothing is awaited."""
        samples = self._task.samples
        while self.ending is None and not self.awaited:
            values = [samples.values[samples.rows_at(each.x)] for each in self._batch]
            lowest = np.array([np.fmin.reduce(each, initial=np.inf) for each in values])
            try:
                self._batch = self._finish.send(lowest) if self._batch else next(self._finish)
            except StopIteration as end:
                self.ending = end.value
                return
            self.queue = list({key(each.x): each for each in self._batch if samples.is_new(each.x)}.values())
            self.awaited = set(self.queue)


def proposals(task: Task, points: Array | list[Array], purpose: Purpose) -> list[Proposal]:
    return [Proposal(task.space.snap(x), purpose) for x in points]

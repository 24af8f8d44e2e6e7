"""Surrogate models: arrays in, a model out."""

from typing import Any, Protocol


class TrainingJob(Protocol):
    """The slow part of a fit. It is picklable, so it can run on the trainer while evaluations are pending.

    A job that would work on a GPU says so by a true attribute `uses_gpu`. No other job is given one.
    """

    def run(self, memory: dict[str, Any], device: str) -> Any:
        """Train on `device` ("cpu" or "cuda") and return a picklable result that holds no device memory.

        `memory` stays with the trainer between jobs, for warm starts. It is empty again after a trainer is replaced.
        """

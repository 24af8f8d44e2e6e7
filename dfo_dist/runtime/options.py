"""The options of a run."""

import concurrent.futures
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dfo_dist.methods.choice import Choices
from dfo_dist.problem.arguments import is_number
from dfo_dist.runtime.executors.base import Executor, Needs

_RAY_RESOURCES = {"cpu": "CPU", "gpu": "GPU", "memory": "memory"}


@dataclass(frozen=True, kw_only=True)
class Options(Choices):
    """The keywords of `minimize` and `least_squares`."""

    max_time: float | None = None
    synchronous: bool = False
    callback: Callable[..., Any] | None = None
    executor: str | concurrent.futures.Executor | Executor = "ray"
    address: str | None = None
    resources: dict[str, float] | None = None
    timeout: float | None = None
    run_dir: str | os.PathLike[str] | bool | None = None
    warm_start: Any = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "max_time", "timeout":
            value = getattr(self, name)
            if value is not None and not (is_number(value) and value > 0):
                raise ValueError(f"{name} must be a positive number, not {value!r}")
            self._set(name, None if value == math.inf else value)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, not {self.callback!r}")
        if not isinstance(self.run_dir, str | os.PathLike | bool | None) or self.run_dir == "":
            raise ValueError(f"run_dir must be a path, or False to record nothing, not {self.run_dir!r}")
        given = isinstance(self.executor, concurrent.futures.Executor | Executor)
        if not given and self.executor not in ("ray", "inline"):
            raise ValueError(
                f"executor must be 'ray', 'inline' or a concurrent.futures.Executor, not {self.executor!r}"
            )
        self._set("resources", _read_resources(self.resources))

    @property
    def needs(self) -> Needs:
        return Needs(self.workers, self.max_evals, self.synchronous, self.address, self.resources or {})


def _read_resources(resources: Mapping[str, float] | None) -> dict[str, float]:
    """By Ray's names, leaving out what is zero. "CPU", "cpus" and "num_cpus" are one, and likewise for GPUs."""
    if not isinstance(resources, Mapping | None):
        raise ValueError(f"resources must be a mapping such as {{'cpus': 4, 'gpus': 1}}, not {resources!r}")
    amounts = {"CPU": 1.0}
    for name, amount in (resources or {}).items():
        if not (is_number(amount) and 0 <= amount < math.inf):
            raise ValueError(f"resources[{name!r}] must be a number, at least 0 (memory is in bytes), not {amount!r}")
        if amount > 1 and amount % 1 and name != "memory":
            raise ValueError(f"resources[{name!r}] must be a whole number if it is above 1, not {amount!r}")
        amounts[_RAY_RESOURCES.get(name.lower().removeprefix("num_").removesuffix("s"), name)] = float(amount)
    return {name: amount for name, amount in amounts.items() if amount}

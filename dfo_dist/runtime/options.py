"""The options of a run, and the description of its problem."""

import concurrent.futures
import difflib
import math
import numbers
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from dfo_dist.methods.choice import with_tolerance
from dfo_dist.methods.optimizer import Optimizer
from dfo_dist.runtime.executor import Executor
from dfo_dist.surrogates import Array

METHOD_OPTIONS = ("method", "surrogate", "noise", "target", "seed", "x_scale", "seek_global", "settings")
_OTHER_SPELLINGS = {  # what SciPy and other optimizers call our options
    "max_evals": ("maxfev", "maxfun", "max_nfev", "maxiter", "budget"),
    "workers": ("n_jobs", "n_workers", "num_workers", "max_workers", "batch_size"),
    "progress": ("disp", "verbose"),
    "tol": ("ftol", "xtol", "gtol", "xatol", "fatol"),
    "seed": ("rng", "random_state"),
}
_RAY_RESOURCES = {"cpu": "CPU", "gpu": "GPU", "memory": "memory"}


@dataclass(frozen=True)
class Options:
    """The keywords of `minimize` and `least_squares`. `Optimizer` checks those that it takes."""

    workers: int | None = None
    method: str = "trust-region"
    surrogate: str | None = None
    noise: str | bool | float = "auto"
    max_evals: int | None = None
    max_time: float | None = None
    target: float | None = None
    tol: float | None = None
    seed: int | None = 0
    synchronous: bool = False
    x_scale: Any = None
    seek_global: bool = False
    settings: Any = None
    callback: Callable[..., Any] | None = None
    executor: str | concurrent.futures.Executor | Executor = "ray"
    address: str | None = None
    resources: Mapping[str, float] | None = None
    timeout: float | None = None
    run_dir: str | os.PathLike[str] | bool | None = None
    warm_start: Any = None
    progress: bool | None = None

    @classmethod
    def read(cls, keywords: Mapping[str, Any]) -> "Options":
        meanings = {option.name: option.name for option in fields(cls)} | {"bounds": "bounds", "args": "args"}
        for name in keywords:
            if name not in meanings:
                meanings |= {other: ours for ours, others in _OTHER_SPELLINGS.items() for other in others}
                near = difflib.get_close_matches(name, meanings, n=1)
                hint = f"Did you mean {meanings[near[0]]!r}?" if near else f"There are: {', '.join(vars(cls()))}."
                raise TypeError(f"unknown option {name!r}. {hint}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name in "max_time", "timeout":
            value = getattr(self, name)
            if value is not None and not (_is_number(value) and value > 0):
                raise ValueError(f"{name} must be a positive number, not {value!r}")
        if self.timeout == math.inf:
            object.__setattr__(self, "timeout", None)
        for name in "synchronous", "seek_global", "progress":
            if getattr(self, name) not in (True, False, None):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, not {self.callback!r}")
        if not isinstance(self.run_dir, str | os.PathLike | bool | None) or self.run_dir == "":
            raise ValueError(f"run_dir must be a path, or False to record nothing, not {self.run_dir!r}")
        given = isinstance(self.executor, concurrent.futures.Executor | Executor)
        if not given and self.executor not in ("ray", "inline"):
            raise ValueError(
                f"executor must be 'ray', 'inline' or a concurrent.futures.Executor, not {self.executor!r}"
            )
        object.__setattr__(self, "resources", _read_resources(self.resources))
        object.__setattr__(self, "settings", with_tolerance(self.settings, self.method, self.tol))

    def optimizer(self, x0: Any, bounds: Any, least_squares: bool, quantize: Any = None) -> Optimizer:
        return Optimizer(
            x0,
            bounds=bounds,
            least_squares=least_squares,
            workers=1 if self.workers is None else self.workers,
            max_evals=self.max_evals,
            **{name: getattr(self, name) for name in METHOD_OPTIONS},
            quantize=quantize,
        )


@dataclass(frozen=True)
class Problem:
    """What a run was asked to do, as far as that can be written down."""

    x0: Array
    lower: Array
    upper: Array
    least_squares: bool
    names: list[str]
    metadata: dict[str, Any]  # the objective's own description of itself
    options: dict[str, Any]  # those that decide when the method has converged

    @classmethod
    def describe(cls, function: Any, optimizer: Optimizer, options: Options) -> "Problem":
        space = optimizer.space
        names, metadata = getattr(function, "names", None), getattr(function, "metadata", None)
        if not isinstance(names, list | tuple) or len(names) != space.x0.size:  # another meaning of the attribute
            names = [f"x[{i}]" for i in range(space.x0.size)]
        chosen = {name: getattr(options, name) for name in METHOD_OPTIONS}
        return cls(
            space.x0,
            space.expand(space.lower),
            space.expand(space.upper),
            optimizer.least_squares,
            [str(name) for name in names],
            metadata if isinstance(metadata, dict) else {},
            chosen | {"settings": options.settings and repr(options.settings)},
        )

    def optimizer(self) -> Optimizer:
        """One that can take in the run's history and give its answer."""
        chosen = {name: self.options[name] for name in ("method", "surrogate", "noise", "x_scale")}
        return Options(**chosen).optimizer(self.x0, Bounds(self.lower, self.upper), self.least_squares)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | np.bool_)


def _read_resources(resources: Mapping[str, float] | None) -> dict[str, float]:
    """By Ray's names, leaving out what is zero. "CPU", "cpus" and "num_cpus" are one, and likewise for GPUs."""
    if not isinstance(resources, Mapping | None):
        raise ValueError(f"resources must be a mapping such as {{'cpus': 4, 'gpus': 1}}, not {resources!r}")
    amounts = {"CPU": 1.0}
    for name, amount in (resources or {}).items():
        if not (_is_number(amount) and 0 <= amount < math.inf):
            raise ValueError(f"resources[{name!r}] must be a number, at least 0 (memory is in bytes), not {amount!r}")
        if amount > 1 and amount % 1 and name != "memory":
            raise ValueError(f"resources[{name!r}] must be a whole number if it is above 1, not {amount!r}")
        amounts[_RAY_RESOURCES.get(name.lower().removeprefix("num_").removesuffix("s"), name)] = float(amount)
    return {name: amount for name, amount in amounts.items() if amount}

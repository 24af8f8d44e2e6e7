"""The user's choices that concern the method, and the method that they make."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np

from dfo_dist.methods.base import Method, Task
from dfo_dist.methods.finite_difference import FiniteDifferenceSettings, Published, Relay
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.trust_region import TrustRegion, TrustRegionSettings
from dfo_dist.problem.arguments import is_number, read_distribution, read_goal, read_scale, whole
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.limits import Limited
from dfo_dist.problem.loss import Loss
from dfo_dist.problem.space import Space

MAX_WORKERS = 100_000
SURROGATES = {  # the first is the default
    "trust-region": ("taylor", "linear", "quadratic", "rbf", "nn"),
    "fd": ("rbf", "nn", "none"),
}
SETTINGS: dict[str, Any] = {"trust-region": TrustRegionSettings, "fd": FiniteDifferenceSettings}
OTHER_SPELLINGS = {  # what SciPy and other optimizers call our options
    "max_evals": ("maxfev", "maxfun", "budget"),
    "max_iterations": ("maxiter", "max_nfev"),
    "workers": ("n_jobs", "n_workers", "num_workers", "max_workers", "batch_size"),
    "progress": ("disp", "verbose"),
    "tol": ("ftol", "xtol", "gtol", "xatol", "fatol"),
    "seed": ("rng", "random_state"),
}


@dataclass(frozen=True, kw_only=True)
class Choices:
    """docs/api.md describes each. The problem file's [run] table is read by these annotations."""

    workers: int | None = None
    method: str = "trust-region"
    surrogate: str | None = None
    noise: bool | float | Literal["auto"] = "auto"
    max_evals: float | None = None  # people write 1e4
    max_iterations: float | None = None
    target: float | None = None
    tol: float | None = None
    seed: int | None = 0
    x_scale: float | list[float] | None = None
    seek_global: bool = False
    settings: Any = None
    loss: str | Loss = "linear"
    f_scale: float = 1.0
    prior: Any = None

    @classmethod
    def read(cls, keywords: Mapping[str, Any]) -> Self:
        known = [option.name for option in fields(cls)]
        for name in (name for name in keywords if name not in known):
            meanings = {other: ours for ours in ("bounds", "args", *known) for other in OTHER_SPELLINGS.get(ours, ())}
            near = difflib.get_close_matches(name, [*known, "bounds", "args", *meanings], n=1, cutoff=0.8)
            hint = f"Did you mean {meanings.get(near[0], near[0])!r}?" if near else f"There are: {', '.join(known)}."
            raise TypeError(f"unknown option {name!r}. {hint}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        for name, most in ("workers", MAX_WORKERS), ("max_evals", math.inf), ("max_iterations", math.inf):
            if getattr(self, name) is not None:
                self._set(name, whole(getattr(self, name), name, most))
        for name in (option.name for option in fields(self) if option.type in (bool, bool | None)):
            if getattr(self, name) not in (True, False, None):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.target is not None and (not is_number(self.target) or math.isnan(self.target)):
            raise ValueError(f"target must be a number, not {self.target!r}")
        if self.method not in SURROGATES:
            raise ValueError(f"method must be one of {', '.join(map(repr, SURROGATES))}, not {self.method!r}")
        if self.surrogate not in (None, *(known := SURROGATES[self.method])):
            raise ValueError(f"with method={self.method!r}, surrogate must be one of {known}, not {self.surrogate!r}")
        if self.seek_global and self.method == "fd":
            raise ValueError("seek_global needs method='trust-region'")
        if not isinstance(self.settings, (kind := SETTINGS[self.method]) | None):
            raise ValueError(f"for this method, settings must be a {kind.__name__}, not {self.settings!r}")
        if self.tol is not None:  # as in SciPy, it sets each of the method's tolerances
            if not is_number(self.tol) or not 0 < self.tol < 1:
                raise ValueError(f"tol must be a positive number below 1, not {self.tol!r}")
            tolerances = {name: self.tol for name in ("ftol", "xtol", "tolerance") if hasattr(kind, name)}
            self._set("settings", replace(self.settings or kind(), **tolerances))

    def pose(self, space: Space, goal: Goal) -> tuple[Space, Goal]:
        """With the options that belong to them."""
        space = replace(space, x_scale=read_scale(self.x_scale, space.x0.size))
        goal = read_goal(goal.plain, space, self.loss, self.f_scale, self.prior)
        if goal.prior is not None and self.prior is None:  # it came with the goal
            space = replace(space, deviations=goal.prior.marginals[1])
        elif goal.prior is not None:
            sigma = read_distribution(self.prior, space.x0.size)[1]
            space = replace(space, deviations=np.sqrt(sigma.diagonal()) if sigma.ndim == 2 else sigma)
        named = goal.outputs
        if space.linear is None and not space.levels and not (named and (named.has_limits or named.peak)):
            return space, goal
        if self.method == "fd":
            raise ValueError("method='fd' takes no constraints, maxima or discrete variables; use the default method")
        return space, Limited.of(goal)

    @property
    def known_noise(self) -> bool | float | None:
        noise: Any = self.noise
        if isinstance(noise, str) and noise == "auto":
            return None
        if isinstance(noise, bool | np.bool_):
            return bool(noise)
        if is_number(noise) and 0 <= noise < math.inf:
            return float(noise) or False
        raise ValueError(f"noise must be 'auto', True, False or a standard deviation, not {noise!r}")

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


def build_method(task: Task, choices: Choices, noise: Noise) -> Method:
    surrogate, settings = choices.surrogate or SURROGATES[choices.method][0], choices.settings
    settings = settings or SETTINGS[choices.method]()
    if choices.method == "fd":
        return Published(task, surrogate, settings) if settings.published else Relay(task, surrogate, settings, noise)
    return TrustRegion(task, surrogate, choices.seek_global, settings, noise)

"""An output as a user declares it."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dfo_dist.simulators.errors import ProblemError
from dfo_dist.simulators.limits import limits_of

_NEED_OBSERVATIONS = ("observed", "by", "weights", "decimal", "interpolate")


@dataclass(frozen=True)
class Output:
    """One named result. docs/problem-file.md describes each field."""

    file: str | None = None
    pattern: str | None = None
    json: str | None = None
    column: str | None = None
    header: list[str] | None = None
    target: float | list[float] | None = None
    weight: float = 1.0
    minimize: bool | Literal["max"] = False
    maximize: bool | Literal["min"] = False
    observations: str | None = None
    observed: str | None = None
    by: str | list[str] | None = None
    weights: str | None = None
    sigma: str | float | None = None
    decimal: Literal[".", ","] | None = None
    interpolate: bool = False
    log: bool = False
    group: str | None = None
    lower: float | list[float] | None = None
    upper: float | list[float] | None = None
    equals: float | list[float] | None = None
    every: bool | None = None

    def __post_init__(self) -> None:
        for group in (
            ("pattern", "json", "column"),
            ("pattern", "json", "observations"),
            ("target", "observations", "minimize", "maximize"),
            ("weights", "sigma"),
        ):
            if len(given := [key for key in group if self._has(key)]) > 1:
                raise ProblemError(f"give {given[0]} or {given[1]}, not both")
        for key in filter(self._has, () if self.observations else _NEED_OBSERVATIONS):
            raise ProblemError(f"{key} describes a file of observations, but there is no `observations`")
        if not 0 <= self.weight < math.inf:
            raise ProblemError(f"weight must be finite and not negative, not {self.weight}")
        if isinstance(self.sigma, str) and not self.observations:
            raise ProblemError("sigma names a column of observations, but there is no `observations`. Give a number.")
        if not isinstance(self.sigma, str | None) and not 0 < self.sigma < math.inf:
            raise ProblemError(f"sigma must be positive and finite, not {self.sigma}")
        for key, stated in ("a weight", self.weight != 1), ("sigma", self.sigma), ("log", self.log):
            if stated and self.target is None and not self.observations:
                raise ProblemError(f"{key} needs a target or observations")
        if self.target is not None and not (np.size(self.target) and np.isfinite(self.target).all()):
            raise ProblemError(f"target must be a finite number or a list of them, not {self.target}")
        if self.minimize not in (True, False, "max") or self.maximize not in (True, False, "min"):
            raise ProblemError('minimize is true, false or "max", and maximize is true, false or "min"')
        limits = limits_of(self)
        if self.every is not None and any(map(self._has, ("target", "observations", "minimize", "maximize"))):
            raise ProblemError(
                "every is for a limit or a forecast; a target or an objective says how many values count"
            )
        if self.every is False and limits is not None and limits.shape[1] > 1:
            raise ProblemError("with every = false only the last value counts, so give one limit")
        if self.log and self.target is not None and np.min(self.target) <= 0:
            raise ProblemError(f"with log = true, a target must be positive, not {np.min(self.target):g}")

    @property
    def peak(self) -> bool:
        return isinstance(self.minimize or self.maximize, str)

    def _has(self, key: str) -> bool:
        return getattr(self, key) is not None and getattr(self, key) is not False

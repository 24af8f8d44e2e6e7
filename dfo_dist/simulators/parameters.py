"""The parameters as a user declares them, and the space and the prior that they make."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.constraints import constrained
from dfo_dist.problem.formats import Rounding
from dfo_dist.problem.linear import Linear
from dfo_dist.problem.space import Space, Tie
from dfo_dist.simulators.errors import ProblemError, suggestion, under


@dataclass(frozen=True)
class Normal:
    """A prior. For a log parameter, `mean` is in its own unit and `sigma` is that of its natural logarithm."""

    sigma: float
    mean: float | None = None  # by default, the start


@dataclass(frozen=True)
class Tied:
    to: str
    factor: float | None = None  # by default the ratio of the two starts, or 1


@dataclass(frozen=True)
class Parameter:
    """One variable, or with `value` a constant. With `log`, the optimizer works on its logarithm."""

    start: float | None = None
    lower: float = -math.inf
    upper: float = math.inf
    log: bool = False
    prior: Normal | None = None
    tied: Tied | None = None
    value: int | float | str | None = None
    integer: bool = False
    values: list[int | float] | None = None

    def __post_init__(self) -> None:
        for key, kind in ("prior", Normal), ("tied", Tied):
            if isinstance(table := getattr(self, key), Mapping):
                object.__setattr__(self, key, kind(**table))
        if self.value is not None:
            for key in (
                key for key, given in vars(self).items() if key != "value" and given != getattr(Parameter, key)
            ):
                raise ProblemError(f"value makes it a constant, which has no {key}. For a first guess, write start.")
            if not isinstance(self.value, str) and not math.isfinite(self.value):
                raise ProblemError(f"value must be finite, not {self.value}")
        elif self.start is None and self.tied is None:
            raise ProblemError("start is missing")
        if not self.lower <= self.upper:
            raise ProblemError(f"lower, {self.lower:g}, must not be above upper, {self.upper:g}")
        if self.values is not None and not (self.values and np.isfinite(self.values).all()):
            raise ProblemError(f"values must be a list of finite numbers, not {self.values}")
        if self.values and self.integer:
            raise ProblemError("give integer or values, not both")
        if self.tied and (self.values or self.integer):
            raise ProblemError(f"a tied parameter follows {self.tied.to}, so make that one discrete")
        if self.start is not None:
            self._check_start(self.start)
        if self.tied and self.tied.factor is not None and not 0 < abs(self.tied.factor) < math.inf:
            raise ProblemError(f"a tie's factor must be finite and not zero, not {self.tied.factor}")
        if self.prior is not None:
            self._check_prior(self.prior)

    @property
    def whole(self) -> bool:
        """Whether it is given to the simulator without a decimal point."""
        return self.integer or isinstance(self.value, int) or {*map(type, self.values or ())} == {int}

    def _check_start(self, start: float) -> None:
        if not math.isfinite(start):
            raise ProblemError(f"start must be finite, not {start}")
        if not self.lower <= start <= self.upper:
            raise ProblemError(f"start, {start:g}, is outside the bounds [{self.lower:g}, {self.upper:g}]")
        if (self.integer and start % 1) or (self.values and start not in self.values):
            raise ProblemError(f"start, {start:g}, must be {'a whole number' if self.integer else 'one of the values'}")
        if self.log and min(self.values or [1]) <= 0:
            raise ProblemError("with log = true, the values must be positive")
        if self.log and (start <= 0 or -math.inf < self.lower < 0):
            raise ProblemError("with log = true, start must be positive and lower must not be negative")

    def _check_prior(self, prior: Normal) -> None:
        if self.tied:
            raise ProblemError(f"a tied parameter follows {self.tied.to}, so give that one the prior")
        if not prior.sigma > 0:
            raise ProblemError(f"a prior's sigma must be positive, not {prior.sigma}")
        if prior.mean is not None and not (0 if self.log else -math.inf) < prior.mean < math.inf:
            own = ": with log = true, it is a value of the parameter and not its logarithm" * self.log
            raise ProblemError(f"a prior's mean cannot be {prior.mean}{own}")


def space_of(parameters: Mapping[str, Parameter], formats: Mapping[str, list[str]], linear: Linear | None) -> Space:
    """A constant number is a fixed variable. A leader's bounds are narrowed to keep those of its followers."""
    names = list(parameters)
    rows = [[p.value] * 3 if p.value is not None else [p.start, p.lower, p.upper] for p in parameters.values()]
    x0, *limits = np.array(rows, dtype=float).T
    (lower, upper), ties = limits, [_tie(name, parameters) for name in names if parameters[name].tied]
    for i, leader, factor in ties:
        x0[i], (low, high) = factor * x0[leader], sorted(np.array([lower[i], upper[i]]) / factor)
        if not lower[i] <= x0[i] <= upper[i] and not np.isclose(x0[i], [lower[i], upper[i]], 1e-12, 0).any():
            raise ProblemError(f"its tie starts it at {x0[i]:g}, outside its bounds", "parameters", names[i])
        lower[leader], upper[leader] = (
            max(lower[leader], min(low, x0[leader])),
            min(upper[leader], max(high, x0[leader])),
        )
    log, specs = (
        np.array([p.log and not p.tied for p in parameters.values()]),
        [formats.get(name, []) for name in names],
    )
    for i, name in enumerate(names):
        with under("parameters", name):
            try:
                rounding = Rounding(float(lower[i]), float(upper[i]), log[i], specs[i])
            except ValueError as error:
                raise ProblemError(str(error)) from None
            for value in (parameters[name].values or ()) if specs[i] else ():
                if lower[i] <= value <= upper[i] and rounding(value) != value:
                    raise ProblemError(f"its format would write {value} as {rounding(value)}")
            if linear is not None and linear.matrix[:, i].any() and log[i] and parameters[name].prior:
                raise ProblemError("a parameter in a linear constraint cannot have a prior on its logarithm")
    space = Space(x0, np.array([lower, upper]), names, log, formats=specs, ties=tuple(ties))
    levels = {i: list(map(float, p.values or ())) for i, p in enumerate(parameters.values()) if p.integer or p.values}
    space.limits[0] = np.where([p.log and p.integer for p in parameters.values()], np.maximum(lower, 1), lower)
    try:
        return constrained(replace(space, x0=space.written(x0)), linear, levels)
    except ValueError as error:
        raise ProblemError(str(error), "constraints" if linear else "parameters") from None


def prior_of(parameters: Mapping[str, Parameter]) -> tuple[Array, Array] | None:
    """The means and the standard deviations, which are infinite where there is no prior."""
    if not any(p.prior for p in parameters.values()):
        return None
    means = [p.start if p.prior is None or p.prior.mean is None else p.prior.mean for p in parameters.values()]
    return np.array(means, dtype=float), np.array([p.prior.sigma if p.prior else np.inf for p in parameters.values()])


def _tie(name: str, parameters: Mapping[str, Parameter]) -> Tie:
    """To the first parameter along its chain that is not tied."""
    chain, factor = [name], 1.0
    while (tied := (follower := parameters[chain[-1]]).tied) is not None:
        key = "parameters", chain[-1], "tied"
        if tied.to not in parameters:
            hint = suggestion(tied.to, parameters, "parameters")
            raise ProblemError(f"{tied.to!r} is not a parameter with a number for its value. {hint}", *key)
        if tied.to in chain:
            raise ProblemError(f"the ties go in a circle: {' to '.join([*chain, tied.to])}", *key)
        start = parameters[tied.to].start
        if tied.factor is None and follower.start is not None and not (start and follower.start):
            raise ProblemError("give a factor, since it is not the ratio of two starts other than zero", *key)
        factor *= tied.factor or (follower.start / start if follower.start and start else 1)
        chain.append(tied.to)
    return Tie(list(parameters).index(name), list(parameters).index(chain[-1]), factor)

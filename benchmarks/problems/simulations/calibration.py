"""A calibration as a modeller poses it, and how one is made from a model with synthetic observations."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.integrate import ODEintWarning, odeint
from scipy.optimize import Bounds

from benchmarks.problems.problem import Problem, checksum, generator, printed
from dfo_dist.problem import Array
from dfo_dist.problem.loss import LOSSES

GOOD = 1.0  # a point is good if its χ² is within this of the least known
RELATIVE_ERROR = 0.03  # of each value, where a model names no error for the group
ERROR_FLOOR = 0.01  # of the group's largest value, added to that

Outputs = Mapping[str, ArrayLike]  # by group


class SimulationFailed(Exception):
    """The simulator gave up at these parameters."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibration(Problem):
    """Its value is χ²: the residuals are the misfits over their errors, followed by the prior's rows if it has one."""

    function: Callable[[Array], Array] = field(init=False)
    least_squares: bool = True
    simulate: Callable[[Array], Array]  # the raw outputs at x, as the simulator prints them, or NaN
    observed: Array
    sigma: Array
    groups: NDArray[np.str_]  # of each output
    logarithmic: bool  # whether x holds the logarithms of the simulator's parameters
    truth: Array  # the x that made the observations, or the published fit
    prior_mean: Array | None = None  # of x
    prior_sigma: Array | None = None  # standard deviations, or a covariance
    loss: tuple[str, float] | None = None  # with its f_scale; it does not apply to the prior

    def __post_init__(self) -> None:
        object.__setattr__(self, "function", self._residuals)

    @property
    def prior(self) -> tuple[Array, Array] | None:
        return None if self.prior_mean is None else (self.prior_mean, self.prior_sigma)

    def rho(self, z: Array) -> Array:
        """The loss of every row, as SciPy takes it with an f_scale of 1."""
        rho, rows = np.array([z, np.ones_like(z), np.zeros_like(z)]), slice(self.observed.size)
        if self.loss is not None:
            square = self.loss[1] ** 2
            rho[:, rows] = LOSSES[self.loss[0]](z[rows] / square) * [[square], [1], [1 / square]]
        return rho

    def reduce(self, outputs: Array) -> float:
        return super().reduce(outputs) if self.loss is None else float(self.rho(outputs**2)[0].sum())

    def target(self, floor: float = 0.0) -> float:
        return self.f_star + GOOD

    @cached_property
    def whitening(self) -> Array:
        sigma = self.prior_sigma
        return np.diag(1 / sigma) if sigma.ndim == 1 else np.linalg.inv(np.linalg.cholesky(sigma))

    def _residuals(self, x: Array) -> Array:
        misfits = (self.simulate(x) - self.observed) / self.sigma
        return misfits if self.prior_mean is None else np.r_[misfits, self.whitening @ (x - self.prior_mean)]


@dataclass(frozen=True)
class Model:
    """A simulator of positive parameters, with what a modeller knows about them."""

    run: Callable[[Array], Outputs]
    truth: ArrayLike
    start: ArrayLike | None = None  # by default the truth, scattered
    scatter: Array | float = 0.5  # σ of the logarithm of the start over the truth
    span: ArrayLike = 20.0  # the bounds are this factor below and above the start
    prior: float | None = None  # σ of each parameter as a share of its start, which is the prior's mean
    correlation: Array | None = None  # of that prior
    errors: Mapping[str, float] = field(default_factory=dict)  # of measurement, by group
    measured: tuple[Array, Array] | None = None  # real observations and their errors, in place of synthetic ones
    limits: tuple[Array, Array] | None = None  # published bounds, in place of the span

    def pose(self, name: str, logarithmic: bool, f_star: float) -> Calibration:
        rng, truth = generator(name), np.array(self.truth, dtype=float)
        scattered = truth * np.exp(self.scatter * rng.standard_normal(truth.size))
        start = scattered if self.start is None else np.broadcast_to(self.start, truth.shape).astype(float)
        lower, upper = self.limits or (start / self.span, start * self.span)
        exact = {group: np.ravel(values) for group, values in self.run(truth).items()}
        observed, sigma = self.measured or self._measure(exact, rng)
        posed = np.log if logarithmic else np.array
        x0 = posed(np.clip(start, lower, upper))
        has_prior = self.prior is not None
        spread = (self.prior or 0) * (np.ones(x0.size) if logarithmic else x0)
        spread = spread if self.correlation is None else np.outer(spread, spread) * self.correlation
        return Calibration(
            name,
            x0,
            f_star,
            Bounds(posed(lower), posed(upper)),
            simulate=partial(self._print, logarithmic=logarithmic, digits=5 + checksum(name) % 3, size=observed.size),
            observed=observed,
            sigma=sigma,
            groups=np.repeat(list(exact), [values.size for values in exact.values()]),
            logarithmic=logarithmic,
            truth=posed(np.clip(truth, lower, upper)),
            prior_mean=x0.copy() if has_prior else None,
            prior_sigma=spread if has_prior else None,
        )

    def _measure(self, exact: dict[str, Array], rng: np.random.Generator) -> tuple[Array, Array]:
        errors = [
            np.broadcast_to(self.errors.get(group, RELATIVE_ERROR * abs(y) + ERROR_FLOOR * abs(y).max()), y.shape)
            for group, y in exact.items()
        ]
        sigma = printed(np.concatenate(errors), 2)
        return printed(np.concatenate(list(exact.values())) + sigma * rng.standard_normal(sigma.size), 5), sigma

    def _print(self, x: Array, logarithmic: bool, digits: int, size: int) -> Array:
        try:
            outputs = self.run(np.exp(x) if logarithmic else x)
        except (SimulationFailed, ArithmeticError, np.linalg.LinAlgError):
            return np.full(size, np.nan)
        return printed(np.concatenate([np.ravel(values) for values in outputs.values()]), digits)


def integrate(rates: Callable[[Array, float], ArrayLike], initial: ArrayLike, times: ArrayLike, **band: int) -> Array:
    """Each state at the times after 0, one state a row, by LSODA at its default tolerances."""
    try:
        with warnings.catch_warnings(action="error", category=ODEintWarning):
            return odeint(rates, initial, np.r_[0, times], **band)[1:].T
    except (ODEintWarning, ValueError) as error:
        raise SimulationFailed from error

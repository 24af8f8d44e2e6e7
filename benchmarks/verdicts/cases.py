"""A problem with a known answer, and the ways in which a simulator spoils what is seen of it."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.optimize import Bounds, least_squares

from benchmarks.problems.problem import TOLERANCE
from dfo_dist.problem import Array

COST_SHARE = 1e-3  # of its least cost: how far short a fit with more residuals than parameters may end
Function = Callable[[Array], Array]


@dataclass(frozen=True)
class Case:
    """The outputs are compared with `measured` in least squares. Without it, the one output is the objective."""

    model: Function
    x0: Array
    answer: Array
    measured: Array | None = None
    seen: Function | None = None  # the model as the solver sees it, if that is not exactly
    noise: float = 0.0  # the standard deviation of each output that is seen, at the answer
    step: float = 0.0  # of the outputs' last printed digit there
    random: bool = False
    undetermined: tuple[int, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)

    def observe(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return (self.seen or self.model)(x) - (0 if self.measured is None else self.measured)

    def value(self, x: Array) -> float:
        """The true `fun`, or `cost`."""
        with np.errstate(all="ignore"):
            outputs = self.model(x)
            return float(outputs[0] if self.measured is None else ((outputs - self.measured) ** 2).sum() / 2)

    @property
    def value_noise(self) -> float:
        """The standard deviation of one evaluation of `value` at the answer."""
        if self.measured is None:
            return self.noise
        return self.noise * np.sqrt(2 * self.value(self.answer) + self.measured.size * self.noise**2 / 2)

    @property
    def exact(self) -> bool:
        return self.measured is None or self.value(self.answer) <= 1e-20 * (self.measured**2).sum()

    @property
    def good(self) -> float:
        """The highest true value that counts as the answer."""
        least = self.value(self.answer)
        gap = self.value(self.x0) - least or self.value(self.answer * 1.01 + 0.01) - least
        unseen = 2 * self.step if self.measured is None else self.measured.size * self.noise**2 / 2
        return least + max(TOLERANCE * gap if self.exact else COST_SHARE * least, self.value_noise, unseen)

    def errors(self) -> Array:
        """A fit's true standard errors, from central differences. They are NaN for a variable on a bound."""
        assert self.measured is not None
        bounds, x = self.options.get("bounds", Bounds()), self.answer
        widths = 1e-5 * np.maximum(np.abs(x - self.x0), 1e-7 * np.abs(x)) if (x != self.x0).all() else 1e-5 + 0 * x
        free = (x - bounds.lb > widths) & (bounds.ub - x > widths)
        moves = np.diag(widths)[free]
        jacobian = np.array([self.model(x + move) - self.model(x - move) for move in moves]).T / 2
        _, singular, basis = np.linalg.svd(jacobian / (norms := np.linalg.norm(jacobian, axis=0)), full_matrices=False)
        rank = free.sum() - bool(self.undetermined)
        errors = np.full(x.size, np.nan)
        errors[free] = np.linalg.norm(basis[:rank].T / singular[:rank], axis=1) * widths[free] / norms
        errors[list(self.undetermined)] = np.inf
        return errors * np.sqrt(2 * self.value(x) / (self.measured.size - rank))


def fitted(case: Case) -> Case:
    """With `answer` moved to the least cost near it."""
    bounds = case.options.get("bounds", Bounds())
    start, tight = np.clip(case.answer, bounds.lb, bounds.ub), dict.fromkeys(("ftol", "xtol", "gtol"), 1e-14)
    return replace(
        case,
        answer=least_squares(case.observe, start, "3-point", (bounds.lb + 0 * start, bounds.ub + 0 * start), **tight).x,
    )


def moved(case: Case, origin: Array, unit: Array) -> Case:
    """In the variables origin + unit·x."""

    def convert(function: Function | None) -> Any:
        return function and (lambda x: function((x - origin) / unit))

    x0, answer = origin + unit * case.x0, origin + unit * case.answer
    return replace(case, model=convert(case.model), seen=convert(case.seen), x0=x0, answer=answer)


def printed(case: Case, digits: int) -> Case:
    """Each output is written with this many significant digits."""
    sizes = np.abs(case.model(case.answer))
    steps = 10 ** (np.floor(np.log10(sizes + 1e-300)) + 1 - digits)

    def seen(x: Array) -> Array:
        return np.array([float(f"{output:.{digits - 1}e}") for output in case.model(x).tolist()])

    return replace(case, seen=seen, noise=float(np.sqrt((steps**2).mean() / 12)), step=float(steps.max()))


def noisy(case: Case, rng: np.random.Generator, additive: float = 0.0, relative: float = 0.0) -> Case:
    """Each output has normal noise, of a fixed size or in proportion to it."""

    def seen(x: Array) -> Array:
        outputs = case.model(x)
        return outputs + (additive + relative * outputs) * rng.standard_normal(outputs.size)

    noise = additive + relative * float(np.sqrt((case.model(case.answer) ** 2).mean()))
    return replace(case, seen=seen, noise=noise, random=True)


def jumping(case: Case, rng: np.random.Generator, size: float) -> Case:
    """As an adaptive solver: smooth within small cells of x, with a repeatable jump from each to the next."""
    planes = rng.standard_normal((3, case.x0.size)) / 10 ** rng.uniform(-6, -3)

    def seen(x: Array) -> Array:
        outputs, cell = case.model(x), zlib.crc32(np.floor(planes @ x).tobytes())
        return outputs + size * np.random.default_rng(cell).standard_normal(outputs.size)

    return replace(case, seen=seen, noise=size)


def failing(case: Case, fails: Callable[[Array], bool]) -> Case:
    return replace(case, seen=lambda x: case.model(x) * (np.nan if fails(x) else 1))

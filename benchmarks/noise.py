"""What a solver sees of a problem, and how close it must then come."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from benchmarks.problems.problem import TOLERANCE, Problem, printed
from dfo_dist.problem import Array

SIGMA = 0.01
DIGITS = 6


class Form(StrEnum):
    LEAST_SQUARES = "least-squares"  # the solver sees the residuals
    SCALAR = "scalar"  # it sees only the value


class Noise(StrEnum):
    NONE = "smooth"
    MULTIPLICATIVE = "1%"  # r (1 + ε)
    ADDITIVE = "additive"  # r + ε
    CHI_SQUARED = "chi2"  # √(r² + ε²)
    ROUNDED = "6-digits"

    @property
    def random(self) -> bool:
        return self not in (Noise.NONE, Noise.ROUNDED)


@dataclass(frozen=True)
class Case:
    problem: Problem
    form: Form
    noise: Noise

    @cached_property
    def start_value(self) -> float:
        return self.problem.value(self.problem.x0)

    @cached_property
    def target(self) -> float:
        problem = self.problem
        if self.noise not in (Noise.ADDITIVE, Noise.CHI_SQUARED):
            return problem.target({Noise.MULTIPLICATIVE: 1e-2, Noise.ROUNDED: 1e-5}.get(self.noise, 0.0))
        # The standard deviation of the noisy value at the optimum, as a share of the gap, up to a power of ten.
        variance = 2 * problem.outputs(problem.x0).size * SIGMA**4
        if self.noise is Noise.ADDITIVE:
            variance += 4 * SIGMA**2 * problem.f_star
        gap = self.start_value - problem.f_star
        return problem.f_star + gap * float(np.clip(10 ** np.ceil(np.log10(variance**0.5 / gap)), TOLERANCE, 0.1))

    def observe(self, x: Array, rng: np.random.Generator) -> tuple[Array, float]:
        """What the solver sees at x, as a vector, and the true value."""
        seen = self.problem.outputs(x)
        true = self.problem.reduce(seen)
        if self.noise.random:
            error = SIGMA * rng.standard_normal(seen.size)
            with np.errstate(all="ignore"):
                if self.noise is Noise.MULTIPLICATIVE:
                    seen = seen * (1 + error)
                else:
                    seen = seen + error if self.noise is Noise.ADDITIVE else np.hypot(seen, error)
        if self.form is Form.SCALAR:
            seen = np.array([self.problem.reduce(seen)])
        if self.noise is Noise.ROUNDED:
            seen = printed(seen, DIGITS)
        return seen, true

    def remaining(self, value: float) -> float:
        """The share of the way from f* to f(x₀) that a true value leaves, kept within [1e-10, 1]."""
        share = (value - self.problem.f_star) / (self.start_value - self.problem.f_star)
        return float(np.clip(np.nan_to_num(share, nan=1.0), 1e-10, 1))

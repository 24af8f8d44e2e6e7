"""NIST's 27 nonlinear regressions, with their certified parameters and standard deviations.

nist.json holds the numbers of the Statistical Reference Datasets of the US National Institute of Standards and
Technology (https://www.itl.nist.gov/div898/strd/nls/nls_main.shtml), which credits each set to those who measured it.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy import exp, pi
from numpy.polynomial.polynomial import polyval

from benchmarks.problems.problem import Problem
from dfo_dist.problem import Array


def _rational(b: Array, x: Array) -> Array:
    split = (len(b) + 1) // 2
    return polyval(x, b[:split]) / (1 + x * polyval(x, b[split:]))


def _cycles(b: Array, x: Array) -> Array:
    waves = (12, b[1], b[2]), b[3:6], b[6:9]
    return b[0] + sum(c * np.cos(2 * pi * x / period) + s * np.sin(2 * pi * x / period) for period, c, s in waves)


def _peaks(b: Array, x: Array) -> Array:
    return b[0] * exp(-b[1] * x) + sum(
        height * exp(-(((x - at) / width) ** 2)) for height, at, width in (b[2:5], b[5:])
    )


MODELS: dict[str, Callable[..., Array]] = {  # by a set's name, or by its name less the last character
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": _cycles,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-(((x - b[2]) / b[1]) ** 2) / 2),
    "Gauss": _peaks,
    "Hahn1": _rational,
    "Kirby2": _rational,
    "Lanczos": lambda b, x: b[::2] @ exp(-np.outer(b[1::2], x)),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, time, temperature: b[0] - b[1] * time * exp(-b[2] * temperature),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / pi,
    "Thurber": _rational,
}


@dataclass(frozen=True)
class Regression:
    name: str
    sum_of_squares: float
    starts: Array  # one far from the answer, and one near it
    certified: Array
    deviations: Array
    y: Array
    x: Array  # one predictor a row

    def residuals(self, parameters: Array) -> Array:
        model = MODELS.get(self.name) or MODELS[self.name[:-1]]
        return model(parameters, *self.x) - (np.log(self.y) if self.name == "Nelson" else self.y)


def regressions() -> dict[str, Regression]:
    sets = json.loads(Path(__file__).with_suffix(".json").read_text())
    return {
        name: Regression(name, entry.pop("sum_of_squares"), **{key: np.array(value) for key, value in entry.items()})
        for name, entry in sets.items()
    }


def fits() -> list[Problem]:
    """Each regression from each of its two starts."""
    return [
        Problem(f"{fit.name}/start{i + 1}", start, fit.residuals, True, fit.sum_of_squares)
        for fit in regressions().values()
        for i, start in enumerate(fit.starts)
    ]

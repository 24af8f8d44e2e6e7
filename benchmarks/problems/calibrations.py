"""Calibrations of ODEs and PDEs through an adaptive solver, whose tolerance makes the residuals slightly rough.

The observations are synthetic: the model at its true parameters, plus noise. The start is the truth, scattered.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import sin

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import ODEintWarning, odeint

from benchmarks.problems.problem import Problem, catalogue, generator
from dfo_dist.problem import Array

TOLERANCE = 1e-6  # of the solver
TIMES = 12
MEASUREMENT_ERROR = 0.02  # of each state's largest value
SCATTER = 0.5  # of the logarithm of each parameter's start
CELLS = 16  # of the PDEs, by the method of lines on the unit interval
CENTRES = (np.arange(CELLS) + 0.5) / CELLS
BUMP = np.exp(-(((CENTRES - 0.25) / 0.12) ** 2))
_DIFFERENCE = np.diff(np.eye(CELLS), axis=0) * CELLS
LAPLACIAN = -_DIFFERENCE.T @ _DIFFERENCE  # with no flux through the ends
UPWIND = (np.eye(CELLS) - np.eye(CELLS, k=-1)) * CELLS


@dataclass(frozen=True)
class Model:
    rates: Callable[..., ArrayLike]  # of the state and then the parameters
    truth: Sequence[float]
    initial: ArrayLike
    duration: float

    def simulate(self, parameters: Array) -> Array:
        """The states at each time, or NaN if the solver gives up."""
        times, values = np.linspace(0, self.duration, TIMES + 1), parameters.tolist()
        try:
            with warnings.catch_warnings(action="error", category=ODEintWarning):
                states = odeint(lambda y, _: self.rates(y, *values), self.initial, times, rtol=TOLERANCE, atol=1e-8)
        except (ODEintWarning, ArithmeticError, ValueError):
            return np.full((TIMES, np.size(self.initial)), np.nan)
        return states[1:]


def _predators(y: Array, birth: float, eaten: float, death: float, fed: float) -> ArrayLike:
    prey, predators = y.tolist()
    return prey * (birth - eaten * predators), predators * (fed * prey - death)


def _epidemic(y: Array, contact: float, onset: float, recovery: float, waning: float) -> ArrayLike:
    s, e, i, r = y.tolist()
    return (
        waning * r - contact * s * i,
        contact * s * i - onset * e,
        onset * e - recovery * i,
        recovery * i - waning * r,
    )


def _pinene(y: Array, k1: float, k2: float, k3: float, k4: float, k5: float) -> ArrayLike:
    a, _, c, _, e = y.tolist()
    return -(k1 + k2) * a, k1 * a, k2 * a - (k3 + k4) * c + k5 * e, k3 * c, k4 * c - k5 * e


def _cracking(y: Array, k1: float, k2: float, k3: float) -> ArrayLike:
    oil, petrol = y.tolist()
    return -(k1 + k3) * oil**2, k1 * oil**2 - k2 * petrol


def _neuron(y: Array, a: float, b: float, c: float) -> ArrayLike:
    voltage, recovery = y.tolist()
    return c * (voltage - voltage**3 / 3 + recovery), (a - voltage - b * recovery) / c


def _enzyme(y: Array, binding: float, release: float, turnover: float, total: float) -> ArrayLike:
    substrate, bound, _ = y.tolist()
    net = binding * substrate * (total - bound) - release * bound
    return -net, net - turnover * bound, turnover * bound


def _drug(y: Array, uptake: float, most: float, half: float, out: float, back: float) -> ArrayLike:
    gut, blood, tissue = y.tolist()
    exchange = out * blood - back * tissue
    return -uptake * gut, uptake * gut - most * blood / (half + blood) - exchange, exchange


def _bioreactor(y: Array, fastest: float, half: float, gain: float, decay: float) -> ArrayLike:
    cells, food = y.tolist()
    growth = fastest * food / (half + abs(food)) * cells
    return growth - decay * cells, -growth / gain


def _pendulum(y: Array, stiffness: float, friction: float, drag: float) -> ArrayLike:
    angle, speed = y.tolist()
    return speed, -stiffness * sin(angle) - (friction + drag * abs(speed)) * speed


def _robertson(y: Array, k1: float, k2: float, k3: float) -> ArrayLike:
    a, b, c = y.tolist()
    return k3 * b * c - k1 * a, k1 * a - k3 * b * c - k2 * b * b, k2 * b * b


def _gene(y: Array, k1: float, k2: float, k3: float, d1: float, d2: float, d3: float, half: float) -> ArrayLike:
    message, protein, repressor = y.tolist()
    made = k1 / (1 + (repressor / half) ** 4)
    return made - d1 * message, k2 * message - d2 * protein, k3 * protein - d3 * repressor


def _virus(y: Array, supply: float, loss: float, entry: float, death: float, burst: float, clear: float) -> ArrayLike:
    healthy, infected, virus = y.tolist()
    new = entry * healthy * virus
    return supply - loss * healthy - new, new - death * infected, burst * infected - clear * virus


def _heat(u: Array, conductivity: float, rise: float, loss: float, power: float) -> ArrayLike:
    return LAPLACIAN @ (u * (conductivity + rise * u)) - loss * u + power * BUMP


def _invasion(u: Array, diffusion: float, growth: float, capacity: float) -> ArrayLike:
    return diffusion * (LAPLACIAN @ u) + growth * u * (1 - u / capacity)


def _plume(u: Array, dispersion: float, velocity: float, decay: float, leak: float) -> ArrayLike:
    return dispersion * (LAPLACIAN @ u) - velocity * (UPWIND @ u) - decay * u + leak * BUMP


def _burgers(u: Array, viscosity: float, steepening: float, drag: float) -> ArrayLike:
    return viscosity * (LAPLACIAN @ u) - steepening * (UPWIND @ (u * u)) - drag * u


MODELS = {
    "predators": Model(_predators, (0.55, 0.028, 0.8, 0.024), (30, 4), 12),
    "epidemic": Model(_epidemic, (0.6, 0.25, 0.12, 0.01), (0.99, 0.005, 0.005, 0), 80),
    "pinene": Model(_pinene, (5.9e-5, 3e-5, 2e-5, 2.7e-4, 4e-5), (100, 0, 0, 0, 0), 36000),
    "cracking": Model(_cracking, (12, 8, 1), (1, 0), 1),
    "neuron": Model(_neuron, (0.2, 0.2, 3), (-1, 1), 8),
    "enzyme": Model(_enzyme, (3, 1, 0.8, 0.5), (2, 0, 0), 10),
    "drug": Model(_drug, (1.2, 15, 20, 0.5, 0.2), (100, 0, 0), 12),
    "bioreactor": Model(_bioreactor, (0.5, 2, 0.45, 0.03), (0.1, 10), 18),
    "pendulum": Model(_pendulum, (4, 0.2, 0.1), (2, 0), 5),
    "robertson": Model(_robertson, (0.04, 3e7, 1e4), (1, 0, 0), 100),
    "gene": Model(_gene, (2, 1, 0.7, 0.4, 0.3, 0.25, 1.5), (0.1, 0.2, 2.5), 24),
    "virus": Model(_virus, (10, 0.05, 2e-4, 0.5, 100, 3), (200, 1, 10), 30),
    "heat": Model(_heat, (0.02, 0.01, 0.5, 3), np.zeros(CELLS), 2),
    "invasion": Model(_invasion, (0.005, 2, 1.5), 0.2 * BUMP, 3),
    "plume": Model(_plume, (0.01, 0.4, 0.3, 0.5), BUMP, 2),
    "burgers": Model(_burgers, (0.01, 0.5, 0.2), BUMP, 1.5),
}


def calibration(name: str, f_star: float) -> Problem:
    model, rng = MODELS[name], generator(name)
    truth = np.array(model.truth, dtype=float)
    exact = model.simulate(truth)
    size = abs(exact).max(axis=0 if exact.shape[1] < CELLS else None)  # a PDE's cells share one unit
    observed = exact + MEASUREMENT_ERROR * size * rng.standard_normal(exact.shape)
    x0 = truth * np.exp(SCATTER * rng.standard_normal(truth.size))
    return Problem(name, x0, lambda x: ((model.simulate(x) - observed) / size).ravel(), True, f_star)


def calibrations() -> list[Problem]:
    return [calibration(name, **entry) for name, entry in catalogue()["calibrations"].items()]

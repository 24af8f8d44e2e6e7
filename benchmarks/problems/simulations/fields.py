"""Our own models with a parameter for each layer or cell. The data do not determine them all, so each has a prior."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from benchmarks.problems.problem import generator
from benchmarks.problems.simulations.calibration import Model, Outputs, integrate
from dfo_dist.problem import Array


def _patchy(name: str, shape: tuple[int, ...], spread: float, length: float) -> Array:
    """A log-normal field about 1, correlated over `length` cells."""
    smooth = gaussian_filter(generator(name, 1).standard_normal(shape), length)
    return np.exp(spread * (smooth - smooth.mean()) / smooth.std()).ravel()


def _correlation(shape: tuple[int, ...], length: float) -> Array:
    """That of `_patchy`, with a hundredth of the variance left to each cell alone."""
    cells = np.indices(shape).reshape(len(shape), -1).T
    return 0.99 * np.exp(-cdist(cells, cells, "sqeuclidean") / (2 * length) ** 2) + 0.01 * np.eye(len(cells))


def borehole() -> Model:
    """Heat from two heaters spreads through 48 layers of unknown conductivity, and is lost sideways."""
    layers = 48
    heating = np.zeros((2, layers + 1))
    heating[0, 12] = heating[1, 36] = 10
    gradient = np.diff(np.eye(layers + 1), axis=0)

    def run(conductivity: Array) -> Outputs:
        decay, modes = np.linalg.eigh(gradient.T * conductivity @ gradient + 0.005 * np.eye(layers + 1))
        growth = -np.expm1(-np.outer((5, 20, 80), decay)) / decay
        warming = (growth[:, None] * (heating @ modes)) @ modes[::3].T
        return {"upper heater": warming[:, 0], "lower heater": warming[:, 1]}

    errors = {"upper heater": 0.1, "lower heater": 0.1}
    return Model(run, 2.5 * _patchy("borehole", (layers,), 0.4, 2), 2.5, span=10, prior=0.4, errors=errors)


def _magnetotelluric(thicknesses: Array) -> Callable[[Array], Outputs]:
    induction = 8e-7j * np.pi**2 * np.logspace(-2, 3.5, 30)

    def run(resistivity: Array) -> Outputs:
        intrinsic = np.sqrt(np.outer(resistivity, induction))
        damping = np.tanh(intrinsic[:-1] * (thicknesses / resistivity[:-1])[:, None])
        impedance = intrinsic[-1]
        for own, damped in zip(intrinsic[-2::-1], damping[::-1], strict=True):
            impedance = own * (impedance + own * damped) / (own + impedance * damped)
        return {"resistivity": abs(impedance**2 / induction), "phase": np.angle(impedance, deg=True)}

    return run


def sounding() -> Model:
    """A magnetotelluric sounding of 44 layers of unknown resistivity, in ohm metres."""
    run = _magnetotelluric(20 * 1.14 ** np.arange(43))
    return Model(run, 100 * _patchy("sounding", (44,), 0.2, 2), 100, prior=0.25, errors={"phase": 0.5})


def crust() -> Model:
    """The same with 64 layers and far greater contrasts."""
    run = _magnetotelluric(20 * 1.09 ** np.arange(63))
    return Model(run, 100 * _patchy("crust", (64,), 0.8, 3), 100, span=100, prior=0.8, errors={"phase": 1})


def catalyst() -> Model:
    """A second-order reaction along a bed of 90 cells of unknown activity, at four flows."""

    def run(activity: Array) -> Outputs:
        left = 1 / (1 + np.outer((0.01, 0.03, 0.1, 0.3), np.cumsum(activity)))
        return {"reactant": left[:, 8::9], "heat": (activity * left**2).reshape(4, 6, -1).sum(axis=2)}

    return Model(run, _patchy("catalyst", (90,), 0.6, 4), 1, span=50, prior=0.6)


def bridge() -> Model:
    """A continuous girder of 56 segments of unknown stiffness: its sag under five loads, and six frequencies."""
    bending, free = np.diff(np.eye(58), 2, axis=0), np.setdiff1d(np.arange(58), [0, 25, 57])

    def run(stiffness: Array) -> Outputs:
        squares, modes = np.linalg.eigh((bending.T * stiffness @ bending)[np.ix_(free, free)])
        return {"sag": (modes[2::6] / squares) @ modes[[5, 14, 31, 40, 49]].T, "frequency": np.sqrt(squares[:6])}

    return Model(run, _patchy("bridge", (56,), 0.4, 2), 1, prior=0.4)


def tissue() -> Model:
    """Light diffuses through 14 by 14 cells of unknown absorption, between 8 lamps and 12 sensors on the rim."""
    side = 14
    cells = np.arange(side**2).reshape(side, side)
    rim = np.r_[cells[0, :-1], cells[:-1, -1], cells[-1, :0:-1], cells[:0:-1, 0]]
    lamps, sensors = np.eye(side**2)[:, rim[3::6][:8]], rim[1::4][:12]

    def run(absorption: Array) -> Outputs:
        band = np.zeros((side + 1, side, side))
        band[0], band[1, :, :-1], band[-1, :-1] = 4 + absorption.reshape(side, side), -1, -1
        light = solveh_banded(band.reshape(side + 1, -1), lamps, lower=True, check_finite=False)
        return {"attenuation": -np.log(light[sensors])}

    truth = 0.15 * _patchy("tissue", (side, side), 0.6, 1.5)
    return Model(run, truth, 0.15, span=50, prior=0.6, errors={"attenuation": 0.03})


def plate() -> Model:
    """Electrical tomography of a plate of 10 by 12 cells, earthed at its rim, with a current at six places in turn."""
    rows, columns = 12, 10
    currents = np.eye(rows * columns)[:, [22, 27, 54, 67, 92, 97]]

    def run(conductivity: Array) -> Outputs:
        cells = np.pad(conductivity.reshape(rows, columns), 1, mode="edge")
        across = 2 / (1 / cells[1:-1, 1:] + 1 / cells[1:-1, :-1])
        down = 2 / (1 / cells[1:, 1:-1] + 1 / cells[:-1, 1:-1])
        band = np.zeros((columns + 1, rows, columns))
        band[0] = across[:, 1:] + across[:, :-1] + down[1:] + down[:-1]
        band[1, :, :-1], band[-1, :-1] = -across[:, 1:-1], -down[1:-1]
        voltages = solveh_banded(band.reshape(columns + 1, -1), currents, lower=True, check_finite=False)
        return {f"source {i + 1}": voltages[11:110:7, i] for i in range(6)}

    return Model(run, _patchy("plate", (rows, columns), 0.8, 1.5), 1, span=100, prior=0.8)


def smooth_plate() -> Model:
    """The same plate, with a prior that knows how smooth it is."""
    return replace(plate(), correlation=_correlation((12, 10), 1.5))


def smooth_tissue() -> Model:
    return replace(tissue(), correlation=_correlation((14, 14), 1.5))


def river() -> Model:
    """Five tributaries flood a river of 55 reaches, each with its own speed and seepage, past 11 gauges."""
    reaches = 55

    def run(parameters: Array) -> Outputs:
        speed, seepage = parameters.reshape(2, reaches)

        def rates(stored: Array, t: float) -> ArrayLike:
            flow = speed * stored * np.sqrt(abs(stored))
            change = -flow - seepage * stored
            change[1:] += flow[:-1]
            change[0] += 1
            change[::11] += 2 * t * 1.5**-t
            return change

        stored = integrate(rates, np.ones(reaches), np.arange(2, 17, 2), ml=1, mu=0)[4::5]
        return {"flow": speed[4::5, None] * stored**1.5, "stage": stored[:, ::3]}

    start = np.repeat([0.9, 0.01], reaches)
    return Model(run, start * _patchy("river", (2 * reaches,), 0.5, 2), start, span=30, prior=0.5)

"""Our own systems of ODEs, with 6 to 30 parameters."""

from math import exp, sin

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.problems.problem import generator
from benchmarks.problems.simulations.calibration import Model, Outputs, integrate
from dfo_dist.problem import Array


def catchment() -> Model:
    """Two storms on a soil store that feeds a quick and a slow reservoir. Millimetres and days."""

    def run(parameters: Array) -> Outputs:
        capacity, shape, evaporation, percolation, quick_time, slow_time = parameters.tolist()

        def rates(y: Array, t: float) -> ArrayLike:
            soil, quick, slow = y.tolist()
            rain, wet = 30 * exp(-(((t - 4) / 2) ** 2)) + 45 * exp(-(((t - 15) / 2.5) ** 2)), abs(soil) / capacity
            runoff, recharge = rain * wet**shape, percolation * wet**2
            return (
                rain - runoff - recharge - evaporation * wet,
                runoff - quick / quick_time,
                recharge - slow / slow_time,
            )

        soil, quick, slow = integrate(rates, (40, 0, 30), np.arange(1, 31))
        return {"flow": quick / quick_time + slow / slow_time, "soil": soil[2::3]}

    return Model(run, (180, 2.2, 4, 6, 1.8, 25))


def reactor() -> Model:
    """An exothermic reaction and its sequel in a cooled batch, from two temperatures. Moles a litre, kelvin, hours."""

    def run(parameters: Array) -> Outputs:
        first, second, first_energy, second_energy, heating, cooling = parameters.tolist()

        def rates(y: Array, _: float) -> ArrayLike:
            feed, product, temperature = y.tolist()
            warmth = (1 / 330 - 1 / temperature) / 8.314
            made, lost = first * exp(first_energy * warmth) * feed**2, second * exp(second_energy * warmth) * product
            return -made, made - lost, heating * (made + 0.5 * lost) - cooling * (temperature - 320)

        runs = [integrate(rates, (2, 0, start), np.linspace(0.25, 4, 12)) for start in (310, 345)]
        return dict(zip(("feed", "product", "temperature"), np.hstack(runs), strict=True))

    return Model(run, (0.6, 0.15, 45e3, 70e3, 18, 1.2), span=(20, 20, 4, 4, 5, 20), errors={"temperature": 0.3})


def glucose() -> Model:
    """Glucose and insulin after a meal, with insulin acting through a remote compartment. Minutes."""

    def run(parameters: Array) -> Outputs:
        emptying, dose, effectiveness, delay, sensitivity, secretion, half, clearance = parameters.tolist()

        def rates(y: Array, t: float) -> ArrayLike:
            sugar, action, insulin = y.tolist()
            meal, excess = dose * emptying**2 * t * exp(-emptying * t), (sugar - 90) ** 2
            return (
                meal - effectiveness * (sugar - 90) - action * sugar,
                delay * (sensitivity * (insulin - 8) - action),
                secretion * excess / (half**2 + excess) - clearance * (insulin - 8),
            )

        sugar, _, insulin = integrate(rates, (90, 0, 8), np.r_[5:60:5, 60:241:15])
        return {"glucose": sugar, "insulin": insulin}

    return Model(run, (0.035, 260, 0.015, 0.03, 4e-4, 12, 60, 0.12), errors={"glucose": 1.5})


def plankton() -> Model:
    """A spring bloom of nutrients, phytoplankton, zooplankton and detritus. Days."""

    def run(parameters: Array) -> Outputs:
        uptake, half, grazing, satiation, efficiency, death, predation, recycling = parameters.tolist()

        def rates(y: Array, _: float) -> ArrayLike:
            n, p, z, d = y.tolist()
            grown, eaten = uptake * n / (half + abs(n)) * p, grazing * p * p / (satiation**2 + p * p) * z
            dead = death * p + predation * z * z + (1 - efficiency) * eaten
            return (
                recycling * d - grown,
                grown - eaten - death * p,
                efficiency * eaten - predation * z * z,
                dead - recycling * d,
            )

        states = integrate(rates, (8, 0.2, 0.1, 0), np.arange(2, 31, 2))
        return dict(zip(("nutrient", "phytoplankton", "zooplankton", "detritus"), states, strict=True))

    return Model(run, (0.8, 1.5, 0.7, 2, 0.4, 0.06, 0.08, 0.1), span=(20, 20, 20, 20, 2.5, 20, 20, 20))


def cascade() -> Model:
    """Three kinases in a row, the last of which inhibits the first, at two doses of the stimulus."""

    def run(parameters: Array) -> Outputs:
        on1, on2, on3, off1, off2, off3, half1, half2, half3, feedback, fading = parameters.tolist()

        def rates(y: Array, _: float) -> ArrayLike:
            stimulus, a, b, c = y.tolist()
            return (
                -fading * stimulus,
                on1 * stimulus * (1 - a) / (1 + (c / feedback) ** 2) - off1 * a / (half1 + abs(a)),
                on2 * a * (1 - b) - off2 * b / (half2 + abs(b)),
                on3 * b * (1 - c) - off3 * c / (half3 + abs(c)),
            )

        times = 0.5, 1, 2, 3, 5, 7, 10, 15, 20
        runs = [integrate(rates, (dose, 0, 0, 0), times)[1:] for dose in (0.3, 2)]
        return dict(zip(("first", "second", "third"), np.hstack(runs), strict=True))

    return Model(run, (1.2, 1.5, 0.9, 0.5, 0.4, 0.25, 0.6, 0.4, 0.5, 0.4, 0.15), scatter=0.7, span=100)


def building() -> Model:
    """Two rooms, a wall and a radiator over two days of sun and heating. Celsius, kilowatts and hours."""

    def run(parameters: Array) -> Outputs:
        south_mass, north_mass, wall_mass, water_mass, inner, outer, door, draught, panel, window = parameters.tolist()

        def rates(y: Array, t: float) -> ArrayLike:
            south, north, wall, water = y.tolist()
            outside, sun = 4 + 5 * sin(0.262 * t - 2), exp(3 * sin(0.262 * t - 1.5) - 3)
            emitted, passed = panel * (water - north) * abs(water - north) ** 0.3, door * (north - south)
            return (
                (window * sun + passed + inner * (wall - south) + draught * (outside - south)) / south_mass,
                (emitted - passed + inner * (wall - north) + draught * (outside - north)) / north_mass,
                (inner * (south + north - 2 * wall) + outer * (outside - wall)) / wall_mass,
                (2.5 + 2.5 * sin(0.5 * t) - emitted) / water_mass,
            )

        south, north, _, water = integrate(rates, (16, 18, 12, 30), np.arange(2, 49, 2))
        return {"rooms": (south, north), "radiator": water}

    truth = 0.8, 1.1, 9, 0.25, 0.2, 0.15, 0.12, 0.04, 0.035, 3
    return Model(run, truth, scatter=0.7, span=100, errors={"rooms": 0.1, "radiator": 0.5})


def competition() -> Model:
    """Four competing species from three inocula: a growth rate for each, and the effect of each on each."""
    rng = generator("competition", 1)
    inocula = np.full((3, 4), 0.02) + 0.3 * np.eye(3, 4)

    def run(parameters: Array) -> Outputs:
        growth, effects = parameters[:4], parameters[4:].reshape(4, 4)

        def rates(y: Array, _: float) -> ArrayLike:
            return y * (growth - y.reshape(3, 4) @ effects).ravel()

        states = integrate(rates, inocula.ravel(), np.linspace(1.5, 18, 12)).reshape(3, 4, -1)
        return {f"species {i + 1}": states[:, i] for i in range(4)}

    return Model(run, np.r_[rng.uniform(0.5, 1, 4), (rng.uniform(0.15, 0.5, (4, 4)) + 0.6 * np.eye(4)).ravel()])


def frame() -> Model:
    """Five storeys released from a sway, each with a stiffness, a damping and a hardening."""
    rng, drift = generator("frame", 1), np.eye(5) - np.eye(5, k=-1)

    def run(parameters: Array) -> Outputs:
        stiffness, damping, hardening = parameters.reshape(3, 5)
        linear = np.block([[np.zeros((5, 5)), np.eye(5)], [-drift @ drift.T * stiffness, -drift @ drift.T * damping]])
        cubic = np.vstack([np.zeros((5, 5)), -drift @ drift.T * hardening])
        states = integrate(
            lambda y, _: linear @ y + cubic @ y[:5] ** 3, np.r_[1, -0.8, 1.2, 0.9, -1, [0] * 5], np.arange(1, 21) / 4
        )
        return {"drift": states[:5], "speed": states[5:]}

    truth = np.repeat([2, 0.25, 0.8], 5) * np.exp(0.3 * rng.standard_normal(15))
    return Model(run, truth, start=np.repeat([2, 0.25, 0.8], 5), errors={"drift": 0.01, "speed": 0.03})


def pathway() -> Model:
    """A chain of nine metabolites, each with a saturable step and a leak, after a pulse at either of two places."""
    rng, chain = generator("pathway", 1), np.eye(9, k=1) - np.eye(9)

    def run(parameters: Array) -> Outputs:
        fastest, half, leak = parameters.reshape(3, 9)

        def rates(y: Array, _: float) -> ArrayLike:
            pools = y.reshape(2, 9)
            return ((fastest * pools / (half + abs(pools))) @ chain - leak * pools).ravel()

        states = integrate(rates, 5 * np.eye(9)[[0, 4]].ravel(), (0.5, 1, 2, 3, 5, 8, 12, 16)).reshape(2, 9, -1)
        return {f"metabolite {i + 1}": states[:, i] for i in range(9)}

    start = np.repeat([1.5, 1, 0.05], 9)
    return Model(run, start * np.exp(0.7 * rng.standard_normal(27)), start, span=100, prior=1)


def regions() -> Model:
    """An outbreak in a ring of eight regions, each with its contact rate, recovery rate and share of reported cases."""
    rng, neighbours = generator("regions", 1), np.roll(np.eye(8), 1, 0) + np.roll(np.eye(8), -1, 0)

    def run(parameters: Array) -> Outputs:
        (contact, recovery, reported), travel = parameters[:24].reshape(3, 8), parameters[24]
        mixing = contact[:, None] * (np.eye(8) + travel * neighbours)

        def rates(y: Array, _: float) -> ArrayLike:
            new = y[:8] * (mixing @ y[8:])
            return np.concatenate([-new, new - recovery * y[8:]])

        susceptible, ill = np.split(integrate(rates, np.r_[[1] * 8, [0.01, 0.001] * 4], np.arange(5, 61, 5)), 2)
        return {"cases": 1e5 * reported[:, None] * ill, "immune": 1 - susceptible[:, [4, 11]]}

    start = np.r_[np.repeat([0.35, 0.15, 0.1], 8), 0.05]
    return Model(run, start * np.exp(0.35 * rng.standard_normal(25)), start, prior=0.5)

"""Problems with integers or catalogues, small enough to enumerate."""

import numpy as np

from benchmarks.designs.problems import structures
from benchmarks.designs.problems.design import Design, Limit, pose
from dfo_dist.problem import Array


def inventory() -> Design:
    """The yearly cost of four goods that share a store, over the pallets in an order of each."""
    ordering, holding = np.array([900, 2600, 400, 5200]), np.array([14, 22, 9, 35])
    return pose(
        lambda x: (np.sum(ordering / x + holding * x) + 0.02 * (x @ [1, 1.5, 0.7, 1.2]) ** 2.6, []),
        [10, 3, 12, 4],
        allowed=dict.fromkeys(range(4), range(1, 16)),
    )


def pipeline() -> Design:
    """The cost of four pipes in series and of their pump, over their diameters in metres."""
    lengths, flows = np.array([800, 1200, 500, 900]), np.array([0.2, 0.13, 0.07, 0.03])

    def simulate(x: Array) -> tuple[float, list[float]]:
        head = np.sum(10.67 * lengths * (flows / 130) ** 1.852 / x**4.87)
        return 900 * lengths @ x**1.4 + 9000 * head**1.2, []

    sizes = [0.1, 0.125, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7]
    return pose(simulate, [0.25, 0.5, 0.15, 0.4], allowed=dict.fromkeys(range(4), sizes))


def redundancy() -> Design:
    """Tillman's five stages in series: the parts in parallel that fail least, within a volume, a cost and a weight."""
    failing = np.array([0.2, 0.15, 0.1, 0.35, 0.25])

    def simulate(x: Array) -> tuple[float, list[float]]:
        joints = np.exp(x / 4)
        used = [x**2 @ [1, 2, 3, 4, 2], (x + joints) @ [7, 7, 5, 9, 4], (x * joints) @ [7, 8, 8, 6, 9]]
        return 1 - np.prod(1 - failing**x), used

    limits = [Limit(upper=most) for most in (110, 175, 200)]
    return pose(simulate, np.ones(5), limits=limits, allowed=dict.fromkeys(range(5), range(1, 7)))


def staffing() -> Design:
    """The cheapest crews at five stations, with Sakasegawa's waiting times, for two routes through them."""
    work, service = np.array([2.6, 1.7, 3.4, 0.9, 2.2]), np.array([12, 8, 15, 6, 20])

    def simulate(x: Array) -> tuple[float, list[float]]:
        waits = service * (work / x) ** (np.sqrt(2 * x + 2) - 1) / (x - work)
        return x @ [41, 33, 58, 27, 49], [waits[:3].sum(), waits[2:].sum()]

    crews = {index: np.ceil(load) + np.arange(6) for index, load in enumerate(work)}
    return pose(simulate, [7, 6, 8, 5, 7], limits=[Limit(upper=4), Limit(upper=5)], allowed=crews)


def stock_truss() -> Design:
    """The ten-bar truss in five groups of stock sections."""
    sections = [1.62, 3.13, 4.97, 7.97, 11.5, 16, 22, 26.5, 33.5]
    variables = {"x0": np.full(5, 16), "allowed": dict.fromkeys(range(5), sections)}
    return structures.ten_bars().sizing(np.array([0, 1, 2, 3, 1, 1, 3, 4, 4, 1]), 0.1, 25, 2, **variables)


def stock_pylon() -> Design:
    """The 25-bar tower in five groups of stock sections."""
    (truss, groups), sections = structures.twenty_five_bars(), [0.1, 0.3, 0.6, 0.9, 1.3, 1.7, 2.2, 2.8, 3.4]
    variables = {"x0": np.full(5, 2.8), "allowed": dict.fromkeys(range(5), sections)}
    return truss.sizing(np.array([0, 1, 2, 0, 0, 3, 1, 4])[groups], 0.1, 40, 0.35, **variables)


def vessel() -> Design:
    """Sandgren's pressure vessel: plates in sixteenths of an inch for the shell and heads, the radius and length."""

    def simulate(x: Array) -> tuple[float, list[float]]:
        shell, head, radius, length = x
        cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
        cost += shell**2 * (3.1661 * length + 19.84 * radius)
        return cost, [shell / radius, head / radius, np.pi * radius**2 * (length + 4 / 3 * radius)]

    limits = [Limit(lower=least) for least in (0.0193, 0.00954, 1_296_000)]
    return pose(simulate, [1.25, 0.75, 50, 120], 10, 200, limits, {0: np.arange(10, 25) / 16, 1: np.arange(4, 15) / 16})


def coil() -> Design:
    """After Sandgren's compression spring: a wire gauge, whole turns and the diameter, in inches and pounds."""

    def simulate(x: Array) -> tuple[float, list[float]]:
        wire, turns, diameter = x
        index, stiffness = diameter / wire, 11.5e6 * wire**4 / (8 * turns * diameter**3)
        shear = 8000 * ((4 * index - 1) / (4 * index - 4) + 0.615 / index) * diameter / (np.pi * wire**3)
        free_length = 1000 / stiffness + 1.05 * (turns + 2) * wire
        return np.pi**2 * diameter * wire**2 * (turns + 2) / 4, [shear, free_length, index, 700 / stiffness]

    limits = Limit(upper=189e3), Limit(upper=14), Limit(lower=3), Limit(lower=1.25)
    gauges = [0.207, 0.225, 0.244, 0.263, 0.283, 0.307, 0.331, 0.362, 0.394, 0.4375, 0.5]
    return pose(simulate, [0.362, 12, 2], 0.7, 3, limits, {0: gauges, 1: range(3, 21)})


def stock_beam() -> Design:
    """A cantilever of three segments with stock widths."""
    widths = dict.fromkeys(range(3), (1.6, 2, 2.4, 2.8, 3.1, 3.5, 4))
    return structures.stepped_beam(3, x0=np.repeat([3.5, 50], 3), lower=20, upper=80, allowed=widths)


def gearbox() -> Design:
    """Golinski's speed reducer, with whole teeth and a stock module."""

    def simulate(x: Array) -> tuple[float, Array]:
        (face, module, teeth), spans, shafts = x[:3], x[3:5], x[5:]
        weight = 0.7854 * face * module**2 * (3.3333 * teeth**2 + 14.9334 * teeth - 43.0934)
        weight += (0.7854 * spans - 1.508 * face + 7.4777 * shafts) @ shafts**2
        pitch = module * teeth
        teeth_stresses = 27 / (face * module * pitch), 397.5 / (face * pitch**2)
        sags, room = 1.93 * spans**3 / (pitch * shafts**4), ([1.5, 1.1] * shafts + 1.9) / spans
        stresses = np.sqrt((745 * spans / pitch) ** 2 + [16.9e6, 157.5e6]) / ([110, 85] * shafts**3)
        return weight, np.r_[teeth_stresses, sags, room, stresses, face / module]

    box = [2.6, 0, 0, 7.3, 7.3, 2.9, 5], [4.4, 0, 0, 8.3, 8.3, 3.9, 5.5]
    allowed = {1: [0.5, 0.55, 0.6, 0.7, 0.8], 2: range(17, 29)}
    return pose(simulate, [3.5, 0.7, 24, 8, 8, 3.5, 5.3], *box, [Limit(upper=1, count=8), Limit(5, 12)], allowed)


def _stages(count: Array, ratios: Array) -> Array:
    return count * (ratios ** (0.286 / count) - 1)


def compressors() -> Design:
    """The cost of two cooled trains in series: the stages of each, the pressure between and the coolers' approach."""

    def simulate(x: Array) -> tuple[float, list[float]]:
        stages, (pressure, approach) = x[:2], x[2:]
        ratios = np.array([pressure, 200 / pressure]) * 1.02**stages
        power = (290 + approach) * _stages(stages, ratios) @ [1, 1.08]
        return power + stages @ [11, 6 + 0.2 * pressure] + 30 * stages.sum() / approach**0.7, []

    return pose(simulate, [1, 7, 30, 25], 2, [0, 0, 100, 50], allowed=dict.fromkeys(range(2), range(1, 11)))


def insulation() -> Design:
    """The cost of a heated tank of fixed volume: layers on its wall and roof, its radius and its temperature rise."""

    def simulate(x: Array) -> tuple[float, list[float]]:
        layers, (radius, rise) = x[:2], x[2:]
        areas = np.array([400 / radius, np.pi * radius**2])
        lost = rise * np.sum(areas / (0.3 + [0.6, 0.9] * layers))
        return lost + areas @ ([2.5, 3.5] * layers + 8) + 4e5 / rise, []

    return pose(simulate, [9, 1, 2, 30], [0, 0, 1, 10], [0, 0, 8, 120], allowed=dict.fromkeys(range(2), range(1, 13)))


def bolts() -> Design:
    """The cheapest flange: the number and size of its bolts, their circle's diameter and its thickness, in mm."""

    def simulate(x: Array) -> tuple[float, list[float]]:
        count, size, circle, thickness = x
        force, pitch = 4e5 + 4 * 3e7 / circle, np.pi * circle / count
        stress, bending = force / (0.6 * count * size**2), 3 * force * (circle - 300) / (np.pi * 300 * thickness**2)
        cost = count * (0.8 + 0.006 * size**2) + 1.5e-5 * thickness * ((circle + 2.5 * size) ** 2 - 280**2)
        return cost, [stress, bending, pitch / size, (circle - 300) / size, pitch / (2 * size + 2 * thickness)]

    limits = Limit(upper=240), Limit(upper=170), Limit(lower=2.8), Limit(lower=3), Limit(upper=1)
    allowed = {0: range(6, 31), 1: [10, 12, 14, 16, 20, 24, 27, 30]}
    return pose(simulate, [12, 24, 420, 50], [0, 0, 320, 10], [0, 0, 500, 80], limits, allowed)


def radiator() -> Design:
    """The lightest heat sink: the number and gauge of its fins, their height and the base's thickness, in mm."""

    def simulate(x: Array) -> tuple[float, list[float]]:
        count, gauge, height, base = x
        gap = (120 - gauge) / (count - 1) - gauge
        film = 4e-5 / np.sqrt(1 + (3 / gap) ** 4)
        decay = np.sqrt(2 * film / (0.2 * gauge))
        resistance = decay / (200 * count * film * np.tanh(decay * height)) + 0.5 / base
        return 0.27 * (count * gauge * height + 120 * base), [resistance, height / gauge]

    allowed = {0: range(6, 31), 1: [0.4, 0.5, 0.6, 0.8, 1, 1.2, 1.5, 2]}
    limits = Limit(upper=0.35), Limit(upper=60)
    return pose(simulate, [12, 1.5, 50, 8], [0, 0, 10, 2], [0, 0, 100, 15], limits, allowed)

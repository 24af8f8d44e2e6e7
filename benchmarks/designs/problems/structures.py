"""Trusses and beams of least weight, and machine parts."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.designs.problems.design import Design, Limit, pose
from dfo_dist.problem import Array

STEEL = 210e3  # Young's modulus in N/mm²
STEEL_DENSITY = 7.85e-6  # kg/mm³


class Truss:
    """Pin-jointed and linear. Each load case maps nodes to forces."""

    def __init__(
        self,
        nodes: ArrayLike,
        bars: Sequence[tuple[int, int]],
        pinned: Sequence[int],
        cases: Sequence[dict[int, ArrayLike]],
        modulus: float,
    ) -> None:
        points, free = np.array(nodes, dtype=float), np.setdiff1d(np.arange(len(nodes)), pinned)
        stretch, loads = np.zeros((len(bars), *points.shape)), np.zeros((len(cases), *points.shape))
        self.lengths = np.array([np.linalg.norm(points[j] - points[i]) for i, j in bars])
        for bar, (i, j) in enumerate(bars):
            stretch[bar, j] = (points[j] - points[i]) / self.lengths[bar]
            stretch[bar, i] = -stretch[bar, j]
        for case, forces in enumerate(cases):
            loads[case, list(forces)] = list(forces.values())
        self.stretch, self.loads = stretch[:, free].reshape(len(bars), -1), loads[:, free].reshape(len(cases), -1).T
        self.springs = modulus / self.lengths

    def respond(self, areas: Array) -> Array:
        """The stresses and then the displacements, in every load case."""
        moves = np.linalg.solve(self.stretch.T * (self.springs * areas) @ self.stretch, self.loads)
        return np.vstack([self.springs[:, None] * (self.stretch @ moves), moves]).ravel()

    def sizing(self, groups: ArrayLike, density: float, stress: float, move: float, **variables: ArrayLike) -> Design:
        """The bars of a group share one area."""
        stresses = self.lengths.size * self.loads.shape[1]
        limits = Limit(-stress, stress, stresses), Limit(-move, move, self.loads.size)
        return pose(lambda x: (density * self.lengths @ x[groups], self.respond(x[groups])), limits=limits, **variables)


def ten_bars() -> Truss:
    """The classic cantilever of Venkayya, and of Schmit and Farshi, in inches and kips."""
    nodes = 360 * np.array([(2, 1), (2, 0), (1, 1), (1, 0), (0, 1), (0, 0)])
    bars = [(4, 2), (2, 0), (5, 3), (3, 1), (2, 3), (0, 1), (4, 3), (5, 2), (2, 1), (3, 0)]
    return Truss(nodes, bars, [4, 5], [{1: (0, -100), 3: (0, -100)}], 1e4)


def twenty_five_bars() -> tuple[Truss, Array]:
    """Fox and Schmit's transmission tower in inches and kips, and its eight groups of bars."""
    corners = [(-1, 1), (1, 1), (1, -1), (-1, -1)]
    nodes = [(-37.5, 0, 200), (37.5, 0, 200)]
    nodes += [(half * a, half * b, height) for half, height in ((37.5, 100), (100, 0)) for a, b in corners]
    groups = [
        [(0, 1)],
        [(0, 3), (1, 2), (0, 4), (1, 5)],
        [(1, 4), (1, 3), (0, 2), (0, 5)],
        [(2, 5), (3, 4)],
        [(2, 3), (4, 5)],
        [(2, 9), (5, 6), (3, 8), (4, 7)],
        [(2, 7), (3, 6), (5, 8), (4, 9)],
        [(2, 6), (3, 7), (4, 8), (5, 9)],
    ]
    cases = [{0: (1, 10, -5), 1: (0, 10, -5), 2: (0.5, 0, 0), 5: (0.5, 0, 0)}, {0: (0, 20, -5), 1: (0, -20, -5)}]
    truss = Truss(nodes, [bar for group in groups for bar in group], range(6, 10), cases, 1e4)
    return truss, np.repeat(np.arange(8), [len(group) for group in groups])


def ten_bar() -> Design:
    return ten_bars().sizing(np.arange(10), 0.1, 25, 2, x0=np.full(10, 10), lower=0.1, upper=40)


def pylon() -> Design:
    truss, groups = twenty_five_bars()
    return truss.sizing(groups, 0.1, 40, 0.35, x0=np.full(8, 1), lower=0.01, upper=5)


def _braced_panels(count: int) -> list[tuple[int, int]]:
    """Between two chords, of the even and of the odd nodes: both chords, both diagonals and the far post."""
    return [(2 * k + i, 2 * k + j) for k in range(count) for i, j in ((0, 2), (1, 3), (0, 3), (1, 2), (2, 3))]


def girder() -> Design:
    """Five panels on two supports, with a lorry at either of two places. In millimetres and newtons."""
    nodes, bars = list(product(4000 * np.arange(6), (0, 3000))), [(0, 1), *_braced_panels(5)]
    deck = dict.fromkeys((2, 4, 6, 8), (0, -80e3))
    truss = Truss(nodes, bars, [0, 10], [deck | {node: (20e3, -380e3)} for node in (2, 6)], STEEL)
    return truss.sizing(np.arange(26), STEEL_DENSITY, 160, 22, x0=np.full(26, 5000), lower=300, upper=10_000)


def mast() -> Design:
    """Five tapering storeys under wind and under a weight hung to one side. In millimetres and newtons."""
    nodes = [(side * (2000 - 250 * k), 3500 * k) for k in range(6) for side in (-1, 1)]
    cases = [{2 * k: (12e3 * k, -20e3) for k in range(1, 6)}, {10: (-60e3, 0), 11: (0, -250e3), 7: (-40e3, -90e3)}]
    truss = Truss(nodes, _braced_panels(5), [0, 1], cases, STEEL)
    return truss.sizing(np.arange(25), STEEL_DENSITY, 160, 60, x0=np.full(25, 1500), lower=200, upper=10_000)


def stepped_beam(segments: int, **variables: ArrayLike) -> Design:
    """Vanderplaats's cantilever of least volume: the widths and then the heights, in centimetres and newtons."""
    length, load, modulus = 500, 50e3, 2e7
    arms = np.linspace(length, 0, segments + 1)

    def simulate(x: Array) -> tuple[float, Array]:
        widths, heights = np.split(x, 2)
        stresses = 6 * load * arms[:-1] / (widths * heights**2)
        tip = 4 * load / modulus * np.sum(-np.diff(arms**3) / (widths * heights**3))
        return length / segments * widths @ heights, np.r_[stresses, heights / widths, tip]

    limits = Limit(upper=14e3, count=segments), Limit(upper=20, count=segments), Limit(upper=2.5)
    return pose(simulate, limits=limits, **variables)


def cantilever() -> Design:
    return stepped_beam(25, x0=np.repeat([5, 40], 25), lower=np.repeat([1, 5], 25), upper=np.repeat([10, 100], 25))


def shaft() -> Design:
    """A tube on two bearings that carries a gear: 20 diameters and 20 walls, in millimetres and newtons."""
    span, gear, load, torque = 2000, 700, 30e3, 4e6
    places = (np.arange(20) + 0.5) * span / 20
    levers = np.minimum(places * (span - gear), gear * (span - places)) / span

    def simulate(x: Array) -> tuple[float, Array]:
        diameters, walls = np.split(x, 2)
        areas = np.pi * walls * diameters
        inertias = areas * (diameters**2 + walls**2) / 8
        stresses = np.hypot(load * levers, 0.75**0.5 * torque) * (diameters + walls) / (2 * inertias)
        sag = load * span * np.mean(levers**2 / inertias) / STEEL
        twist = torque * span * np.mean(1.3 / inertias) / STEEL
        return STEEL_DENSITY * span * areas.mean(), np.r_[stresses, diameters / walls, sag, twist]

    limits = Limit(upper=140, count=20), Limit(upper=25, count=20), Limit(upper=2), Limit(upper=0.009)
    return pose(simulate, np.repeat([150, 15], 20), np.repeat([40, 2], 20), np.repeat([250, 30], 20), limits)


def spring() -> Design:
    """Arora's tension spring: the wire, the coil's diameter and the turns, in inches."""

    def simulate(x: Array) -> tuple[float, list[float]]:
        wire, coil, turns = x
        shear = (4 * coil**2 - wire * coil) / (12566 * wire**3 * (coil - wire)) + 1 / (5108 * wire**2)
        deflection, surge = coil**3 * turns / (71785 * wire**4), 140.45 * wire / (coil**2 * turns)
        return (turns + 2) * coil * wire**2, [deflection, surge, shear, wire + coil]

    limits = Limit(lower=1, count=2), Limit(upper=1), Limit(upper=1.5)
    return pose(simulate, [0.08, 0.6, 8], [0.05, 0.25, 2], [0.2, 1.3, 15], limits)


def weld() -> Design:
    """Ragsdell and Phillips's welded beam: the weld's size and length and the bar's depth and width, in inches."""
    load, arm = 6000, 14

    def simulate(x: Array) -> tuple[float, list[float]]:
        size, length, depth, width = x
        radius = np.hypot(length, size + depth) / 2
        polar = 2**0.5 * size * length * (length**2 / 12 + (size + depth) ** 2 / 4)
        direct, turning = load / (2**0.5 * size * length), load * (arm + length / 2) * radius / polar
        shear = np.sqrt(direct**2 + direct * turning * length / radius + turning**2)
        bending, sag = 6 * load * arm / (width * depth**2), 2.1952 / (width * depth**3)
        buckling = 64746.022 * (1 - 0.0282346 * depth) * depth * width**3
        cost = 1.10471 * size**2 * length + 0.04811 * depth * width * (arm + length)
        return cost, [shear, bending, sag, size / width, buckling]

    limits = *(Limit(upper=most) for most in (13600, 30000, 0.25, 1)), Limit(lower=load)
    return pose(simulate, [1, 7, 4, 2], [0.125, 0.1, 0.1, 0.1], [5, 10, 10, 5], limits)

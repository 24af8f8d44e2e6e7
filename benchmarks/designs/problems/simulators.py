"""Designs through other people's simulators: scikit-fem and NeuralFoil."""

from collections.abc import Callable
from math import comb
from typing import Any

import numpy as np
from scipy.linalg import solveh_banded

from benchmarks.designs.problems.design import Design, Limit, pose
from dfo_dist.problem import Array

REYNOLDS = 1e6
WEIGHTS = 8  # of Kulfan's shape functions, on each side of an airfoil


def _patched_solver(basis: Any, form: Any, patches: Array, free: Array) -> Callable[[Array, Array], Array]:
    """Solves for the free unknowns when the form's matrix is weighted by patch. Each patch is assembled once."""
    parts = [form.assemble(basis.with_elements(np.flatnonzero(patches == k))) for k in range(patches.max() + 1)]
    parts = [part[free][:, free] for part in parts]
    width = int(np.subtract(*sum(parts).nonzero()).max())
    bands = np.array([[np.pad(part.diagonal(k), (0, k)) for k in range(width + 1)] for part in parts])

    def solve(weights: Array, load: Array) -> Array:
        solution = np.zeros(basis.N)
        solution[free] = solveh_banded(np.tensordot(weights, bands, 1), load[free], lower=True)
        return solution

    return solve


def _plate(length: float, height: float) -> tuple[Any, Array]:
    """A mesh of 16 by 9 elements, and which of 4 by 3 patches each lies in."""
    from skfem import MeshQuad

    mesh = MeshQuad.init_tensor(np.linspace(0, length, 17), np.linspace(0, height, 10))
    x, y = mesh.p[:, mesh.t].mean(axis=1)
    return mesh, (3 * (4 * x // length) + 3 * y // height).astype(int)


def bracket() -> Design:
    """The thicknesses of a steel plate that is clamped at one end and loaded at the other, in mm and newtons."""
    from skfem import Basis, ElementQuad1, ElementVector
    from skfem.models.elasticity import linear_elasticity, linear_stress, plane_stress

    (mesh, patches), lame = _plate(400, 180), plane_stress(210e3, 0.3)
    basis = Basis(mesh, ElementVector(ElementQuad1()), intorder=2)
    free = basis.complement_dofs(basis.get_dofs(lambda p: p[0] == 0))
    solve, tip = _patched_solver(basis, linear_elasticity(*lame), patches, free), basis.nodal_dofs[:, mesh.p[0] == 400]
    load = np.zeros(basis.N)
    load[tip] = [[1500], [-3000]]
    gradients = np.array([shape[0].grad.mean(axis=-1) for shape in basis.basis])

    def simulate(x: Array) -> tuple[float, Array]:
        moves = solve(x, load)
        slopes = np.einsum("kije,ke->ije", gradients, moves[basis.element_dofs])
        (xx, xy), (_, yy) = linear_stress(*lame)((slopes + slopes.swapaxes(0, 1)) / 2)
        mises = np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2)
        return 7.85e-6 * 400 * 180 * x.mean(), np.r_[mises, -moves[tip[1]].mean()]

    return pose(simulate, np.full(12, 8), 1, 30, [Limit(upper=150, count=144), Limit(upper=0.9)])


def spreader() -> Design:
    """The thicknesses in mm of an aluminium plate that leads the heat of three chips to a cold edge."""
    from skfem import Basis, ElementQuad1
    from skfem.models.poisson import laplace

    mesh, patches = _plate(160, 90)
    basis = Basis(mesh, ElementQuad1())
    solve = _patched_solver(basis, laplace, patches, basis.complement_dofs(basis.get_dofs(lambda p: p[0] == 0)))
    load = np.zeros(basis.N)
    for x, y, watts in (60, 20, 14), (100, 70, 9), (140, 30, 6):
        chip = np.exp(-((mesh.p[0] - x) ** 2 + (mesh.p[1] - y) ** 2) / 200)
        load += watts * chip / chip.sum()

    def simulate(x: Array) -> tuple[float, Array]:
        return 2.7e-3 * 160 * 90 * x.mean(), 30 + solve(0.2 * x, load)[mesh.p[0] > 0]

    return pose(simulate, np.full(12, 6), 0.5, 12, [Limit(upper=70, count=160)])


def _airfoil(lift: float, moment: float, spars: dict[float, float], angle: float) -> Design:
    """The least drag at a given lift, over both sides' weights and the angle, with room for spars at these places."""
    from neuralfoil import get_aero_from_kulfan_parameters as analyse

    places, k = np.array(list(spars))[:, None], np.arange(WEIGHTS)
    shapes = [comb(WEIGHTS - 1, i) for i in k] * places ** (k + 0.5) * (1 - places) ** (WEIGHTS - k)

    def simulate(x: Array) -> tuple[float, Array]:
        top, bottom = np.split(x[:-1], 2)
        shape = {"upper_weights": top, "lower_weights": bottom, "leading_edge_weight": 0.0, "TE_thickness": 0.0}
        flow = analyse(shape, x[-1], REYNOLDS, xtr_upper=0.1, xtr_lower=0.1, model_size="large")
        return flow["CD"].item(), np.r_[flow["CL"], flow["CM"], shapes @ (top - bottom)]

    limits = Limit(lift, lift), Limit(lower=moment), *(Limit(lower=depth) for depth in spars.values())
    sides = [WEIGHTS, WEIGHTS, 1]
    box = (np.repeat(values, sides) for values in ([0.2, -0.12, angle], [0.12, -0.18, 0], [0.3, 0.02, 8]))
    return pose(simulate, *box, limits)


def cruise() -> Design:
    return _airfoil(0.5, -0.06, {0.15: 0.1, 0.35: 0.12, 0.7: 0.06, 0.9: 0.018}, 2)


def climb() -> Design:
    return _airfoil(1.0, -0.1, {0.1: 0.08, 0.3: 0.13, 0.6: 0.09, 0.85: 0.03}, 5)

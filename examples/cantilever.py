"""Shape a cantilever for stiffness with scikit-fem, a finite-element library from PyPI.

A steel plate is clamped on the left and carries a load on the right. Its depth is a spline through five values, and
its volume is fixed. Every evaluation meshes the shape, solves plane-stress elasticity and returns the deflection
under the load. Beam theory gives the answer to compare with: a depth proportional to the square root of the distance
from the load, and a deflection 16/27 of the rectangular beam's, before shear is counted.

Install scikit-fem with `pip install ".[examples]"`.
"""

import numpy as np
import skfem
from scipy.interpolate import PchipInterpolator
from skfem.models.elasticity import linear_elasticity

import dfo_dist

LENGTH, MEAN_DEPTH, THICKNESS = 1.0, 0.1, 0.01  # metres
YOUNG, POISSON, LOAD = 210e9, 0.3, 1000.0  # pascals, none, newtons
STATIONS = np.array([0, 0.25, 0.5, 0.75, 0.9, 1]) * LENGTH


def depth(ratios):
    """The depth along the beam, from its ratios to the depth at the clamp."""
    relative = PchipInterpolator(STATIONS, [1, *ratios])
    scale = MEAN_DEPTH * LENGTH / relative.integrate(0, LENGTH)
    return lambda x: scale * relative(x)


def deflection(ratios):
    """The mean deflection of the loaded edge, in millimetres."""
    grid = skfem.MeshQuad.init_tensor(np.linspace(0, LENGTH, 41), np.linspace(-0.5, 0.5, 4))
    x, y = grid.p
    mesh = skfem.MeshQuad(np.array([x, y * depth(ratios)(x)]), grid.t)
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementQuad2()))
    shear_modulus = YOUNG / (2 * (1 + POISSON))
    stiffness = THICKNESS * linear_elasticity(YOUNG * POISSON / (1 - POISSON**2), shear_modulus).assemble(basis)
    tip = basis.boundary(lambda p: np.isclose(p[0], LENGTH))
    unit_load = skfem.LinearForm(lambda v, _: v[1]).assemble(tip) / depth(ratios)(LENGTH)
    clamp = basis.get_dofs(lambda p: np.isclose(p[0], 0))
    displacement = skfem.solve(*skfem.condense(stiffness, LOAD * unit_load, D=clamp))
    return 1000 * float(unit_load @ displacement)


if __name__ == "__main__":
    rectangle = np.ones(len(STATIONS) - 1)
    result = dfo_dist.minimize(deflection, rectangle, bounds=[(0.1, 2)] * len(rectangle))
    print(result)
    print(f"\nDeflection: {result.fun / deflection(rectangle):.3f} of the rectangle's (beam theory: {16 / 27:.3f})")
    for station, found in zip(STATIONS, depth(result.x)(STATIONS), strict=True):
        theory = 1.5 * MEAN_DEPTH * np.sqrt(1 - station / LENGTH)
        print(f"depth at {station:.2f} m: {1000 * found:5.1f} mm (beam theory: {1000 * theory:5.1f} mm)")

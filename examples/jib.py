"""Size a crane's jib for least mass with scikit-fem, under limits that only the simulation can tell.

The jib is a steel plate, clamped on the left and loaded on the right. Its depth varies between five stations, and its
thickness is one that the mill rolls. The stress is limited in every element, and so is the sag. The depth must not
grow toward the tip, which is linear: no shape that breaks it is ever meshed.

Install scikit-fem with `pip install ".[examples]"`.
"""

import itertools

import numpy as np
import skfem
from skfem.helpers import sym_grad
from skfem.models.elasticity import linear_elasticity, linear_stress

from dfo_dist.simulators import Function

LENGTH, LOAD, DENSITY = 1200.0, 12e3, 7.85e-6  # millimetres, newtons, kilograms in a cubic millimetre
LAME = 69_231.0, 80_769.0  # of steel in plane stress, in megapascals
STATIONS = ["root", "inner", "middle", "outer", "tip"]


def simulate(x):
    *depths, thickness = x
    grid = skfem.MeshQuad.init_tensor(np.linspace(0, 1, 25), np.linspace(-0.5, 0.5, 5))
    along, across = grid.p
    mesh = skfem.MeshQuad(np.array([LENGTH * along, across * np.interp(along, np.linspace(0, 1, 5), depths)]), grid.t)
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementQuad2()))
    spread = skfem.LinearForm(lambda v, _: v[1] / depths[-1]).assemble(basis.boundary(lambda p: p[0] > LENGTH - 1e-6))
    stiffness = thickness * linear_elasticity(*LAME).assemble(basis)
    moved = skfem.solve(*skfem.condense(stiffness, LOAD * spread, D=basis.get_dofs(lambda p: p[0] < 1e-6)))
    (xx, xy), (_, yy) = linear_stress(*LAME)(sym_grad(basis.interpolate(moved))).mean(axis=-1)
    von_mises = np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2)
    return {"mass": DENSITY * thickness * basis.dx.sum(), "stress": von_mises, "sag": spread @ moved}


jib = Function(
    simulate,
    parameters={name: {"start": 200 - 10 * i, "lower": 40, "upper": 300} for i, name in enumerate(STATIONS)}
    | {"thickness": {"start": 12, "values": [8, 10, 12, 15, 20, 25]}},
    outputs={"mass": {"minimize": True}, "stress": {"upper": 110}, "sag": {"upper": 4}},
    constraints={f"{b} taper": {"linear": {a: 1, b: -1}, "lower": 0} for a, b in itertools.pairwise(STATIONS)},
)

if __name__ == "__main__":
    result = jib.optimize()
    print(result, "\n")
    print(*(f"{name} = {value:.1f} mm" for name, value in zip(jib.names, result.x, strict=True)), sep="\n")
    print(f"Mass: {result.fun:.3f} kg. Highest stress: {result.outputs['stress'].max():.2f} MPa.")
    sag, saving = result.outputs["sag"], result.multipliers["sag"] / 10
    print(f"Sag: {sag:.3f} mm. Allowing 0.1 mm more would save {saving:.2f} kg.")

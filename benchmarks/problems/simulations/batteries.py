"""Lithium-ion cells in PyBaMM, in SI units."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.problems.simulations.calibration import Model, Outputs, SimulationFailed
from benchmarks.problems.simulations.tools import package
from dfo_dist.problem import Array

MESH = {"x_n": 5, "x_s": 3, "x_p": 5}
CURRENT = "Current function [A]"


def _pybamm() -> Any:
    os.environ["PYBAMM_DISABLE_TELEMETRY"] = "true"
    return package("pybamm")


def _cell(
    model: Any, chemistry: str, fitted: list[str], loads: dict[float, float], outputs: dict[str, str]
) -> Callable[[Array], Outputs]:
    """Discharges at each current for its time. Where the chemistry gives a function, the parameter multiplies it."""
    pybamm = _pybamm()
    values = pybamm.ParameterValues(chemistry)

    def multiplied(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *state: pybamm.InputParameter(name) * function(*state)

    values.update({name: multiplied(name, values[name]) if callable(values[name]) else "[input]" for name in fitted})
    values.update({CURRENT: "[input]", "Lower voltage cut-off [V]": 1.0})
    solver = pybamm.IDAKLUSolver(output_variables=list(outputs.values()))
    simulation = pybamm.Simulation(model, parameter_values=values, var_pts=model.default_var_pts | MESH, solver=solver)
    simulation.build()

    def discharge(inputs: dict[str, float], seconds: float) -> list[Array]:
        times = seconds * np.linspace(0, 1, 25) ** 1.5
        try:
            solution = solver.solve(simulation.built_model, [0, seconds], inputs=inputs, t_interp=times)
        except pybamm.SolverError as error:
            raise SimulationFailed from error
        if solution.termination != "final time":
            raise SimulationFailed(solution.termination)
        return [solution[variable].entries for variable in outputs.values()]

    def run(parameters: Array) -> Outputs:
        inputs = dict(zip(fitted, parameters.tolist(), strict=True))
        series = [discharge(inputs | {CURRENT: current}, seconds) for current, seconds in loads.items()]
        return dict(zip(outputs, np.hstack(series), strict=True))

    return run


def discharge() -> Model:
    """A cylindrical NMC cell at two currents, by the single particle model with electrolyte."""
    truth = {
        "Negative particle diffusivity [m2.s-1]": 3.3e-14,
        "Positive particle diffusivity [m2.s-1]": 4e-15,
        "Negative electrode active material volume fraction": 0.75,
        "Positive electrode active material volume fraction": 0.665,
        "Negative electrode exchange-current density [A.m-2]": 1,
        "Electrolyte diffusivity [m2.s-1]": 1,
        "Contact resistance [Ohm]": 0.01,
    }
    model = _pybamm().lithium_ion.SPMe({"contact resistance": "true"})
    run = _cell(model, "Chen2020", list(truth), {2.5: 5800, 7.5: 1600}, {"voltage": "Voltage [V]"})
    scatter, span = np.array([0.5, 0.5, 0.05, 0.05, 0.5, 0.3, 0.5]), (20, 20, 1.25, 1.25, 20, 5, 20)
    return Model(run, list(truth.values()), scatter=scatter, span=span, errors={"voltage": 0.002})


def warming() -> Model:
    """An LCO pouch cell that heats itself at two currents, by the single particle model with a lumped temperature."""
    truth = {
        "Negative particle diffusivity [m2.s-1]": 1,
        "Positive particle diffusivity [m2.s-1]": 1,
        "Negative electrode active material volume fraction": 0.6,
        "Positive electrode active material volume fraction": 0.5,
        "Positive electrode exchange-current density [A.m-2]": 1,
        "Total heat transfer coefficient [W.m-2.K-1]": 0.5,
        "Separator density [kg.m-3]": 4000,
    }
    outputs = {"voltage": "Voltage [V]", "temperature": "Volume-averaged cell temperature [C]"}
    model = _pybamm().lithium_ion.SPM({"thermal": "lumped", "heat of mixing": "false"})
    run = _cell(model, "Marquis2019", list(truth), {0.68: 2900, 2.7: 600}, outputs)
    scatter, span = np.array([0.5, 0.5, 0.05, 0.05, 0.5, 0.5, 0.5]), (20, 20, 1.25, 1.25, 20, 20, 20)
    return Model(run, list(truth.values()), scatter=scatter, span=span, errors={"voltage": 0.002, "temperature": 0.05})

"""Gas kinetics in Cantera, with the mechanisms that it ships. Each parameter multiplies the rate of one reaction."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.problems.problem import generator
from benchmarks.problems.simulations.calibration import Model, Outputs, SimulationFailed
from benchmarks.problems.simulations.tools import package
from dfo_dist.problem import Array


@dataclass(frozen=True)
class Shot:
    """A mixture that reacts adiabatically at constant volume, as behind a reflected shock."""

    kelvin: float
    pascal: float
    mixture: str
    times: Array


def _tube(mechanism: str, reactions: list[int], species: list[str], shots: list[Shot]) -> Callable[[Array], Outputs]:
    cantera = package("cantera")
    gas = cantera.Solution(mechanism, transport_model=None)
    watched = [gas.species_index(name) for name in species]

    def fire(shot: Shot) -> list[Array]:
        gas.TPX = shot.kelvin, shot.pascal, shot.mixture
        reactor = cantera.IdealGasReactor(gas, clone=False)
        network, fractions = cantera.ReactorNet([reactor]), []
        for time in shot.times:
            network.advance(time)
            fractions.append(reactor.phase.X[watched])
        return fractions

    def run(multipliers: Array) -> Outputs:
        for reaction, multiplier in zip(reactions, multipliers, strict=True):
            gas.set_multiplier(multiplier, reaction)
        try:
            return dict(zip(species, np.vstack([fire(shot) for shot in shots]).T, strict=True))
        except cantera.CanteraError as error:
            raise SimulationFailed from error

    return run


def _uncertain(name: str, run: Callable[[Array], Outputs], count: int) -> Model:
    """The mechanism's own rates are the start and the prior's mean."""
    return Model(run, np.exp(0.5 * generator(name, 1).standard_normal(count)), 1, span=10, prior=0.7)


def ignition() -> Model:
    """Hydrogen burns in argon, and peroxide decomposes in it."""
    shots = [
        Shot(1500, 2e5, "H2:1, O2:1, AR:98", np.linspace(3e-5, 3e-4, 10)),
        Shot(1150, 2e5, "H2O2:0.3, H2:0.3, AR:99", np.linspace(3e-5, 3e-4, 10)),
    ]
    reactions = [2, 9, 10, 15, 16, 20, 21, 22, 25]
    return _uncertain("ignition", _tube("h2o2.yaml", reactions, ["OH", "H2O", "H"], shots), len(reactions))


def nitric() -> Model:
    """Nitric oxide forms in hot air, and from nitrous oxide."""
    shots = [
        Shot(3200, 2e5, "N2:78, O2:21, AR:1", np.geomspace(1e-5, 1e-3, 10)),
        Shot(2000, 2e5, "N2O:2, NO2:0.5, AR:97", np.geomspace(1e-5, 1e-3, 10)),
    ]
    return _uncertain("nitric", _tube("air.yaml", list(range(8)), ["NO", "O", "O2", "NO2"], shots), 8)

"""Calibrations as users meet them, on which the stop score is measured.

They come in pairs of one simulator, a like size and one way of posing the parameters. Of each pair, the name with the
lower checksum is in the tuning half and the other in the confirming half. A problem is built when it is first run, so
stored results can be scored without any simulator.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks.problems.problem import HALVES, catalogue, checksum, update_catalogue
from benchmarks.problems.simulations import batteries, dynamics, fields, groundwater, kinetics, petab
from benchmarks.problems.simulations.calibration import Calibration, Model

OWN = "own"
FEW = 12  # parameters
PARTS = ("all", f"up-to-{FEW}", f"over-{FEW}", OWN, "third-party")


@dataclass(frozen=True)
class Pair:
    simulator: str
    models: tuple[Callable[[], Model], Callable[[], Model]]
    logarithmic: bool = False

    def name(self, half: str) -> str:
        return sorted((model.__name__ for model in self.models), key=checksum)[HALVES.index(half)]


PAIRS = (
    Pair(OWN, (dynamics.catchment, dynamics.reactor)),
    Pair(OWN, (dynamics.glucose, dynamics.plankton)),
    Pair(OWN, (dynamics.cascade, dynamics.building), logarithmic=True),
    Pair(OWN, (dynamics.competition, dynamics.frame)),
    Pair(OWN, (dynamics.pathway, dynamics.regions), logarithmic=True),
    Pair(OWN, (fields.borehole, fields.sounding)),
    Pair(OWN, (fields.plate, fields.river), logarithmic=True),
    Pair("MODFLOW 6", (groundwater.valley, groundwater.wellfield), logarithmic=True),
    Pair("PyBaMM", (batteries.discharge, batteries.warming)),
    Pair("Cantera", (kinetics.ignition, kinetics.nitric)),
    Pair("libroadrunner", (petab.boehm, petab.rahman), logarithmic=True),
    Pair("libroadrunner", (petab.bruno, petab.sneyd), logarithmic=True),
)
# With 50 to 200 parameters and a prior, by half. `crust` is a variant of `sounding`, so it cannot be held out.
ILL_POSED = (
    (fields.crust, fields.catalyst, fields.plate, fields.smooth_plate),
    (fields.bridge, fields.river, fields.tissue, fields.smooth_tissue),
)
_FIELDS = [Pair(OWN, models, logarithmic=True) for models in zip(*ILL_POSED, strict=True)]
MODELS = {model.__name__: (pair, model) for pair in (*PAIRS, *_FIELDS) for model in pair.models}


def _members(half: str, part: str) -> list[str]:
    known, members = catalogue()["simulations"], []
    for pair in PAIRS:
        name, own = pair.name(half), pair.simulator == OWN
        few = known.get(name, {}).get("n", 0) <= FEW  # a new one is catalogued only after this import
        if dict(zip(PARTS, (True, few, not few, own, not own), strict=True))[part]:
            members.append(name)
    return members


SUITES = {f"simulations-{half}-{part}": _members(half, part) for half in HALVES for part in PARTS} | {
    f"priors-{half}": [model.__name__ for model in models] for half, models in zip(HALVES, ILL_POSED, strict=True)
}


def sizes(suite: str) -> dict[str, int]:
    known = catalogue()["simulations"]
    return {name: known[name]["n"] for name in SUITES[suite]}


def note_least(problem: Calibration, least: float) -> None:
    entry = {"n": problem.n, "f_star": round(float(least), 3)}
    update_catalogue({"simulations": catalogue()["simulations"] | {problem.name: entry}})
    simulation.cache_clear()


@cache
def simulation(name: str) -> Calibration:
    pair, model = MODELS[name]
    return model().pose(name, pair.logarithmic, catalogue()["simulations"].get(name, {}).get("f_star", np.nan))

"""Designs with simulated limits, worst cases, and problems with integers or catalogues.

They come in like pairs, of which the name with the lower checksum is in the tuning half. A problem is built when it is
first run, so stored results can be scored without any simulator.
"""

import dataclasses
import json
from enum import StrEnum
from functools import cache
from pathlib import Path

from benchmarks.designs.problems import control, mixed, simulators, structures, worst_cases
from benchmarks.designs.problems.cutest import cutest
from benchmarks.designs.problems.design import Design
from benchmarks.problems.problem import HALVES, checksum

OPTIMA = Path(__file__).with_name("optima.json")
SEEN = {"ten_bar"}  # the method was first tried on it, so it is in the tuning half whatever its checksum


class Family(StrEnum):
    LIMITS = "limits"
    MINIMAX = "minimax"
    MIXED = "mixed"


CUTEST = ("HS64", "HS72"), ("HS71", "HS74"), ("HS100", "HS104"), ("HS107", "HS111"), ("HS113", "HS114")
_MODELS = {
    Family.LIMITS: (
        (structures.spring, structures.weld),
        (structures.ten_bar, structures.pylon),
        (structures.girder, structures.mast),
        (structures.cantilever, structures.shaft),
        (control.batch, control.orbit),
        (control.oscillator, control.crane),
        (simulators.bracket, simulators.spreader),
        (simulators.cruise, simulators.climb),
    ),
    Family.MINIMAX: (
        (worst_cases.rosen_suzuki, worst_cases.brown_dennis),
        (worst_cases.rational, worst_cases.decays),
        (worst_cases.transformer, worst_cases.ladder),
        (worst_cases.antenna, worst_cases.absorbers),
        (worst_cases.furnace, worst_cases.joist),
    ),
    Family.MIXED: (
        (mixed.inventory, mixed.pipeline),
        (mixed.redundancy, mixed.staffing),
        (mixed.stock_truss, mixed.stock_pylon),
        (mixed.compressors, mixed.insulation),
        (mixed.vessel, mixed.coil),
        (mixed.bolts, mixed.radiator),
        (mixed.stock_beam, mixed.gearbox),
    ),
}
_BUILDERS = {model.__name__: model for pairs in _MODELS.values() for pair in pairs for model in pair}
PAIRS = {family: [(one.__name__, other.__name__) for one, other in pairs] for family, pairs in _MODELS.items()}
PAIRS[Family.LIMITS][:0] = CUTEST


def names(half: str, family: Family = Family.LIMITS) -> list[str]:
    ordered = (sorted(pair, key=lambda name: (name not in SEEN, checksum(name))) for pair in PAIRS[family])
    return [pair[HALVES.index(half)] for pair in ordered]


def suite(half: str, family: Family = Family.LIMITS) -> list[Design]:
    return [design(name) for name in names(half, family)]


def optima() -> dict[str, dict[str, float]]:
    """What `python -m benchmarks.designs problems` found: "n", "f_star" and, by enumeration, "runner_up"."""
    return json.loads(OPTIMA.read_text())


@cache
def design(name: str) -> Design:
    known = {key: value for key, value in optima().get(name, {}).items() if key != "n"}
    return dataclasses.replace(_BUILDERS[name]() if name in _BUILDERS else cutest(name), name=name, **known)

"""Decides which variants of the peers to run, and for how long. It goes on from what is already recorded."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.designs.peers import records, slsqp
from benchmarks.designs.peers.following import CUT
from benchmarks.designs.peers.nomad import PATIENCES, Nomad, impatient
from benchmarks.designs.peers.posing import Scaling
from benchmarks.designs.peers.serial import Serial
from benchmarks.designs.problems import Family, design
from benchmarks.designs.runs import belong, row
from benchmarks.designs.tracks import SETTINGS, DesignSetting
from benchmarks.noise import Noise
from benchmarks.peers.solvers import WORKERS
from benchmarks.problems.problem import HALVES
from benchmarks.scores import Measure

FIRST_SECONDS = 0.3  # of CPU time for a run, which grows by GROWTH while the variant might lead a track
GROWTH = 3
LAST_RADII = (3e-2, 1e-2, 3e-3, 1e-3, 1e-4)
MIXED = [Nomad(style, block) for style in ("no models", "full blocks", "two polls", "default") for block in (8, 32)]
DERIVATIVE_FREE = [
    *(Serial("COBYLA, NLopt", *posing) for posing in product((Scaling.ALL_LOGARITHMS, Scaling.START), (0.5, 0.2))),
    Serial("COBYLA", Scaling.ALL_LOGARITHMS, 0.5),
    Serial("COBYQA", Scaling.ALL_LOGARITHMS, 0.5),
    *(Nomad("two polls" if block > 1 else "default", block) for block in WORKERS),
]


def record() -> None:
    for family, noise in (Family.MINIMAX, Noise.NONE), (Family.LIMITS, Noise.NONE), (Family.LIMITS, Noise.ROUNDED):
        tune_slsqp(_settings(family=family, noise=noise))
    for variant, noise, half in product(DERIVATIVE_FREE, (Noise.NONE, Noise.ROUNDED), HALVES):
        settings = _settings(family=Family.LIMITS, noise=noise, suite=half)
        stops = [setting for setting in race(variant, settings) if setting.measure is Measure.STOP]
        for radius in LAST_RADII if stops else ():
            race(replace(variant, tolerance=radius), stops)
    for variant, half in product(MIXED, HALVES):
        race(variant, _settings(family=Family.MIXED, suite=half))


def tune_slsqp(settings: list[DesignSetting]) -> None:
    """Every scaling, and then the neighbours of any variant that leads a track, until none of them is new."""
    problems = sorted({name for setting in settings for name in setting.sizes})
    workers, noise = sorted({setting.workers for setting in settings}), settings[0].noise
    waiting, tried = slsqp.first_variants(noise), []
    while waiting:
        for variant in waiting:
            if records.best(settings[0], f"{variant.name},") is None:
                runs = ((name, *run) for name in problems for run in variant(design(name), workers))
                records.add({"peer": peer, **row(name, noise, *run)} for name, peer, *run in runs)
                _report(variant.name, settings[0])
        tried += waiting
        leaders = tuple(records.best(setting, "SLSQP").solver for setting in settings)
        leading = [variant for variant in tried if any(name.startswith(f"{variant.name},") for name in leaders)]
        waiting = list(dict.fromkeys(other for one in leading for other in one.neighbours() if other not in tried))


def race(variant: Serial | Nomad, settings: list[DesignSetting]) -> list[DesignSetting]:
    """Run it on one half until no cut run can matter, and return the settings in which it leads or still might.

    A variant with no stopping test is compared in stop by its reach, which no test could better.
    """
    settings = [setting for setting in settings if setting.workers in variant.workers]
    rivals = {setting: score.mean if (score := records.best(setting)) else np.inf for setting in settings}
    seconds = dict.fromkeys(settings[0].sizes, FIRST_SECONDS)
    earlier = pd.concat(records.runs(setting, variant.name) for setting in settings)
    if not earlier.empty:
        return []
    rows = {name: list(_rows(variant, name, settings, FIRST_SECONDS)) for name in seconds}
    while True:
        table = pd.DataFrame([run for runs in rows.values() for run in runs])
        threats = {setting: runs for setting in settings if not (runs := _ahead(table, setting, rivals[setting])).empty}
        cut = {name for runs in threats.values() for name in runs["problem"][runs["status"] == CUT]}
        if not cut:
            records.add(table.to_dict("records"))
            _report(f"{variant.name} on {variant.workers}, {settings[0].suite}", settings[0])
            return list(threats)
        name = min(sorted(cut), key=seconds.__getitem__)
        seconds[name] *= GROWTH
        rows[name] = list(_rows(variant, name, settings, seconds[name]))


def _ahead(table: pd.DataFrame, setting: DesignSetting, rival: float) -> pd.DataFrame:
    """The runs of the best way of ending the variant, if it scores better than the rival."""
    runs = table[belong(table, replace(setting, measure=Measure(table["measure"].iloc[0])))]
    scores = np.log(runs["cost"]).groupby(runs["peer"]).mean()
    return runs[(runs["peer"] == scores.idxmin()) & (scores.min() < np.log(rival))]


def _rows(
    variant: Serial | Nomad, name: str, settings: list[DesignSetting], seconds: float
) -> Iterator[dict[str, Any]]:
    noise, problem = settings[0].noise, design(name)
    courses = {variant.name: (course := variant(problem, noise, seconds))}
    if problem.allowed:
        courses = {f"{variant.name}, patience {count}": impatient(course, count) for count in PATIENCES}
    measure = Measure.ROUNDS if any(setting.measure is Measure.ROUNDS for setting in settings) else Measure.STOP
    for (peer, course), workers in product(courses.items(), {setting.workers for setting in settings}):
        yield {"peer": peer, **row(name, noise, measure, workers, course.price(workers))}


def _settings(**fields: object) -> list[DesignSetting]:
    return [one for one in SETTINGS.values() if all(getattr(one, key) == value for key, value in fields.items())]


def _report(text: str, setting: DesignSetting) -> None:
    print(f"[{time.strftime('%X')}] {setting.family}, {setting.noise}: {text}", flush=True)

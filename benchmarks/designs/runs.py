"""Tables of runs, ours or the peers': a row for each solver, setting, problem and seed."""

import dataclasses
from typing import Any

import pandas as pd

from benchmarks.designs.tracks import DesignSetting
from benchmarks.noise import Noise
from benchmarks.scores import Measure, Stop
from benchmarks.storage import marked


def row(problem: str, noise: Noise, measure: Measure, workers: int, stop: Stop, seed: int = 0) -> dict[str, Any]:
    marks = {"noise": noise.value, "measure": measure.value, "workers": workers, "problem": problem, "seed": seed}
    return marks | dataclasses.asdict(stop) | {"cost": float(stop.cost if measure is Measure.STOP else stop.reach)}


def belong(runs: pd.DataFrame, setting: DesignSetting) -> pd.Series:
    return marked(runs, setting.columns, setting.sizes)

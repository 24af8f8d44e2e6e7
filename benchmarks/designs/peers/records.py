"""The peers' recorded runs, and the best of them on each track."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.designs.runs import belong
from benchmarks.designs.tracks import DesignSetting
from benchmarks.peers import store
from benchmarks.scores import Score

GROUP = "designs"
SOLVERS = "SLSQP", "COBYQA", "COBYLA", "NOMAD"
PACKAGES = "scipy", "nlopt", "PyNomadBBO", "numpy", "optiprofiler", "scikit-fem", "NeuralFoil"
KEY = ["peer", "noise", "measure", "workers", "problem", "seed"]


def runs(setting: DesignSetting, solver: str = "") -> pd.DataFrame:
    """Of the variants whose names start so. In a run that was "cut", the cost is a lower bound."""
    table = store.read(GROUP)
    if table.empty:
        return table
    table = table[belong(table, setting)]
    return table[table["peer"].str.startswith(solver)]


def best(setting: DesignSetting, solver: str = "") -> Score | None:
    """The variant with the lowest score, of those that ran on every problem."""
    table = runs(setting, solver)
    table = table[table.groupby("peer")["problem"].transform("nunique") == len(setting.sizes)]
    if table.empty:
        return None
    name = np.log(table["cost"]).groupby([table["peer"], table["problem"]]).mean().groupby("peer").mean().idxmin()
    return Score.of(name, setting, table[table["peer"] == name])


def add(rows: Iterable[dict[str, Any]]) -> None:
    """They replace earlier runs of their kind."""
    earlier, table = store.read(GROUP), pd.DataFrame(rows)
    if not earlier.empty:
        table = pd.concat([earlier, table]).drop_duplicates(KEY, keep="last")
    store.write(GROUP, table.sort_values(KEY), PACKAGES)

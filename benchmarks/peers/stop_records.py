"""The record of the peers' runs on the simulations, in one file."""

import dataclasses
import time
import warnings
from collections.abc import Iterable

import pandas as pd

from benchmarks.peers import store
from benchmarks.peers.pest import PEST
from benchmarks.peers.stopping import SCIPY, Memo
from benchmarks.problems.simulations import note_least, simulation
from benchmarks.scores import Score, Setting

GROUP = "stop"
SOLVERS = ("least_squares", "pestpp-glm")
NEGLIGIBLE = 0.1  # of χ²
PACKAGES = ("scipy", "numpy", "pybamm", "cantera", "libroadrunner")


def scores(setting: Setting) -> list[Score]:
    """Every variant that was run on the whole setting."""
    table, names = store.read(GROUP), list(setting.sizes)
    if table.empty:
        return []
    table = Score.of("", setting, table[(table["workers"] == setting.workers) & table["problem"].isin(names)]).runs
    return [Score(peer, runs) for peer, runs in table.groupby("peer") if len(runs) == len(names)]


def record(names: Iterable[str], again: bool = False) -> None:
    """Run whatever the file lacks on these problems. A peer that returns less than the least known χ² sets it."""
    for name in names:
        _record(name, again)
        table = store.read(GROUP)
        if (excess := table.loc[table["problem"] == name, "excess"].min()) < -NEGLIGIBLE:
            problem = simulation(name)
            note_least(problem, problem.f_star + excess)
            _record(name, again=True)


def _record(name: str, again: bool) -> None:
    table = store.read(GROUP)
    if again:
        table = table[table["problem"] != name]
    done = set(table.loc[table["problem"] == name, "peer"])
    due = [peer for peer in (*SCIPY, *PEST) if not any(variant.startswith(f"{peer.name},") for variant in done)]
    if not due:
        return
    memo, started = Memo(simulation(name)), time.monotonic()
    with warnings.catch_warnings(action="ignore"):
        rows = [
            {"peer": variant, "workers": workers, "problem": name, "seed": 0, **dataclasses.asdict(stop)}
            for peer in due
            for variant, workers, stop in peer(memo)
        ]
    store.write(GROUP, pd.concat([table, pd.DataFrame(rows)]) if len(table) else pd.DataFrame(rows), PACKAGES)
    print(f"{GROUP}: {name}, {len(due)} peers, {time.monotonic() - started:.0f} s", flush=True)

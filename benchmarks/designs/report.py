"""The designs' tables in docs/benchmarks.md and benchmarks/README.md."""

import pandas as pd

from benchmarks import tables
from benchmarks.designs.peers import records
from benchmarks.designs.peers.following import CUT
from benchmarks.designs.tracks import PUBLISHED, SETTINGS, TABLES, TRACKS
from benchmarks.peers import store as recorded
from benchmarks.scores import Score
from benchmarks.storage import stored
from benchmarks.tracks import Entry


def compare(name: str, runs: pd.DataFrame) -> tables.Comparison:
    setting = SETTINGS[name]
    return tables.Comparison(*TRACKS[name], Score.of("dfo_dist", setting, runs), records.best(setting))


def faults(runs: pd.DataFrame) -> str:
    return f"{runs['infeasible'].sum()} / {runs['short'].sum()}"


def stored_comparison(name: str) -> tables.Comparison | None:
    runs = stored(Entry(SETTINGS[name]))
    return None if runs is None else compare(name, runs)


def publish() -> None:
    compared = {TRACKS[name][1]: stored_comparison(name) for name in PUBLISHED}
    text = tables.render(TABLES["confirming", "stop"], compared)
    if measured := [found.ours.runs for found in compared.values() if found]:
        runs = pd.concat(measured)
        text += f"\n\nOf dfo_dist's {len(runs)} runs, the successes that are infeasible / not good: {faults(runs)}."
    tables.publish("designs", text)
    tables.publish("designs peers", _peers(), tables.GUIDE)


def _peers() -> str:
    def figure(score: Score | None) -> str:
        if score is None:
            return ""
        return f"≥ {score.mean:.1f}" if (score.runs["status"] == CUT).any() else tables.figure(score)

    rows = [
        [f"`{name}`", *(figure(records.best(setting, solver)) for solver in records.SOLVERS)]
        for name, setting in SETTINGS.items()
        if name in PUBLISHED or name.startswith("confirming/reach")
    ]
    table = tables.markdown(["Track", *records.SOLVERS], rows)
    return f"{table}\n\nRecorded with {recorded.versions(records.GROUP)}."

"""Our stored runs, and the tables of docs/benchmarks.md."""

import pandas as pd

from benchmarks import tables
from benchmarks.designs.peers import records
from benchmarks.designs.peers.following import CUT
from benchmarks.designs.problems import Family
from benchmarks.designs.runs import belong
from benchmarks.designs.tracks import SETTINGS, TABLES, TRACKS, TRUE_OPTIMA, DesignSetting
from benchmarks.peers import store as recorded
from benchmarks.scores import Score

RESULTS = tables.RESULTS / "designs.csv"


def stored(setting: DesignSetting) -> pd.DataFrame | None:
    if not RESULTS.exists():
        return None
    runs = pd.read_csv(RESULTS)
    runs = runs[belong(runs, setting)]
    return runs if runs["problem"].nunique() == len(setting.sizes) else None


def store(setting: DesignSetting, runs: pd.DataFrame) -> None:
    if RESULTS.exists():
        earlier = pd.read_csv(RESULTS)
        runs = pd.concat([earlier[~belong(earlier, setting)], runs])
    runs.sort_values([*setting.columns, "problem", "seed"]).to_csv(RESULTS, index=False, float_format="%.6g")


def compare(name: str, runs: pd.DataFrame) -> tables.Comparison:
    setting = SETTINGS[name]
    return tables.Comparison(*TRACKS[name], Score.of("dfo_dist", setting, runs), records.best(setting))


def faults(runs: pd.DataFrame) -> str:
    return f"{runs['infeasible'].sum()} / {runs['short'].sum()}"


def publish() -> None:
    for (half, word), table in TABLES.items():
        beside, counts = (["Evaluations", "Reach"], ["False successes"]) if table.stops else ([], [])
        header = [*table.columns, "Against", "Its score", "dfo_dist", "Runs", "Lead", *beside, "Target", "Met", *counts]
        rows = [
            compare(name, runs).cells() + [faults(runs)] * table.stops
            for name, (owner, _) in TRACKS.items()
            if owner is table and (runs := stored(SETTINGS[name])) is not None
        ]
        tables.publish(f"designs {half} {word}", tables.markdown(header, rows) if rows else "Not measured.")
    tables.publish("designs mixed", _mixed())
    tables.publish("designs peers", _peers())


def _mixed() -> str:
    rows = []
    for name, setting in SETTINGS.items():
        if setting.family is Family.MIXED and (runs := stored(setting)) is not None:
            comparison = compare(name, runs)
            rival, ours = comparison.rival, comparison.ours
            shares = [score.runs["solved"].mean() for score in (rival, ours)]
            rounds = [score.overall("rounds") for score in (rival, ours)]
            met = "yes" if shares[1] >= TRUE_OPTIMA and rounds[1] < rounds[0] else "no"
            rows.append([f"`{name}`", "{:.0%} / {:.0%}".format(*shares), "{:.1f} / {:.1f}".format(*rounds), met])
    return tables.markdown(["Track", "True optimum", "Rounds to stop", "Met"], rows) if rows else "Not measured."


def _peers() -> str:
    def figure(score: Score | None) -> str:
        if score is None:
            return ""
        return f"≥ {score.mean:.1f}" if (score.runs["status"] == CUT).any() else f"{score.mean:.1f} ({score.solved:g})"

    rows = [
        [f"`{name}`", *(figure(records.best(setting, solver)) for solver in records.SOLVERS)]
        for name, setting in SETTINGS.items()
    ]
    table = tables.markdown(["Track", *records.SOLVERS], rows)
    return f"{table}\n\nRecorded with {recorded.versions(records.GROUP)}."

"""dfo_dist's stored runs: a file for each kind of track, with a row for each setting, problem and seed."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from benchmarks.tracks import Entry

FOLDER = Path(__file__).parent / "results"


def stored(entry: Entry) -> pd.DataFrame | None:
    """None unless every problem has a run. Suites that share a problem share its runs."""
    if not (path := _path(entry)).exists():
        return None
    runs = pd.read_csv(path)
    runs = runs[marked(runs, entry.marks, entry.setting.sizes)]
    return runs if runs["problem"].nunique() == len(entry.setting.sizes) else None


def store(entry: Entry, runs: pd.DataFrame) -> None:
    replace(_path(entry), entry.marks, runs.sort_values(["problem", "seed"]))


def replace(path: Path, marks: dict[str, object], runs: pd.DataFrame) -> None:
    """Put the runs in the file in one step, in place of any with these marks on the same problems."""
    runs = runs.assign(**marks)[[*marks, *(column for column in runs if column not in marks)]]
    if path.exists():
        earlier = pd.read_csv(path)
        runs = pd.concat([earlier[~marked(earlier, marks, runs["problem"])], runs])
    path.parent.mkdir(exist_ok=True)
    runs = runs.sort_values([*marks, "problem"], kind="stable")
    runs.to_csv(partial := path.with_suffix(".partial"), index=False, float_format="%.6g")
    partial.replace(path)


def marked(runs: pd.DataFrame, marks: dict[str, object], problems: Iterable[str]) -> pd.Series:
    return (runs[list(marks)] == pd.Series(marks)).all(axis=1) & runs["problem"].isin(list(problems))


def _path(entry: Entry) -> Path:
    return FOLDER / f"{entry.setting.file}.csv"

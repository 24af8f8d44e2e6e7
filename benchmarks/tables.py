"""Stored results, and the Markdown tables that are made from them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.peers.records import best_peer
from benchmarks.scores import Measure, Score
from benchmarks.tracks import Entry, Table, Track

RESULTS = Path(__file__).parent / "results"
STOPS = RESULTS / "stop.csv"  # every run that is scored by its stop, whichever tracks it counts in
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def store(entry: Entry, runs: pd.DataFrame) -> None:
    RESULTS.mkdir(exist_ok=True)
    if entry.setting.measure is Measure.STOP:
        runs = runs.assign(workers=entry.setting.workers)
        if STOPS.exists():
            earlier = pd.read_csv(STOPS)
            runs = pd.concat([earlier[~_belongs(earlier, entry)], runs])
        runs = runs.sort_values(["workers", "problem", "seed"])
    runs.to_csv(_path(entry), index=False, float_format="%.6g")


def stored(entry: Entry) -> pd.DataFrame | None:
    if not _path(entry).exists():
        return None
    runs = pd.read_csv(_path(entry))
    if entry.setting.measure is not Measure.STOP:
        return runs
    runs = runs[_belongs(runs, entry)]
    return runs if runs["problem"].nunique() == len(entry.setting.sizes) else None


def _path(entry: Entry) -> Path:
    return STOPS if entry.setting.measure is Measure.STOP else RESULTS / f"{entry.name}.csv"


def _belongs(runs: pd.DataFrame, entry: Entry) -> pd.Series:
    return (runs["workers"] == entry.setting.workers) & runs["problem"].isin(list(entry.setting.sizes))


@dataclass(frozen=True)
class Comparison:
    table: Table
    track: Track
    ours: Score
    rival: Score

    @classmethod
    def of(cls, table: Table, track: Track, runs_of: Callable[[Entry], pd.DataFrame | None]) -> "Comparison | None":
        """None if some of our runs are missing."""
        scores = {}
        for entry in track.needs:
            if (runs := runs_of(entry)) is None:
                return None
            scores[entry] = Score.of(_describe(entry), entry.setting, runs)
        if isinstance(track.rival, Entry):
            rivals = [scores[track.rival]]
        else:
            rivals = [best_peer(entry.setting, track.rival) for entry in track.entries]
        return cls(table, track, Score.pooled([scores[entry] for entry in track.entries]), Score.pooled(rivals))

    @property
    def ratio(self) -> float:
        return self.ours.mean / self.rival.mean if self.table.as_cost else self.rival.mean / self.ours.mean

    @property
    def verdict(self) -> str:
        target = self.track.target
        if target is None:
            return ""
        if self.ratio > target if self.table.as_cost else self.ratio < target:
            return "no"
        fewer = self._counts_solved and round(self.ours.solved) < round(self.rival.solved)
        return "ratio only: fewer solved" if fewer else "yes"

    def __str__(self) -> str:
        target = f" (target {_target(self.table, self.track)}: {self.verdict})" if self.verdict else ""
        figures = f"{self._figure(self.ours)} against {self._figure(self.rival)} of {self.rival.solver}"
        beside = "".join(
            f"; {name} {self.ours.overall(name):.1f} against {self.rival.overall(name):.1f}"
            for name in _beside(self.table)
        )
        return f"{self.ratio:.2f}{target}, {figures}{beside}"

    def cells(self) -> list[object]:
        ours, rival = self._figure(self.ours), self._figure(self.rival)
        ratio = f"{self.ratio:,.2f}" if self.ratio < 100 else f"{self.ratio:,.0f}"
        figures = [self.rival.solver, rival, ours, f"{self.rival.seeds} / {self.ours.seeds}", f"**{ratio}**"]
        beside = [f"{self.rival.overall(name):.1f} / {self.ours.overall(name):.1f}" for name in _beside(self.table)]
        return [*self.track.labels, *figures, *beside, _target(self.table, self.track), self.verdict]

    def by_problem(self) -> pd.DataFrame:
        costs = pd.DataFrame({"rival": self.rival.costs, "ours": self.ours.costs})
        lead = costs["rival"] / costs["ours"]
        sizes = pd.Series(self.track.entries[0].setting.sizes)
        parts = {"n": sizes.to_frame(""), "lead": lead.to_frame("")}
        if self.table.stops:
            parts |= {"ours": _stops(self.ours), "rival": _stops(self.rival)}
        else:
            parts |= {side: costs[side].to_frame("") for side in ("ours", "rival")}
        return pd.concat(parts, axis=1).loc[lead.sort_values().index]

    def _figure(self, score: Score) -> str:
        return f"{score.mean:.1f} ({round(score.solved, 1):g})" if self._counts_solved else f"{score.mean:.2g}"

    @property
    def _counts_solved(self) -> bool:
        return self.track.entries[0].setting.measure is not Measure.RETURNED


def render(table: Table) -> str:
    """The table from the stored results. A track with a target is listed even if it has not been run."""
    rows: list[Sequence[object]] = []
    for track in table.tracks:
        if comparison := Comparison.of(table, track, stored):
            rows.append(comparison.cells())
        elif track.target is not None:
            rows.append([*track.labels, *[""] * (5 + len(_beside(table))), _target(table, track), "not measured"])
    ratio = "Cost" if table.as_cost else "Lead"
    beside = [name.capitalize() for name in _beside(table)]
    header = [*table.columns, "Against", "Its score", "dfo_dist", "Runs", ratio, *beside, "Target", "Met"]
    return markdown(header, rows) if rows else "Not measured."


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def publish(name: str, text: str, page: Path = PAGE) -> None:
    """Replace what stands between the page's two markers of this name."""
    pattern = rf"(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)"
    updated, count = re.subn(
        pattern, lambda found: f"{found[1]}\n{text}\n\n{found[2]}", page.read_text("utf-8"), flags=re.DOTALL
    )
    if count != 1:
        raise ValueError(f"{page} needs the marker <!-- {name} --> once, and has it {count} times")
    page.write_text(updated, "utf-8")


def _beside(table: Table) -> tuple[str, ...]:
    """The figures that are shown beside the score."""
    return ("evaluations", "reach") if table.stops else ()


def _stops(score: Score) -> pd.DataFrame:
    """By problem. "stop" is the rounds that were run, solved or not, and "excess" the worst over the seeds."""
    runs = score.runs.groupby("problem")
    return pd.DataFrame(
        {
            "reach": score.by_problem("reach"),
            "stop": score.by_problem("rounds"),
            "evaluations": score.by_problem("evaluations").round().astype(int),
            "excess": runs["excess"].max(),
            "solved": runs["solved"].mean(),
            "status": runs["status"].agg(lambda statuses: ", ".join(sorted(set(statuses)))),
        }
    )


def _target(table: Table, track: Track) -> str:
    return "" if track.target is None else f"{'≤' if table.as_cost else '≥'} {track.target:g}"


def _describe(entry: Entry) -> str:
    return ", ".join([f"dfo_dist on {entry.setting.workers}", *(f"{key}={value}" for key, value in entry.options)])

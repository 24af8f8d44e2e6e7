"""Comparisons with the peers, and the Markdown tables that are made from them."""

import os
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.peers.records import best_peer
from benchmarks.scores import Measure, Score
from benchmarks.tracks import Entry, Table, Track

README = Path(__file__).parents[1] / "README.md"
PAGE = README.parent / "docs" / "benchmarks.md"
GUIDE = README.parent / "benchmarks" / "README.md"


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
    def setbacks(self) -> dict[str, bool]:
        """The ways in which the rival is the better."""
        ours, rival = self.ours, self.rival
        return {
            "is faster": rival.mean < ours.mean,
            "solves more": round(rival.solved, 1) > round(ours.solved, 1),
            "spends fewer evaluations": self.table.stops and rival.overall("evaluations") < ours.overall("evaluations"),
        }

    def __str__(self) -> str:
        figures = f"{self._figure(self.ours)} against {self._figure(self.rival)} of {self.rival.solver}"
        beside = "".join(
            f"; {name} {self.ours.overall(name):.1f} against {self.rival.overall(name):.1f}"
            for name in ("evaluations", "reach") * self.table.stops
        )
        return f"{self.ratio:.2f}, {figures}{beside}"

    def cells(self) -> list[object]:
        spent = (
            [" / ".join(f"{score.overall('evaluations'):.0f}" for score in (self.rival, self.ours))]
            if self.table.stops
            else []
        )
        peer = [] if self.table.as_cost else [self.rival.family]
        return [*peer, self._figure(self.rival), self._figure(self.ours), f"**{self.ratio:.2f}**", *spent]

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
        returned = self.track.entries[0].setting.measure is Measure.RETURNED
        return f"{score.mean:.2g}" if returned else figure(score)


def figure(score: Score) -> str:
    return f"{score.mean:.1f} ({round(score.solved, 1):g})"


def render(table: Table, compared: dict[Track, Comparison | None]) -> str:
    """These tracks of the table, and under it the number of runs and the rows in which the peer is the better."""
    header = ["Default", "This", "Cost"] if table.as_cost else ["Peer", "Its score", "dfo_dist", "Lead"]
    header += ["Evaluations"] * table.stops
    blank = ["not measured", *[""] * (len(header) - 1)]
    rows = [[*track.labels, *(found.cells() if found else blank)] for track, found in compared.items()]
    measured = [found for found in compared.values() if found]
    text = markdown([*table.columns, *header], rows)
    if not measured:
        return text
    counts = pd.concat([found.ours.runs.groupby("problem").size() for found in measured])
    seeds = " to ".join(map(str, sorted({counts.min(), counts.max()})))
    return f"{text}\n\n" + " ".join(
        [f"Runs of dfo_dist on each problem: {seeds}.", *([] if table.as_cost else _setbacks(measured))]
    )


def machine() -> str:
    return f"{os.cpu_count()} {platform.machine()} cores, {platform.system()}, Python {platform.python_version()}"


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


def _setbacks(measured: list[Comparison]) -> Iterator[str]:
    for way in measured[0].setbacks:
        rows = ["/".join(map(str, found.track.labels)) for found in measured if found.setbacks[way]]
        if rows:
            every = len(rows) == len(measured)
            yield f"The peer **{way}** in {'every row' if every else ', '.join(rows)}."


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


def _describe(entry: Entry) -> str:
    return ", ".join([f"dfo_dist on {entry.setting.workers}", *(f"{key}={value}" for key, value in entry.options)])

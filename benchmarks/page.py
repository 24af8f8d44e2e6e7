"""Writes the tables of the README, docs/benchmarks.md and benchmarks/README.md from the stored results."""

from collections.abc import Iterator

from benchmarks import plots, side_by_side
from benchmarks.peers import records, stop_records, store
from benchmarks.scores import Score
from benchmarks.storage import stored
from benchmarks.tables import GUIDE, README, Comparison, figure, markdown, publish, render
from benchmarks.tracks import PUBLISHED, TABLES, TRACKS, Entry, matching

HEADLINES = {"all": "All {}", "third-party": "The {} in third-party simulators"}


def write() -> None:
    compared = {name: Comparison.of(*TRACKS[name], stored) for name in PUBLISHED}
    for name, table in TABLES.items():
        if own := {TRACKS[track][1]: compared[track] for track in PUBLISHED if TRACKS[track][0] is table}:
            publish(name, render(table, own))
    publish("real", side_by_side.table())
    publish("headline", headline(), README)
    publish("peers", _peers(), GUIDE)
    plots.draw("more-wild")


def headline() -> str:
    """Rounds to stop on the confirming calibrations, with each peer's best variant in a column of its own."""
    header = "Calibrations", "Workers", "SciPy", "PEST++", "dfo_dist", "Lead", "Evaluations, SciPy / dfo_dist"
    return markdown(header, _headline_rows())


def _headline_rows() -> Iterator[list[object]]:
    for name in matching([f"stop-confirming/{part}" for part in HEADLINES], TRACKS):
        table, track = TRACKS[name]
        (part, workers), setting = track.labels, track.entries[0].setting
        scipy, pest = (records.best_peer(setting, solver) for solver in stop_records.SOLVERS)
        cells = ["not measured", "", ""]
        if compared := Comparison.of(table, track, stored):
            spent = " / ".join(f"{score.overall('evaluations'):.0f}" for score in (scipy, compared.ours))
            cells = [figure(compared.ours), f"**{compared.ratio:.1f}**", spent]
        yield [HEADLINES[str(part)].format(len(setting.sizes)), workers, figure(scipy), figure(pest), *cells]


def _peers() -> str:
    """Every peer that ran on each published track, at its best variant."""
    rows = []
    for name in PUBLISHED:
        track = TRACKS[name][1]
        if not isinstance(track.rival, Entry):
            best: dict[str, Score] = {}
            for score in sorted(records.scores(track.entries[0].setting), key=lambda score: score.mean):
                best.setdefault(score.family, score)
            rows.append([f"`{name}`", "; ".join(f"{family} {figure(score)}" for family, score in best.items())])
    groups = "more-wild", "dense", stop_records.GROUP
    versions = "\n".join(f"- `{group}`: {store.versions(group)}" for group in groups)
    return f"{markdown(['Track', 'Peers'], rows)}\n\nRecorded with:\n\n{versions}"

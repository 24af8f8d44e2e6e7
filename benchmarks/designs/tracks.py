"""Every comparison on the designs, by table, and which of them are published."""

from dataclasses import dataclass
from functools import cached_property

from benchmarks.designs.problems import Family, names, optima
from benchmarks.noise import Form, Noise
from benchmarks.peers.solvers import WORKERS
from benchmarks.problems.problem import HALVES
from benchmarks.scores import Measure, Setting
from benchmarks.tracks import Entry, Table, Track, matching


@dataclass(frozen=True)
class DesignSetting(Setting):
    """Its suite is a half."""

    family: Family = Family.LIMITS

    @cached_property
    def sizes(self) -> dict[str, int]:
        known = optima()
        return {name: int(known[name]["n"]) for name in names(self.suite, self.family)}

    @property
    def file(self) -> str:
        return "designs"


# By name: the family, the outputs, the score, and the numbers of workers.
KINDS = {
    "reach": (Family.LIMITS, Noise.NONE, Measure.ROUNDS, WORKERS),
    "6-digits": (Family.LIMITS, Noise.ROUNDED, Measure.ROUNDS, WORKERS),
    "minimax-reach": (Family.MINIMAX, Noise.NONE, Measure.ROUNDS, (32,)),
    "stop": (Family.LIMITS, Noise.NONE, Measure.STOP, WORKERS),
    "minimax-stop": (Family.MINIMAX, Noise.NONE, Measure.STOP, (32,)),
    "mixed": (Family.MIXED, Noise.NONE, Measure.STOP, (8, 32)),
}


def _table(half: str, scored: Measure) -> Table:
    tracks = [
        Track((kind, workers), (Entry(DesignSetting(half, Form.SCALAR, noise, workers, measure, family)),))
        for kind, (family, noise, measure, counts) in KINDS.items()
        for workers in counts
        if measure is scored
    ]
    return Table(("Track", "Workers"), tracks)


TABLES = {
    (half, word): _table(half, measure)
    for half in HALVES
    for word, measure in (("reach", Measure.ROUNDS), ("stop", Measure.STOP))
}
TRACKS = {
    "/".join(map(str, (half, *track.labels))): (table, track)
    for (half, _), table in TABLES.items()
    for track in table.tracks
}
SETTINGS: dict[str, DesignSetting] = {name: track.entries[0].setting for name, (_, track) in TRACKS.items()}
PUBLISHED = matching(["confirming/stop", "confirming/minimax-stop", "confirming/mixed"], TRACKS)

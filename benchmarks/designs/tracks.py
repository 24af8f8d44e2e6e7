"""Every comparison on the designs, by table, with its target."""

from dataclasses import dataclass
from functools import cached_property

from benchmarks.designs.problems import Family, names, optima
from benchmarks.noise import Form, Noise
from benchmarks.peers.solvers import WORKERS
from benchmarks.problems.problem import HALVES
from benchmarks.scores import Measure, Setting
from benchmarks.tracks import Entry, Table, Track

TRUE_OPTIMA = 0.9  # the share of runs on mixed problems that should return one


@dataclass(frozen=True)
class DesignSetting(Setting):
    """Its suite is a half."""

    family: Family = Family.LIMITS

    @cached_property
    def sizes(self) -> dict[str, int]:
        known = optima()
        return {name: int(known[name]["n"]) for name in names(self.suite, self.family)}

    @property
    def columns(self) -> dict[str, object]:
        """What marks its rows in a file of runs, besides the problems."""
        return {"noise": self.noise.value, "measure": self.measure.value, "workers": self.workers}


# By name: the family, the outputs, the score, and the lead wanted on each number of workers.
KINDS = {
    "reach": (Family.LIMITS, Noise.NONE, Measure.ROUNDS, dict(zip(WORKERS, (1, 1.6, 2, 2.5), strict=True))),
    "6-digits": (Family.LIMITS, Noise.ROUNDED, Measure.ROUNDS, dict(zip(WORKERS, (1, 1.6, 2, 2.5), strict=True))),
    "minimax-reach": (Family.MINIMAX, Noise.NONE, Measure.ROUNDS, {32: 2}),
    "stop": (Family.LIMITS, Noise.NONE, Measure.STOP, dict(zip(WORKERS, (1, 1.5, 2, 2), strict=True))),
    "minimax-stop": (Family.MINIMAX, Noise.NONE, Measure.STOP, {32: 2}),
    "mixed": (Family.MIXED, Noise.NONE, Measure.STOP, {8: 1, 32: 1}),
}


def _table(half: str, scored: Measure) -> Table:
    tracks = [
        Track(
            (kind, workers),
            (Entry(DesignSetting(half, Form.SCALAR, noise, workers, measure, family)),),
            target if half == "confirming" else None,
        )
        for kind, (family, noise, measure, targets) in KINDS.items()
        for workers, target in targets.items()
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

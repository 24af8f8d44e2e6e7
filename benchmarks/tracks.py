"""Every comparison that the benchmark makes, by table, and which of them are published."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise, product
from typing import Any

from benchmarks.clocks import UNEVEN_WORKERS
from benchmarks.noise import Form, Noise
from benchmarks.peers.solvers import WORKERS
from benchmarks.problems import HALVES
from benchmarks.problems.simulations import OWN, PARTS
from benchmarks.scores import Measure, Setting

SQUARES, SCALAR = Form
RANDOM_NOISES = [noise for noise in Noise if noise.random]


@dataclass(frozen=True)
class Entry:
    """Runs of dfo_dist on every problem of a setting. Tracks that share an entry share its stored results."""

    setting: Setting
    options: tuple[tuple[str, Any], ...] = ()
    faults: bool = False

    @property
    def marks(self) -> dict[str, object]:
        """What tells its stored runs from others on the same problems."""
        variant = [f"{name}={value}" for name, value in self.options] + ["faults"] * self.faults
        return {"form": self.setting.form.value, **self.setting.columns, "variant": " ".join(variant) or "default"}


@dataclass(frozen=True)
class Track:
    labels: tuple[str | int, ...]
    entries: tuple[Entry, ...]  # pooled, if there are several
    rival: str | Entry = ""  # the start of a peer's name, or other runs of our own

    @property
    def needs(self) -> tuple[Entry, ...]:
        return (*self.entries, self.rival) if isinstance(self.rival, Entry) else self.entries


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]  # of the tracks' labels
    tracks: list[Track]
    as_cost: bool = False  # the ratio is ours over the rival's, in place of a lead

    @property
    def stops(self) -> bool:
        return self.tracks[0].entries[0].setting.measure is Measure.STOP


def _more_wild(form: Form, workers: int, noise: Noise = Noise.NONE, measure: Measure = Measure.ROUNDS) -> Setting:
    return Setting("more-wild", form, noise, workers, measure)


def _smooth(suite: str, pooled: bool = False) -> Table:
    """Both forms on each number of workers, and if `pooled` the two as one too."""
    rows: dict[str, tuple[Form, ...]] = {"overall": tuple(Form)} if pooled else {}
    tracks = [
        Track((label, workers), tuple(Entry(Setting(suite, form, Noise.NONE, workers)) for form in forms))
        for (label, forms), workers in product((rows | {form: (form,) for form in Form}).items(), WORKERS)
    ]
    return Table(("Form", "Workers"), tracks)


def _held_out() -> Table:
    tracks = [
        Track((family, form), (Entry(Setting(f"{family}-confirming", form, Noise.NONE, 32)),))
        for family, form in product(("bounded", "non-polynomial"), Form)
    ]
    return Table(("Problems", "Form"), tracks)


def _noisy(noises: list[Noise], measure: Measure = Measure.ROUNDS) -> Table:
    tracks = [
        Track((noise, form, workers), (Entry(_more_wild(form, workers, noise, measure)),))
        for noise, form, workers in product(noises, Form, (8, 32))
    ]
    return Table(("Noise", "Form", "Workers"), tracks)


def _serial() -> Table:
    pairs = ("linear", SQUARES, "DFO-LS"), ("quadratic", SCALAR, "Py-BOBYQA")
    tracks = [
        Track((surrogate, noise), (Entry(_more_wild(form, 1, noise), (("surrogate", surrogate),)),), peer)
        for (surrogate, form, peer), noise in product(pairs, (Noise.NONE, Noise.MULTIPLICATIVE))
    ]
    return Table(("Surrogate", "Noise"), tracks, as_cost=True)


def _surrogates() -> Table:
    tracks = []
    for surrogate, form, noise in product(("rbf", "nn"), Form, (Noise.NONE, Noise.MULTIPLICATIVE)):
        setting = Setting("calibrations-confirming", form, noise, 8)
        tracks += [Track((surrogate, form, noise), (Entry(setting, (("surrogate", surrogate),)),), Entry(setting))]
    return Table(("Surrogate", "Form", "Noise"), tracks, as_cost=True)


def _uneven() -> Table:
    tracks = [Track((form,), (Entry(_more_wild(form, UNEVEN_WORKERS, measure=Measure.TIME)),)) for form in Form]
    return Table(("Form",), tracks)


def _disturbed() -> Table:
    tracks = []
    for form in Form:
        plain = Entry(_more_wild(form, 32))
        synchronous, faulty = Entry(plain.setting, (("synchronous", True),)), Entry(plain.setting, faults=True)
        tracks += [Track(("asynchrony", form), (plain,), synchronous), Track(("faults", form), (faulty,), plain)]
    return Table(("Cost of", "Form"), tracks, as_cost=True)


def _scaling() -> Table:
    tracks = [
        Track((form, more), (Entry(_more_wild(form, more)),), Entry(_more_wild(form, fewer)))
        for form, (fewer, more) in product(Form, pairwise((*WORKERS, 512, 1024)))
    ]
    return Table(("Form", "Workers"), tracks, as_cost=True)


def _stop(column: str, suites: dict[str, str], counts: tuple[int, ...]) -> Table:
    tracks = [
        Track((label, workers), (Entry(Setting(suite, SQUARES, Noise.NONE, workers, Measure.STOP)),))
        for (label, suite), workers in product(suites.items(), counts)
    ]
    return Table((column, "Workers"), tracks)


def _simulations(half: str) -> Table:
    return _stop("Calibrations", {part: f"simulations-{half}-{part}" for part in PARTS}, WORKERS[1:])


def _dense(half: str) -> Table:
    tracks = [Track((count,), (Entry(Setting(f"dense-{half}", SCALAR, Noise.NONE, count)),)) for count in (32, 128)]
    return Table(("Workers",), tracks)


def matching(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """A pattern is a track's name or its first parts, with wildcards."""
    found = {pattern: [name for name in names if fnmatchcase(f"{name}/", f"{pattern}/*")] for pattern in patterns}
    if unknown := [pattern for pattern, matches in found.items() if not matches]:
        raise SystemExit(f"No track matches {unknown[0]!r}. The command `tracks` lists them.")
    return list(dict.fromkeys(name for matches in found.values() for name in matches))


TABLES = {
    "stop-confirming": _simulations("confirming"),
    "stop-tuning": _simulations("tuning"),
    "priors": _stop("Half", {half: f"priors-{half}" for half in HALVES}, (8, 32)),
    "dense-confirming": _dense("confirming"),
    "dense-tuning": _dense("tuning"),
    "more-wild": _smooth("more-wild"),
    "held-out": _held_out(),
    "noisy": _noisy([Noise.MULTIPLICATIVE, Noise.ROUNDED]),
    "uneven": _uneven(),
    "surrogates": _surrogates(),
    "disturbed": _disturbed(),
    "confirming": _smooth("confirming", pooled=True),
    "medium": _smooth("medium"),
    "serial": _serial(),
    "returned": _noisy(RANDOM_NOISES, Measure.RETURNED),
    "tuning": _smooth("tuning", pooled=True),
    "additive": _noisy([Noise.ADDITIVE, Noise.CHI_SQUARED]),
    "scaling": _scaling(),
}
TRACKS = {
    "/".join(map(str, (name, *track.labels))): (table, track)
    for name, table in TABLES.items()
    for track in table.tracks
}
# Only these are stored and shown on the page.
PUBLISHED = matching(
    [
        *(f"stop-confirming/{part}" for part in PARTS if part != OWN),
        "priors/confirming",
        "dense-confirming",
        *(f"confirming/{form}/32" for form in Form),
        "more-wild",
        "noisy/1%/*/32",
        "uneven",
        "surrogates",
    ],
    TRACKS,
)

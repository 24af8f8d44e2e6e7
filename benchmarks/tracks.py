"""Every comparison that the benchmark makes, by table, with its target."""

from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

from benchmarks.clocks import UNEVEN_WORKERS
from benchmarks.noise import Form, Noise
from benchmarks.peers.solvers import WORKERS
from benchmarks.problems.simulations import PARTS
from benchmarks.scores import Measure, Setting

SQUARES, SCALAR = Form
SEED_NOISE = 1.03  # how far a change of seed moves a score
RANDOM_NOISES = [noise for noise in Noise if noise.random]


@dataclass(frozen=True)
class Entry:
    """Runs of dfo_dist on every problem of a setting. Tracks that share an entry share its stored results."""

    setting: Setting
    options: tuple[tuple[str, Any], ...] = ()
    faults: bool = False

    @property
    def name(self) -> str:
        setting = self.setting
        parts = [setting.suite, setting.form, setting.noise.name.lower(), setting.workers, setting.measure]
        return "_".join(map(str, parts + [f"{k}-{v}" for k, v in self.options] + ["faults"] * self.faults))


@dataclass(frozen=True)
class Track:
    labels: tuple[str | int, ...]
    entries: tuple[Entry, ...]  # pooled, if there are several
    target: float | None = None
    rival: str | Entry = ""  # the start of a peer's name, or other runs of our own

    @property
    def needs(self) -> tuple[Entry, ...]:
        return (*self.entries, self.rival) if isinstance(self.rival, Entry) else self.entries


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]  # of the tracks' labels
    tracks: list[Track]
    as_cost: bool = False  # the ratio is ours over the rival's and the target a ceiling, in place of a lead and a floor

    @property
    def stops(self) -> bool:
        return self.tracks[0].entries[0].setting.measure is Measure.STOP


def _more_wild(form: Form, workers: int, noise: Noise = Noise.NONE, measure: Measure = Measure.ROUNDS) -> Setting:
    return Setting("more-wild", form, noise, workers, measure)


def _smooth(suite: str, targets: dict[Form | str, tuple[float, ...]]) -> Table:
    """Both forms on each number of workers; a key "overall" in the targets pools the two as well."""
    rows: dict[str, tuple[Form, ...]] = {"overall": tuple(Form)} if "overall" in targets else {}
    tracks = [
        Track(
            (label, workers),
            tuple(Entry(Setting(suite, form, Noise.NONE, workers)) for form in forms),
            dict(zip(WORKERS, targets.get(label, ()), strict=False)).get(workers),
        )
        for (label, forms), workers in product((rows | {form: (form,) for form in Form}).items(), WORKERS)
    ]
    return Table(("Form", "Workers"), tracks)


def _held_out() -> Table:
    tracks = [
        Track((family, form), (Entry(Setting(f"{family}-confirming", form, Noise.NONE, 32)),), 2)
        for family, form in product(("bounded", "non-polynomial"), Form)
    ]
    return Table(("Problems", "Form"), tracks)


def _noisy(noises: list[Noise], measure: Measure, targets: dict[tuple[Noise, Form, int], float]) -> Table:
    tracks = [
        Track(key, (Entry(_more_wild(key[1], key[2], key[0], measure)),), targets.get(key))
        for key in product(noises, Form, (8, 32))
    ]
    return Table(("Noise", "Form", "Workers"), tracks)


def _serial() -> Table:
    pairs = ("linear", SQUARES, "DFO-LS"), ("quadratic", SCALAR, "Py-BOBYQA")
    tracks = [
        Track((surrogate, noise), (Entry(_more_wild(form, 1, noise), (("surrogate", surrogate),)),), 1.1, peer)
        for (surrogate, form, peer), noise in product(pairs, (Noise.NONE, Noise.MULTIPLICATIVE))
    ]
    return Table(("Surrogate", "Noise"), tracks, as_cost=True)


def _uneven() -> Table:
    tracks = [Track((form,), (Entry(_more_wild(form, UNEVEN_WORKERS, measure=Measure.TIME)),), 3) for form in Form]
    return Table(("Form",), tracks)


def _disturbed() -> Table:
    tracks = []
    for form in Form:
        plain = Entry(_more_wild(form, 32))
        synchronous, faulty = Entry(plain.setting, (("synchronous", True),)), Entry(plain.setting, faults=True)
        tracks += [Track(("asynchrony", form), (plain,), SEED_NOISE, synchronous)]
        tracks += [Track(("faults", form), (faulty,), 1.3, plain)]
    return Table(("Cost of", "Form"), tracks, as_cost=True)


def _scaling() -> Table:
    tracks = [
        Track((form, more), (Entry(_more_wild(form, more)),), SEED_NOISE, Entry(_more_wild(form, fewer)))
        for form, (fewer, more) in product(Form, pairwise((*WORKERS, 512, 1024)))
    ]
    return Table(("Form", "Workers"), tracks, as_cost=True)


def _stop(half: str, targets: dict[str, float]) -> Table:
    tracks = [
        Track(
            (part, workers),
            (Entry(Setting(f"simulations-{half}-{part}", SQUARES, Noise.NONE, workers, Measure.STOP)),),
            targets.get(part),
        )
        for part, workers in product(PARTS, WORKERS[1:])
    ]
    return Table(("Simulators", "Workers"), tracks)


def _priors() -> Table:
    tracks = [
        Track((half, workers), (Entry(Setting(f"priors-{half}", SQUARES, Noise.NONE, workers, Measure.STOP)),), target)
        for (half, target), workers in product((("confirming", 2.5), ("tuning", None)), (8, 32))
    ]
    return Table(("Half", "Workers"), tracks)


def _dense(half: str) -> Table:
    tracks = [Track((count,), (Entry(Setting(f"dense-{half}", SCALAR, Noise.NONE, count)),)) for count in (32, 128)]
    return Table(("Workers",), tracks)


NOISY_TARGETS = {
    (noise, form, workers): target
    for noise, form, pair in [
        (Noise.MULTIPLICATIVE, SQUARES, (3, 4)),
        (Noise.MULTIPLICATIVE, SCALAR, (3, 3)),
        (Noise.ROUNDED, SQUARES, (2, 2.5)),
        (Noise.ROUNDED, SCALAR, (2.5, 3)),
    ]
    for workers, target in zip((8, 32), pair, strict=True)
}

TABLES = {
    "stop-confirming": _stop("confirming", {"all": 1.5, "third-party": 2}),
    "stop-tuning": _stop("tuning", {}),
    "priors": _priors(),
    "dense-confirming": _dense("confirming"),
    "dense-tuning": _dense("tuning"),
    "more-wild": _smooth("more-wild", {SQUARES: (1.3, 2, 2.3, 2.7), SCALAR: (1.3, 2, 2.5, 4)}),
    "held-out": _held_out(),
    "noisy": _noisy([Noise.MULTIPLICATIVE, Noise.ROUNDED], Measure.ROUNDS, NOISY_TARGETS),
    "uneven": _uneven(),
    "disturbed": _disturbed(),
    "confirming": _smooth("confirming", {"overall": (1.2, 1.8, 2.2, 3)}),
    "medium": _smooth("medium", {SQUARES: (1, 1.3, 1.5, 1.5), SCALAR: (1, 1.3, 1.5, 2)}),
    "serial": _serial(),
    "returned": _noisy(RANDOM_NOISES, Measure.RETURNED, dict.fromkeys(product(Noise, Form, WORKERS), 1)),
    "tuning": _smooth("tuning", {"overall": ()}),
    "additive": _noisy([Noise.ADDITIVE, Noise.CHI_SQUARED], Measure.ROUNDS, {}),
    "scaling": _scaling(),
}
TRACKS = {
    "/".join(map(str, (name, *track.labels))): (table, track)
    for name, table in TABLES.items()
    for track in table.tracks
}

"""The peers' results, which do not depend on the machine: recorded once, and looked up by setting."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import pandas as pd

from benchmarks.clocks import UNEVEN_WORKERS, Finished
from benchmarks.noise import Case, Form, Noise
from benchmarks.peers import stop_records, store
from benchmarks.peers.solvers import WORKERS, Peer, peers
from benchmarks.peers.trial import Trial
from benchmarks.problems import suite
from benchmarks.scores import Measure, Score, Setting

PACKAGES = ("scipy", "cma", "DFO-LS", "Py-BOBYQA", "nlopt", "tranquilo", "numpy", "optimagic", "optiprofiler")
CLOSE = 1.03  # a peer within this factor of the lead gets further runs, since its first may have been unlucky
SLOW = ("Py-BOBYQA", "tranquilo")


@dataclass(frozen=True)
class Group:
    """The runs that share one file."""

    suites: tuple[str, ...]
    noise: Noise
    without: tuple[str, ...] = SLOW
    uneven: bool = False  # whether time under uneven durations is measured too
    packages: tuple[str, ...] = PACKAGES


GROUPS = {
    "more-wild": Group(("more-wild",), Noise.NONE, (), uneven=True),
    "medium": Group(("medium",), Noise.NONE),
    "multiplicative": Group(("more-wild",), Noise.MULTIPLICATIVE, ("tranquilo",)),
    "rounded": Group(("more-wild",), Noise.ROUNDED),
    "wide": Group(("tuning", "confirming", "bounded-confirming", "non-polynomial-confirming"), Noise.NONE),
    # They have no residuals, and a solver of one evaluation a round cannot lead on 32 workers.
    "dense": Group(
        ("dense-tuning", "dense-confirming"),
        Noise.NONE,
        (*SLOW, "least_squares", "DFO-LS", "NLopt BOBYQA"),
        packages=("scipy", "cma", "numpy"),
    ),
    "additive": Group(("more-wild",), Noise.ADDITIVE),
    "chi-squared": Group(("more-wild",), Noise.CHI_SQUARED),
}


def best_peer(setting: Setting, solver: str = "") -> Score:
    """The variant with the best score, among those whose names start with `solver`."""
    found = [score for score in scores(setting) if score.solver.startswith(solver)]
    if not found:
        raise LookupError(f"{solver or 'a peer'} is not recorded for {setting}: run `python -m benchmarks peers`")
    return min(found, key=lambda score: (score.mean, score.solver.startswith("BFGS")))  # within bounds it is L-BFGS-B


@cache
def scores(setting: Setting) -> list[Score]:
    """Every variant that was run on the whole setting. Those that see only the value also compete in least squares."""
    if setting.measure is Measure.STOP:
        return stop_records.scores(setting)
    tables = (store.read(name) for name, group in GROUPS.items() if group.noise is setting.noise)
    return [score for table in tables for score in _scores(table, setting)]


def record(name: str, most_runs: int, skip: tuple[str, ...] = ()) -> None:
    """Run whatever the group's file lacks: every variant once, then the leaders again with further seeds."""
    group = GROUPS[name]
    entrants = [peer for peer in peers(group.noise) if peer.solver not in group.without + skip]
    for seed in range(most_runs):
        while waiting := _waiting(name, entrants, seed):
            for peer, next_seed in waiting:
                _append(name, peer, next_seed)


def _scores(table: pd.DataFrame, setting: Setting) -> Iterator[Score]:
    names = [problem.name for problem in setting.problems]
    kinds = ("lowest", "iterate") if setting.measure is Measure.RETURNED else (setting.measure,)
    table = table[table["measure"].isin([f"{kind}/{setting.workers}" for kind in kinds])]
    table = table[table["problem"].isin(names) & table["form"].isin([setting.form, Form.SCALAR])]
    for (peer, batching, _), runs in table.groupby(["peer", "batching", "measure"]):
        if runs["problem"].nunique() == len(names):
            yield Score.of(f"{peer}, {batching}" if batching else peer, setting, runs)


def _waiting(name: str, entrants: list[Peer], seed: int) -> list[tuple[Peer, int]]:
    """Who lacks a run up to this seed, and the seed that each is due."""
    group, table = GROUPS[name], store.read(name)
    done = table.groupby("peer")["seed"].nunique()
    due = [(peer, int(done.get(peer.name, 0))) for peer in entrants]
    due = [(peer, count) for peer, count in due if count <= seed and count < peer.runs]
    if seed == 0:
        return due
    due = [(peer, count) for peer, count in due if peer.random or group.noise.random]
    leaders = _leaders(group, table) if due else set()
    return [(peer, count) for peer, count in due if peer.name in leaders]


def _leaders(group: Group, table: pd.DataFrame) -> set[str]:
    measures = [(count, Measure.ROUNDS) for count in WORKERS if count < 128 or group.noise is Noise.NONE]
    measures += [(count, Measure.RETURNED) for count in (8, 32)] + [(UNEVEN_WORKERS, Measure.TIME)]
    leaders = set()
    for setting in (Setting(s, form, group.noise, *m) for s in group.suites for form in Form for m in measures):
        means = [(score.mean, score.solver) for score in _scores(table, setting)]
        leaders |= {solver for mean, solver in means if mean <= CLOSE * min(means)[0]}
    return {solver.removesuffix(", one batch").removesuffix(", two batches") for solver in leaders}


def _append(name: str, peer: Peer, seed: int) -> None:
    group, rows, broken, started = GROUPS[name], [], [], time.process_time()
    for problem in dict.fromkeys(problem for part in group.suites for problem in suite(part)):
        if not problem.least_squares and peer.form is Form.LEAST_SQUARES:
            continue
        trial = Trial(Case(problem, peer.form, group.noise), seed, group.uneven)
        try:
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(Finished):
                peer.solve(trial)
        except (ArithmeticError, ValueError, RuntimeError, TimeoutError) as error:  # it keeps what it had reached
            broken.append(f"{problem.name}: {error!r:.80}")
        for batching, ledger in trial.ledgers.items():
            rows += [(peer.name, batching, peer.form, problem.name, seed, *item) for item in ledger.measures().items()]
    table = pd.concat([store.read(name), pd.DataFrame(rows, columns=store.COLUMNS)], ignore_index=True)
    table = table.astype({"seed": "int8", "cost": "float32", "form": str})
    store.write(name, table, group.packages)
    print(f"{name}: {peer.name}, seed {seed}, {time.process_time() - started:.0f} s", *broken, sep="\n  ", flush=True)

"""The study's runs: the real driver on a simulated clock, which charges training and the solver their CPU time."""

import itertools
import json
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import dfo_dist
from benchmarks.problems import Problem, suite
from benchmarks.problems.problem import checksum
from dfo_dist.runtime.simulated import SimulatedExecutor

RUNS = Path(__file__).with_name("runs")
PROBLEMS = 60
GRADIENTS = 30  # the budget, in units of the ⌈(n + 1) / P⌉ rounds that a value and its gradient take
TOLERANCES = (1e-2, 1e-4)
SLOW = 60.0  # seconds an evaluation; a run's training and solver time add up to less
WORKERS = (1, 32)


@dataclass(frozen=True)
class Variant:
    """One way to run the method."""

    published: bool
    surrogate: str
    sobolev: bool = True
    overlap: bool = False
    workers: int = 1
    seconds: float = SLOW
    seed: int = 0

    @property
    def path(self) -> Path:
        return RUNS / f"{'published' if self.published else 'parallel'}.jsonl"


def variants(published: bool) -> Iterator[Variant]:
    """The runs to record. Others follow from them, since a method that waits for each fit takes the same steps at any
    cost of evaluation, as does one whose fits are shorter than its evaluations; and the published algorithm takes the
    same steps on any number of workers.
    """
    if published:
        yield Variant(True, "none", workers=max(WORKERS))
        for (surrogate, seed), sobolev in itertools.product(
            [("rbf", 0), ("nn", 0), ("nn", 1), ("nn", 2)], (True, False)
        ):
            yield Variant(True, surrogate, sobolev, workers=max(WORKERS), seed=seed)
        return
    for workers in WORKERS:
        yield Variant(False, "none", workers=workers)
        for surrogate in "rbf", "nn":
            yield Variant(False, surrogate, workers=workers)
            for seconds in SLOW, 0.01, 0.001:
                yield Variant(False, surrogate, overlap=True, workers=workers, seconds=seconds)
    yield from (Variant(False, surrogate, sobolev=False, overlap=True) for surrogate in ("rbf", "nn"))


def problems() -> list[Problem]:
    """A sample of the unconstrained CUTEst problems that favours no family."""
    return sorted(suite("cutest"), key=lambda problem: checksum(problem.name))[:PROBLEMS]


def run(problem: Problem, variant: Variant) -> dict[str, Any]:
    """The evaluations and the seconds that each tolerance took, in scalar form."""
    gap = problem.value(problem.x0) - problem.f_star
    targets = [problem.f_star + tolerance * gap for tolerance in TOLERANCES]
    workers = 1 if variant.published else variant.workers
    rounds = GRADIENTS * math.ceil((problem.n + 1) / workers)
    settings = {name: getattr(variant, name) for name in ("published", "sobolev", "overlap")}
    with mock.patch("time.monotonic", time.process_time):  # so that other work on the machine does not count
        result = dfo_dist.minimize(
            problem.value,
            problem.x0,
            method="fd",
            surrogate=variant.surrogate,
            settings=dfo_dist.FiniteDifferenceSettings(**settings),
            workers=variant.workers,
            seed=variant.seed,
            target=min(targets),
            max_evals=rounds * workers,
            max_time=(rounds + 0.99) * SLOW if variant.seconds == SLOW else None,
            executor=SimulatedExecutor(duration=variant.seconds, training="measured", solver="measured"),
            run_dir=False,
            progress=False,
        )
    if result.status is dfo_dist.Status.INTERRUPTED:
        raise KeyboardInterrupt
    history = result.history.to_pandas()
    hits = [np.flatnonzero(history["value"] <= target)[:1] for target in targets]
    return {
        **asdict(variant),
        "problem": problem.name,
        "n": problem.n,
        "evaluations": [int(hit[0]) + 1 if hit.size else None for hit in hits],
        "rounds": [int(history["round"][hit[0]]) if hit.size else None for hit in hits],
        "times": [round(history["finished"][hit[0]], 5) if hit.size else None for hit in hits],
        "gain": round(result.surrogate_gain, 4),
        "training": round(result.timing.training, 4),
    }


def record(published: bool) -> None:
    """Add the runs that are missing from the record. Delete its file to start afresh."""
    RUNS.mkdir(exist_ok=True)
    run(problems()[0], Variant(False, "nn"))  # imports PyTorch, which is start-up and not training
    with threadpool_limits(1):
        for variant in variants(published):
            lines = variant.path.read_text().splitlines() if variant.path.exists() else []
            done = {row["problem"] for row in map(json.loads, lines) if asdict(variant).items() <= row.items()}
            for problem in problems():
                if problem.name not in done:
                    with variant.path.open("a") as file:
                        print(json.dumps(run(problem, variant), separators=(",", ":")), file=file)
            print(variant, flush=True)

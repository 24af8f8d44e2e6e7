"""The rounds until dfo_dist and pestpp-glm stop by themselves, on the same control file."""

import re
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.problems.simulations.tools import package
from benchmarks.switching.aquifer import write_case
from benchmarks.switching.pestpp import run_glm
from dfo_dist.simulators.pest import PestCase

WORKERS = (8, 32)
CASES = ((2, 0), (3, 1), (4, 2), (6, 3))  # zones along a side, and the seed of the truth
# What a user who counts rounds would set: stop after one iteration that gains little, never switch to central
# differences, and try as many steps as fill a round.
TUNED = {"phiredstp": 0.01, "nphistp": 2, "nphinored": 1, "noptswitch": 50}
TUNED_OPTIONS = {"lambdas": "0.01,1,10,100,1000,100000", "lambda_scale_fac": 1, "uncertainty": False}


@dataclass(frozen=True)
class _Glm:
    """One run of pestpp-glm until it stops, without its uncertainty analysis."""

    batches: np.ndarray  # their sizes
    runs: np.ndarray  # after each iteration
    phis: np.ndarray

    @classmethod
    def run(cls, control: Path) -> "_Glm":
        with tempfile.TemporaryDirectory() as scratch:
            log, copy = run_glm(control, Path(scratch))
            search, stopped, _ = log.partition("Reason for terminating")
            if not stopped:
                raise RuntimeError(f"pestpp-glm did not finish:\n{log[-2000:]}")
            runs, phis = np.loadtxt(copy.with_suffix(".iobj"), delimiter=",", skiprows=1, usecols=(1, 2)).T
        return cls(np.array(re.findall(r"serial run manager for (\d+) runs", search), dtype=int), runs, phis)

    def rounds(self, workers: int, good: float = -np.inf) -> int:
        """Until it stops, or else until its phi is `good`. A batch is priced as if it ran in parallel."""
        needed = self.runs[self.phis <= good].min(initial=np.inf)
        return int(np.ceil(self.batches[self.batches.cumsum() - self.batches < needed] / workers).sum())


def compare() -> None:
    print("| Parameters | Workers | pestpp-glm | tuned | first within 1 | dfo_dist | Its phi | Ours |")
    print("|---|---|---|---|---|---|---|---|")
    leads = {workers: [] for workers in WORKERS}
    for side, seed in CASES:
        with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
            control = write_case(Path(scratch), side, seed)
            case, theirs = PestCase(control), [_Glm.run(path) for path in (control, _tuned(control))]
            ours = [case.optimize(workers=count, executor="inline", run_dir=False, progress=False) for count in WORKERS]
        least = min(each.phis.min() for each in theirs)
        for workers, result in zip(WORKERS, ours, strict=True):
            rounds = [*(each.rounds(workers) for each in theirs), min(e.rounds(workers, least + 1) for e in theirs)]
            leads[workers].append(np.array(rounds) / result.rounds)
            phi = f"{2 * result.cost:.2f}" + " (no success)" * (not result.success)
            _row(case.space.n, workers, *rounds, result.rounds, f"{least:.2f}", phi)
    for workers, each in leads.items():
        _row("lead", workers, *(f"{lead:.1f}x" for lead in np.exp(np.log(each).mean(axis=0))), "", "", "")


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _tuned(control: Path) -> Path:
    case = package("pyemu").Pst(str(control))
    for name, value in TUNED.items():
        setattr(case.control_data, name, value)
    case.pestpp_options |= TUNED_OPTIONS
    case.write(str(tuned := control.with_name("tuned.pst")))
    return tuned

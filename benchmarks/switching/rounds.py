"""The rounds until dfo_dist and pestpp-glm stop by themselves, on the same control file."""

import math
import re
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.switching.aquifer import write_case
from benchmarks.switching.pestpp import run_glm
from dfo_dist.simulators import PestCase

WORKERS = (8, 32)
CASES = ((2, 0), (3, 1), (4, 2), (6, 3))  # zones along a side, and the seed of the truth
# What a user who counts rounds would set: stop after one iteration that gains little, and try steps that fill a round.
TUNED = "nphistp 2\nnphinored 1\nnrelpar 1\nlambdas 0.01,1,10,100,1000,100000\nlambda_scale_fac 1\nuncertainty false\n"


def compare() -> None:
    print(
        "| Parameters | Workers | pestpp-glm: rounds, phi | tuned: rounds, phi | dfo_dist: rounds, phi | Lead | Over tuned |"
    )
    print("|---|---|---|---|---|---|---|")
    leads = {workers: [] for workers in WORKERS}
    for side, seed in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            control = write_case(Path(scratch), side, seed)
            case = PestCase(control)
            theirs = [_glm(path) for path in (control, _tuned(control))]
            for workers in WORKERS:
                result = case.optimize(workers=workers, executor="inline", run_dir=False, progress=False)
                rounds = [sum(math.ceil(size / workers) for size in sizes) for sizes, _ in theirs]
                cells = [f"{count}, {phi:.2f}" for count, (_, phi) in zip(rounds, theirs, strict=True)]
                cells += [f"{result.rounds}, {2 * result.cost:.2f}" + " (no success)" * (not result.success)]
                leads[workers].append(np.array(rounds) / result.rounds)
                cells += [f"{lead:.2f}x" for lead in leads[workers][-1]]
                print(f"| {case.space.n} | {workers} | {' | '.join(cells)} |", flush=True)
    for workers, each in leads.items():
        print(
            f"| geometric mean | {workers} | | | | {' | '.join(f'{x:.2f}x' for x in np.exp(np.log(each).mean(axis=0)))} |"
        )


def _tuned(control: Path) -> Path:
    text = re.sub(r"(?m)^(nphistp|nphinored|nrelpar) .*\n", "", control.read_text())
    (tuned := control.with_name("tuned.pst")).write_text(text.replace("keyword\n", f"keyword\n{TUNED}", 1))
    return tuned


def _glm(control: Path) -> tuple[list[int], float]:
    """The sizes of its batches until it stops, without those for its uncertainty analysis; and its least phi."""
    with tempfile.TemporaryDirectory() as scratch:
        log, copy = run_glm(control, Path(scratch))
        search, stopped, _ = log.partition("Reason for terminating")
        if not stopped:
            raise RuntimeError(f"pestpp-glm did not finish:\n{log[-2000:]}")
        phi = np.loadtxt(copy.with_suffix(".iobj"), delimiter=",", skiprows=1, usecols=2).min()
    return [int(size) for size in re.findall(r"serial run manager for (\d+) runs", search)], phi

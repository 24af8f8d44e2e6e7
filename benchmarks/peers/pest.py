"""PEST++'s pestpp-glm, with its serial run manager. Each batch that it announces is priced as if run in parallel.

Its model command only copies from a named pipe, which this process fills from the problem that it has loaded.
"""

import errno
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import numpy as np

from benchmarks.peers.solvers import WORKERS
from benchmarks.peers.stopping import Course, Memo, Priced
from benchmarks.problems.simulations.calibration import Calibration
from benchmarks.problems.simulations.tools import program
from dfo_dist.problem import Array

MOST_ITERATIONS = 50  # the cap, where the Jacobian and the trial steps take a round each
TOLERANCES = (3e-2, 1e-2, 3e-3, 1e-3)  # PHIREDSTP
POLL = 5e-4  # seconds

CONTROL = """pcf
* control data
norestart estimation
{n} {m} 1 0 1
1 1 double point 1 0 0
10 -3 0.3 0.03 10
10 10 0.001
0.1
{iterations} {tolerance} 2 1 0.001 1
0 0 0
* singular value decomposition
1
{n} 1e-8
0
* parameter groups
all relative {step} 0 always_2 1 parabolic
* parameter data
{parameters}
* observation groups
residuals
* observation data
{observations}
* model command line
cp pipe residuals
* model input/output
parameters.tpl parameters
residuals.ins residuals
++uncertainty(false)
++max_run_fail(1)
++glm_normal_form({normal_form})
++lambdas({lambdas})
++lambda_scale_fac({lengths})
"""


@dataclass(frozen=True)
class Pest:
    """On the logarithms of the parameters. It stops after one iteration that gains less than the tolerance."""

    normal_form: str  # "diag" damps as Marquardt does, and "ident" as Levenberg does
    lambdas: tuple[float, ...]
    lengths: tuple[float, ...]  # of the trial steps, for each λ
    step: float = 1e-2

    @property
    def name(self) -> str:
        trials = f"{len(self.lambdas)} × {len(self.lengths)} trials"
        return f"pestpp-glm, {self.normal_form}, {trials}, derinc {self.step:g}"

    def __call__(self, memo: Memo) -> Priced:
        course = self.run(memo, min(TOLERANCES))
        for tolerance, workers in product(TOLERANCES, WORKERS[1:]):
            yield f"{self.name}, phiredstp {tolerance:g}", workers, cut_short(course, tolerance).price(workers)

    def run(self, memo: Memo, tolerance: float) -> Course:
        problem, command = memo.problem, [program("pestpp-glm", "PEST++, from github.com/usgs/pestpp"), "fit.pst"]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            self._write(folder, problem, memo.residuals(problem.x0).size, tolerance)
            with (
                (folder / "log").open("w") as output,
                subprocess.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT) as process,
            ):
                try:
                    values = _serve(process, folder, memo)
                finally:
                    process.kill()
            log = (folder / "log").read_text()
            sizes = [int(size) for size in re.findall(r"serial run manager for (\d+) runs", log)]
            if not values or sum(sizes) != len(values):
                raise RuntimeError(f"pestpp-glm announced {sum(sizes)} runs and made {len(values)}:\n{log[-2000:]}")
            x = _posed(problem, np.loadtxt(folder / "fit.par", skiprows=1, usecols=1))
        reason = re.search(r"Reason for terminating.*: (\w+)", log)
        status, stream = reason[1].lower() if reason else "error", iter(values)
        success = process.returncode == 0 and status not in ("noptmax", "error")
        return Course(problem, [list(islice(stream, size)) for size in sizes], x, memo.value(x), success, status)

    def _write(self, folder: Path, problem: Calibration, m: int, tolerance: float) -> None:
        table = np.c_[problem.x0, *problem.limits]
        rows = (np.exp(table) if problem.logarithmic else table).tolist()
        control = CONTROL.format(
            n=problem.n,
            m=m,
            iterations=MOST_ITERATIONS,
            tolerance=tolerance,
            step=self.step,
            parameters="\n".join(f"p{i} log factor {' '.join(map(str, row))} all 1 0 1" for i, row in enumerate(rows)),
            observations="\n".join(f"r{i} 0 1 residuals" for i in range(m)),
            normal_form=self.normal_form,
            lambdas=",".join(map(str, self.lambdas)),
            lengths=",".join(map(str, self.lengths)),
        )
        (folder / "fit.pst").write_text(control)
        (folder / "parameters.tpl").write_text("ptf ~\n" + "".join(f"~p{i:<22}~\n" for i in range(problem.n)))
        (folder / "residuals.ins").write_text("pif ~\n" + "".join(f"l1 !r{i}!\n" for i in range(m)))
        os.mkfifo(folder / "pipe")


def _posed(problem: Calibration, parameters: Array) -> Array:
    return np.log(parameters) if problem.logarithmic else parameters


def _serve(process: subprocess.Popen[bytes], folder: Path, memo: Memo) -> list[float]:
    """Answer each model command until the program ends, and return χ² of each."""
    pipe, values = folder / "pipe", []
    while process.poll() is None:
        try:
            descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO:  # which means that no command is reading yet
                raise
            time.sleep(POLL)
            continue
        os.set_blocking(descriptor, True)
        with open(descriptor, "w") as reply:
            pipe.unlink()  # a new pipe, so that this reader is not taken for the next
            os.mkfifo(pipe)
            residuals = memo.residuals(_posed(memo.problem, np.loadtxt(folder / "parameters")))
            values.append(memo.problem.reduce(residuals))
            if np.isfinite(residuals).all():  # an empty file is a failed run
                reply.write("".join(f"{residual}\n" for residual in residuals.tolist()))
    return values


def cut_short(course: Course, tolerance: float) -> Course:
    """The run as a looser PHIREDSTP ends it. Its batches are Jacobians and trial steps by turns."""
    ends = [min(np.nan_to_num(batch, nan=np.inf)) for batch in course.batches[1::2]]
    for count in range(2, len(ends) + 1):
        lowest, next_lowest = sorted(ends[:count])[:2]
        if next_lowest - lowest <= tolerance * ends[count - 1]:
            return Course(course.problem, course.batches[: 2 * count], value=lowest, success=True, status="phiredstp")
    return course


PEST = [
    Pest("diag", (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1, 10, 100), (0.5, 1, 1.3)),  # the trials fit 32 workers
    Pest("ident", (0.01, 1, 10, 100, 1e3, 1e5), (1,)),  # and these fit 8, with room for the λs that it adds
]

"""The share of their time that workers on real Ray spend evaluating, at n = 100 with evaluations that sleep."""

import os
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import dfo_dist
from benchmarks.clocks import durations
from benchmarks.noise import Form
from benchmarks.solver_time import rosenbrock
from dfo_dist.problem import Array

HEADER = "Form", "Durations", "Workers", "Busy"
VARIABLES = 100


@dataclass(frozen=True)
class Sleeper:
    """Logs its own start and end, so that the figure does not rest on dfo_dist's accounts."""

    log: Path
    form: Form
    uneven: bool

    def __call__(self, x: Array) -> Array | float:
        seconds = float(durations(np.random.default_rng(zlib.crc32(x.tobytes())), ())) if self.uneven else 1.0
        with self.log.open("a") as file:  # beforehand, since the end of the run may cancel it
            file.write(f"{time.time()} {time.time() + seconds}\n")
        time.sleep(seconds)
        residuals = rosenbrock(x[None])[0]
        return residuals if self.form is Form.LEAST_SQUARES else float(residuals @ residuals)

    def spans(self) -> Array:
        return np.loadtxt(self.log, ndmin=2)

    def stop_after(self, seconds: float, _: Array) -> None:
        """A callback. `max_time` would count the start of the workers too."""
        if time.time() > self.spans().min() + seconds:
            raise StopIteration


def share(spans: Array, workers: int, seconds: float) -> float:
    """Of the workers' time in so many seconds from the first start. Each row of `spans` is a start and an end."""
    return float(np.diff(np.minimum(spans - spans.min(), seconds)).sum() / (workers * seconds))


def without_thread_variables() -> None:
    """Begin the command again if any is set. The libraries have read them by now."""
    unset = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    if len(unset) < len(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], unset)


def rows(workers: int, seconds: float) -> Iterator[list[object]]:
    from dfo_dist.runtime.ray_start import embedded

    x0 = np.resize([-1.2, 1.0], VARIABLES)
    with embedded(workers), tempfile.TemporaryDirectory() as scratch:
        for form, kind in product(Form, ("equal", "uneven")):
            folder = Path(tempfile.mkdtemp(dir=scratch))
            solve = dfo_dist.least_squares if form is Form.LEAST_SQUARES else dfo_dist.minimize
            objective = Sleeper(folder / "log", form, kind == "uneven")
            options = {"workers": workers, "run_dir": folder / "run", "progress": False}
            result = solve(objective, x0, callback=partial(objective.stop_after, seconds), **options)
            if time.time() < (spans := objective.spans()).min() + seconds:
                raise SystemExit(f"The run ended within {seconds:g} s: {result.message}")
            yield [form, kind, workers, f"{share(spans, workers, seconds):.0%}"]

"""The method's own time per round, training included, on one core or on a GPU; and its peak memory on the host."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

import dfo_dist
from benchmarks.noise import Form
from dfo_dist.problem import Array

HEADER = "Case", "Form", "Variables", "Workers", "Rounds", "Mean s", "Longest s", "Peak GB"


@dataclass(frozen=True)
class Load:
    n: int
    workers: int
    rounds: int  # at most
    earlier: int = 0  # evaluations told before the first round
    residuals: int = 0  # of a wide fit, in place of a chained Rosenbrock function


LOADS = {
    "small": Load(10, 32, 40),
    "medium": Load(100, 128, 20),
    "large": Load(1000, 1024, 5),
    "history-1000": Load(10, 32, 40, earlier=1000),
    "history-100000": Load(10, 32, 40, earlier=100_000),
    "residuals-100000": Load(50, 64, 30, residuals=100_000),
}


def rows(names: list[str] | None, device: str) -> Iterator[list[object]]:
    for name in names or LOADS:
        load = LOADS[name]
        for form in [Form.LEAST_SQUARES] if load.residuals else Form:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:  # for its own peak memory
                seconds, gigabytes = fresh.submit(measure, load, form, device).result()
            mean = float(np.mean(seconds))
            figures = [len(seconds), f"{mean:.3g}", f"{max(seconds):.3g}", f"{gigabytes:.2f}"]
            yield [name, form, load.n, load.workers, *figures]


def measure(load: Load, form: Form, device: str = "cpu") -> tuple[list[float], float]:
    """The seconds of each round but the first, which has no model yet, and the peak memory in GB."""
    rng, squares = np.random.default_rng(0), form is Form.LEAST_SQUARES
    residuals = _wide_fit(load, rng) if load.residuals else rosenbrock
    x0 = np.resize([-1.2, 1.0], load.n)

    def evaluate(points: Array) -> Array:
        return residuals(points) if squares else (residuals(points) ** 2).sum(axis=1)

    optimizer = dfo_dist.Optimizer(
        x0, least_squares=squares, workers=load.workers, max_evals=10**9, tol=1e-10, device=device
    )
    if load.earlier:
        earlier = x0 + 0.1 * rng.standard_normal((load.earlier, load.n))
        optimizer.tell(earlier, evaluate(earlier))
    seconds: list[float] = []
    clock = time.process_time if device == "cpu" else time.monotonic  # a round ends with its points on the host
    with threadpool_limits(1 if device == "cpu" else None):
        points = optimizer.ask(load.workers)
        while len(points) and len(seconds) < load.rounds:
            outputs, started = evaluate(points), clock()
            optimizer.tell(points, outputs)
            points = optimizer.ask(load.workers)
            seconds.append(clock() - started)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def rosenbrock(points: Array) -> Array:
    """Warped, and with a residual that cannot vanish: polynomial models would finish the plain one in a few rounds."""
    x = points + 0.2 * np.sin(3 * points)
    return np.hstack([10 * (x[:, 1:] - x[:, :-1] ** 2), 1 - x[:, :-1], x.mean(axis=1, keepdims=True)])


def _wide_fit(load: Load, rng: np.random.Generator) -> Callable[[Array], Array]:
    inputs = rng.standard_normal((load.n, load.residuals)) / np.sqrt(load.n)
    observed = np.tanh(rng.standard_normal(load.n) @ inputs) + 0.01 * rng.standard_normal(load.residuals)
    return lambda points: np.tanh(points @ inputs) - observed

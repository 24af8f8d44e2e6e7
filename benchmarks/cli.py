"""The command line's figures, each beside its target: `python -m benchmarks.cli [rounds] [wrapper] [report] [help]`."""

import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from scipy.optimize import least_squares

from dfo_dist.cli.problem import Problem
from dfo_dist.methods.solver import Solver
from dfo_dist.methods.status import Status
from dfo_dist.problem import goal
from dfo_dist.problem.arguments import read_space
from dfo_dist.problem.samples import Purpose
from dfo_dist.runtime import options as run_options
from dfo_dist.runtime.executors import worker
from dfo_dist.runtime.executors.base import Evaluation, Fit
from dfo_dist.runtime.programs.watchdog import own_guard
from dfo_dist.runtime.record import Record
from dfo_dist.runtime.record import problem as recorded
from dfo_dist.runtime.record.folder import Folder
from dfo_dist.runtime.simulated import SimulatedExecutor
from dfo_dist.simulators import Simulation

EXAMPLE = Path(__file__).parents[1] / "examples" / "filter"
COMMAND = [sys.executable, "-m", "dfo_dist.cli"]
ACCURACY = 1e-5  # solved: this share of the way from the lowest cost that any run reached to the start's
STEPS = (1.5e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
SEEDS = range(5)

Trace = list[tuple[int, float]]  # each evaluation's round and cost


def show(name: str, figure: str, target: str, met: bool) -> None:
    print(f"{name:<52}{figure:>10}   target {target:<12}{'met' if met else 'MISSED'}", flush=True)


def scipy_trace(simulation: Simulation, workers: int, method: str, step: float) -> Trace:
    """SciPy works on the logarithms too. A trial point is one round, and its differences fill the workers."""
    space, trace, batch = simulation.space, [(0, math.inf)], []

    def residuals(x):
        vector = simulation(space.point(x))
        trace.append((batch.pop(0) if batch else trace[-1][0] + 1, vector @ vector / 2))
        return vector

    def in_parallel(function, points):
        points = list(points)
        batch.extend(trace[-1][0] + 1 + i // workers for i in range(len(points)))
        return list(map(function, points))

    bounds = space.lower, space.upper
    least_squares(
        residuals, space.start, bounds=bounds, method=method, diff_step=step, workers=in_parallel, max_nfev=60
    )
    return trace[1:]


def rounds() -> None:
    problem = Problem.read(EXAMPLE / "filter.toml", {"run_dir": False})
    simulation, workers = problem.simulation, problem.options["workers"]
    results = [simulation.optimize(**problem.options, seed=seed, executor=SimulatedExecutor()) for seed in SEEDS]
    ours = [list(zip(r.history["round"].to_pylist(), r.history["value"].to_pylist(), strict=True)) for r in results]
    peers = {key: scipy_trace(simulation, workers, *key) for key in product(("trf", "dogbox"), STEPS)}
    lowest = np.nanmin([cost for trace in (*ours, *peers.values()) for _, cost in trace])
    goal = lowest + ACCURACY * (ours[0][0][1] - lowest)

    def solved_in(trace: Trace) -> float:
        return min((round_ for round_, cost in trace if cost <= goal), default=math.inf)

    def stopped_in(trace: Trace) -> float:
        return max(trace)[0] if solved_in(trace) < math.inf else math.inf

    converged = sum(result.success for result in results)
    show("ngspice example: seeds that converge", f"{converged} of {len(SEEDS)}", "all", converged == len(SEEDS))
    for name, count in ("to reach the optimum", solved_in), ("until it stops there", stopped_in):
        best, mine = min(peers, key=lambda key: count(peers[key])), [count(trace) for trace in ours]
        ratio = geometric_mean(mine) / count(peers[best])
        show(f"  rounds {name}, over SciPy's", f"{ratio:.2f}", "<= 0.5", ratio <= 0.5)
        print(f"    by seed {mine}; SciPy {count(peers[best])} with {best[0]} and a step of {best[1]:g}")


def wrapper(repeats: int = 200) -> None:
    """The example's evaluation as a worker runs it, less the bare command. A quick stand-in replays ngspice's files."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, bare = Path(scratch, "problem"), Path(scratch, "bare")
        shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("dfo-runs"))
        subprocess.run([*COMMAND, "check", folder / "filter.toml", "--keep", bare], check=True, capture_output=True)
        for name in "response.txt", "dfo-stdout.txt":
            shutil.copy(bare / name, folder / f"recorded-{name}")
            shutil.copy(bare / name, bare / f"recorded-{name}")
        command = ["sh", "-c", "cp recorded-response.txt response.txt; cat recorded-dfo-stdout.txt"]
        text = (folder / "filter.toml").read_text().replace('["ngspice", "-b", "filter.cir"]', repr(command))
        (folder / "filter.toml").write_text(text)
        simulation = Problem.read(folder / "filter.toml").simulation
        for name, timeout in ("wrapper, per evaluation", None), ("  with a timeout", 60.0):
            objective, extra = worker.Objective(simulation, (), {}, True, timeout), []
            for _ in range(repeats):
                began = time.perf_counter()
                subprocess.run(command, cwd=bare, stdout=subprocess.DEVNULL, check=True)
                between = time.perf_counter()
                report = worker.evaluate(objective, simulation.x0, math.inf, own_guard())  # the best, so files are kept
                extra.append(time.perf_counter() - between - (between - began))
                assert report.outcome == "ok", report.error
            show(name, f"{1000 * median(extra):.1f} ms", "< 20 ms", median(extra) < 0.02)


def write_long_run(path: Path, size: int = 100_000, n: int = 10, m: int = 50, workers: int = 64) -> None:
    """A made-up record of a linear fit with uneven durations, 5% of failures, restarts and training."""
    rng, options = np.random.default_rng(0), run_options.Options()
    matrix, data = rng.normal(size=(m, n)), rng.normal(size=m)
    solver = Solver(read_space(np.ones(n), (-10, 10), True), goal.Fit(), options)
    folder = Folder(path)
    folder.lock()
    record = Record(recorded.Problem.describe(solver, options), folder)
    best, free = np.linalg.lstsq(matrix, data)[0], np.zeros(workers)
    for i in range(size):
        slot, age = int(np.argmin(free)), i % (size // 10)
        purpose = Purpose.RESTART if i > age < workers else Purpose.PERTURBATION if i % 4 else Purpose.TRIAL
        evaluation = Evaluation(best + rng.normal(size=n) * 0.999**age, purpose, 1 + i // workers)
        evaluation.report = worker.judge(matrix @ evaluation.x - data, evaluation.x, solver.goal)
        if rng.random() < 0.05:
            noise = "".join(rng.choice(list("abcdefghij \n"), 1500))
            evaluation.report = worker.Report(worker.Outcome.FAILED, f"solver exited with 1\n--- stderr ---\n{noise}")
        evaluation.report.worker = f"node{slot // 8}:{1000 + slot}"
        evaluation.submitted = evaluation.started = free[slot] + 0.5
        evaluation.finished = free[slot] = evaluation.started + 10 * rng.lognormal()
        record.add(evaluation)
    record.accounts.fits = [Fit(start, start + 3, "cpu") for start in np.arange(5, free.max() - 5, 15.0)]
    record.tick(free.max(), workers)
    record.open()
    solver.restore(*record.history.past().usable())
    solver.stop(Status.MAX_EVALS)
    record.close(solver.result())
    folder.unlock()


def report() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        write_long_run(run)
        for name in "report of 100,000 evaluations", "  of the same run, killed":
            before, seconds, after = os.times(), timed([*COMMAND, "report", str(run)]), os.times()
            busy = after.children_user + after.children_system - before.children_user - before.children_system
            show(f"{name} ({busy:.1f} s of CPU)", f"{seconds:.1f} s", "< 10 s", seconds < 10)
            (run / "result.json").unlink(missing_ok=True)
        megabytes = (run / "report.html").stat().st_size / 1e6
        show("  its size", f"{megabytes:.2f} MB", "< 10 MB", megabytes < 10)


def help_time() -> None:
    seconds = median(timed([*COMMAND, "--help"]) for _ in range(5))
    show("dfo-dist --help", f"{seconds:.2f} s", "< 0.5 s", seconds < 0.5)


def timed(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


PARTS = {"rounds": rounds, "wrapper": wrapper, "report": report, "help": help_time}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(__doc__)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()

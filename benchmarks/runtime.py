"""The runtime's figures: `python -m benchmarks.runtime NAME`. docs/ray.md and docs/journal.md describe them."""

import argparse
import hashlib
import importlib.metadata
import itertools
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import dfo_dist
from dfo_dist.methods.solver import Solver
from dfo_dist.methods.trust_region import TrustRegionSettings
from dfo_dist.problem.samples import Purpose
from dfo_dist.runtime.executors.base import Evaluation
from dfo_dist.runtime.executors.worker import judge
from dfo_dist.runtime.options import Options
from dfo_dist.runtime.record.accounts import Accounts
from dfo_dist.runtime.record.folder import Folder
from dfo_dist.runtime.record.history import History
from dfo_dist.runtime.record.journal import Journal
from dfo_dist.runtime.record.problem import Problem
from dfo_dist.runtime.simulated import SimulatedExecutor
from dfo_dist.simulators import Function

ROOT = Path(__file__).parents[1]
RAY_RELEASES = "2.52.0", "2.56.1"  # the oldest that is supported, and one between that and the installed one
ENDLESS = {"seek_global": True, "noise": False, "settings": TrustRegionSettings(fruitless_restarts=10**6)}


def rosenbrock(x, seconds=lambda x: 0):
    time.sleep(seconds(x))
    return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def start(n):
    return np.resize([-1.2, 1.0], n)


def running_time(result):
    return result.timing.wall - result.timing.startup


def private_ray(cpus):
    from dfo_dist.runtime.ray_start import embedded

    return embedded(cpus)


def utilization(arguments):
    """Summed evaluation time over wall time, start-up aside: an embedded Ray, 8 workers, one second an evaluation."""
    for n in 4, 10:
        result = dfo_dist.minimize(
            rosenbrock, start(n), lambda x: 1, workers=8, address="local", max_evals=arguments.count or 240
        )
        print(f"n = {n}: {result.timing.evaluation / running_time(result):.2f} workers busy of 8; {result.timing}")


def log_normal(seed, x):
    return 0.5 * np.random.default_rng([seed, zlib.crc32(x.tobytes())]).lognormal()


def clock(arguments):
    """Time to a target on real Ray and on the simulated clock: 8 workers, log-normal durations with median 0.5 s."""
    times = {"real": [], "simulated": []}
    with private_ray(8):
        for seed in range(arguments.count or 24):
            seconds = partial(log_normal, seed)
            run = partial(dfo_dist.minimize, rosenbrock, start(4), workers=8, target=1e-3, seed=seed)
            clocked = SimulatedExecutor(duration=seconds, solver="measured", training="measured")
            for name, result in ("real", run(seconds)), ("simulated", run(executor=clocked)):
                history = result.history.to_pandas()
                times[name].append(history.finished[history.value.idxmin()] - result.timing.startup)
    real, simulated = (np.mean(times[name]) for name in ("real", "simulated"))
    error = np.std(np.subtract(*times.values()), ddof=1) / np.sqrt(len(times["real"])) / real
    print(f"real {real:.2f} s, simulated {simulated:.2f} s: {simulated / real - 1:+.1%} ± {error:.1%}")


def throughput(arguments):
    """Evaluations a second of an objective that takes no time, on real Ray with the journal on."""
    cases = {
        "fd with no surrogate, n = 200": (200, {"method": "fd", "surrogate": "none"}),
        "the default method, n = 10": (10, ENDLESS),
        "the default method, n = 10, rounds of 128": (10, {"workers": 128, "synchronous": True, **ENDLESS}),
    }
    with private_ray(8):
        for name, (n, options) in cases.items():
            begun = time.process_time()
            result = dfo_dist.minimize(rosenbrock, start(n), max_evals=arguments.count or 4000, **options)
            cpu = 1000 * (time.process_time() - begun) / result.nfev
            rate, solver = result.nfev / running_time(result), result.timing.solver / running_time(result)
            print(f"{name}: {rate:.0f} a second; the driver's CPU {cpu:.1f} ms each; solver {solver:.0%} of the time")


def linear_fit(x):
    grid = np.linspace(0, 1, 1000)
    return np.cos(np.outer(grid, np.arange(x.size)) * np.pi) @ x - np.exp(grid)


def resume(arguments):
    """Time and peak memory to resume a killed run of 100,000 evaluations of 1,000 outputs, with new weights."""
    rows, options = arguments.count or 100_000, {"workers": 32, "executor": "inline", "run_dir": "run"}
    observed = linear_fit(np.zeros(10))
    Path("observed.csv").write_text("time,level\n" + "".join(f"{i},{-value}\n" for i, value in enumerate(observed)))
    simulation = Function(
        lambda x: {"time": np.arange(1000), "level": linear_fit(x) - observed},
        parameters={f"p{i}": {"start": 1.0} for i in range(10)},
        outputs={"level": {"observations": "observed.csv", "weight": 2 if arguments.child else 1}},
    )
    if arguments.child:
        begun = time.monotonic()
        result = simulation.optimize(max_evals=rows + 34, **options)
        seconds, peak = time.monotonic() - begun, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        data = os.path.getsize("run/history.arrow")
        print(
            f"{result.nfev - rows} new evaluations after {seconds:.1f} s in all ({time.process_time():.1f} s of CPU);"
        )
        print(f"peak memory {peak / 1e6:.0f} MB, {peak / data:.2f} times the journal's {data / 1e6:.0f} MB")
        return
    problem = Problem.describe(Solver(simulation.space, simulation.goal, Options()), Options())
    folder, history, rng = Folder("run"), History(problem), np.random.default_rng(0)
    folder.path.mkdir()
    folder.write_problem(problem)
    journal, appending = Journal(folder.journal, history.schema, [], Accounts()), np.zeros(10)
    tables = simulation.simulate(simulation.x0).tables  # they are read only for new observations
    for row in range(rows):
        evaluation = Evaluation(1 + rng.normal(size=10), Purpose.TRIAL, 1 + row // 32)
        evaluation.report = judge(linear_fit(evaluation.x) - observed, evaluation.x, problem.goal, tables)
        begun = time.process_time()
        journal.append(history.batch([evaluation]))
        appending[10 * row // rows] += 1e6 * (time.process_time() - begun) / (rows / 10)
    journal.sync()
    journal.abandon()
    print(f"appending took {appending[0]:.0f} µs a record in the first tenth, and {appending[-1]:.0f} µs in the last")
    child("resume", "--count", str(rows)).wait()


def spawning(x, folder):
    """Notes its call, and leaves a process in a session of its own."""
    process = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open(f"{folder}/calls", "a") as calls:
        calls.write(f"{x.tobytes().hex()} {process.pid}\n")
    time.sleep(0.05)
    process.kill()
    process.wait()
    return float(np.sum(x**2 - 3 * np.cos(4 * x)))


def kills(arguments):
    """SIGKILL a driver at random moments. One in five has an embedded Ray, and one in four is killed as it starts."""
    if arguments.child:
        options = {"workers": 2, "run_dir": "run", "address": arguments.child, "max_evals": 10**6, **ENDLESS}
        dfo_dist.minimize(spawning, np.full(6, 3.0), os.getcwd(), bounds=[(-5, 5)], **options)
        return
    import ray

    rng, recorded, lost, repeated, strays = random.Random(0), [], 0, 0, 0
    with private_ray(2):
        for kill in range(count := arguments.count or 100):
            Path("calls").write_text("")
            driver = child("kills", address="local" if kill % 5 == 4 else ray.get_runtime_context().gcs_address)
            while kill % 4 != 3 and not Path("calls").stat().st_size and driver.poll() is None:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 3 if kill % 4 == 3 else 1))
            seen = _points()
            if driver.poll() is not None:
                sys.exit("the driver ended by itself")
            family = psutil.Process(driver.pid).children(recursive=True)
            driver.kill()
            driver.wait()
            strays += _survivors(family)
            calls = [line.split()[0] for line in Path("calls").read_text().splitlines()]
            repeated += max(len([call for call in calls if call in set(recorded)]) - 1, 0)  # one is the check
            after = _points()
            lost += sum(
                a != b for known in (recorded, seen) for a, b in itertools.zip_longest(known, after[: len(known)])
            )
            recorded = after
    print(f"{count} kills, {len(recorded)} evaluations: {lost} lost, {repeated} repeated, {strays} stray processes")


def _points():
    if not Path("run/run.json").exists():
        return []
    batches = list(run.history.batches()) if (run := Folder("run").read()) else []
    return [np.array(x).tobytes().hex() for batch in batches for x in batch["x"].to_pylist()]


def _survivors(family):
    """Of the driver's descendants and the objective's processes, after up to 30 s."""
    for _ in range(300):
        time.sleep(0.1)
        pids = {int(line.split()[1]) for line in Path("calls").read_text().splitlines()}
        processes = psutil.process_iter(["status", "name"])
        alive = [p for p in processes if p in family or (p.pid in pids and p.info["name"] == "sleep")]
        alive = [process for process in alive if process.info["status"] != psutil.STATUS_ZOMBIE]
        if not alive:
            break
    return len(alive)


def install(_):
    """Run the README's example in a new environment, installed from a wheel and then from a git URL."""
    run = partial(subprocess.run, check=True, env={**os.environ, "PYTHONPATH": "", "RAY_ADDRESS": "local"})
    pip = ["venv/bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
    run(["git", "clone", "--quiet", ROOT, "clone"])
    run([sys.executable, "-m", "venv", "venv"])
    run([*pip, "wheel", "--no-deps", "./clone"])
    shutil.copytree("clone/examples", "examples")
    shutil.rmtree("clone")
    torch = (
        f"torch=={importlib.metadata.version('torch').split('+')[0]}"  # the build that is known to suit this machine
    )
    for source in next(Path().glob("*.whl")), f"git+{ROOT.as_uri()}":
        run([*pip, "install", source, torch])
        print(f"From {source}:", flush=True)
        run(["venv/bin/python", "examples/calibrate.py"])
        run([*pip, "uninstall", "--yes", "dfo-dist"])


def waiting(x):
    return rosenbrock(x, lambda x: min(log_normal(0, x) / 2, 1))


def computing(x):
    hashlib.pbkdf2_hmac("sha256", x.tobytes(), b"", 100_000)  # some milliseconds of C code, without the GIL
    return waiting(x)


THREAD_CASES = {
    "inline": ("inline", rosenbrock),
    "threads that wait": ("threads", waiting),
    "threads that compute": ("threads", computing),
}


def threads(arguments):
    """The solver's seconds at n = 120 with every core busy: with no thread variables set, and on one thread."""
    if arguments.child:
        executor, objective = THREAD_CASES[arguments.child]
        options = {"workers": 64, "max_evals": 500, "run_dir": False}
        with ThreadPoolExecutor(64) as pool:
            executor = pool if executor == "threads" else executor
            result = dfo_dist.minimize(objective, start(arguments.count or 120), executor=executor, **options)
        print(result.timing.solver / result.nfev)
        return
    unset = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    settings = {"default": unset, "one": unset | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}}
    busy = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(os.cpu_count())]
    try:
        for case in THREAD_CASES:
            times = {name: [] for name in settings}
            for name in list(settings) * 3:
                words = "threads", "--count", str(arguments.count or 120)
                process = child(*words, address=case, env=settings[name], stdout=subprocess.PIPE)
                times[name].append(1000 * float(process.communicate()[0]))
            default, one = (np.median(times[name]) for name in settings)
            print(f"{case}: {default:.2f} ms an evaluation, and {one:.2f} on one thread: {default / one:.2f}x")
    finally:
        for process in busy:
            process.kill()


def releases(_):
    """Run the tests of Ray with each release in turn, in place of the installed one."""
    tests = [f"tests/runtime/test_runtime_{name}.py" for name in ("embedded", "ray", "nodes")]
    tests.append("tests/runtime/test_cluster_files.py::test_the_slurm_script_on_two_nodes[mpi]")
    for release in RAY_RELEASES:
        target = os.path.abspath(f"{release}/site-packages")  # by any other name, Ray would pass for the user's code
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target, f"ray=={release}"]
        subprocess.run(pip, check=True)
        print(f"Ray {release}:", flush=True)
        env = os.environ | {"PYTHONPATH": target, "OMP_NUM_THREADS": "1"}
        subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], cwd=ROOT, env=env)


def child(*words, address="none", env=os.environ, **how):
    command = [sys.executable, "-m", "benchmarks.runtime", *words, "--child", address]
    return subprocess.Popen(command, env={**env, "PYTHONPATH": str(ROOT)}, **how)


def main():
    listed = utilization, clock, throughput, resume, kills, install, threads, releases
    commands = {command.__name__: command for command in listed}
    parser = argparse.ArgumentParser(
        description="\n".join(f"{name}: {command.__doc__}" for name, command in commands.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=commands)
    parser.add_argument("--count", type=int, help="of seeds, evaluations or kills, in place of the default")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(os.curdir if arguments.child else folder)
        commands[arguments.name](arguments)


if __name__ == "__main__":
    main()

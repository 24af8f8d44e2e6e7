"""Wall time on 8 real workers with an objective that sleeps for a second, beside the same runs counted in rounds."""

import contextlib
import multiprocessing
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.optimize
from scipy.stats import gmean

import dfo_dist
from benchmarks.clocks import Finished
from benchmarks.noise import Case, Form, Noise
from benchmarks.ours import cost, tightened
from benchmarks.peers.solvers import FOREVER, tranquilo
from benchmarks.problems import Problem, suite
from benchmarks.problems.problem import checksum
from benchmarks.scores import Setting
from benchmarks.storage import FOLDER, replace
from benchmarks.tables import machine, markdown
from benchmarks.tracks import Entry
from dfo_dist.problem import Array

HEADER = "Form", "Solver", "Solved", "Wall s", "Rounds", "Lead in time", "Lead in rounds"
WORKERS = 8
SECONDS = 1.0
PROBLEMS = 10
CAP = 60  # rounds, after which a run counts as it stands
FILE = FOLDER / "side-by-side.csv"


@dataclass(frozen=True)
class Sleeper:
    """The objective. It logs each evaluation's start, end and success, so that every solver is timed alike."""

    case: Case
    log: Path
    stops: bool  # whether it ends the run, since the peers have no option for that

    @classmethod
    def logging_to(cls, folder: str, problem: Problem, form: Form, stops: bool) -> "Sleeper":
        (log := Path(folder, "log")).touch()
        return cls(Case(problem, form, Noise.NONE), log, stops)

    def __call__(self, x: Array) -> Array | float:
        started = time.time()
        if self.stops and (timing := self.timing(started)) and (timing.solved or timing.rounds >= CAP):
            raise Finished
        seen, true = self.case.observe(x, np.random.default_rng(0))
        time.sleep(max(started + SECONDS - time.time(), 0))
        with self.log.open("a") as file:
            file.write(f"{started} {time.time()} {int(true <= self.case.target)}\n")
        return seen if self.case.form is Form.LEAST_SQUARES else float(seen[0])

    def timing(self, called: float) -> "Timing | None":
        rows = [line.split() for line in self.log.read_text().splitlines()]
        return Timing.of(np.array(rows, dtype=float), called) if rows else None


@dataclass(frozen=True)
class Timing:
    startup: float  # until the first evaluation began
    wall: float  # from then until a solving point finished, or until the cap
    rounds: float
    solved: bool

    @classmethod
    def of(cls, log: Array, called: float) -> "Timing":
        """Rounds are the longest chain of evaluations of which each began after the last had ended."""
        first, depths = log[:, 0].min(), np.zeros(len(log))
        started, ended, hits = log[np.argsort(log[:, 1])].T
        for last in range(len(log)):
            depths[last] = 1 + depths[ended <= started[last]].max(initial=0)
            if hits[last] or depths[last] >= CAP:
                break
        return cls(float(first - called), float(ended[last] - first), int(depths[last]), bool(hits[last]))


def problems() -> list[Problem]:
    return sorted(suite("more-wild"), key=lambda problem: checksum(problem.name))[:PROBLEMS]


def _with_workers(objective: Sleeper) -> None:
    x0 = objective.case.problem.x0
    with multiprocessing.Pool(WORKERS) as pool:
        workers = partial(pool.map, chunksize=1)
        if objective.case.form is Form.LEAST_SQUARES:
            scipy.optimize.least_squares(objective, x0, ftol=None, gtol=None, xtol=3e-16, workers=workers)
        else:
            scipy.optimize.minimize(objective, x0, method="L-BFGS-B", tol=0, options={"workers": workers})


def _optimparallel(objective: Sleeper) -> None:
    from optimparallel import minimize_parallel

    options = {"ftol": 0, "gtol": 0, "maxiter": FOREVER}
    minimize_parallel(objective, objective.case.problem.x0, options=options, parallel={"max_workers": WORKERS})


def _tranquilo(objective: Sleeper) -> None:
    with multiprocessing.Pool(WORKERS) as pool:
        tranquilo(objective.case, WORKERS, lambda points: np.array(pool.map(objective, points, chunksize=1)))


def _dfo_dist(objective: Sleeper, max_evals: int = CAP * WORKERS) -> None:
    case, squares = objective.case, objective.case.form is Form.LEAST_SQUARES
    (dfo_dist.least_squares if squares else dfo_dist.minimize)(
        objective,
        case.problem.x0,
        workers=WORKERS,
        target=case.target / (1 + squares),
        max_evals=max_evals,
        run_dir=objective.log.with_name("run"),
        progress=False,
        **tightened({}),
    )


SOLVERS: dict[str, tuple[str, Form, Callable[[Sleeper], None]]] = {
    "ours-least-squares": ("dfo_dist", Form.LEAST_SQUARES, _dfo_dist),
    "least-squares": ("`least_squares` with `workers=`", Form.LEAST_SQUARES, _with_workers),
    "tranquilo": ("tranquilo", Form.LEAST_SQUARES, _tranquilo),
    "ours-scalar": ("dfo_dist", Form.SCALAR, _dfo_dist),
    "l-bfgs-b": ("L-BFGS-B with `workers=`", Form.SCALAR, _with_workers),
    "optimparallel": ("optimparallel", Form.SCALAR, _optimparallel),
}
OURS = [name for name, (_, _, solve) in SOLVERS.items() if solve is _dfo_dist]


def measure(names: list[str] | None) -> None:
    """Time these solvers, by default ours and any peer with no stored result. The peers run side by side."""
    timed = set(pd.read_csv(FILE)["solver"]) if FILE.exists() else set()
    names = names or [name for name in SOLVERS if name in OURS or name not in timed]
    problems()  # imported before the fork, so that no peer's worker spends time on imports
    peers = [name for name in names if name not in OURS]
    with ProcessPoolExecutor(len(SOLVERS), multiprocessing.get_context("fork")) as pool:
        for name, timings in zip(peers, pool.map(_measure, peers), strict=True):
            replace(FILE, {"solver": name}, timings)
    if ours := [name for name in names if name in OURS]:
        _measure_ours(ours)


def _measure_ours(names: list[str]) -> None:
    """On one embedded Ray, whose start and whose workers' first imports are noted apart."""
    from dfo_dist.runtime.ray_start import embedded

    called = time.time()
    with embedded(WORKERS), tempfile.TemporaryDirectory() as folder:
        _dfo_dist(Sleeper.logging_to(folder, problems()[0], Form.SCALAR, stops=False), max_evals=2 * WORKERS)
        cold = time.time() - called - 2 * SECONDS
        for name in names:
            replace(FILE, {"solver": name}, _measure(name).assign(cold_start=cold))


def _measure(name: str) -> pd.DataFrame:
    _, form, solve = SOLVERS[name]
    timings = []
    for problem in problems():
        with tempfile.TemporaryDirectory() as folder:
            objective, called = Sleeper.logging_to(folder, problem, form, stops=name not in OURS), time.time()
            with contextlib.suppress(Finished), warnings.catch_warnings(action="ignore"):
                solve(objective)
            if (measured := objective.timing(called)) is None:
                raise RuntimeError(f"{name} finished no evaluation of {problem.name}")
        timings.append(timing := {"problem": problem.name, **asdict(measured)})
        if (
            name in OURS
        ):  # from the simulated clock, so that whatever real asynchrony costs shows as a gap between the leads
            entry = Entry(Setting("more-wild", form, Noise.NONE, WORKERS))
            timing["rounds"] = min(cost(entry, entry.setting.problems.index(problem), seed=0), CAP)
        if not timing["solved"]:  # giving up early must not pay
            timing["wall"] = max(timing["wall"], CAP * SECONDS)
            timing["rounds"] = timing["rounds"] if name in OURS else CAP
        print(name, timing, flush=True)
    return pd.DataFrame(timings).assign(machine=machine())


def table() -> str:
    timings = pd.read_csv(FILE)
    ours = timings[timings["solver"].isin(OURS)]
    where, cold = ours["machine"].iloc[0], ours["cold_start"].max()
    note = f"Measured on {where}. Starting Ray and its workers took {cold:.0f} s, once."
    return f"{markdown(HEADER, _rows(timings))}\n\n{note}"


def _rows(timings: pd.DataFrame) -> Iterator[list[object]]:
    ours: dict[Form, tuple[float, float]] = {}
    for name, (label, form, _) in SOLVERS.items():
        if (runs := timings[timings["solver"] == name]).empty:
            continue
        wall, rounds, leads = gmean(runs["wall"]), gmean(runs["rounds"]), ["", ""]
        if name in OURS:
            ours[form] = wall, rounds
        elif form in ours:
            leads = [f"**{wall / ours[form][0]:.2f}**", f"{rounds / ours[form][1]:.2f}"]
        yield [form, label, runs["solved"].sum(), f"{wall:.1f}", f"{rounds:.1f}", *leads]

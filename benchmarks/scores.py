"""What is measured, and the score of one solver on it."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.clocks import PENALTY, round_cap, time_cap
from benchmarks.noise import Form, Noise
from benchmarks.problems import Problem, simulations, suite


class Measure(StrEnum):
    ROUNDS = "rounds"  # to the target
    TIME = "time"  # to the target, with uneven durations and with dfo_dist's own time counted
    RETURNED = "returned"  # the share of the gap that is left at the returned x, after a fixed number of rounds
    STOP = "stop"  # rounds until the solver returns by itself, with a good x and a report of success


@dataclass(frozen=True)
class Setting:
    """The conditions under which solvers are compared."""

    suite: str
    form: Form
    noise: Noise
    workers: int
    measure: Measure = Measure.ROUNDS

    @property
    def problems(self) -> list[Problem]:
        return [problem for problem in suite(self.suite) if problem.least_squares or self.form is Form.SCALAR]

    @property
    def sizes(self) -> dict[str, int]:
        """The number of variables by problem, which needs no simulator."""
        if self.suite in simulations.SUITES:
            return simulations.sizes(self.suite)
        return {problem.name: problem.n for problem in self.problems}

    @property
    def columns(self) -> dict[str, object]:
        """What marks its rows in a file of runs, besides the problems and the form."""
        return {"noise": self.noise.value, "measure": self.measure.value, "workers": self.workers}

    @property
    def file(self) -> str:
        """The name of the file that holds our runs."""
        return "stop" if self.measure is Measure.STOP else "reach"

    def cap(self, n: int) -> float:
        return (time_cap if self.measure is Measure.TIME else round_cap)(n, self.workers)


@dataclass(frozen=True)
class Stop:
    """A run that the solver ended, or else the cap."""

    n: int
    cost: float  # the rounds if it is solved, and otherwise the penalty
    rounds: float
    reach: float  # the round in which a good point was first evaluated, or the penalty
    evaluations: int
    excess: float  # of the returned point's χ² over the least known
    status: str

    @classmethod
    def judge(
        cls,
        problem: Problem,
        workers: int,
        *,
        rounds: float,
        reach: float,
        evaluations: int,
        value: float,
        success: bool,
        status: str,
    ) -> "Stop":
        cap = round_cap(problem.n, workers)
        cost = rounds if success and value <= problem.target() and rounds <= cap else PENALTY * cap
        reach = reach if reach <= cap else PENALTY * cap
        return cls(problem.n, cost, rounds, reach, evaluations, value - problem.f_star, status)


@dataclass(frozen=True)
class Score:
    solver: str
    runs: pd.DataFrame  # a row for each problem and seed: "problem", "seed", "cost", "solved" and any fields of `Stop`

    @classmethod
    def of(cls, solver: str, setting: Setting, runs: pd.DataFrame) -> "Score":
        caps = runs["problem"].map({name: setting.cap(n) for name, n in setting.sizes.items()})
        return cls(solver, runs.assign(solved=runs["cost"] <= caps))

    @classmethod
    def pooled(cls, scores: list["Score"]) -> "Score":
        """Several settings as one, in which a problem counts once for each setting that has it."""
        if len(scores) == 1:
            return scores[0]
        runs = [score.runs.assign(problem=score.runs["problem"] + f" #{i}") for i, score in enumerate(scores)]
        return cls("; ".join(score.solver for score in scores), pd.concat(runs, ignore_index=True))

    @property
    def family(self) -> str:
        """The solver, without its variant."""
        return self.solver.split(",")[0]

    @property
    def costs(self) -> pd.Series:
        return self.by_problem("cost")

    @property
    def mean(self) -> float:
        return self.overall("cost")

    @property
    def solved(self) -> float:
        """The number of problems, as a mean over seeds."""
        return float(self.runs.groupby("problem")["solved"].mean().sum())

    @property
    def seeds(self) -> int:
        return self.runs["seed"].nunique()

    def by_problem(self, column: str) -> pd.Series:
        """The geometric mean over seeds."""
        return np.exp(np.log(self.runs[column].astype(float)).groupby(self.runs["problem"]).mean())

    def overall(self, column: str) -> float:
        """The geometric mean over problems, which count alike however many seeds each has."""
        _, problems, seeds = np.unique(self.runs["problem"].to_numpy(), return_inverse=True, return_counts=True)
        return float(gmean(self.runs[column].to_numpy(float), weights=1 / seeds[problems]))

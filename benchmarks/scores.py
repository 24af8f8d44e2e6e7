"""What is measured, and the score of one solver on it."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from benchmarks.clocks import round_cap, time_cap
from benchmarks.noise import Form, Noise
from benchmarks.problems import Problem, suite


class Measure(StrEnum):
    ROUNDS = "rounds"  # to the target
    TIME = "time"  # to the target, with uneven durations
    RETURNED = "returned"  # the share of the gap that is left at the returned x, after a fixed number of rounds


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

    def cap(self, n: int) -> float:
        return (time_cap if self.measure is Measure.TIME else round_cap)(n, self.workers)


@dataclass(frozen=True)
class Score:
    solver: str
    runs: pd.DataFrame  # a row for each problem and seed: "problem", "seed", "cost" and "solved"

    @classmethod
    def of(cls, solver: str, setting: Setting, runs: pd.DataFrame) -> "Score":
        caps = runs["problem"].map({problem.name: setting.cap(problem.n) for problem in setting.problems})
        return cls(solver, runs[["problem", "seed", "cost"]].assign(solved=runs["cost"] <= caps))

    @classmethod
    def pooled(cls, scores: list["Score"]) -> "Score":
        """Several settings as one, in which a problem counts once for each setting that has it."""
        if len(scores) == 1:
            return scores[0]
        runs = [score.runs.assign(problem=score.runs["problem"] + f" #{i}") for i, score in enumerate(scores)]
        return cls("; ".join(score.solver for score in scores), pd.concat(runs, ignore_index=True))

    @property
    def costs(self) -> pd.Series:
        """By problem: the geometric mean over seeds."""
        return np.exp(np.log(self.runs["cost"]).groupby(self.runs["problem"]).mean())

    @property
    def mean(self) -> float:
        return float(np.exp(np.log(self.costs).mean()))

    @property
    def solved(self) -> float:
        """The number of problems, as a mean over seeds."""
        return float(self.runs.groupby("problem")["solved"].mean().sum())

    @property
    def seeds(self) -> int:
        return self.runs["seed"].nunique()

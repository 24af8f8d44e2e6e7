"""Checking that earlier evaluations belong to this objective, by making some of them again."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from dfo_dist.problem import Array, Indices
from dfo_dist.runtime.executors.base import Evaluation
from dfo_dist.runtime.executors.worker import UNINFORMATIVE, Outcome
from dfo_dist.runtime.record.history import Past
from dfo_dist.runtime.record.problem import Problem

SAME = 1e-6  # of each output: another machine's libraries may round otherwise
FLOOR = 1e-9  # of its size early in the run: near a minimum of zero, only rounding is left
SAME_AS_GIVEN = 1e-3  # likewise: a user's table may have few digits
DRAWS, MOST_DRAWS = 6, 24  # that tell noise from a change, if the first differs; they double while that is unclear
CHANGED, UNCHANGED = 1e-6, 1e-2  # the chance that noise would differ so much, which decides it either way
NEIGHBOURS = 200  # evaluations that show the smallest step of an output


@dataclass(frozen=True)
class Reference:
    """An earlier evaluation, to be made again. Its `output` has NaN for what was not recorded."""

    x: Array
    output: Array
    tolerance: Array
    grain: Array  # stands in for the scatter of an output whose noise is mostly lost in its rounding
    problem: Problem
    source: str

    def more_checks(self, evaluations: list[Evaluation]) -> int:
        """How many more evaluations it takes to decide: none if the objective is the same. Raises if it is not."""
        checks = [check for check in evaluations if np.array_equal(check.x, self.x)]
        outputs = [check.output.ravel() for check in checks if check.output is not None]
        if any(draw.size != self.output.size for draw in outputs):
            raise self._changed(f"it returns {outputs[-1].size} numbers, where {self.output.size} were recorded")
        failures = [check for check in checks if check.report.outcome not in (Outcome.OK, *UNINFORMATIVE)]
        if not outputs and len(failures) >= DRAWS:
            raise self._changed(f"it now fails at x = {_brief(self.x)}:\n{failures[-1].report.error}\n")
        if not outputs:
            return 1
        draws, count = np.array(outputs), len(outputs)
        if not (np.abs(draws - self.output) > self.tolerance).any(axis=1).all():
            return 0
        if count < DRAWS and len(checks) < 2 * DRAWS:
            return DRAWS - count
        scatter = np.sqrt(((draws - draws[0]).var(axis=0)) * (count + 1) / max(count - 1, 1))
        scatter = np.where(scatter > 0, scatter, self.grain * scatter.any())
        with np.errstate(all="ignore"):
            excess = np.nan_to_num((np.abs(draws.mean(axis=0) - self.output) - self.tolerance) / scatter, nan=0)
        if (chance := 2 * excess.size * stdtr(max(count - 1, 1), -excess.max())) > CHANGED:
            return 0 if chance > UNCHANGED or count >= MOST_DRAWS or len(checks) >= 2 * MOST_DRAWS else count
        i = int(excess.argmax())
        now, then = f"{draws[0, i]:.10g}", f"{self.output[i]:.10g}"
        raise self._changed(f"at x = {_brief(self.x)}, {self._name(i)} is {now}, not {then}")

    def _name(self, i: int) -> str:
        if (named := self.problem.goal.outputs) is None:
            return f"residual {i}" if self.problem.least_squares else "its value"
        return next(f"the output {name}" for name, place in named.places.items() if i < place.stop)

    def _changed(self, evidence: str) -> ValueError:
        return ValueError(
            f"The objective has changed since the evaluations in {self.source}: {evidence}. "
            "Nothing was written. Restore the objective, or start a new run without them."
        )


def references(past: Past, ranked: Indices, problem: Problem, source: str) -> list[Reference]:
    """Among the `ranked` evaluations: the first, and the earliest that has the most variables moved.

    A change may show only near the answer. But at an answer, as at x0, different objectives often agree.
    """
    early = np.sort(ranked)
    generic = early[np.argmax((past.points[early] != past.points[early[0]]).sum(axis=1))]
    near = np.array([past.outputs[row] for row in ranked[:NEIGHBOURS].tolist()])
    gaps = np.diff(np.sort(near, axis=0), axis=0)
    grain = np.nan_to_num(np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf), posinf=0)
    outputs = np.array([past.outputs[row] for row in (ranked[0], generic, early[0])])
    size = np.fmax.reduce(np.abs(outputs))
    loose = SAME_AS_GIVEN * (size if problem.series else np.linalg.norm(size))
    chosen = {
        past.points[row].tobytes(): (row, output) for row, output in ((generic, outputs[1]), (ranked[0], outputs[0]))
    }
    return [
        Reference(
            past.points[row].copy(),
            output,
            loose if past.given[row] else SAME * np.abs(output) + FLOOR * size,
            grain,
            problem,
            source,
        )
        for row, output in reversed(chosen.values())
    ]


def _brief(vector: Array) -> str:
    return np.array2string(vector, precision=8, threshold=6)

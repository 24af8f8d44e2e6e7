"""One run of a peer on one case."""

import numpy as np

from benchmarks.clocks import Finished, Ledger
from benchmarks.noise import Case, Form
from benchmarks.problems.problem import generator
from dfo_dist.problem import Array

HUGE = 1e50  # stands in for a residual that failed or overflowed, since most peers cannot go on after NaN


class Trial:
    def __init__(self, case: Case, seed: int, uneven: bool = False) -> None:
        self.case, self.problem, self.seed, self.uneven = case, case.problem, seed, uneven
        self.ledgers: dict[str, Ledger] = {}
        self._rng = generator(case.problem.name, seed)

    def ledger(self, workers: tuple[int, ...], label: str = "") -> Ledger:
        """A way of counting this run. There are two where the same iterates can be batched in two ways."""
        uneven = generator(self.problem.name, self.seed, 1) if self.uneven else None
        self.ledgers[label] = Ledger(self.case, workers, uneven)
        return self.ledgers[label]

    def observe(self, points: Array) -> tuple[Array, Array]:
        """What the solver sees, one point a row, and the true values. Nothing is charged."""
        seen, true = zip(*(self.case.observe(x, self._rng) for x in points), strict=True)
        huge = HUGE if self.case.form is Form.LEAST_SQUARES else HUGE**2
        return np.where(np.abs(seen) < huge, seen, huge), np.array(true)

    def charge(self, ledger: Ledger, seen: Array, true: Array) -> None:
        if ledger.running:
            ledger.charge((seen**2).sum(axis=1) if self.case.form is Form.LEAST_SQUARES else seen[:, 0], true)
        if not any(other.running for other in self.ledgers.values()):
            raise Finished

    def evaluate(self, points: Array) -> Array:
        """Observe a batch, and charge it to the only ledger."""
        seen, true = self.observe(points)
        self.charge(self.ledgers[""], seen, true)
        return seen

    def move(self, x: Array) -> None:
        """Note the point that the solver would return now."""
        for ledger in self.ledgers.values():
            ledger.iterate = np.array(x)

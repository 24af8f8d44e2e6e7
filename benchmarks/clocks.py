"""The cost of a run: rounds, or time under uneven durations, with the cap and the penalty."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import quad
from scipy.special import ndtr

from benchmarks.noise import Case
from dfo_dist.problem import Array

PENALTY = 2  # an unsolved problem costs this many caps
FIXED_ROUNDS = 30  # after which the returned x is judged
SPREAD = 1.0  # σ of the logarithm of uneven durations, whose mean is 1 s
UNEVEN_WORKERS = 32
DRAWS = 32  # of the durations, for each run of a peer


class Finished(Exception):
    """Ends a run from within, once it is solved or capped."""


def round_cap(n: int, workers: int) -> int:
    return 100 * math.ceil((n + 1) / workers)


def time_cap(n: int, workers: int) -> float:
    """With uneven durations: the mean time of `round_cap` full batches."""
    return round_cap(n, workers) * _mean_slowest(workers)


def durations(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.lognormal(-(SPREAD**2) / 2, SPREAD, shape)


@cache
def _mean_slowest(count: int) -> float:
    return quad(lambda t: 1 - ndtr(math.log(t) / SPREAD + SPREAD / 2) ** count, 0, np.inf)[0]


class Rounds:
    """Rounds until a batch holds a solving point. A batch of k points costs ⌈k/P⌉."""

    def __init__(self, n: int, workers: int) -> None:
        self.workers, self.cap, self.elapsed = workers, round_cap(n, workers), 0
        self.cost, self.running = float(PENALTY * self.cap), True

    def charge(self, hits: NDArray[np.bool_]) -> None:
        if hits.any() and (first := self.elapsed + int(hits.argmax()) // self.workers + 1) <= self.cap:
            self.cost = first
        self.elapsed += math.ceil(len(hits) / self.workers)
        self.running = self.elapsed < self.cap and not hits.any()


class UnevenTime:
    """Time until a solving point finishes, when each batch waits for its slowest: a geometric mean over draws."""

    def __init__(self, n: int, workers: int, rng: np.random.Generator) -> None:
        self.workers, self.cap, self.rng, self.elapsed = workers, time_cap(n, workers), rng, np.zeros(DRAWS)
        self.cost, self.running = PENALTY * self.cap, True

    def charge(self, hits: NDArray[np.bool_]) -> None:
        if len(hits) > self.workers:
            raise ValueError(f"a batch of {len(hits)} does not fit {self.workers} workers")
        taken = durations(self.rng, (len(hits), DRAWS))
        if hits.any():
            times = self.elapsed + taken[hits].min(axis=0)
            self.cost = float(np.exp(np.log(np.where(times <= self.cap, times, self.cost)).mean()))
        self.elapsed += taken.max(axis=0)
        self.running = self.elapsed.min() < self.cap and not hits.any()


class Ledger:
    """Follows one sequence of a peer's batches on several clocks at once.

    Its measures are named "rounds/P", "time/P", and under random noise "lowest/P" and "iterate/P": what is left of
    the gap after `FIXED_ROUNDS`, at the lowest evaluation seen and at the solver's own iterate.
    """

    def __init__(self, case: Case, workers: tuple[int, ...], uneven: np.random.Generator | None = None) -> None:
        self.case, n = case, case.problem.n
        self.clocks: dict[str, Rounds | UnevenTime] = {f"rounds/{count}": Rounds(n, count) for count in workers}
        if uneven is not None and UNEVEN_WORKERS in workers:
            self.clocks[f"time/{UNEVEN_WORKERS}"] = UnevenTime(n, UNEVEN_WORKERS, uneven)
        self.iterate: Array | None = None
        self._rounds_left = {count: FIXED_ROUNDS for count in workers if case.noise.random and count > 1}
        self._lowest = np.inf, case.start_value  # as seen, and in truth
        self._returned: dict[str, float] = {}

    @property
    def running(self) -> bool:
        return bool(self._rounds_left) or any(clock.running for clock in self.clocks.values())

    def charge(self, seen: Array, true: Array) -> None:
        for count in list(self._rounds_left):
            self._rounds_left[count] -= math.ceil(len(true) / count)
            if self._rounds_left[count] < 0:
                self._judge(count)
        self._lowest = min(self._lowest, (seen.min(), true[seen.argmin()]))
        hits = true <= self.case.target
        for clock in self.clocks.values():
            if clock.running:
                clock.charge(hits)

    def measures(self) -> dict[str, float]:
        for count in list(self._rounds_left):
            self._judge(count)
        return {name: clock.cost for name, clock in self.clocks.items()} | self._returned

    def _judge(self, count: int) -> None:
        del self._rounds_left[count]
        lowest = self._lowest[1]
        iterate = lowest if self.iterate is None else self.case.problem.value(self.iterate)
        self._returned[f"lowest/{count}"] = self.case.remaining(lowest)
        self._returned[f"iterate/{count}"] = self.case.remaining(iterate)

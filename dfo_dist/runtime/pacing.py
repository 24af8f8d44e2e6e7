"""When to let the solver see results, and how many workers are worth asking for."""

import math
from collections import deque
from collections.abc import Iterable

from dfo_dist.runtime.executors.base import Evaluation

REMEMBERED = 64  # durations
ALIKE = 0.25  # durations are alike when the middle 80% span less than this share of their median
DUE_SOON = 0.5  # of a duration: two groups of workers that are out of step are at most this far apart
LATE = 0.2  # of a duration: an evaluation this far overdue is a straggler
WAITING = 0.05  # of an evaluation's time: a shorter step of the solver costs less than planning ahead of it would
TRIALS = 2  # slots that wait for the solver even so, since its trial steps would be stale
DEMAND_ROUNDS = 5  # workers are released when the method has left them idle for this many rounds


class Pace:
    """Evaluations of equal length should be told together: a step on part of a round wastes the rest of it.

    When lengths vary, nothing is held back.
    """

    def __init__(self, jitter: float) -> None:
        self._jitter = jitter
        self._durations: deque[float] = deque(maxlen=REMEMBERED)
        self._steps: deque[float] = deque(maxlen=REMEMBERED)

    def observe(self, evaluation: Evaluation) -> None:
        self._durations.append(evaluation.finished - evaluation.started)

    def usual_duration(self) -> float | None:
        """None unless durations are alike."""
        ordered = sorted(self._durations)
        if not ordered:
            return None
        median, tenth = ordered[len(ordered) // 2], len(ordered) // 10
        return median if ordered[-1 - tenth] - ordered[tenth] <= ALIKE * median + self._jitter else None

    def reserve(self, seconds: float, arrived: int, workers: int, variables: int) -> int:
        """After a step of the solver: the points to ask for beyond the workers. They must last two steps, since those
        that a step is asked for come only at its end.

        Evaluations of equal length end together. Most of a round must then be planned ahead, which pays if the solver
        is slow and a round is less than a gradient.
        """
        self._steps.append(seconds)
        if (usual := self.usual_duration()) is None:
            return 2 * arrived
        waiting = sum(self._steps) / len(self._steps) / (usual + 1e-9)
        ahead = workers < variables and waiting > WAITING
        return max(workers * math.ceil(2 * waiting) - TRIALS, 0) if ahead else 0

    def hold_until(self, first_arrival: float, running: Iterable[Evaluation]) -> float:
        """The time until which it is worth waiting for those `running` that are about to finish."""
        usual = self.usual_duration()
        if usual is None:
            return -math.inf
        latest_start = first_arrival - (1 - DUE_SOON) * usual
        awaited = max((e.submitted for e in running if e.submitted <= latest_start), default=-math.inf)
        return awaited + (1 + LATE) * usual + self._jitter


class Demand:
    """The most evaluations that the method has lately wanted in flight. If it took every slot, it may want more."""

    def __init__(self, ceiling: int) -> None:
        self._ceiling = ceiling
        self._wanted = {0: ceiling}  # by round

    def observe(self, rounds: int, in_flight: int, filled: bool) -> None:
        wanted = self._ceiling if filled else min(in_flight, self._ceiling)
        self._wanted[rounds] = max(wanted, self._wanted.get(rounds, 0))
        self._wanted = {past: count for past, count in self._wanted.items() if past > rounds - DEMAND_ROUNDS}

    def count(self) -> int:
        return max(self._wanted.values())

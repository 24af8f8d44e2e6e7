"""Follows a run of a derivative-free peer, and ends it when it is solved, capped or out of CPU time."""

import time
from collections.abc import Sequence
from math import ceil

from benchmarks.clocks import Finished, round_cap
from benchmarks.designs.problems import Design
from benchmarks.peers.stopping import Course

CUT = "cut"


class Follower:
    """A run that is cut for time is credited with solving the problem in its next round, which can only flatter it.

    The first `opening` points count as one batch, since a skilled user could evaluate them together.
    """

    def __init__(self, design: Design, workers: int, stops: bool, seconds: float, opening: int = 1) -> None:
        self.course, self.workers, self.stops, self.opening = Course(design), workers, stops, opening
        self._deadline, self._rounds, self._points = time.process_time() + seconds, 0, 0

    def charge(self, merits: Sequence[float]) -> None:
        course, design = self.course, self.course.problem
        if 0 < self._points < self.opening:
            course.batches[-1].extend(merits)
        else:
            course.batches.append(list(merits))
        self._rounds, self._points = self._rounds + ceil(len(merits) / self.workers), self._points + len(merits)
        if self._rounds > round_cap(design.n, self.workers) or (not self.stops and min(merits) <= design.target()):
            course.status = "ended"
            raise Finished
        if self._points >= self.opening and time.process_time() > self._deadline:
            course.batches.append([design.f_star])
            course.value, course.success, course.status = design.f_star, True, CUT
            raise Finished

    def returned(self, merit: float, success: bool) -> None:
        self.course.value, self.course.success = merit, success
        self.course.status = "converged" if success else "failed"

"""Telling a simulator that has gone down from a region in which it fails."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from dfo_dist.problem.samples import Proposal, Purpose, Samples

STREAK = 8  # failures in a row, after which a point that once worked is tried again
LEAST_CHECKS, MOST_CHECKS = 3, 30
FALSE_ALARM = 1e-4  # the chance that all the checks fail, if evaluations fail at random as often as before


class Outage:
    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._streak = self._failures = self._failed_checks = 0
        self._checks: set[Proposal] = set()

    @property
    def suspected(self) -> bool:
        return self._streak >= STREAK and self._samples.best is not None

    @property
    def likely(self) -> bool:
        """Nothing but checks is worth sending."""
        return self._failed_checks > 0

    @property
    def certain(self) -> bool:
        return self._failed_checks >= self._needed

    @property
    def _needed(self) -> int:
        rate = (self._failures - self._streak) / max(len(self._samples) - self._streak, 1)
        return int(np.clip(np.log(FALSE_ALARM) / np.log(rate + 1e-300), LEAST_CHECKS, MOST_CHECKS))

    def absorb(self, proposal: Proposal, failed: bool) -> None:
        self._failures += failed
        self._streak = self._streak + 1 if failed else 0
        self._failed_checks = self._failed_checks + (proposal in self._checks) if failed else 0
        self.withdraw(proposal)

    def withdraw(self, proposal: Proposal) -> None:
        self._checks.discard(proposal)

    def propose(self, count: int) -> list[Proposal]:
        wanted = (self._needed - self._failed_checks if self.likely else int(self.suspected)) - len(self._checks)
        checks = [
            Proposal(self._samples.x[self._samples.best].copy(), Purpose.CHECK) for _ in range(min(wanted, count))
        ]
        self._checks.update(checks)
        return checks


def outside_outages(failed: Sequence[bool]) -> list[int]:
    """The rows of a record that say something of their points: all but the long streaks of failures."""
    streaks = [list(rows) for _, rows in groupby(range(len(failed)), failed.__getitem__)]
    return [row for rows in streaks if len(rows) < STREAK or not failed[rows[0]] for row in rows]

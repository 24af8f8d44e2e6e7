"""One line of live progress, on stderr."""

import math
import sys
import time

from dfo_dist.runtime.record import Record
from dfo_dist.runtime.record.accounts import duration

REDRAW = 0.2  # seconds, on a screen
LOG_LINE = 10.0  # seconds, in a file


class Progress:
    """The line is redrawn in a terminal or a notebook. Elsewhere it is printed now and then, and only if asked for."""

    def __init__(self, wanted: bool | None) -> None:
        self._redraws = sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__
        self._next = 0.0 if (self._redraws if wanted is None else wanted) else math.inf
        self._width = 0

    def show(self, record: Record, busy: int, slots: int) -> None:
        if time.monotonic() < self._next:
            return
        self._next = time.monotonic() + (REDRAW if self._redraws else LOG_LINE)
        history = record.history
        violation, value = record.lowest
        best = f"{history.problem.goal.report(value):.8g}" if math.isfinite(value) else "none"
        best += f" (infeasible by {violation:.3g})" * (0 < violation < math.inf)
        failed = f" ({history.failures} failed)" if history.failures else ""
        line = f"best {best} | {history.spent} evaluations{failed} | {busy}/{slots} workers busy | "
        line += duration(record.accounts.wall)
        # The cursor waits at the start of the line, so that other output writes over it and does not follow it.
        print(line.ljust(self._width), end="\r" if self._redraws else "\n", file=sys.stderr, flush=True)
        self._width = len(line) if self._redraws else 0

    def close(self, record: Record, slots: int) -> None:
        if self._next < math.inf:
            self._next, self._redraws = 0.0, False
            self.show(record, 0, slots)

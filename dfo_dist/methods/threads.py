"""The solver's BLAS threads.

BLAS threads wait for one another by spinning, so a single one without a core of its own makes a solver many times
slower than it is on one thread. Their number is a setting of the whole process, which an objective may share.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

VARIABLES_PER_THREAD = 100  # on smaller matrices, threads cost more than they save
CPUS_PER_THREAD = 2  # a core often counts as two CPUs, and the load can rise during a step
SATURATED = 0.5  # idle CPUs, below which this process's own share says nothing about what it could get
WINDOW = 0.25  # seconds at least between two looks at the load, which the kernel counts in hundredths


@contextmanager
def solver_threads(variables: int, repeatable: bool = False) -> Iterator[None]:
    """Use no more BLAS threads than the problem's size and the free CPUs can keep busy. It may be nested.

    Rounding depends on the number of threads, so a `repeatable` run has one. While an objective computes in this
    process, its threads are left as they are.
    """
    useful = 1 if repeatable else variables // VARIABLES_PER_THREAD
    count = max(min(useful, int(_load.free_cpus() / CPUS_PER_THREAD)), 1) if useful > 1 else 1
    with _blas.computing(False), _blas.limited(count):
        yield


def objective_computes(computes: bool = True) -> AbstractContextManager[None]:
    """This thread runs an objective; or, with False, that objective only waits for a program."""
    return _blas.computing(computes)


@cache
def usable_cpus() -> int:
    """What this process may use, by its container and its affinity."""
    from joblib import cpu_count

    return cpu_count()


@dataclass(frozen=True)
class Usage:
    """Seconds so far: on the clock, idle on the `cpus` that this process may run on, and used by it."""

    cpus: int
    clock: float
    idle: float
    own: float

    @classmethod
    def now(cls) -> "Usage":
        times = psutil.cpu_times(percpu=True)
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
        idle = [each.idle + getattr(each, "iowait", 0) for cpu, each in enumerate(times) if cpu in allowed]
        return cls(len(idle), time.monotonic(), sum(idle), time.process_time())

    def free_since(self, earlier: "Usage", usable: int) -> float:
        """How many of `usable` CPUs other processes left. All of their work counts against a container's quota."""
        seconds = self.clock - earlier.clock
        idle, own = (self.idle - earlier.idle) / seconds, (self.own - earlier.own) / seconds
        return 0.0 if idle < SATURATED else max(usable - max(self.cpus - idle - own, 0), 0)


class _Load:
    def __init__(self) -> None:
        self._last: Usage | None = None
        self._free = 0.0

    def free_cpus(self) -> float:
        """On average since the last look, which takes in the evaluations between two steps. None at first."""
        last = self._last
        if last is None or time.monotonic() >= last.clock + WINDOW:
            self._last = now = Usage.now()
            self._free = 0.0 if last is None else now.free_since(last, usable_cpus())
        return self._free


class _Blas:
    """The least of the solvers' limits holds whenever no objective computes."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._limits: list[int] = []
        self._computing: set[int] = set()
        self._original: list[tuple[Any, int]] = []  # each library's own number
        self._in_force = False
        self._limiting: set[int] = set()  # in some libraries the setting is a thread's own, for that thread to undo

    @contextmanager
    def limited(self, count: int) -> Iterator[None]:
        with self._lock:
            self._limits.append(count)
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._limits.remove(count)
                self._apply()

    @contextmanager
    def computing(self, computes: bool) -> Iterator[None]:
        earlier = threading.get_ident() in self._computing
        try:
            self._note(computes)
            yield
        finally:
            self._note(earlier)

    def _note(self, computes: bool) -> None:
        with self._lock:
            (self._computing.add if computes else self._computing.discard)(threading.get_ident())
            self._apply()

    def _apply(self) -> None:
        if self._limits and not self._computing:
            if not self._in_force:
                self._original = [(library, library.num_threads) for library in _libraries()]
            self._in_force = True
            self._limiting.add(threading.get_ident())
            self._set(min(self._limits))
        else:
            self.restore()

    def restore(self) -> None:
        if self._in_force or threading.get_ident() in self._limiting:
            self._in_force = False
            self._limiting.discard(threading.get_ident())
            self._set(None)

    def _set(self, limit: int | None) -> None:
        for library, count in self._original:
            library.set_num_threads(min(count, limit or count))
            if hasattr(library, "clear_controlling_thread"):  # or threadpoolctl would ignore every other thread
                library.clear_controlling_thread()


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _start_afresh() -> None:
    """A forked child has none of the other threads, and one of them may have held the lock."""
    global _blas, _load
    _blas.restore()
    _blas, _load = _Blas(), _Load()


_blas, _load = _Blas(), _Load()
os.register_at_fork(after_in_child=_start_afresh)

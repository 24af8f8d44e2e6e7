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
WAITING = 0.02  # of its time on the CPU, below which an objective only waits, as for a server or a batch job


@contextmanager
def solver_threads(variables: int, repeatable: bool = False) -> Iterator[None]:
    """Use no more BLAS threads than the problem's size and the free CPUs can keep busy. It may be nested.

    Rounding depends on the number of threads, so a `repeatable` run has one. While an objective computes in this
    process, its threads are left as they are, and so are the solver's.
    """
    useful = 1 if repeatable else variables // VARIABLES_PER_THREAD
    count = max(min(useful, int(_load.free_cpus() / CPUS_PER_THREAD)), 1) if useful > 1 else 1
    with objective_waits(), _blas.limited(count):
        yield


def blas_threads() -> int:
    """The number that is in force."""
    return min((library.num_threads for library in _libraries()), default=1)


def exact_threads(count: int) -> AbstractContextManager[Any]:
    """For a process that works in the solver's stead, and that Ray has started with one thread."""
    return _controller().limit(limits=count)


@dataclass
class Effort:
    """Seconds that a run's finished evaluations took in this process: on the clock, and on their threads' CPU."""

    clock: float = 0.0
    cpu: float = 0.0

    @property
    def only_waits(self) -> bool:
        return self.cpu < WAITING * self.clock


@contextmanager
def objective_runs(effort: Effort) -> Iterator[None]:
    """This thread evaluates an objective, whose threads no solver changes.

    Nothing shows when an objective sleeps or waits for a server. So if it has done little else, and other processes
    leave no room for BLAS's threads anyway, it does not hold off the solver's limit.
    """
    with _blas.running(effort):
        clock, cpu = time.monotonic(), time.thread_time()
        try:
            yield
        finally:
            effort.cpu += time.thread_time() - cpu
            effort.clock += time.monotonic() - clock


def objective_waits() -> AbstractContextManager[None]:
    """If this thread runs an objective, that computes nothing meanwhile."""
    return _blas.running(None)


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

    def left_since(self, earlier: "Usage", usable: int) -> float:
        """How many of `usable` CPUs other processes left. All of their work counts against a container's quota."""
        others = self.cpus - (self.idle - earlier.idle + self.own - earlier.own) / (self.clock - earlier.clock)
        return max(usable - max(others, 0), 0)

    def free_since(self, earlier: "Usage", usable: int) -> float:
        """Those that were left, unless this process had to compete for them."""
        saturated = self.idle - earlier.idle < SATURATED * (self.clock - earlier.clock)
        return 0.0 if saturated else self.left_since(earlier, usable)


class _Load:
    """On average between the last two looks, which takes in the evaluations between two steps."""

    def __init__(self) -> None:
        self._looks: list[Usage] = []

    def free_cpus(self) -> float:
        *earlier, last = self._look()
        return last.free_since(earlier[0], usable_cpus()) if earlier else 0.0

    def has_room_for(self, threads: int) -> bool:
        *earlier, last = self._look()
        return not earlier or last.left_since(earlier[0], usable_cpus()) > threads - SATURATED

    def _look(self) -> list[Usage]:
        looks = self._looks
        if not looks or time.monotonic() >= looks[-1].clock + WINDOW:
            self._looks = looks = [*looks[-1:], Usage.now()]
        return looks


class _Blas:
    """The least of the solvers' limits holds whenever no objective computes."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._limits: list[int] = []
        self._objectives: dict[int, Effort] = {}  # by thread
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
    def running(self, objective: Effort | None) -> Iterator[None]:
        earlier = self._objectives.get(threading.get_ident())
        try:
            self._note(objective)
            yield
        finally:
            self._note(earlier)

    def _note(self, objective: Effort | None) -> None:
        with self._lock:
            self._objectives.pop(threading.get_ident(), None)
            if objective is not None:
                self._objectives[threading.get_ident()] = objective
            self._apply()

    def _held_off(self) -> bool:
        if not all(objective.only_waits for objective in self._objectives.values()):
            return True
        return bool(self._objectives) and _load.has_room_for(max((count for _, count in self._own()), default=1))

    def _own(self) -> list[tuple[Any, int]]:
        return self._original if self._changed else [(library, library.num_threads) for library in _libraries()]

    @property
    def _changed(self) -> bool:
        return self._in_force or threading.get_ident() in self._limiting

    def _apply(self) -> None:
        if self._limits and not self._held_off():
            self._original = self._own()
            self._in_force = True
            self._limiting.add(threading.get_ident())
            self._set(min(self._limits))
        else:
            self.restore()

    def restore(self) -> None:
        if self._changed:
            self._in_force = False
            self._limiting.discard(threading.get_ident())
            self._set(None)

    def _set(self, limit: int | None) -> None:
        for library, count in self._original:
            library.set_num_threads(min(count, limit or count))
            if hasattr(library, "clear_controlling_thread"):  # or threadpoolctl would ignore every other thread
                library.clear_controlling_thread()


def _libraries() -> list[Any]:
    return _controller().lib_controllers


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


def _start_afresh() -> None:
    """A forked child has none of the other threads, and one of them may have held the lock."""
    global _blas, _load
    _blas.restore()
    _blas, _load = _Blas(), _Load()


_blas, _load = _Blas(), _Load()
os.register_at_fork(after_in_child=_start_afresh)

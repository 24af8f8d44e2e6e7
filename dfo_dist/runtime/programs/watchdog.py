"""Ending every process that an evaluation started, even when the process that ran it is killed.

Process groups and parentage do not survive `setsid` or a dead parent, so processes are found by a mark that they
inherit. It is set twice: in the environment, which a program may clear and a plain fork does not show, and on Linux
in RLIMIT_LOCKS, which the kernel has ignored since 2.4. A mark is a guard's number followed by a thread's.

Run as a script, this file does the watchdog's last job. It imports nothing from the package.
"""

import contextlib
import functools
import os
import resource
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import psutil

VARIABLE = "DFO_DIST_MARK"
RLIMIT_LOCKS = 10
THREADS = 1 << 22  # Linux's limit on process and thread numbers
SRUN_SECONDS = 5  # for srun to end its step
# The shell waits at no cost, in the background so that it is nobody's child: Ray kills a worker's children.
_AWAIT_END = 'exec 3<&0; (read word <&3; [ "$word" = dismissed ] || exec "$@") &'

_wills: set["Will"] = set()


@dataclass(frozen=True)
class Guard:
    """A family of marked processes, and a folder for their files."""

    number: int
    scratch: str

    @property
    def mark(self) -> int:
        """The mark for processes started by this thread."""
        return self.mark_of(threading.get_native_id())

    def mark_of(self, thread: int) -> int:
        return self.number * THREADS + thread % THREADS

    def kill(self) -> None:
        _kill(lambda mark: mark // THREADS == self.number)


class Will:
    """A command that is run once this process has ended, however it ends, unless it is dismissed first."""

    def __init__(self, *command: str) -> None:
        listening, self._pipe = os.pipe()
        _wills.add(self)
        with marking(None), open(listening, "rb") as stdin:
            subprocess.run(
                ["/bin/sh", "-c", _AWAIT_END, "dfo-dist-watchdog", *command],
                env={**os.environ, VARIABLE: "0"},
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                check=True,
            )

    def dismiss(self) -> None:
        _wills.remove(self)
        with contextlib.suppress(BrokenPipeError):  # a batch system may have signalled every process of the job
            os.write(self._pipe, b"dismissed\n")
        os.close(self._pipe)


class Watchdog:
    """Kills a new guard's processes and removes its folder when this process ends."""

    def __init__(self, parent: str | None = None) -> None:
        self.guard = Guard(secrets.randbits(39) + (1 << 39), tempfile.mkdtemp(prefix="dfo-", dir=parent))
        self._will = Will(sys.executable, "-P", __file__, str(self.guard.number), self.guard.scratch)

    def dismiss(self) -> None:
        shutil.rmtree(self.guard.scratch, ignore_errors=True)
        self._will.dismiss()


@functools.cache
def own_guard() -> Guard:
    """A guard that lasts as long as this process."""
    return Watchdog().guard


@contextlib.contextmanager
def marking(mark: int | None) -> Iterator[None]:
    """Give `mark`, or no mark, to every process that this process starts meanwhile."""
    earlier = os.environ.get(VARIABLE)
    set_mark(mark)
    try:
        yield
    finally:
        set_mark(None if earlier is None else int(earlier))


def kill_marked(mark: int) -> None:
    _kill(mark.__eq__)


def set_mark(mark: int | None) -> None:
    if mark is None:
        os.environ.pop(VARIABLE, None)
    else:
        os.environ[VARIABLE] = str(mark)
    mark_process(os.getpid(), mark)


def mark_process(pid: int, mark: int | None) -> None:
    """Set the mark that outlasts a cleared environment, if the process is still there and its limit can be set."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, RLIMIT_LOCKS, (mark or resource.RLIM_INFINITY, resource.RLIM_INFINITY))


def _kill(matches: Callable[[int], bool]) -> None:
    """SIGKILL the matching processes and their descendants, until a search finds none that is new."""
    killed: set[psutil.Process] = set()
    while found := _find(matches) - killed:
        sruns = set(filter(_is_live_srun, found))
        _send(signal.SIGKILL, found - sruns)
        _end_steps(sruns)
        killed |= found


def _end_steps(sruns: set[psutil.Process]) -> None:
    """The ranks of a killed srun would run on, and on other nodes no search finds them. So srun is asked first."""
    deadline = time.monotonic() + SRUN_SECONDS
    _send(signal.SIGTERM, sruns)
    while any(map(_is_live_srun, sruns)) and time.monotonic() < deadline:
        time.sleep(0.01)
    _send(signal.SIGKILL, sruns)


def _send(number: int, processes: set[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _is_live_srun(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.name() == "srun" and process.status() != psutil.STATUS_ZOMBIE
    return False


def _find(matches: Callable[[int], bool]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            process = psutil.Process(pid)
            if process in found or pid == os.getpid():
                continue
            marks = [process.rlimit(RLIMIT_LOCKS)[0]] if sys.platform == "linux" else []
            marks.append(int(process.environ().get(VARIABLE, 0)))
            if any(matches(mark) and mark % THREADS != pid for mark in marks):  # the one that marks others is spared
                found.update([process, *process.children(recursive=True)])
    return found


def _forget_wills() -> None:
    """A forked child must not hold the pipes open, or the watchdogs would wait for it too."""
    while _wills:
        os.close(_wills.pop()._pipe)
    own_guard.cache_clear()


os.register_at_fork(after_in_child=_forget_wills)

if __name__ == "__main__":
    Guard(int(sys.argv[1]), sys.argv[2]).kill()
    shutil.rmtree(sys.argv[2], ignore_errors=True)

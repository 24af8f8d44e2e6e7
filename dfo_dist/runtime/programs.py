"""For objectives that run programs: a folder to work in, a call that leaves no process behind, and a way to fail."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dfo_dist.runtime.watchdog import VARIABLE, Guard, kill_marked, own_guard

KEPT_BYTES = 16 << 20  # of one evaluation's files


class EvaluationFailed(Exception):
    """Raised by an objective to report a failure by its text alone, with no traceback."""


@dataclass
class Scope:
    """The evaluation in progress."""

    guard: Guard
    deadline: float | None = None  # by time.monotonic
    folders: list[Path] = field(default_factory=list)

    def files(self) -> dict[str, bytes]:
        """The regular files of the last workspace, smallest first, as far as the limit allows."""
        kept, room = {}, KEPT_BYTES
        for folder in self.folders[-1:]:
            paths = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
            for size, path in sorted((path.stat().st_size, path) for path in paths):
                if (room := room - size) >= 0:
                    kept[str(path.relative_to(folder))] = path.read_bytes()
        return kept

    def clear(self) -> None:
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)


current: ContextVar[Scope] = ContextVar("scope")


@contextlib.contextmanager
def workspace() -> Iterator[Path]:
    """A fresh folder on this node, removed afterwards. A run keeps the files of failures and of the best point."""
    scope = current.get(None) or Scope(own_guard())
    os.makedirs(scope.guard.scratch, mode=0o700, exist_ok=True)  # in a run of weeks, /tmp may have been swept
    scope.folders.append(Path(tempfile.mkdtemp(dir=scope.guard.scratch)))
    try:
        yield scope.folders[-1]
    finally:
        if scope is not current.get(None):
            scope.clear()


def run_program(
    command: Sequence[str], *, env: dict[str, str] | None = None, timeout: float | None = None, **options: Any
) -> int:
    """Run `command` with no shell and return its exit code. The `options` are those of `subprocess.Popen`.

    At `timeout`, or else the run's, the program's whole tree is killed and `subprocess.TimeoutExpired` is raised.
    """
    scope = current.get(None) or Scope(own_guard())
    if timeout is None and scope.deadline is not None:
        timeout = scope.deadline - time.monotonic()
    mark = scope.guard.mark
    environment = {**(os.environ if env is None else env), VARIABLE: str(mark)}
    options.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(command, env=environment, start_new_session=True, **options) as process:
        expired = threading.Event()

        def kill() -> None:
            expired.set()
            kill_marked(mark)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(timeout, kill) if timeout is not None else None  # `wait` would poll, and be late
        try:
            if timer is not None:
                timer.start()
            process.wait()
        except BaseException:
            kill()
            raise
        finally:
            if timer is not None:
                timer.cancel()
                timer.join()
    if expired.is_set():
        raise subprocess.TimeoutExpired(command, timeout or 0)
    return process.returncode

"""For objectives that run programs: a folder to work in, a call that leaves no process behind, and a way to fail."""

import contextlib
import os
import re
import shutil
import signal
import stat
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from dfo_dist.runtime.programs.launchers import launch_variables
from dfo_dist.runtime.programs.spawning import claiming
from dfo_dist.runtime.programs.watchdog import VARIABLE, Guard, kill_marked, own_guard

KEPT_BYTES = 16 << 20  # of one evaluation's files
# ECMA-48's control sequences, control strings and short escapes, and then any control character but tab and line feed.
_STEERING = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|\x1b[]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|\x1b[ -/]*[0-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)


class EvaluationFailed(Exception):
    """Raised by an objective to report a failure by its text alone, with no traceback."""


class KeptFile(NamedTuple):
    content: bytes
    mode: int


Screen = Callable[[str, bytes], bytes | None]  # from a file's name and content to what may be kept of it


@dataclass
class Scope:
    """The evaluation in progress."""

    guard: Guard
    deadline: float | None = None  # by time.monotonic
    folders: list[Path] = field(default_factory=list)
    screen: Screen | None = None  # for the last folder

    def files(self) -> dict[str, KeptFile]:
        """The regular files of the last workspace, smallest first, as far as the limit allows."""
        kept, room = {}, KEPT_BYTES
        for folder in self.folders[-1:]:
            paths = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
            for size, path in sorted((path.stat().st_size, path) for path in paths):
                if size > room:
                    break
                name = str(path.relative_to(folder))
                content = self.screen(name, path.read_bytes()) if self.screen else path.read_bytes()
                if content is not None:
                    kept[name], room = KeptFile(content, effective_mode(path, folder)), room - size
        return kept

    def clear(self) -> None:
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)


current: ContextVar[Scope] = ContextVar("scope")


def surroundings(guard: Guard, cpus: int, whole_process: bool) -> contextlib.AbstractContextManager[None]:
    """For an evaluation on this thread: its programs are marked, and keep to `cpus`."""
    return claiming(guard.mark, launch_variables(cpus, guard.scratch), whole_process)


def named_cpus(resources: Mapping[str, float] | None) -> int:
    """Without Ray nothing reserves CPUs, so the default of one is no limit, and counts as zero."""
    cpus = int((resources or {}).get("CPU", 0))
    return cpus if cpus > 1 else 0


@contextlib.contextmanager
def workspace(screen: Screen | None = None) -> Iterator[Path]:
    """A fresh folder on this node, removed afterwards. A run keeps the files of failures and of the best point."""
    scope = current.get(None) or Scope(own_guard())
    os.makedirs(scope.guard.scratch, mode=0o700, exist_ok=True)  # in a run of weeks, /tmp may have been swept
    scope.folders.append(Path(tempfile.mkdtemp(dir=scope.guard.scratch)))
    scope.screen = screen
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
        raise subprocess.TimeoutExpired(command[0], timeout or 0)  # its arguments may be secret
    return process.returncode


def effective_mode(path: Path, top: Path | None = None) -> int:
    """A file's permissions, without those of the group and of others if a folder below `top` shuts them out."""
    mode = path.stat().st_mode & 0o777
    for folder in takewhile(lambda parent: parent != top, (path if top else path.resolve()).parents):
        entry = folder.stat().st_mode
        mode &= stat.S_IRWXU | stat.S_IRWXG * bool(entry & stat.S_IXGRP) | stat.S_IRWXO * bool(entry & stat.S_IXOTH)
    return mode


def plain_text(text: str) -> str:
    """Without what would steer a terminal."""
    return _STEERING.sub("", re.sub(r"\r\n?", "\n", text))

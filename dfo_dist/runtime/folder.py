"""A run's folder: its lock, its description, its last result and the files kept from evaluations."""

import dataclasses
import fcntl
import json
import os
import secrets
import shutil
import time
from pathlib import Path
from typing import IO, Any

import numpy as np

from dfo_dist.runtime import journal
from dfo_dist.runtime.executor import log
from dfo_dist.runtime.options import Problem

FORMAT = 1
LOCK_ATTEMPTS = 10  # a reader holds the lock for an instant, to learn whether a driver does

_locks: set[IO[bytes]] = set()


class Folder:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        fresh = Path("dfo-runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")
        self.path = Path(fresh if path is None else path).expanduser().absolute()
        self.journal = self.path / "history.arrow"
        self._lock: IO[bytes] | None = None

    def lock(self) -> None:
        """The kernel holds the lock, so it ends with this process however that ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        file = (self.path / "lock").open("ab")
        for _ in range(LOCK_ATTEMPTS):
            if _try_lock(file, fcntl.LOCK_EX):
                self._lock = file
                _locks.add(file)
                return
            time.sleep(0.02)
        file.close()
        raise RuntimeError(f"Another driver is running in {self.path}. Wait for it, or choose another run_dir.")

    def unlock(self) -> None:
        if self._lock is not None:
            _locks.discard(self._lock)
            self._lock.close()

    def is_locked(self) -> bool:
        if not (self.path / "lock").exists():
            return False
        with (self.path / "lock").open("rb") as file:
            return not _try_lock(file, fcntl.LOCK_SH)

    def read_problem(self) -> Problem | None:
        fields = self._read("run.json")
        if fields is None:
            return None
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise ValueError(
                f"{self.path / 'run.json'} is not in format {FORMAT}, which this release of dfo_dist reads. "
                "Upgrade, or choose another run_dir."
            )
        fields |= {name: np.array(fields[name], dtype=float) for name in ("x0", "lower", "upper")}
        return Problem(**{field.name: fields[field.name] for field in dataclasses.fields(Problem)})

    def write_problem(self, problem: Problem) -> None:
        self._write("run.json", {"format": FORMAT, **vars(problem)})

    def read_journal(self) -> journal.Contents:
        return journal.read(self.journal) if self.journal.exists() else journal.Contents()

    def set_aside(self, unread: int) -> None:
        """Save the end of the journal that could not be read. It may be more than one torn record."""
        path = self.path / f"unread-{secrets.token_hex(3)}.bin"
        with self.journal.open("rb") as source, path.open("xb") as copy:
            source.seek(-unread, os.SEEK_END)
            shutil.copyfileobj(source, copy)
        log.warning("The journal's last %d bytes are torn or damaged. They were moved to %s.", unread, path)

    def read_result(self) -> dict[str, Any] | None:
        return self._read("result.json")

    def write_result(self, fields: dict[str, Any] | None) -> None:
        self._write("result.json", fields)

    def keep(self, name: str, files: dict[str, bytes]) -> None:
        """Write an evaluation's files. Only a folder that was written here before is replaced."""
        target, sign = self.path / name, ".dfo-dist"
        if (target / sign).exists():
            shutil.rmtree(target)
        elif target.exists():
            return
        for relative, data in {sign: b"", **files}.items():
            (target / relative).parent.mkdir(parents=True, exist_ok=True)
            (target / relative).write_bytes(data)

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise ValueError(f"{self.path / name} is damaged: {error}") from None

    def _write(self, name: str, fields: Any) -> None:
        with journal.replacing(self.path / name) as draft, draft.open("w") as file:
            file.write(as_json(fields))
            file.flush()
            os.fsync(file.fileno())


def as_json(value: Any) -> str:
    return json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else repr(item))


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _close_locks() -> None:
    """A forked worker would otherwise keep the run locked after its driver had died."""
    while _locks:
        _locks.pop().close()


os.register_at_fork(after_in_child=_close_locks)

"""A run's folder: its lock, its description, its last result and the files kept from evaluations."""

import json
import os
import secrets
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

from dfo_dist.runtime import log
from dfo_dist.runtime.programs import KeptFile
from dfo_dist.runtime.record import journal
from dfo_dist.runtime.record.lock import Lock
from dfo_dist.runtime.record.problem import Problem

FORMAT = 1


class Folder:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        fresh = Path("dfo-runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")
        self.path = Path(fresh if path is None else path).expanduser().absolute()
        self.journal = self.path / "history.arrow"
        self._lock = Lock(self.path)

    def lock(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if not self._lock.acquire():
            self._lock.release()
            raise RuntimeError(f"Another driver is running in {self.path}. Wait for it, or choose another run_dir.")

    def unlock(self) -> None:
        self._lock.release()

    def is_locked(self) -> bool:
        return self._lock.is_held()

    def read_problem(self) -> Problem | None:
        fields = self._read("run.json")
        if fields is None:
            return None
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise ValueError(
                f"{self.path / 'run.json'} is not in format {FORMAT}, which this release of dfo_dist reads. "
                "Upgrade, or choose another run_dir."
            )
        return Problem.read(fields)

    def write_problem(self, problem: Problem) -> None:
        self._write("run.json", {"format": FORMAT, **problem.document()})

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

    def keep(self, name: str, files: dict[str, KeptFile]) -> None:
        """Write an evaluation's files. Only a folder that was written here before is replaced."""
        target, sign = self.path / name, ".dfo-dist"
        if (target / sign).exists():
            shutil.rmtree(target)
        elif target.exists():
            return
        for relative, file in {sign: KeptFile(b"", 0o644), **files}.items():
            (target / relative).parent.mkdir(parents=True, exist_ok=True)
            with open(target / relative, "wb", opener=partial(os.open, mode=file.mode)) as copy:
                copy.write(file.content)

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

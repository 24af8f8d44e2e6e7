"""A run's folder: its lock, its description, its last result and the files kept from evaluations."""

import contextlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from dfo_dist.methods.result import Result
from dfo_dist.methods.status import Status
from dfo_dist.runtime import log
from dfo_dist.runtime.programs import KeptFile
from dfo_dist.runtime.record import journal
from dfo_dist.runtime.record.accounts import Accounts
from dfo_dist.runtime.record.format1 import Format1
from dfo_dist.runtime.record.history import History, schema
from dfo_dist.runtime.record.journal import FORMAT
from dfo_dist.runtime.record.lock import Lock
from dfo_dist.runtime.record.problem import Problem, as_json

SIGN = ".dfo-dist"  # the file that marks a folder as one that was kept here
UNSAVED = ("history", "training", "timing", "problem", "run_dir", "alive", "jac")  # these are kept elsewhere


@dataclass(frozen=True)
class Run:
    """What a folder holds, as the present format would have it."""

    history: History
    accounts: Accounts
    result: Result | None  # that the last driver ended with, if nothing was recorded after it
    unread: list[range]  # of the journal's bytes
    loss: str  # in words, if there is any
    migrated: bool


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

    def read(self) -> Run | None:
        if (document := self._read("run.json")) is None:
            return None
        if not isinstance(document, dict) or document.get("format") not in range(1, FORMAT + 1):
            raise ValueError(
                f"{self.path / 'run.json'} is in no format that this release of dfo_dist reads (1 to {FORMAT}). "
                "Upgrade, or choose another run_dir."
            )
        old, saved = Format1(document) if document["format"] == 1 else None, self._read("result.json")
        problem = old.problem if old else Problem.read(document)
        schemas = [*([old.schema] if old else []), schema(problem.x0.size, bool(problem.series))]
        contents = journal.read(self.journal, schemas) if self.journal.exists() else journal.Contents()
        history = History(
            problem, [*map(old.batch, contents.batches)] if old and contents.format == 1 else contents.batches
        )
        missing, unread = saved["rows"] - history.rows if saved else 0, sum(map(len, contents.unread))
        losses = [f"{unread} bytes are torn or damaged"] * bool(unread) + [f"{missing} evaluations are missing"] * (
            missing > 0
        )
        result = None if not saved or missing else self._revived(old.result(saved) if old else saved, bool(old))
        return Run(history, contents.accounts, result, contents.unread, " and ".join(losses), bool(old))

    def write_problem(self, problem: Problem) -> None:
        with self._writing("run.json") as file:
            file.write(as_json({"format": FORMAT, **problem.document()}).encode())

    def write_result(self, result: Result | None, rows: int = 0) -> None:
        if result is not None and "jac" in result:
            with self._writing("jacobian.npy") as file:
                np.save(file, result.jac)
        saved = result and {"rows": rows} | {name: value for name, value in result.items() if name not in UNSAVED}
        with self._writing("result.json") as file:
            file.write(as_json(saved).encode())

    def set_aside(self, unread: list[range]) -> None:
        """Save the parts of the journal that could not be read."""
        path = self.path / f"unread-{secrets.token_hex(3)}.bin"
        with self.journal.open("rb") as source, path.open("xb") as copy:
            for part in unread:
                source.seek(part.start)
                copy.write(source.read(len(part)))
        log.warning("What could not be read was moved to %s.", path)

    def has_kept(self, name: str) -> bool:
        return (self.path / name / SIGN).exists()

    def discard(self, name: str) -> bool:
        """Remove a folder that was kept here, and say whether its name is now free."""
        if self.has_kept(name):
            shutil.rmtree(self.path / name)
        return not (self.path / name).exists()

    def keep(self, name: str, files: dict[str, KeptFile]) -> None:
        """Write an evaluation's files."""
        for relative, file in {SIGN: KeptFile(b"", 0o644), **files}.items() if self.discard(name) else ():
            (target := self.path / name / relative).parent.mkdir(parents=True, exist_ok=True)
            with open(target, "wb", opener=partial(os.open, mode=file.mode)) as copy:
                copy.write(file.content)

    def _revived(self, saved: dict[str, Any], old: bool) -> Result:
        def array(value: Any) -> Any:
            return np.array(value, dtype=float) if isinstance(value, list) else value

        result = Result({name: value for name, value in saved.items() if name != "rows"})
        result.update({name: array(saved[name]) for name in ("x", "fun", "covariance", "x_errors") if name in saved})
        result.update(status=Status(saved["status"]), minima=[(np.array(x), value) for x, value in saved["minima"]])
        for field in filter(saved.get, ("outputs", "output_errors", "margins", "multipliers")):
            result[field] = {name: array(value) for name, value in saved[field].items()}
        if "cost" in saved and not old:
            with contextlib.suppress(FileNotFoundError):
                result.jac = np.load(self.path / "jacobian.npy")
        return result

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self.path / name).read_bytes())
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise ValueError(f"{self.path / name} is damaged: {error}") from None

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[IO[bytes]]:
        with journal.replacing(self.path / name) as draft, draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

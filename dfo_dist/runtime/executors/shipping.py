"""Getting the objective, and the user's modules that it needs, to other processes and other machines."""

import contextlib
import importlib
import io
import os
import pickle
import site
import sys
import sysconfig
import traceback
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from dfo_dist.runtime.executors.worker import Objective
from dfo_dist.runtime.programs.watchdog import own_guard

SOURCE_BYTES = 16 << 20  # of the user's .py files
_HOMES = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]

_opened: dict[str, Objective] = {}  # in a worker: the objective of the run that it served last
_checksums: dict[str, int] = {}  # and the sources that it has been sent


class Unloadable(RuntimeError):
    """The objective reached a worker but cannot be rebuilt there. That is no fault of any point."""


class Parcel:
    """An objective that pickles itself once, and is unpickled once in each process that it reaches.

    The user's one-file modules travel by value where they can, like `__main__`, so workers see their globals as the
    driver does. Packages travel by name, and their sources go along for nodes that cannot see the driver's disk.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective: Objective | None = objective
        self._key = uuid.uuid4().hex
        self._pickles: list[bytes] = []
        self._sources = b""
        self._paths = [os.path.abspath(path) for path in sys.path if not _is_installed(Path(path))]

    def __getstate__(self) -> dict[str, Any]:
        self.pack()
        sources, *pickles = (np.frombuffer(data, np.uint8) for data in (self._sources, *self._pickles))
        return {**vars(self), "_objective": None, "_sources": sources, "_pickles": pickles}  # Ray copies no arrays

    def pack(self) -> None:
        if self._pickles:
            return
        with contextlib.suppress(Exception):
            self._pickles.append(_dumps(self._objective, [m for m in _user_modules() if not hasattr(m, "__path__")]))
        try:
            by_name = _dumps(self._objective, [])
        except Exception as error:
            if self._pickles:
                return
            raise TypeError(
                f"The objective or its args cannot be sent to the workers: {error}. "
                "Create that object inside the objective, or use executor='inline' or a thread pool."
            ) from error
        if by_name not in self._pickles:
            self._pickles.append(by_name)

    def add_sources(self) -> None:
        self._sources = _zip_sources(list(_user_modules()))

    def open(self) -> Objective:
        if self._objective is not None:
            return self._objective
        if self._key not in _opened:
            _opened.clear()
            _opened[self._key] = self._load()
        return _opened[self._key]

    def _load(self) -> Objective:
        paths = [path for path in self._paths if os.path.exists(path)]
        if len(self._sources):
            paths.append(os.path.join(own_guard().scratch, self._key))
            archive = zipfile.ZipFile(io.BytesIO(self._sources))
            archive.extractall(paths[-1])
            _forget_edited(archive)
        sys.path[:] = dict.fromkeys([*paths, *sys.path])
        for data in self._pickles:
            try:
                return pickle.loads(data)
            except Exception:
                cause = traceback.format_exc()
        raise Unloadable(
            f"The objective cannot be loaded on a worker. Is all that it imports installed there?\n{cause}"
        )


def _forget_edited(archive: zipfile.ZipFile) -> None:
    """A worker outlives a run, and must not answer the next with code that has been edited since."""
    checksums = {info.filename: info.CRC for info in archive.infolist()}
    edited = {Path(Path(name).parts[0]).stem for name, crc in checksums.items() if _checksums.get(name, crc) != crc}
    _checksums.update(checksums)
    for name in list(sys.modules):
        if name.partition(".")[0] in edited:
            del sys.modules[name]
    importlib.invalidate_caches()


def _is_installed(path: Path) -> bool:
    return any(map(path.is_relative_to, _HOMES)) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _user_modules() -> Iterator[ModuleType]:
    """The loaded top-level modules that belong neither to Python nor to an installed distribution."""
    for name, module in list(sys.modules.items()):
        if "." not in name and name not in sys.stdlib_module_names and name != "dfo_dist":
            locations = _locations(module)
            if locations and module.__name__ == name and not any(map(_is_installed, locations)):
                yield module


def _locations(module: Any) -> list[Path]:
    attributes = getattr(module, "__dict__", {})  # getattr would wake a lazy module
    file = attributes.get("__file__") or ""
    return [Path(path).absolute() for path in attributes.get("__path__") or [file] * file.endswith(".py")]


def _dumps(objective: Objective | None, by_value: list[ModuleType]) -> bytes:
    from ray import cloudpickle  # Ray's copy keeps file names for tracebacks; a run on threads never needs it

    with contextlib.ExitStack() as undo:
        for module in by_value:
            if module.__name__ not in cloudpickle.cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(objective)


def _zip_sources(modules: list[ModuleType]) -> bytes:
    """The modules' .py files, then those beside them, which the objective may import only when it is called."""
    loaded = [path for module in modules for path in _locations(module)]
    folders = dict.fromkeys([path.parent for path in loaded if path.is_file()] or [Path.cwd()])
    beside = [path for folder in folders for path in folder.glob("*.py")]
    beside += [path.parent for folder in folders for path in folder.glob("*/__init__.py")]
    files: dict[Path, Path] = {}
    for top in dict.fromkeys(loaded + beside):
        for path in top.rglob("*.py") if top.is_dir() else [top]:
            files.setdefault(path.relative_to(top.parent), path)
    buffer, room = io.BytesIO(), SOURCE_BYTES
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for name, path in files.items():
            if os.access(path, os.R_OK) and (room := room - path.stat().st_size) >= 0:
                archive.write(path, name)
    return buffer.getvalue()

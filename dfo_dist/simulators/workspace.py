"""The files that each evaluation's directory starts with. They travel with the objective, to any node."""

import glob
import os
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path, PurePosixPath

from dfo_dist.runtime.programs import effective_mode
from dfo_dist.simulators.errors import ProblemError, suggestion, under

MAX_FILES = 5000
MAX_BYTES = 256 << 20  # every worker holds a copy in memory
KEPT_SIGN = ".dfo-dist"  # the file that marks a kept evaluation's directory
_NEVER_INPUT = ("dfo-runs", "__pycache__", "node_modules")


@dataclass(frozen=True)
class File:
    """A file's content and permissions. A directory has no content."""

    content: bytes | None
    mode: int = 0o644


@dataclass(frozen=True)
class Link:
    """An input that is only read. `files` stand in on a node that lacks `original`, if they are few enough to carry."""

    original: Path
    size: int
    files: dict[str, File] | None = None


@dataclass(frozen=True)
class Workspace:
    files: dict[str, File]
    links: dict[str, Link]

    @classmethod
    def gather(
        cls,
        folder: Path,
        files: Sequence[str] | None,
        links: Sequence[str],
        made: Collection[str],
        at_top: bool = False,
    ) -> "Workspace":
        """Read the inputs once, so that later edits cannot change a run. Files that a run has to make are left out.

        With `at_top`, what is listed also appears under its last name alone, which is where Dakota puts it.
        """
        with under("links"):
            linked = {name: Link(path, path.stat().st_size) for name, path in _listed(folder, links, at_top)}
        for name in linked:
            for clash in (path for path in made if PurePosixPath(path).is_relative_to(name)):
                raise ProblemError(f"{clash} is written by every evaluation, so {name} cannot be a link", "links")
        with under("files"):
            roots = [("", folder)] if files is None else _listed(folder, files, at_top)
            copied = _read([entry for root in roots for entry in _few(*root, {*made, *linked}, files is None)])
            if copied is None:
                raise ProblemError(
                    f"{'the folder holds' if files is None else 'these are'} more than {MAX_FILES} files or "
                    f"{MAX_BYTES >> 20} MiB, too much to copy for every evaluation. List what the simulator needs in "
                    "`files`, and large inputs that it only reads in `links`."
                )
        room = MAX_BYTES - sum(len(file.content or b"") for file in copied.values())
        for name, link in linked.items():
            with under("links"):
                carried = _read(_few(name, link.original, (), False), room)
            linked[name] = replace(link, files=carried)
            room -= sum(len(file.content or b"") for file in (carried or {}).values())
        return cls(copied, linked)

    def __str__(self) -> str:
        sizes = [len(file.content) for file in self.files.values() if file.content is not None]
        links = f" and {len(self.links)} linked" if self.links else ""
        return f"{len(sizes)} copied ({sum(sizes) / 1e6:.2f} MB){links}"

    @property
    def carried(self) -> dict[str, File]:
        """Every file that may be copied into an evaluation's directory."""
        return self.files | {name: file for link in self.links.values() for name, file in (link.files or {}).items()}

    def lay_out(self, directory: Path, filled: dict[str, File]) -> None:
        _write(directory, self.files | filled)
        for name, link in self.links.items():
            if link.original.is_dir() or (link.original.exists() and link.original.stat().st_size == link.size):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (directory / name).symlink_to(link.original)
            elif link.files is not None:
                _write(directory, link.files)
            else:
                raise FileNotFoundError(f"{link.original} is missing on this node, and is too large to be sent there")


def _write(directory: Path, files: dict[str, File]) -> None:
    for name, file in files.items():
        path = directory / name
        (path if file.content is None else path.parent).mkdir(parents=True, exist_ok=True)
        if file.content is not None:
            path.write_bytes(file.content)
            path.chmod(file.mode)


def inside(name: str) -> str:
    """`name` in its plain form, if it stays within an evaluation's directory."""
    path = PurePosixPath(os.path.normpath(name))
    if path.is_absolute() or not path.parts or path.parts[0] == "..":
        raise ProblemError(f"{name!r} must be a path within the evaluation's own directory, such as 'out/result.txt'")
    return str(path)


def existing(folder: Path, name: str) -> Path:
    path = folder / name
    if not path.exists():
        nearby = os.listdir(path.parent) if path.parent.is_dir() else []
        raise ProblemError(f"{path} does not exist. {suggestion(path.name, sorted(nearby), 'files there')}")
    return path


def _listed(folder: Path, patterns: Sequence[str], at_top: bool) -> Iterable[tuple[str, Path]]:
    """Each match with its name in the evaluation's directory. What lies outside the folder keeps only its last name."""
    listed = {}
    for pattern in patterns:
        matches = [] if (folder / pattern).exists() else sorted(glob.glob(pattern, root_dir=folder))
        for match in matches or [pattern]:
            path = Path(os.path.normpath(existing(folder, match)))
            listed[str(path.relative_to(folder)) if path.is_relative_to(folder) else path.name] = path
    return ({path.name: path for path in listed.values() if at_top and path != folder} | listed).items()


def _few(name: str, path: Path, skipped: Collection[str], whole_folder: bool) -> list[tuple[str, Path]]:
    return list(islice(_walk(os.path.normpath(name), path, skipped, whole_folder), MAX_FILES + 1))


def _walk(name: str, path: Path, skipped: Collection[str], whole_folder: bool) -> Iterator[tuple[str, Path]]:
    if name in skipped:
        return
    if path.is_file() or path.is_dir():
        yield name, path
    for child in sorted(path.iterdir()) if path.is_dir() else ():
        if not (child.is_dir() and _is_clutter(child, whole_folder)):
            yield from _walk(os.path.normpath(f"{name}/{child.name}"), child, skipped, whole_folder)


def _is_clutter(directory: Path, whole_folder: bool) -> bool:
    """Earlier runs and links that loop are never inputs. Hidden folders and virtual environments are only if named."""
    if directory.name in _NEVER_INPUT or any((directory / sign).exists() for sign in ("history.arrow", KEPT_SIGN)):
        return True
    if directory.is_symlink() and directory.parent.resolve().is_relative_to(directory.resolve()):
        return True
    return whole_folder and (directory.name.startswith(".") or (directory / "pyvenv.cfg").exists())


def _read(entries: Sequence[tuple[str, Path]], room: int = MAX_BYTES) -> dict[str, File] | None:
    """The files, or None if they are past the limits."""
    facts = [path.stat() for _, path in entries]
    if len(entries) > MAX_FILES or sum(fact.st_size for fact in facts if stat.S_ISREG(fact.st_mode)) > room:
        return None
    return {
        name: File(path.read_bytes() if stat.S_ISREG(fact.st_mode) else None, effective_mode(path))
        for (name, path), fact in zip(entries, facts, strict=True)
    }

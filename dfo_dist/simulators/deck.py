"""Everything that carries parameters to a program: its input files, its command line and its environment."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from dfo_dist.runtime.programs import effective_mode
from dfo_dist.simulators import fixed_width
from dfo_dist.simulators.errors import ProblemError, under
from dfo_dist.simulators.fixed_width import Style
from dfo_dist.simulators.templates import Field, Template, Values
from dfo_dist.simulators.workspace import MAX_BYTES, File, Workspace, existing, inside


@dataclass(frozen=True)
class Deck:
    command: list[Template]
    files: dict[str, tuple[Template, int]]  # by the name that is written, with its permissions
    variables: dict[str, Template]
    sources: list[str]
    markers: tuple[str, str]

    @classmethod
    def read(
        cls,
        folder: Path,
        command: Sequence[str],
        templates: Mapping[str, str],
        env: Mapping[str, str],
        names: Sequence[str],
        markers: Sequence[str],
    ) -> "Deck":
        if isinstance(markers, str) or len(markers) != 2 or not all(markers):
            raise ProblemError('give an opening and a closing marker, such as ["<%", "%>"]', "markers")
        if not command or not command[0]:
            raise ProblemError("name the program to run", "command")
        pair, known = (markers[0], markers[1]), dict.fromkeys(names)

        def parse(text: bytes, source: str) -> Template:
            if fixed_width.is_fixed_width(text):
                return fixed_width.parse(text, source, fixed_width.by_lower_case(known))
            return Template.parse(text, source, known, pair)

        with under("templates"):
            files = read_templates(folder, templates.items(), parse, Style())
        with under("command"):
            line = [Template.parse(os.fsencode(word), None, known, pair) for word in command]
        with under("env"):
            variables = {name: Template.parse(os.fsencode(text), None, known, pair) for name, text in env.items()}
        return cls(line, files, variables, list(templates), pair)

    @property
    def fields(self) -> list[Field]:
        templates = (*self.command, *(template for template, _ in self.files.values()), *self.variables.values())
        return [field for template in templates for field in template.fields]

    @property
    def formats(self) -> dict[str, list[str]]:
        """For each parameter that is written with a format, its different formats."""
        formats: dict[str, list[str]] = {}
        for field in self.fields:
            if field.spec and field.spec not in formats.setdefault(field.name, []):
                formats[field.name].append(field.spec)
        return formats

    @property
    def widths(self) -> dict[str, int]:
        """For each parameter in a PEST template, the columns of its narrowest field."""
        return fixed_width.narrowest(self.fields)

    def require_output(self, name: str) -> str:
        if inside(name) in self.files:
            raise ProblemError("a template writes this file, so its input could be taken for a result")
        return inside(name)

    def require_every(self, names: Sequence[str]) -> None:
        used = {field.name for field in self.fields}
        for name in (name for name in names if name not in used):
            places = " or ".join([*self.sources, "the command"])
            reason = f"{name.join(self.markers)} appears nowhere in {places}, so the program would never see it"
            if any(b"\0" in part for t, _ in self.files.values() for part in t.parts if isinstance(part, bytes)):
                reason += ". A template holds zero bytes: save it as UTF-8 text"
            raise ProblemError(reason, "parameters", name)

    def require_input(self, name: str, workspace: Workspace) -> str:
        if not self._provides(inside(name), workspace):
            raise ProblemError(f"{name} is neither written by a template nor among the supporting files")
        return inside(name)

    def locate(self, folder: Path, workspace: Workspace) -> "Deck":
        """The command is written for the problem's folder, and has to work in an evaluation's directory."""
        command = list(self.command)
        for i, template in enumerate(command):
            word = "" if template.fields else os.fsdecode(template.fill({}))
            with under("command"):
                located = self._program(word, folder, workspace) if word and i == 0 else _argument(word, folder)
            if located != word:
                command[i] = Template((os.fsencode(located),))
        return replace(self, command=command)

    def fill(self, values: Values) -> dict[str, File]:
        return {name: File(template.fill(values), mode) for name, (template, mode) in self.files.items()}

    def command_line(self, values: Values) -> list[str]:
        return [os.fsdecode(word.fill(values)) for word in self.command]

    def environment(self, values: Values) -> dict[str, str]:
        return {name: os.fsdecode(text.fill(values)) for name, text in self.variables.items()}

    def _provides(self, name: str, workspace: Workspace) -> bool:
        linked = any(PurePosixPath(name).is_relative_to(link) for link in workspace.links)
        return name in self.files or linked or (name in workspace.files and workspace.files[name].content is not None)

    def _program(self, word: str, folder: Path, workspace: Workspace) -> str:
        name = os.path.normpath(word)
        mode = self.files[name][1] if name in self.files else None
        if mode is None and (folder / word).is_file():
            mode = (folder / word).stat().st_mode
        if mode is None and (carried := workspace.carried.get(name)) and carried.content is not None:
            mode = carried.mode
        if os.path.isabs(word) or ("/" not in word and not (mode and mode & stat.S_IXUSR)):
            return word  # for each node to find
        if mode is None:
            mode = existing(folder, word).stat().st_mode
        if not mode & stat.S_IXUSR:
            raise ProblemError(f"{word} is not executable. Use chmod +x, or put its interpreter first in the command.")
        return f"./{name}" if self._provides(name, workspace) else os.path.abspath(folder / word)


def read_templates(
    folder: Path, pairs: Iterable[tuple[str, str]], parse: Callable[[bytes, str], Template], style: Style
) -> dict[str, tuple[Template, int]]:
    """From pairs of a template and the file that it becomes."""
    files = {}
    for source, target in pairs:
        with under(source):
            path = existing(folder, source)
            if inside(target) in files:
                raise ProblemError(f"two templates write {target}")
            if path.stat().st_size > MAX_BYTES:
                raise ProblemError(f"a template may hold at most {MAX_BYTES >> 20} MiB")
            files[inside(target)] = parse(path.read_bytes(), source), effective_mode(path)
    widths = fixed_width.narrowest(field for template, _ in files.values() for field in template.fields)
    return {name: (fixed_width.settled(template, widths, style), mode) for name, (template, mode) in files.items()}


def _argument(word: str, folder: Path) -> str:
    return os.path.abspath(folder / word) if word.startswith("../") and os.path.exists(folder / word) else word

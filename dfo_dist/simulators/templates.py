"""Text with placeholders for parameters. It is handled as bytes, so all else reaches the simulator untouched."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from dfo_dist.simulators.errors import ProblemError, ReadError, suggestion

Values = Mapping[str, Any]  # numbers, and the text of constants

MAX_WIDTH = 1000
_FORMAT = re.compile(r"[<>^]?[-+ ]?#?0?(?P<width>\d*)(?:\.(?P<precision>\d+))?[eEfFgG]?")
_NAME = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class Field:
    """One placeholder. A `width` of zero is no limit."""

    name: str
    spec: str
    width: int
    place: str

    def fill(self, value: float | str) -> bytes:
        if isinstance(value, str) and self.spec:
            raise ReadError(f"{self.place}{self.name} is text, so it takes no number format")
        text = format(value, self.spec)
        if 0 < self.width < len(text):
            raise ReadError(f"{self.place}{self.name} = {text} does not fit in {self.width} columns")
        return text.encode()


@dataclass(frozen=True)
class Template:
    parts: tuple[bytes | Field, ...]

    @classmethod
    def parse(cls, text: bytes, source: str | None, names: Collection[str], markers: tuple[str, str]) -> "Template":
        """Markers around anything but a name, with or without a format, are the file's own and are left alone."""
        opening, closing = (re.escape(marker.encode()) for marker in markers)
        first = re.escape(markers[0].encode()[:1])
        placeholder = re.compile(b"%s([^\r\n%s]{1,200}?)%s" % (opening, first, closing))
        parts: list[bytes | Field] = []
        done, line, counted = 0, 1, 0
        for match in placeholder.finditer(text):
            line, counted = line + text.count(b"\n", counted, match.start()), match.start()
            if field := _field(os.fsdecode(match[1]), f"{source}, line {line}: " if source else "", names):
                parts += [text[done : match.start()], field]
                done = match.end()
        return cls((*parts, text[done:]))

    @property
    def fields(self) -> list[Field]:
        return [part for part in self.parts if isinstance(part, Field)]

    def fill(self, values: Values) -> bytes:
        return b"".join(part.fill(values[part.name]) if isinstance(part, Field) else part for part in self.parts)


def _field(inside: str, place: str, names: Collection[str]) -> Field | None:
    name, _, spec = (inside, "", "") if inside.strip() in names else inside.partition(":")
    name, spec = name.strip(), spec.strip()
    form = _FORMAT.fullmatch(spec)
    if name not in names:
        alike = re.sub(r"\W", lambda mark: "_" if any(mark[0] in other for other in names) else mark[0], name)
        if form and _NAME.fullmatch(alike):  # a name may hold any punctuation that the parameters' names do
            raise ProblemError(
                f"{place}{name!r} is not a parameter. {suggestion(name, names, 'parameters')} "
                'If this text is the file\'s own, choose other markers, such as markers = ["<%", "%>"].'
            )
        return None
    if form is None or max(int(form["width"] or 0), int(form["precision"] or 0)) > MAX_WIDTH:
        raise ProblemError(f"{place}{spec!r} is not a number format such as 12.5e, 8.3f or .6g")
    width, precision = int(form["width"] or 0), int(form["precision"] or 0)
    return Field(name, spec, width if width > precision else 0, place)  # C's habitual 1.6e asks for no width

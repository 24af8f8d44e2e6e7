"""PEST's instruction files, which say where the numbers stand in a program's output.

Each is compiled once, to a regular expression for each number. Columns count bytes, as in PEST.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.simulators.errors import ProblemError, ReadError, shorten
from dfo_dist.simulators.numbers import read_number

DUMMY = "dum"
_HEADER = re.compile(r"(?i)\s*[pj]if[ \t]+([^\sa-z0-9!\[\]():&])\s*")
_ITEM = re.compile(
    r"(?i)l(?P<lines>0*[1-9]\d*)|t(?P<tab>\d+)|(?P<blank>w)|!(?P<free>[^!]+)!"
    r"|(?:\[(?P<fixed>[^\]]+)\]|\((?P<semi>[^)]+)\))(?P<first>0*[1-9]\d*):(?P<last>\d+)"
)


class _Step(NamedTuple):
    """A move along a line. If its pattern has a group, that is a number."""

    patterns: tuple[re.Pattern[str], re.Pattern[str]]  # for a line with blanks between its words, and for any other
    column: int | None  # where it starts, if not at the cursor
    last: int | None  # the last column of a fixed or semi-fixed number
    separators: str | None  # that bound a semi-fixed number
    kept: bool
    text: str


class _Line(NamedTuple):
    """Go down by a count or to the next line with the markers, and then along that line."""

    down: int
    markers: tuple[str, ...]
    steps: tuple[_Step, ...]
    number: int  # in the instruction file


@dataclass(frozen=True)
class Instructions:
    source: str
    target: str  # the output file
    names: list[str]  # in lower case, in the order in which they are read
    lines: list[_Line]

    @classmethod
    def read(cls, path: Path, source: str, target: str, delimiters: str = "") -> "Instructions":
        """`delimiters` separate numbers, besides blanks and commas."""
        header, *rows = _split(path.read_bytes()) or [""]
        if (match := _HEADER.fullmatch(header)) is None:
            raise ProblemError(f"{source}, line 1: instructions begin with pif and a marker's delimiter, as in 'pif ~'")
        compiler = _Compiler(match[1], delimiters)
        lines = []
        for number, items in _grouped(rows, match[1], source):
            try:
                lines.append(compiler.line(items, number))
            except ReadError as error:
                raise ProblemError(f"{source}, line {number}: {error}") from None
        return cls(source, target, list(compiler.names), lines)

    def apply(self, path: Path) -> tuple[Array, bool]:
        """The numbers, and whether the last of them ends a file that does not end its last line."""
        content = path.read_bytes()
        rows, row, cursor = _split(content), -1, 0
        words: list[str] = []
        places: list[int] = []
        for line in self.lines:
            row, cursor = self._find(line, rows, row) if line.markers else (row + line.down, 0)
            if row >= len(rows):
                raise ReadError(f"{self.target} has only {len(rows)} lines, too few for {self._place(line)}")
            text = rows[row]
            unspaced = " " not in text.strip() and "\t" not in text
            for patterns, column, last, separators, kept, item in line.steps:
                if column is not None:
                    cursor = column if separators is None else _start_of_word(text, column, separators)
                if last is None or separators is not None:
                    match = patterns[unspaced].match(text, cursor)
                else:
                    match = patterns[unspaced].match(text, cursor, last)
                if match is None or (last is not None and match.start(1) >= last):
                    raise ReadError(
                        f"{self.target}, line {row + 1}: {item!r} ({self._place(line)}) finds nothing "
                        f"from column {cursor + 1} on in {shorten(_readable(text), 200)!r}"
                    )
                cursor = match.end()
                if kept:
                    words.append(match[1])
                    places.append(row)
        open_ended = row == len(rows) - 1 and not content[-1:].isspace() and bool(rows) and cursor == len(rows[row])
        return self._numbers(words, places), open_ended

    def _find(self, line: _Line, rows: list[str], above: int) -> tuple[int, int]:
        """The next row that has all the markers in order, and the column after them."""
        first = line.markers[0]
        for row in range(above + 1, len(rows)):
            if first in rows[row] and (match := _in_order(line.markers).match(rows[row])):
                return row, match.end()
        markers = " and ".join(repr(_readable(marker)) for marker in line.markers)
        raise ReadError(f"{self.target} has no line with {markers} after line {above + 1} ({self._place(line)})")

    def _numbers(self, words: list[str], rows: list[int]) -> Array:
        with suppress(ValueError):
            values = np.array([*map(float, words)])
            if np.isfinite(values).all() and "_" not in "".join(words):
                return values
        places = (f"{self.target}, line {row + 1}, {name}" for row, name in zip(rows, self.names, strict=True))
        return np.array([*map(read_number, words, places)])

    def _place(self, line: _Line) -> str:
        return f"{self.source}, line {line.number}"


class _Compiler:
    def __init__(self, delimiter: str, delimiters: str) -> None:
        self.names: dict[str, None] = {}
        self._delimiter, self._blanks, self._separators = delimiter, f" \t{delimiters}", f" \t,{delimiters}"

    def line(self, items: list[str], number: int) -> _Line:
        lead = next((i for i, item in enumerate(items) if item[0] != self._delimiter), len(items))
        if lead:
            return _Line(0, tuple(item[1:-1] for item in items[:lead]), tuple(self._steps(items[lead:])), number)
        if not (count := _understood(items[0])["lines"]):
            raise ReadError(f"a line begins with a marker or a line advance such as l1, not with {items[0]!r}")
        return _Line(int(count), (), tuple(self._steps(items[1:])), number)

    def _steps(self, items: list[str]) -> Iterator[_Step]:
        """Markers, whitespace and dummies are joined to the number that they lead to."""
        moves: list[str] = []
        column = None
        for i, item in enumerate(items):
            kind = None if item[0] == self._delimiter else _understood(item)
            if kind is not None and (kind["tab"] or kind["first"]):
                yield from [self._step(moves, column, False)] if moves else ()
                moves, column = [], int(kind["tab"]) if kind["tab"] else None
                yield from [self._between_columns(kind)] if kind["first"] else ()
                continue
            moves.append(item)
            if kind is not None and kind["free"] and self._named(kind["free"]):
                yield self._step(moves, column, True, items[i + 1] if i + 1 < len(items) else "")
                moves, column = [], None
        yield from [self._step(moves, column, False)] if moves else ()

    def _step(self, items: list[str], column: int | None, kept: bool, following: str = "") -> _Step:
        pairs = list(zip(items, [*items[1:], following], strict=True))
        head, tail = pairs[: len(pairs) - kept], f"[{re.escape(self._separators)}]*+({self._word(following)})" * kept
        spaced, unspaced = (
            _compiled("".join(self._move(*pair, blanks) for pair in head) + tail)
            for blanks in (self._blanks, self._separators)
        )
        return _Step((spaced, unspaced), column, None, None, kept, _readable(" ".join(items)))

    def _move(self, item: str, following: str, blanks: str) -> str:
        if item[0] == self._delimiter:
            return _beyond(item[1:-1])
        if item[0] == "!":
            return f"[{re.escape(self._separators)}]*+{self._word(following)}"
        return f"[^{re.escape(blanks)}]*+[{re.escape(blanks)}]++(?=.)"

    def _word(self, following: str) -> str:
        """It also ends where a marker that follows begins, unless that could be part of the number."""
        letter, marker = f"[^{re.escape(self._separators)}]", following[1:-1] * following.startswith(self._delimiter)
        if not marker or marker[0] in self._separators or marker[0].isdigit():
            return f"{letter}++"
        return f"{letter}(?:[eEdD][-+]?\\d|(?!{re.escape(marker)}){letter})*+"

    def _between_columns(self, kind: re.Match[str]) -> _Step:
        first, last, semi = int(kind["first"]), int(kind["last"]), bool(kind["semi"])
        if last < first:
            raise ReadError(f"the columns of {kind[0]!r} must be in ascending order")
        kept = self._named(kind["fixed"] or kind["semi"])
        pattern = _compiled(f"[{re.escape(self._separators)}]*+({self._word('')})" if semi else "(.+)")
        return _Step((pattern, pattern), first - 1, last, self._separators if semi else None, kept, kind[0])

    def _named(self, name: str) -> bool:
        """Whether it is an observation's name, which is then noted."""
        if (name := _readable(name).lower()) in self.names:
            raise ReadError(f"the observation {name} is read twice")
        if name != DUMMY:
            self.names[name] = None
        return name != DUMMY


def _grouped(rows: list[str], delimiter: str, source: str) -> list[tuple[int, list[str]]]:
    """The items for each line of the output, under the number of their own first line."""
    mark, groups = re.escape(delimiter), list[tuple[int, list[str]]]()
    for number, row in enumerate(rows, start=2):
        if row.count(delimiter) % 2:
            raise ProblemError(f"{source}, line {number}: the delimiter {delimiter} has no partner")
        for i, item in enumerate(re.findall(f"{mark}[^{mark}]*{mark}|[^ \t{mark}]+", row)):
            if item == "&" and i == 0 and groups:
                continue
            if i == 0 or item[0] in "lL":
                groups.append((number, []))
            groups[-1][1].append(item)
    return groups


def _understood(item: str) -> re.Match[str]:
    if (match := _ITEM.fullmatch(item)) is None:
        raise ReadError(f"{shorten(_readable(item))!r} is none of l1, t20, w, !name!, [name]1:9, (name)1:9 or a marker")
    return match


def _start_of_word(text: str, column: int, separators: str) -> int:
    while 0 < column < len(text) and text[column] not in separators and text[column - 1] not in separators:
        column -= 1
    return column


def _beyond(marker: str) -> str:
    return f"(?>.*?{re.escape(marker)})"


@cache
def _in_order(markers: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("".join(map(_beyond, markers)))


_compiled = cache(re.compile)


def _split(content: bytes) -> list[str]:
    rows = content.removeprefix(BOM_UTF8).decode("latin-1").replace("\r\n", "\n").split("\n")
    return rows if rows[-1] else rows[:-1]


def _readable(text: str) -> str:
    return text.encode("latin-1").decode(errors="replace")


def places_of(files: list[Instructions]) -> dict[str, int]:
    """Where each observation stands among the numbers that all the files read, end to end."""
    places: dict[str, int] = {}
    for file in files:
        for name in file.names:
            if name in places:
                raise ProblemError(f"{file.source} reads the observation {name}, which another file reads too")
            places[name] = len(places)
    return places

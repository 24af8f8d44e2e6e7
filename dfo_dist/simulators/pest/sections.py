"""The layout of a control file: its sections, and their rows, which may stand in external tables."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dfo_dist.simulators.errors import ProblemError, shorten, suggestion
from dfo_dist.simulators.numbers import number_or_none
from dfo_dist.simulators.workspace import existing

_CONTENT = re.compile(r"""(?:"[^"]*"|'[^']*'|(?<=\S)#|[^#])*""")  # all that comes before a comment
_BARE_EXPONENT = re.compile(r"(?<=[\d.])(?=[-+]\d+$)")  # Fortran reads 1.0+1 as 10
_WORD = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")


class Line(NamedTuple):
    text: str
    place: str

    @property
    def words(self) -> list[str]:
        return ["".join(forms) for forms in _WORD.findall(self.text)]


@dataclass(frozen=True)
class Row:
    """Cells under the names of PEST's variables. One that is empty is left out."""

    cells: dict[str, str]
    place: str

    def error(self, reason: str) -> ProblemError:
        return ProblemError(f"{self.place}: {reason}")

    def text(self, variable: str) -> str:
        if variable not in self.cells:
            raise self.error(f"{variable.upper()} is missing")
        return self.cells[variable]

    def name(self, variable: str) -> str:
        return self.text(variable).lower()

    def path(self, variable: str) -> str:
        return self.text(variable).replace("\\", "/")

    def number(self, variable: str, default: float | None = None) -> float:
        if default is not None and variable not in self.cells:
            return default
        if (value := number_or_none(_BARE_EXPONENT.sub("e", self.text(variable)))) is None:
            raise self.error(f"{variable.upper()} must be a number, not {shorten(self.text(variable))!r}")
        return value


@dataclass(frozen=True)
class Section:
    lines: list[Line]
    form: str = ""  # or "external", or "keyword"

    def rows(self, folder: Path, variables: Sequence[str], aliases: Mapping[str, str] | None = None) -> list[Row]:
        if self.form == "external":
            return [row for line in self.lines for row in _table(folder, line, variables[0], aliases or {})]
        return [Row(dict(zip(variables, line.words, strict=False)), line.place) for line in self.lines]


def read_sections(path: Path) -> tuple[dict[str, Section], list[Line]]:
    """The sections by their titles, and the lines that begin with ++."""
    lines = _lines(path)
    if not lines or lines[0].words[0].lower() != "pcf":
        raise ProblemError(
            f"{lines[0].place if lines else path.name}: a control file is UTF-8 text that begins with pcf"
        )
    sections: dict[str, Section] = {}
    title = ""
    for line in (line for line in lines[1:] if not line.text.startswith("++")):
        if line.text.startswith("*"):
            words = line.text[1:].lower().replace("regulariz", "regularis").split()
            form = words.pop() if words[-1:] in (["external"], ["keyword"]) else ""
            if (title := " ".join(words)) in sections:
                raise ProblemError(f"{line.place}: the section '* {title}' comes twice")
            sections[title] = Section([], form)
        elif not sections:
            raise ProblemError(f"{line.place}: expected '* control data', not {shorten(line.text)!r}")
        elif line.text.startswith("&") and (earlier := sections[title].lines):
            earlier[-1] = Line(f"{earlier[-1].text} {line.text[1:]}", earlier[-1].place)
        else:
            sections[title].lines.append(line)
    return sections, [line for line in lines if line.text.startswith("++")]


def _lines(path: Path) -> list[Line]:
    """Without comments and empty lines."""
    texts = (_CONTENT.findall(text)[0] if "#" in text else text for text in _text(path))
    return [Line(text.strip(), f"{path.name}, line {i}") for i, text in enumerate(texts, start=1) if text.strip()]


def _text(path: Path) -> list[str]:
    return path.read_text("utf-8-sig", errors="replace").split("\n")


def _table(folder: Path, line: Line, key: str, aliases: Mapping[str, str]) -> Iterator[Row]:
    name, *words = line.words
    options = {word.lower(): value for word, value in zip(words[::2], words[1::2], strict=False)}
    texts = _text(existing(folder, name.replace("\\", "/")))
    usual = max(",;\t", key=next(filter(str.strip, texts), "").count)  # as spreadsheets save it
    separator, missing = options.get("sep", usual), options.get("missing_values", "").lower()
    if len(words) % 2 or len(separator) != 1:
        raise ProblemError(f"{line.place}: give a file and then pairs, as in 'heads.dat sep w missing_values nan'")
    try:
        cells = [*map(str.split, texts)] if separator in "wW" else [*csv.reader(texts, delimiter=separator)]
    except csv.Error as error:
        raise ProblemError(f"{name} is not a table: {error}") from None
    rows = [
        (f"{name}, line {i}", [*map(str.strip, row)]) for i, row in enumerate(cells, start=1) if "".join(row).strip()
    ]
    header = [aliases.get(title.lower(), title.lower()) for title in (rows[0][1] if rows else ())]
    if key not in header:
        advice = f"If no comma separates them, say what does in {line.place}, as in 'sep w'."
        raise ProblemError(
            f"{name} has no column {key}. {suggestion(key, header, 'columns') * (len(header) > 1) or advice}"
        )
    for title in (title for title in header if title and header.count(title) > 1):
        raise ProblemError(f"{rows[0][0]}: two columns give {title}")
    for place, row in rows[1:]:
        if any(row[len(header) :]) or (separator in "wW" and len(row) < len(header)):
            raise ProblemError(f"{place}: there are {len(row)} cells under {len(header)} titles")
        yield Row({t: cell for t, cell in zip(header, row, strict=False) if cell.lower() not in ("", missing)}, place)

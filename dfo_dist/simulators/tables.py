"""Tables of text, from a simulator or a spreadsheet: any title, then a header, then rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from dfo_dist.simulators.errors import ReadError, shorten, suggestion
from dfo_dist.simulators.numbers import number_or_none
from dfo_dist.simulators.rows import BLANK_SEPARATED, Row, in_columns, is_word, without_remarks

DELIMITERS = ("\t", ";", ",", "|", " ")  # a space stands for any run of blanks
HEADER_SEARCH = 1000  # lines, for the first row of a table without a header
MOST_CANDIDATES = 100  # lines that mention the wanted names
_RULE = "-=_+| "
_COMMENT = re.compile(r"#(?!\d|[A-Z/0]+[!?]?$)")  # a label such as #3 and a spreadsheet's #N/A are cells


class _Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]
    below: list[str]


@dataclass(frozen=True)
class Table:
    source: str
    delimiter: str
    header: list[str]
    rows: list[Row]

    @classmethod
    def parse(cls, text: str, source: str, wanted: Sequence[str], header: Sequence[str] = ()) -> "Table":
        """Find the header by the `wanted` names, whatever their case. `header` serves a file that has none."""
        if not text.strip() or "\0" in text[:4]:
            raise ReadError(f"{source} is " + ("not UTF-8 text. Save it as CSV in UTF-8." if text.strip() else "empty"))
        lines = text.split("\n")
        delimiter, line, names, _ = _bare(lines, source, header) if header else _find_header(lines, source, wanted)
        while names and not names[-1]:
            names.pop()
        below = [row for row in _rows(lines, line, delimiter, source) if not _COMMENT.match(row[1][0])]
        rows = without_remarks(below, names, source)
        if not rows:
            raise ReadError(f"{source} has no rows under its header")
        if delimiter == " ":
            rows = in_columns(rows, 0 if header else line, len(names), lines, source)
        for number, cells in rows:
            if any(cells[len(names) :]):
                hint = ". Decimal commas need quotes, or semicolons between cells." if delimiter == "," else ""
                raise ReadError(f"{source}, line {number}: {len(cells)} cells under a header of {len(names)}{hint}")
        return cls(source, delimiter, names, rows)

    def column(self, name: str) -> list[str]:
        places = [i for i, title in enumerate(self.header) if folded(title) == folded(name)]
        places = [i for i in places if self.header[i] == name] or places
        if not places:
            raise ReadError(f"{self.source} has no column {name!r}. {suggestion(name, self.header, 'columns')}")
        first, *others = ([cells[i] if i < len(cells) else "" for _, cells in self.rows] for i in places)
        if any(other != first for other in others):
            raise ReadError(f"{self.source} has {len(places)} different columns named {name!r}")
        return first

    def require_full_rows(self) -> None:
        for row, (_, cells) in enumerate(self.rows):
            if len(cells) < len(self.header):
                raise ReadError(f"{self.place(row)}: only {len(cells)} of the {len(self.header)} cells are there")

    def place(self, row: int) -> str:
        return f"{self.source}, line {self.rows[row][0]}"


def folded(text: str) -> str:
    return " ".join(text.lstrip("#").split()).casefold()


def _rows(lines: Sequence[str], skip: int, delimiter: str, source: str) -> Iterator[Row]:
    """The rows after the first `skip` lines that hold anything but blanks or a rule."""
    for number, cells in _split(islice(lines, skip, None), delimiter, skip, source):
        if "".join(cells := list(map(str.strip, cells))).strip(_RULE):
            yield number, cells


def _split(lines: Iterable[str], delimiter: str, skipped: int, source: str) -> Iterator[Row]:
    if delimiter == " ":  # line by line, since a log's stray quote must not swallow the rows after it
        for number, line in enumerate(lines, skipped + 1):
            yield number, [_unquoted(cell) for cell in BLANK_SEPARATED.findall(line)]
        return
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield skipped + reader.line_num, cells
    except csv.Error as error:
        raise ReadError(f"{source}, line {skipped + reader.line_num}: {error}. Is a quote left open?") from None


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _readings(lines: Sequence[str], starts: Sequence[int], source: str) -> Iterator[_Header]:
    """Each of these lines as a header, under each delimiter."""
    for start in starts:
        for delimiter in DELIMITERS:
            with suppress(ReadError):  # a title's stray quote
                rows = _rows(lines, start, delimiter, source)
                (line, cells), (_, below) = next(rows, (start, [""])), next(rows, (0, []))
                names = cells[1:] if delimiter == " " and cells[0] == "#" else cells
                yield _Header(delimiter, line, [name.lstrip("# ") for name in names], below)


def _find_header(lines: Sequence[str], source: str, wanted: Sequence[str]) -> _Header:
    """A title can hold the wanted words too, so prefer a row with numbers under it, and then the earliest."""
    needed = set(map(folded, wanted))
    words = [word for name in needed for word in name.split()[:1]]
    mentions = (i for i, line in enumerate(map(str.casefold, lines)) if all(word in line for word in words))
    starts = list(islice(mentions, MOST_CANDIDATES))

    def merit(header: _Header) -> tuple[int, bool]:
        under = [cell for name, cell in zip(header.names, header.below, strict=False) if folded(name) in needed]
        return sum(not is_word(cell) for cell in under), len(header.names) == len(header.below)

    found = [header for header in _readings(lines, starts, source) if needed.issubset(map(folded, header.names))]
    if found:
        return max(found, key=merit)
    others = [
        header.names
        for header in _readings(lines, range(min(len(lines), MOST_CANDIDATES)), source)
        if len(header.names) == len(header.below) and all(number_or_none(name) is None for name in header.names)
    ]
    closest = max(others, key=lambda names: (len(needed.intersection(map(folded, names))), len(names)), default=[])
    missing = next((name for name in wanted if folded(name) not in map(folded, closest)), wanted[0])
    hint = suggestion(missing, closest, "columns") if closest else "No row looks like a header."
    raise ReadError(f"{source} has no column {missing!r}. {hint}")


def _bare(lines: Sequence[str], source: str, header: Sequence[str]) -> _Header:
    for first in _readings(lines, range(min(len(lines), HEADER_SEARCH)), source):
        numbers = sum(number_or_none(cell) is not None for cell in first.names)
        if len(first.names) == len(header) and 2 * numbers >= len(header):
            return _Header(first.delimiter, first.line - 1, list(header), first.names)
    raise ReadError(f"{source} has no row of {len(header)} cells for the header {shorten(', '.join(header))}")

"""Tables of text, from a simulator or a spreadsheet: any title, then a header, then rows."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from dfo_dist.simulators.errors import ReadError, shorten, suggestion
from dfo_dist.simulators.numbers import number_or_none

DELIMITERS = ("\t", ";", ",", "|", " ")  # a space stands for any run of blanks
HEADER_SEARCH = 1000  # rows
_RULE = re.compile(r"[-=_+| ]*")

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class Table:
    source: str
    delimiter: str
    header: list[str]
    rows: list[Row]

    @classmethod
    def parse(cls, text: str, source: str, wanted: Sequence[str], header: Sequence[str] = ()) -> "Table":
        """Find the header by the `wanted` names, whatever their case. `header` serves a file that has none."""
        delimiter, line, names = _bare(text, source, header) if header else _find_header(text, source, wanted)
        while names and not names[-1]:
            names.pop()
        rows = [
            (number, cells)
            for number, cells in _rows(text, source, delimiter)
            if number > line and cells[: len(names)] != names and not cells[0].startswith("# ")
        ]
        if not rows:
            raise ReadError(f"{source} has no rows under its header")
        while len(rows[-1][1]) != len(names) and _is_word(rows[-1][1][0]) and not _is_word(rows[0][1][0]):
            rows.pop()  # a closing remark under rows that begin with numbers
        for number, cells in rows:
            if any(cells[len(names) :]):
                hint = ". Decimal commas need quotes, or semicolons between cells." if delimiter == "," else ""
                raise ReadError(f"{source}, line {number}: {len(cells)} cells under a header of {len(names)}{hint}")
        return cls(source, delimiter, names, rows)

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.header)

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


def _rows(text: str, source: str, delimiter: str) -> Iterator[Row]:
    """The rows that hold anything but blanks or a rule."""
    if delimiter == " ":
        text = text.replace("\t", " ")
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells if cell or delimiter != " "]
            if not _RULE.fullmatch("".join(cells)):
                yield reader.line_num, ["# " + cells[0][1:], *cells[1:]] if _is_comment(cells[0]) else cells
    except csv.Error as error:
        raise ReadError(f"{source}, line {reader.line_num}: {error}. Is a quote left open?") from None


def _is_word(cell: str) -> bool:
    return re.search(r"[^\W\d_]{2}", re.sub("(?i)nan|inf(inity)?", "", cell)) is not None


def _is_comment(cell: str) -> bool:
    """A label such as #3 and a spreadsheet's #N/A are cells."""
    return cell.startswith("#") and not re.match(r"#(\d|[A-Z/0]+[!?]?$)", cell)


def _find_header(text: str, source: str, wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """A title can hold the wanted words too, so prefer a row with numbers under it, and then the earliest."""
    needed, closest = set(map(folded, wanted)), (0.0, [""])
    found: list[tuple[int, bool, int, int, str, list[str]]] = []
    for delimiter in DELIMITERS:
        rows = list(islice(_rows(text, source, delimiter), HEADER_SEARCH))
        for (line, cells), (_, below) in zip(rows, [*rows[1:], (0, [])], strict=False):
            names = [cell.lstrip("# ") for cell in cells[delimiter == " " and cells[0] == "# " :]]
            present = needed.intersection(map(folded, names))
            if present == needed:
                under = [cell for name, cell in zip(names, below, strict=False) if folded(name) in needed]
                numeric = sum(not _is_word(cell) for cell in under)
                found.append((-numeric, len(names) != len(below), line, len(found), delimiter, names))
            elif len(names) == len(below) and not any(number_or_none(name) is not None for name in names):
                closest = max(closest, (len(present) + 1 - 1 / (len(names) + 1), names), key=lambda pair: pair[0])
    if found:
        _, _, line, _, delimiter, names = min(found)
        return delimiter, line, names
    if not text.strip():
        raise ReadError(f"{source} is empty")
    if "\0" in text:
        raise ReadError(f"{source} is not UTF-8 text. Save it as CSV in UTF-8.")
    missing = next((name for name in wanted if folded(name) not in map(folded, closest[1])), wanted[0])
    hint = suggestion(missing, closest[1], "columns") if closest[0] else "No row looks like a header."
    raise ReadError(f"{source} has no column {missing!r}. {hint}")


def _bare(text: str, source: str, header: Sequence[str]) -> tuple[str, int, list[str]]:
    for delimiter in DELIMITERS:
        for line, cells in islice(_rows(text, source, delimiter), HEADER_SEARCH):
            if len(cells) == len(header) and any(number_or_none(cell) is not None for cell in cells):
                return delimiter, line - 1, list(header)
    raise ReadError(f"{source} has no row of {len(header)} cells for the header {shorten(', '.join(header))}")

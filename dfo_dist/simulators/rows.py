"""The lines under a table's header: which of them are its rows, and in which column each cell stands."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from dfo_dist.simulators.errors import ReadError

Row = tuple[int, list[str]]  # a line number and its cells
Span = tuple[int, int]

BLANK_SEPARATED = re.compile(r'"(?:[^"]|"")*"(?!\S)|\S+')


def is_word(cell: str) -> bool:
    return re.search(r"[^\W\d_]{2}", re.sub("(?i)nan|inf(inity)?", "", cell)) is not None


def without_remarks(lines: Sequence[Row], header: list[str], source: str) -> list[Row]:
    """Leave out the warnings, summaries and other tables of a log. A line that may be a damaged row stays."""
    numeric = _numeric_columns(lines, len(header))
    rows: list[Row] = []
    after_row, elsewhere = True, False
    for (number, cells), (_, below) in pairwise([*lines, (0, [])]):
        if cells[: len(header)] == header:
            after_row, elsewhere = True, False
        elif numeric and _heads_another(cells, below, header):
            if len(cells) == len(header) and rows and rows[-1][0] == number - 1:
                raise ReadError(f"{source}, line {number}: this could be a remark, or the header of another table")
            elsewhere = bool(rows)
        elif not elsewhere:
            after_row = not numeric or _is_row(cells, len(header), numeric, after_row, last=not below)
            if after_row:
                rows.append((number, cells))
    return rows


def _is_figure(cell: str) -> bool:
    return not is_word(cell) and re.search(r"(?i)\d|nan|inf|\*\*", cell) is not None


def _numeric_columns(lines: Sequence[Row], width: int) -> list[int]:
    """Those of the pattern that accounts for the most figures."""
    whole = (cells[:width] for _, cells in lines if len(cells) >= width and not any(cells[width:]))
    patterns = Counter(tuple(i for i, cell in enumerate(cells) if _is_figure(cell)) for cells in whole)
    return list(max(patterns, key=lambda pattern: patterns[pattern] * len(pattern), default=()))


def _heads_another(cells: list[str], below: list[str], header: list[str]) -> bool:
    """Names over as many figures. If those would fit this table too, a name must be in common."""
    if len(cells) != len(below) or any(map(_is_figure, cells)) or not all(map(_is_figure, below)):
        return False
    return len(cells) > len(header) or any(cell == name for cell, name in zip(cells, header, strict=False))


def _is_row(cells: list[str], width: int, numeric: list[int], after_row: bool, last: bool) -> bool:
    whole = len(cells) >= width and not any(cells[width:])
    if not any(map(is_word, cells)):
        return whole or after_row or last or len(cells) < width  # a short one has blanks, or was cut off
    present = [cells[i] for i in numeric if i < len(cells) and cells[i]]
    strays = sum(not _is_figure(cell) for cell in present)
    if cells[0].endswith(":") or len(cells) == 1 < width:
        return whole and not strays
    if not strays:
        return whole or after_row or len(cells) < width
    begins_as_row = numeric[0] == 0 and _is_figure(cells[0]) and "%" not in cells[0]
    return after_row and ((whole and 2 * strays <= len(numeric)) or (begins_as_row and len(cells) <= width))


def in_columns(rows: list[Row], header_line: int, width: int, lines: Sequence[str], source: str) -> list[Row]:
    """Between blanks, only their places show which cells a short row lacks. `header_line` is 0 if there is none."""
    if all(len(cells) >= width for _, cells in rows):
        return rows
    full = [(number, cells) for number, cells in rows if len(cells) == width]
    layouts = [_spans(lines[number - 1])[-width:] for number in (header_line, *dict(full)) if number]
    columns = [(min(a for a, _ in spans), max(b for _, b in spans)) for spans in zip(*layouts, strict=False)]
    aligned = len(columns) == width and all(left[1] < right[0] for left, right in pairwise(columns))
    numeric = _numeric_columns(full, width)

    def placed(number: int, cells: list[str]) -> Row:
        places = [_column_of(span, columns) for span in _spans(lines[number - 1])] if aligned else [None]
        if None not in places and len(set(places)) == len(cells):
            found = dict(zip(places, cells, strict=True))
            return number, [found.get(i, "") for i in range(max(filter(None, places), default=0) + 1)]
        only_text_follows = bool(numeric) and numeric[-1] < len(cells) and all(_is_figure(cells[i]) for i in numeric)
        if only_text_follows or not full:
            return number, cells
        raise ReadError(
            f"{source}, line {number}: only {len(cells)} of the {width} cells are there, and the columns do not line "
            "up to show which. Write NA for a value that was not measured."
        )

    return [placed(number, cells) if len(cells) < width else (number, cells) for number, cells in rows]


def _spans(line: str) -> list[Span]:
    return [match.span() for match in BLANK_SEPARATED.finditer(line.expandtabs())]


def _column_of(cell: Span, columns: Sequence[Span]) -> int | None:
    touched = [i for i, (start, end) in enumerate(columns) if cell[0] < end and start < cell[1]]
    return touched[0] if len(touched) == 1 else None

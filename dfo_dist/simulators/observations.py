"""A file of measurements, and the rows of a simulator's table that answer to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dfo_dist.simulators.errors import ReadError, shorten
from dfo_dist.simulators.numbers import number_or_none, read_number, spreadsheet_number
from dfo_dist.simulators.tables import Table, folded
from dfo_dist.surrogates import Array

MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
WEIGHT_COLUMNS = ("weight", "weights")
KEY_DIGITS = 1e-5  # keys that agree this closely are one number, printed with fewer digits
KEY_SHARE = 1e-2  # unless they differ by more than this share of the distance to the next row

Label = float | str


@dataclass(frozen=True)
class Observations:
    """The rows that have a value and a weight above zero. `keys` holds each row's cells in the columns `by`."""

    source: str
    by: tuple[str, ...]
    keys: list[tuple[Label, ...]]
    values: Array
    weights: Array
    rows: list[int]  # among all `row_count` rows, for matching by position
    row_count: int

    @classmethod
    def read(
        cls,
        path: Path,
        column: str,
        by: Sequence[str] | None,
        weights: str | None,
        sigma: str | None,
        decimal: str | None,
    ) -> "Observations":
        # Only titles and labels can hold letters beyond ASCII, and a damaged label fails to match.
        text = path.read_text("utf-8-sig", errors="replace")
        table = Table.parse(text, path.name, [name for name in (column, *(by or ()), weights, sigma) if name])
        if by is None:
            first = next(name for name in table.header if name)
            by = [] if folded(first) in map(folded, (column, weights or "", sigma or "", *WEIGHT_COLUMNS)) else [first]
        if weights is None and sigma is None:
            taken = set(map(folded, (column, *by)))
            weights = next((name for name in WEIGHT_COLUMNS if table.has(name) and name not in taken), None)
        decimal = decimal or _decimal_mark(table, [name for name in (column, *by, weights, sigma) if name])
        rows = [row for row, cell in enumerate(table.column(column)) if cell.lower() not in MISSING]
        factors = _weights(table, rows, weights, sigma, decimal)
        rows, factors = [row for row, factor in zip(rows, factors, strict=True) if factor], factors[factors > 0]
        if not rows:
            raise ReadError(f"{path.name} has no value of {column!r} with a weight above zero")
        columns = [_keys(table, name, rows, decimal) for name in by]
        keys = [tuple(cells[i] for cells in columns) for i in range(len(rows))]
        return cls(path.name, tuple(by), keys, _numbers(table, column, rows, decimal), factors, rows, len(table.rows))

    def match(self, table: Table, column: str, interpolate: bool) -> Array:
        """The simulated value for each observation. All keys but the last must be equal; the last may be near."""
        table.require_full_rows()
        cells = table.column(column)

        def value(row: int) -> float:
            return read_number(cells[row], table.place(row))

        if not self.by:
            if len(cells) != self.row_count:
                raise ReadError(f"{table.source} has {len(cells)} rows, but {self.source} has {self.row_count}")
            return np.array([value(row) for row in self.rows])
        groups: dict[tuple[Label, ...], dict[Label, int]] = {}
        for row, (*group, last) in enumerate(zip(*(map(_label, table.column(name)) for name in self.by), strict=True)):
            if cells[groups.setdefault(tuple(group), {}).setdefault(last, row)] != cells[row]:
                raise ReadError(
                    f"{table.place(row)}: {self._describe((*group, last))} comes twice, with different values. "
                    "Name every column that tells the rows apart in `by`."
                )
        axes = {name: np.sort([key for key in rows if isinstance(key, float)]) for name, rows in groups.items()}
        simulated = []
        for key in self.keys:
            rows = groups.get(key[:-1], {})
            shares = {key[-1]: 1.0} if key[-1] in rows else _shares(axes.get(key[:-1]), key[-1], interpolate)
            if not shares:
                hint = "" if interpolate or isinstance(key[-1], str) else " To use its neighbours, set interpolate."
                raise ReadError(f"{table.source} has no row for {self._describe(key)}, which {self.source} has.{hint}")
            simulated.append(sum(share * value(rows[near]) for near, share in shares.items()))
        return np.array(simulated)

    def _describe(self, key: Sequence[Label]) -> str:
        return ", ".join(f"{name} = {cell!r}" for name, cell in zip(self.by, key, strict=True))


def _label(cell: str) -> Label:
    number = number_or_none(cell)
    return cell if number is None else number


def _shares(axis: Array | None, key: Label, interpolate: bool) -> dict[Label, float]:
    """The keys on the sorted `axis` that stand for `key`, each with its weight. Nothing is extrapolated."""
    if axis is None or axis.size == 0 or isinstance(key, str):
        return {}
    right = min(max(int(np.searchsorted(axis, key)), 1), axis.size - 1)
    low, high = float(axis[max(right - 1, 0)]), float(axis[right])
    if interpolate and low < key < high:
        return {low: (high - key) / (high - low), high: (key - low) / (high - low)}
    nearest, gap = min(low, high, key=lambda end: abs(end - key)), high - low
    return {nearest: 1.0} if abs(nearest - key) <= min(KEY_DIGITS * max(abs(key), gap), KEY_SHARE * gap) else {}


def _decimal_mark(table: Table, columns: Sequence[str]) -> str:
    """The one mark that the numbers allow. If 1,234 or 1.234 allows both, the delimiter must point the same way."""
    evidence: dict[str, str] = {}
    doubt = None
    for name in columns:
        for row, cell in enumerate(table.column(name)):
            point, comma = spreadsheet_number(cell, "."), spreadsheet_number(cell, ",")
            if (point is None) != (comma is None):
                evidence.setdefault("," if point is None else ".", f"{cell!r} on line {table.rows[row][0]}")
            elif point != comma and ("," in cell) != (table.delimiter == ";"):
                doubt = doubt or f"{table.place(row)}: {cell!r} may have a decimal mark or grouped thousands"
    if len(evidence) == 2:
        raise ReadError(f"{table.source} mixes decimal points, {evidence['.']}, with decimal commas, {evidence[',']}")
    if doubt and not evidence:
        raise ReadError(f'{doubt}. Say which, with decimal = "." or decimal = ",".')
    return next(iter(evidence), "," if table.delimiter == ";" else ".")


def _numbers(table: Table, column: str, rows: Sequence[int], decimal: str) -> Array:
    cells = table.column(column)
    numbers = [spreadsheet_number(cells[row], decimal) for row in rows]
    if None in numbers:
        row = rows[numbers.index(None)]
        raise ReadError(f"{table.place(row)}, column {column!r}: {shorten(cells[row])!r} is not a number")
    return np.array(numbers, dtype=float)


def _weights(table: Table, rows: Sequence[int], weights: str | None, sigma: str | None, decimal: str) -> Array:
    if (column := weights or sigma) is None:
        return np.ones(len(rows))
    numbers = _numbers(table, column, rows, decimal)
    for i in np.flatnonzero(numbers <= 0 if sigma else numbers < 0).tolist():
        rule = "a standard deviation must be positive" if sigma else "a weight must not be negative"
        raise ReadError(f"{table.place(rows[i])}, column {column!r}: {rule}")
    return 1 / numbers if sigma else numbers


def _keys(table: Table, column: str, rows: Sequence[int], decimal: str) -> list[Label]:
    cells = table.column(column)
    for row in rows:
        if not cells[row]:
            raise ReadError(f"{table.place(row)}, column {column!r}: the cell is empty")
    return [cells[row] if (number := spreadsheet_number(cells[row], decimal)) is None else number for row in rows]

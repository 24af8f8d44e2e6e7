"""A file of measurements, and the rows of a simulator's table that answer to them."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.simulators.errors import ReadError, shorten
from dfo_dist.simulators.numbers import number_or_none, read_number, spreadsheet_number
from dfo_dist.simulators.outputs import Output
from dfo_dist.simulators.tables import Table, folded

MISSING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
WEIGHT_COLUMNS = ("weight", "weights")
KEY_DIGITS = 1e-5  # keys that agree this closely are one number, printed with fewer digits
KEY_SHARE = 1e-2  # unless they differ by more than this share of the distance to the next row

Label = float | str


class _Plan(NamedTuple):
    """Which of a table's rows stand for each observation, with what shares; and which have the same keys."""

    rows: list[int]
    shares: list[float]
    starts: list[int]  # of each observation's
    twins: list[tuple[int, int, tuple[Label, ...]]]


@dataclass(frozen=True)
class Observations:
    """The rows that have a value and a weight above zero. `keys` holds each row's cells in the columns `by`."""

    source: str
    by: tuple[str, ...]
    weighted_by: list[str]  # the output's own weight and the column, where there are any
    keys: list[tuple[Label, ...]]
    values: Array
    weights: Array
    lines: list[int]
    rows: list[int]  # among all `row_count` rows, for matching by position
    row_count: int
    _plans: dict[tuple[Any, ...], "_Plan"] = field(default_factory=dict)  # for the keys that the last table had

    @classmethod
    def read(cls, path: Path, column: str, output: Output, measured: Collection[str]) -> "Observations":
        """`measured` names the columns that hold any output's values, and so are neither keys nor weights."""
        by = [output.by] if isinstance(output.by, str) else output.by
        sigma, spread = (output.sigma, None) if isinstance(output.sigma, str) else (None, output.sigma)
        # Only titles and labels can hold letters beyond ASCII, and a damaged label fails to match.
        text = path.read_text("utf-8-sig", errors="replace")
        table = Table.parse(text, path.name, [name for name in (column, *(by or ()), output.weights, sigma) if name])
        taken = set(map(folded, (*measured, *(by or ()), output.weights or sigma or "", "")))
        spare = [name for name in table.header if folded(name) not in taken]
        weights = (
            output.weights or sigma or next((n for n in spare if folded(n) in WEIGHT_COLUMNS and not spread), None)
        )
        if by is None:
            by = _key_column(table, [name for name in spare if folded(name) not in WEIGHT_COLUMNS], output.interpolate)
        decimal = output.decimal or _decimal_mark(table, [name for name in (column, *by, weights) if name])
        rows = [row for row, cell in enumerate(table.column(column)) if cell.lower() not in MISSING]
        factors = np.ones(len(rows)) if weights is None else _weights(table, rows, weights, bool(sigma), decimal)
        rows, factors = [row for row, factor in zip(rows, factors, strict=True) if factor], factors[factors > 0]
        if not rows:
            raise ReadError(f"{path.name} has no value of {column!r} with a weight above zero")
        columns = [_keys(table, name, rows, decimal) for name in by]
        keys = [tuple(cells[i] for cells in columns) for i in range(len(rows))]
        values, lines = _numbers(table, column, rows, decimal), [table.rows[row][0] for row in rows]
        for i in np.flatnonzero(values <= 0).tolist() if output.log else ():
            raise ReadError(f"{table.place(rows[i])}, column {column!r}: with log = true, a value must be positive")
        weighted_by = [f"{output.weight:g}"] * (output.weight != 1) + ([weights] if weights else [])
        weighted_by, factors = ([*weighted_by, f"1/{spread:g}"], factors / spread) if spread else (weighted_by, factors)
        return cls(
            path.name, tuple(by), weighted_by, keys, values, output.weight * factors, lines, rows, len(table.rows)
        )

    def __str__(self) -> str:
        weighting = f"weighted by {' and by '.join(self.weighted_by)}" if self.weighted_by else "unweighted"
        matching = f"by {', '.join(self.by)}" if self.by else "in order"
        return f"{len(self.rows)} of {self.row_count} rows of {self.source}, matched {matching}, {weighting}"

    def match(self, table: Table, column: str, interpolate: bool) -> Array:
        """The simulated value for each observation. All keys but the last must be equal; the last may be near."""
        table.require_full_rows()
        cells = table.column(column)

        def value(row: int) -> float:
            return number_or_none(cells[row]) or read_number(cells[row], table.place(row))

        if not self.by:
            if len(cells) != self.row_count:
                raise ReadError(f"{table.source} has {len(cells)} rows, but {self.source} has {self.row_count}")
            return np.array([value(row) for row in self.rows])
        keys = tuple(tuple(table.column(name)) for name in self.by)
        if (plan := self._plans.get(keys)) is None:
            self._plans.clear()
            plan = self._plans[keys] = self._plan(table, keys, interpolate)
        for first, row, key in plan.twins:
            if cells[first] != cells[row]:
                raise ReadError(
                    f"{table.place(row)}: {self._describe(key)} comes twice, with different values. "
                    "Name every column that tells the rows apart in `by`."
                )
        return np.add.reduceat(np.multiply(plan.shares, [*map(value, plan.rows)]), plan.starts)

    def _plan(self, table: Table, columns: Sequence[Sequence[str]], interpolate: bool) -> _Plan:
        groups: dict[tuple[Label, ...], dict[Label, int]] = {}  # each row, by its leading keys and then by its last
        plan, labels = (
            _Plan([], [], [], []),
            ([_label(cell, number_or_none(cell)) for cell in each] for each in columns),
        )
        for row, key in enumerate(zip(*labels, strict=True)):
            if (first := groups.setdefault(key[:-1], {}).setdefault(key[-1], row)) != row:
                plan.twins.append((first, row, key))
        axes = {name: np.sort([key for key in rows if isinstance(key, float)]) for name, rows in groups.items()}
        for key, line in zip(self.keys, self.lines, strict=True):
            rows, axis = groups.get(key[:-1], {}), axes.get(key[:-1], np.empty(0))
            shares = {key[-1]: 1.0} if key[-1] in rows else _shares(axis, key[-1], interpolate)
            if not shares:
                place = f"{self.source}, line {line}"
                raise ReadError(
                    f"{table.source} has no row for {self._describe(key)} ({place}). {self._hint(table, axis, key)}"
                )
            plan.starts.append(len(plan.rows))
            plan.rows.extend(rows[near] for near in shares)
            plan.shares.extend(shares.values())
        return plan

    def _hint(self, table: Table, axis: Array, key: Sequence[Label]) -> str:
        if isinstance(key[-1], float) and axis.size:
            if axis[0] < key[-1] < axis[-1]:
                return "To use the rows on either side, set interpolate = true."
            return f"Its {self.by[-1]} runs from {axis[0]:.10g} to {axis[-1]:.10g}."
        return f"Its first row has {self._describe([table.column(name)[0] for name in self.by])}."

    def _describe(self, key: Sequence[Label]) -> str:
        return ", ".join(f"{name} = {cell!r}" for name, cell in zip(self.by, key, strict=True))


def _key_column(table: Table, candidates: list[str], interpolate: bool) -> list[str]:
    """The only other column, or else the first. A wrong guess matches nothing, unless it is interpolated."""
    if len(candidates) > 1 and (interpolate or candidates[0] != next(filter(None, table.header))):
        raise ReadError(f"say which of {', '.join(candidates)} tell the rows apart, as in by = {candidates[:1]}")
    return candidates[:1]


def _label(cell: str, number: float | None) -> Label:
    """Text compares whatever its blanks and its Unicode form, and an ISO date whatever its precision."""
    if number is not None:
        return number
    text = " ".join(unicodedata.normalize("NFKC", cell).split())
    try:
        return str(datetime.fromisoformat(text)).removesuffix(" 00:00:00")
    except ValueError:
        return text


def _shares(axis: Array, key: Label, interpolate: bool) -> dict[Label, float]:
    """The keys on the sorted `axis` that stand for `key`, each with its weight. Nothing is extrapolated."""
    if axis.size == 0 or isinstance(key, str):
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


def _weights(table: Table, rows: Sequence[int], column: str, sigma: bool, decimal: str) -> Array:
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
    return [_label(cells[row], spreadsheet_number(cells[row], decimal)) for row in rows]

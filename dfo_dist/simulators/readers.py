"""Reading the outputs of a finished simulation, and the goal that they make."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.goal import Fit, Goal
from dfo_dist.problem.series import Outputs, Series
from dfo_dist.simulators.errors import ProblemError, ReadError, shorten, suggestion, under
from dfo_dist.simulators.limits import limits_of
from dfo_dist.simulators.numbers import number_or_none, read_number
from dfo_dist.simulators.observations import Observations
from dfo_dist.simulators.outputs import Output
from dfo_dist.simulators.tables import Table
from dfo_dist.simulators.workspace import existing

STDOUT, RETURNED = "stdout", "the function's result"
_EXPONENT = re.compile(r"[eEdDqQ]?[-+]\d+(?![\d.])|[eEdDqQ]\d+")


class Reader:
    """Finds one output's values. A list of targets or limits asks for as many values.

    One limit holds for all the values of a column or a list, whose `count` is then unknown. Otherwise the last counts.
    """

    def __init__(self, name: str, output: Output, folder: Path, measured: Collection[str]) -> None:
        self.name, self.output = name, output
        self.source = output.file or STDOUT
        self.column = output.column or name
        self.observations: Observations | None = None
        self.targets = None if output.target is None else np.array(output.target, dtype=float, ndmin=1)
        self.weights = np.full(1 if self.targets is None else self.targets.size, float(output.weight))
        self.weights /= 1 if isinstance(output.sigma, str | None) else output.sigma
        self.many = not isinstance(output.target, Real | None)
        self.pattern = compile_pattern(output.pattern, "pattern")
        named_table = self.source.lower().endswith((".csv", ".tsv")) and output.pattern is None
        self._tabular = bool(output.column or output.observations or output.header or named_table)
        if output.observations:
            with under("observations"):
                path = existing(folder, output.observations)
                self.observations = Observations.read(path, output.observed or self.column, output, measured)
            self.targets, self.weights = self.observations.values, self.observations.weights
        self.limits = limits_of(output)
        every = self.limits is not None and self.pattern is None if output.every is None else output.every
        self.count: int | None = self.weights.size
        listed = 0 if self.limits is None or self.limits.shape[1] == 1 else self.limits.shape[1]
        if self.targets is not None or True in (output.minimize, output.maximize):
            if listed not in (0, self.count):
                raise ProblemError(f"there are {listed} limits for {self.count} values")
        elif listed or output.peak or every:
            self.many, self.count = True, listed or None

    @property
    def reads_json(self) -> bool:
        plain = self.pattern is None and not self._tabular
        return plain and (self.output.json is not None or self.source.lower().endswith(".json"))

    @property
    def reads_text(self) -> bool:
        return self.pattern is not None or self._tabular or self.reads_json

    def series(self, sign: float = 0.0) -> Series:
        """`sign` is its weight if it has no targets."""
        output, observations = self.output, self.observations
        by = list(observations.by) if observations else []
        places = observations.rows if observations else range(self.count or 0)
        keys = list(map(list, observations.keys)) if observations and by else [[place] for place in places]
        how: dict[str, Any] = {"file": output.file, "pattern": output.pattern, "header": output.header, "by": by}
        how |= {"column": self.column} if self._tabular else {"json": not output.pattern and (output.json or self.name)}
        how["all"] = (self.many and not how.get("json")) or (bool(observations) and not by)
        how["interpolate"] = output.interpolate
        source = ", ".join(f"{key} {value!r}" for key, value in how.items() if value)
        targets, weights = (None, [sign]) if self.targets is None else (self.targets.tolist(), self.weights.tolist())
        (lower, upper), group = (None, None) if self.limits is None else self.limits.tolist(), output.group or self.name
        return Series(self.name, source, by, keys, targets, weights, output.log, group, lower, upper, output.peak)

    def from_text(self, text: str, tables: list[Table]) -> tuple[Array, bool]:
        """The values, and whether a cut in the last digit of `text` could have changed one. Adds to `tables`."""
        if self.pattern is not None:
            return self._from_matches(self.pattern, text)
        if self.reads_json:
            try:
                return self.from_document(json.loads(text), self.source, tables), False
            except json.JSONDecodeError as error:
                raise ReadError(f"{self.source}, line {error.lineno}: not complete JSON: {error.msg}") from None
        wanted = [self.column, *(self.observations.by if self.observations else ())]
        tables.append(Table.parse(text, self.source, wanted, self.output.header or ()))
        return self.from_table(tables[-1]), not text[-1].isspace()

    def from_document(self, document: Any, source: str, tables: list[Table]) -> Array:
        """Read parsed JSON, or what a function returned. For a table, that maps each column's name to its cells."""
        if self._tabular:
            names = [self.column, *(self.observations.by if self.observations else ())]
            columns = [np.ravel(_descend(document, name, source)).astype(str).tolist() for name in names]
            if len(set(map(len, columns))) > 1 or not columns[0]:
                raise ReadError(f"{source}: the columns {', '.join(names)} are empty or differ in length")
            whole = _columns_like(document, len(columns[0])) | dict(zip(names, columns, strict=True))
            rows = [(i, list(cells)) for i, cells in enumerate(zip(*whole.values(), strict=True), start=1)]
            tables.append(Table(source, ",", list(whole), rows))
            return self.from_table(tables[-1])
        path = self.name if self.output.json is None else self.output.json
        found = _descend(document, path, source)
        found = np.ravel(found).tolist() if self.many and isinstance(found, np.ndarray) else found
        items = found if self.many and isinstance(found, list | tuple) else [found]
        return self._counted([read_number(_spelling(item), f"{source}, {path}") for item in items], source)

    def _from_matches(self, pattern: re.Pattern[str], text: str) -> tuple[Array, bool]:
        matches = list(pattern.finditer(text))
        if not matches:
            found = "" if text.strip() else ", which is empty"
            raise ReadError(f"the pattern '{pattern.pattern}' matches nothing in {self.source}{found}")
        values = [self._captured(match) for match in (matches if self.many else matches[-1:])]
        rest = text[_number_span(matches[-1])[1] :]
        return self._counted(values, self.source), len(rest) <= 2 and re.fullmatch("[eEdD]?[-+]?", rest) is not None

    def _captured(self, match: re.Match[str]) -> float:
        text, (start, end) = match.string, _number_span(match)
        word = text[start:end].rstrip().removesuffix(",").removesuffix(";")
        for joint in (end, end - 1):  # a pattern written for 1.5E+03 stops short in 1.5D+03
            exponent = _EXPONENT.match(text, joint) if joint > start else None
            if exponent and number_or_none(text[start : exponent.end()]) is not None:
                word = text[start : exponent.end()]
                break
        if re.search(r"=[ \t]*\n\s*\Z", text[match.start() : start]) and "\\n" not in match.re.pattern:
            word = ""  # the value is missing, and \s has run on into the next line
        value = number_or_none(word)
        if value is None:
            line = text.count("\n", 0, match.start() if not word else start) + 1
            return read_number(word, f"{self.source}, line {line}")
        return value

    def could_read(self, table: Table) -> bool:
        return self._tabular and table.source in (self.source, RETURNED) and self.output.header in (None, table.header)

    def from_table(self, table: Table) -> Array:
        if self.observations:
            return self._counted(self.observations.match(table, self.column, self.output.interpolate), table.source)
        table.require_full_rows()
        cells = table.column(self.column)
        rows = range(len(cells)) if self.many else [-1]
        return self._counted([read_number(cells[row], table.place(row)) for row in rows], table.source)

    def _counted(self, values: Sequence[float] | Array, source: str) -> Array:
        if len(values) != (self.count or len(values) or 1):
            wanted = "limits" if self.targets is None else "targets"
            raise ReadError(f"{source} gives {len(values)} values for {self.count or 'its'} {wanted}")
        if self.output.log and np.min(values) <= 0:
            raise ReadError(f"{source} gives {np.min(values):g}, which has no logarithm")
        return np.array(values)


def read_outputs(outputs: Mapping[str, Output], folder: Path) -> tuple[dict[str, Reader], Goal]:
    """Targets make it least squares. Otherwise one output is minimised or maximised."""
    readers: dict[str, Reader] = {}
    measured = [output.observed or output.column or name for name, output in outputs.items() if output.observations]
    for name, output in outputs.items():
        with under("outputs", name):
            readers[name] = Reader(name, output, folder, measured)
    chosen = [name for name, output in outputs.items() if output.minimize or output.maximize]
    if any(reader.targets is not None for reader in readers.values()):
        if chosen:
            raise ProblemError("other outputs have targets, so give this one a target too", "outputs", chosen[0])
        if not (named := Outputs(tuple(reader.series() for reader in readers.values()))).used.size:
            raise ProblemError("every weight is zero, so there is nothing to fit", "outputs")
        return readers, Fit(named)
    if len(chosen := chosen or [name for name, reader in readers.items() if reader.limits is None]) != 1:
        reason = "give targets, or set minimize = true or maximize = true on exactly one output"
        raise ProblemError(reason if outputs else "name at least one output", "outputs")
    sign = -1.0 if outputs[chosen[0]].maximize else 1.0
    series = tuple(reader.series(sign if name in chosen else 0.0) for name, reader in readers.items())
    return readers, Goal(Outputs(series), sign)


def compile_pattern(pattern: str | None, key: str) -> re.Pattern[str] | None:
    try:
        return None if pattern is None else re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise ProblemError(f"this is not a regular expression: {error}", key) from None


def _number_span(match: re.Match[str]) -> tuple[int, int]:
    """The one outermost group that took part, or else the whole match."""
    spans = [match.span(group) for group in range(1, match.re.groups + 1) if match[group] is not None]
    start, end = spans[0] if spans else match.span()
    if any(other[0] < start or other[1] > end for other in spans):
        raise ReadError("the pattern has two groups. Put parentheses around the number only; write others as (?:...)")
    return start, end


def _columns_like(document: Any, length: int) -> dict[str, list[str]]:
    """The other columns that a function returned: its arrays and lists of this many numbers or labels."""
    entries = document.items() if isinstance(document, Mapping) else ()
    return {
        str(name): np.asarray(cells).astype(str).tolist()
        for name, cells in entries
        if isinstance(cells, list | tuple | np.ndarray) and getattr(cells, "ndim", 1) == 1 and len(cells) == length
        if all(map(np.isscalar, cells))
    }


def _descend(document: Any, path: str, source: str) -> Any:
    """Follow a path such as wing.forces[0]. A key may itself hold dots."""
    if isinstance(document, Mapping) and path in document:
        return document[path]
    for step in re.findall(r"[^.\[\]]+", path):
        if isinstance(document, Mapping):
            if step not in document:
                raise ReadError(f"{source} has no key {step!r}. {suggestion(step, map(str, document), 'keys')}")
            document = document[step]
        elif isinstance(document, list | tuple | np.ndarray) and re.fullmatch(r"-?\d+", step):
            if not -len(document) <= int(step) < len(document):
                raise ReadError(f"{source}, {path}: the list has only {len(document)} entries")
            document = document[int(step)]
        else:
            raise ReadError(f"{source}, {path}: cannot look up {step!r} in {shorten(repr(document))}")
    return document


def _spelling(item: Any) -> str:
    return str(item.item() if isinstance(item, np.generic) else item)

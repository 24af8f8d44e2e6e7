"""A TOML file that can say on which line each of its keys stands."""

import re
import tomllib
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dfo_dist.simulators.errors import Key, shorten

MAX_BYTES = 4 << 20
LONGEST_VALUE = 200  # lines
_HINTS = (  # what the line looks like, and what its author may not know about TOML
    (r"[“”‘’]", "Replace the typographic quotes with plain ones."),
    (r"[\u00a0\u200b\u202f\ufeff−–]", "The line holds a special space or dash, as copied from a page; retype it."),
    (r'"[^"]*\\[^"\\]', "Put text with backslashes, such as a pattern, in single quotes."),
    (r"=\s*(True|False|TRUE|FALSE|yes|no)\b", "Write true or false, in lower case."),
    (r"=\s*[-+]?\d+,\d", "Write numbers with a decimal point, and no grouping."),
    (r"=\s*[-+]?(\.\d|\d+\.(?!\d)|[\d.]+[dDkKmMuµnp])", "Write numbers as in 0.5, 1.0 or 1.5e3."),
    (r"\{[^}]*$|,\s*\}", "A { table } must stand on one line, with no comma at its end."),
    (r"=\s*(?!true|false|inf|nan)[A-Za-z./]", "Put text in quotes."),
)


@dataclass(frozen=True)
class Source:
    path: Path
    lines: list[str]
    document: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Source":
        if is_control_file(path):  # it has none of a problem file's keys
            return cls(path, [], {})
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a problem file")
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
        lines = text.split("\n")
        try:
            return cls(path, lines, tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            reason, _, where = str(error).partition(" (at ")
            line = int(where.split()[1].rstrip(",")) if where.startswith("line") else len(text.rstrip().split("\n"))
            hint = next((hint for looks, hint in _HINTS if re.search(looks, lines[line - 1])), "")
            quoted = shorten(lines[line - 1].strip(), 200)
            raise ValueError(f"{path}, line {line}: not valid TOML: {reason}. {hint}\n    {quoted}") from None

    def present(self, key: Key) -> Key:
        """The longest start of `key` that the file holds."""
        return key[: _depth(self.document, key)]

    def place(self, key: Key) -> str:
        """The file, the line and the key. The line is the first at which the text so far holds the key."""
        key = tuple(step for step in self.present(key) if isinstance(step, str))
        if not key:
            return str(self.path)
        mentions = [i for i, line in enumerate(self.lines) if str(key[-1]) in line]
        first = bisect_left(mentions, True, key=lambda line: _depth(self._through(line), key) == len(key))
        line = f", line {mentions[first] + 1}" if first < len(mentions) else ""
        return f"{self.path}{line}: {'.'.join(map(str, key))}"

    def _through(self, line: int) -> dict[str, Any]:
        for end in range(line + 1, line + LONGEST_VALUE):
            try:
                return tomllib.loads("\n".join(self.lines[:end]))
            except tomllib.TOMLDecodeError:
                continue
        return self.document


def is_control_file(path: Path) -> bool:
    return path.suffix.lower() == ".pst"


def _depth(document: Any, key: Key) -> int:
    for depth, step in enumerate(key):
        if not isinstance(document, dict) or step not in document:
            return depth
        document = document[step]
    return len(key)

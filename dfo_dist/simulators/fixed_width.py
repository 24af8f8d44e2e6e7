"""PEST's templates, in which a number takes up exactly the columns of its placeholder."""

import math
import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.formats import Rounding
from dfo_dist.problem.space import Space
from dfo_dist.simulators.errors import ProblemError, ReadError, shorten, suggestion, under
from dfo_dist.simulators.templates import Field, Template

AMPLE = 16  # columns hold ten digits of any number, so that the method need not know of the rounding
MOST_DECIMALS = {"e": 16, "f": 18}  # that tell one double from the next
_HEADER = re.compile(rb"(?i)(?:%s)?[ \t]*[pj]tf[ \t]+([^\sa-z0-9])[ \t]*\r?\n" % BOM_UTF8)


@dataclass(frozen=True)
class Style:
    zeros: bool = False  # pad with these, and not with blanks
    decimal: bool = False  # never write an exponent


@dataclass(frozen=True)
class FixedField(Field):
    """A parameter is spelt alike in all its fields, so in no more columns than the `narrowest` has."""

    narrowest: int = 0
    style: Style = Style()

    def fill(self, value: float | str) -> bytes:
        if isinstance(value, str):
            text = value if len(value) <= self.width else None
        else:
            text = spell(float(value), self.narrowest, self.style.decimal)
        if text is None:
            raise ReadError(f"{self.place}{self.name} = {value} does not fit in {self.narrowest} columns")
        return (text.zfill(self.width) if self.style.zeros else text.rjust(self.width)).encode()


def is_fixed_width(text: bytes) -> bool:
    return _HEADER.match(text) is not None


def parse(text: bytes, source: str, names: Mapping[str, str]) -> Template:
    """`names` gives each parameter by its name in lower case. Windows line ends become Unix ones, as with PEST++."""
    if (header := _HEADER.match(text)) is None:
        raise ProblemError(f"{source}, line 1: a template begins with ptf and its delimiter, as in 'ptf ~'")
    delimiter, body = header[1], text[header.end() :].replace(b"\r\n", b"\n")
    pieces = (body if body.endswith(b"\n") else body + b"\n").split(delimiter)
    parts: list[bytes | Field] = [pieces[0]]
    line = 2
    for i in range(1, len(pieces), 2):
        line += pieces[i - 1].count(b"\n")
        place, name = f"{source}, line {line}: ", pieces[i].decode(errors="replace").strip().lower()
        if b"\n" in pieces[i]:
            raise ProblemError(f"{place}the delimiter {delimiter.decode(errors='replace')} has no partner on its line")
        if name not in names:
            hint = suggestion(name, names.values(), "parameters")
            raise ProblemError(f"{place}{shorten(name)!r} is not a parameter. {hint}")
        parts += [FixedField(names[name], "", len(pieces[i]) + 2, place), pieces[i + 1]]
    return Template(tuple(parts))


def narrowest(fields: Iterable[Field]) -> dict[str, int]:
    widths: dict[str, int] = {}
    for field in (field for field in fields if isinstance(field, FixedField)):
        widths[field.name] = min(field.width, widths.get(field.name, field.width))
    return widths


def settled(template: Template, widths: Mapping[str, int], style: Style) -> Template:
    """Ready to be filled, once the `narrowest` fields of all the templates are known."""
    return Template(
        tuple(
            replace(part, narrowest=widths[part.name], style=style) if isinstance(part, FixedField) else part
            for part in template.parts
        )
    )


@lru_cache(maxsize=1 << 15)  # most values of a large set-up are fixed, or tied with the same ratio
def spell(value: float, width: int, decimal: bool = False) -> str | None:
    """The nearest number that fits. It has a point if any does, since Fortran would otherwise imply one."""
    if not math.isfinite(value):
        return None
    if width >= AMPLE and not decimal:
        return _conventional(value, width)
    if len(plain := repr(value)) <= width and "e" not in plain:
        return plain
    for point in True, False:
        texts = (_positional(value, width, point), None if decimal else _scientific(value, width, point))
        if fitting := [text for text in texts if text and (float(text) or decimal or not value)]:
            return min(fitting, key=lambda text: abs(float(text) - value))
    return None


def _conventional(value: float, width: int) -> str:
    """With the digits that PEST++ writes, since an iterative solver can turn the last bit into the sixth digit."""
    form, overhead = ("f", 2) if 0.01 <= abs(value) < 100 else ("e", 6)
    decimals = min(width - overhead - (value < 0), MOST_DECIMALS[form])
    while len(text := f"{value:.{decimals}{form}}") > width:
        decimals -= 1
    return text


def _positional(value: float, width: int, point: bool) -> str | None:
    whole = len(f"{int(abs(value)) or ''}") + (value < 0)
    for decimals in range(width - whole - point, -1, -1)[:2] if point else (0,):  # rounding may add a digit
        text = f"{value:{'#' * point}.{decimals}f}"
        text = text.replace("0.", ".", 1) if decimals and text.startswith(("0.", "-0.")) else text
        if len(text) <= width:
            return text
    return None


def _scientific(value: float, width: int, point: bool) -> str | None:
    for decimals in range(width - 4 - (value < 0), -1, -1) if point else (0,):
        digits, exponent = f"{value:{'#' * point}.{decimals}e}".split("e")
        if len(text := f"{digits}e{int(exponent)}") <= width:
            return text
    return None


class _Narrow(Rounding):
    """The values whose `value * scale + offset` a field holds exactly."""

    def __init__(self, space: Space, i: int, width: int, scale: float, offset: float, style: Style) -> None:
        self._width, self._scale, self._offset, self._style = width, scale, offset, style
        lower, upper = space.limits[:, i].tolist()
        super().__init__(lower, upper, space.log[i], [f"a number of {width} columns"])

    def nearest(self, value: float) -> float:
        given = value * self._scale + self._offset
        text = spell(given, self._width, self._style.decimal)
        return value if text is None or float(text) == given else (float(text) - self._offset) / self._scale


@dataclass(frozen=True)
class _Quantize:
    roundings: dict[int, _Narrow]

    def __call__(self, point: Array) -> Array:
        x = np.array(point, dtype=float)
        for i, rounding in self.roundings.items():
            x[i] = rounding(x[i])
        return x


def within_fields(
    space: Space, widths: Mapping[str, int], style: Style, scalings: Mapping[str, tuple[float, float]]
) -> Space:
    """The space of the points that narrow fields can hold. `scalings` has any parameter's scale and offset."""
    roundings = {}
    for i in space.free.tolist():
        if (width := widths.get(name := space.names[i], AMPLE)) < AMPLE or (style.decimal and name in widths):
            with under("parameters", name):
                try:
                    roundings[i] = _Narrow(space, i, width, *scalings.get(name, (1, 0)), style)
                except ValueError as error:
                    raise ProblemError(str(error)) from None
    if not roundings:
        return space
    space = replace(space, quantize=_Quantize(roundings))
    return replace(space, x0=space.written(space.x0))


def by_lower_case(names: Collection[str]) -> dict[str, str]:
    known = {name.lower(): name for name in names}
    for name in (name for name in names if known[name.lower()] != name):
        raise ProblemError(f"PEST's files ignore case, so they cannot tell {name} from {known[name.lower()]}")
    return known

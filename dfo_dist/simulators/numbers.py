"""Numbers as programs print them and as spreadsheets save them."""

import math
import re

from dfo_dist.simulators.errors import ReadError, shorten

# Fortran writes D or Q for E, and drops the letter to make room for a third digit: 0.25-104.
_FORTRAN = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+))[dDqQ]([-+]?\d+)|([-+]?\d*\.\d+)([-+]\d{3})")
_GROUPED = {  # by decimal mark
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,' \u00a0\u202f’])\d{3}(?:\1\d{3})*(?:\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.' \u00a0\u202f’])\d{3}(?:\1\d{3})*(?:,\d*)?"),
}


def number_or_none(text: str) -> float | None:
    """The finite number that the whole of `text` spells."""
    text = text.strip()
    if not text.isascii() or "_" in text:  # Python's own forms
        return None
    try:
        value = float(text)
    except ValueError:
        match = _FORTRAN.fullmatch(text)
        value = float(f"{match[1] or match[3]}e{match[2] or match[4]}") if match else math.nan
    return value if math.isfinite(value) else None


def read_number(text: str, place: str) -> float:
    value = number_or_none(text)
    if value is None:
        overflow = " (Fortran prints asterisks when a value overflows its field)" if "**" in text else ""
        raise ReadError(f"{place}: {shorten(text.strip())!r} is not a finite number{overflow}")
    return value


def spreadsheet_number(text: str, decimal: str) -> float | None:
    """Like `number_or_none`, with this decimal mark and perhaps with grouped thousands."""
    text = text.replace("−", "-")
    if grouped := _GROUPED[decimal].fullmatch(text):
        text = text.replace(grouped[1], "")
    if decimal == ",":
        return None if "." in text else number_or_none(text.replace(",", "."))
    return number_or_none(text)

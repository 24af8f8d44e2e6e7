"""The tables that an evaluation was read from, kept whole so that later observations can be matched to them."""

import json
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.simulators.errors import ReadError
from dfo_dist.simulators.readers import Reader
from dfo_dist.simulators.tables import Table

MOST_CELLS = 200_000  # of a table that is kept: about half a megabyte an evaluation


def pack(tables: Iterable[Table], mask: Callable[[bytes], bytes]) -> bytes | None:
    """As compressed JSON: for each table its source, its header and its rows, all as text."""
    distinct = {(table.source, *table.header): table for table in tables if is_kept(table)}
    document = [[table.source, table.header, [cells for _, cells in table.rows]] for table in distinct.values()]
    text = json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
    return zlib.compress(mask(text), level=1) if document else None


def is_kept(table: Table) -> bool:
    return len(table.rows) * len(table.header) <= MOST_CELLS


def reread(packed: bytes, readers: Iterable[Reader], sizes: Iterable[int]) -> Array:
    """Each reader's values, or NaN unless the tables give them beyond doubt."""
    tables: list[Table] = []
    with suppress(ValueError):  # a masked secret may have held some of JSON's punctuation
        document = json.loads(zlib.decompress(packed))
        tables = [Table(source, ",", header, list(enumerate(rows, start=1))) for source, header, rows in document]
    outputs = []
    for reader, size in zip(readers, sizes, strict=True):
        found = []
        for table in (table for table in tables if reader.could_read(table)):
            with suppress(ReadError):
                found.append(reader.from_table(table))
        agree = found and found[0].size == size and all(np.array_equal(each, found[0]) for each in found)
        outputs.append(found[0] if agree else np.full(size, np.nan))
    return np.concatenate(outputs)

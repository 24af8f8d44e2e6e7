"""The durable history: an Arrow IPC file that grows by a record batch whenever evaluations finish.

Such a file is a stream of batches followed by an index. Only the stream is read here, so a file that is being
written, or whose writer was killed, reads like any other. Each batch's metadata has a checksum and the accounts.
"""

import contextlib
import errno
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from dfo_dist.runtime.executors.base import Fit
from dfo_dist.runtime.record.accounts import Accounts
from dfo_dist.runtime.record.history import BATCH_BYTES, rows_of

FORMAT = 2
MAGIC_BYTES = 8  # "ARROW1" and padding, before the stream
MARKER = b"\xff\xff\xff\xff"  # with which each message begins
END_OF_STREAM = MARKER + bytes(4)
UNSUMMED = b"sum:00000000"  # stands in a record for its checksum, while that is computed
CHUNK = 1 << 14  # bytes that are searched at a time for the next record
MERGED_RECORDS = 1000  # a batch takes kilobytes of memory however few rows it has, so records are merged when read


@dataclass
class Contents:
    batches: list[pa.RecordBatch] = field(default_factory=list)
    accounts: Accounts = field(default_factory=Accounts)
    unread: list[range] = field(default_factory=list)  # bytes that are no part of a whole record
    format: int = FORMAT


class _Sink(bytearray):
    """What Arrow writes to, so that a record can be given its checksum."""

    closed = False
    write = bytearray.extend


class Journal:
    """Replaces the file at `path`, in one atomic step, by one that holds `batches` and can be appended to."""

    def __init__(self, path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], accounts: Accounts) -> None:
        self.appended = 0
        self._file: IO[bytes]
        self._accounts, self._fits = accounts, 0
        self._empty = pa.RecordBatch.from_pylist([], schema)
        with replacing(path) as draft, open(draft, "wb") as self._file:
            self._sink = _Sink()
            self._writer = pa.ipc.new_file(self._sink, schema)
            for batch in batches:
                self._write(batch)
            self._write(self._empty)
            self.sync()
        self._file = path.open("ab")  # on a mounted bucket, a file that is renamed while open goes stale

    def append(self, batch: pa.RecordBatch) -> None:
        """After this the batch outlives the process, and after `sync` the machine."""
        self._write(batch)
        self.appended += 1

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Write the last accounts, and the index that other readers need."""
        with self._file:
            self._write(self._empty)
            self._writer.close()
            self._flush()
            self.sync()

    def abandon(self) -> None:
        """Close the file as it is, after a write has failed."""
        with contextlib.suppress(OSError):
            self._file.close()

    def _write(self, batch: pa.RecordBatch) -> None:
        accounts = json.dumps({**vars(self._accounts), "fits": self._accounts.fits[self._fits :]}).encode()
        self._writer.write_batch(batch, {"checksum": UNSUMMED, "accounts": accounts})
        data = self._sink
        start = 0 if data.startswith(MARKER) else MAGIC_BYTES + 8 + int.from_bytes(data[12:16], "little")  # the schema
        place = data.index(UNSUMMED, start)
        data[place : place + len(UNSUMMED)] = _checksum(bytes(data[start:]))
        self._flush()
        self._fits = len(self._accounts.fits)

    def _flush(self) -> None:
        self._file.write(self._sink)
        self._sink.clear()
        self._file.flush()


def read(path: Path, schemas: list[pa.Schema]) -> Contents:
    """Every whole record, also beyond a damaged one. The file has one of `schemas`: if it cannot say, the first."""
    contents, group, size = Contents(), [], 0
    with pa.OSFile(str(path)) as file:
        for batch, accounts in _records(file, schemas, contents.unread):
            fits, contents.format = contents.accounts.fits, accounts.pop("format")
            fits += (Fit(*fit) for fit in accounts.pop("fits"))
            contents.accounts = Accounts(**accounts, fits=fits)
            group.append(batch)
            size += batch.get_total_buffer_size()
            if len(group) == MERGED_RECORDS or size >= BATCH_BYTES:
                contents.batches.append(pa.concat_batches(group))
                group, size = [], 0
    contents.batches += [pa.concat_batches(group)] if group else []
    return contents


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write and sync, which then takes the place of `path`. On an error, `path` is untouched."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):  # not every file system syncs folders
            raise
    finally:
        os.close(folder)


def _records(
    file: pa.NativeFile, schemas: list[pa.Schema], unread: list[range]
) -> Iterator[tuple[pa.RecordBatch, dict]]:
    schema, end = schemas[0], _end_of_records(file)
    file.seek(place := MAGIC_BYTES)
    with _unless_damaged():
        if (stated := pa.ipc.open_stream(file).schema) in schemas:
            schema, place = schemas[schemas.index(stated)], file.tell()
    header = schema.serialize().to_pybytes()
    while place < end:
        file.seek(place)
        if (record := _record(file, header)) is not None:
            place = file.tell()
            yield record
        else:
            start = unread.pop().start if unread and unread[-1].stop == place else place
            unread.append(range(start, place := _next_marker(file, place + 1, end)))


def _record(file: pa.NativeFile, header: bytes) -> tuple[pa.RecordBatch, dict] | None:
    with _unless_damaged():
        data = pa.ipc.read_message(file).serialize().to_pybytes()
        batch, metadata = pa.ipc.open_stream(header + data).read_next_batch_with_custom_metadata()
        if (stated := metadata.get(b"checksum")) is None:
            whole = _whole_in_format_1(batch, metadata)
        else:
            whole = stated == _checksum(data.replace(stated, UNSUMMED, 1))
        if whole:
            return batch, json.loads(metadata[b"accounts"]) | {"format": 1 if stated is None else FORMAT}
    return None


def _end_of_records(file: pa.NativeFile) -> int:
    """A finished file ends with the end of its stream, its index, the length of that, and ARROW1."""
    tail = file.read_at(10, max(file.size() - 10, 0))
    end = file.size() - len(tail) - int.from_bytes(tail[:4], "little") - len(END_OF_STREAM)
    finished = tail[4:] == b"ARROW1" and end > 0 and file.read_at(len(END_OF_STREAM), end) == END_OF_STREAM
    return end if finished else file.size()


def _next_marker(file: pa.NativeFile, start: int, end: int) -> int:
    for place in range(start, end, CHUNK):
        if (found := file.read_at(CHUNK + len(MARKER), place).find(MARKER)) >= 0:
            return min(place + found, end)
    return end


@contextlib.contextmanager
def _unless_damaged() -> Iterator[None]:
    try:
        yield
    except (
        pa.ArrowException,
        AttributeError,
        OSError,
        EOFError,
        StopIteration,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        if getattr(error, "errno", None):  # the disk failed, which says nothing about the record
            raise


def _checksum(message: bytes) -> bytes:
    """Arrow checks a batch's shape but not its contents, which a power cut can leave as zeros."""
    return b"sum:%08x" % zlib.crc32(message)


def _whole_in_format_1(batch: pa.RecordBatch, metadata: pa.KeyValueMetadata) -> bool:
    """Its checksum does not say where one row's residuals end, but the row's cost does."""
    batch.validate(full=True)
    crc = zlib.crc32(metadata[b"accounts"])
    for column in batch.columns:
        if isinstance(column, pa.StringArray):
            crc = zlib.crc32("\n".join(text or "" for text in column.to_pylist()).encode(), crc)
        else:
            crc = zlib.crc32(getattr(column, "values", column).to_numpy(), crc)
    if metadata[b"crc32"] != b"%08x" % crc or not len(batch["residuals"].values):
        return metadata[b"crc32"] == b"%08x" % crc
    costs = [np.nan if row is None else np.vdot(row, row) / 2 for row in rows_of(batch["residuals"])]
    values = batch["value"].to_numpy()
    return bool((np.isclose(costs, values, rtol=1e-12, atol=0) | np.isnan(values)).all())

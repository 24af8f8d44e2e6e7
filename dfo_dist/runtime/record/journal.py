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

import pyarrow as pa

from dfo_dist.runtime.executors.base import Fit
from dfo_dist.runtime.record.accounts import Accounts
from dfo_dist.runtime.record.history import BATCH_BYTES

MAGIC_BYTES = 8  # "ARROW1" and padding, before the stream
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
MERGED_RECORDS = 1000  # a batch takes kilobytes of memory however few rows it has, so records are merged when read


@dataclass
class Contents:
    batches: list[pa.RecordBatch] = field(default_factory=list)
    accounts: Accounts = field(default_factory=Accounts)
    unread: int = 0  # bytes after the last whole record of a stream that has no proper end


@dataclass
class _Sink:
    """What Arrow writes to, so that the file behind it can be opened anew."""

    file: IO[bytes]
    closed = False

    def write(self, data: bytes) -> int:
        return self.file.write(data)


class Journal:
    """Replaces the file at `path`, in one atomic step, by one that holds `batches` and can be appended to."""

    def __init__(self, path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], accounts: Accounts) -> None:
        self.appended = 0
        self._accounts, self._fits = accounts, 0
        self._empty = pa.RecordBatch.from_pylist([], schema)
        with replacing(path) as draft, open(draft, "wb") as file:
            self._sink = _Sink(file)
            self._writer = pa.ipc.new_file(self._sink, schema)
            for batch in batches:
                self._write(batch)
            self._write(self._empty)
            self.sync()
        self._sink.file = path.open("ab")  # on a mounted bucket, a file that is renamed while open goes stale

    @property
    def _file(self) -> IO[bytes]:
        return self._sink.file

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
            self._file.flush()
            self.sync()

    def abandon(self) -> None:
        """Close the file as it is, after a write has failed."""
        with contextlib.suppress(OSError):
            self._file.close()

    def _write(self, batch: pa.RecordBatch) -> None:
        accounts = json.dumps({**vars(self._accounts), "fits": self._accounts.fits[self._fits :]}).encode()
        self._writer.write_batch(batch, {"accounts": accounts, "crc32": _checksum(batch, accounts)})
        self._file.flush()
        self._fits = len(self._accounts.fits)


def read(path: Path) -> Contents:
    """Every whole record."""
    contents, group, size = Contents(), [], 0
    with pa.OSFile(str(path)) as file:
        end = 0
        for batch, accounts in _records(file):
            fits = contents.accounts.fits
            fits += (Fit(*fit) for fit in accounts.pop("fits"))
            contents.accounts = Accounts(**accounts, fits=fits)
            group.append(batch)
            size, end = size + file.tell() - end, file.tell()
            if len(group) == MERGED_RECORDS or size >= BATCH_BYTES:
                contents.batches.append(pa.concat_batches(group))
                group, size = [], 0
        if group:
            contents.batches.append(pa.concat_batches(group))
        if file.read_at(len(END_OF_STREAM), end) != END_OF_STREAM:
            contents.unread = max(file.size() - end, 0)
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


def _records(file: pa.NativeFile) -> Iterator[tuple[pa.RecordBatch, dict]]:
    file.seek(MAGIC_BYTES)
    try:
        reader = pa.ipc.open_stream(file)
        for batch, metadata in reader.iter_batches_with_custom_metadata():
            batch.validate(full=True)
            if metadata[b"crc32"] != _checksum(batch, metadata[b"accounts"]):
                return
            yield batch, json.loads(metadata[b"accounts"])
    except (pa.ArrowException, OSError, KeyError) as error:
        if getattr(error, "errno", None):  # the disk failed, which says nothing about the record
            raise


def _checksum(batch: pa.RecordBatch, accounts: bytes) -> bytes:
    """Arrow checks a batch's shape but not its contents, which a power cut can leave as zeros."""
    crc = zlib.crc32(accounts)
    for column in batch.columns:
        if isinstance(column, pa.StringArray):
            crc = zlib.crc32("\n".join(text or "" for text in column.to_pylist()).encode(), crc)
        else:
            crc = zlib.crc32(getattr(column, "values", column).to_numpy(), crc)
    return b"%08x" % crc

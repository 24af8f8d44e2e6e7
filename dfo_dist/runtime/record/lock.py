"""The lock that keeps a second driver out of a run's folder."""

import contextlib
import errno
import fcntl
import os
import time
from pathlib import Path
from typing import IO

ATTEMPTS = 10  # a reader holds the lock for an instant, to learn whether a driver does
LEASE = 30.0  # seconds for which a dead driver's lease keeps out one on another machine
PATIENCE = 1.2  # leases, to see one run out

_held: set[IO[bytes]] = set()


class Lock:
    """`flock`, which ends with the process however that ends. Where the file system has none, a lease is renewed."""

    def __init__(self, folder: Path) -> None:
        self._path, self._lease = folder / "lock", folder / "lease"
        self._undo = contextlib.ExitStack()

    def acquire(self) -> bool:
        file = self._undo.enter_context(self._path.open("ab"))
        _held.add(file)
        self._undo.callback(_held.discard, file)
        for _ in range(ATTEMPTS):
            locked = _flock(file, fcntl.LOCK_EX)
            if locked is not False:
                return locked or self._take_lease()
            time.sleep(0.02)
        return False

    def release(self) -> None:
        self._undo.close()

    def is_held(self) -> bool:
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            locked = _flock(file, fcntl.LOCK_SH)
            return time.time() < self._lease.stat().st_mtime + LEASE if locked is None else not locked
        return False

    def _take_lease(self) -> bool:
        import filelock

        lease = filelock.SoftFileLease(self._lease, lease_duration=LEASE, thread_local=False)
        try:
            self._undo.enter_context(lease.acquire(timeout=PATIENCE * LEASE))
        except filelock.Timeout:
            return False
        return True


def _flock(file: IO[bytes], kind: int) -> bool | None:
    """None if the file system cannot lock. Lustre, Cray DVS and NFS each say so by another error."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


def _close_held() -> None:
    """A forked worker would otherwise keep the run locked after its driver had died."""
    while _held:
        _held.pop().close()


os.register_at_fork(after_in_child=_close_held)

"""Joining a running Ray, or starting an embedded one that listens on loopback only and contacts nothing."""

import contextlib
import logging
import math
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import psutil
import ray

from dfo_dist.runtime import log
from dfo_dist.runtime.programs.spawning import claiming
from dfo_dist.runtime.programs.watchdog import Guard, Watchdog
from dfo_dist.runtime.ray_start import private
from dfo_dist.runtime.ray_start.allocation import Allocation, available_cpus

MOST_SHARING = 32  # workers that an embedded Ray starts on request although the machine has fewer CPUs
WORKER_BYTES = 200 << 20  # that a worker needs before its objective has done anything
TEMP_LENGTH = 24  # Ray's sockets lie 80 characters below the temporary folder, and a socket's path ends at 103

_lock = threading.Lock()
_ours = contextlib.ExitStack()  # ends the connection, if it was made here
_users = 0
_embedded = False


@contextlib.contextmanager
def connected(address: str | None, workers: int | None, need: Mapping[str, float]) -> Iterator[bool]:
    """Be connected to Ray, and say whether it is embedded. Runs on several threads share one connection."""
    global _users, _embedded
    with _lock:
        if not ray.is_initialized():
            address = address or _running_address()
            _embedded = address in (None, "local")
            _ours.enter_context(embedded(_logical_cpus(workers, need)) if _embedded else _joined(address))
        elif address not in (None, "auto", "local", (used := ray.get_runtime_context().gcs_address)):
            log.warning("This process is already connected to Ray at %s, so address=%r is not used.", used, address)
        _users += 1
    try:
        yield _embedded
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _embedded = False
                _ours.close()


@contextlib.contextmanager
def embedded(cpus: int | None = None, **options: Any) -> Iterator[None]:
    """A private Ray on this machine, with `cpus` logical CPUs. The `options` are those of `ray.init`."""
    temp = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    allocation = Allocation.here()
    shares = {} if allocation is None else allocation.ray_options()
    options = shares | {"num_cpus": available_cpus() if cpus is None else cpus} | options
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(private.private())
        watchdog = Watchdog(temp if len(os.fsencode(temp)) <= TEMP_LENGTH else "/tmp")
        cleanup.callback(watchdog.dismiss)
        cleanup.callback(watchdog.guard.kill)  # Ray's agents outlive it by a minute
        cleanup.enter_context(_session(partial(_start, watchdog.guard, options)))
        yield


def _start(guard: Guard, options: dict[str, Any]) -> None:
    with private.starting(), claiming(guard.mark, {}, whole_process=False):
        private.init_embedded(guard.scratch, logging_level=logging.ERROR, **options)


@contextlib.contextmanager
def _session(init: Callable[[], Any]) -> Iterator[None]:
    """Ray's processes die with the thread that started them, so that is one which lasts as long as they should."""
    with ThreadPoolExecutor(1, "dfo-dist-ray") as keeper:
        started = keeper.submit(init)
        try:
            _keeping_sigterm(started.result)
            yield
        finally:
            wait([started])
            _keeping_sigterm(ray.shutdown)


def _keeping_sigterm(function: Callable[[], Any]) -> None:
    """Ray's core takes over SIGTERM when it starts, and resets it when it stops, without Python's knowledge."""
    try:
        function()
    finally:
        handler = signal.getsignal(signal.SIGTERM)
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _logical_cpus(workers: int | None, need: Mapping[str, float]) -> int:
    """Asking for more workers than CPUs shares the CPUs, as it would in a process pool; not so in an allocation."""
    cpus = available_cpus()
    if workers is None or need.get("CPU") != 1 or Allocation.here():
        return cpus
    shared = max(cpus, min(math.ceil(workers), MOST_SHARING, psutil.virtual_memory().available // WORKER_BYTES))
    if workers > cpus:
        log.warning("workers=%d, but this machine has %d CPUs: %d workers will share them.", workers, cpus, shared)
    return shared


def _running_address() -> str | None:
    """The cluster in RAY_ADDRESS, or else the one from this machine's last `ray start`, if that still answers."""
    if address := os.environ.get("RAY_ADDRESS"):
        return address
    with contextlib.suppress(OSError, ValueError):
        if address := private.last_started_address():
            host, port = address.rsplit(":", 1)
            socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
            return address
    return None


def _joined(address: Any) -> contextlib.AbstractContextManager[None]:
    if "://" in address:
        raise ValueError(
            f"address={address!r} would need Ray Client, which cannot stream results. "
            "Run the driver on a node of the cluster, for example with `ray job submit`, with address='auto'."
        )
    return _session(partial(ray.init, address, logging_level=logging.ERROR))

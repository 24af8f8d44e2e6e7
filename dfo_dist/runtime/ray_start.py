"""Joining a running Ray, or starting an embedded one that listens on loopback only and contacts nothing."""

import contextlib
import logging
import math
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import psutil
import ray
from ray._private import node, ray_constants, utils
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from dfo_dist.runtime.executor import log
from dfo_dist.runtime.watchdog import Watchdog, marking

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
    watchdog = Watchdog(temp if len(os.fsencode(temp)) <= TEMP_LENGTH else "/tmp")
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(watchdog.dismiss)
        cleanup.callback(watchdog.guard.kill)  # Ray's agents outlive it by a minute
        cleanup.enter_context(_private())
        cleanup.callback(_keeping_sigterm, ray.shutdown)
        with (
            marking(watchdog.guard.mark),
            mock.patch.object(node.Node, "start_api_server"),  # it asks cloud metadata servers where it is
            mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),  # it uploads the whole folder
        ):
            cpus = available_cpus() if cpus is None else cpus
            _init("local", num_cpus=cpus, include_dashboard=False, _temp_dir=watchdog.guard.scratch, **options)
        yield


def available_cpus() -> int:
    """What this process may use, by its container, its affinity and its Slurm allocation."""
    limits = [int(utils.get_num_cpus()), int(os.environ.get("SLURM_CPUS_ON_NODE", 0))]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    return min(filter(None, limits), default=1)


def _logical_cpus(workers: int | None, need: Mapping[str, float]) -> int:
    """Asking for more workers than CPUs shares the CPUs, as it would in a process pool; not so in an allocation."""
    cpus = available_cpus()
    if workers is None or need.get("CPU") != 1 or "SLURM_CPUS_ON_NODE" in os.environ:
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
        if address := utils.read_ray_address():
            host, port = address.rsplit(":", 1)
            socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
            return address
    return None


@contextlib.contextmanager
def _joined(address: Any) -> Iterator[None]:
    if "://" in address:
        raise ValueError(
            f"address={address!r} would need Ray Client, which cannot stream results. "
            "Run the driver on a node of the cluster, for example with `ray job submit`, with address='auto'."
        )
    try:
        _init(address)
        yield
    finally:
        _keeping_sigterm(ray.shutdown)  # this only disconnects


@contextlib.contextmanager
def _private() -> Iterator[None]:
    """Loopback addresses, no usage reports, and a token that nobody else has and no file holds."""
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what selects loopback on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",  # at Ray's 15, any other job starves them
    }
    earlier = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(earlier)
        AuthenticationTokenLoader.instance().reset_cache()


def _init(address: str, **options: Any) -> None:
    _keeping_sigterm(ray.init, address, logging_level=logging.ERROR, **options)


def _keeping_sigterm(function: Any, *args: Any, **options: Any) -> None:
    """Ray takes over SIGTERM when it starts, and resets it when it stops."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with mock.patch.object(utils, "set_sigterm_handler"):
            function(*args, **options)
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)

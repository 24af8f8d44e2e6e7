"""Processes for the benchmark's runs, which end when their parent does."""

import contextlib
import logging
import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from threadpoolctl import threadpool_limits

from dfo_dist.runtime import log


def prepare() -> None:
    threadpool_limits(1)
    log.setLevel(logging.ERROR)  # some problems do ignore a variable


@contextlib.contextmanager
def pool(processes: int) -> Iterator[ProcessPoolExecutor]:
    """dfo_dist takes a signal as the end of one run, so a worker that is not killed goes on to the next."""
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(processes, initializer=_begin) as executor:
        try:
            yield executor
        except BaseException:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _begin() -> None:
    prepare()
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    multiprocessing.parent_process().join()
    os._exit(1)

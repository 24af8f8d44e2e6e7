import contextlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from tests.runtime.support import sampling


@pytest.fixture(scope="session")
def process_pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=["inline", "threads", "processes", "ray"])
def executor(request):
    """Each real executor in turn."""
    with contextlib.ExitStack() as stack:
        if request.param == "threads":
            yield stack.enter_context(ThreadPoolExecutor(8))
        elif request.param == "processes":
            yield request.getfixturevalue("process_pool")
        else:
            if request.param == "ray":
                request.getfixturevalue("ray_cluster")
            yield request.param


@pytest.fixture
def sampler():
    with sampling() as method:
        yield method


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

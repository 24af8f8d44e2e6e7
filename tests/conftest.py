"""What all tests share: one Ray, on loopback."""

import contextlib
import os
from pathlib import Path

import pytest

# No Ray that a test starts, by whatever means, may leave loopback, report usage or join a cluster of the user's.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="disabled:"
)
os.environ["RAY_ADDRESS"] = "local"


@pytest.fixture(scope="session")
def ray_cluster():
    """An embedded Ray with 8 logical CPUs, which runs in this process join. For another, use a subprocess."""
    from dfo_dist.runtime.ray_start import embedded

    with contextlib.ExitStack() as stack:
        with contextlib.chdir(Path(__file__).parents[1]):  # Ray's workers import from the folder that it started in
            stack.enter_context(embedded(8))
        yield

"""Several nodes, real kills and Ray's real autoscaler."""

import tempfile
from pathlib import Path

import pytest

from tests.runtime.support import run_isolated


@pytest.mark.parametrize("scenario", ["nodes_come_and_go", "autoscaling", "short_of_memory", "gpus"])
def test_a_cluster_that_changes(scenario, tmp_path):
    command = ["python", Path(__file__).with_name("scenarios.py"), scenario]
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # the watchdogs end with the namespace, and cannot tidy up
        run_isolated(command, tmp_path, TMPDIR=short, RAY_TMPDIR=short)

"""Several nodes, real kills and Ray's real autoscaler."""

from pathlib import Path

import pytest

from tests.runtime.support import run_isolated


@pytest.mark.parametrize("scenario", ["nodes_come_and_go", "autoscaling"])
def test_a_cluster_that_changes(scenario, tmp_path):
    run_isolated(["python", Path(__file__).with_name("scenarios.py"), scenario], tmp_path)

"""The Python examples, run as users run them: on Ray, with default settings."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.support import NO_THREAD_VARIABLES

EXAMPLES = Path(__file__).parents[1] / "examples"


def output_of(name, folder):
    env = {variable: value for variable, value in os.environ.items() if variable not in NO_THREAD_VARIABLES}
    command = [sys.executable, EXAMPLES / name]
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.startswith("Converged")
    return ran.stdout


def test_calibrate_finds_the_published_rates(tmp_path):
    output = output_of("calibrate.py", tmp_path)
    assert float(re.search(r"Sum of squares: (\S+)", output)[1]) == pytest.approx(19.872, rel=1e-3)
    rates = [float(rate) for rate in re.findall(r"k\d = (\S+)", output)]
    assert rates == pytest.approx([5.926e-5, 2.963e-5, 2.047e-5, 2.745e-4, 3.998e-5], rel=0.03)


def test_cantilever_agrees_with_beam_theory(tmp_path):
    output = output_of("cantilever.py", tmp_path)
    assert float(re.search(r"Deflection: (\S+)", output)[1]) == pytest.approx(16 / 27, rel=0.02)
    depths = re.findall(r"m: +(\S+) mm \(beam theory: +(\S+) mm", output)
    assert [float(found) for found, _ in depths[:-1]] == pytest.approx([float(d) for _, d in depths[:-1]], rel=0.03)

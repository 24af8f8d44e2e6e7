"""The examples, run as users run them. Those in Python run on Ray, with default settings."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from dfo_dist import load
from dfo_dist.cli import main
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


def test_the_jib_is_as_light_as_its_limits_allow(tmp_path):
    output = output_of("jib.py", tmp_path)
    mass, stress, sag = (float(re.search(rf"{name}: (\S+)", output)[1]) for name in ("Mass", "Highest stress", "Sag"))
    assert mass == pytest.approx(14.8094, rel=1e-3) and stress <= 110 and sag <= 4  # SLSQP's, at each thickness


def test_the_diodes_forecast_narrows_when_the_hot_measurements_are_given_weight(tmp_path):
    assert shutil.which("ngspice"), "this test needs ngspice: apt-get install ngspice"
    folder = shutil.copytree(EXAMPLES / "diode", tmp_path / "diode", ignore=shutil.ignore_patterns("dfo-runs"))
    problem = folder / "diode.toml"
    truth = [7e-9, 1.8, 0.04, 1.15, 32e-12, 0.65, 0.42]

    def run():
        ran = CliRunner().invoke(main, ["run", str(problem), "--json", "--executor", "inline"], catch_exceptions=False)
        assert ran.exit_code == 0, ran.stderr
        result = load(json.loads(ran.stdout)["run_dir"])
        assert (abs(result.x - truth) < 3 * result.x_errors).all()
        assert abs(result.outputs["loss"] - 2.829) < result.output_errors["loss"]
        return result

    first = run()
    assert first.x_errors[3] == pytest.approx(0.1, rel=0.01)  # the prior's
    problem.write_text(problem.read_text().replace("weight = 0", "weight = 1"))
    second = run()
    assert second.history["x"][: first.nfev] == first.history["x"]
    assert second.output_errors["loss"] < first.output_errors["loss"] / 3

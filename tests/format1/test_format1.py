"""Folders that commit ddb1612 wrote open whole, and go on."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import dfo_dist
from dfo_dist.cli.problem import Problem
from dfo_dist.runtime.record import Record, journal
from dfo_dist.runtime.record.folder import Folder
from tests.format1.make import NAMES, bowl, decay, run

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    shutil.copytree(HERE / "runs", tmp_path / "dfo-runs")
    for path in [*HERE.glob("*.toml"), HERE / "decay.py", HERE / "measured.csv"]:
        shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "decay", raising=False)


def objective(name):
    if name.startswith("python"):
        return decay if "fit" in name else bowl
    simulation = Problem.read(Path(f"{name.removesuffix('-killed')}.toml")).simulation
    return lambda x: simulation.goal.sign * simulation(x)


def recorded(name):
    with open(HERE / "runs" / name / "history.arrow", "rb") as file:
        file.seek(8)
        return pa.ipc.open_stream(file).read_all()


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


@pytest.mark.parametrize("name", NAMES)
def test_it_loads_in_the_users_units(name, caplog):
    loaded, function = dfo_dist.load(f"dfo-runs/{name}"), objective(name)
    assert loaded.nfev == len(recorded(name)) and loaded.success != name.endswith("-killed") and not caplog.text
    assert loaded.fun == pytest.approx(function(loaded.x), abs=1e-12)
    for row in loaded.history.to_pylist()[::5]:
        assert row["residuals" if "cost" in loaded else "value"] == pytest.approx(function(row["x"]), abs=1e-12)
    if "cost" in loaded and loaded.success:
        variance = 2 * loaded.cost / (len(loaded.fun) - 2)
        np.testing.assert_allclose(variance * np.linalg.inv(loaded.jac.T @ loaded.jac), loaded.covariance, rtol=0.02)
    assert "Convergence" in dfo_dist.report(loaded).html()


@pytest.mark.parametrize("name", NAMES)
def test_it_resumes_and_pays_for_nothing_twice(name):
    before, finished = (dfo_dist.load(f"dfo-runs/{each}") for each in (name, name.removesuffix("-killed")))
    result, old = run(name), before.history.num_rows
    assert result.success and result.x == pytest.approx(finished.x, rel=2e-3)
    assert result.history[:old].to_pandas().astype(str).equals(before.history.to_pandas().astype(str))
    points, purposes = (result.history[column].to_pylist() for column in ("x", "purpose"))
    assert points[:old] == before.history["x"].to_pylist()
    assert all(
        x not in points[:old] or purpose in ("check", "repeat")
        for x, purpose in zip(points[old:], purposes[old:], strict=True)
    )
    assert name.endswith("-killed") or result.nfev == old + 2
    assert json.loads(Path(f"dfo-runs/{name}/run.json").read_text())["format"] == 2
    assert dfo_dist.load(f"dfo-runs/{name}").x.tolist() == result.x.tolist()


def test_it_takes_new_weights_and_a_forecast():
    edit("fit.toml", "weight = 0.5 }", "weight = 5 }\nhalf = { pattern = 'half = (\\S+)' }")
    result, other = run("fit"), run("fit-killed")
    assert result.success and result.x == pytest.approx(other.x, rel=2e-3) and result.nfev < len(recorded("fit")) + 14
    assert result.outputs["half"] == np.log(2) / result.x[1]
    assert result.output_errors["half"] == pytest.approx(np.log(2) / result.x[1] ** 2 * result.x_errors[1], rel=0.1)


def test_a_changed_simulation_is_refused():
    edit("decay.py", "amount / rate", "amount / rate + 0.01")
    with pytest.raises(ValueError, match="the output total is"):
        run("fit")
    assert json.loads(Path("dfo-runs/fit/run.json").read_text())["format"] == 1


@pytest.mark.parametrize("step", [(Folder, "write_problem"), (Record, "_rewrite"), (journal.Journal, "close")])
def test_a_kill_during_the_migration_loses_nothing(step, monkeypatch):
    before = dfo_dist.load("dfo-runs/fit").history
    edit("fit.toml", "total = {", "half = { pattern = 'half = (\\S+)' }\ntotal = {")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*step, lambda *_: 1 / 0)
        run("fit")
    after = dfo_dist.load("dfo-runs/fit").history
    assert [after[name] == before[name] for name in ("x", "residuals")] == [True, True]
    assert run("fit").success

"""check, run, status and report, as a user calls them."""

import json
import math
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import curve_fit

import dfo_dist
from dfo_dist.simulators import Function, Simulator
from tests.cli.conftest import MODEL

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = [sys.executable, "-m", "dfo_dist.cli"]
DOCUMENTED = (EXAMPLES.parent / "docs/cli.md").read_text().split("```toml")[1].split("```")[0]
AMPLIFIER = """Non-inverting amplifier, whose control block has no quit
V1 in 0 DC 1
E1 out 0 in minus 1e9
R1 out minus {{r1:12.5e}}
R2 minus 0 4.7k
.control
op
let gain = v(out)
print gain
.endc
.end
"""


@pytest.fixture
def ngspice():
    assert shutil.which("ngspice"), "this test needs ngspice: apt-get install ngspice"


def test_help_imports_nothing_heavy():
    code = "import sys, dfo_dist.cli; print([m for m in ('numpy', 'ray', 'pydantic', 'rich') if m in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_check_runs_the_start_once(problem, dfo, tmp_path):
    log = tmp_path / "calls.log"
    path = problem(model=f"open({str(log)!r}, 'a').write('call\\n'); print('gain = 0\\ngain = 1.5D+03\\nloss = 7')")
    checked = dfo("check", path, "--keep", tmp_path / "kept")
    assert checked.exit_code == 0
    rows = [line.split() for line in checked.stdout.splitlines()]
    assert ["gain", "1500", "3", "the", "last", "of", "2", "matches"] in rows
    assert ["b", "1000", "100", "100000", "log"] in rows
    assert "The evaluation took" in checked.stdout
    assert log.read_text() == "call\n"
    assert (tmp_path / "kept/deck").read_text() == "a 4.0\nb 1000.0\n"
    assert dfo("check", path, "--keep", tmp_path / "kept").exit_code == 2


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        ("raise SystemExit('\\x1b[2Jlicence server is down')", [], "licence server is down"),
        ("print('gain = 1')", [], "output loss: the pattern"),
        ("", [("command = [", "command = ['no-such-program', ")], "cannot start no-such-program"),
        ("import time; time.sleep(60)", [("[run]", "[run]\ntimeout = 0.1")], "timeout"),
    ],
)
def test_a_start_that_fails(problem, dfo, model, changes, message):
    path = problem(*changes, model=model)
    checked, ran = dfo("check", path), dfo("run", path, "--json")
    assert (checked.exit_code, ran.exit_code) == (1, 1)
    assert message in checked.stderr
    assert "\x1b" not in checked.stderr
    assert message in json.loads(ran.stdout)["message"]
    assert json.loads(ran.stdout)["reason"] == "objective_failed"
    assert len(list(path.parent.glob("dfo-runs/problem/failures/*/deck"))) > 1
    assert dfo("report", path).exit_code == 0


def test_run_stops_resumes_and_converges(problem, dfo, tmp_path, monkeypatch):
    path = problem()
    assert "has no recorded run" in dfo("status", path).stderr
    stopped = dfo("run", path, "--max-evals", 5, "--json")
    assert (stopped.exit_code, json.loads(stopped.stdout)["nfev"]) == (3, 5)
    assert "5 evaluations" in stopped.stderr
    early = dfo_dist.load(tmp_path / "dfo-runs/problem").history

    monkeypatch.chdir(tmp_path / "dfo-runs")
    finished = dfo("run", "../problem.toml", "--json")
    result = json.loads(finished.stdout)
    assert (finished.exit_code, result["success"]) == (0, True)
    assert result["x"] == pytest.approx({"a": 3, "b": 2000}, rel=1e-5)
    assert result["outputs"] == pytest.approx({"gain": 3, "loss": 5}, rel=1e-5)
    history = dfo_dist.load(result["run_dir"]).history
    assert history["x"][:5].to_pylist() == early["x"].to_pylist()
    assert history["x"][0].as_py() == [4, 1000]
    best = Path(result["run_dir"], "best/deck").read_text().split()
    assert [float(best[1]), float(best[3])] == pytest.approx([3, 2000], rel=1e-5)

    assert json.loads(dfo("status", result["run_dir"], "--json").stdout)["x"] == result["x"]
    assert f"{result['x']['b']:.8g}" in dfo("status", path).stdout
    assert dfo("status").stdout == dfo("status", path).stdout
    again = dfo("run", path, "--json")
    assert again.exit_code == 0
    assert json.loads(again.stdout)["nfev"] <= result["nfev"] + 2


@pytest.mark.parametrize("change", [{"deck": "a {{a}}\nb 1{{b}}\n"}, {"model": MODEL.replace("6 -", "7 -")}])
def test_a_changed_problem_is_not_resumed(problem, dfo, tmp_path, change):
    dfo("run", problem(), "--max-evals", 6)
    before = (tmp_path / "dfo-runs/problem/history.arrow").read_bytes()
    refused = dfo("run", problem(**change))
    assert refused.exit_code == 2
    assert "--run-dir" in refused.stderr
    assert (tmp_path / "dfo-runs/problem/history.arrow").read_bytes() == before


def test_a_run_resumes_with_another_start_and_wider_bounds(problem, dfo, tmp_path):
    dfo("run", problem(), "--max-evals", 6)
    early = dfo_dist.load(tmp_path / "dfo-runs/problem").history["x"].to_pylist()
    resumed = dfo("run", problem(("start = 1e3, lower = 100", "start = 50, lower = 1")), "--json")
    assert json.loads(resumed.stdout)["x"] == pytest.approx({"a": 3, "b": 2000}, rel=1e-5)
    assert dfo_dist.load(tmp_path / "dfo-runs/problem").history["x"].to_pylist()[:6] == early


def test_a_warm_start_matches_parameters_by_name(problem, dfo, tmp_path):
    first = json.loads(dfo("run", problem(), "--json").stdout)
    a = "a = { start = 4, lower = 2.5, upper = 10 }\n"
    changes = (a, ""), ("log = true }\n", "log = false }\n" + a), ("[run]", "[run]\nwarm_start = 'dfo-runs/problem'")
    warm = dfo("run", problem(*changes), "--json", "--run-dir", tmp_path / "warm", "--max-evals", 2)
    assert json.loads(warm.stdout)["x"] == pytest.approx(first["x"], rel=1e-5)


def test_errors_of_log_parameters_are_in_the_users_units():
    t = np.linspace(0, 5, 30)
    y = 2e3 * np.exp(-0.7 * t) + np.random.default_rng(0).normal(0, 20, t.size)
    best, covariance = curve_fit(lambda t, a, k: a * np.exp(-k * t), t, y, [2e3, 0.7])
    parameters = {"a": {"start": 1e3, "log": True}, "k": {"start": 1.0}}
    seen = []
    decay = Function(lambda a, k: a * np.exp(-k * t) - y, parameters=parameters, least_squares=True)
    result = decay.optimize(executor="inline", run_dir=False, callback=seen.append, tol=1e-10)
    assert np.allclose(result.x, best, rtol=1e-4)
    assert np.allclose(seen[-1], best, rtol=1e-2)
    assert np.allclose(result.covariance, covariance, rtol=0.03)
    assert np.allclose(result.x_errors, np.sqrt(np.diag(covariance)), rtol=0.02)
    assert np.allclose(result.jac[:, 0], np.exp(-best[1] * t), atol=1e-2)


def test_maximising_keeps_the_users_sign(tmp_path):
    hill = Function(
        lambda x: 5 - math.log(x / 30) ** 2,
        parameters={"x": {"start": 1, "log": True}},
        outputs={"height": {"maximize": True}},
    )
    result = hill.optimize(executor="inline", run_dir=tmp_path / "run", target=4.9)
    assert result.status is dfo_dist.Status.TARGET
    assert 4.9 <= result.fun <= 5
    assert dfo_dist.load(tmp_path / "run").fun == result.fun == max(result.history["value"].to_pylist())


def test_a_live_run_is_read_and_interrupted(problem, dfo, tmp_path):
    gate = tmp_path / "waiting"
    model = f"""
        import os, time
        if open("deck").read() != "a 4.0\\nb 1000.0\\n":
            open({str(gate)!r}, "w"), time.sleep(120)
        print("gain = 1\\nloss = 1")
    """
    path = problem(model=model)
    with subprocess.Popen([*COMMAND, "run", path, "--json"], stdout=subprocess.PIPE) as running:
        try:
            while not gate.exists() and running.poll() is None:
                time.sleep(0.05)
            live = json.loads(dfo("status", path, "--json").stdout)
            assert (live["alive"], live["reason"], live["x"]) == (True, "running", {"a": 4, "b": 1000})
            assert dfo("report", path).exit_code == 0
            assert "Another driver" in dfo("run", path).stderr
        finally:
            running.send_signal(signal.SIGINT)
        assert json.loads(running.communicate(timeout=60)[0])["reason"] == "interrupted"
    assert running.returncode == 130


def test_an_ngspice_error_is_not_taken_for_a_missing_quit(write, dfo, ngspice):
    write("filter.cir.in", AMPLIFIER.replace("print gain", "print gain\nlet broken = v(nowhere)"))
    checked = dfo("check", write("filter.toml", DOCUMENTED))
    assert checked.exit_code == 1
    assert "exited with 1" in checked.stderr


def test_the_documented_file_on_ray(write, ngspice):
    write("filter.cir.in", AMPLIFIER)
    path = write("filter.toml", DOCUMENTED)
    ran = subprocess.run([*COMMAND, "run", "filter.toml", "--json"], cwd=path.parent, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    r1 = json.loads(ran.stdout)["x"]["r1"]
    assert r1 == pytest.approx(4700, rel=1e-4)
    assert r1 == float(f"{r1:12.5e}")
    assert f"{r1:12.5e}" in (path.parent / "dfo-runs/filter/best/filter.cir").read_text()


def test_a_function_on_ray_leaves_stdout_to_the_result(write):
    write("helper_of_model.py", "CENTRE = 3")
    write(
        "model.py",
        """
        import os
        from helper_of_model import CENTRE
        def f(x):
            os.write(1, b"chatter\\n")
            return (x - CENTRE) ** 2 + float(open("offset.txt").read())
        """,
    )
    write("offset.txt", "1")
    path = write("p.toml", "simulation.function = 'model.py:f'\nparameters.x.start = 1\n")
    ran = subprocess.run([*COMMAND, "run", path, "--json"], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["x"]["x"] == pytest.approx(3, rel=1e-3)


def test_ray_workers_need_no_access_to_the_folder(write, tmp_path, ray_cluster):
    write("case/sim", '#!/bin/sh\nawk -f model.awk deck || { echo "too hot" >&2; exit 1; }\n')
    write("case/model.awk", '{ if ($1 > 2) exit 1; printf "f = %.12e\\n", ($1 - 3)^2 }')
    write("case/deck.in", "{{t}}\n")
    simulator = Simulator(
        ["./sim"],
        templates={"deck.in": "deck"},
        links=["model.awk"],
        parameters={"t": {"start": 1}},
        outputs={"f": {"pattern": r"f = (\S+)"}},
        folder=tmp_path / "case",
    )
    shutil.rmtree(tmp_path / "case")
    result = simulator.optimize(workers=4, max_evals=60, run_dir=tmp_path / "run")
    assert 1.7 < result.x[0] <= 2
    assert float((tmp_path / "run/best/deck").read_text()) == result.x[0]
    kept = list(tmp_path.glob("run/failures/*/dfo-stderr.txt"))
    assert 0 < len(kept) == min(result.nfail, 20)
    assert kept[0].read_text() == "too hot\n"


def test_the_filter_example(dfo, tmp_path, ngspice):
    problem = EXAMPLES / "filter/filter.toml"
    ran = dfo("run", problem, "--json", "--executor", "inline", "--run-dir", tmp_path / "run")
    assert ran.exit_code == 0
    outputs = json.loads(ran.stdout)["outputs"]
    wanted = np.loadtxt(EXAMPLES / "filter/chebyshev.csv", delimiter=",", skiprows=1)
    assert outputs["gain"] == pytest.approx(2, abs=1e-3)
    assert np.abs((outputs["decibels"] - wanted[:, 1]) * wanted[:, 2]).max() < 0.06

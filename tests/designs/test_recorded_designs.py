"""Designs in a run's folder and a problem file."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.optimize import LinearConstraint, NonlinearConstraint

import dfo_dist
from dfo_dist.cli import main
from dfo_dist.simulators import Function
from tests.designs.support import QUICK

MODEL = """
import sys
width, depth, ribs = float(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
print("mass =", width * depth + 0.3 * ribs)
print("sag =", 40 / (width * depth**3))
rows = [f"{i},{6 * (i + 1) / (width * depth**2 * (1 + ribs / 4))}" for i in range(5)]
open("stress.csv", "w").write("\\n".join(["place,stress", *rows, ""]))
"""
PROBLEM = """
[simulation]
command = ["python3", "-S", "beam.py", "{{width}}", "{{depth}}", "{{ribs}}"]
[parameters]
width = { start = 2, values = [0.5, 1, 1.5, 2, 3] }
depth = { start = 2, lower = 0.5, upper = 10 }
ribs = { start = 1, lower = 0, upper = 6, integer = true }
[outputs]
mass = { pattern = 'mass = (\\S+)' }
sag = { pattern = 'sag = (\\S+)', upper = 5 }
stress = { file = "stress.csv", upper = 2 }
[constraints]
slender = { linear = { depth = 1, width = -3 }, upper = 0 }
[run]
workers = 8
executor = "inline"
seed = 0
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("beam.py").write_text(MODEL)


def command(*words, problem=PROBLEM):
    Path("beam.toml").write_text(problem)
    return CliRunner().invoke(main, [*words, "beam.toml"], catch_exceptions=False)


def lightest(stress):
    widths, ribs = np.meshgrid([0.5, 1, 1.5, 2, 3], range(7))
    depths = np.maximum((8 / widths) ** (1 / 3), np.sqrt(30 / stress / widths / (1 + ribs / 4)))
    return (widths * depths + 0.3 * ribs)[depths <= 3 * widths].min()


def solve(*limits, **options):
    constraints = [NonlinearConstraint(lambda x: [x @ x, x[0]], -np.inf, limits[0]), *limits[1:]]
    return dfo_dist.minimize(np.sum, [0.2, 0.1], constraints=constraints, **QUICK | {"run_dir": "run"} | options)


def test_a_design_from_the_command_line():
    checked = command("check").stdout
    assert "5 values ≤ 2, of which the start breaks 2" in checked and "slender" in checked
    first = json.loads(command("run", "--json").stdout)
    assert first["success"] and first["fun"] == pytest.approx(lightest(2), rel=3e-4) and first["maxcv"] == 0
    assert len(first["margins"]["stress"]) == 5 and first["multipliers"]["stress"][4] > 0 == first["multipliers"]["sag"]
    assert "stress[4]" in command("status").stdout
    page = Path(command("report").stdout.strip()).read_text()
    assert "<h2>Limits</h2>" in page and "slender" in page and "stress[4]" in page

    again = json.loads(command("run", "--json", problem=PROBLEM.replace("upper = 2 }", "upper = 2.2 }")).stdout)
    assert again["success"] and again["fun"] == pytest.approx(lightest(2.2), rel=3e-4)
    assert again["rounds"] - first["rounds"] <= 4
    width, depth, _ = np.array(dfo_dist.load(again["run_dir"]).history["x"].to_pylist()).T
    assert set(width) <= {0.5, 1, 1.5, 2, 3} and (depth <= 3 * width).all()


def test_a_new_limit_on_a_table_that_was_kept_reuses_it():
    first = json.loads(command("run", "--json", problem=PROBLEM.replace(", upper = 2 }", " }").replace(
        "(\\S+)' }", "(\\S+)', minimize = true }")).stdout)  # fmt: skip
    result = dfo_dist.load(json.loads(command("run", "--json").stdout)["run_dir"])
    assert result.success and result.fun == pytest.approx(lightest(2), rel=3e-4)
    assert np.isfinite(result.history["violation"].to_numpy()[: first["nfev"]]).all()


def test_an_infeasible_design_is_no_success():
    ran = command("run", "--max-evals", "400", problem=PROBLEM.replace("upper = 5 }", "upper = 1e-3 }"))
    assert ran.exit_code == 3 and "It breaks sag" in ran.stdout and "broken" in ran.stdout
    assert dfo_dist.load("dfo-runs/beam").status is dfo_dist.Status.INFEASIBLE
    assert "broken" in Path(command("report").stdout.strip()).read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("upper = 5 }", "upper = 5, lower = 6 }", "no value lies within"),
        ("upper = 5 }", "upper = 5, equals = 4 }", "not both"),
        ("depth = 1,", "dept = 1,", "'dept' is not a parameter"),
        (", upper = 0 }", " }", "give lower, upper or equals"),
        (", upper = 0 }", ", upper = -99 }", "no allowed point"),
        ("start = 1,", "start = 1.5,", "whole number"),
        ("start = 2, values", "start = 2.5, values", "one of the values"),
        ("{{width}}", "{{width:.0f}}", "would write 0.5 as"),
        ("mass = (\\S+)' }", "mass = (\\S+)', minimize = 'min' }", "minimize"),
    ],
)
def test_a_fault_in_the_file_is_named_with_its_line(old, new, words):
    ran = command("check", problem=PROBLEM.replace(old, new))
    assert ran.exit_code == 2 and words in ran.stderr and "line" in ran.stderr


def test_a_functions_worst_case():
    simulation = Function(
        lambda a, b: {"gain": [a - b**2, 4 - a - (b - 1) ** 2], "sum": a + b},
        parameters={"a": {"start": 1}, "b": {"start": 1}},
        outputs={"gain": {"maximize": "min"}, "sum": {"equals": 2}},
    )
    result = simulation.optimize(**QUICK)
    assert result.success and result.fun == pytest.approx(1.6875, rel=1e-4)
    assert result.x.sum() == pytest.approx(2, abs=2e-6) and result.fun == result.outputs["gain"].min()


def test_every_chooses_between_all_values_and_the_last():
    outputs = """
        all = { pattern = '= (\\S+)', every = true, upper = 9 }
        last = { file = "stress.csv", column = "place", every = false, lower = 3 }
        profile = { file = "stress.csv", column = "stress", every = true }
        [constraints]"""
    problem = PROBLEM.replace("[constraints]", outputs).replace("(\\S+)' }", "(\\S+)', minimize = true }")
    said = json.loads(command("run", "--json", problem=problem).stdout)["outputs"]
    assert said["all"] == [said["mass"], said["sag"]] and said["last"] == 4 and said["profile"] == said["stress"]


def test_an_evaluation_with_another_number_of_values_has_failed():
    limit = NonlinearConstraint(lambda x: [x @ x] * (3 if -0.8 < x[0] < 0.2 else 2), -np.inf, 2)
    result = dfo_dist.minimize(np.sum, [0.2, 0.1], constraints=limit, max_evals=30, **QUICK | {"run_dir": "run"})
    errors = dfo_dist.load("run").history["error"].drop_null().to_pylist()
    assert len(errors) == result.nfail > 0 and "has 3 values, where 2 are expected" in errors[0]


def test_a_stopped_run_resumes_and_loads():
    early = solve(2, LinearConstraint([1, 0], lb=-0.5), max_evals=12)
    assert not early.success and dfo_dist.load("run").x.tolist() == early.x.tolist()
    Path("run/result.json").unlink()
    assert dfo_dist.load("run").margins["constraints[0]"] == pytest.approx(early.margins["constraints[0]"])
    result = solve(2, LinearConstraint([1, 0], lb=-0.5))
    assert result.success and result.fun == pytest.approx(-0.5 - 1.75**0.5, rel=3e-4)
    assert solve(2, LinearConstraint([1, 0], lb=-0.5)).rounds == result.rounds + 1


def test_a_changed_limit_reuses_the_simulations():
    first, result = solve(2), solve(1.5)
    assert result.success and result.fun == pytest.approx(-(3**0.5), rel=3e-4) and result.rounds - first.rounds <= 4
    assert result.history["x"][: first.nfev] == first.history["x"]


def test_a_new_constraint_goes_on_from_the_old_answer():
    first, result = solve(2), solve(2, {"type": "ineq", "fun": lambda x: x + 0.9})
    assert result.success and result.x == pytest.approx([-0.9, -0.9], rel=1e-3)
    assert result.history["x"][first.nfev].as_py() == pytest.approx(first.x)


def test_a_changed_constraint_is_not_mixed_in():
    solve(2)
    changed = NonlinearConstraint(lambda x: [2 * x @ x, x[0]], -np.inf, 2)
    with pytest.raises(ValueError, match=r"has changed.*constraints\[0\]"):
        dfo_dist.minimize(np.sum, [0.2, 0.1], constraints=changed, **QUICK | {"run_dir": "run"})


@pytest.mark.parametrize("plain", [False, True])
def test_a_warm_start(plain):
    first = dfo_dist.minimize(np.sum, [0, 0], bounds=[(-1.1, 1)] * 2, **QUICK) if plain else solve(2)
    result = solve(1.5, run_dir=False, warm_start=first)
    assert result.success and result.fun == pytest.approx(-(3**0.5), rel=3e-4)

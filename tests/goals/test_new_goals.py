"""A new goal goes on from the old simulations, and a new simulation never does."""

import json
import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import dfo_dist
from dfo_dist.runtime.record.folder import Folder
from tests.goals.aquifer import INLINE, Aquifer, kept, model, observe

HEAD = {"observations": "head.csv", "sigma": 0.05}
CHANGES = {
    "weight": {"peak": {"target": 3.3, "sigma": 0.01}},
    "target": {"peak": {"target": 3.6, "sigma": 0.1}},
    "logarithms": {"head": HEAD | {"log": True}},
    "dropped": {"peak": None},
    "loss": {"options": {"loss": "cauchy", "f_scale": 0.5}},
    "prior": {"parameters": {"rate": {"start": 0.4, "log": True, "prior": {"mean": 0.25, "sigma": 0.05}}}},
    "another column": {"flow": {"observations": "flow.csv", "sigma": 0.02}},
    "a new output": {"delay": {"target": 5.0, "sigma": 0.05}},
    "a tie": {"parameters": {"inflow": {"tied": {"to": "depth", "factor": 0.16}}}},
    "a constant": {"parameters": {"inflow": {"value": 0.52}}},
    "no logarithm": {"parameters": {"rate": {"start": 0.3}}},
}


def afresh(aquifer, **change):
    return aquifer.fit(**change | {"options": change.get("options", {}) | {"run_dir": False, "tol": 1e-10}})


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_goal_gives_its_own_answer_sooner(aquifer, change):
    observe("flow", [2, 4, 8])
    first, true = aquifer.fit(), afresh(aquifer, **change)
    result = aquifer.fit(**change)
    assert result.success and result.cost == pytest.approx(true.cost, abs=0.02) and kept() == result.x.tolist()
    assert result.rounds - first.rounds <= 4 and result.x_errors == pytest.approx(true.x_errors, rel=0.1)
    assert result.history["x"][: first.nfev] == first.history["x"] and dfo_dist.load("run").cost == result.cost


def test_new_observations_are_matched_to_the_recorded_tables(aquifer):
    first = aquifer.fit()
    measured = observe("head", [40, 3, 3, 30, 2])
    history = aquifer.fit().history[: first.nfev].to_pylist()
    for row in history:
        simulated = model(*row["x"])["head"][[39, 2, 2, 29, 1]]
        assert row["residuals"][:5] == pytest.approx((simulated - measured) / 0.05)
        assert row["value"] == pytest.approx(np.sum(np.square(row["residuals"])) / 2)


def test_an_output_that_is_dropped_is_still_there_when_it_comes_back(aquifer):
    first = aquifer.fit()
    aquifer.fit(peak=None)
    again = aquifer.fit()
    assert again.history["residuals"][: first.nfev] == first.history["residuals"] and len(aquifer.calls) <= 10


def test_the_file_holds_what_the_simulator_said_in_the_users_units(aquifer):
    aquifer.fit(delay={})
    blocks = json.loads(Path("run/run.json").read_text())["recorded"]
    assert [(block["name"], len(block["keys"])) for block in blocks] == [("head", 10), ("peak", 1), ("delay", 1)]
    for row, x in zip(pa.ipc.open_file("run/history.arrow").read_all().to_pylist(), aquifer.calls, strict=True):
        said = model(*x)
        expected = [*said["head"][:20:2], said["peak"], said["delay"]]
        assert row["x"] == x and row["outputs"] == (expected if np.isfinite(expected).all() else None)


def test_a_fit_can_become_a_maximum(aquifer):
    bounded = {"depth": {"start": 2.0, "lower": 1, "upper": 4}, "inflow": {"start": 1.0, "lower": 0, "upper": 2}}
    aquifer.fit(bounded)
    result = aquifer.fit(bounded, head=None, peak={"maximize": True})
    assert result.success and result.fun == result.outputs["peak"] == 6


def test_with_noise_a_new_target_is_not_blended_with_the_old():
    rng = np.random.default_rng(0)
    aquifer = Aquifer(lambda x, said: said | {"peak": said["peak"] + 0.02 * rng.normal()})
    aquifer.fit(peak={"target": 3.3, "sigma": 0.01})
    result = aquifer.fit(peak={"target": 3.4, "sigma": 0.01})
    assert result.success and result.x[0] + result.x[2] == pytest.approx(3.4, abs=0.025)
    assert kept() == result.x.tolist()


@pytest.mark.parametrize("output", ["peak", "delay"])
def test_a_change_near_the_best_point_alone_is_refused(aquifer, output):
    best, before = aquifer.fit(delay={}).x, Path("run/history.arrow").read_bytes()
    aquifer.change = lambda x, said: said | {output: said[output] + 0.01 * np.allclose(x, best, rtol=0.01)}
    with pytest.raises(ValueError, match=f"the output {output} is"):
        aquifer.fit(delay={})
    assert Path("run/history.arrow").read_bytes() == before


def test_a_plain_functions_new_weight_on_an_exactly_fitted_row_is_refused():
    def residuals(x, weight):
        return np.array([1e3 * (x[0] - 1), 1e3 * (x[0] - 2), weight * (x[1] - 3)])

    dfo_dist.least_squares(residuals, [1, 1], args=(1e-3,), run_dir="run", **INLINE)
    with pytest.raises(ValueError, match="residual 2 is"):
        dfo_dist.least_squares(residuals, [1, 1], args=(2e-3,), run_dir="run", **INLINE)


def test_a_newly_fixed_variable_does_not_skip_the_check():
    def fit(shift, fixed):
        bounds = [-9, fixed], [9, fixed]
        return dfo_dist.least_squares(
            lambda x: x[0] + x[1] * np.arange(3) - shift, [1, fixed], bounds=bounds, run_dir="run", **INLINE
        )

    fit(2, 0)
    with pytest.raises(ValueError, match="objective has changed"):
        fit(3, 0.1)
    assert fit(2, 0.1).x[0] == pytest.approx(1.9, abs=0.01)


@pytest.mark.parametrize("noise", ["normal", "heavy", "counts"])
def test_an_unchanged_noisy_objective_always_resumes(noise):
    rng = np.random.default_rng(0)
    draw = {
        "normal": lambda: rng.normal(size=20),
        "heavy": lambda: rng.standard_t(5, 20),
        "counts": lambda: rng.poisson(0.2, 20),
    }
    for trial in range(12):
        for budget in 12, 13:
            options = INLINE | {"run_dir": f"run{trial}", "max_evals": budget}
            result = dfo_dist.least_squares(lambda x: np.round(9 * x[0]) + draw[noise](), [1], **options)
        assert result.nfev == 13


def test_best_follows_the_answer_under_new_bounds(aquifer):
    aquifer.fit()
    result = aquifer.fit({"depth": {"start": 2.0, "upper": 2.5}})
    assert kept() == result.x.tolist() and result.x[0] == 2.5 and max(x[0] for x in aquifer.calls) == 2.5


def test_best_holds_a_warm_start_that_is_never_beaten(aquifer):
    first = aquifer.fit(options={"run_dir": "first", "tol": 1e-12})
    result = aquifer.fit(options={"warm_start": "first"})
    assert kept() == result.x.tolist() and result.cost <= first.cost


@pytest.mark.parametrize("limit", [{}, {"max_evals": 45}])
def test_best_holds_the_answer_under_noise(limit):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        result = Aquifer(lambda x, said, rng=rng: said | {"head": said["head"] + 0.03 * rng.normal(size=40)}).fit(
            options=limit
        )
        assert kept() == result.x.tolist() and result.nfev <= limit.get("max_evals", np.inf)
        Path("run").rename(f"run{seed}")


def test_a_halted_run_does_not_call_another_point_best():
    rng, rounds = np.random.default_rng(1), []

    def stop(x):
        rounds.append(x)
        if len(rounds) == 5:
            raise StopIteration

    aquifer = Aquifer(lambda x, said: said | {"head": said["head"] + 0.1 * rng.normal(size=40)})
    result = aquifer.fit(options={"callback": stop})
    name = "best" if result.x.tolist() == rounds[-1].tolist() else "lowest"
    assert kept(name) == rounds[-1].tolist() and Path("run/best").exists() == (name == "best")
    assert aquifer.fit().x.tolist() == kept() and not Path("run/lowest").exists()


@pytest.mark.parametrize("form", [lambda first: first, lambda first: first.run_dir], ids=["result", "folder"])
def test_a_warm_start_with_a_newly_fixed_parameter_starts_from_the_old_fit(aquifer, form):
    first = aquifer.fit(options={"run_dir": "first"})
    result = aquifer.fit({"inflow": {"start": 0.5, "lower": 0.5, "upper": 0.5}}, {"warm_start": form(first)})
    assert aquifer.calls[0] == pytest.approx([*first.x[:2], 0.5]) and result.success
    assert {x[2] for x in aquifer.calls} == {0.5} and result.rounds <= 4


def test_a_warm_start_takes_another_goal_and_another_order(aquifer):
    first = aquifer.fit(options={"run_dir": "first"})
    observe("head", range(2, 41, 3))
    problem = aquifer.problem()
    turned = type(problem)(aquifer, parameters=dict(reversed(problem.declared.items())), outputs={"head": HEAD})
    result = turned.optimize(warm_start=first, run_dir=False, **INLINE)
    assert result.x[::-1] == pytest.approx(afresh(aquifer, peak=None).x, rel=0.01) and result.rounds <= 3


def test_random_damage_never_gives_a_wrong_value_and_any_loss_is_reported(aquifer, caplog):
    whole = aquifer.fit(options={"max_evals": 6}, delay={}).history.drop_columns("residuals").to_pylist()
    path, rng, lost = Path("run/history.arrow"), np.random.default_rng(0), []
    data = path.read_bytes()
    Path("run/result.json").write_text("null")
    for trial in range(1500):
        damaged, place, length = bytearray(data), rng.integers(len(data)), rng.choice([1, 1, 4, 64])
        damaged[place : place + length] = [bytes(length), rng.bytes(length), b"\xff" * length][trial % 3]
        path.write_bytes(damaged)
        run = Folder("run").read()
        rows = run.history.table().to_pylist()
        assert rows == [row for row in whole if row in rows] and (run.loss or rows == whole)
        lost.append(len(whole) - len(rows))
    assert max(lost) == 2 and np.mean(lost) < 1  # the records after a damaged one are read
    path.write_bytes(data[:3000] + bytes(600) + data[3600:])
    with caplog.at_level(logging.WARNING):
        assert len(dfo_dist.load("run").history) < 6 and "torn or damaged" in caplog.text


def test_a_journal_that_is_cut_between_records_is_reported(aquifer, caplog):
    sizes = []
    aquifer.fit(options={"callback": lambda x: sizes.append(Path("run/history.arrow").stat().st_size)})
    Path("run/history.arrow").write_bytes(Path("run/history.arrow").read_bytes()[: sizes[0]])
    assert not dfo_dist.load("run").success and "evaluations are missing" in caplog.text

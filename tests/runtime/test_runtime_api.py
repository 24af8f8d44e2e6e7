"""The options, SciPy's conventions and the result."""

import io
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.optimize

import dfo_dist
from dfo_dist import Status
from tests.runtime.support import bowl, column, valley

INLINE = {"executor": "inline", "workers": 4, "run_dir": False}


def test_importing_the_package_loads_and_starts_nothing():
    code = (
        "import dfo_dist, sys, threading; print(sorted({'ray', 'torch', 'scipy'} & set(sys.modules)));"
        "dfo_dist.minimize, dfo_dist.load; print(sorted({'ray', 'torch'} & set(sys.modules)), threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split("\n")[:2] == ["[]", "[] 1"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"max_eval": 5}, TypeError, "'max_eval'. Did you mean 'max_evals'"),
        ({"budget": 5}, TypeError, "Did you mean 'max_evals'"),
        ({"n_jobs": 5}, TypeError, "Did you mean 'workers'"),
        ({"bound": None}, TypeError, "Did you mean 'bounds'"),
        ({"qqq": 5}, TypeError, "There are: workers, method"),
        ({"workers": 0}, ValueError, "workers"),
        ({"max_time": -1}, ValueError, "max_time"),
        ({"timeout": "1h"}, ValueError, "timeout"),
        ({"timeout": np.nan}, ValueError, "timeout"),
        ({"synchronous": "no"}, ValueError, "synchronous"),
        ({"executor": "dask"}, ValueError, "executor"),
        ({"resources": 4}, ValueError, "resources"),
        ({"resources": {"memory": "4GB"}}, ValueError, "bytes"),
        ({"resources": {"gpus": 1.5}}, ValueError, "whole"),
        ({"run_dir": 3}, ValueError, "run_dir"),
        ({"callback": 3}, TypeError, "callback"),
        ({"bounds": [(1, 2), (0, 1)]}, ValueError, r"x0\[0\]"),
        ({"constraints": [{"type": "eq"}]}, ValueError, "constraints"),
        ({"warm_start": ([[1, 2, 3]], [1])}, ValueError, "3 variables"),
        ({"warm_start": {"a": [1]}}, ValueError, "'x' and 'value'"),
        ({"args": (threading.Lock(),)}, TypeError, "cannot be sent.*lock"),
    ],
)
def test_bad_input_is_refused_before_ray_starts_and_leaves_no_folder(options, error, words):
    launch = mock.patch("dfo_dist.runtime.executors.ray.executor.RayExecutor.launch", side_effect=AssertionError)
    with launch, pytest.raises(error, match=words):
        dfo_dist.minimize(bowl, [0, 0], **options)
    assert not Path("dfo-runs").exists()


def test_it_is_a_custom_method_of_scipy():
    seen = []
    result = scipy.optimize.minimize(
        lambda x, centre: bowl(x - centre),
        [0, 0],
        args=(2,),
        method=dfo_dist.minimize,
        bounds=[(None, 2.5), (None, None)],
        tol=1e-6,
        callback=seen.append,
        options=INLINE,
    )
    assert isinstance(result, scipy.optimize.OptimizeResult) and result.success
    np.testing.assert_allclose(result.x, [2.5, 3], atol=1e-3)
    assert len(seen) == result.rounds and seen[-1].shape == (2,)
    assert "ftol=1e-06" in result.problem.options["settings"]


def test_derivatives_are_ignored_with_a_warning():
    with pytest.warns(RuntimeWarning, match="jac is ignored"):
        result = scipy.optimize.minimize(
            lambda x: (bowl(x), x), [0], jac=True, method=dfo_dist.minimize, options=INLINE
        )
    assert result.x == pytest.approx(1, abs=1e-4)


def test_args_and_kwargs_follow_scipy():
    assert dfo_dist.minimize(lambda x, c: bowl(x - c), [0, 0], [1, 2], **INLINE).x == pytest.approx([2, 3], abs=1e-4)
    result = dfo_dist.least_squares(lambda x, a, b, *, c: x - a - b - c, [0], args=[1, 2], kwargs={"c": 3}, **INLINE)
    assert result.x == pytest.approx(6)


def test_a_callback_sees_the_best_so_far_and_can_stop_the_run():
    seen = []

    def callback(intermediate_result):
        seen.append(intermediate_result)
        if len(seen) == 2:
            raise StopIteration

    result = dfo_dist.least_squares(valley, [-1.2, 1], callback=callback, **INLINE)
    assert (result.status, result.success, result.rounds, result.nfev) == (Status.CALLBACK, False, 2, seen[-1].nfev)
    np.testing.assert_array_equal(seen[-1].fun, valley(seen[-1].x))
    assert seen[-1].cost == min(column(result, "value"))


def test_an_error_in_the_callback_is_raised_and_nothing_is_lost():
    with pytest.raises(ZeroDivisionError):
        dfo_dist.minimize(bowl, [0, 0], callback=lambda x: 1 / 0, **INLINE | {"run_dir": "run"})
    saved = dfo_dist.load("run")
    assert saved.nfev >= 3 and not saved.alive


def test_each_run_gets_a_new_folder_unless_told_otherwise():
    folders = {dfo_dist.minimize(bowl, [0], executor="inline", max_evals=2).run_dir for _ in range(2)}
    assert dfo_dist.minimize(bowl, [0], max_evals=2, **INLINE).run_dir is None
    assert len(folders) == 2 and folders == {str(path.absolute()) for path in Path("dfo-runs").iterdir()}


def test_the_summary_is_short_and_says_where_the_time_went():
    result = dfo_dist.least_squares(valley, [-1.2, 1], **INLINE)
    text = str(result)
    assert text.startswith("Converged") and len(text.splitlines()) <= 10
    assert all(word in text for word in ("wall", "solver", "training", "busy", "on the CPU"))
    assert result.timing.wall == result.timing["wall"] > 0


@pytest.mark.parametrize(("terminal", "wanted", "shown"), [(1, None, 1), (0, None, 0), (0, True, 1), (1, False, 0)])
def test_progress_is_shown_in_a_terminal_or_on_request(terminal, wanted, shown, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: terminal
    result = dfo_dist.minimize(bowl, [0, 0], max_evals=8, progress=wanted, **INLINE)
    assert (f"best {result.fun:.8g} | 8 evaluations | 0/1 workers busy" in stream.getvalue()) == shown
    assert ("\r" in stream.getvalue()) == (terminal and shown)
    assert capsys.readouterr().out == ""


def test_an_ignored_variable_is_named_early_and_once(caplog):
    def objective(x):
        return (x[0] - 1) ** 4 + (x[2] + 1) ** 2

    objective.names = ["length", "colour", "mass"]
    warned = []
    dfo_dist.minimize(objective, [3, 3, 3], callback=lambda x: warned.append("colour" in caplog.text), **INLINE)
    assert any(warned[:4]) and caplog.text.count("colour") == 1 and "length" not in caplog.text


def test_only_points_that_the_objective_can_represent_are_evaluated():
    def objective(x):
        return bowl(x - 0.123456)

    objective.quantize = lambda x: np.round(x, 3)
    points = np.array(column(dfo_dist.minimize(objective, [0, 0], max_evals=40, **INLINE), "x"))
    np.testing.assert_array_equal(points, np.round(points, 3))

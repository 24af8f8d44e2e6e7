"""Real Ray, on the shared one-node cluster."""

import ctypes
import importlib
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import ray

import dfo_dist
from dfo_dist.runtime.executors.ray.executor import RayExecutor
from dfo_dist.runtime.executors.ray.remote import Trainer
from tests.runtime.support import Counted, Job, assert_ended, bowl, column, pids_in, tree_command, wait_until

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture
def importable(tmp_path, monkeypatch):
    """Writes modules into a folder that only `sys.path.insert` makes importable, and imports the first."""
    folder, before = tmp_path / "code", set(sys.modules)

    def write(files):
        for name, source in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(source)
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module(next(iter(files)).removesuffix(".py").split("/")[0])

    yield write
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


def value_at(objective, x, **options):
    result = dfo_dist.minimize(objective, [x], max_evals=1, **options)
    assert not result.nfail, result.message
    return result.fun


def test_a_run_joins_the_cluster_uses_all_of_it_and_leaves_it_running(sampler):
    result = dfo_dist.minimize(lambda x: time.sleep(0.3) or bowl(x), [0], max_evals=16)
    assert sampler.counts[0] == 8 and len(set(column(result, "worker"))) > 1
    assert ray.is_initialized() and "Ray actor" in result.trainer
    wait_until(lambda: ray.available_resources().get("CPU") == 8)


def test_resources_are_reserved_for_each_evaluation(sampler):
    def assigned(x):
        return ray.get_runtime_context().get_assigned_resources()["CPU"]

    assert dfo_dist.minimize(assigned, [0], resources={"cpus": 3}, max_evals=2).fun == 3
    assert sampler.task.workers == 2


def test_evaluations_see_the_drivers_folder_and_no_gpu(tmp_path):
    (tmp_path / "data.txt").write_text("7")
    assert value_at(lambda x: np.loadtxt("data.txt") + len(os.environ["CUDA_VISIBLE_DEVICES"]), 0) == 7


def test_lambdas_closures_and_bound_methods_travel():
    class Model:
        data = np.array([2.0])

        def error(self, x):
            self.data += 0  # what Ray delivers is read-only
            return (x[0] - self.data[0]) ** 2

    offset = 3
    assert [value_at(objective, 0) for objective in (lambda x: x[0] + offset, Model().error)] == [3, 4]


def test_a_sibling_module_travels_as_the_driver_sees_it(importable):
    source = "SCALE = 1\ndef f(x):\n    import helper_lazy\n    return SCALE * helper_lazy.VALUE\n"
    model = importable({"model_plain.py": source, "helper_lazy.py": "VALUE = 5"})
    assert value_at(model.f, 0) == 5
    model.SCALE = 2
    assert value_at(model.f, 0) == 10


def test_a_module_that_cannot_be_pickled_is_imported_instead(importable):
    source = "import threading\nLOCK = threading.Lock()\ndef f(x):\n    with LOCK:\n        return 6\n"
    assert value_at(importable({"model_locked.py": source}).f, 0) == 6


def test_a_package_travels_to_workers_that_cannot_see_its_folder(importable, tmp_path, monkeypatch):
    package = importable(
        {"plant/__init__.py": "def f(x):\n    from . import part\n    return part.N", "plant/part.py": "N = 9"}
    )
    put = ray.put
    monkeypatch.setattr(ray, "put", lambda value: (tmp_path / "code").rename(tmp_path / "gone") and put(value))
    assert value_at(package.f, 0) == 9


def test_workers_do_not_keep_code_that_was_edited_between_runs(importable, sampler):
    for value in 1, 22:
        package = importlib.reload(importable({"edited/__init__.py": f"def f(x):\n    return {value}"}))
        assert set(column(dfo_dist.minimize(package.f, [0], workers=2, max_evals=8), "value")) == {value}


def test_an_objective_that_workers_cannot_load_is_an_error_and_no_evaluation():
    class Needy:
        def __call__(self, x):
            return 0

        def __reduce__(self):
            return importlib.import_module, ("a_module_that_nobody_has",)

    with pytest.raises(RuntimeError, match=r"(?s)cannot be loaded on a worker.*a_module_that_nobody_has"):
        dfo_dist.minimize(Needy(), [0], workers=1, run_dir="run")
    assert not os.path.exists("run/history.arrow")


@pytest.mark.parametrize("die", [lambda: ctypes.string_at(0), lambda: os.kill(os.getpid(), signal.SIGKILL)])
def test_a_dying_worker_is_one_failed_evaluation_and_its_processes_end(die, sampler, tmp_path):
    def fragile(x):
        if not (tmp_path / "pids").exists():
            subprocess.Popen(tree_command(tmp_path / "pids"))
            wait_until(lambda: len(pids_in(tmp_path / "pids")) == 2)
            time.sleep(1)
            die()
        return bowl(x)

    counted = Counted(tmp_path / "calls", fragile)
    result = dfo_dist.minimize(counted, [0], workers=1, max_evals=3)
    assert column(result, "outcome") == ["failed", "ok", "ok"] and len(set(counted.calls)) == len(counted.calls) == 3
    assert "worker died" in column(result, "error")[0] and column(result, "worker")[0]
    assert_ended(pids_in("pids"))


def test_among_brief_evaluations_crashes_and_cancellations_are_counted_too(sampler, tmp_path):
    def changeable(x):
        calls = len((tmp_path / "calls").read_text().split())
        return os._exit(1) if calls == 4 else time.sleep(600) if calls == 8 else bowl(x)

    counted = Counted(tmp_path / "calls", changeable)
    watcher = threading.Thread(
        target=lambda: wait_until(lambda: len(counted.calls) == 8) or os.kill(os.getpid(), signal.SIGINT)
    )
    watcher.start()
    result = dfo_dist.minimize(counted, [0], workers=1)
    assert column(result, "outcome") == ["ok"] * 3 + ["failed"] + ["ok"] * 3 + ["cancelled"]


def test_a_timeout_ends_c_code_that_holds_the_interpreter(sampler):
    result = dfo_dist.minimize(lambda x: ctypes.PyDLL(None).sleep(600), [0], workers=1, max_evals=1, timeout=0.5)
    assert column(result, "outcome") == ["timeout"] and 0.5 <= result.timing.evaluation < 30


def test_time_in_rays_queue_does_not_count_against_the_timeout(sampler):
    hog = ray.remote(num_cpus=8)(type("Hog", (), {"ready": lambda self: True})).remote()
    ray.get(hog.ready.remote())
    threading.Timer(2, ray.kill, [hog]).start()
    result = dfo_dist.minimize(bowl, [0], workers=1, max_evals=1, timeout=0.5)
    assert column(result, "outcome") == ["ok"] and result.timing.startup > 1


def test_resources_that_no_node_has_are_an_error(monkeypatch, caplog):
    monkeypatch.setattr("dfo_dist.runtime.executors.ray.cluster.JOINING", 1)
    with pytest.raises(ValueError, match=r"'licence': 1.0.*most on one node.*'licence': 0"):
        dfo_dist.minimize(bowl, [0], resources={"licence": 1})
    assert "Waiting for a node" in caplog.text


def test_the_trainer_takes_no_slot_and_is_replaced_when_it_dies(sampler, caplog):
    sampler.job, killed = Job(), []

    def kill_the_trainer(x):
        if len(sampler.received) == 2:
            killed.append(sampler.received[-1][0])
            os.kill(killed[0], signal.SIGKILL)
            assert ray.cluster_resources()["CPU"] == 8

    result = dfo_dist.minimize(bowl, [0], max_evals=32, synchronous=True, callback=kill_the_trainer)
    assert sampler.counts == [8] * 4 and [jobs for _, jobs in sampler.received] == [1, 2, 1, 2]
    assert "has died" in caplog.text and "replaced 1" in result.trainer and "CPU" in result.trainer
    assert_ended([sampler.received[-1][0]])


def test_a_job_that_kills_its_actor_does_not_end_the_run(sampler):
    sampler.job = type("Fatal", (), {"run": lambda *_: os._exit(1)})()
    assert dfo_dist.minimize(bowl, [0], workers=1, max_evals=1, synchronous=True).nfev == 1
    assert sampler.received == [None]


def test_no_evaluation_waits_for_the_trainer(sampler):
    sampler.job = Job(600)
    assert dfo_dist.minimize(bowl, [0], workers=2, max_evals=20).nfev == 20 and not sampler.received


def test_a_job_that_runs_out_of_gpu_memory_is_done_on_the_cpu():
    torch = pytest.importorskip("torch")

    class Greedy:
        def run(self, memory, device):
            if device == "cuda":
                memory["weights"] = "on the GPU"
                raise torch.OutOfMemoryError
            return dict(memory)

    trainer = Trainer()
    trainer._device = "cuda"
    trained = trainer.train(Greedy())
    assert (trained.model, trained.device, trained.error) == ({}, "cpu", None)


def test_dear_rounds_are_planned_on_the_trainer_and_survive_its_death(monkeypatch):
    monkeypatch.setattr("dfo_dist.methods.trust_region.modeller.DEAR_POINTS", 0)
    executor, killed = RayExecutor(), []

    def kill_once(intermediate_result):
        if intermediate_result.rounds >= 3 and not killed:
            killed.append(ray.kill(executor._trainer._actor.handle))

    def residuals(x):
        return np.r_[10 * (np.sin(x[1:]) - x[:-1] ** 2), 0.5 - x]

    options = {"workers": 4, "synchronous": True, "seed": 0, "run_dir": False}
    result = dfo_dist.least_squares(residuals, [-1, 1, 1], executor=executor, callback=kill_once, **options)
    alone = dfo_dist.least_squares(residuals, [-1, 1, 1], executor="inline", **options)
    assert result.success and killed and "replaced 1 time" in result.trainer
    np.testing.assert_allclose(*(np.sort(column(each, "x")[:16], axis=0) for each in (result, alone)), atol=1e-3)
    assert result.cost == pytest.approx(alone.cost, rel=1e-2)
    assert result.training.num_rows > 3 * result.rounds > alone.training.num_rows
    timing = result.timing
    assert timing.solver > 0 and timing.solver + timing.training - timing.training_hidden < timing.wall

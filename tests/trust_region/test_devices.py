"""Dear rounds, planned apart from the method's state: on NumPy and on PyTorch, and by a trainer that gets lost."""

import pickle
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.optimize import NonlinearConstraint
from torch.overrides import TorchFunctionMode

from dfo_dist import Optimizer
from dfo_dist.methods.desk import Kept
from dfo_dist.methods.trust_region import subproblem

N, WORKERS = 6, 16
MIXING = np.random.default_rng(0).standard_normal((N, 15))
DEVICES = ["cpu:0", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def residuals(x):
    return np.exp(0.3 * (x - 0.4) @ MIXING) - 1 + 0.02 * np.sin(np.arange(15))


def scalar(x):
    return np.sum(residuals(x) ** 2)


def walled(x):
    return scalar(x) if x[0] > 0.9 else np.nan


CASES = {
    "scalar": (scalar, {}),
    "failures": (walled, {"workers": 12}),
    "few workers": (scalar, {"workers": 4}),
    "fit": (residuals, {"least_squares": True}),
    "prior and bounds": (residuals, {"least_squares": True, "prior": (np.ones(N), 3), "bounds": (0.8, 2)}),
    "robust": (residuals, {"least_squares": True, "loss": "soft_l1"}),
    "limits": (scalar, {"constraints": NonlinearConstraint(lambda x: x @ x, 2, np.inf)}),
}


@pytest.fixture(autouse=True)
def _every_round_is_dear(monkeypatch):
    monkeypatch.setattr("dfo_dist.methods.trust_region.modeller.DEAR_POINTS", 0)


class Trainer:
    """It loses its memory before the calls numbered in `forgets`, and gives no answer to those in `fails`."""

    def __init__(self, forgets=(), fails=()):
        self.memory, self.calls, self.forgets, self.fails = {}, [], forgets, fails

    def __call__(self, call):
        self.calls.append(call)
        if len(self.calls) in self.forgets:
            self.memory.clear()
        return None if len(self.calls) in self.fails else call.run(self.memory, "cpu")


def solve(case, rounds=200, trainer=None, **options):
    """The batches, and the optimizer."""
    function, given = CASES[case]
    optimizer, batches = Optimizer(np.ones(N), **({"workers": WORKERS, "seed": 0} | given | options)), []
    if trainer is not None:
        optimizer.plan_with(trainer)
        optimizer._memory = trainer.memory
    while len(batches) < rounds and len(points := optimizer.ask()):
        optimizer.tell(points, [function(x) for x in points])
        batches.append(points)
    return batches, optimizer


class AsOnAGpu(TorchFunctionMode):
    """Refuses what works only because these tensors are on the CPU, and counts the copies to the host."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = function.__name__, keywords or {}
        assert name != "__array__", "NumPy was given a tensor"
        assert name == "asarray" or not any(isinstance(each, np.ndarray) for each in arguments), f"{name} got an array"
        assert name not in ("asarray", "zeros", "eye", "arange") or keywords.get("device"), f"{name} has no device"
        self.calls[name] += 1
        result = function(*arguments, **keywords)
        assert getattr(result, "dtype", None) is not torch.float32, f"{name} lost precision"
        return result


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", list(CASES)[:5])
def test_pytorch_makes_the_same_plans(case, device):
    with AsOnAGpu() as mode:
        theirs, optimizer = solve(case, device=device)
        result = optimizer.result()
    ours, reference = solve(case)
    assert mode.calls["linalg_cholesky_ex"] > len(theirs) - 2 and mode.calls["linalg_eigh"] > len(theirs) - 2
    np.testing.assert_allclose(*(np.vstack(each[:3])[:64] for each in (theirs, ours)), atol=1e-3)  # rounding grows
    assert result.success and optimizer.best[1] == pytest.approx(reference.best[1], rel=1e-2)


def test_the_inner_loops_copy_nothing_to_the_host(monkeypatch):
    counts = []
    for iterations, workers in (1, 16), (20, 30):
        optimizer = solve("scalar", rounds=3, device="cpu:0")[1]
        local = optimizer._method._search.best.local
        model = optimizer._memory["models"][local.held.key]
        monkeypatch.setattr(subproblem, "ITERATIONS", iterations)
        with AsOnAGpu() as mode:
            subproblem.Subproblems(model, local.region, np.array([0.5, 2]), np.ones(2), 0.1).solve()
            optimizer.propose(workers)
        counts.append(mode.calls)
    assert counts[1]["linalg_eigh"] > counts[0]["linalg_eigh"] and counts[1]["argmax"] > counts[0]["argmax"]
    assert counts[1]["cpu"] <= counts[0]["cpu"] + 2 < counts[1]["argmax"]  # a second centre has its own shape


@pytest.mark.parametrize("case", CASES)
def test_a_trainer_plans_what_the_driver_would_and_is_sent_each_sample_once(case, monkeypatch):
    monkeypatch.setattr(Kept, "remade", property(lambda _: pytest.fail("the driver fitted a model")))
    theirs, optimizer = solve(case, rounds=12, trainer=(trainer := Trainer()))
    ours, reference = solve(case, rounds=12)
    np.testing.assert_allclose(np.vstack(theirs[:3]), np.vstack(ours[:3]), atol=1e-3)
    np.testing.assert_allclose(optimizer.result().x, reference.result().x, atol=0.05)
    sent = Counter(row for call in trainer.calls for row in pickle.loads(call.news))
    assert set(sent.values()) == {1} and len(sent) > optimizer.nfev / 2
    assert len(trainer.memory["models"]) <= 5


@pytest.mark.parametrize("case", ["fit", "limits"])
@pytest.mark.parametrize("fault", ["forgets", "fails"])
def test_a_trainer_that_is_lost_at_any_call_loses_nothing(case, fault):
    expected = np.vstack(solve(case, rounds=4, trainer=(sound := Trainer()))[0])
    for call in range(1, len(sound.calls) // 2):
        batches = solve(case, rounds=4, trainer=(trainer := Trainer(**{fault: [call]})))[0]
        np.testing.assert_allclose(np.vstack(batches[:3]), expected[: 3 * WORKERS], atol=1e-3)
        assert trainer.memory["models"], "it is not used again"


def test_a_rounding_that_cannot_travel_keeps_the_work_in_the_driver():
    def quantize(x, lock=threading.Lock()):  # noqa: B008
        return x.round(9)

    optimizer = solve("fit", trainer=(trainer := Trainer()), quantize=quantize)[1]
    assert optimizer.result().success and not trainer.calls

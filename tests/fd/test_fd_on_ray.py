"""Training on the real Ray actor. The checks of the GPU skip where there is none."""

import time

import numpy as np
import pytest
import torch

import dfo_dist
from benchmarks.fd import training

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_h100 = pytest.mark.skipif(
    not (torch.cuda.is_available() and any(name in torch.cuda.get_device_name() for name in ("H100", "H200"))),
    reason="the limits are for an H100",
)


def test_training_runs_on_the_actor_while_evaluations_run(ray_cluster):
    def slow(x):
        time.sleep(0.3)
        return np.cosh(np.cumsum(x - 1)).sum()

    # A synchronous run takes each model before its next batch, however long a loaded machine needs to start the actor.
    options = {"method": "fd", "surrogate": "nn", "workers": 2, "max_evals": 20, "synchronous": True, "run_dir": False}
    result = dfo_dist.minimize(slow, np.zeros(3), **options)
    assert "actor" in result.trainer and "surrogate" in result.history["purpose"].to_pylist()
    assert 0 < result.timing.training_hidden <= result.timing.training


@pytest.fixture(scope="module")
def gpu_fits(ray_cluster):
    with training.trainer(gpu=True) as actor:
        return {name: (job, *training.fit(actor, job)) for name, job in training.jobs(100).items()}


@needs_gpu
def test_the_gpu_agrees_with_the_cpu(gpu_fits):
    """The two line searches differ, so networks agree as closely as they fit, and RBFs to rounding."""
    for name, (job, model, _, device) in gpu_fits.items():
        assert device == "cuda"
        assert training.disagreement(model, job.run({}, "cpu"), 100) < (0.05 if "Network" in name else 1e-6)


@needs_h100
def test_fits_at_100_variables_are_fast_on_an_h100(gpu_fits):
    for name, (_, model, seconds, device) in gpu_fits.items():
        assert device == "cuda"
        assert seconds < (1 if "Network" in name else 0.1)
        assert "Network" not in name or model.iterations == 1000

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

    # Waiting for each fit guarantees that some arrive, however long a loaded machine takes to start the actor.
    settings = dfo_dist.FiniteDifferenceSettings(overlap=False)
    options = {"method": "fd", "workers": 4, "max_evals": 30, "run_dir": False}
    waiting = dfo_dist.minimize(slow, np.zeros(3), settings=settings, **options)
    assert "actor" in waiting.trainer and "surrogate" in waiting.history["purpose"].to_pylist()
    assert waiting.timing.training_hidden < 0.5 * waiting.timing.training
    synchronous = dfo_dist.minimize(slow, np.zeros(3), synchronous=True, **options)
    assert synchronous.timing.training_hidden > 0 and synchronous.surrogate_steps > 0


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

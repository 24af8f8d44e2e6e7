"""Training on real Ray: how long a fit takes on the trainer actor, and how much of it evaluations hide."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import ray
from scipy.optimize import rosen

import dfo_dist
from dfo_dist.problem import Array
from dfo_dist.runtime.executors.ray.remote import Trainer
from dfo_dist.surrogates import TrainingJob
from dfo_dist.surrogates.jobs import NetworkJob, RadialJob
from dfo_dist.surrogates.models import Model, Observations

EVALUATION = 0.5  # seconds, which is longer than a fit
WORKERS = 8


def observations(n: int) -> Observations:
    """10(n + 1) values and 10 gradients of a smooth function, about a unit apart."""
    points = np.random.default_rng(0).normal(0, 1 / np.sqrt(2 * n), (10 * (n + 1), n))
    values = (np.sin(3 * points) + points**2).sum(axis=1, keepdims=True)
    return Observations(points, values, points[:10], (3 * np.cos(3 * points) + 2 * points)[:10, None])


def jobs(n: int) -> dict[str, TrainingJob]:
    data = observations(n)
    return {
        "Network, 1,000 iterations": NetworkJob(data),
        "RBF, published": RadialJob(data),
        "RBF, Hermite": RadialJob(data, slack=np.full(len(data.points) + 10, 1e-8)),
    }


@contextmanager
def trainer(gpu: bool) -> Iterator[Any]:
    """The product's trainer actor, with its libraries loaded by fits of another size."""
    actor = ray.remote(Trainer).options(num_cpus=0, num_gpus=int(gpu)).remote()
    try:
        for job in jobs(5).values():
            fit(actor, job)
        yield actor
    finally:
        ray.kill(actor)


def fit(actor: Any, job: TrainingJob) -> tuple[Model, float, str]:
    """The model, the seconds from sending the job to holding its result, and the device that it ran on."""
    begun = time.perf_counter()
    trained = ray.get(actor.train.remote(job))
    if trained.error:
        raise RuntimeError(trained.error)
    return trained.model, time.perf_counter() - begun, trained.device


def disagreement(model: Model, reference: Model, n: int) -> float:
    """The root mean square difference of two models at the training points, over the spread of the values there."""
    data = observations(n)
    return float(np.sqrt(np.mean([(model(x)[0] - reference(x)[0]) ** 2 for x in data.points])) / data.values.std())


def speed_rows() -> Iterator[list[str]]:
    gpu = ray.cluster_resources().get("GPU", 0) >= 1
    with trainer(gpu) as actor:
        for n in 10, 100:
            for name, job in jobs(n).items():
                model, seconds, device = fit(actor, job)
                gap = f"{disagreement(model, job.run({}, 'cpu'), n):.1e}" if gpu else ""
                yield [name, str(n), device, f"{seconds:.3f}", gap]


def slow_rosenbrock(x: Array) -> float:
    time.sleep(EVALUATION)
    return float(rosen(x))


def overlap_rows() -> Iterator[list[str]]:
    for surrogate in "rbf", "nn":
        options: dict[str, Any] = {"workers": WORKERS, "max_evals": 400, "run_dir": False, "progress": False}
        timing = dfo_dist.minimize(slow_rosenbrock, np.zeros(10), method="fd", surrogate=surrogate, **options).timing
        yield [
            surrogate,
            f"{timing.wall:.1f}",
            f"{timing.training:.2f}",
            f"{timing.training_hidden / timing.training:.1%}",
        ]

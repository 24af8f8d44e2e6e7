"""The parallel form of the finite-difference method."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import Bounds, lsq_linear, rosen

import dfo_dist
from dfo_dist import FiniteDifferenceSettings, Optimizer, Status
from dfo_dist.methods.finite_difference.quadratic import Quadratic
from dfo_dist.runtime.simulated import SimulatedExecutor
from dfo_dist.surrogates.models import KERNELS

START = np.array([-0.5, 0.4, 1.3, 0.2])
TIMES = np.linspace(0, 3, 12)


def smooth(x):
    """Convex, coupled and not quadratic, with its minimum of 4 at x = 1."""
    return np.cosh(np.cumsum(x - 1)).sum()


def decay(x, times=TIMES):
    return x[0] * np.exp(-x[1] * times) + x[2] - (2 * np.exp(-1.5 * times) + 0.5 + 0.01 * np.cos(9 * times))


def drive(function, x0=START, optimizer=None, **options):
    optimizer = optimizer or Optimizer(x0, method="fd", **options)
    while not optimizer.done:
        points = optimizer.ask()
        optimizer.tell(points, [function(x) for x in points])
    return optimizer.result()


def simulate(executor, **options):
    return dfo_dist.minimize(smooth, START, method="fd", executor=executor, run_dir=False, **options)


def purposes(result, round_):
    return [row["purpose"] for row in result.history.to_pylist() if row["round"] == round_]


@pytest.mark.parametrize("workers", [1, 3, 16])
@pytest.mark.parametrize("surrogate", ["none", "rbf", "nn"])
def test_it_converges_with_each_surrogate(surrogate, workers):
    result = drive(smooth, surrogate=surrogate, workers=workers, tol=1e-10)
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-4)
    assert (result.surrogate_steps == 0 and result.surrogate_gain == 1) == (surrogate == "none")


@pytest.mark.parametrize("sobolev", [True, False])
@pytest.mark.parametrize("kernel", KERNELS)
def test_it_converges_with_each_kernel(kernel, sobolev):
    result = drive(smooth, settings=FiniteDifferenceSettings(kernel=kernel, sobolev=sobolev))
    assert result.success and result.fun < 4 + 1e-7 and result.surrogate_steps > 0


def test_the_rbf_saves_evaluations():
    starts = np.random.default_rng(0).uniform(-1, 2, (8, 6))
    costs = {
        surrogate: sum(drive(smooth, x0, surrogate=surrogate, target=6 + 1e-4).nfev for x0 in starts)
        for surrogate in ("none", "rbf")
    }
    assert costs["rbf"] < costs["none"]


def test_perturbations_go_out_together_and_spare_workers_try_several_steps():
    result = simulate(SimulatedExecutor(training=0.01), workers=32)
    assert purposes(result, 1) == ["start"] + ["perturbation"] * 4
    assert purposes(result, 2).count("trial") >= 4
    assert max(purposes(result, round_).count("surrogate") for round_ in range(result.rounds)) >= 2


@pytest.mark.parametrize("workers", [1, 16])
def test_no_worker_waits_for_a_slow_fit_and_its_model_is_still_used(workers):
    result = simulate(SimulatedExecutor(training=2.5 if workers > 1 else 12.5), workers=workers)
    assert result.success and result.timing.wall == pytest.approx(result.rounds, abs=1)
    assert result.timing.training_hidden > 0.9 * result.timing.training > 0
    assert "surrogate" in result.history["purpose"].to_pylist()


def test_without_overlap_the_workers_wait():
    result = simulate(SimulatedExecutor(training=0.5), workers=4, settings=FiniteDifferenceSettings(overlap=False))
    assert result.success and result.timing.training > 0 == result.timing.training_hidden


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("answer", ["none", "nonsense", "nan"])
def test_a_dead_or_lying_trainer_does_not_stop_convergence(answer, published):
    rng = np.random.default_rng(0)
    models = {
        "none": None,
        "nonsense": lambda x: (np.array([1e3 * x.sum()]), rng.normal(0, 1e3, (1, 4))),
        "nan": lambda x: (np.full(1, np.nan), np.full((1, 4), np.nan)),
    }
    optimizer = Optimizer(START, method="fd", workers=2, settings=FiniteDifferenceSettings(published=published))
    while not optimizer.done:
        points = [proposal.x for proposal in optimizer.propose(2)]
        if optimizer.training_job() is not None:
            optimizer.receive(models[answer])
        optimizer.tell(points, list(map(smooth, points)))
    assert optimizer.result().success and optimizer.result().fun < 4 + 1e-7


@pytest.mark.parametrize("seed", range(8))
def test_results_in_any_order_with_any_workers_within_any_box(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 6)
    matrix, vector = rng.normal(size=(n + 2, n)), 3 * rng.normal(size=n + 2)
    bounds, squares = Bounds(-rng.random(n), rng.random(n)), bool(seed % 2)
    optimizer, pending = Optimizer(np.zeros(n), bounds=bounds, method="fd", least_squares=squares, tol=1e-10), []
    while not optimizer.done:
        optimizer.workers = rng.integers(1, 20)
        pending += list(optimizer.ask(rng.integers(1, optimizer.workers + 1)))
        assert pending or optimizer.done
        rng.shuffle(pending)
        count = rng.integers(1, len(pending) + 2)
        told, pending = pending[:count], pending[count:]
        outputs = [matrix @ x - vector for x in told]
        optimizer.tell(told, outputs if squares else [r @ r for r in outputs])
    assert optimizer.result().success
    np.testing.assert_allclose(optimizer.result().x, lsq_linear(matrix, vector, bounds, "bvls").x, atol=1e-4)


def test_a_restored_run_goes_on_from_the_best_point():
    earlier = drive(smooth, max_evals=40)
    points = np.array(earlier.history["x"].to_pylist())
    optimizer = Optimizer(START, method="fd")
    optimizer.restore(points, earlier.history["value"].to_numpy())
    result = drive(smooth, optimizer=optimizer)
    new = np.array(result.history["x"].to_pylist())[40:]
    assert result.success and np.abs(new[0] - earlier.x).max() < 1e-6
    assert len({*map(tuple, new)} & {*map(tuple, points)}) <= 1


@pytest.mark.parametrize("count", [12, 2000], ids=["modelled singly", "modelled as a sum"])
def test_least_squares_gives_the_jacobian(count):
    times = np.linspace(0, 3, count)
    result = drive(lambda x: decay(x, times), [1.0, 1.0, 0.0], least_squares=True, tol=1e-10)
    falling = np.exp(-result.x[1] * times)
    assert result.success and result.nfev < 80
    np.testing.assert_allclose(result.jac.T, [falling, -result.x[0] * times * falling, np.ones(count)], atol=1e-5)
    np.testing.assert_allclose(result.jac.T @ result.fun, 0, atol=1e-5)


def test_differences_use_the_points_as_rounded():
    result = drive(smooth, quantize=lambda x: x.round(4))
    points = np.array(result.history["x"].to_pylist())
    assert result.success and result.fun < 4 + 1e-6
    assert len(points) - len(np.unique(points, axis=0)) <= 2


@pytest.mark.parametrize("noise", [True, 0.01, "auto"])
def test_noise_is_measured_or_taken_as_told(noise):
    rng = np.random.default_rng(0)
    result = drive(lambda x: smooth(x) + rng.normal(0, 0.01), START[:2], noise=noise, workers=8)
    assert result.status is Status.NOISE_LEVEL and smooth(result.x) < 2.005
    assert result.noise == pytest.approx(0.01, rel=0.5)
    assert result.fun == pytest.approx(smooth(result.x), abs=4 * result.standard_error)


def test_a_solvers_own_roughness_is_found():
    result = drive(lambda x: smooth(x) + 1e-6 * np.sin(1e12 * x @ np.sqrt([1, 2, 3, 5])))
    assert result.success and smooth(result.x) < 4 + 1e-5


def test_a_falling_objective_is_called_unbounded():
    assert drive(lambda x: x.sum()).status is Status.UNBOUNDED


@pytest.mark.parametrize("factor", [1e-150, 1e150])
def test_the_objectives_unit_does_not_matter(factor):
    result = drive(lambda x: factor * rosen(x), [-1.2, 1.0])
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-5)


def test_with_no_metric_the_base_step_is_the_papers():
    x, gradient, unbounded = np.ones(2), np.array([3.0, -4.0]), np.full(2, np.inf)
    quadratic = Quadratic(x, gradient, np.zeros((2, 2)), np.ones(2), (-unbounded, unbounded))
    assert quadratic.sigma(gradient, 0.5) == pytest.approx(10, rel=0.01)
    np.testing.assert_allclose(quadratic.step(x, gradient, 0.5), x - gradient / quadratic.sigma(gradient, 0.5))


def test_a_bounded_step_is_the_models_minimum_in_the_box_and_not_a_clipped_one():
    hessian, gradient = np.array([[2.0, 1.9], [1.9, 2.0]]), np.array([-1.0, 0.0])
    quadratic = Quadratic(np.zeros(2), gradient, hessian, np.ones(2), (np.full(2, -9.0), np.array([1.0, 9.0])))
    np.testing.assert_allclose(quadratic.step(np.zeros(2), gradient, 100), [1, -0.95])


def test_the_driver_needs_no_pytorch_to_use_a_model():
    script = """
import sys, numpy as np, dfo_dist
from dfo_dist.surrogates.models import NetworkModel
optimizer = dfo_dist.Optimizer([2.0, 3.0], method="fd", surrogate="nn")
while not optimizer.done:
    points = [proposal.x for proposal in optimizer.propose(1)]
    if optimizer.training_job() is not None:
        optimizer.receive(NetworkModel("softplus", np.ones((1, 3)), np.zeros((1, 1)), np.zeros(1), 0))
    optimizer.tell(points, [np.cosh(x).sum() for x in points])
assert optimizer.result().surrogate_steps and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)

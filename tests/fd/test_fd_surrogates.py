"""The RBF and the network: their derivatives, their fits, and the jobs that train them."""

import pickle

import numpy as np
import pytest
import torch

from dfo_dist.problem.goal import Fit, Goal
from dfo_dist.surrogates import lbfgs
from dfo_dist.surrogates.jobs import NetworkJob, RadialJob, StepJob
from dfo_dist.surrogates.models import ACTIVATIONS, KERNELS, NetworkModel, Observations
from dfo_dist.surrogates.network import SobolevLoss, first_weights


def truth(x):
    """Two outputs of three variables, and their Jacobian."""
    values = np.array([np.sin(x[0]) + x[1] * x[2], x @ x])
    return values, np.array([[np.cos(x[0]), x[2], x[1]], 2 * x])


def observe(values=20, gradients=5, seed=0):
    points = np.random.default_rng(seed).uniform(-1, 1, (values, 3))
    outputs, jacobians = map(np.array, zip(*map(truth, points), strict=True))
    return Observations(points, outputs, points[:gradients], jacobians[:gradients])


def differences(function, x, h=1e-5):
    return np.array([(function(x + step) - function(x - step)) / (2 * h) for step in h * np.eye(len(x))]).T


def residuals(model, data):
    values = np.array([model(x)[0] for x in data.points]) - data.values
    gradients = np.reshape([model(x)[1] for x in data.gradient_points], data.gradients.shape) - data.gradients
    return values, gradients


JOBS = (
    [RadialJob(observe(), name) for name in KERNELS]
    + [RadialJob(observe(), name, np.full(25, 1e-12)) for name in KERNELS]
    + [NetworkJob(observe(), name, iterations=30) for name in ACTIVATIONS]
)


@pytest.mark.parametrize("job", JOBS)
def test_each_models_jacobian_is_the_derivative_of_its_values(job):
    model = pickle.loads(pickle.dumps(job.run({}, "cpu")))
    for x in np.array([0.3, -0.2, 0.6]), job.data.points[0]:  # the cubic's formula has a pole at its centres
        np.testing.assert_allclose(model(x)[1], differences(lambda x: model(x)[0], x), atol=1e-4)


@pytest.mark.parametrize("name", KERNELS)
def test_the_hermite_rbf_interpolates_values_and_gradients(name):
    data = observe()
    for misfit in residuals(RadialJob(data, name, np.zeros(25)).run({}, "cpu"), data):
        np.testing.assert_allclose(misfit, 0, atol=1e-7)


@pytest.mark.parametrize("gradients", [0, 5], ids=["underdetermined", "overdetermined"])
@pytest.mark.parametrize("name", KERNELS)
def test_the_published_rbf_is_the_minimum_norm_least_squares_fit(name, gradients):
    data = observe(gradients=gradients)
    radial = {"gaussian": lambda r: np.exp(-r * r), "multiquadric": lambda r: -np.hypot(1, r), "cubic": lambda r: r**3}

    def basis(x):
        return np.concatenate([radial[name](np.linalg.norm(x - data.points, axis=1)), x, [1]])

    design = np.vstack([*map(basis, data.points), *(differences(basis, z).T for z in data.gradient_points)])
    targets = np.vstack([data.values, *data.gradients.swapaxes(1, 2)])
    model = RadialJob(data, name).run({}, "cpu")
    np.testing.assert_allclose(np.vstack([model.weights, model.tail]), np.linalg.lstsq(design, targets)[0], atol=1e-5)


@pytest.mark.parametrize("job", [RadialJob, NetworkJob])
@pytest.mark.parametrize("h", [0.1, 0.01])
def test_the_sobolev_term_penalises_curvature(job, h):
    """If m matches f at z and z + h·eᵢ, then gᵢ − ∂ᵢm(z) is the Taylor remainder (h/2)·∂ᵢᵢm at a point between."""
    model, z = job(observe()).run({}, "cpu"), np.array([0.2, -0.4, 0.1])
    nodes, weights = np.polynomial.legendre.leggauss(8)
    for i, step in enumerate(h * np.eye(3)):
        g = (model(z + step)[0] - model(z)[0]) / h
        curvatures = [differences(lambda x, i=i: model(x)[1][:, i], z + t * step)[:, i] for t in (nodes + 1) / 2]
        remainder = h / 2 * (weights * (1 - nodes) / 2) @ curvatures
        assert np.abs(remainder).max() > h / 2
        np.testing.assert_allclose(g - model(z)[1][:, i], remainder, atol=1e-8)


@pytest.mark.parametrize("gradients", [0, 5])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_networks_loss_and_its_gradient(name, gradients):
    data, penalty = observe(gradients=gradients), 1e-2
    loss = SobolevLoss(data, name, penalty, "cpu")
    batch = np.array([first_weights(name, 3, 2, seed) + 0.1 for seed in (0, 1)])

    def plain(theta):
        hidden, output, bias = (part[0].numpy() for part in loss.split(torch.tensor(theta)[None]))
        values, slopes = residuals(NetworkModel(name, hidden, output, bias[:, 0], 0), data)
        return (values**2).sum() / len(values) + (slopes**2).sum() / max(gradients, 1) + penalty * theta @ theta

    assert loss.width == 15
    values, slopes = loss(torch.tensor(batch))
    np.testing.assert_allclose(values, list(map(plain, batch)))
    np.testing.assert_allclose(slopes[1], differences(plain, batch[1]), atol=1e-6)


@pytest.mark.parametrize("steps", lbfgs.STEPS.values(), ids=lbfgs.STEPS)
def test_lbfgs_descends_to_the_minimum_with_either_line_search(steps):
    def rosenbrock(batch):
        batch = batch.clone().requires_grad_()
        values = (100 * (batch[:, 1:] - batch[:, :-1] ** 2) ** 2 + (1 - batch[:, :-1]) ** 2).sum(dim=1)
        return values.detach(), torch.autograd.grad(values.sum(), batch)[0]

    state = lbfgs.Lbfgs(rosenbrock, torch.zeros(6, dtype=torch.float64), steps)
    addresses = {name: part.data_ptr() for name, part in vars(state).items() if torch.is_tensor(part)}
    values = []
    for _ in range(12):
        state.sweep()
        values.append(float(state.value))
    assert values == sorted(values, reverse=True)
    np.testing.assert_allclose(state.x, 1, atol=1e-8)
    assert addresses == {name: getattr(state, name).data_ptr() for name in addresses}  # a graph replays addresses


def test_a_sweep_never_reads_a_value_on_the_host():
    """Tensors on the meta device have no values, so a branch on one would raise here, as in a CUDA graph's capture."""
    start = torch.tensor(first_weights("softplus", 3, 2, 0), device="meta")
    state = lbfgs.Lbfgs(SobolevLoss(observe(), "softplus", 1e-4, "meta"), start, lbfgs.STEPS["cuda"])
    state.sweep()
    assert state.x.is_meta and state.x.shape == start.shape


def test_the_network_is_seeded_and_starts_warm():
    data, memory = observe(), {}
    first, again, other = (NetworkJob(data, iterations=50, seed=seed).run({}, "cpu") for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.hidden, again.hidden)
    assert not np.allclose(first.hidden, other.hidden)
    errors = [np.linalg.norm(residuals(NetworkJob(data, iterations=50).run(memory, "cpu"), data)[0]) for _ in range(4)]
    assert errors[-1] < 0.6 * errors[0]


def test_training_stops_at_a_small_gradient():
    data = observe()
    flat = Observations(data.points, 0 * data.values + 1, data.gradient_points, 0 * data.gradients)
    assert NetworkJob(flat, penalty=0.1).run({}, "cpu").iterations < 500


@pytest.mark.parametrize(
    "job", [lambda data: RadialJob(data, slack=np.full(12 + len(data.gradients), 1e-10)), NetworkJob]
)
def test_sobolev_learning_improves_predictions(job):
    unseen = observe(50, 0, seed=1)
    plain, sobolev = (np.linalg.norm(residuals(job(observe(12, g)).run({}, "cpu"), unseen)[0]) for g in (0, 12))
    assert sobolev < 0.7 * plain


@pytest.mark.parametrize("least_squares", [False, True])
@pytest.mark.parametrize("kind", ["rbf", "nn"])
def test_steps_minimise_the_model_within_the_box_and_each_radius(kind, least_squares):
    centre, optimum = np.array([1000.0, 5.0]), np.array([1000.3, 4.2])
    points = centre + np.random.default_rng(0).uniform(-1, 1, (40, 2))
    values = 1e6 * (points - optimum if least_squares else ((points - optimum) ** 2).sum(axis=1))
    lower, upper = np.array([-np.inf, 4.5]), np.full(2, np.inf)
    near, far = StepJob(
        kind, points, values, centre, lower, upper, np.array([0.1, 2]), Fit() if least_squares else Goal()
    ).run({}, "cpu")
    np.testing.assert_allclose(near, centre + 0.1 * (optimum - centre) / np.linalg.norm(optimum - centre), atol=0.01)
    np.testing.assert_allclose(far, [1000.3, 4.5], atol=0.02)
    assert far[1] >= 4.5 and np.linalg.norm(near - centre) <= 0.1 + 1e-9

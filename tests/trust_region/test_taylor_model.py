"""The Taylor model's derivatives against differences, and what its likelihood finds."""

import numpy as np
import pytest
from scipy.linalg import expm

from dfo_dist.problem.goal import Fit, Goal
from dfo_dist.surrogates.kernel import Error, Kernel, Prior, Turn
from dfo_dist.surrogates.likelihood import Data, Factorisation
from dfo_dist.surrogates.taylor import TaylorModel
from dfo_dist.surrogates.tuning import TuningJob, likeliest_links, scan_noise, tune, tune_either

N = 3


def outputs(points):
    x, y, z = points.T
    return np.column_stack([np.sin(x + y) + z**2 + 1, np.exp(x) * z - 2])


def data_of(function, count, rng):
    points = rng.uniform(-0.6, 0.6, (count, N))
    values = function(np.vstack([points, np.zeros(N)]))
    return Data(points, values[:-1] - values[-1], (values**2).sum(axis=1), np.zeros(count + 1)), values[-1]


def random_kernel(rng, degree=6):
    """With errors large enough to matter, which also keeps differences of the likelihood accurate."""
    prior = Prior.build(N, degree)
    theta = prior.mean + 0.3 * rng.standard_normal(prior.mean.size)
    turn = (turn := 0.15 * rng.standard_normal((N, N))) + turn.T
    theta[[prior.index(error) for error in Error]] = -7
    return Kernel(prior, theta, Turn(turn, expm(turn), expm(-turn)))


@pytest.mark.parametrize("degree", [1, 2, 6])
def test_the_likelihood_gradient_matches_differences(degree):
    rng = np.random.default_rng(degree)
    data, kernel = data_of(outputs, 25, rng)[0], random_kernel(rng, degree)
    gradient = Factorisation(kernel, data).gradient
    for _ in range(5):
        move = 1e-5 * (random_kernel(rng, degree).theta - random_kernel(rng, degree).theta)
        move[kernel.prior.count - len(Error) : kernel.prior.count] = 1e-5 * rng.standard_normal(len(Error))
        above, below = (Factorisation(kernel.at(kernel.theta + each), data).misfit for each in (move, -move))
        assert gradient @ move == pytest.approx((above - below) / 2, rel=1e-4)


@pytest.mark.parametrize("least_squares", [False, True])
def test_the_derivatives_match_differences(least_squares):
    rng = np.random.default_rng(0)
    data, centre = data_of(lambda points: outputs(points)[:, : 1 + least_squares], 20, rng)
    carried = None if least_squares else np.diag([1.0, 2, 3])
    goal, links = (Fit(), np.array([0.7, 0.0])) if least_squares else (Goal(), None)
    model = TaylorModel(Factorisation(random_kernel(rng), data), centre, goal, carried, links)
    point, moves = rng.uniform(-0.4, 0.4, (1, N)), 1e-4 * np.eye(N)
    exact, above, below = model.at(point), model.at(point + moves), model.at(point - moves)

    np.testing.assert_allclose(exact.gradient[0], (above.change - below.change) / 2e-4, rtol=1e-5)
    np.testing.assert_allclose(exact.slopes[0], (above.outputs - below.outputs) / 2e-4, rtol=1e-5)
    np.testing.assert_allclose(exact.variance_gradient[0], (above.variance - below.variance) / 2e-4, rtol=1e-4)
    np.testing.assert_allclose(exact.hessian[0], (above.gradient - below.gradient) / 2e-4, atol=1e-5)
    differences = np.hstack([np.eye(N), -np.eye(N)]) / 2e-4
    joint = model.at(np.vstack([point + moves, point - moves])).covariance()[0] * model.fit.variance
    np.testing.assert_allclose(exact.slope_covariance[0], differences @ joint @ differences.T, rtol=1e-2, atol=1e-7)


def test_tuning_recovers_a_polynomial_far_from_its_data():
    def quadratic(points):
        return (points @ [1.0, -2, 0.5] + (points @ [1.0, 1, 0]) ** 2 + 3 * points[:, 2] ** 2)[:, None]

    data, centre = data_of(quadratic, 25, np.random.default_rng(1))
    prior, far = Prior.build(N, 6), np.array([[3.0, -2, 2]])
    untuned = Factorisation(Kernel(prior, prior.mean), data)
    errors = [
        abs(TaylorModel(fit, centre, Goal()).at(far).change[0] - quadratic(far)[0, 0])
        for fit in (untuned, tune_either(untuned, (60, 60)))
    ]
    assert errors[1] < 1e-3 < errors[0]


def test_the_likelihood_finds_the_noise():
    rng = np.random.default_rng(2)
    data = data_of(lambda points: outputs(points)[:, :1] + 0.01 * rng.standard_normal((len(points), 1)), 150, rng)[0]
    prior = Prior.build(N, 6)
    fit = tune(scan_noise(Factorisation(Kernel(prior, prior.mean), data)), (40, 40))
    assert np.sqrt(fit.centre_noise * fit.variance) == pytest.approx(0.01, rel=0.3)


def test_the_likelihood_finds_which_output_has_a_floor():
    def decay_and_parabola(points):
        return np.column_stack([np.exp(points @ [2.0, -1.5, 1]) - 7, points[:, 0] * points[:, 1] + points[:, 2]])

    rng, prior = np.random.default_rng(3), Prior.build(N, 6)
    data, centre = data_of(decay_and_parabola, 16, rng)
    fit = tune(Factorisation(Kernel(prior, prior.mean), data), (20, 20), bends=False)
    links, linked = likeliest_links(fit, data.changes)
    assert 0.5 < links[0] < 1.2 and links[1] == 0  # the floor is 1 below the centre

    others = rng.uniform(-0.6, 0.6, (50, N))
    models = TaylorModel(fit, centre, Fit()), TaylorModel(fit.for_outputs(linked), centre, Fit(), links=links)
    plain, better = (np.linalg.norm(model.at(others).outputs - decay_and_parabola(others)) for model in models)
    assert better < plain / 2


def test_a_tuning_job_improves_the_likelihood():
    rng = np.random.default_rng(4)
    data, kernel = data_of(outputs, 100, rng)[0], random_kernel(rng)
    theta = TuningJob(kernel, data, (3, 3)).run({}, "cpu")
    assert Factorisation(kernel.at(theta), data).misfit < Factorisation(kernel, data).misfit - 1


def test_tuning_goes_on_only_while_it_gains_briskly():
    rng, prior = np.random.default_rng(5), Prior.build(N, 6)
    start = Factorisation(Kernel(prior, prior.mean), data_of(lambda x: outputs(x / 3) ** 2, 60, rng)[0])
    assert tune(start, (1, 20)).misfit < tune(start, (1, 1)).misfit - 10
    tuned = tune(start, (40, 40))
    assert tune(tuned, (1, 20)).misfit == tune(tuned, (1, 3)).misfit

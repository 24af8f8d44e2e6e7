"""The published algorithm, checked against its rules from the record of its evaluations alone."""

import numpy as np
import pytest
from scipy.optimize import rosen

from dfo_dist import FiniteDifferenceSettings, Optimizer, Status
from dfo_dist.methods.finite_difference.published import armijo_step
from dfo_dist.surrogates.models import ACTIVATIONS, KERNELS

EPSILON, START = 1e-5, np.array([0.5, -0.3, 0.8])
CURVATURES = np.array([0.3, 4.0, 11.0])


def quadratic(x):
    return CURVATURES @ x**2 / 2


def published(function, surrogate, max_evals, x0=START, workers=1, seed=0, **settings):
    settings = FiniteDifferenceSettings(published=True, **settings)
    options = {"surrogate": surrogate, "max_evals": max_evals, "workers": workers, "seed": seed}
    optimizer = Optimizer(x0, method="fd", settings=settings, **options)
    while not optimizer.done:
        points = optimizer.ask()
        optimizer.tell(points, [function(x) for x in points])
    return optimizer.result()


def replay(result):
    """Follow Algorithm 3 through the history. For each whole iteration: its σ, doublings, accepted steps and cost."""
    rows, n, iterations = result.history.to_pylist(), len(START), []
    x, value, sigma, at = np.array(rows[0]["x"]), rows[0]["value"], 1.0, 1
    began, doublings = at, 0
    while at + n + 1 < len(rows):
        h, probes, trial = 2 * EPSILON / (5 * sigma * np.sqrt(n)), rows[at : at + n], rows[at + n]
        np.testing.assert_allclose([row["x"] for row in probes] - x, h * np.eye(n), rtol=1e-4)
        g = (np.array([row["value"] for row in probes]) - value) / h
        np.testing.assert_allclose(x - trial["x"], g / sigma, rtol=1e-4)
        at += n + 1
        if value - trial["value"] < g @ g / (8 * sigma):
            sigma, doublings = 2 * sigma, doublings + 1
            continue
        x, value, accepted = np.array(trial["x"]), trial["value"], 0
        while at < len(rows) and rows[at]["purpose"] == "surrogate":
            at += 1
            if value - rows[at - 1]["value"] <= EPSILON**2 / (12.5 * sigma):
                break
            x, value, accepted = np.array(rows[at - 1]["x"]), rows[at - 1]["value"], accepted + 1
        iterations.append((sigma, doublings, accepted, at - began))
        sigma, began, doublings = max(sigma / 2, 0.01), at, 0
    return np.array(iterations).T


@pytest.mark.parametrize("sobolev", [True, False])
@pytest.mark.parametrize(("surrogate", "shape"), [("rbf", name) for name in KERNELS] + [("nn", a) for a in ACTIVATIONS])
def test_every_variant_follows_the_sufficient_decrease_rules(surrogate, shape, sobolev):
    settings = {"kernel" if surrogate == "rbf" else "activation": shape, "sobolev": sobolev, "training_iterations": 100}
    result = published(lambda x: quadratic(x) + (x @ x) ** 2, surrogate, 50, **settings)
    sigmas, _, accepted, _ = replay(result)
    assert len(sigmas) >= 2 and "surrogate" in result.history["purpose"].to_pylist()
    assert surrogate == "nn" or accepted.sum() > 0  # a network trained this briefly may have every step rejected
    assert result.surrogate_steps == accepted.sum() and result.nit in (len(sigmas), len(sigmas) + 1)
    mean = result.surrogate_steps / result.nit
    assert result.surrogate_gain == pytest.approx((1 + mean / 8) / (1 + mean))


@pytest.mark.parametrize("surrogate", ["none", "rbf"])
def test_the_theorems_count_of_evaluations(surrogate):
    """σ stays under twice the Lipschitz constant, so T iterations cost at most (n + 1)(2T + log₂(σ_max / σ₀)), plus
    their accepted surrogate steps and one rejected step each.
    """
    sigmas, doublings, accepted, costs = replay(published(quadratic, surrogate, 90))
    rejected, n, count = surrogate != "none", len(START), len(sigmas)
    assert count >= 4 and sigmas.max() <= 2 * CURVATURES.max()
    assert (costs <= (n + 1) * (doublings + 1) + accepted + rejected).all()
    assert costs.sum() <= (n + 1) * (2 * count + np.log2(2 * CURVATURES.max())) + accepted.sum() + rejected * count


def test_sigma_halves_down_to_its_floor():
    sigmas, *_ = replay(published(lambda x: 1e-3 * (x - 9) @ (x - 9), "none", 50))
    np.testing.assert_array_equal(sigmas[:9], [*0.5 ** np.arange(7), 0.01, 0.01])


def test_the_surrogates_line_search_doubles_l_until_armijos_rule_holds():
    def model(x):
        return np.array([5 * x @ x]), 10 * x[None]

    point, lipschitz = armijo_step(model, np.ones(2), 1.25)  # L = 5 lands on the mirror image, with no decrease
    assert lipschitz == 10 and not point.any()
    assert armijo_step(model, np.zeros(2), 1.0) is None


def test_success_means_a_small_gradient():
    result = published(quadratic, "rbf", 3000)
    assert result.status is Status.SMALL_GRADIENT and np.linalg.norm(CURVATURES * result.x) < EPSILON
    assert published(lambda x: 1e9 + quadratic(x), "none", 3000).status is Status.SLOW_PROGRESS


def test_a_seed_fixes_the_run_on_any_number_of_workers():
    one, many, other = (
        published(rosen, "nn", 70, workers=workers, seed=seed, training_iterations=20)
        for workers, seed in [(1, 0), (8, 0), (1, 1)]
    )
    assert one.history["x"] == many.history["x"] != other.history["x"]
    assert many.rounds < 0.7 * one.rounds


def test_failed_points_are_survived():
    result = published(lambda x: np.nan if abs(x).max() > 1 else quadratic(x), "rbf", 3000)
    assert result.success and result.nfail > 0


def test_bounds_are_refused():
    with pytest.raises(ValueError, match="takes no bounds"):
        Optimizer(START, bounds=[(-1, 1)], method="fd", settings=FiniteDifferenceSettings(published=True))


@pytest.mark.parametrize(
    "fault",
    [{"kernel": "gauss"}, {"activation": "relu"}, {"sobolev": "no"}, {"tolerance": 0}, {"training_iterations": 0}],
)
def test_a_bad_setting_is_refused_by_name(fault):
    with pytest.raises(ValueError, match=next(iter(fault))):
        FiniteDifferenceSettings(**fault)

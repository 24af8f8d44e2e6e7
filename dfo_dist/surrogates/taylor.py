"""The Taylor model: a Gaussian process over expansions about the incumbent, and its view of the objective."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.arrays import Tensor, host, like, namespace, zeros
from dfo_dist.problem.goal import Goal
from dfo_dist.surrogates.algebra import derivative, diagonal, horner, solve, squares
from dfo_dist.surrogates.kernel import Kernel
from dfo_dist.surrogates.likelihood import JITTER, Expansion, Factorisation
from dfo_dist.surrogates.warps import warp


@dataclass(frozen=True)
class Summary:
    """What is known of a model on the host, wherever the model itself is."""

    goal: Goal
    kernel: Kernel
    centre: Array  # the incumbent's outputs, with their own noise taken out
    value: float
    noise: float  # the variance of one evaluation's outputs there
    centre_variance: float


class TaylorModel:
    """It is on the device of its `fit`, and so are points: displacements from the incumbent, one a row.

    `centre` holds the outputs observed at the incumbent. With `links`, the fit is to the outputs' changes unwarped by
    those bends. A scalar objective may have a `carried` Hessian, already subtracted from the data, so that the fit is
    the least change to it. Variances are summed over the outputs.
    """

    def __init__(
        self, fit: Factorisation, centre: Array, goal: Goal, carried: Tensor | None = None, links: Tensor | None = None
    ) -> None:
        self.fit, self.kernel, self.carried, self.links, self._observed = fit, fit.kernel, carried, links, centre
        alpha, noise, n = fit.coefficients, fit.centre_noise, fit.kernel.prior.n
        xp = namespace(alpha)
        self.centre, self.goal = like(centre, alpha) + noise * xp.sum(alpha, axis=0), goal.beside(alpha)
        self.own = np.r_[self.kernel.mixed, self.kernel.omitted]  # the prior variance, as a polynomial in |z|²
        explained = float(xp.sum(solve(fit.factor, noise + 0 * alpha[:, :1]) ** 2))
        estimate, doubt = host(self.centre), fit.variance * max(noise - explained, 0)
        value = goal.total(estimate, np.zeros(n))
        self.summary = Summary(goal, self.kernel.on("cpu"), estimate, value, fit.noise, doubt)

    def aiming(self, goal: Goal) -> "TaylorModel":
        """The same model for another goal."""
        return TaylorModel(self.fit, self._observed, goal, self.carried, self.links)

    def observed_changes(self) -> Array:
        """Of the outputs, at the fit's points."""
        return host(self.fit.changes if self.links is None else warp(self.fit.changes, self.links)[0])

    def at(self, points: Tensor, goal: Goal | None = None) -> "Prediction":
        return Prediction(self, points, goal or self.goal)

    @cached_property
    def origin(self) -> "Prediction":
        """At the incumbent."""
        return self.at(zeros((1, self.kernel.prior.n), self.centre))

    @cached_property
    def pulled(self) -> Tensor:
        """The gradient of z·zᵢ, one column a data point."""
        return self.kernel.frame @ self.fit.expansion.turned.T

    @cached_property
    def roundness(self) -> Tensor:
        """Half the Hessian of |z|²."""
        return self.kernel.frame @ self.kernel.frame.T


class Prediction:
    """A model at several points. Each result has them on its first axis, and is computed when it is first read.

    Gradients cost about as much as values. `slopes`, the Hessians and `slope_covariance` cost n times more.
    """

    def __init__(self, model: TaylorModel, points: Tensor, goal: Goal) -> None:
        self._model, self._fit, self._kernel, self._points, self._goal = model, model.fit, model.kernel, points, goal
        self._xp, self._terms, self._data = namespace(points), Expansion(model.kernel, points), model.fit.expansion
        self._inner = self._terms.turned @ self._data.turned.T
        self._cross = horner(model.kernel.mixed, self._inner) + self._terms.features @ self._data.features.T

    @property
    def changes(self) -> Tensor:
        """Of the outputs."""
        return self._linked[0]

    @cached_property
    def outputs(self) -> Tensor:
        return self._model.centre + self.changes

    @cached_property
    def change(self) -> Tensor:
        """Of the objective."""
        change, carried = self._goal.change(self._model.centre, self.changes, self._points), self._model.carried
        return change if carried is None else change + self._xp.vecdot(self._points @ carried, self._points) / 2

    @cached_property
    def variance(self) -> Tensor:
        """Of the outputs' change."""
        prior = horner(self._model.own, self._terms.squares) + squares(self._terms.features)
        left = prior * (1 + JITTER) - squares(self._known.T)
        return self._fit.variance * self._xp.where(left < 0, 0.0, left)

    def covariance(self) -> tuple[Tensor, Tensor]:
        """The points' joint covariance, and the error that an evaluation of each would have, in the kernel's units."""
        joint = horner(self._model.own, self._terms.turned @ self._terms.turned.T)
        joint += self._terms.features @ self._terms.features.T
        error = JITTER * diagonal(joint) + self._fit.centre_noise + 1e-300
        joint -= self._known.T @ self._known
        return joint, error

    @cached_property
    def gradient(self) -> Tensor:
        """Of the objective."""
        gradient, carried = self._fitted_gradient + self._goal.known_slope(self._points), self._model.carried
        return gradient if carried is None else gradient + self._points @ carried

    @cached_property
    def variance_gradient(self) -> Tensor:
        terms, growth = self._terms, horner(derivative(self._model.own), self._terms.squares)[:, None]
        by_turned, by_features = self._of_cross(solve(self._fit.factor, self._known, transposed=True).T)
        by_turned, by_features = (
            growth * terms.turned * (1 + JITTER) - by_turned,
            terms.features * (1 + JITTER) - by_features,
        )
        return 2 * self._fit.variance * terms.rates * sum(terms.pull_back(by_turned, by_features))

    @cached_property
    def slopes(self) -> Tensor:
        """Of the outputs, one variable a row."""
        slopes = self._cross_slopes @ self._fit.coefficients
        return slopes if self._model.links is None else slopes * self._linked[1][:, None]

    @cached_property
    def gauss_newton(self) -> Tensor:
        """2JᵀJ; zero for a scalar objective."""
        return self._goal.gauss_newton(self.outputs, self.slopes)

    @cached_property
    def curvature(self) -> Tensor:
        """The rest of the objective's Hessian."""
        model, kernel, terms, n = self._model, self._kernel, self._terms, self._kernel.prior.n
        bending = self._weights * horner(derivative(derivative(kernel.mixed)), self._inner)
        by_features = self._weights @ self._data.features
        curvature = 2 * kernel.bowl**0.5 * by_features[:, -1, None, None] * model.roundness
        curvature += (bending[:, None] * model.pulled) @ model.pulled.T
        for order, weight in enumerate(kernel.separable, start=2):
            bends = order * (order - 1) * weight**0.5 * kernel.stretch**2 * terms.stretched ** (order - 2)
            diagonal(curvature)[:] += by_features[:, (order - 1) * n : order * n] * bends
        curvature *= terms.rates[:, :, None] * terms.rates[:, None]
        diagonal(curvature)[:] += kernel.bend * self._fitted_gradient
        if model.links is not None:
            bends = self._goal.pull(self.outputs) * model.links / self._linked[1]
            curvature += (self.slopes * bends[:, None]) @ self.slopes.mT
        if not self._goal.rotatable:
            curvature += self._goal.softening(self.outputs, self.slopes)
        return curvature if model.carried is None else curvature + model.carried

    @property
    def hessian(self) -> Tensor:
        return self.gauss_newton + self.curvature

    @cached_property
    def slope_covariance(self) -> Tensor:
        """Of the outputs' gradients. Near data, it is half the Hessian of the variance."""
        xp, terms, own, (count, n) = self._xp, self._terms, self._model.own, self._points.shape
        known = solve(self._fit.factor, xp.reshape(self._cross_slopes, (count * n, -1)).T)
        known = xp.reshape(known.T, (count, n, -1))
        radial = (horner(derivative(derivative(own)), terms.squares)[:, None] + 4 * self._kernel.bowl) * self._outward
        prior = horner(derivative(own), terms.squares)[:, None, None] * self._model.roundness
        prior += radial[:, :, None] * self._outward[:, None]
        diagonal(prior)[:] += 1 + sum(each**2 for each in self._separable_slopes)
        diagonal(prior)[:] *= 1 + JITTER
        return self._fit.variance * (terms.rates[:, :, None] * terms.rates[:, None] * prior - known @ known.mT)

    @cached_property
    def _linked(self) -> tuple[Tensor, Tensor]:
        """The outputs' changes, and their derivatives by those that were fitted."""
        fitted = self._cross @ self._fit.coefficients
        return (fitted, 1.0) if self._model.links is None else warp(fitted, self._model.links)

    @cached_property
    def _known(self) -> Tensor:
        return solve(self._fit.factor, self._cross.T)

    @cached_property
    def _weights(self) -> Tensor:
        """The objective's derivative by the covariance with each data point."""
        return (self._goal.pull(self.outputs) * self._linked[1]) @ self._fit.coefficients.T

    @cached_property
    def _fitted_gradient(self) -> Tensor:
        return self._terms.rates * sum(self._terms.pull_back(*self._of_cross(self._weights)))

    @cached_property
    def _inner_slopes(self) -> Tensor:
        return horner(derivative(self._kernel.mixed), self._inner)

    def _of_cross(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient of this weighted sum of the covariances with the data, by z and by the features."""
        return (weights * self._inner_slopes) @ self._data.turned, weights @ self._data.features

    @cached_property
    def _outward(self) -> Tensor:
        """Half the gradient of |z|²."""
        return self._terms.turned @ self._kernel.frame.T

    @cached_property
    def _separable_slopes(self) -> list[Tensor]:
        stretch, orders = self._kernel.stretch, enumerate(self._kernel.separable, start=2)
        return [order * weight**0.5 * stretch * self._terms.stretched ** (order - 1) for order, weight in orders]

    @cached_property
    def _cross_slopes(self) -> Tensor:
        """The gradient of the covariance with each data point, which has the last axis."""
        columns, n = self._data.features.T, self._kernel.prior.n
        slopes = self._inner_slopes[:, None] * self._model.pulled
        slopes += (2 * self._kernel.bowl**0.5 * self._outward)[:, :, None] * columns[-1]
        slopes += columns[:n]
        for order, each in enumerate(self._separable_slopes, start=2):
            slopes += each[:, :, None] * columns[(order - 1) * n : order * n]
        slopes *= self._terms.rates[:, :, None]
        return slopes

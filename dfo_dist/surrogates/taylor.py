"""The Taylor model: a Gaussian process over expansions about the incumbent, and its view of the objective."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.goal import Goal
from dfo_dist.surrogates.algebra import derivative, horner
from dfo_dist.surrogates.likelihood import CPU, JITTER, Factorisation, features


@dataclass(frozen=True)
class Derivatives:
    """At each of several points, of the modelled objective and of the variance of the outputs."""

    gradient: Array
    gauss_newton: Array  # 2JᵀJ; zero for a scalar objective
    curvature: Array  # the rest of the Hessian
    variance_gradient: Array
    slope_covariance: Array  # of the outputs' gradients, if asked for: near data, half the Hessian of the variance
    outputs: Array
    slopes: Array  # of the outputs, one variable a row

    def at(self, row: int) -> "Derivatives":
        return Derivatives(*(each[row] if each.size else each for each in vars(self).values()))


class TaylorModel:
    """Points are displacements from the incumbent, one a row. Variances are summed over the outputs.

    `centre` holds the outputs observed at the incumbent. A scalar objective may have a `carried` Hessian, already
    subtracted from the data, so that the fit is the least change to it.
    """

    def __init__(self, fit: Factorisation, centre: Array, goal: Goal, carried: Array | None = None) -> None:
        self.fit, self.kernel, self.goal, self.carried = fit, fit.kernel, goal, carried
        self._alpha = fit.coefficients
        self.centre = centre + fit.centre_noise * self._alpha.sum(axis=0)  # with its own noise taken out
        self.value = goal.total(self.centre, np.zeros(self.kernel.prior.n))
        self._own = np.r_[self.kernel.mixed, self.kernel.omitted]  # the prior variance, as a polynomial in |z|²
        self._pulled = self.kernel.frame @ fit.turned.T  # the gradient of z·zᵢ, one column a data point
        self._terms = fit.features[:, :-1].T.reshape(-1, self.kernel.prior.n, len(fit.turned))

    def aiming(self, goal: Goal) -> "TaylorModel":
        """The same model for another goal."""
        other = copy(self)
        other.goal, other.value = goal, goal.total(self.centre, np.zeros(self.kernel.prior.n))
        return other

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The objective's change from the incumbent, and the variance of the outputs' change."""
        changes, variances = self.changes(points)
        objective = self.goal.change(self.centre, changes, points)
        if self.carried is not None:
            objective = objective + ((points @ self.carried) * points).sum(axis=1) / 2
        return objective, variances

    def changes(self, points: Array) -> tuple[Array, Array]:
        """Of the outputs, and their variance."""
        turned, written, _, cross = self._cross(points)
        prior = horner(self._own, (turned**2).sum(axis=1)) + (written**2).sum(axis=1)
        explained = (CPU.solve(self.fit.factor, cross.T) ** 2).sum(axis=0)
        return cross @ self._alpha, self.fit.variance * np.maximum(prior * (1 + JITTER) - explained, 0)

    def covariance(self, points: Array) -> tuple[Array, Array]:
        """The points' joint covariance, and the error that an evaluation of each would have, in the kernel's units."""
        turned, written, _, cross = self._cross(points)
        known = CPU.solve(self.fit.factor, cross.T)
        joint = horner(self._own, turned @ turned.T)
        joint += written @ written.T
        error = JITTER * joint.diagonal() + self.fit.centre_noise + 1e-300
        joint -= known.T @ known
        return joint, error

    def centre_variance(self) -> float:
        """Of `centre`."""
        noise = self.fit.centre_noise
        explained = (CPU.solve(self.fit.factor, np.full((len(self._alpha), 1), noise)) ** 2).sum()
        return self.fit.variance * max(noise - explained, 0)

    def jacobian(self) -> Array:
        """Of the outputs, at the incumbent."""
        return ((self._terms[0] + self.kernel.mixed[1] * self._pulled) @ self._alpha).T

    def derivatives(self, points: Array, with_covariance: bool, goal: Goal | None = None) -> Derivatives:
        goal = goal or self.goal
        kernel, (count, n) = self.kernel, points.shape
        turned, written, inner, cross = self._cross(points)
        orders = np.arange(2, len(kernel.separable) + 2)[:, None]
        warped, rates = kernel.warp(points)
        stretched = (warped * kernel.stretch)[:, None]
        common = np.sqrt(kernel.separable)[:, None] * orders * stretched ** (orders - 2) * kernel.stretch
        slopes, bends = common * stretched, common * (orders - 1) * kernel.stretch  # of the separable features

        squares, outward, depth = (turned**2).sum(axis=1), turned @ kernel.frame.T, 2 * np.sqrt(kernel.bowl)

        cross_slopes = horner(derivative(kernel.mixed), inner)[:, None] * self._pulled
        cross_slopes += depth * outward[:, :, None] * self.fit.features[:, -1]
        cross_slopes += self._terms[0]
        cross_slopes += np.einsum("pkj,kjd->pjd", slopes, self._terms[1:])
        cross_slopes *= rates[:, :, None]
        jacobian = cross_slopes @ self._alpha
        outputs = self.centre + cross @ self._alpha
        gradient, gauss_newton = (
            goal.gradient(outputs, jacobian, points),
            goal.gauss_newton(outputs, jacobian),
        )
        weights = goal.pull(outputs) @ self._alpha.T
        bending = weights * horner(derivative(derivative(kernel.mixed)), inner)
        curvature = (bending[:, None] * self._pulled) @ self._pulled.T
        axis = np.arange(n)
        terms, round_shape = weights @ self.fit.features, kernel.frame @ kernel.frame.T
        curvature[:, axis, axis] += (terms[:, n:-1].reshape(bends.shape) * bends).sum(axis=1)
        curvature += depth * terms[:, -1, None, None] * round_shape
        curvature *= (both := rates[:, :, None] * rates[:, None])
        curvature[:, axis, axis] += kernel.bend * (cross_slopes @ weights[:, :, None])[..., 0]
        curvature += goal.softening(outputs, jacobian)
        if self.carried is not None:
            gradient, curvature = gradient + points @ self.carried, curvature + self.carried

        growth = horner(derivative(self._own), squares)[:, None]
        prior_slope = (growth + depth * written[:, -1:]) * outward + warped
        prior_slope += (written[:, n:-1].reshape(slopes.shape) * slopes).sum(axis=1)
        solved = CPU.solve(self.fit.factor, CPU.solve(self.fit.factor, cross.T), transposed=True).T
        variance_gradient = 2 * (rates * prior_slope * (1 + JITTER) - (cross_slopes @ solved[:, :, None])[..., 0])
        covariance = np.empty(0)
        if with_covariance:
            known = CPU.solve(self.fit.factor, cross_slopes.reshape(count * n, -1).T).T.reshape(count, n, -1)
            radial = (horner(derivative(derivative(self._own)), squares)[:, None] + depth**2) * outward
            prior = growth[:, None] * round_shape + radial[:, :, None] * outward[:, None]
            prior[:, axis, axis] += 1 + (slopes**2).sum(axis=1)
            prior[:, axis, axis] *= 1 + JITTER
            covariance = self.fit.variance * (both * prior - known @ known.transpose(0, 2, 1))
        return Derivatives(
            gradient, gauss_newton, curvature, self.fit.variance * variance_gradient, covariance, outputs, jacobian
        )

    def _cross(self, points: Array) -> tuple[Array, Array, Array, Array]:
        points = self.kernel.warp(points)[0]
        turned = points @ self.kernel.frame
        written, inner = features(self.kernel, points, turned), turned @ self.fit.turned.T
        return turned, written, inner, horner(self.kernel.mixed, inner) + written @ self.fit.features.T

"""The Taylor kernel conditioned on data, and the marginal likelihood of its hyperparameters."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.arrays import Tensor, host, like, namespace, placed
from dfo_dist.surrogates.algebra import cholesky, derivative, diagonal, horner, inverse, solve, squares
from dfo_dist.surrogates.kernel import Error, Kernel
from dfo_dist.surrogates.warps import by_bend, warp

JITTER = 1e-13  # of each diagonal entry: about the least with which Cholesky's method succeeds
WILD_CHANGE = 30  # typical squared changes: beyond this a point's error grows faster than its change
EXCESS_WEIGHT = 2  # of the charge for noise beyond what is known, by its logarithm


@dataclass(frozen=True)
class Data:
    """Evaluations about the incumbent, farthest first. The incumbent is the origin, and is not among them."""

    points: Array
    changes: Array  # of the outputs, one row a point
    sizes: Array  # the sum of each point's squared outputs; the incumbent's comes last
    known: Array  # the noise known to be in each of those, as a variance in the kernel's units
    least_noise: float = 0.0  # the variance of the incumbent's outputs is known to lie between these
    most_noise: float = np.inf
    device: str = "cpu"

    @cached_property
    def placed(self) -> tuple[Tensor, Tensor, Tensor]:
        """On the device: the points, the changes, and what the errors that no kernel alters are proportional to."""
        errors = [np.ones(len(self.points)), self.sizes[:-1] / self.slope, self.wildness, self.known[:-1]]
        return placed(self.points, self.device), placed(self.changes, self.device), placed(errors, self.device)

    @cached_property
    def slope(self) -> float:
        """A typical squared slope. It gives the weights of errors that depend on outputs a unit."""
        return self._typical(self.squares / np.maximum(squares(self.points), 1e-200))

    @cached_property
    def squares(self) -> Array:
        return squares(self.changes)

    @cached_property
    def change(self) -> float:
        """A typical squared change."""
        return self._typical(self.squares)

    @cached_property
    def wildness(self) -> Array:
        """At a minimum, far points change vastly more than near ones. A parabola's worth of that is no blow-up."""
        distances = np.maximum(squares(self.points), 1e-100)
        bend = self._typical(self.squares / distances**2, share=0)
        slopes, changes = np.maximum(self.slope, bend * distances), np.maximum(self.change, bend * distances**2)
        return self.squares / slopes * (1 + self.squares / (WILD_CHANGE * changes))

    def _typical(self, values: Array, share: float = 0.25) -> float:
        """The lower quartile, since most points may be blow-ups, of the points that changed by more than rounding."""
        values = np.sort(values[self.squares > 1e-28 * self.sizes[-1]])
        return float(values[int(share * len(values))]) if values.size else 1.0


class Expansion:
    """What a kernel makes of some points: u and its slopes, v, z, |z|², and the terms that are written out.

    Those `features` are the linear and the separable terms, n columns an order, and lastly the bowl.
    """

    def __init__(self, kernel: Kernel, points: Tensor) -> None:
        self.warped, self.rates = warp(points, kernel.bend) if kernel.bent else (points, 0 * points[:1] + 1)
        self.stretched = power = self.warped * kernel.stretch
        self.turned = self.stretched @ kernel.turn.matrix
        self.squares, columns = squares(self.turned), [self.warped]
        for weight in kernel.separable:
            power = power * self.stretched
            columns.append(weight**0.5 * power)
        self.features = namespace(points).concat([*columns, kernel.bowl**0.5 * self.squares[:, None]], axis=1)
        self._kernel = kernel

    def pull_back(self, by_turned: Tensor, by_features: Tensor) -> tuple[Tensor, Tensor]:
        """From the gradient of a function by z and by the features, that by u: through v, and besides."""
        kernel, n = self._kernel, self._kernel.prior.n
        by_turned = by_turned + 2 * kernel.bowl**0.5 * by_features[:, -1:] * self.turned
        by_stretched, power = by_turned @ kernel.turn.matrix, self.stretched
        for order, weight in enumerate(kernel.separable, start=2):
            by_stretched += order * weight**0.5 * power * by_features[:, (order - 1) * n : order * n]
            power = power * self.stretched
        return by_stretched * kernel.stretch, by_features[:, :n]


class Factorisation:
    """A kernel conditioned on data. All outputs share it. `misfit` is infinite if it does not exist."""

    def __init__(self, kernel: Kernel, data: Data, jitter: float = JITTER) -> None:
        self.kernel, self.data, self.jitter, self.misfit = kernel, data, jitter, np.inf
        points, changes, (ones, relative, wildness, known) = data.placed
        xp, self.expansion = namespace(points), (terms := Expansion(kernel, points))
        self._inner = terms.turned @ terms.turned.T
        self._errors = like(kernel.errors, points)[:, None] * xp.stack([ones, relative, terms.squares, wildness])
        self._omitted = kernel.omitted * terms.squares ** (kernel.prior.degree + 1)
        self._own = xp.sum(self._errors, axis=0) + self._omitted + known
        # The incumbent's own error is in every change.
        self.centre_errors = kernel.errors * [1, data.sizes[-1] / data.slope, 0, 0]
        self.centre_noise = float(self.centre_errors.sum() + data.known[-1])

        gram = horner(np.append(self.centre_noise, kernel.mixed[1:]), self._inner)
        gram += terms.features @ terms.features.T
        diagonal(gram)[:] += self._own
        diagonal(gram)[:] *= 1 + jitter
        self.factor = cholesky(gram)
        if self.factor is None:
            return
        self.changes, self._whitened = changes, solve(self.factor, changes)
        self.variance = float(xp.mean(squares(self._whitened))) + 1e-300  # the unit of the kernel's weights
        self._evidence = min(changes.shape[1], 2)  # residuals are far from independent
        self._volume = float(xp.sum(xp.log(xp.linalg.diagonal(self.factor))))
        misfit = self._evidence * (len(points) / 2 * np.log(self.variance) + self._volume) + kernel.penalty
        excess = np.log(self.centre_errors.sum() * self.variance / (data.most_noise + 1e-300) + 1e-300)
        self._excess = max(float(excess), 0)
        misfit += EXCESS_WEIGHT * self._excess**2 / 2
        self.misfit = misfit if np.isfinite(misfit) else np.inf

    @property
    def noise(self) -> float:
        """The variance of the incumbent's outputs, summed over them."""
        return self.centre_noise * self.variance

    def for_outputs(self, changes: Tensor) -> "Factorisation":
        """The same kernel and errors, conditioned on other outputs at the same points."""
        other = copy(self)
        other.changes, other._whitened = changes, solve(self.factor, changes)
        vars(other).pop("coefficients", None)
        return other

    def amplitudes(self) -> Array:
        """Each output's standard deviation, as a share of that of all."""
        return np.sqrt(host(squares(self._whitened.T)) / len(self._whitened) / self.variance)

    def noise_shares(self) -> Array:
        """Each output's share of the noise's variance, by how far the model lies from it."""
        misses = host(squares(self.coefficients.T))
        return misses / (misses.sum() + 1e-300)

    def misfits(self) -> Tensor:
        """Like `misfit`, for each output alone and in a unit of its own."""
        whitened = self._whitened
        return len(whitened) / 2 * namespace(whitened).log(squares(whitened.T) + 1e-300) + self._volume

    def misses(self) -> Array:
        """The squared distance of the model from each point's outputs, which it puts down to that point's own error."""
        return host(self._own**2 * squares(self.coefficients))

    def nearest_variance(self, count: int, weights: Array | None = None) -> float:
        """Like `variance`, but from the errors in predicting each of the nearest points from all farther ones.

        With `weights`, it is that of this weighted sum of the outputs.
        """
        errors = self._whitened[-count:]
        errors = errors if weights is None else errors @ like(weights, errors)
        return float(namespace(errors).sum(errors**2)) / len(errors)

    @cached_property
    def coefficients(self) -> Tensor:
        return solve(self.factor, self._whitened, transposed=True)

    @cached_property
    def gradient(self) -> Array:
        """Of `misfit` by θ: half the sum of (K⁻¹ - ααᵀ/variance) ∘ ∂K/∂θ."""
        kernel, terms, degree = self.kernel, self.expansion, self.kernel.prior.degree
        xp, excess = namespace(self.factor), inverse(self.factor)
        pressure = 2 * EXCESS_WEIGHT * self._excess / self._evidence  # too much noise is charged through `variance` too
        scaled = self.coefficients * ((1 + pressure / len(excess)) / self.variance) ** 0.5
        excess -= scaled @ scaled.T
        diagonal(excess)[:] *= 1 + self.jitter
        own = 1 * diagonal(excess)

        by_mixed, term = [], excess * self._inner
        for weight in kernel.mixed[1:].tolist():
            by_mixed.append(weight * xp.sum(term))
            term *= self._inner
        pulls = excess @ terms.features
        by_columns = xp.sum(pulls * terms.features, axis=0)
        by_orders = xp.sum(xp.reshape(by_columns[:-1], (-1, kernel.prior.n)), axis=1)
        common = xp.sum(excess) + pressure / float(self.centre_errors.sum() + 1e-300)
        by_errors = self._errors @ own + like(self.centre_errors, own) * common
        by_weights = [xp.stack([*by_mixed, self._omitted @ own]), by_orders[1:], by_columns[-1:], by_errors]

        excess *= horner(derivative(kernel.mixed), self._inner)
        own_slope = (degree + 1) * kernel.omitted * terms.squares**degree + float(kernel.errors[Error.ROUGH])
        diagonal(excess)[:] += own * own_slope
        stretched, linear = terms.pull_back(excess @ terms.turned, pulls)
        by_stretch = 2 * xp.sum(stretched * terms.warped, axis=0)
        by_bends = 2 * xp.sum((stretched + linear) * by_bend(self.data.placed[0], kernel.bend), axis=0)
        return kernel.chain(self._evidence / 2 * host(xp.concat([*by_weights, by_stretch, by_bends])))


def factorise(kernel: Kernel, data: Data) -> Factorisation:
    """A factorisation that exists, if more jitter or the prior's own kernel can give one."""
    for jitter in (JITTER, 1e3 * JITTER):
        if (fit := Factorisation(kernel, data, jitter)).misfit < np.inf:
            return fit
    return Factorisation(kernel.at(kernel.prior.mean), data, 1e6 * JITTER)

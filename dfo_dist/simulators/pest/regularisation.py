"""Regularisation mode: the least regularisation phi that leaves the measurement phi at PHIMLIM.

That is an ordinary fit for the right weight factor, so the run is a series of fits that share their simulations.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lstsq
from scipy.optimize import brentq

from dfo_dist.methods.result import Result
from dfo_dist.problem import Array
from dfo_dist.simulators.pest.control import Control
from dfo_dist.simulators.pest.misfit import Misfit
from dfo_dist.simulators.pest.priors import LN10

STRIDE = 10.0  # the most that the factor changes between fits, since the prediction is linear
CLOSE = 0.01  # a share of the measurement phi that is not worth another fit
MOST_FITS = 25  # enough to cross PEST's usual range of factors, 1e-10 to 1e10


@dataclass(frozen=True)
class Regularisation:
    misfit: Misfit
    limit: float
    slack: float  # on either side of the limit
    first: float
    bounds: tuple[float, float]
    balanced: bool  # whether its groups are reweighted, as by IREGADJ

    @classmethod
    def read(cls, control: Control, misfit: Misfit) -> "Regularisation | None":
        groups = {misfit.groups[i] for i in np.flatnonzero(misfit.regularising & (misfit.weights > 0))}
        if not control.regularised or not groups:
            return None
        number = control.settings.number
        limit, first = number("phimlim", 1e-10), number("wfinit", 1)
        bounds = max(number("wfmin", 1e-10), 1e-100), number("wfmax", 1e10)
        if not (limit > 0 and first > 0):
            raise control.settings.error("PHIMLIM and WFINIT must be positive")
        slack = max(number("phimaccept", 1.05 * limit) - limit, CLOSE * limit)
        bounds = min(bounds[0], first), max(bounds[1], first)
        return cls(misfit, limit, slack, first, bounds, len(groups) > 1 and number("iregadj", 0) != 0)

    def obstacles(self) -> list[str]:
        misfit, observed = self.misfit, slice(self.misfit.count)
        reasons = {
            "IREGADJ is supported only if all regularisation is prior information. Set it to 0": self.balanced
            and (misfit.regularising * misfit.weights)[observed].any(),
            "every weight is in a regularisation group, so PHIMLIM has nothing to limit": not (
                ~misfit.regularising * misfit.weights
            ).any(),
        }
        return [reason for reason, holds in reasons.items() if holds]

    def weights(self, factor: float) -> Array:
        misfit = self.misfit
        return np.where(misfit.regularising, factor * (self._balance() if self.balanced else 1), 1) * misfit.weights

    def measurement(self, result: Result) -> float:
        misfit = self.misfit
        return float(
            misfit.squares(misfit.modelled(result.x, result.outputs), misfit.weights)[~misfit.regularising].sum()
        )

    def next_factor(self, result: Result, factor: float) -> float | None:
        """None if the fit is at the limit, or if no other factor would bring it much nearer."""
        if abs((phi := self.measurement(result)) - self.limit) <= self.slack:
            return None
        jacobian, residuals, regularising = self._linearised(result, factor)

        def excess(log_factor: float) -> float:
            weights = np.where(regularising, np.exp(log_factor) / factor, 1)
            step = lstsq(weights[:, None] * jacobian, -weights * residuals, cond=1e-8)[0] if jacobian.size else []
            return float(((residuals + jacobian @ step)[~regularising] ** 2).sum()) - self.limit

        here = np.log(factor)
        furthest = np.log(self.bounds[phi < self.limit])
        end = np.clip(furthest, here - np.log(STRIDE), here + np.log(STRIDE))
        left = excess(here)  # the fit leaves a little to gain, which says nothing of the factor
        if max(abs(excess(each) - left) for each in np.linspace(end, furthest, 4)) <= CLOSE * phi:
            return None
        error = phi - self.limit - left
        if (excess(end) + error) * (phi - self.limit) >= 0:
            return float(np.exp(end))
        return float(np.exp(brentq(lambda each: excess(each) + error, here, end, xtol=1e-3)))

    def remark(self, result: Result, factor: float) -> str:
        phi = self.measurement(result)
        verdict = "which meets" if abs(phi - self.limit) <= self.slack else "which is as near as it came to"
        return (
            f"With a weight factor of {factor:.4g} the measurement phi is {phi:.6g}, {verdict} PHIMLIM, {self.limit:g}."
        )

    def _linearised(self, result: Result, factor: float) -> tuple[Array, Array, np.ndarray]:
        """Of every weighted observation and equation, by the coordinates that are not held at a bound."""
        misfit, weights, space = self.misfit, self.weights(factor), result.problem.space
        fitted = np.concatenate([members for members in misfit.members.values() if weights[members].any()])
        rows = np.concatenate([fitted, np.arange(misfit.count, weights.size)])
        known = misfit.equations.slopes(misfit.parameters).toarray() * weights[misfit.count :, None]
        jacobian = np.vstack([np.nan_to_num(result.jac) * np.where(space.log, result.x, 1), known])[:, space.free]
        inside = ((space.limits[0] < result.x) & (result.x < space.limits[1]))[space.free]
        residuals = weights * (misfit.modelled(result.x, result.outputs) - misfit.targets)
        return (jacobian * space.scale)[:, inside], residuals[rows], misfit.regularising[rows]

    def _balance(self) -> Array:
        """Factors that give each group the same sum of composite sensitivities."""
        misfit, parameters = self.misfit, self.misfit.parameters
        slopes = misfit.equations.slopes(parameters).multiply(np.where(parameters.log[parameters.shown], LN10, 1))
        sizes = np.sqrt(slopes.power(2).sum(axis=1))
        _, groups = np.unique(misfit.groups, return_inverse=True)
        sums = np.bincount(groups, np.pad(sizes, (misfit.count, 0)) * misfit.weights * misfit.regularising)
        return np.divide(sums.sum() / max(np.count_nonzero(sums), 1), sums, out=np.ones(sums.size), where=sums > 0)[
            groups
        ]

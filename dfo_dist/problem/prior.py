"""What is known of the variables beforehand, as a normal distribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfo_dist.problem import Array, Mask
from dfo_dist.problem.space import Space


@dataclass(frozen=True)
class Prior:
    """Its residuals are `offset + (x - origin) @ root`, with the logarithm in place of each `log` variable."""

    origin: Array
    offset: Array
    root: Array  # one variable a row; root @ root.T is the precision
    log: Mask

    def residuals(self, x: Array) -> Array:
        if self.log.any():
            x = np.log(x, out=np.array(x), where=self.log)
        return self.offset + (x - self.origin) @ self.root

    @cached_property
    def precision(self) -> Array:
        return self.root @ self.root.T

    @cached_property
    def marginals(self) -> tuple[Array, Array]:
        """Each variable's mean, in its own unit, and its deviation, which is infinite unless the rows determine it."""
        norms = np.linalg.norm(self.root, axis=1) + 1e-300
        inverse = np.linalg.pinv(rows := self.root / norms[:, None], rcond=1e-10)
        known = (rows * inverse.T).sum(axis=1) > 1 - 1e-8
        inverse = np.divide(inverse, norms, out=np.zeros(inverse.shape), where=known)
        means = self.origin - self.offset @ inverse
        return np.exp(means, out=means, where=self.log), np.where(known, np.linalg.norm(inverse, axis=0), np.inf)

    def about(self, space: Space, centre: Array, scale: Array, unit: float) -> "Prior":
        """For steps from the coordinates `centre` in multiples of `scale`, with residuals in multiples of `unit`."""
        root = self.root[space.free] / unit
        offset = self.residuals(space.x0) / unit + (centre - space.start) @ root
        return Prior(np.zeros(space.n), offset, scale[:, None] * root, np.zeros(space.n, bool))

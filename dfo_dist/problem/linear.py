"""Linear constraints. Each equality makes one variable depend on the others, and the rest bound the free ones."""

from dataclasses import dataclass

import numpy as np

from dfo_dist.problem import Array, Indices, Mask
from dfo_dist.problem.projection import shortest

ROUNDING = 1e-9  # of the sizes of a row's terms: how far a given point may miss it
INSIDE = 1e-14  # likewise: how far inside a projected point is put, so that the row holds however it is summed
ATTEMPTS = 12  # to find a point whose rounding keeps the rows


@dataclass(frozen=True)
class Linear:
    """lower <= matrix @ x <= upper, over all the variables. Rows with one name belong together."""

    names: list[str]
    matrix: Array
    lower: Array
    upper: Array

    def holds(self, points: Array) -> Mask:
        values, slack = points @ self.matrix.T, ROUNDING * np.abs(points) @ np.abs(self.matrix.T)
        inside = (self.lower - slack <= values) & (values <= self.upper + slack)
        return (inside | (self.lower == self.upper)).all(axis=-1)


@dataclass(frozen=True)
class Dependence:
    """x[variables] = offset + matrix @ x, where the matrix is zero in those variables' own columns."""

    variables: Indices
    matrix: Array
    offset: Array

    @classmethod
    def of(cls, rows: Array, targets: Array, ease: Array) -> "Dependence":
        """By Gauss-Jordan elimination. Pivots are weighed by each variable's `ease`, and never taken where it is 0."""
        table, pivots = np.column_stack([rows, targets]), {}
        sizes = (np.abs(rows) * ease).max(axis=1)
        for row in range(len(table)):
            weights = np.abs(table[row, :-1]) * ease
            if weights.max() > ROUNDING * sizes[row]:
                pivots[row] = pivot = int(weights.argmax())
                table[row] /= table[row, pivot]
                table -= np.outer(np.where(np.arange(len(table)) == row, 0, table[:, pivot]), table[row])
        variables, solved = np.array(list(pivots.values()), np.intp), table[list(pivots)]
        solved[:, variables] = 0
        return cls(variables, -solved[:, :-1], solved[:, -1])


@dataclass(frozen=True)
class Polytope:
    """rows @ x <= room"""

    rows: Array
    room: Array

    def about(self, centre: Array, scale: Array) -> "Polytope":
        """For steps from a point within it."""
        return Polytope(self.rows * scale, np.maximum(self.room - self.rows @ centre, 0))

    def excess(self, x: Array) -> Array:
        return x @ self.rows.T - self.room

    def project(self, x: Array, lower: Array, upper: Array, scale: Array, margin: Array | float = 0) -> Array | None:
        """The nearest point within the bounds, in multiples of `scale`, that keeps each row by its `margin`."""
        clear = INSIDE * (np.abs(self.rows) @ (np.abs(x) + scale) + np.abs(self.room))
        if not (self.excess(x) + margin + clear / 2 > 0).any():
            return x
        rows = np.vstack([self.rows * scale, np.eye(len(x)), -np.eye(len(x))])
        box = np.r_[(upper - x) / scale, (x - lower) / scale]
        for inside in clear, 0:
            if (found := shortest(rows, np.r_[-self.excess(x) - margin - inside, box])) is not None:
                return np.clip(x + scale * found[0], lower, upper)
        return None

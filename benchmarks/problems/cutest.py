"""CUTEst problems, through the S2MPJ translations (Gratton and Toint) that optiprofiler ships."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import Bounds

from benchmarks.problems.problem import Problem, catalogue
from dfo_dist.problem import Array

INFINITE = 1e20  # CUTEst's mark for no bound


@dataclass(frozen=True)
class Group:
    """One term of the objective: outer(linear part + weighted elements) / scale."""

    elements: list[tuple[float, Callable[..., float], NDArray[np.int_], int]]  # weight, function, variables, index
    outer: Callable[[float], float]
    scale: float


class GroupSum:
    """An S2MPJ objective over its free variables.

    S2MPJ's own loop slices a sparse matrix and calls `eval` for each term. This one calls the same element functions
    many times faster, and can return the terms of a sum of squares as residuals.
    """

    def __init__(self, name: str) -> None:
        from optiprofiler.problem_libs.s2mpj.s2mpj_tools import _import_native_problem

        self.native = native = getattr(_import_native_problem(name), name)()
        native.getglobs()
        lower, upper = native.xlower.ravel(), native.xupper.ravel()
        self.lower, self.upper = np.where(lower > -INFINITE, lower, -np.inf), np.where(upper < INFINITE, upper, np.inf)
        self.start, self.free = np.clip(native.x0.ravel(), lower, upper), lower < upper
        indices = [int(i) for i in getattr(native, "objgrps", [])]
        self.groups = [self._group(i) for i in indices]
        self.constants = np.array([np.asarray(self._entry("gconst", i, 0.0)).item() for i in indices])
        linear = np.zeros((max(indices, default=0) + 1, native.n))
        if hasattr(native, "A"):
            linear[: native.A.shape[0], : native.A.shape[1]] = native.A.toarray()
        self.linear = linear[indices]
        self.hessian = native.H.toarray() if hasattr(native, "H") else np.zeros((native.n, native.n))

    @property
    def terms(self) -> int:
        return sum(1 + len(group.elements) for group in self.groups)

    @cached_property
    def weights(self) -> Array | None:
        """The residuals' weights, if every term is a positive multiple of a square."""
        probes = np.array([1.0, -0.3, 7.0])
        with np.errstate(all="ignore"):
            ratios = np.array([[group.outer(t) / group.scale / t**2 for t in probes] for group in self.groups])
        squares = len(ratios) > 1 and not self.hessian.any() and (ratios > 0).all()
        return np.sqrt(ratios[:, 0]) if squares and np.allclose(ratios / ratios[:, :1], 1, rtol=1e-12) else None

    def expand(self, x: Array) -> Array:
        full = self.start.copy()
        full[self.free] = x
        return full

    def value(self, x: Array) -> float:
        full = self.expand(x)
        terms = (group.outer(inner) / group.scale for group, inner in zip(self.groups, self._inner(full), strict=True))
        return float(sum(terms) + full @ self.hessian @ full / 2)

    def residuals(self, x: Array) -> Array:
        assert self.weights is not None
        return self.weights * self._inner(self.expand(x))

    def problem(self, name: str, f_star: float, polynomial: bool) -> Problem:
        lower, upper, squares = self.lower[self.free], self.upper[self.free], self.weights is not None
        bounds = Bounds(lower, upper) if np.isfinite([lower, upper]).any() else None
        function = self.residuals if squares else self.value
        return Problem(name, self.start[self.free], function, squares, f_star, bounds, polynomial)

    def _inner(self, full: Array) -> Array:
        column = full[:, None]
        nonlinear = [
            sum(weight * element(column[variables], index) for weight, element, variables, index in group.elements)
            for group in self.groups
        ]
        return self.linear @ full - self.constants + nonlinear

    def _group(self, i: int) -> Group:
        native, indices = self.native, [int(e) for e in self._entry("grelt", i, [])]
        weights = self._entry("grelw", i, np.ones(len(indices)))
        elements = [
            (weights[j], self._function(native.elftype[e]), np.array(native.elvar[e], dtype=int), e)
            for j, e in enumerate(indices)
        ]
        kind = self._entry("grftype", i, "TRIVIAL")
        function = (lambda inner, _: inner) if kind == "TRIVIAL" else self._function(kind)
        return Group(elements, lambda inner: function(inner, i), float(self._entry("gscale", i, 1.0)) or 1.0)

    def _function(self, name: str) -> Callable[..., float]:
        return partial(getattr(self.native, name), self.native, 1)

    def _entry(self, table: str, i: int, default: Any) -> Any:
        """S2MPJ leaves out a table, its tail or an entry wherever the default holds."""
        entries = getattr(self.native, table, [])
        return default if i >= len(entries) or entries[i] is None else entries[i]


def cutest(family: str) -> list[Problem]:
    """The catalogue's problems of the family "cutest" (no bounds) or "bounded"."""
    return [GroupSum(name).problem(name, **entry) for name, entry in catalogue()[family].items()]

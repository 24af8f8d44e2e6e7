"""Hock and Schittkowski's constrained problems, as CUTEst has them in S2MPJ."""

from typing import Any

import numpy as np

from benchmarks.designs.problems.design import Design, Limit, pose
from benchmarks.problems.cutest import INFINITE, GroupSum
from dfo_dist.problem import Array


class Groups(GroupSum):
    """Every group of a problem, in the objective or in a constraint."""

    def __init__(self, native: Any) -> None:
        self.native, count = native, len(native.objgrps) + len(native.congrps)
        self.groups = [self._group(i) for i in range(count)]
        self.constants = np.array([np.asarray(self._entry("gconst", i, 0.0)).item() for i in range(count)])
        self.linear = np.zeros((count, native.n))
        if hasattr(native, "A"):
            self.linear[: native.A.shape[0], : native.A.shape[1]] = native.A.toarray()

    def terms_at(self, x: Array) -> Array:
        return np.array([group.outer(t) / group.scale for group, t in zip(self.groups, self._inner(x), strict=True)])


def cutest(name: str) -> Design:
    """Each constraint's constant is moved into its limit, since a simulator prints an output and not its margin."""
    from optiprofiler.problem_libs.s2mpj.s2mpj_tools import _import_native_problem

    native = getattr(_import_native_problem(name), name)()
    native.getglobs()
    groups, objective, limited = Groups(native), np.array(native.objgrps, int), np.array(native.congrps, int)
    offsets = (groups.constants / [group.scale for group in groups.groups])[limited]

    def simulate(x: Array) -> tuple[float, Array]:
        terms = groups.terms_at(x)
        return terms[objective].sum(), terms[limited] + offsets

    limits = map(Limit, native.clower.ravel() + offsets, native.cupper.ravel() + offsets)
    lower, upper = (
        np.where(abs(end) < INFINITE, end, np.copysign(np.inf, end)) for end in (native.xlower, native.xupper)
    )
    return pose(simulate, np.clip(native.x0, lower, upper).ravel(), lower.ravel(), upper.ravel(), list(limits))

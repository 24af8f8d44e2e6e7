"""COBYQA and COBYLA, which evaluate one point a round after their opening points."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import Bounds, NonlinearConstraint, minimize

from benchmarks.clocks import Finished
from benchmarks.designs.peers.following import Follower
from benchmarks.designs.peers.posing import Posed, Scaling
from benchmarks.designs.problems.design import VIOLATION, Design
from benchmarks.noise import Noise
from benchmarks.peers.solvers import FOREVER, WORKERS
from benchmarks.peers.stopping import Course
from dfo_dist.problem import Array

LEAST_RADIUS = 1e-9  # where reach is scored

Outputs = Callable[[Array], Array]


@dataclass(frozen=True)
class Serial:
    method: str  # "COBYQA" and "COBYLA" are SciPy's
    scaling: Scaling
    radius: float
    tolerance: float | None = None  # the last radius, where stop is scored
    workers = WORKERS

    @property
    def name(self) -> str:
        ending = f" to {self.tolerance:g}" if self.tolerance else ""
        return f"{self.method}, {self.scaling}, radius {self.radius:g}{ending}"

    def __call__(self, design: Design, noise: Noise, seconds: float) -> Course:
        posed, opening = Posed(design, self.scaling, noise), (2 if self.method == "COBYQA" else 1) * design.n + 1
        follower = Follower(design, 1, self.tolerance is not None, seconds, opening)

        @cache
        def observe(u: tuple[float, ...]) -> tuple[Array, float]:
            outputs, merit = posed.observe(np.array(u))
            follower.charge([merit])
            return outputs, merit

        with suppress(Finished), warnings.catch_warnings(action="ignore"):
            solve = self._nlopt if "NLopt" in self.method else self._scipy
            u, success = solve(posed, lambda u: observe(tuple(u))[0])
            follower.returned(posed.observe(u)[1], success)
        return follower.course

    def _scipy(self, posed: Posed, outputs: Outputs) -> tuple[Array, bool]:
        radii = self.radius, self.tolerance or LEAST_RADIUS
        keys = {"COBYQA": ("initial_tr_radius", "final_tr_radius", "feasibility_tol", "maxfev")}
        names = keys.get(self.method, ("rhobeg", "tol", "catol", "maxiter"))
        options = dict(zip(names, (*radii, VIOLATION, FOREVER), strict=True))
        limits = [
            NonlinearConstraint(lambda u, rows=rows: outputs(u)[rows], 0, upper)
            for rows, upper in ((posed.equalities, 0), (posed.inequalities, np.inf))
            if posed.observe(posed.start)[0][rows].size
        ]
        bounds = Bounds(posed.lower, posed.upper)
        result = minimize(
            lambda u: outputs(u)[0], posed.start, method=self.method, bounds=bounds, constraints=limits, options=options
        )
        return result.x, bool(result.success)

    def _nlopt(self, posed: Posed, outputs: Outputs) -> tuple[Array, bool]:
        import nlopt

        solver, first = nlopt.opt(nlopt.LN_COBYLA, posed.start.size), posed.observe(posed.start)[0]
        solver.set_min_objective(lambda u, _: float(outputs(u)[0]))
        for rows, add in (
            (posed.equalities, solver.add_equality_mconstraint),
            (posed.inequalities, solver.add_inequality_mconstraint),
        ):
            if count := first[rows].size:
                add(lambda out, u, _, rows=rows: np.copyto(out, -outputs(u)[rows]), np.full(count, VIOLATION))
        solver.set_lower_bounds(posed.lower)
        solver.set_upper_bounds(posed.upper)
        solver.set_initial_step(np.minimum(self.radius, (posed.upper - posed.lower) / 2))
        solver.set_xtol_abs(self.tolerance or LEAST_RADIUS)
        try:
            return solver.optimize(posed.start), True
        except nlopt.RoundoffLimited:
            return posed.start, False

"""SciPy's SLSQP with its differences in batches, and on the epigraph form for minimax."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from benchmarks.clocks import Finished
from benchmarks.designs.peers.posing import Posed
from benchmarks.designs.problems.design import VIOLATION
from benchmarks.peers.solvers import stencil
from benchmarks.peers.stopping import MOST_TRIALS, Course
from dfo_dist.problem import Array

TIGHT = 1e-12
RESTARTS = 5  # from where it gave up, when reach is scored


@dataclass(frozen=True)
class Sample:
    outputs: Array
    jacobian: Array
    merits: list[float]  # of the point and then of its perturbations


class Slsqp:
    """Runs that share their simulations. The objective's `gain` sets the length of the first step."""

    def __init__(self, posed: Posed, gain: float, step: float, central: bool = False) -> None:
        self.posed, self.gain, self.step, self.central = posed, gain, step, central
        self._samples: dict[bytes, Sample] = {}

    def run(self, tolerance: float | None) -> dict[str, Course]:
        """Both ways of batching. With no tolerance the run goes on until a trial point is good."""
        design, u = self.posed.design, self.posed.start
        courses = {"one batch": Course(design), "two batches": Course(design)}
        try:
            for _ in range(1 if tolerance else 1 + RESTARTS):
                u, success = self.minimize(u, tolerance, *courses.values())
        except Finished:
            return courses
        for course in courses.values():
            course.value, course.success = self._sample(u).merits[0], success
        return courses

    def minimize(self, start: Array, tolerance: float | None, together: Course, apart: Course) -> tuple[Array, bool]:
        posed, n, epigraph = self.posed, start.size, self.posed.objectives > 1
        accuracy, last, differenced = (tolerance or TIGHT) * self.gain, None, False
        # SLSQP has one accuracy for the objective and the limits, so the limits are weighted to give each its own.
        # A power of two leaves the iterates as they are.
        weight = 2 ** np.ceil(np.log2(accuracy / min(VIOLATION, tolerance or TIGHT)))

        def sample(z: Array, differences: bool = False) -> Sample:
            nonlocal last, differenced
            if (found := self._sample(z[:n])) is not last:
                if len(together.batches) >= 2 * MOST_TRIALS or not np.isfinite(z).all():
                    raise Finished
                last, differenced = found, False
                together.batches.append(found.merits)
                apart.batches.append(found.merits[:1])
                if tolerance is None and found.merits[0] <= posed.design.target():
                    raise Finished
            if differences and not differenced:
                differenced = True
                apart.batches.append(found.merits[1:])
            return found

        def values(z: Array) -> Array:
            """The objective first. In the epigraph form it is the last variable, and the others lie under it."""
            outputs = sample(z).outputs
            return np.r_[z[n], z[n] - outputs] if epigraph else outputs

        def slopes(z: Array) -> Array:
            jacobian = sample(z, differences=True).jacobian
            return np.c_[np.vstack([np.zeros(n), -jacobian]), np.ones(len(jacobian) + 1)] if epigraph else jacobian

        def limits(kind: str, rows: slice) -> dict[str, object]:
            return {"type": kind, "fun": lambda z: weight * values(z)[rows], "jac": lambda z: weight * slopes(z)[rows]}

        z, bounds = start, Bounds(posed.lower, posed.upper)
        constraints = [limits("eq", posed.equalities), limits("ineq", posed.inequalities)]
        if epigraph:
            z, constraints = np.r_[start, self._sample(start).outputs.max()], [limits("ineq", slice(1, None))]
            bounds = Bounds(np.r_[posed.lower, -np.inf], np.r_[posed.upper, np.inf])
        with warnings.catch_warnings(action="ignore"):
            result = minimize(
                lambda z: self.gain * values(z)[0],
                z,
                jac=lambda z: self.gain * slopes(z)[0],
                method="SLSQP",
                bounds=bounds,
                constraints=constraints,
                options={"ftol": accuracy, "maxiter": 2 * MOST_TRIALS},
            )
        return result.x[:n], bool(result.success)

    def _sample(self, u: Array) -> Sample:
        posed = self.posed
        if (key := (u := np.clip(u, posed.lower, posed.upper)).tobytes()) not in self._samples:
            sizes = np.ones(u.size) if posed.logarithmic else np.maximum(abs(u), 1)
            offsets, widths = stencil(u, self.step * sizes, (posed.lower, posed.upper), self.central)
            seen, merits = zip(*map(posed.observe, [u, *(u + offsets)]), strict=True)
            centre, around = seen[0], np.array(seen[1:])
            ahead, behind = np.split(around, 2) if self.central else (around, centre)
            self._samples[key] = Sample(centre, np.ascontiguousarray((ahead - behind).T / widths), list(merits))
        return self._samples[key]

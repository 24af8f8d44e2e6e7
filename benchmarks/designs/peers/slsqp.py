"""SciPy's SLSQP with its differences in batches, and on the epigraph form for minimax."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from math import ceil

import numpy as np
from scipy.optimize import Bounds, minimize

from benchmarks.clocks import Finished, round_cap
from benchmarks.designs.peers.posing import Posed, Scaling
from benchmarks.designs.problems.design import GAP, VIOLATION, Design
from benchmarks.noise import Noise
from benchmarks.peers.solvers import stencil
from benchmarks.peers.stopping import MOST_TRIALS, Course
from benchmarks.scores import Measure, Stop
from dfo_dist.problem import Array

TIGHT = 1e-12
TOLERANCES = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6)  # as shares of the optimum
GAINS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)
STEPS = {Noise.NONE: (1.5e-8, 1e-6, 1e-4, 1e-3, 1e-2), Noise.ROUNDED: (3e-4, 1e-3, 3e-3, 1e-2, 3e-2)}
RESTARTS = 5  # from where it gave up, when reach is scored


class Slsqp:
    """Runs that share their simulations. The objective's `gain` sets the length of the first step."""

    def __init__(self, posed: Posed, gain: float, step: float, central: bool = False) -> None:
        self.posed, self.gain, self.step, self.central = posed, gain, step, central
        self._observe, self._differences = cache(lambda u: posed.observe(np.array(u))), cache(self._differentiate)

    def run(self, tolerance: float | None) -> dict[str, Course]:
        """Both ways of batching. With no tolerance the run goes on until a trial point is good."""
        design, u = self.posed.design, self.posed.start
        courses = {"one batch": Course(design), "two batches": Course(design)}
        with suppress(Finished):
            for _ in range(1 if tolerance else 1 + RESTARTS):
                u, success = self.minimize(u, tolerance, *courses.values())
            for course in courses.values():
                course.value, course.success = self._observe(tuple(u))[1], success
                course.status = "converged" if success else "failed"
        return courses

    def minimize(self, start: Array, tolerance: float | None, together: Course, apart: Course) -> tuple[Array, bool]:
        posed, n, epigraph = self.posed, start.size, self.posed.objectives > 1
        last, differenced = (), False

        def trial(z: Array) -> tuple[float, ...]:
            nonlocal last, differenced
            if (u := tuple(np.clip(z[:n], posed.lower, posed.upper).tolist())) != last:
                capped = len(together.batches) > MOST_TRIALS and sum(map(len, apart.batches)) > round_cap(n, 1)
                if capped or not np.isfinite(z).all():
                    raise Finished
                last, differenced, merit = u, False, self._observe(u)[1]
                together.batches.append([merit] + [np.inf] * n * (1 + self.central))  # simulated only if they are used
                apart.batches.append([merit])
                if tolerance is None and merit <= posed.design.target():
                    raise Finished
            return u

        def values(z: Array) -> Array:
            """The objective first. In the epigraph form it is the last variable, and the others lie under it."""
            outputs = self._observe(trial(z))[0]
            return np.r_[z[n], z[n] - outputs] if epigraph else outputs

        def slopes(z: Array) -> Array:
            nonlocal differenced
            jacobian, merits = self._differences(trial(z))
            if not differenced:
                differenced, together.batches[-1][1:] = True, merits
                apart.batches.append(merits)
            return np.c_[np.vstack([np.zeros(n), -jacobian]), np.ones(len(jacobian) + 1)] if epigraph else jacobian

        # SLSQP has one accuracy for the objective and the limits, so the limits are weighted to give each its own.
        # A power of two leaves the iterates as they are.
        accuracy = tolerance or TIGHT
        weight = 2 ** np.ceil(np.log2(self.gain * accuracy / min(GAP if epigraph else VIOLATION, accuracy)))

        def limits(kind: str, rows: slice) -> dict[str, object]:
            return {"type": kind, "fun": lambda z: weight * values(z)[rows], "jac": lambda z: weight * slopes(z)[rows]}

        z, bounds = start, Bounds(posed.lower, posed.upper)
        constraints = [limits("eq", posed.equalities), limits("ineq", posed.inequalities)]
        if epigraph:
            z, constraints = np.r_[start, self._observe(tuple(start))[0].max()], [limits("ineq", slice(1, None))]
            bounds = Bounds(np.r_[posed.lower, -np.inf], np.r_[posed.upper, np.inf])
        with warnings.catch_warnings(action="ignore"):
            result = minimize(
                lambda z: self.gain * values(z)[0],
                z,
                jac=lambda z: self.gain * slopes(z)[0],
                method="SLSQP",
                bounds=bounds,
                constraints=constraints,
                options={"ftol": self.gain * accuracy, "maxiter": 2 * MOST_TRIALS},
            )
        return np.clip(result.x[:n], posed.lower, posed.upper), bool(result.success)

    def _differentiate(self, point: tuple[float, ...]) -> tuple[Array, list[float]]:
        """The Jacobian, and the merits of the perturbed points."""
        posed, u = self.posed, np.array(point)
        sizes = np.ones(u.size) if posed.logarithmic else np.maximum(abs(u), 1)
        offsets, widths = stencil(u, self.step * sizes, (posed.lower, posed.upper), self.central)
        seen, merits = zip(*map(posed.observe, u + offsets), strict=True)
        ahead, behind = np.split(np.array(seen), 2) if self.central else (np.array(seen), self._observe(point)[0])
        return np.ascontiguousarray((ahead - behind).T / widths), list(merits)


@dataclass(frozen=True)
class Variant:
    """It is recorded with every tolerance and both ways of batching."""

    noise: Noise
    scaling: Scaling
    gain: float
    step: float
    central: bool = False  # where that takes no further round

    @property
    def name(self) -> str:
        return f"SLSQP, {self.scaling}, gain {self.gain:g}, {'central ' * self.central}step {self.step:g}"

    def neighbours(self) -> list["Variant"]:
        steps = [replace(self, step=step) for step in _beside(STEPS[self.noise], self.step)]
        gains = [replace(self, gain=gain) for gain in _beside(GAINS, self.gain)]
        return [*steps, *gains, replace(self, central=not self.central)]

    def __call__(self, design: Design, workers: Sequence[int]) -> Iterator[tuple[str, Measure, int, Stop]]:
        posed, n = Posed(design, self.scaling, self.noise), design.n
        free = {count: self.central and ceil((2 * n + 1) / count) == ceil((n + 1) / count) for count in workers}
        for central in set(free.values()):
            solver = Slsqp(posed, self.gain, self.step, central)
            for tolerance in (None, *TOLERANCES) if self.noise is Noise.NONE else (None,):
                measure, ending = (Measure.STOP, f", ftol {tolerance:g}") if tolerance else (Measure.ROUNDS, "")
                for (batching, course), count in product(solver.run(tolerance).items(), workers):
                    if free[count] == central:
                        yield f"{self.name}{ending}, {batching}", measure, count, course.price(count)


def first_variants(noise: Noise) -> list[Variant]:
    return [Variant(noise, scaling, gain, STEPS[noise][1]) for scaling, gain in product(Scaling, (3, 30))]


def _beside(ladder: tuple[float, ...], rung: float) -> list[float]:
    return [other for index, other in enumerate(ladder) if abs(index - ladder.index(rung)) == 1]

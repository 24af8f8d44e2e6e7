"""Peers that run on a simulation until they return by themselves, and how such a run is priced."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy.optimize import least_squares

from benchmarks.clocks import Rounds, round_cap
from benchmarks.peers.solvers import WORKERS, stencil
from benchmarks.problems.simulations.calibration import Calibration
from benchmarks.scores import Stop
from dfo_dist.problem import Array

TOLERANCES = (3e-2, 1e-2, 3e-3, 1e-3, 1e-4)  # SciPy's ftol
XTOL = 1e-4  # ends a run whose steps the rounding of the outputs keeps rejecting
MOST_TRIALS = 100  # the cap, where a value and its differences take one round

Priced = Iterator[tuple[str, int, Stop]]  # a variant's name, the workers, and how it did


class Memo:
    """A problem that simulates each point once, however many variants ask for it."""

    def __init__(self, problem: Calibration) -> None:
        self.problem = problem
        self._seen: dict[bytes, Array] = {}

    def residuals(self, x: Array) -> Array:
        x = np.clip(x, *self.problem.limits)  # a change of coordinates can round past a bound
        if (key := x.tobytes()) not in self._seen:
            self._seen[key] = self.problem.outputs(x)
        return self._seen[key].copy()

    def value(self, x: Array) -> float:
        return self.problem.reduce(self.residuals(x))


@dataclass
class Course:
    """One run: χ² at each point of each batch, and how it ended."""

    problem: Calibration
    batches: list[list[float]] = field(default_factory=list)
    x: Array = field(default_factory=lambda: np.empty(0))  # returned
    value: float = np.inf
    success: bool = False
    status: str = ""

    def price(self, workers: int) -> Stop:
        clock, cap, rounds, evaluations = Rounds(self.problem.n, workers), round_cap(self.problem.n, workers), 0, 0
        for batch in self.batches:
            if clock.running:
                clock.charge(np.array(batch) <= self.problem.target())
            if rounds <= cap:
                rounds, evaluations = rounds + math.ceil(len(batch) / workers), evaluations + len(batch)
        ending = {"value": self.value, "success": self.success, "status": self.status}
        return Stop.judge(self.problem, workers, rounds=rounds, reach=clock.cost, evaluations=evaluations, **ending)


@dataclass(frozen=True)
class Coordinates:
    """The variables u that a peer works on: logarithms, or multiples of the start, which is x_scale = |x₀|."""

    problem: Calibration
    kind: str  # "as posed", "logarithms", or "log ratios" to the start

    @property
    def logarithmic(self) -> bool:
        return self.problem.logarithmic or self.kind != "as posed"

    def of(self, x: Array) -> Array:
        if not self.logarithmic:
            return x / self.problem.x0
        return self._logarithms(x) - self._origin

    def x(self, u: Array) -> Array:
        if not self.logarithmic:
            return u * self.problem.x0
        return u + self._origin if self.problem.logarithmic else np.exp(u + self._origin)

    @property
    def _origin(self) -> Array | float:
        """SciPy's first radius is the norm of the start. Ratios put it at 1 in each variable, whatever the units."""
        return self._logarithms(self.problem.x0) - 1 if self.kind == "log ratios" else 0.0

    def _logarithms(self, x: Array) -> Array:
        return x if self.problem.logarithmic else np.log(x)


@dataclass(frozen=True)
class LeastSquares:
    """SciPy's `least_squares`, with every tolerance and both ways of batching."""

    method: str
    coordinates: str
    by_jacobian: bool  # x_scale="jac"
    step: float  # as a share of each parameter
    central: bool = False  # where that takes no further round

    @property
    def name(self) -> str:
        scale = "jac" if self.by_jacobian else "∣x₀∣" if self.coordinates == "as posed" else "1"
        step = f"{'central ' * self.central}step {self.step:g}"
        return f"least_squares, {self.method}, {self.coordinates}, x_scale {scale}, {step}"

    def __call__(self, memo: Memo) -> Priced:
        n = memo.problem.n
        for tolerance, workers in product(TOLERANCES, WORKERS[1:]):
            spare = math.ceil((2 * n + 1) / workers) == math.ceil((n + 1) / workers)
            for batching, course in self.run(memo, tolerance, self.central and spare, memo.problem.x0).items():
                yield f"{self.name}, ftol {tolerance:g}, {batching}", workers, course.price(workers)

    def run(self, memo: Memo, tolerance: float, central: bool, start: Array) -> dict[str, Course]:
        problem, space = memo.problem, Coordinates(memo.problem, self.coordinates)
        limits, together, apart = tuple(map(space.of, problem.limits)), Course(problem), Course(problem)

        def residuals(u: Array) -> Array:
            value = memo.value(space.x(u))
            apart.batches.append([value])
            together.batches.append([value] + [np.inf] * problem.n * (1 + central))  # simulated only if they are used
            return memo.residuals(space.x(u))

        def jacobian(u: Array) -> Array:
            offsets, widths = stencil(u, self.step * (np.ones(u.size) if space.logarithmic else u), limits, central)
            seen = np.array([memo.residuals(space.x(point)) for point in u + offsets])
            apart.batches.append([problem.reduce(row) for row in seen])
            together.batches[-1][1:] = apart.batches[-1]
            ahead, behind = np.split(seen, 2) if central else (seen, memo.residuals(space.x(u)))
            return np.nan_to_num((ahead - behind).T / widths)

        options = {"ftol": tolerance, "xtol": XTOL, "x_scale": "jac" if self.by_jacobian else 1.0}
        options["loss"] = "linear" if problem.loss is None else problem.rho
        fit = least_squares(
            residuals, np.clip(space.of(start), *limits), jacobian, limits, self.method, max_nfev=MOST_TRIALS, **options
        )
        for course in together, apart:
            course.x, course.value, course.success = space.x(fit.x), 2 * fit.cost, bool(fit.success)
            course.status = ("max_nfev", "gtol", "ftol", "xtol", "ftol")[fit.status]
        return {"one batch": together, "two batches": apart}


STEPS = (3e-2, 1e-2, 1e-3)  # 1e-4 drowns in the rounding of the outputs
# The method, the coordinates and whether x_scale is "jac". Those that lead a track get a wider step too.
LEADING = ("trf", "log ratios", False), ("trf", "as posed", True), ("dogbox", "log ratios", False)
SCALINGS = *LEADING, *product(["dogbox"], ("as posed", "logarithms"), (False, True))
SCIPY = [
    *(LeastSquares(*scaling, step) for scaling, step in product(SCALINGS, STEPS)),
    *(LeastSquares(*scaling, 1e-2, central=True) for scaling in SCALINGS),
    *(LeastSquares(*scaling, 0.1) for scaling in LEADING),
    LeastSquares("trf", "as posed", False, 3e-2),
]

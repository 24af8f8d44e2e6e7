"""Each peer, with every advantage that a skilled user could give it and with its own stopping tests off."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.optimize import least_squares, minimize

from benchmarks.noise import Case, Form, Noise
from benchmarks.peers.trial import Trial
from dfo_dist.problem import Array

WORKERS = (1, 8, 32, 128)
STEPS = {Noise.NONE: (1.5e-8, 1e-6, 1e-4, 1e-2), Noise.ROUNDED: (1e-4, 1e-3, 1e-2)}
NOISY_STEPS = (1e-3, 1e-2, 1e-1)
X_SCALES = ("", "jac", "∣x₀∣")
FOREVER = 10**6
TRANQUILO_SECONDS = 15  # of CPU time for each problem


@dataclass(frozen=True)
class Peer:
    name: str
    form: Form
    solve: Callable[[Trial], None]
    random: bool = False  # even without noise
    runs: int = 10  # where chance matters and it leads a track; the slow ones get fewer

    @property
    def solver(self) -> str:
        return self.name.split(",")[0]


class Differences:
    """Values and finite differences for SciPy, counted in two ways.

    "one batch" sends each trial point together with its differences, as optimparallel does. "two batches" sends the
    differences afterwards and only if they are asked for, as `workers=` does.
    """

    def __init__(self, trial: Trial, step: float, floor: bool, central: bool) -> None:
        self.trial, self.step, self.floor, self.central = trial, step, floor, central
        self.together, self.apart = trial.ledger(WORKERS, "one batch"), trial.ledger(WORKERS, "two batches")
        self.x = np.full(trial.problem.n, np.nan)

    def outputs(self, x: Array) -> Array:
        self.x, self.centre = x.copy(), self.trial.observe(x[None])
        self.stencil = self._observe_stencil() if self.together.running else None
        if self.stencil is not None:
            self.trial.charge(self.together, *map(np.concatenate, zip(self.centre, self.stencil, strict=True)))
        self.trial.charge(self.apart, *self.centre)
        return self.centre[0][0]

    def jacobian(self, x: Array) -> Array:
        if not np.array_equal(x, self.x):
            self.outputs(x)
        seen, true = self.stencil or self._observe_stencil()
        self.trial.charge(self.apart, seen, true)
        ahead, behind = np.split(seen, 2) if self.central else (seen, self.centre[0])
        return (ahead - behind).T / self.widths

    def _observe_stencil(self) -> tuple[Array, Array]:
        x = self.x
        width = self.step * (np.maximum(abs(x), 1) if self.floor else _sizes(x))
        offsets, self.widths = stencil(x, width, self.trial.problem.limits, self.central)
        return self.trial.observe(x + offsets)


def stencil(x: Array, width: Array, limits: tuple[Array, Array], central: bool) -> tuple[Array, Array]:
    """The offsets of the perturbed points, which turn away from a bound, and the widths of their differences."""
    up, down = np.minimum(width, limits[1] - x), np.maximum(-width, limits[0] - x)
    if central:
        return np.vstack([np.diag(up), np.diag(down)]), up - down
    forward = np.where(up == -down, np.where(x < 0, down, up), np.where(up > -down, up, down))
    return np.diag(forward), forward


def _sizes(x: Array) -> Array:
    return np.where(x == 0, 1, abs(x))


def _scipy(trial: Trial, method: str, step: float, floor: bool, central: bool, scale: str) -> None:
    problem, differences = trial.problem, Differences(trial, step, floor, central)
    if method == "least_squares":
        options = {"ftol": None, "gtol": None, "xtol": 3e-16, "max_nfev": FOREVER}
        options["x_scale"] = {"": 1.0, "jac": "jac", "∣x₀∣": _sizes(problem.x0)}[scale]
        least_squares(
            differences.outputs, problem.x0, differences.jacobian, problem.limits, callback=trial.move, **options
        )
        return
    method = "L-BFGS-B" if method == "BFGS" and problem.bounds is not None else method  # BFGS takes no bounds
    minimize(
        lambda x: differences.outputs(x)[0],
        problem.x0,
        jac=lambda x: differences.jacobian(x)[0],
        method=method,
        bounds=problem.bounds,
        tol=0,
        callback=trial.move,
        options={"maxiter": FOREVER} | ({"maxfun": FOREVER} if method == "L-BFGS-B" else {}),
    )


def _cma(trial: Trial, workers: int, spread: float) -> None:
    import cma

    problem, (lower, upper) = trial.problem, trial.problem.limits
    trial.ledger((workers,))
    sizes = np.minimum(_sizes(problem.x0), upper - lower)
    options = {"popsize": workers, "CMA_stds": sizes, "seed": trial.seed + 1, "verbose": -9}
    bounds = {} if problem.bounds is None else {"bounds": [lower, upper]}
    strategy = cma.CMAEvolutionStrategy(problem.x0, spread, options | bounds)
    while True:
        points = strategy.ask()
        strategy.tell(points, trial.evaluate(np.array(points))[:, 0].tolist())
        if trial.case.noise.random:
            trial.move(strategy.result.xfavorite)


def _model_based(trial: Trial) -> None:
    """DFO-LS for least squares, and Py-BOBYQA otherwise."""
    import dfols
    import pybobyqa

    problem, (lower, upper) = trial.problem, trial.problem.limits
    trial.ledger(WORKERS)
    squares = trial.case.form is Form.LEAST_SQUARES
    radius = min(0.1 * max(abs(problem.x0).max(), 1), (upper - lower).min() / 2.01)
    noisy = trial.case.noise is not Noise.NONE
    stopping = {"model.abs_tol": -np.inf, "slow.max_slow_iters": FOREVER}
    if squares:
        stopping |= {"model.abs_tol": 0.0, "model.rel_tol": 0.0}
    if noisy:
        stopping |= {"restarts.max_unsuccessful_restarts": FOREVER}
    if noisy and not squares:
        stopping |= {"restarts.max_unsuccessful_restarts_total": FOREVER}
    np.random.seed(trial.seed)
    (dfols if squares else pybobyqa).solve(
        lambda x: trial.evaluate(x[None])[0] if squares else trial.evaluate(x[None])[0, 0],
        problem.x0,
        bounds=None if problem.bounds is None else (np.maximum(lower, -1e20), np.minimum(upper, 1e20)),
        rhobeg=radius,
        rhoend=1e-8 if noisy else 1e-14,  # with noise it is the signal to restart
        maxfun=FOREVER,
        objfun_has_noise=noisy,
        user_params=stopping,
        do_logging=False,
    )


def _bobyqa(trial: Trial) -> None:
    import nlopt

    problem, (lower, upper) = trial.problem, trial.problem.limits
    trial.ledger(WORKERS)
    solver = nlopt.opt(nlopt.LN_BOBYQA, problem.n)
    solver.set_lower_bounds(lower)
    solver.set_upper_bounds(upper)
    solver.set_min_objective(lambda x, _: float(trial.evaluate(x[None])[0, 0]))
    try:
        solver.optimize(problem.x0)
    except nlopt.RoundoffLimited:
        return


def tranquilo(case: Case, workers: int, evaluate: Callable[[Array], Array], seconds: float = np.inf) -> None:
    from tranquilo.tranquilo import _tranquilo

    _compile_tranquilo()
    problem, deadline = case.problem, time.process_time() + seconds
    squares = case.form is Form.LEAST_SQUARES

    def batch(points: list[Array], *_: int) -> list[Array]:
        seen = evaluate(np.array(points))
        if time.process_time() > deadline:
            raise TimeoutError
        return list(seen if squares else seen[:, 0])

    _tranquilo(
        "least_squares" if squares else "scalar",
        batch,
        problem.x0,
        *(() if problem.bounds is None else problem.limits),
        batch_size=workers,
        acceptance_decider="classic_line_search",
        radius_options={"initial_radius": 0.1 * (abs(problem.x0).max() or 1), "min_radius": 1e-12},
        disable_convergence=True,
        stopping_max_criterion_evaluations=FOREVER,
        stopping_max_iterations=FOREVER,
    )


@cache
def _compile_tranquilo() -> None:
    """Numba compiles its subproblem solvers on first use, which must not count against a problem."""
    from tranquilo.tranquilo import _tranquilo

    def valley(x: Array) -> Array:
        return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])

    _tranquilo("least_squares", fun=valley, x=np.array([-1.2, 1.0]), batch_size=8, stopping_max_iterations=30)


def _tranquilo_on_eight(trial: Trial) -> None:
    trial.ledger((8,))
    tranquilo(trial.case, 8, trial.evaluate, TRANQUILO_SECONDS)


def peers(noise: Noise) -> list[Peer]:
    """Every variant worth trying under this noise."""
    found = [
        Peer(
            f"{method}, {'central ' * central}step {step:g}·{'max(∣x∣, 1)' if floor else '∣x∣'}"
            + (scale and f", x_scale {scale}"),
            Form.LEAST_SQUARES if method == "least_squares" else Form.SCALAR,
            partial(_scipy, method=method, step=step, floor=floor, central=central, scale=scale),
        )
        for method in ("least_squares", "L-BFGS-B", "BFGS", "SLSQP")
        for scale in (X_SCALES if method == "least_squares" and noise is Noise.NONE else ("",))
        for step in STEPS.get(noise, NOISY_STEPS)
        for floor in (True, False)
        for central in ((False,) if noise is Noise.NONE else (False, True))
    ]
    found += [
        Peer(f"CMA-ES, population {count}, σ {spread}", Form.SCALAR, partial(_cma, workers=count, spread=spread), True)
        for count in WORKERS[1:]
        for spread in ((0.2, 0.5) if noise.random else (0.3,))
        if count < 128 or noise is Noise.NONE
    ]
    return [
        *found,
        Peer("NLopt BOBYQA", Form.SCALAR, _bobyqa),
        Peer("DFO-LS", Form.LEAST_SQUARES, _model_based, runs=3),
        Peer("Py-BOBYQA", Form.SCALAR, _model_based, runs=1),
        Peer("tranquilo", Form.LEAST_SQUARES, _tranquilo_on_eight, runs=1),
    ]

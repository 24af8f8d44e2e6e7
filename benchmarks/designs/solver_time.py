"""The solver's own CPU time a round, with thousands of limits."""

import time

import numpy as np
from scipy.optimize import NonlinearConstraint

import dfo_dist
from dfo_dist.problem import Array
from dfo_dist.runtime.simulated import SimulatedExecutor

VARIABLES, LIMITS, WORKERS = 30, 5000, 32
ROUNDS = 12  # at most
HEADER = "Variables", "Limits", "Workers", "Rounds", "Mean s", "Longest s"


def measure() -> list[object]:
    """Sizes a structure in which each stress falls with a few of the areas. The simulations' time is left out."""
    rng, executor = np.random.default_rng(0), SimulatedExecutor(seed=0)
    shares = rng.dirichlet(np.full(VARIABLES, 0.1), (2, LIMITS))
    loads, lengths = rng.uniform(50, 150, LIMITS), rng.uniform(1, 3, VARIABLES)
    began: dict[float, float] = {}  # the solver's clock, at the first simulation of each round
    simulating = 0.0

    def stresses(x: Array) -> Array:
        nonlocal simulating
        started = time.process_time()
        began.setdefault(executor.now(), started - simulating)
        values = loads * (1 / (shares[0] @ x) + 0.3 / (shares[1] @ x**2))
        simulating += time.process_time() - started
        return values

    options = {"workers": WORKERS, "max_time": ROUNDS, "executor": executor, "run_dir": False, "progress": False}
    limits = [NonlinearConstraint(stresses, -np.inf, 100)]
    x0, bounds = np.full(VARIABLES, 4.0), [(0.1, 10)] * VARIABLES
    dfo_dist.minimize(lambda x: lengths @ x, x0, bounds=bounds, constraints=limits, seed=0, **options)
    seconds = np.diff([*began.values(), time.process_time() - simulating])
    return [VARIABLES, LIMITS, WORKERS, seconds.size, f"{seconds.mean():.3g}", f"{seconds.max():.3g}"]

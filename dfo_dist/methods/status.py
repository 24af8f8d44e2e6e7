"""Why a run stopped, and what to do next."""

from enum import IntEnum


class Status(IntEnum):
    """Positive values mean converged. Zero and negative values mean that the run was stopped short of that."""

    SMALL_RADIUS = 1
    SMALL_DECREASE = 2
    SMALL_OBJECTIVE = 3
    NOISE_LEVEL = 4
    SMALL_GRADIENT = 5
    FRUITLESS_RESTARTS = 6
    TARGET = 7
    ALL_FIXED = 8
    CONSTANT = 9
    MAX_EVALS = 0
    MAX_TIME = -1
    SLOW_PROGRESS = -2
    INTERRUPTED = -3
    CALLBACK = -4
    OBJECTIVE_FAILED = -5
    UNBOUNDED = -6
    RUNNING = -7

    @property
    def success(self) -> bool:
        return self > 0

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.SMALL_RADIUS: "Converged: no step of any size improves x. To look for other minima, set seek_global=True.",
    Status.SMALL_DECREASE: "Converged: the decrease still to be had is negligible. "
    "To look for other minima, set seek_global=True.",
    Status.SMALL_OBJECTIVE: "Converged: the residuals are zero to working precision. No better x exists.",
    Status.NOISE_LEVEL: "Converged to the objective's noise. For a more accurate x, reduce the noise: "
    "print more digits, tighten the solver's tolerances or average more samples.",
    Status.SMALL_GRADIENT: "Converged: the gradient is below its tolerance. For a more accurate x, lower it.",
    Status.FRUITLESS_RESTARTS: "Converged: further restarts found nothing better. "
    "To search longer, raise fruitless_restarts in the settings.",
    Status.TARGET: "Reached the target. To go further, lower or remove it.",
    Status.ALL_FIXED: "The bounds fix every variable, so x0 is the answer. Widen them to optimize.",
    Status.CONSTANT: "The objective took the same value at every point. Check that it reads x.",
    Status.MAX_EVALS: "Stopped at max_evals. To continue, raise it and run again with the same run_dir.",
    Status.MAX_TIME: "Stopped at max_time. To continue, raise it and run again with the same run_dir.",
    Status.SLOW_PROGRESS: "Stopped because progress had become very slow. "
    "Check the objective for kinks or jumps, or try another x0 or x_scale.",
    Status.INTERRUPTED: "Interrupted. To continue, run again with the same run_dir.",
    Status.CALLBACK: "Stopped by the callback. To continue, run again with the same run_dir.",
    Status.OBJECTIVE_FAILED: "The objective failed at every point tried. Fix it, or start where it works.",
    Status.UNBOUNDED: "The objective keeps falling as x grows. Add bounds, or check its sign.",
    Status.RUNNING: "The run has not finished.",
}

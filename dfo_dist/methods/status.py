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
    INFEASIBLE = -8

    @property
    def success(self) -> bool:
        return self > 0

    @property
    def message(self) -> str:
        return self.explain("")

    def explain(self, remark: str) -> str:
        """The reason, then what is particular to the run, then what to do next."""
        reason, advice = _MESSAGES[self]
        return " ".join(filter(None, (reason, remark, advice)))


_FURTHER = "Set tol for more digits, or seek_global=True to look for other minima."
_RESUME = "run again with the same run_dir."
_MESSAGES = {
    Status.SMALL_RADIUS: ("Converged: no step that is worth taking improves x.", _FURTHER),
    Status.SMALL_DECREASE: ("Converged: what is left to gain is not worth another round.", _FURTHER),
    Status.SMALL_OBJECTIVE: ("Converged: the residuals vanish, so the fit is exact.", "Set tol for more digits."),
    Status.NOISE_LEVEL: (
        "Converged to the objective's noise.",
        "For a more accurate x, reduce the noise: print more digits, tighten the solver's tolerances or average more "
        "samples. With tol, the run averages for longer.",
    ),
    Status.SMALL_GRADIENT: ("Converged: the gradient is below its tolerance.", "Lower tol for more digits."),
    Status.FRUITLESS_RESTARTS: (
        "Converged: further restarts found nothing better.",
        "To search longer, raise fruitless_restarts in the settings. Set tol for more digits.",
    ),
    Status.TARGET: ("Reached the target.", "To go further, lower or remove it."),
    Status.ALL_FIXED: ("The bounds fix every variable, so x0 is the answer.", "Widen them to optimize."),
    Status.CONSTANT: ("The objective took the same value at every point.", "Check that it reads x."),
    Status.MAX_EVALS: ("Stopped at max_evals.", f"To continue, raise it and {_RESUME}"),
    Status.MAX_TIME: ("Stopped at max_time.", f"To continue, raise it and {_RESUME}"),
    Status.SLOW_PROGRESS: (
        "Stopped because progress had become very slow, and x could not be shown to be a minimum.",
        "Check the objective for jumps, or try another x0 or x_scale.",
    ),
    Status.INTERRUPTED: ("Interrupted.", f"To continue, {_RESUME}"),
    Status.CALLBACK: ("Stopped by the callback.", f"To continue, {_RESUME}"),
    Status.OBJECTIVE_FAILED: (
        "The objective failed at every point tried, from the start or since it last worked.",
        f"Fix it, or start where it works, and {_RESUME}",
    ),
    Status.UNBOUNDED: ("The objective keeps falling as x grows.", "Add bounds, or check its sign."),
    Status.INFEASIBLE: (
        "No point was found that keeps every limit; x breaks them least.",
        "Relax them, or try another x0.",
    ),
    Status.RUNNING: ("The run has not finished.", ""),
}

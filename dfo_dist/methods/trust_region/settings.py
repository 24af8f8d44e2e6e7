"""The trust-region method's rarely needed settings."""

import numbers
from dataclasses import dataclass
from typing import Literal

from dfo_dist.methods.stopping import check_tolerance

RESTARTS = ("moving", "fixed", "hard", "none")


@dataclass(frozen=True)
class TrustRegionSettings:
    """
    Attributes
    ----------
    ftol
        Converged when the decrease left is below this share of both the objective and its decrease so far.
        By default a run ends sooner: a fit within a tenth of a standard error, and any run at the floor of its noise.
    xtol
        Converged when the step left is below this share of each variable.
    points
        How many points, the incumbent included, each model is fitted to. More than the model has unknowns gives
        regression.
    initial_points
        How many evaluations come before the first step, from 2 up. By default n + 1.
    repeats
        How often each point is evaluated, to average its noise; "radius" repeats more as the radius shrinks.
    restart
        "moving" goes on from the best of the restart's samples, and "fixed" from the incumbent. "hard" is like
        "fixed", but fits no model to earlier points. "none" stops where the others would restart.
    detect_stagnation
        Restart as soon as progress is lost in the noise, without waiting for the radius to collapse.
    fruitless_restarts
        Stop after this many restarts in a row that find nothing better. By default it depends on why they were made.
    """

    ftol: float | None = None
    xtol: float = 1e-8
    points: int | None = None
    initial_points: int | None = None
    repeats: int | Literal["radius"] = 1
    restart: Literal["moving", "fixed", "hard", "none"] = "moving"
    detect_stagnation: bool = True
    fruitless_restarts: int | None = None

    def __post_init__(self) -> None:
        check_tolerance("ftol", 0 if self.ftol is None else self.ftol)
        check_tolerance("xtol", self.xtol)
        for name, least, other in (
            ("points", 2, None),
            ("initial_points", 2, None),
            ("repeats", 1, "radius"),
            ("fruitless_restarts", 0, None),
        ):
            value = getattr(self, name)
            if value != other and not (isinstance(value, numbers.Integral) and int(value) >= least):
                raise ValueError(f"{name} must be {other!r} or a whole number of at least {least}, not {value!r}")
        if self.restart not in RESTARTS:
            raise ValueError(f"restart must be one of {RESTARTS}, not {self.restart!r}")

"""From the user's choice of method and surrogate to a method."""

import numbers
from dataclasses import replace
from typing import Any

from dfo_dist.methods.base import Method, Task
from dfo_dist.methods.finite_difference import FiniteDifference, FiniteDifferenceSettings
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.trust_region import TrustRegion, TrustRegionSettings

SURROGATES = {  # the first is the default
    "trust-region": ("taylor", "linear", "quadratic", "rbf", "nn"),
    "fd": ("rbf", "nn", "none"),
}


def build_method(task: Task, method: str, surrogate: str | None, seek_global: bool, settings: Any) -> Method:
    if method not in SURROGATES:
        raise ValueError(f"method must be one of {', '.join(map(repr, SURROGATES))}, not {method!r}")
    choices = SURROGATES[method]
    surrogate = choices[0] if surrogate is None else surrogate
    if surrogate not in choices:
        raise ValueError(f"with method={method!r}, surrogate must be one of {choices}, not {surrogate!r}")
    if method == "fd":
        if seek_global:
            raise ValueError("seek_global needs method='trust-region'")
        return FiniteDifference(task, surrogate, _checked(settings, FiniteDifferenceSettings))
    return TrustRegion(task, surrogate, seek_global, _checked(settings, TrustRegionSettings), Noise(task))


def with_tolerance(settings: Any, method: str, tol: float | None) -> Any:
    """As in SciPy, `tol` sets each of the method's tolerances."""
    if tol is None:
        return settings
    if isinstance(tol, bool) or not isinstance(tol, numbers.Real) or not 0 < float(tol) < 1:
        raise ValueError(f"tol must be a positive number below 1, not {tol!r}")
    settings = _checked(settings, FiniteDifferenceSettings if method == "fd" else TrustRegionSettings)
    return replace(settings, **{name: tol for name in ("ftol", "xtol", "tolerance") if hasattr(settings, name)})


def _checked(settings: Any, kind: type) -> Any:
    if settings is not None and not isinstance(settings, kind):
        raise ValueError(f"for this method, settings must be a {kind.__name__}, not {settings!r}")
    return settings or kind()

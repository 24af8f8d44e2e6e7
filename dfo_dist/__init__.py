"""Parallel derivative-free optimization of expensive simulations on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dfo_dist.cli.report import report
    from dfo_dist.methods.finite_difference import FiniteDifferenceSettings
    from dfo_dist.methods.optimizer import Optimizer
    from dfo_dist.methods.result import Result
    from dfo_dist.methods.status import Status
    from dfo_dist.methods.trust_region import TrustRegionSettings
    from dfo_dist.runtime.api import load, minimax
    from dfo_dist.runtime.curves import curve_fit
    from dfo_dist.runtime.scipy_calls import least_squares, minimize

# Names load on first use, so that workers and `dfo-dist --help` import only what they need.
_HOMES = {
    "FiniteDifferenceSettings": "methods.finite_difference",
    "Optimizer": "methods.optimizer",
    "Result": "methods.result",
    "Status": "methods.status",
    "TrustRegionSettings": "methods.trust_region",
    "curve_fit": "runtime.curves",
    "least_squares": "runtime.scipy_calls",
    "load": "runtime.api",
    "minimax": "runtime.api",
    "minimize": "runtime.scipy_calls",
    "report": "cli.report",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dfo_dist' has no attribute {name!r}")
    return getattr(import_module(f"dfo_dist.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

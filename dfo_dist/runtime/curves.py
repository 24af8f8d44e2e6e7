"""`curve_fit`, with SciPy's signature and results."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError, cholesky, solve_triangular
from scipy.optimize import OptimizeWarning

from dfo_dist.methods.result import Result
from dfo_dist.problem import Array
from dfo_dist.problem.arguments import floats, read_bounds
from dfo_dist.runtime.scipy_calls import SCIPY_FTOL, least_squares


def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = None,
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Fit `f(xdata, *parameters)` to `ydata`, evaluating many sets of parameters at once.

    The arguments and the results are those of `scipy.optimize.curve_fit`, and the `options` are `least_squares`'s.
    With `full_output`, the third result is the run's whole `Result`, which also has `fvec`.
    """
    if "args" in options:
        raise ValueError("curve_fit takes no args: f gets xdata and the parameters")
    residuals = _Residuals.of(
        f, xdata, ydata, sigma, nan_policy is None if check_finite is None else check_finite, nan_policy
    )
    start = _default_start(f, bounds) if p0 is None else np.atleast_1d(floats(p0, "p0"))
    bounded = np.isfinite(read_bounds(bounds, start.size, least_squares=True)).any()
    if options.get("maxfev") == 0:  # MINPACK's way to ask for the default
        del options["maxfev"]
    if "maxfev" in options and (bounded or method in ("trf", "dogbox")):
        options["max_nfev"] = options.pop("maxfev")
    if not {"tol", "ftol", "settings"} & options.keys():
        options["ftol"] = SCIPY_FTOL
    result = least_squares(residuals, start, jac, bounds, method, **options)
    if not result.success:
        raise RuntimeError(f"Optimal parameters not found: {result.message}")
    covariance = _covariance(result, absolute_sigma)
    result.fvec = result.fun
    return (result.x, covariance, result, result.message, 1) if full_output else (result.x, covariance)


@dataclass(frozen=True)
class _Residuals:
    function: Callable[..., Any]
    xdata: Any
    ydata: Array
    root: Array  # the standard deviations, or the covariance's Cholesky factor

    @classmethod
    def of(
        cls, function: Callable[..., Any], xdata: Any, ydata: Any, sigma: Any, check: bool, nan_policy: str | None
    ) -> "_Residuals":
        if nan_policy not in (None, "raise", "omit"):
            raise ValueError(f"nan_policy must be None, 'raise' or 'omit', not {nan_policy!r}")
        numeric = isinstance(xdata, list | tuple | np.ndarray)  # anything else is the function's own business
        x, y = floats(xdata, "xdata") if numeric else xdata, np.atleast_1d(floats(ydata, "ydata"))
        spread = floats(1 if sigma is None else sigma, "sigma")
        spread = np.full(y.size, spread.item()) if spread.size == 1 else spread
        if spread.shape not in ((y.size,), (y.size, y.size)):
            raise ValueError(f"sigma has shape {spread.shape}, but ydata has {y.size} values")
        for name, data in {"ydata": y, "xdata": x if numeric else 0}.items():
            if (check and not np.isfinite(data).all()) or (nan_policy == "raise" and np.isnan(data).any()):
                raise ValueError(f"{name} holds NaN or infinity. With nan_policy='omit', NaN is left out.")
        if nan_policy == "omit":
            x = floats(x, "xdata")
            kept = ~(np.isnan(y) | np.isnan(x).reshape(-1, y.size).any(axis=0))
            x, y, spread = x[..., kept], y[kept], spread[np.ix_(*[kept] * spread.ndim)]
        if not y.size:
            raise ValueError("ydata must not be empty")
        return cls(function, x, y, _root(spread))

    def __call__(self, parameters: Array) -> Array:
        misfit = self.function(self.xdata, *parameters) - self.ydata
        if self.root.ndim == 1:
            return misfit / self.root
        return solve_triangular(self.root, misfit, lower=True, check_finite=False)


def _root(sigma: Array) -> Array:
    if sigma.ndim == 1:
        for i in np.flatnonzero(~(np.abs(sigma) > 0)):
            raise ValueError(f"sigma[{i}] is {sigma[i]}; it must be positive")
        return sigma
    try:
        return cholesky(sigma, lower=True)
    except LinAlgError:
        raise ValueError("sigma must be positive definite") from None


def _default_start(function: Callable[..., Any], bounds: Any) -> Array:
    """Ones; or the middle of two bounds, or a distance of one from a single bound."""
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    n = sum(each.kind in kinds for each in inspect.signature(function).parameters.values()) - 1
    if n < 1:
        raise ValueError("f's signature does not say how many parameters it has, so give p0")
    lower, upper = read_bounds(bounds, n, least_squares=True)
    below, above = np.isfinite(lower), np.isfinite(upper)
    with np.errstate(invalid="ignore"):
        return np.select([below & above, below, above], [(lower + upper) / 2, lower + 1, upper - 1], 1.0)


def _covariance(result: Result, absolute: bool) -> Array:
    """SciPy's (JᵀJ)⁻¹, which takes no notice of the bounds. What the data do not determine has infinite variance."""
    m, n = result.jac.shape
    if result.problem.goal.prior is not None and result.covariance is not None:
        return result.covariance
    covariance = np.full((n, n), np.inf)
    if np.isfinite(result.jac).all() and (absolute or m > n):
        norms = np.linalg.norm(result.jac, axis=0)
        root = np.linalg.pinv(result.jac / (norms := np.where(norms > 0, norms, 1))) / norms[:, None]
        covariance = root @ root.T * (1 if absolute else 2 * result.cost / (m - n))
        covariance[result.undetermined, result.undetermined] = np.inf
    if np.isinf(covariance).any():
        warnings.warn("Covariance of the parameters could not be estimated", OptimizeWarning, stacklevel=3)
    return covariance

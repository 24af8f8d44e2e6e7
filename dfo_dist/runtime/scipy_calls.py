"""`minimize` and `least_squares` with SciPy's signatures, and what SciPy's options mean here."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dfo_dist.methods.choice import SETTINGS
from dfo_dist.methods.result import Result
from dfo_dist.methods.status import Status
from dfo_dist.methods.stopping import EPSILON
from dfo_dist.problem.arguments import floats, is_number, read_bounds, whole
from dfo_dist.runtime import api

MINIMIZE_METHODS = (
    *("nelder-mead", "powell", "cg", "bfgs", "newton-cg", "l-bfgs-b", "tnc", "cobyla", "cobyqa", "slsqp"),
    *("trust-constr", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"),
)
LEAST_SQUARES_METHODS = ("trf", "dogbox", "lm")
SCIPY_FTOL = 1e-8  # the default of its `least_squares`
LOOSEST = 0.5  # SciPy takes tolerances of 1 and more, and the settings do not
_RENAMED = {"maxfev": "max_evals", "maxfun": "max_evals", "f_target": "target", "xatol": "xtol", "xrtol": "xtol"}
_RENAMED |= {"fatol": "ftol", "maxiter": "max_iterations", "max_nfev": "max_iterations"}
_STEERING = (  # options that concern only the workings of SciPy's own methods
    *("jac", "hess", "hessp", "diff_step", "eps", "finite_diff_rel_step", "jac_sparsity", "tr_solver", "tr_options"),
    *("norm", "c1", "c2", "hess_inv0", "maxcor", "maxls", "iprint", "return_all", "adaptive", "initial_simplex"),
    *("direc", "scale", "offset", "maxCGit", "eta", "stepmx", "accuracy", "minfev", "rescale", "rhobeg", "catol"),
    *("feasibility_tol", "initial_tr_radius", "final_tr_radius", "initial_trust_radius", "max_trust_radius"),
    *("inexact", "subproblem_maxiter", "barrier_tol", "sparse_jacobian", "initial_constr_penalty", "col_deriv"),
    *("initial_barrier_parameter", "initial_barrier_tolerance", "factorization_method", "epsfcn", "factor", "diag"),
)


def minimize(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: Any = (),
    method: str | None = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = False,
    bounds: Any = None,
    constraints: Any = None,
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Result:
    by_scipy = hessp is not False or str(method).lower() in MINIMIZE_METHODS  # it hands hessp to a custom method
    named = {"method": method, "jac": jac, "hess": hess, "hessp": hessp, "tol": tol, "callback": callback}
    call = _Call.read(named | {"constraints": constraints} | keywords, options or {}, MINIMIZE_METHODS, False)
    if getattr(jac, "__self__", None) is fun and hasattr(fun, "fun"):  # SciPy's cache for jac=True is not thread-safe
        fun, jac = fun.fun, True
    if jac is True and callable(fun):
        fun = _Value(fun)
    if by_scipy and (x := np.atleast_1d(floats(x0, "x0"))).ndim == 1:
        x0 = np.clip(x, *read_bounds(bounds, x.size, least_squares=False))
    return call.conclude(api.minimize(fun, x0, args, bounds=bounds, **call.options))


def least_squares(
    fun: Callable[..., Any],
    x0: ArrayLike,
    jac: Any = None,
    bounds: Any = None,
    method: str | None = None,
    *positional: Any,
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> Result:
    if len(positional) > len(order := ("ftol", "xtol", "gtol", "x_scale", "loss", "f_scale")):
        raise TypeError("give the arguments that follow f_scale by name")
    named = {"jac": jac, "method": method, **dict(zip(order, positional, strict=False))}
    call = _Call.read(named | keywords, options or {}, LEAST_SQUARES_METHODS, True)
    if isinstance(args, np.ndarray) and args.ndim and _takes(fun, x0, *args, **kwargs or {}):
        args = tuple(args)
    result = api.least_squares(fun, x0, bounds=bounds, args=args, kwargs=kwargs, **call.options)
    return call.conclude(_with_gradient(result))


_SCIPY_TOO = "\n    SciPy's own arguments are taken too, in SciPy's order: see docs/scipy.md.\n"
minimize.__doc__ = f"{api.minimize.__doc__}{_SCIPY_TOO}"
least_squares.__doc__ = f"{api.least_squares.__doc__}{_SCIPY_TOO}"


@dataclass
class _Call:
    """The options in this package's terms."""

    options: dict[str, Any] = field(default_factory=dict)
    display: bool = False  # the result, at the end

    @classmethod
    def read(
        cls, keywords: Mapping[str, Any], options: Mapping[str, Any], methods: tuple[str, ...], squares: bool
    ) -> "_Call":
        given: dict[str, Any] = {}
        for name, value in (*keywords.items(), *options.items()):
            if value is None and name in ("method", "constraints", "tol", "callback", *_RENAMED, *_STEERING):
                continue
            if (ours := _RENAMED.get(name, name)) in given:
                raise TypeError(f"{name} is given twice" + f", once as {ours} or by another name" * (ours != name))
            if ours.startswith("max_") and ours != name:
                given |= {} if value == np.inf else {ours: whole(value, name, least=0) or 1}
            else:
                given[ours] = value
        call = cls(given)
        call._drop_steering(methods)
        call._read_tolerances(squares)
        verbose, shown = given.pop("verbose", None), given.pop("disp", None)
        if verbose is not None or shown is not None:
            call.display = bool(verbose or shown)
            given.setdefault("progress", (verbose or 0) > 1)
        return call

    def conclude(self, result: Result) -> Result:
        if result.status is Status.MAX_EVALS and "max_iterations" in self.options and "max_evals" not in self.options:
            result.message = result.message.replace("max_evals", "the limit on iterations")
        if self.display:
            print(result)
        return result

    def _drop_steering(self, methods: tuple[str, ...]) -> None:
        given, workers = self.options, self.options.get("workers")
        ignored = [name for name in _STEERING if name in given and given.pop(name) is not False]
        if str(given.get("method")).lower() in methods:
            ignored.insert(0, f"method={given.pop('method')!r}")
        if callable(workers) or (is_number(workers) and workers == -1):  # a pool's map, or every CPU
            ignored += ["a map as workers"] * callable(given.pop("workers"))
        if ignored:
            notice = f"dfo_dist has its own method, which uses no derivatives, so {' and '.join(ignored)}"
            verb = "is" if len(ignored) == 1 else "are"
            warnings.warn(f"{notice} {verb} ignored", RuntimeWarning, stacklevel=4)

    def _read_tolerances(self, squares: bool) -> None:
        """A gradient of g leaves about g² to gain, and so does a step of g. The first test that is met ends a run."""
        given = self.options
        stated = {name: given.pop(name) for name in ("ftol", "xtol", "gtol") if name in given}
        if squares:  # there, None turns a test off
            stated = {name: 0 if value is None else value for name, value in stated.items()}
        if not (stated := {name: value for name, value in stated.items() if value is not None}):
            return
        for name, value in stated.items():
            if not (is_number(value) and value >= 0):
                raise ValueError(f"{name} must be a number, at least 0, not {value!r}")
        tol = given.pop("tol", None)
        gains = [stated[name] ** power for name, power in (("ftol", 1), ("gtol", 2)) if name in stated]
        if squares:
            gains += [] if "ftol" in stated else [tol or SCIPY_FTOL]
        gain = max(*gains or [tol or stated["xtol"] ** 2], EPSILON)
        wanted = {"ftol": gain, "xtol": stated.get("xtol", tol), "tolerance": stated.get("gtol", gain**0.5)}
        kind = SETTINGS.get(given.get("method", ""), SETTINGS["trust-region"])
        if isinstance(settings := given.get("settings") or kind(), kind):  # another is refused later
            changes = {name: min(value, LOOSEST) for name, value in wanted.items() if value and hasattr(kind, name)}
            given["settings"] = replace(settings, **changes)


class _Value:
    """Of a function that returns its gradient too."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        vars(self).update({name: getattr(function, name, None) for name in ("names", "quantize", "metadata")})

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)[0]


def _takes(function: Any, /, *args: Any, **kwargs: Any) -> bool:
    """SciPy unpacks an array as it does a tuple. A function that cannot take that is meant to get it whole."""
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # compiled functions often have no signature
        return True
    return True


def _with_gradient(result: Result) -> Result:
    """SciPy's other fields, from the modelled Jacobian."""
    space, goal = result.problem.space, result.problem.goal.plain
    active = (result.x >= space.limits[1]).astype(int) - (result.x <= space.limits[0])
    gradient = np.full(result.x.size, np.nan)
    if np.isfinite(result.cost) and goal.prior is None:
        gradient = result.jac.T @ (goal.pull(result.fun) / 2 / np.sqrt(goal.leverage(result.fun)))
    free = np.where((active * gradient < 0) | (space.limits[0] == space.limits[1]), 0, gradient)
    result.update(grad=gradient, optimality=float(np.abs(free).max()), active_mask=active, njev=None)
    return result

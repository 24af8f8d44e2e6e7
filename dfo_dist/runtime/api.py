"""`minimize`, `least_squares` and `load`."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dfo_dist.methods.result import Result
from dfo_dist.methods.status import Status
from dfo_dist.problem import Array
from dfo_dist.problem.arguments import read_space
from dfo_dist.problem.constraints import Constraint, constrained, goal_with, joined, read_constraints, read_integrality
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.space import Space
from dfo_dist.runtime import log
from dfo_dist.runtime.executors.worker import Described, Objective, Reading
from dfo_dist.runtime.options import Options
from dfo_dist.runtime.programs import EvaluationFailed
from dfo_dist.runtime.record import complete
from dfo_dist.runtime.record.folder import Folder
from dfo_dist.runtime.running import run


def minimize(fun: Callable[..., Any], x0: ArrayLike, args: Any = (), *, bounds: Any = None, **options: Any) -> Result:
    """Minimise `fun(x, *args) -> float`, evaluating many points at once.

    It also works as `scipy.optimize.minimize(fun, x0, method=dfo_dist.minimize, options={...})`.

    Parameters
    ----------
    bounds
        A `scipy.optimize.Bounds`, or one (lower, upper) pair for each variable.
    constraints
        SciPy's `NonlinearConstraint`, `LinearConstraint` and dicts, or a list of them. A linear one is never crossed.
        The others' functions are called after `fun`, in the same task. See docs/constraints.md.
    integrality
        1 for each variable that takes whole numbers, and 0 for the others.
    workers
        The most evaluations in flight. By default, what the cluster can hold as it grows and shrinks.
    max_evals, max_time, target
        Limits on evaluations and on seconds, and a value good enough to stop at.
    method, surrogate
        "trust-region" with "taylor", "linear", "quadratic", "rbf" or "nn"; or "fd" with "rbf", "nn" or "none".
    noise, seed, x_scale, seek_global, settings
        See docs/api.md.
    tol
        Sets each of the tolerances in `settings`, for more digits than the default stopping rules give.
    callback
        Called after each round as in SciPy, with `x` or `intermediate_result`. It may raise `StopIteration`.
    synchronous
        Wait for each whole batch. A seed then fixes the run.
    executor
        "ray", "inline" (this thread, for debugging) or a `concurrent.futures.Executor`.
    address, resources, timeout
        The Ray cluster; what one evaluation needs, as in `{"cpus": 4, "gpus": 1}`; and the seconds it may take.
    run_dir
        Where the run is recorded, by default a new folder in `dfo-runs/`. An existing run is resumed.
        False records nothing.
    warm_start
        Evaluations to start from: a run's folder, a result, a table, or `(points, outputs)`.
    progress
        Whether to show live progress. By default it is shown in a terminal or a notebook.
    """
    return _run(fun, x0, args, {}, bounds, options)


def minimax(fun: Callable[..., Any], x0: ArrayLike, args: Any = (), *, bounds: Any = None, **options: Any) -> Result:
    """Minimise the largest entry of the vector `fun(x, *args)`. The options are those of `minimize`.

    The result's `fun` is that entry, and `outputs["fun"]` is the vector.
    """
    return _run(fun, x0, args, {}, bounds, options, peak=True)


def least_squares(
    fun: Callable[..., Any],
    x0: ArrayLike,
    *,
    bounds: Any = None,
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> Result:
    """Minimise half the sum of squares of the vector `fun(x, *args, **kwargs)`, evaluating many points at once.

    `bounds` is a `scipy.optimize.Bounds` or `(lower, upper)`, and `target` is a value of `cost`.
    `loss` and `f_scale` are SciPy's. `prior` is `(mean, sigma)`, with standard deviations or a covariance matrix;
    `cost` then includes it, and the residuals must be in standard deviations. The other options are `minimize`'s.
    """
    args = tuple(args) if isinstance(args, list) else args  # SciPy unpacks a list here, but not in `minimize`
    return _run(fun, x0, args, dict(kwargs or {}), bounds, options, squares=True)


def load(run_dir: str | os.PathLike[str]) -> Result:
    """The result of the run in `run_dir`. For one that is live (`alive`) or was killed, it is the result so far."""
    folder = Folder(run_dir)
    alive, recorded = folder.is_locked(), folder.read()
    if recorded is None:
        raise FileNotFoundError(f"{folder.path} holds no run: there is no run.json in it")
    if recorded.loss and not alive:
        log.warning("In %s, %s. They are left out.", folder.journal, recorded.loss)
    history, result = recorded.history, recorded.result or Result()
    if not result or (history.problem.least_squares and "jac" not in result):
        solver = history.problem.solver()
        solver.restore(*history.past().usable())
        solver.stop(result.get("status", Status.RUNNING if alive else Status.INTERRUPTED))
        result = Result(solver.result() | result)
    return complete(Result({"output_errors": None} | result), history, recorded.accounts, folder, alive)


def optimize(simulation: Described, space: Space, goal: Goal, options: dict[str, Any]) -> Result:
    objective = Objective(simulation.simulate, (), {}, goal)
    return run(objective, space, simulation_options(simulation, options), None, simulation.reread)


def simulation_options(simulation: Described, options: dict[str, Any]) -> Options:
    if "x0" in options or "bounds" in options:
        raise TypeError("the start and the bounds come from the parameters")
    if simulation.prior is not None and options.get("prior") is not None:
        raise ValueError("give a prior on the parameters or as an option, not both")
    return Options.read(options if simulation.prior is None else options | {"prior": simulation.prior})


def _run(
    function: Any, x0: Any, args: Any, kwargs: Any, bounds: Any, options: Any, squares: bool = False, peak: bool = False
) -> Result:
    if not callable(function):
        raise TypeError(f"the objective must be callable, not {function!r}")
    names, quantize, metadata = (getattr(function, name, None) for name in ("names", "quantize", "metadata"))
    space, args = read_space(x0, bounds, squares, names, quantize), args if isinstance(args, tuple) else (args,)
    simulated, linear = read_constraints(options.pop("constraints", None), space.x0.size)
    levels = read_integrality(options.pop("integrality", None), space.x0.size)
    if isinstance(function, Described):
        own, named = function.space, function.goal.outputs
        same = function.goal.squares == squares and space.names == names and bool(named and named.peak) == peak
        if same and not (simulated or linear or levels):
            log_ = own.log & (function.prior is not None)  # it says what a prior's sigma means
            space = replace(own, x0=space.x0, limits=space.limits, log=log_, linear=None)
            space = constrained(space, own.linear, own.levels)
            return optimize(function, space, replace(function.goal, sign=1.0), options)
        if own.linear or own.levels or (named and named.has_limits):
            raise ValueError("this simulation has limits or discrete parameters of its own: declare all of them in it")
    goal = goal_with(simulated, squares, peak)
    if goal.outputs is not None:
        function, args, kwargs = _together, (function, args, kwargs, simulated), {}
    return run(
        Objective(function, args, kwargs, goal), constrained(space, linear, levels), Options.read(options), metadata
    )


def _together(x: Array, function: Any, args: Any, kwargs: Any, constraints: list[Constraint]) -> Any:
    """The objective and then its constraints, unless it has failed."""
    if (value := function(x.copy(), *args, **kwargs)) is None or not np.isfinite(value).all():
        raise EvaluationFailed(f"The objective returned {value!r}.")
    outputs, sizes = joined([np.array(value), *(np.array(each.function(x.copy(), *each.args)) for each in constraints)])
    return Reading(outputs, None, sizes)

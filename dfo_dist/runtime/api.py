"""`minimize`, `least_squares` and `load`: a run from its options to its result."""

import contextlib
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent import futures
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dfo_dist.methods.result import Result
from dfo_dist.methods.solver import Solver
from dfo_dist.methods.status import Status
from dfo_dist.problem.arguments import read_space
from dfo_dist.problem.goal import Fit, Goal
from dfo_dist.problem.samples import Purpose
from dfo_dist.problem.space import Space
from dfo_dist.runtime import log
from dfo_dist.runtime.driver import Driver
from dfo_dist.runtime.executors.base import Evaluation, Executor
from dfo_dist.runtime.executors.local import FuturesExecutor, InlineExecutor
from dfo_dist.runtime.executors.worker import Objective
from dfo_dist.runtime.options import Options
from dfo_dist.runtime.planner import Planner
from dfo_dist.runtime.progress import Progress
from dfo_dist.runtime.record import Record
from dfo_dist.runtime.record.folder import Folder
from dfo_dist.runtime.record.history import known
from dfo_dist.runtime.record.problem import Problem
from dfo_dist.runtime.resuming import Reference, read_warm_start


def minimize(fun: Callable[..., Any], x0: ArrayLike, args: Any = (), *, bounds: Any = None, **options: Any) -> Result:
    """Minimise `fun(x, *args) -> float`, evaluating many points at once.

    It also works as `scipy.optimize.minimize(fun, x0, method=dfo_dist.minimize, options={...})`.

    Parameters
    ----------
    bounds
        A `scipy.optimize.Bounds`, or one (lower, upper) pair for each variable.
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
    if options.pop("constraints", None):
        raise ValueError("constraints are not supported; only bounds are")
    for name in "jac", "hess", "hessp":  # SciPy hands these to every custom method
        if options.pop(name, None):
            warnings.warn(f"dfo_dist.minimize uses no derivatives, so {name} is ignored", RuntimeWarning, stacklevel=2)
    return _run(fun, x0, args, {}, bounds, Goal(), options)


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
    The other options are those of `minimize`.
    """
    args = tuple(args) if isinstance(args, list) else args  # SciPy unpacks a list here, but not in `minimize`
    return _run(fun, x0, args, dict(kwargs or {}), bounds, Fit(), options)


def load(run_dir: str | os.PathLike[str]) -> Result:
    """The result of the run in `run_dir`. For one that is live (`alive`) or was killed, it is the result so far."""
    folder = Folder(run_dir)
    alive, problem = folder.is_locked(), folder.read_problem()
    if problem is None:
        raise FileNotFoundError(f"{folder.path} holds no run: there is no run.json in it")
    record = Record(problem, folder)
    if record.unread and not alive:
        log.warning("The last %d bytes of %s are torn or damaged, and are left out.", record.unread, folder.journal)
    if (saved := record.saved_result()) is not None:
        return record.complete(_revived(saved), alive)
    solver = problem.solver()
    solver.restore(*known(record.history.table(), problem.least_squares))
    solver.stop(Status.RUNNING if alive else Status.INTERRUPTED)
    return record.complete(solver.result(), alive)


def _revived(saved: dict[str, Any]) -> Result:
    arrays = {
        name: np.array(saved[name])
        for name in ("x", "fun", "covariance", "x_errors")
        if isinstance(saved.get(name), list)
    }
    minima = [(np.array(x), value) for x, value in saved["minima"]]
    return Result(saved | arrays | {"status": Status(saved["status"]), "minima": minima})


def _run(function: Any, x0: Any, args: Any, kwargs: dict[str, Any], bounds: Any, goal: Goal, options: Any) -> Result:
    if not callable(function):
        raise TypeError(f"the objective must be callable, not {function!r}")
    names, quantize, metadata = (getattr(function, name, None) for name in ("names", "quantize", "metadata"))
    objective = Objective(function, args if isinstance(args, tuple) else (args,), kwargs, goal)
    return run(objective, read_space(x0, bounds, goal.squares, names, quantize), Options.read(options), metadata)


def run(objective: Objective, space: Space, options: Options, metadata: Any = None) -> Result:
    solver, executor = Solver(space, objective.goal, options), _choose_executor(options)
    problem = Problem.describe(space, objective.goal, options, metadata)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(executor.close)
        executor.start(objective._replace(timeout=options.timeout), options.needs)
        folder = None if options.run_dir is False else Folder(None if options.run_dir is True else options.run_dir)
        given = cache(lambda: [] if options.warm_start is None else read_warm_start(options.warm_start, problem))
        if folder is not None:
            if not folder.path.exists():
                given()  # so that a bad one leaves no folder behind
            cleanup.callback(folder.unlock)
            folder.lock()
        cleanup.enter_context(_signals_interrupt(executor))
        record = Record(problem, folder)
        executor.skip(record.accounts.wall)
        result = None
        try:
            planner = Planner(solver, options.callback)
            reference = _recall(planner, record, [] if record.history.rows else given())
            given.cache_clear()
            result = _drive(planner, reference, executor, record, options)
        finally:
            record.close(result)
    return result


def _drive(
    planner: Planner, reference: Reference | None, executor: Executor, record: Record, options: Options
) -> Result:
    solver, history, converged = planner.solver, record.history, record.converged()
    saved = None if converged is None else record.saved_result()
    executor.launch()
    progress = Progress(options.progress)
    driver = Driver(planner, executor, record, options, progress)
    checks = [] if reference is None else driver.verify(reference)
    if checks is None:
        solver.stop(driver.status)
    else:
        record.open()
        record.tick(executor.now(), 1)
        solver.workers = options.workers or max(executor.capacity(), 1)  # the default budget depends on it
        checks = checks[: max(solver.max_evals - history.spent, 0)]
        for check in checks:
            record.add(check)
        planner.tell(checks)
        solver.charge(0, history.rounds)
        if converged is not None:
            solver.stop(converged)
        driver.run()
    result = solver.result()
    if saved is not None and result.status is converged:  # the verdict stands as it was given
        result.update(_revived(saved), nit=0)
    slots = min(executor.capacity(), solver.workers)
    record.tick(executor.now(), slots)
    progress.close(record, slots)
    return _conclude(result, executor, record)


def _conclude(result: Result, executor: Executor, record: Record) -> Result:
    """Release the workers, which counts as start-up, and close the accounts."""
    executor.close()
    record.accounts.startup += executor.now() - record.accounts.wall
    record.accounts.wall = executor.now()
    result.nit = record.accounts.iterations = record.accounts.iterations + result.nit
    result.trainer = executor.trainer
    if result.status is Status.OBJECTIVE_FAILED and record.history.first_error:
        result.message += f" The first failure:\n{record.history.first_error}"
        log.warning("%s", result.message)
    return record.complete(result)


def _recall(planner: Planner, record: Record, warm_start: list[Evaluation]) -> Reference | None:
    """Give the solver all earlier evaluations, and choose one by which to check the objective."""
    history, source = record.history, "warm_start" if warm_start else f"{record.folder and record.folder.path}"
    for evaluation in warm_start:
        record.add(evaluation)
    planner.solver.charge(history.spent)
    if not np.isfinite(
        history.table()["value"].to_numpy()
    ).any():  # if nothing has ever worked, the objective has presumably been mended since
        return None
    table = history.table()
    points, outputs = known(table, history.goal.squares)
    planner.solver.restore(points, outputs)
    record.lowest = np.fmin.reduce(planner.solver.samples.values, initial=np.inf)
    record.length = next(np.size(output) for output in outputs if output is not None)
    given = table["purpose"][0].as_py() == Purpose.GIVEN
    return Reference.choose(planner.solver.space, points, outputs, given, source)


def _choose_executor(options: Options) -> Executor:
    if isinstance(options.executor, Executor):
        return options.executor
    if isinstance(options.executor, futures.Executor):
        return FuturesExecutor(options.executor)
    if options.executor == "inline":
        return InlineExecutor()
    from dfo_dist.runtime.executors.ray.executor import RayExecutor

    return RayExecutor()


@contextlib.contextmanager
def _signals_interrupt(executor: Executor) -> Iterator[None]:
    """Ctrl-C and SIGTERM end the run in good order. A second Ctrl-C does not wait."""

    driver = os.getpid()

    def handle(number: int, _: Any) -> None:
        if os.getpid() != driver:  # a forked child has inherited this handler, and must behave as it would without
            undo.close()
            signal.raise_signal(number)
        elif executor.interrupted and number == signal.SIGINT:
            raise KeyboardInterrupt
        else:
            executor.interrupt()

    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                undo.callback(signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL)
        yield

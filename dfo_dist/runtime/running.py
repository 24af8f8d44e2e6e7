"""A run from its objective and options to its result: what is recalled, checked, driven and recorded."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from concurrent import futures
from functools import cache
from typing import Any

import numpy as np

from dfo_dist.methods.result import Result
from dfo_dist.methods.solver import Solver
from dfo_dist.methods.status import Status
from dfo_dist.problem.samples import Purpose
from dfo_dist.problem.space import Space
from dfo_dist.runtime import log
from dfo_dist.runtime.driver import Driver
from dfo_dist.runtime.executors.base import Evaluation, Executor
from dfo_dist.runtime.executors.local import FuturesExecutor, InlineExecutor
from dfo_dist.runtime.executors.worker import WORST, Objective
from dfo_dist.runtime.options import Options
from dfo_dist.runtime.planner import Planner
from dfo_dist.runtime.progress import Progress
from dfo_dist.runtime.recalling import probe, recall
from dfo_dist.runtime.record import Record, complete
from dfo_dist.runtime.record.folder import Folder
from dfo_dist.runtime.record.history import Reread
from dfo_dist.runtime.record.problem import Problem
from dfo_dist.runtime.warm_start import read_warm_start

HALTED = (Status.INTERRUPTED, Status.MAX_TIME, Status.CALLBACK, Status.OBJECTIVE_FAILED)  # nothing more is evaluated


def run(
    objective: Objective, space: Space, options: Options, metadata: Any = None, reread: Reread | None = None
) -> Result:
    solver, executor = Solver(space, objective.goal, options), _choose_executor(options)
    problem = Problem.describe(solver, options, metadata)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(executor.close)
        executor.start(objective._replace(goal=solver.goal, timeout=options.timeout), options.needs)
        folder = None if options.run_dir is False else Folder(None if options.run_dir is True else options.run_dir)
        given = cache(
            lambda: [] if options.warm_start is None else read_warm_start(options.warm_start, problem, reread)
        )
        if folder is not None:
            if not folder.path.exists() and not problem.unsized:
                given()  # so that a bad one leaves no folder behind
            cleanup.callback(folder.unlock)
            folder.lock()
        cleanup.enter_context(_signals_interrupt(executor))
        record = Record(problem, folder, reread)
        executor.skip(record.accounts.wall)
        result = None
        try:
            planner, progress = Planner(solver, options.callback), Progress(options.progress)
            driver, launch = Driver(planner, executor, record, options, progress), cache(executor.launch)
            probes = []
            if record.history.problem.unsized and (options.warm_start is not None or record.awaits_sizes):
                launch()
                probes = [probe(driver, record)]
            problem = record.history.problem  # with its sizes, as `given` needs it
            solver.resize(problem.sizes)
            recalled = recall(solver, record, [] if record.history.rows else given())
            given.cache_clear()
            launch()
            result = _drive(planner, driver, driver.verify(*recalled, probes), executor, record, options, progress)
        finally:
            record.close(result)
    return result


def _drive(
    planner: Planner,
    driver: Driver,
    checks: list[Evaluation] | None,
    executor: Executor,
    record: Record,
    options: Options,
    progress: Progress,
) -> Result:
    solver, history, verdict = planner.solver, record.history, record.verdict
    if checks is None:
        solver.stop(driver.status)
    else:
        record.open()
        record.tick(executor.now(), 1)
        solver.workers = options.workers or max(executor.capacity(), 1)  # the default budget depends on it
        _take_checks(checks, planner, record)
        solver.charge(0, history.rounds)
        if verdict is not None:
            solver.stop(verdict.status)
        driver.run()
    result = solver.result()
    if verdict is not None and result.status is verdict.status:  # it stands as it was given
        result.update(verdict, nit=0)
    if record.shows_other_than(result.x) and result.status not in HALTED and history.spent < solver.max_evals:
        for evaluation in driver.evaluate([(result.x, Purpose.CHECK)], history.rounds + 1):
            record.keep_best(evaluation)
            record.add(evaluation)
    slots = min(executor.capacity(), solver.workers)
    record.tick(executor.now(), slots)
    progress.close(record, slots)
    return _conclude(result, executor, record)


def _take_checks(checks: list[Evaluation], planner: Planner, record: Record) -> None:
    """They are recorded as far as the budget allows. One of them brings best/ up to date."""
    solver = planner.solver
    counted = checks[: max(solver.max_evals - record.history.spent, 0)]
    planner.tell(counted)
    best = solver.best[0] if record.verdict is None else record.verdict.x
    for check in [check for check in checks if np.array_equal(check.x, best) and check.output is not None][:1]:
        record.keep_best(check)
    record.lowest = -np.inf, -np.inf
    for check in counted:
        record.add(check)
    record.lowest, row = WORST, solver.samples.winner
    if row is not None:
        value, violation, _ = record.history.problem.goal.judge(solver.samples.points[row], solver.samples.raw[row])
        record.lowest = violation, value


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
    return complete(result, record.history, record.accounts, record.folder, alive=False)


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

"""What a run takes from earlier evaluations, before it makes any of its own."""

import numpy as np

from dfo_dist.methods.solver import Solver
from dfo_dist.problem import Array
from dfo_dist.problem.samples import Purpose
from dfo_dist.runtime.checking import Reference, references
from dfo_dist.runtime.driver import Driver
from dfo_dist.runtime.executors.base import Evaluation
from dfo_dist.runtime.record import Record
from dfo_dist.runtime.record.history import History


def recall(solver: Solver, record: Record, warm_start: list[Evaluation]) -> tuple[list[Reference], list[Array]]:
    """Give the solver the earlier evaluations. Return those to check the objective by, and any point to start from."""
    history, space, source = (
        record.history,
        solver.space,
        "warm_start" if warm_start else record.folder and record.folder.path,
    )
    if warm_start:
        history = History(history.problem)
        for evaluation in warm_start:
            history.add(evaluation)
    past = history.past()
    solver.charge(history.spent)
    if not (worked := past.worked).any():  # if nothing has ever worked, the objective has presumably been mended since
        return [], []
    before = np.zeros(len(worked)) if warm_start or not record.earlier else record.earlier.history.past().values
    answers = (past.points == (record.verdict.x if record.verdict else np.nan)).all(axis=1)
    ranked = np.lexsort((before, past.values, past.violations, ~answers, ~worked))[: worked.sum()]
    allowed, start = ranked[space.contains(past.points[ranked])], space.nearest(past.points[ranked[0]])
    if warm_start and not allowed.size:  # they could not be checked within the bounds, and would be of no use
        return [], [start]
    for evaluation in warm_start:
        record.add(evaluation)
    solver.restore(*past.usable())
    record.length = np.asarray(past.outputs[ranked[0]]).size
    fresh = ranked[0] not in allowed[:1] and solver.samples.is_new(space.coordinates(start))
    return references(past, allowed if allowed.size else ranked, history.problem, str(source)), [start] * fresh


def probe(driver: Driver, record: Record) -> Evaluation:
    """Earlier evaluations cannot be read until one has shown how many values each output has."""
    problem, earlier = record.history.problem, record.earlier.history if record.earlier else record.history
    past = earlier.past()
    best = past.points[np.lexsort((past.values, past.violations))[0]] if past.worked.any() else problem.x0
    if not (probes := driver.evaluate([(problem.space.nearest(best), Purpose.CHECK)], earlier.rounds + 1)):
        raise KeyboardInterrupt
    if (sizes := probes[0].report.sizes) is None or probes[0].output is None:
        raise ValueError(f"The evaluation that was to show the sizes of the outputs failed:\n{probes[0].report.error}")
    record.pose(problem.sized(sizes))
    return probes[0]

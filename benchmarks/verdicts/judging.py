"""One run, and which of the things that it says are untrue."""

from dataclasses import dataclass

import numpy as np

from benchmarks.problems.problem import generator
from benchmarks.verdicts.cases import Case
from benchmarks.verdicts.kinds import KINDS
from dfo_dist import Optimizer, Result

WORKERS = (1, 2, 4, 8, 16, 32, 64)
ERROR_SHARE = 0.25  # by which a standard error may differ from the true one
NOISE_FACTOR = 2  # likewise for the noise, which is estimated from few draws
DEVIATIONS = 5  # standard errors by which the value reported may differ from the true one


@dataclass(frozen=True)
class Verdict:
    kind: str
    seed: int
    n: int
    workers: int
    status: str
    reach: float  # the round that first evaluated a good point
    stop: int
    evaluations: int
    shortfall: float  # of the returned x, as a multiple of what is allowed
    false_success: bool
    false_failure: bool  # no success, though x is good
    unsolved: bool  # no success, and rightly so
    late: bool  # it stopped after more than twice `reach`, plus 2
    wrong_errors: bool
    wrong_noise: bool


def build(kind: str, seed: int) -> tuple[Case, int]:
    """The case of this kind and seed, and its workers."""
    rng, (make, squares) = generator(kind, seed), KINDS[kind]
    return make(rng, squares), WORKERS[(seed + len(kind)) % len(WORKERS)]


def solve(case: Case, **options: object) -> Result:
    optimizer = Optimizer(case.x0, least_squares=case.measured is not None, **case.options, **options)
    while not optimizer.done:
        points = optimizer.ask()
        optimizer.tell(points, [case.observe(x) for x in points])
    return optimizer.result()


def judge(kind: str, seed: int, method: str = "trust-region") -> Verdict:
    case, workers = build(kind, seed)
    result = solve(case, workers=workers, seed=seed, method=method)
    history, good, least = result.history.to_pandas().dropna(), case.good, case.value(case.answer)
    reach = min(
        (round_ for round_, x in zip(history["round"], history["x"], strict=True) if case.value(x) <= good),
        default=np.inf,
    )
    solved = case.value(result.x) <= good
    return Verdict(
        *(kind, seed, case.x0.size, workers, result.status.name, reach, result.rounds, result.nfev),
        shortfall=(case.value(result.x) - least) / (good - least),
        false_success=result.success and not solved,
        false_failure=solved and not result.success,
        unsolved=not solved and not result.success,
        late=result.rounds > 2 * reach + 2,
        wrong_errors=solved and not case.exact and not _errors_agree(case, result),
        wrong_noise=solved and not _noise_agrees(case, result),
    )


def _errors_agree(case: Case, result: Result) -> bool:
    """An error that is said to be unknown is right only for a variable on a bound, or where the run failed."""
    if result.x_errors is None:
        return not result.success
    true = case.errors()
    known = ~np.isnan(true) & ~(np.isnan(result.x_errors) & (not result.success))
    close = np.isclose(result.x_errors[known], true[known], rtol=ERROR_SHARE, atol=0)
    return bool(close.all()) and tuple(result.undetermined) == case.undetermined


def _noise_agrees(case: Case, result: Result) -> bool:
    """Noise that is too small to matter may go unnoticed, but none may be invented."""
    negligible, true = (case.good - case.value(case.answer)) / 10, case.value_noise
    if np.isnan(result.noise):
        return not result.success
    right_size = true / NOISE_FACTOR <= result.noise <= true * NOISE_FACTOR or max(true, result.noise) < negligible
    missed = abs(result.get("cost", result.fun) - case.value(result.x))
    return right_size and missed <= DEVIATIONS * result.standard_error + negligible

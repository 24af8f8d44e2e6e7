"""The problems, by suite. A suite is built, and its packages are imported, when it is first asked for.

Each wider family is dealt into two halves by the checksums of its names: "bounded-tuning" and "bounded-confirming",
say. The suites "tuning" and "confirming" take the first few of every family's half.
"""

from collections.abc import Callable
from functools import cache, partial

from benchmarks.problems import simulations
from benchmarks.problems.calibrations import calibrations
from benchmarks.problems.copies import copies
from benchmarks.problems.cutest import cutest
from benchmarks.problems.dense import dense
from benchmarks.problems.more_wild import medium, more_wild
from benchmarks.problems.nist import fits
from benchmarks.problems.problem import HALVES, Problem, checksum

__all__ = ["HALVES", "SUITES", "Problem", "suite"]

SHARES = {"cutest": 16, "bounded": 14, "fits": 12, "calibrations": 8, "copies": 9}  # of each family in each half


@cache
def suite(name: str) -> list[Problem]:
    return SUITES[name]()


def _family_half(family: str, half: str) -> list[Problem]:
    """Problems named "source/variant" stay on the side of their source, which gives one variant."""
    sources: dict[str, Problem] = {}
    for problem in sorted(suite(family), key=lambda problem: checksum(problem.name)):
        sources.setdefault(problem.name.split("/")[0], problem)
    return list(sources.values())[HALVES.index(half) :: 2]


def _half(half: str) -> list[Problem]:
    return [problem for family, share in SHARES.items() for problem in suite(f"{family}-{half}")[:share]]


def _non_polynomial(half: str) -> list[Problem]:
    return [problem for problem in suite(f"cutest-{half}") if not problem.polynomial]


def _simulations(name: str) -> list[Problem]:
    return [simulations.simulation(member) for member in simulations.SUITES[name]]


SUITES: dict[str, Callable[[], list[Problem]]] = {
    "more-wild": more_wild,
    "medium": medium,
    "cutest": partial(cutest, "cutest"),
    "bounded": partial(cutest, "bounded"),
    "fits": fits,
    "calibrations": calibrations,
    "copies": copies,
    **{half: partial(_half, half) for half in HALVES},
    **{f"{family}-{half}": partial(_family_half, family, half) for family in SHARES for half in HALVES},
    **{f"dense-{half}": partial(dense, half) for half in HALVES},
    **{f"non-polynomial-{half}": partial(_non_polynomial, half) for half in HALVES},
    **{name: partial(_simulations, name) for name in simulations.SUITES},
}

"""The problems, by suite. A suite is built, and its packages are imported, when it is first asked for."""

from collections.abc import Callable
from functools import cache

from benchmarks.problems.more_wild import medium, more_wild
from benchmarks.problems.problem import Problem

__all__ = ["SUITES", "Problem", "suite"]

SUITES: dict[str, Callable[[], list[Problem]]] = {"more-wild": more_wild, "medium": medium}


@cache
def suite(name: str) -> list[Problem]:
    return SUITES[name]()

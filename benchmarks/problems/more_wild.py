"""The least-squares collections of Moré and Wild and of Cartis and Roberts, as optimagic ships them."""

from typing import Any

import numpy as np

from benchmarks.problems.problem import Problem


def more_wild() -> list[Problem]:
    """The 53 with at most 12 variables."""
    from optimagic.benchmarking.more_wild import MORE_WILD_PROBLEMS

    return [_problem(name, entry) for name, entry in MORE_WILD_PROBLEMS.items() if len(entry["start_x"]) <= 12]


def medium() -> list[Problem]:
    """The 12 of Cartis and Roberts with at most 64 variables and a known optimum, less `flosp`; without bounds."""
    from optimagic.benchmarking.cartis_roberts import CARTIS_ROBERTS_PROBLEMS

    return [
        _problem(name, entry)
        for name, entry in CARTIS_ROBERTS_PROBLEMS.items()
        if len(entry["start_x"]) <= 64 and entry["solution_criterion"] is not None and not name.startswith("flosp")
    ]


def _problem(name: str, entry: dict[str, Any]) -> Problem:
    return Problem(name, np.array(entry["start_x"], dtype=float), entry["fun"], True, entry["solution_criterion"])

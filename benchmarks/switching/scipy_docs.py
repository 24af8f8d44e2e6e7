"""The examples in the installed SciPy's docstrings, run with its functions and then with dfo_dist's in their place."""

import doctest
import io
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from unittest import mock

import matplotlib
import numpy as np
import scipy.optimize

import dfo_dist

NAMES = ("least_squares", "curve_fit", "minimize")
SEED = 1  # for the examples that draw their data afresh


def compare() -> None:
    matplotlib.use("agg")
    for name in NAMES:
        ours = partial(getattr(dfo_dist, name), executor="inline", run_dir=False, workers=8)
        for (source, theirs), (_, mine) in zip(
            _run(name, getattr(scipy.optimize, name)), _run(name, ours), strict=True
        ):
            if theirs is not None or mine is not None:
                print(f"{name}: {' '.join(source.split())[:100]}\n    {_verdict(theirs, mine)}")


def _run(name: str, function) -> list[tuple[str, object]]:
    """For each statement, what its call returned or what it raised."""
    examples, seeded = (
        doctest.DocTestParser().get_examples(getattr(scipy.optimize, name).__doc__),
        np.random.default_rng,
    )
    returned = []

    def noted(*args, **kwargs):
        returned.append(function(*args, **kwargs))
        return returned[-1]

    def statements(namespace: dict) -> Iterator[tuple[str, object]]:
        for example in examples:
            try:
                exec(example.source, namespace)
            except Exception as error:
                returned.append(error)
            yield example.source, returned.pop() if returned else None

    with (
        mock.patch.object(scipy.optimize, name, noted),
        mock.patch("numpy.random.default_rng", lambda seed=None: seeded(seed or SEED)),
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),
    ):
        return list(statements({}))


def _verdict(theirs, mine) -> str:
    if isinstance(mine, Exception) or mine is None or theirs is None:
        return f"SciPy: {_brief(theirs)}; dfo_dist: {_brief(mine)}"
    if isinstance(theirs, tuple):
        errors = [np.sqrt(each[1].diagonal()) for each in (theirs, mine)]
        return f"popt differs by {_gap(theirs[0], mine[0])}, and its errors by {_gap(*errors)}"
    value = "cost" if "cost" in theirs else "fun"
    return (
        f"x differs by {_gap(theirs.x, mine.x)}; {value} {theirs[value]:.7g} and {mine[value]:.7g}; {mine.status.name}"
    )


def _gap(theirs: np.ndarray, mine: np.ndarray) -> str:
    return f"{np.max(np.abs(mine - theirs) / np.abs(theirs)):.0e}"


def _brief(outcome) -> str:
    if isinstance(outcome, Exception):
        return f"{type(outcome).__name__}: {outcome}"
    return "no answer" if outcome is None else str(outcome[0] if isinstance(outcome, tuple) else outcome.x)

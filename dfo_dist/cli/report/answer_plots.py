"""Plots of what the run found: the parameters, and the fit."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dfo_dist.cli.report import canvas
from dfo_dist.cli.report.canvas import DENSE, MOST_LABELS, Plot, label_rows, literal
from dfo_dist.cli.report.history import History
from dfo_dist.cli.summary import Fit, Variable, fits, variables
from dfo_dist.methods.result import Result
from dfo_dist.problem import Array
from dfo_dist.problem.space import HUGE_BOUND

MOST_FITS = 8
MOST_SERIES = 20


def parameters(result: Result, history: History) -> Plot:
    """Each parameter on its own axis, from bound to bound. Without a bound, the axis ends where the search did."""
    shown = variables(result)
    rows, sparse = np.arange(len(shown)), len(shown) <= MOST_LABELS
    ends = [_ends(variable, history.x[:, i]) for i, variable in enumerate(shown)]
    start, value, below, above = np.array([_positions(v, *end) for v, end in zip(shown, ends, strict=True)]).T
    plot = Plot(0.8 + 0.32 * min(len(shown), MOST_LABELS))
    axes = plot.subplots()
    axes.hlines(rows, 0, 1, canvas.PALE, linewidth=3 if sparse else 0.5)
    bounded = np.array([[v.lower == low, v.upper == high] for v, (low, high) in zip(shown, ends, strict=True)])
    row, side = np.nonzero(bounded)
    size = 1.0 if sparse else 0.3
    if row.size:
        axes.plot(side, row, "|", color=canvas.INK, ms=11 * size, label="bound")
    if (below < above).any():
        axes.hlines(rows, below, above, canvas.SKY, linewidth=7 * size, label="± one standard error")
    axes.plot(start, rows, "o", color=canvas.GREY, markerfacecolor="white", ms=6 * size, label="start")
    axes.plot(value, rows, "o", color=canvas.BLUE, ms=7 * size, label="result")
    for i, (low, high) in enumerate(ends if sparse else ()):
        axes.text(-0.012, i, f"{low:.4g}", ha="right", va="center", color=canvas.GREY)
        axes.text(1.012, i, f"{high:.4g}", ha="left", va="center", color=canvas.GREY)
    label_rows(axes, [variable.name + (" (log)" if variable.log else "") for variable in shown])
    axes.set(xlim=(-0.11, 1.11), xticks=[])
    axes.spines["bottom"].set_visible(False)
    plot.add_key()
    return plot


def _ends(variable: Variable, tried: Array) -> tuple[float, float]:
    seen = np.append(tried, [variable.start, variable.value])
    reach = HUGE_BOUND * max(np.nanmax(np.abs(seen)), 1)
    has_lower = variable.lower > 0 if variable.log else variable.lower > -reach
    return variable.lower if has_lower else np.nanmin(seen), variable.upper if variable.upper < reach else np.nanmax(
        seen
    )


def _positions(variable: Variable, low: float, high: float) -> Array:
    """The start, the value and the two ends of its error bar, from 0 at `low` to 1 at `high`."""
    error = 0.0 if variable.error is None or math.isnan(variable.error) else variable.error
    start, value = variable.start, variable.value
    if variable.log:
        error /= value
        start, value, low, high = np.log([start, value, low, high])
    marks = np.array([start, value, value - error, value + error])
    return np.clip((marks - low) / (high - low), 0, 1) if high > low else np.full(4, 0.5)


def fit(result: Result, history: History) -> Plot | None:
    if "cost" not in result or not math.isfinite(result.cost):
        return None
    described = fits(result)
    curves = [each for each in described if each.targets.size > 1][:MOST_FITS]
    singles = [each for each in described if each.targets.size == 1]
    heights = [2.6] * len(curves) + ([0.7 + 0.22 * min(len(singles), MOST_LABELS)] if singles else [])
    plot = Plot(sum(heights or [2.6]) + 0.3)
    if not described:
        axes = plot.subplots()
        _residuals(axes, np.arange(len(result.fun), dtype=float), np.asarray(result.fun))
        axes.set(xlabel="position in the vector", title="Residuals")
        return plot
    grid = plot.add_gridspec(len(heights), 2, height_ratios=heights, width_ratios=[3, 2])
    for row, curve in enumerate(curves):
        _curve(plot.add_subplot(grid[row, 0]), plot.add_subplot(grid[row, 1]), curve)
    if singles:
        axes = plot.add_subplot(grid[-1, :])
        axes.plot([each.residuals[0] for each in singles], range(len(singles)), "o", color=canvas.BLUE)
        axes.axvline(0, color=canvas.GREY, linewidth=0.8)
        label_rows(axes, [each.name for each in singles])
        axes.set_xlim(*np.array([-1.1, 1.1]) * (np.abs(result.fun).max() or 1))
        axes.set_title("Single targets: weight × (simulated − target)")
    plot.add_key()
    return plot


def _curve(axes: Axes, beside: Axes, curve: Fit) -> None:
    """Against the last key if that is a number, with a line for each value of the other keys."""
    numeric = bool(curve.keys) and all(isinstance(key[-1], int | float) for key in curve.keys)
    x = np.array([key[-1] for key in curve.keys]) if numeric else np.arange(1.0, curve.targets.size + 1)
    series: dict[tuple[Any, ...], list[int]] = {}
    for row in np.argsort(x, kind="stable") if numeric else ():
        series.setdefault(tuple(curve.keys[row][:-1]), []).append(row)
    dense = x.size > DENSE
    axes.plot(x, curve.targets, "o", color=canvas.INK, mfc="none", ms=1 if dense else 5, rasterized=dense)
    axes.lines[-1].set_label("observed")
    joined = 0 < len(series) <= MOST_SERIES
    for rows in series.values() if joined else [list(range(x.size))]:
        style = "-" if joined and len(rows) > 1 else "."
        axes.plot(x[rows], curve.simulated[rows], style, color=canvas.BLUE, label="simulated", rasterized=dense)
    _residuals(beside, x, curve.residuals)
    for panel, title in ((axes, literal(curve.name)), (beside, "Weighted residuals")):
        panel.set(title=title, xlabel=literal(curve.by[-1]) if numeric else "observation")
        if numeric and x.min() > 0 and x.max() > 100 * x.min() and np.median(x) < x.max() / 10:
            panel.set_xscale("log")
        elif curve.keys and not numeric and x.size <= MOST_SERIES:
            panel.set_xticks(x, [literal(" ".join(map(str, key))) for key in curve.keys], rotation=45, ha="right")
        else:
            panel.locator_params(axis="x", nbins=5)


def _residuals(axes: Axes, x: Array, residuals: Array) -> None:
    axes.axhline(0, color=canvas.GREY, linewidth=0.8)
    axes.plot(x, residuals, ".", color=canvas.BLUE, ms=1 if x.size > DENSE else 6, rasterized=x.size > DENSE)

"""Plots of the outputs one by one: the fitted ones, and the forecasts."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from dfo_dist.cli.report import canvas
from dfo_dist.cli.report.canvas import DENSE, MOST_LABELS, Plot, label_rows, literal
from dfo_dist.cli.summary import Breakdown, Output, by_cost, forecasts_first, foremost
from dfo_dist.methods.result import Result
from dfo_dist.problem import Array

MOST_CURVES = 8  # with panels of their own, in one figure: about two screens
MOST_SERIES = 20  # lines in one panel
CURVE_HEIGHT = 2.6  # inches
WIDEST_BAND = 20  # in natural logarithms: a wider one says no more, and could overflow the axis
ROOM = 1.1  # an axis's reach, as a multiple of the furthest value on it
ERROR = "± one standard error"


def fit(result: Result, parts: Breakdown) -> Plot | None:
    if not parts.is_fit or not math.isfinite(result.cost):
        return None
    if not parts.fitted:
        plot, residuals = Plot(CURVE_HEIGHT + 0.3), np.asarray(result.fun)
        axes = plot.subplots()
        _residuals(axes, np.arange(residuals.size, dtype=float), residuals, residuals.size > DENSE)
        axes.set(xlabel="position in the vector", title="Residuals")
        return plot
    curves, singles, notes = _choose(parts.fitted, by_cost, "costliest")
    plot, grid = _frame(len(curves), len(singles), [3, 2], notes)
    dense = sum(curve.simulated.size for curve in curves) > DENSE
    for row, curve in enumerate(curves):
        axes, beside, x = plot.add_subplot(grid[row, 0]), plot.add_subplot(grid[row, 1]), _abscissa(curve)
        _curve(axes, curve, dense)
        _residuals(beside, x, curve.residuals, dense)
        _label_abscissa(beside, curve, "Weighted residuals" + " of the logarithms" * curve.series.log)
    if singles:
        axes = plot.add_subplot(grid[-1, :])
        axes.plot([each.residuals[0] for each in singles], range(len(singles)), "o", color=canvas.BLUE)
        _centre(axes, singles, np.abs(result.fun).max() or 1, "Single targets: weighted residuals")
    plot.add_key()
    return plot


def forecasts(parts: Breakdown) -> Plot | None:
    if not parts.is_fit or not parts.others:
        return None
    curves, singles, notes = _choose(parts.others, forecasts_first, "first")
    rows, columns = math.ceil(len(curves) / 2), 1 + (len(curves) > 1)
    plot, grid = _frame(rows, len(singles), [1] * columns, notes)
    dense = sum(curve.simulated.size for curve in curves) > DENSE
    for i, curve in enumerate(curves):
        _curve(plot.add_subplot(grid[divmod(i, columns)]), curve, dense)
    if singles:
        _single_forecasts(plot.add_subplot(grid[-1, :]), singles)
    plot.add_key()
    return plot


def _choose(outputs: list[Output], importance: Any, which: str) -> tuple[list[Output], list[Output], list[str]]:
    """Those with several values and those with one that there is room for, and what the page must say of the rest."""
    curves, more_curves = foremost([each for each in outputs if each.simulated.size > 1], MOST_CURVES, importance)
    singles, more_singles = foremost([each for each in outputs if each.simulated.size == 1], MOST_LABELS, importance)
    counts = [
        f"the {which} {len(kept)} of {len(kept) + len(rest):,} {kind}"
        for kept, rest, kind in ((curves, more_curves, "series"), (singles, more_singles, "single values"))
        if rest
    ]
    return curves, singles, [f"These are {' and '.join(counts)}. The table has them all."] * bool(counts)


def _frame(rows: int, singles: int, widths: list[int], notes: list[str]) -> tuple[Plot, Any]:
    """Rows for curves, and a last one for the single values if there are any."""
    heights = [CURVE_HEIGHT] * rows + [0.7 + 0.22 * singles] * bool(singles)
    plot = Plot(sum(heights) + 0.3)
    plot.notes += notes
    return plot, plot.add_gridspec(len(heights), len(widths), height_ratios=heights, width_ratios=widths)


def _single_forecasts(axes: Axes, singles: list[Output]) -> None:
    """As fractions of their values, since they share no unit. The axis ends at about the value itself."""
    values, errors = np.array([(each.simulated[0], each.errors[0]) for each in singles]).T
    observed, rows = np.array([(each.series.targets or [np.nan])[0] for each in singles]), np.arange(len(singles))
    with np.errstate(all="ignore"):
        relative = np.array([errors, observed - values]) / np.abs(values)
    reach = min(np.abs(relative[np.isfinite(relative)]).max(initial=0) or 1, 1)
    spread, miss = np.clip(relative, -ROOM * reach, ROOM * reach)
    if np.isfinite(spread).any():
        axes.hlines(rows, -spread, spread, canvas.SKY, linewidth=7, label=ERROR)
    axes.plot(np.zeros(rows.size), rows, "o", color=canvas.BLUE, ms=5)
    if np.isfinite(miss).any():
        axes.plot(miss, rows, "o", color=canvas.INK, mfc="none", ms=5, label="observed", clip_on=False)
    for row, (value, error) in enumerate(zip(values, errors, strict=True)):
        doubt = ", undetermined" if math.isinf(error) else "" if math.isnan(error) else f" ± {error:.2g}"
        axes.text(1.01, row, f"{value:.5g}{doubt}", va="center", transform=axes.get_yaxis_transform())
    _centre(axes, singles, reach, "Single values, relative to each")
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _centre(axes: Axes, singles: list[Output], reach: float, title: str) -> None:
    axes.axvline(0, color=canvas.GREY, linewidth=0.8, zorder=1)
    label_rows(axes, [each.name for each in singles])
    axes.set(xlim=(-ROOM * reach, ROOM * reach), title=title)


def _curve(axes: Axes, curve: Output, dense: bool) -> None:
    """Against the last key if that is a number, with a line for each value of the other keys."""
    x, y, targets = _abscissa(curve), curve.simulated, curve.targets
    series: dict[tuple[Any, ...], list[int]] = {}
    for row in np.argsort(x, kind="stable") if _numeric(curve) else ():
        series.setdefault(tuple(curve.series.keys[row][:-1]), []).append(row)
    if targets.size:
        style: Any = {"color": canvas.INK, "mfc": "none", "ms": 1 if x.size > DENSE else 5, "rasterized": dense}
        axes.plot(x, targets, "o", label="observed", **style)
    joined, (low, high) = 0 < len(series) <= MOST_SERIES, _band(curve)
    for rows in series.values() if joined else [list(range(x.size))]:
        line = joined and len(rows) > 1
        if not curve.series.used and np.isfinite(low[rows]).any():
            style = {"color": canvas.SKY, "alpha": 0.6, "linewidth": 0 if line else 4, "rasterized": dense, "zorder": 1}
            (axes.fill_between if line else axes.vlines)(x[rows], low[rows], high[rows], label=ERROR, **style)
        axes.plot(x[rows], y[rows], "-" if line else ".", color=canvas.BLUE, label="simulated", rasterized=dense)
    if curve.series.log:
        axes.set_yscale("log")
    _label_abscissa(axes, curve, literal(curve.name))


def _band(curve: Output) -> Array:
    """One standard error down and up. Where logarithms are compared it is a factor, so that both are positive."""
    with np.errstate(all="ignore"):
        steps = np.outer([-1, 1], curve.errors)
        factors = np.exp(np.clip(steps / curve.simulated, -WIDEST_BAND, WIDEST_BAND))
        ends = curve.simulated * factors if curve.series.log else curve.simulated + steps
    return np.where(np.isfinite(steps), ends, np.nan)


def _numeric(curve: Output) -> bool:
    return bool(curve.series.by) and all(isinstance(key[-1], int | float) for key in curve.series.keys)


def _abscissa(curve: Output) -> Array:
    keys = curve.series.keys
    return np.array([key[-1] for key in keys] if _numeric(curve) else range(1, len(keys) + 1), dtype=float)


def _label_abscissa(axes: Axes, curve: Output, title: str) -> None:
    x, numeric, series = _abscissa(curve), _numeric(curve), curve.series
    axes.set(title=title, xlabel=literal(series.by[-1]) if numeric else "observation")
    if numeric and x.min() > 0 and x.max() > 100 * x.min() and np.median(x) < x.max() / 10:
        axes.set_xscale("log")
    elif series.by and not numeric and x.size <= MOST_SERIES:
        axes.set_xticks(x, [literal(" ".join(map(str, key))) for key in series.keys], rotation=45, ha="right")
    else:
        axes.locator_params(axis="x", nbins=5, integer=not numeric)


def _residuals(axes: Axes, x: Array, residuals: Array, dense: bool) -> None:
    axes.axhline(0, color=canvas.GREY, linewidth=0.8)
    axes.plot(x, residuals, ".", color=canvas.BLUE, ms=1 if x.size > DENSE else 6, rasterized=dense)

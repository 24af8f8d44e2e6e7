"""Plots of the parameters: their values, their correlations, and what the data added to the prior."""

import math

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from dfo_dist.cli.report import canvas
from dfo_dist.cli.report.canvas import MOST_LABELS, Plot, label_rows
from dfo_dist.cli.report.history import History
from dfo_dist.cli.summary import Variable
from dfo_dist.methods.result import Result
from dfo_dist.problem import Array
from dfo_dist.problem.space import HUGE_BOUND

MOST_CELLS = 200  # along a side of the correlations: each then has a few pixels on a screen
MOST_NUMBERS = 12  # along a side, for the cells to have room for their values
STRONG = 0.5  # a weaker correlation explains under a quarter of either variance, and is not worth a row
BAR = 7.0  # points: the thickness of an error bar that has room
SHADES = LinearSegmentedColormap.from_list("correlation", [canvas.BLUE, "white", canvas.RED], 255)


def parameters(shown: list[Variable], history: History) -> Plot:
    """Each parameter on its own axis, from bound to bound. Without a bound, the axis ends where the search did."""
    rows, sparse = np.arange(len(shown)), len(shown) <= MOST_LABELS
    ends = [_ends(variable, history.x[:, i]) for i, variable in enumerate(shown)]
    start, value, below, above = np.array([_positions(v, *end) for v, end in zip(shown, ends, strict=True)]).T
    plot = Plot(0.8 + 0.32 * min(len(shown), MOST_LABELS))
    axes = plot.subplots()
    axes.hlines(rows, 0, 1, canvas.PALE, linewidth=_thickness(rows.size) * 3 / BAR)
    bounded = np.array([[v.lower == low, v.upper == high] for v, (low, high) in zip(shown, ends, strict=True)])
    row, side = np.nonzero(bounded)
    size = 1.0 if sparse else 0.3
    if row.size:
        axes.plot(side, row, "|", color=canvas.INK, ms=11 * size, label="bound")
    if (below < above).any():
        axes.hlines(rows, below, above, canvas.SKY, linewidth=_thickness(rows.size), label="± one standard error")
    axes.plot(start, rows, "o", color=canvas.GREY, markerfacecolor="white", ms=6 * size, label="start")
    axes.plot(value, rows, "o", color=canvas.BLUE, ms=7 * size, label="result")
    for i, (low, high) in enumerate(ends if sparse else ()):
        axes.text(-0.012, i, f"{low:.4g}", ha="right", va="center", color=canvas.GREY)
        axes.text(1.012, i, f"{high:.4g}", ha="left", va="center", color=canvas.GREY)
    _name_rows(plot, shown)
    for mark in (*axes.lines, *axes.collections):
        mark.set_rasterized(not sparse)
    axes.set(xlim=(-0.11, 1.11), xticks=[])
    axes.spines["bottom"].set_visible(False)
    plot.add_key()
    return plot


def _ends(variable: Variable, tried: Array) -> tuple[float, float]:
    seen = np.append(tried, [variable.start, variable.value])
    reach = HUGE_BOUND * max(np.nanmax(np.abs(seen)), 1)
    has_lower = variable.lower > 0 if variable.log else variable.lower > -reach
    low = variable.lower if has_lower else np.nanmin(seen)
    return low, variable.upper if variable.upper < reach else np.nanmax(seen)


def _positions(variable: Variable, low: float, high: float) -> Array:
    """The start, the value and the two ends of its error bar, from 0 at `low` to 1 at `high`."""
    error = 0.0 if variable.error is None or math.isnan(variable.error) else variable.error
    start, value = variable.start, variable.value
    if variable.log:
        error /= value
        start, value, low, high = np.log([start, value, low, high])
    marks = np.array([start, value, value - error, value + error])
    return np.clip((marks - low) / (high - low), 0, 1) if high > low else np.full(4, 0.5)


def prior(variables: list[Variable]) -> Plot | None:
    """Everything is in the prior's standard deviations from its mean, so that all parameters share one axis."""
    shown = [variable for variable in variables if variable.prior and variable.free]
    if not shown:
        return None
    shift, ratio = np.array([_against_prior(variable) for variable in shown]).T
    rows, sparse = np.arange(len(shown)), len(shown) <= MOST_LABELS
    plot, size = Plot(1.4 + 0.24 * min(len(shown), MOST_LABELS)), 1.0 if sparse else 0.35
    moved, narrowed = plot.subplots(1, 2, sharey=True, width_ratios=[2, 1])
    moved.axvspan(-1, 1, color=canvas.PALE, linewidth=0, label="prior ± sigma")
    if np.isfinite(ratio).any():
        bars = {"linewidth": _thickness(rows.size), "label": "± one standard error", "rasterized": not sparse}
        moved.hlines(rows, shift - ratio, shift + ratio, canvas.SKY, **bars)
    for axes, values in (moved, shift), (narrowed, ratio):
        axes.plot(values, rows, "o", color=canvas.BLUE, ms=6 * size, mew=0, label="result", rasterized=not sparse)
    reach = 1.1 * max(2.0, (np.abs(shift) + np.nan_to_num(ratio)).max())
    moved.set(xlim=(-reach, reach), xlabel="distance from the prior's mean, in its sigmas")
    narrowed.axvline(1, color=canvas.GREY, linewidth=0.8)
    narrowed.set(xlim=(-0.03, 1.05 * np.fmax.reduce(ratio, initial=1)), xlabel="standard error ÷ the prior's sigma")
    _name_rows(plot, shown)
    if unknown := int(np.isnan(ratio).sum()):
        plot.notes.append(f"The standard error is not known for {unknown:,} of these {len(shown):,}.")
    plot.add_key()
    return plot


def _against_prior(variable: Variable) -> tuple[float, float]:
    """Its distance from the mean and its standard error, which is NaN unless it is finite, both in sigmas."""
    assert variable.prior is not None
    (mean, sigma), value = variable.prior, variable.value
    error = variable.error if variable.error is not None and math.isfinite(variable.error) else math.nan
    shift, error = (math.log(value / mean), error / value) if variable.log else (value - mean, error)
    return shift / sigma, error / sigma


def _name_rows(plot: Plot, shown: list[Variable]) -> None:
    for axes in plot.axes:
        label_rows(axes, [variable.name + (" (log)" if variable.log else "") for variable in shown])
    if len(shown) > MOST_LABELS:
        plot.notes.append(f"All {len(shown):,} are drawn, in their own order, but only some are labelled.")


def _thickness(rows: int) -> float:
    """Of error bars that do not merge."""
    return BAR * min(1, MOST_LABELS / rows)


class Correlations:
    """Of the free parameters with a standard error. A tied one would only repeat its leader."""

    def __init__(self, result: Result, variables: list[Variable]) -> None:
        known = [i for i, each in enumerate(variables) if each.free and 0 < (each.error or 0) < math.inf]
        self.names, self._left_out = [variables[i].name for i in known], len(variables) - len(known)
        errors = np.array([variables[i].error for i in known], dtype=float)
        self.matrix = result.covariance[np.ix_(known, known)] / errors / errors[:, None] if known else np.empty((0, 0))

    def strongest(self, most: int) -> list[list[str]]:
        """Pairs, as a table's rows."""
        first, second = np.nonzero(np.triu(np.abs(self.matrix) >= STRONG, 1))
        values = self.matrix[first, second]
        ranked = np.argsort(-np.abs(values))[:most]
        return [[self.names[first[k]], self.names[second[k]], f"{values[k]:.4f}"] for k in ranked]

    def plot(self) -> Plot | None:
        if (n := len(self.names)) < 2:
            return None
        plot, block = Plot(min(2.2 + 0.35 * n, 8)), math.ceil(n / MOST_CELLS)
        axes, cells = plot.subplots(), _strongest_in_blocks(self.matrix, block)
        end = len(cells) * block - 0.5
        image = axes.imshow(cells, SHADES, vmin=-1, vmax=1, extent=(-0.5, end, end, -0.5), interpolation="none")
        plot.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.035, 1)), ticks=[-1, 0, 1]).outline.set_visible(False)
        label_rows(axes, self.names)
        axes.set_xticks(axes.get_yticks(), [label.get_text() for label in axes.get_yticklabels()], rotation=90)
        axes.tick_params(length=0)
        axes.set(xlim=(-0.5, n - 0.5), ylim=(n - 0.5, -0.5), frame_on=False)
        for (i, j), value in np.ndenumerate(cells) if n <= MOST_NUMBERS else ():
            axes.text(j, i, f"{value:z.2f}", ha="center", va="center", color="white" if value < -0.7 else "black")
        if block > 1:
            plot.notes.append(f"Each cell has the strongest correlation in a block of {block} × {block} pairs.")
        if self._left_out:
            plot.notes.append(f"Left out as fixed, tied or without a standard error: {self._left_out:,}.")
        return plot


def _strongest_in_blocks(matrix: Array, block: int) -> Array:
    """An average would hide the few pairs that matter, and so would the ones on the diagonal."""
    if block == 1:
        return matrix
    starts, pairs = np.arange(0, len(matrix), block), matrix - np.eye(len(matrix))
    high, low = (pick.reduceat(pick.reduceat(pairs, starts), starts, axis=1) for pick in (np.maximum, np.minimum))
    return np.where(high >= -low, high, low)

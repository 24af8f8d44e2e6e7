"""Plots of how the run went: convergence, the timeline and the accounts."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from dfo_dist.cli.report import canvas
from dfo_dist.cli.report.canvas import DENSE, MOST_LABELS, Plot, label_rows, literal
from dfo_dist.cli.report.history import History
from dfo_dist.cli.summary import objective_name
from dfo_dist.methods.result import Result
from dfo_dist.problem import Array, Indices
from dfo_dist.runtime.record.accounts import duration

COLOURS = {
    "trial": canvas.BLUE,
    "perturbation": canvas.SKY,
    "restart": canvas.ORANGE,
    "other": canvas.GREY,
    "cancelled": canvas.PALE,
    "failed": canvas.RED,
}
MOST_RESTART_LINES = 100
LARGEST = 1e150  # Matplotlib's scales overflow beyond about the square of this
PIXELS, PIXEL_ROWS = 1300, 1024


class _Bars(NamedTuple):
    label: str
    colour: str
    spans: Array
    lanes: Indices


def convergence(result: Result, history: History) -> Plot | None:
    if not np.isfinite(history.value).any():
        return None
    plot, clocks = Plot(3.6), {"evaluations": np.arange(1.0, history.size + 1)}
    if history.timed.any():
        unit, size = _time_unit(history.finished[history.timed].max())
        arrival = np.fmax.accumulate(np.where(history.timed, history.finished, 0))
        clocks = {f"wall time ({unit})": arrival / size} | clocks
    panels = plot.subplots(1, len(clocks), sharey=True, squeeze=False)[0]
    _frame_values(panels[0], history)
    low, high = panels[0].get_ylim()
    values, best = (np.clip(v, low, high) for v in (history.value, history.best))
    changes = np.flatnonzero((np.diff(best, prepend=np.nan, append=np.nan) != 0)[:-1] & np.isfinite(best))
    changes = np.append(changes[np.linspace(0, changes.size - 1, min(changes.size, DENSE)).astype(int)], -1)
    restarts = [restart.row for restart in history.restarts()][:MOST_RESTART_LINES]
    for axes, (label, clock) in zip(panels, clocks.items(), strict=True):
        marks = {"linestyle": "", "rasterized": history.size > DENSE, "markeredgewidth": 0}
        axes.plot(clock, values, marker="o", ms=1.5 if history.size > DENSE else 3.5, color=canvas.SKY, **marks)
        axes.lines[-1].set_label("evaluation")
        axes.step(clock[changes], best[changes], where="post", color=canvas.BLUE, linewidth=2, label="best so far")
        edge = axes.get_xaxis_transform()
        if history.failed.any():
            moments = clock[history.failed]
            axes.plot(moments, np.full(moments.size, 0.98), "v", color=canvas.RED, transform=edge, **marks)
            axes.lines[-1].set_label("failed")
        if restarts:
            axes.vlines(clock[restarts], 0, 1, canvas.ORANGE, "dashed", label="restart", transform=edge, linewidth=1)
        axes.set_xlabel(label)
        axes.set_xlim(left=0)
    panels[-1].xaxis.set_major_locator(MaxNLocator(6, integer=True))
    panels[0].set_ylabel(literal(objective_name(result)))
    plot.add_key()
    return plot


def _frame_values(axes: Axes, history: History) -> None:
    """Frame the descent. Far worse evaluations are drawn on the frame's edge, and so is an exact zero."""
    values = np.clip(history.sign * history.value[np.isfinite(history.value)], -LARGEST, LARGEST)
    best, worst = values.min(), max(values[0], np.quantile(values, 0.9, method="lower"))
    positive = values[values > 0]
    if history.sign > 0 and best >= 0 and positive.size and worst > 30 * positive.min():
        least = max(positive.min(), 1 / LARGEST)
        margin = (worst / least) ** 0.06
        axes.set_yscale("log")
        axes.set_ylim(least / margin, worst * margin)
    else:
        margin = 0.06 * (worst - best) + 1e-9 * abs(best) or 1.0
        axes.set_ylim(*sorted(history.sign * np.array([best - margin, worst + margin])))


def timeline(result: Result, history: History) -> Plot | None:
    if not history.timed.any():
        return None
    (lane, labels), (moments, counts) = history.lanes(), history.busy()
    unit, size = _time_unit(moments[-1])
    end, height = max(result.timing["wall"], moments[-1]) / size, 0.2 + 0.19 * min(len(labels), MOST_LABELS)
    plot = Plot(height + 1.9)
    workers, trainer, load = plot.subplots(3, 1, sharex=True, height_ratios=[height, 0.3, 0.7])
    spans, kinds = np.column_stack([history.started, history.finished]) / size, _kinds(history)
    rows = {kind: history.timed & (kinds == kind) for kind in COLOURS}
    _draw(workers, [_Bars(kind, COLOURS[kind], spans[at], lane[at]) for kind, at in rows.items()], len(labels), end)
    label_rows(workers, labels)
    parts = [
        (label, colour, _parts_where(history.training, moments, counts, busy) / size)
        for label, colour, busy in (
            ("training, hidden", canvas.GREEN, True),
            ("training, workers idle", canvas.PURPLE, False),
        )
    ]
    _draw(trainer, [_Bars(*part, np.zeros(len(part[2]), np.intp)) for part in parts], 1, end)
    label_rows(trainer, ["trainer" if len(history.training) else "trainer (not used)"])
    if moments.size > DENSE:  # the mean over each of many equal spans
        edges = np.linspace(moments[0], moments[-1], DENSE // 3)
        work = np.interp(edges, moments, np.append(0, np.cumsum(counts[:-1] * np.diff(moments))))
        moments, counts = edges, np.append(np.diff(work) / np.diff(edges), 0)
    load.fill_between(moments / size, counts, step="post", color=canvas.GREY, linewidth=0)
    load.set(xlabel=f"wall time ({unit})", ylabel="busy", xlim=(0, end), ylim=(0, None))
    load.yaxis.set_major_locator(MaxNLocator(2, integer=True))
    plot.add_key()
    return plot


def _kinds(history: History) -> Array:
    kinds = np.where(np.isin(history.purpose, list(COLOURS)), history.purpose, "other")
    kinds[history.purpose == "surrogate"] = "trial"
    return np.where(history.failed, "failed", np.where(history.outcome == "cancelled", "cancelled", kinds))


def _draw(axes: Axes, groups: list[_Bars], lanes: int, end: float) -> None:
    groups = [bars for bars in groups if len(bars.spans)]
    dense = sum(len(bars.spans) for bars in groups) > DENSE
    for bars in groups:
        corners: Any = np.stack([bars.spans[:, [0, 1, 1, 0]], bars.lanes[:, None] + [-0.4, -0.4, 0.4, 0.4]], axis=-1)
        marks = PolyCollection([] if dense else corners, color=bars.colour, linewidth=0.3, label=bars.label)
        axes.add_collection(marks, autolim=False)
    if dense:
        extent = (0, end, lanes - 0.5, -0.5)
        axes.imshow(_paint(groups, lanes, end), extent=extent, aspect="auto", interpolation="nearest")


def _paint(groups: list[_Bars], lanes: int, end: float) -> Array:
    """Bars too thin to draw. Each pixel mixes the colours by the time that they fill in it."""
    rows = min(lanes, PIXEL_ROWS)
    row_of = np.arange(lanes) * rows // lanes
    ink = np.zeros((rows, PIXELS, 3))
    for bars in groups:
        column, fraction = np.divmod(np.clip(bars.spans / end, 0, 1) * PIXELS, 1)
        at, steps = (row_of[bars.lanes][:, None], column.astype(int)), np.zeros((rows, PIXELS + 2))
        np.add.at(steps, at, (1 - fraction) * [1, -1])
        np.add.at(steps[:, 1:], at, fraction * [1, -1])
        filled = np.cumsum(steps, axis=1)[:, :PIXELS] / np.bincount(row_of)[:, None]
        ink += filled[..., None] * (1 - np.array(to_rgb(bars.colour)))
    return np.clip(1 - ink, 0, 1)


def _parts_where(spans: Array, moments: Array, counts: Array, busy: bool) -> Array:
    """The parts of `spans` in which some evaluation ran, or those in which none did."""
    changes = np.concatenate([[-np.inf], moments[np.diff(counts > 0, prepend=False)], [np.inf]])
    starts, ends = changes[int(busy) : -1 : 2], changes[int(busy) + 1 :: 2]
    firsts, lasts = np.searchsorted(ends, spans[:, 0], "right"), np.searchsorted(starts, spans[:, 1])
    parts = [
        (max(start, starts[i]), min(end, ends[i]))
        for (start, end), first, last in zip(spans, firsts, lasts, strict=True)
        for i in range(first, last)
    ]
    return np.array([part for part in parts if part[0] < part[1]]).reshape(-1, 2)


def time(result: Result, history: History) -> Plot | None:
    if not history.timed.any():
        return None
    timing, (moments, counts) = result.timing, history.busy()
    clock = {
        "whole run": (timing["wall"], canvas.INK),
        "start-up": (timing["startup"], canvas.GREY),
        "evaluations running": (float(np.diff(moments) @ (counts[:-1] > 0)), canvas.BLUE),
        "solver": (timing["solver"], canvas.GREY),
        "training, hidden": (timing["training_hidden"], canvas.GREEN),
        "training, workers idle": (max(timing["training"] - timing["training_hidden"], 0), canvas.PURPLE),
    }
    kinds, lengths = _kinds(history), np.where(history.timed, history.finished - history.started, 0)
    work = {kind: (float(lengths[kinds == kind].sum()), colour) for kind, colour in COLOURS.items() if kind in kinds}
    if timing["utilization"] > 0:
        work["idle"] = (timing["evaluation"] * (1 / timing["utilization"] - 1), canvas.PALE)
    plot = Plot(2.3)
    titles = ("Wall time (the parts overlap)", "Workers' time, summed")
    for axes, title, parts in zip(plot.subplots(1, 2), titles, (clock, work), strict=True):
        seconds, colours = zip(*parts.values(), strict=True)
        axes.bar_label(axes.barh(range(len(parts)), seconds, color=colours), list(map(duration, seconds)), padding=4)
        label_rows(axes, list(parts))
        axes.set(title=title, xticks=[], xlim=(0, 1.2 * max(seconds) or 1))
        axes.spines["bottom"].set_visible(False)
    return plot


def _time_unit(seconds: float) -> tuple[str, float]:
    """The unit that suits a span, and its length in seconds."""
    units = ((3 * 86400, "days", 86400.0), (7200, "h", 3600.0), (180, "min", 60.0))
    return next(((name, size) for least, name, size in units if seconds >= least), ("s", 1.0))

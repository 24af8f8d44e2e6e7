"""Plots of all the outputs together, by group: simulated against observed, and the cost."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from dfo_dist.cli.report import canvas
from dfo_dist.cli.report.canvas import DENSE, Plot, label_rows, literal
from dfo_dist.cli.summary import Breakdown, Output, foremost, largest
from dfo_dist.problem import Array, Indices, Mask

# Shapes too, for print. One style is spare, since a single group is never lumped as "other".
STYLES = list(
    zip((canvas.BLUE, canvas.ORANGE, canvas.GREEN, canvas.RED, canvas.PURPLE, canvas.SKY), "os^Dvp", strict=True)
)
STYLES.append((canvas.INK, "h"))
OTHER = (canvas.GREY, "o")
MOST_BARS = 20
LEGIBLE = 0.25  # of an axis that it shares: a group that spans less shows little of its misfit
WIDE = 100  # positive values further apart than this factor get logarithmic axes
MARGIN = 0.5  # of a group's range: how far beyond it a simulated value is followed


def _styles(parts: Breakdown) -> dict[str, tuple[str, str]]:
    """Of the costliest groups, and then of those that only validate."""
    costs = {each.group: -1.0 for each in parts.others if each.series.targets}
    costs |= {share.name: share.cost for share in parts.shares if not share.prior}
    kept, _ = foremost(sorted(costs, key=lambda name: -costs[name]), len(STYLES) - 1, costs.__getitem__)
    return dict(zip(kept, STYLES, strict=False))


def costs(parts: Breakdown) -> Plot | None:
    if len(parts.shares) < 2:
        return None
    shares, styles = largest(parts.shares, MOST_BARS), _styles(parts)
    plot = Plot(0.4 + 0.25 * len(shares))
    axes = plot.subplots()
    colours = [canvas.PALE if share.prior else styles.get(share.name, OTHER)[0] for share in shares]
    bars = axes.barh(range(len(shares)), [share.cost for share in shares], color=colours)
    axes.bar_label(bars, [", ".join(filter(None, share.cells(parts.total)[2:])) for share in shares], padding=4)
    label_rows(axes, [share.name for share in shares])
    axes.set(xticks=[], xlim=(0, 1.2 * max(share.cost for share in shares) or 1))
    axes.spines["bottom"].set_visible(False)
    if len(shares) < len(parts.shares):
        plot.notes.append("The last bar adds up the groups that cost least. The tables have each of them.")
    return plot


def scatter(parts: Breakdown) -> Plot | None:
    """Every value that has a target, fitted or not; and beside that every weighted residual."""
    if not parts.fitted:
        return None
    outputs, styles = parts.fitted + [each for each in parts.others if each.series.targets], _styles(parts)
    sizes, plot = [each.simulated.size for each in outputs], Plot(5.2)
    groups = {name: i for i, name in enumerate(dict.fromkeys([*styles, *(each.group for each in outputs)]))}
    group = np.repeat([groups[each.group] for each in outputs], sizes)
    fitted = np.repeat([each.series.used for each in outputs], sizes)
    axes, beside = plot.subplots(1, 2)
    x, y = _place(plot, axes, outputs, group)
    residuals = np.concatenate([each.residuals for each in parts.fitted])
    position = 1 + np.argsort(np.argsort(group[fitted], kind="stable"))
    entries = {i: (literal(name), style) for i, (name, style) in enumerate(styles.items())}
    if len(groups) > len(styles):
        entries[len(styles)] = (f"{len(groups) - len(styles):,} other groups", OTHER)
        plot.notes.append(f"The {len(styles)} costliest groups have colours of their own.")
    dense = x.size > DENSE
    for i, (_, (colour, shape)) in reversed(entries.items()):  # the costliest on top
        rows = np.minimum(group, len(styles)) == i
        marks: Any = {"color": colour, "ms": 2 if dense else 5, "mew": 0.4 if dense else 1, "rasterized": dense}
        axes.plot(x[rows & ~fitted], y[rows & ~fitted], shape, mfc="none", **marks)
        axes.plot(x[rows & fitted], y[rows & fitted], shape, alpha=0.8, **marks)
        beside.plot(position[rows[fitted]], residuals[rows[fitted]], shape, alpha=0.8, **marks)
    beside.axhline(0, color=canvas.INK, linewidth=0.8)
    beside.set(title="Weighted residuals", xlabel="fitted values, by group")
    beside.locator_params(axis="x", nbins=5, integer=True)
    key = [
        Line2D([], [], color=colour, marker=shape, ls="", label=label) for label, (colour, shape) in entries.values()
    ]
    if not fitted.all():
        key.append(Line2D([], [], color=canvas.INK, marker="o", mfc="none", ls="", label="hollow: not fitted"))
    plot.legend(handles=key, loc="outside lower center", ncols=min(len(key), 4))
    return plot


def _place(plot: Plot, axes: Axes, outputs: list[Output], group: Indices) -> Array:
    """Set up the axes, and give each value's place on them: in the user's units if every group is legible so."""
    values = np.concatenate([[each.targets, each.simulated] for each in outputs], axis=1)
    log = np.repeat([each.series.log for each in outputs], [each.simulated.size for each in outputs])
    least, most = np.nanmin(values), np.nanmax(values)
    scales = ["log"] * bool(least > 0 and (log.any() or most > WIDE * least)) + ["linear"] * (not log.any())
    scale = next((scale for scale in scales if _legible(values[0], group, scale == "log")), None)
    if scale is None:
        with np.errstate(all="ignore"):
            values = _in_own_range(np.where(log, np.log(values), values), 2 * group + log, log)
        least, most = min(np.nanmin(values), 0), max(np.nanmax(values), 1)
        plot.notes.append(
            "The groups' values are too unlike to share an axis, "
            "so each runs from its least observation, at 0, to its greatest, at 1"
            + ", in logarithms where those are compared" * bool(log.any())
            + "."
            + " A group of one observation is off the line by its relative error." * bool(min(np.bincount(group)) == 1)
            + " Far values are drawn on the edge." * bool(least == -MARGIN or most == 1 + MARGIN)
        )
    unit = "" if scale else ", within the group's range"
    axes.set(xscale=scale or "linear", yscale=scale or "linear", xlabel="observed" + unit, ylabel="simulated" + unit)
    axes.plot([least, most], [least, most], color=canvas.INK, linewidth=0.8, zorder=3, label="1:1")
    axes.set_title(f"All {group.size:,} observations" if group.size > 1 else "The observation")
    return values


def _ranges(observed: Array, group: Indices) -> tuple[Array, Array]:
    """For each value, its group's least observation and the distance from there to the greatest."""
    low, high = np.full(group.max() + 1, np.inf), np.full(group.max() + 1, -np.inf)
    np.minimum.at(low, group, observed)
    np.maximum.at(high, group, observed)
    return low[group], high[group] - low[group]


def _legible(observed: Array, group: Indices, log: bool) -> bool:
    """A group of one observation has no range. It is legible unless, on a linear axis, it is lost at zero."""
    observed = np.log(observed) if log else observed
    (_, span), least = _ranges(observed, group), LEGIBLE * np.ptp(observed)
    lone = np.abs(observed[span == 0])
    return bool((span[span > 0] >= least).all() and (log or not lone.size or np.median(lone) >= least))


def _in_own_range(values: Array, group: Indices, log: Mask) -> Array:
    """Groups without a range are spread along the line, each in units of its observation, or of 1 if that is zero."""
    observed = values[0]
    low, span = _ranges(observed, group)
    lone = span == 0
    found, rank = np.unique(group[lone], return_inverse=True)
    span[lone] = np.where(log | (observed == 0), 1, np.abs(observed))[lone]
    low[lone] -= span[lone] * (rank + 0.5) / max(found.size, 1)
    return np.clip((values - low) / span, -MARGIN, 1 + MARGIN)

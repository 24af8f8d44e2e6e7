"""The study's tables and plots, from its recorded runs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.fd.study import GRADIENTS, RUNS, SLOW, TOLERANCES, WORKERS
from benchmarks.tables import markdown, publish

PAGE = Path(__file__).parents[2] / "docs" / "fd-study.md"
COSTS = {"1 ms": 0.001, "10 ms": 0.01, "1 s": 1.0, "1 min": SLOW}
NAMES = {"none": "no surrogate", "rbf": "RBF", "nn": "network"}
COLOURS = {"none": "k", "rbf": "C0", "nn": "C1"}
FORMS = {"Published": True, "Parallel": False}


def load() -> pd.DataFrame:
    """One row for each run and tolerance. What a run did not reach is NaN."""
    runs = pd.concat(pd.read_json(path, lines=True, precise_float=True) for path in sorted(RUNS.glob("*.jsonl")))
    measures = ["tolerance", "evaluations", "rounds", "times"]
    runs["tolerance"] = [TOLERANCES] * len(runs)
    return runs.explode(measures, ignore_index=True).astype(dict.fromkeys(measures, float))


def by_evaluations(runs: pd.DataFrame, published: bool) -> Iterator[tuple[str, bool, pd.DataFrame]]:
    """Each surrogate with and without Sobolev learning, on one worker, with its `cost` in gradients."""
    serial = (runs.workers == 1) & (runs.seconds == SLOW) & (runs.overlap | (runs.surrogate == "none"))
    runs = runs[runs.published if published else ~runs.published & serial]
    for surrogate in NAMES:
        for sobolev in (True,) if surrogate == "none" else (True, False):
            own = runs[(runs.surrogate == surrogate) & (runs.sobolev == sobolev)]
            yield surrogate, sobolev, own.assign(cost=own.evaluations / (own.n + 1))


def by_time(runs: pd.DataFrame, workers: int, seconds: float) -> Iterator[tuple[bool, str, bool, pd.DataFrame]]:
    """Each form and surrogate, waiting and overlapping, with its `cost`: wall time over that of one gradient."""
    runs = runs[runs.sobolev & (runs.tolerance == min(TOLERANCES)) & (runs.published | (runs.workers == workers))]
    measured = np.where(runs.overlap & (seconds < 1), seconds, SLOW)
    runs, unit = runs[runs.seconds == measured], lambda own: np.ceil((own.n + 1) / workers)
    for published in FORMS.values():
        for surrogate in NAMES:
            for overlap in (False,) if published or surrogate == "none" else (False, True):
                own = runs[(runs.published == published) & (runs.surrogate == surrogate) & (runs.overlap == overlap)]
                rounds, times = own.rounds, own.times
                if not (overlap and seconds < 1):  # the same rounds, with the same time between them
                    rounds = own.evaluations if workers == 1 else own.times // SLOW
                    times = rounds * seconds + own.times % SLOW
                cost = (times / seconds / unit(own)).where(rounds <= GRADIENTS * unit(own))
                yield published, surrogate, overlap, own.assign(cost=cost)


def ratio(own: pd.DataFrame, base: pd.DataFrame) -> str:
    """The geometric mean of `own` cost over the base method's, on the problems that both solve."""
    ratios = (own.cost / own.problem.map(base.set_index("problem").cost)).dropna()
    return f"{np.exp(np.log(ratios).mean()):.2f}"


def solved(own: pd.DataFrame) -> str:
    return f"{own.cost.notna().sum() / own.seed.nunique():.3g}"


def evaluation_table(runs: pd.DataFrame) -> str:
    rows = []
    for form, published in FORMS.items():
        for surrogate, sobolev, own in by_evaluations(runs, published):
            parts = [own[own.tolerance == tolerance] for tolerance in TOLERANCES]
            if surrogate == "none":
                bases = parts
            cells = [f"{ratio(part, base)} ({solved(part)})" for part, base in zip(parts, bases, strict=True)]
            low, median, high = parts[0].gain.quantile([0.25, 0.5, 0.75])
            gain = "" if surrogate == "none" else f"{median:.2f} ({low:.2f} to {high:.2f})"
            rows.append([form, _label(surrogate, sobolev), *cells, gain])
    return markdown(["Form", "Surrogate", *(f"τ = {tolerance:g}" for tolerance in TOLERANCES), "η (quartiles)"], rows)


def time_table(runs: pd.DataFrame) -> str:
    rows: dict[tuple[Any, ...], list[str]] = {}
    for workers in WORKERS:
        for seconds in COSTS.values():
            for published, surrogate, overlap, own in by_time(runs, workers, seconds):
                if surrogate == "none":
                    base = own
                mode = "" if surrogate == "none" else "overlaps" if overlap else "waits"
                labels = workers, "Published" if published else "Parallel", NAMES[surrogate], mode
                rows.setdefault(labels, []).append(f"{ratio(own, base)} ({solved(own)})")
    return markdown(["Workers", "Form", "Surrogate", "Training", *COSTS], [[*k, *v] for k, v in rows.items()])


def draw_evaluations(runs: pd.DataFrame) -> None:
    figure, panels = _figure(len(FORMS), len(TOLERANCES), 9)
    for row, (form, published) in zip(panels, FORMS.items(), strict=True):
        for axes, tolerance in zip(row, TOLERANCES, strict=True):
            for surrogate, sobolev, own in by_evaluations(runs, published):
                style = {"color": COLOURS[surrogate], "ls": "-" if sobolev else "--"}
                _profile(axes, own.cost[own.tolerance == tolerance], label=_label(surrogate, sobolev), **style)
            axes.set(title=f"{form}, τ = {tolerance:g}", xlim=(0, GRADIENTS))
    _save(figure, "evaluations", "Evaluations, in units of n + 1")


def draw_times(runs: pd.DataFrame) -> None:
    figure, panels = _figure(len(WORKERS), len(COSTS), 14)
    for row, workers in zip(panels, WORKERS, strict=True):
        for axes, (name, seconds) in zip(row, COSTS.items(), strict=True):
            for published, surrogate, overlap, own in by_time(runs, workers, seconds):
                waits = not published and not overlap and surrogate != "none"
                label = f"{'published' if published else 'parallel'}, {NAMES[surrogate]}{', no overlap' * waits}"
                line = ":" if published else "--" if waits else "-"
                _profile(axes, own.cost, label=label, color=COLOURS[surrogate], ls=line)
            axes.set(title=f"{name}, P = {workers}", xscale="log", xlim=(1, 2 * GRADIENTS * max(1, 0.1 / seconds)))
    _save(figure, "times", "Wall time with training, in units of ⌈(n+1)/P⌉ evaluations")


def write() -> None:
    runs = load()
    publish("evaluations", evaluation_table(runs), PAGE)
    publish("times", time_table(runs), PAGE)
    draw_evaluations(runs)
    draw_times(runs)


def _label(surrogate: str, sobolev: bool) -> str:
    return NAMES[surrogate] + ("" if surrogate == "none" else ", Sobolev" if sobolev else ", values only")


def _figure(rows: int, columns: int, width: float) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, 6), layout="constrained")
    return figure, figure.subplots(rows, columns, sharey=True)


def _profile(axes: Any, costs: pd.Series, **style: Any) -> None:
    steps = np.sort(costs.dropna())
    axes.step(np.r_[1e-9, steps, 1e9], np.r_[np.arange(len(steps) + 1), len(steps)] / len(costs), where="post", **style)
    axes.set(ylim=(0, 1))
    axes.grid(True, alpha=0.3)


def _save(figure: Any, name: str, unit: str) -> None:
    import matplotlib

    figure.supxlabel(unit)
    figure.supylabel("Share solved")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    (folder := PAGE.with_suffix("")).mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(folder / f"{name}.svg", metadata={"Date": None})

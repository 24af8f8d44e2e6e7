"""Data profiles: the share of problems that each solver has solved after so many rounds."""

from typing import Any

import numpy as np

from benchmarks.peers.records import scores
from benchmarks.scores import Score, Setting
from benchmarks.storage import stored
from benchmarks.tables import PAGE
from benchmarks.tracks import TABLES
from dfo_dist.problem import Array

SOLVERS = ("least_squares", "L-BFGS-B", "BFGS", "SLSQP", "CMA-ES", "DFO-LS", "Py-BOBYQA", "NLopt BOBYQA", "tranquilo")
COLUMNS = 4


def data_profile(score: Score, setting: Setting) -> tuple[Array, Array]:
    """The corners of the staircase. Its unit is ⌈(n+1)/P⌉ rounds, the cost of one value with its gradient."""
    units = score.runs["problem"].map({problem.name: setting.cap(problem.n) / 100 for problem in setting.problems})
    costs, counts = np.unique((score.runs["cost"] / units)[score.runs["solved"]], return_counts=True)
    return np.r_[0, costs, 100], np.cumsum(np.r_[0, counts, 0]) / len(score.runs)


def draw(name: str) -> None:
    """A panel for each of the table's tracks, with the best variant of each peer."""
    import matplotlib
    from matplotlib.figure import Figure

    tracks = [track for track in TABLES[name].tracks if len(track.entries) == 1]
    figure = Figure(figsize=(12, 5.8), layout="constrained")
    lines: dict[str, Any] = {}
    for axes, track in zip(figure.subplots(2, COLUMNS, sharex=True, sharey=True).flat, tracks, strict=True):
        entry = track.entries[0]
        worst_first = sorted(scores(entry.setting), key=lambda score: -score.mean)
        shown = {score.family: score for score in worst_first}
        if (runs := stored(entry)) is not None:
            shown["dfo_dist"] = Score.of("dfo_dist", entry.setting, runs)
        for solver, score in shown.items():
            style = {"color": f"C{SOLVERS.index(solver)}", "lw": 1} if solver in SOLVERS else {"color": "k", "lw": 2}
            (lines[solver],) = axes.step(*data_profile(score, entry.setting), where="post", **style)
        title = f"{', '.join(map(str, track.labels[:-1]))}, P = {entry.setting.workers}"
        axes.set_title(title, fontsize="medium")
        axes.set(xscale="log", xlim=(0.9, 100), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
    figure.supxlabel("Rounds, in units of ⌈(n+1)/P⌉")
    figure.supylabel("Share solved")
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    (folder := PAGE.with_suffix("")).mkdir(exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(folder / f"{name}.svg", metadata={"Date": None})

"""A run's report: one page that works offline, whose plots a notebook can also show one by one."""

import html
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np

from dfo_dist.cli import summary
from dfo_dist.cli.limits import LIMIT_HEADER, limit_rows
from dfo_dist.cli.report import group_plots, output_plots, parameter_plots, run_plots
from dfo_dist.cli.report.canvas import STYLE, Plot
from dfo_dist.cli.report.history import History, Restart
from dfo_dist.methods.result import Result
from dfo_dist.runtime.api import load
from dfo_dist.runtime.record.accounts import duration

MOST_ROWS = 100  # of restarts, minima or failures
OPEN_ROWS = 100  # of a table that lists everything; the rest are folded away, which spares the browser their layout
MOST_PAIRS = 10  # of correlated parameters
MOST_VALUES = 20  # of one point
MOST_ERROR = 8000  # characters


@dataclass(frozen=True)
class Failure:
    """The first of `count` failures whose messages differ only in their numbers."""

    row: int
    count: int
    outcome: str
    headline: str
    text: str
    point: str
    folder: Path | None


class Report:
    """`save` writes the page, and a notebook shows it. `figures` has the plots as Matplotlib figures, by name."""

    def __init__(self, result: Result) -> None:
        self.result, self._history = result, History(result)
        self._variables, self._parts = summary.parameters(result), summary.Breakdown(result)
        self._correlations = parameter_plots.Correlations(result, self._variables)

    @cached_property
    def figures(self) -> dict[str, Plot]:
        result, history, parts = self.result, self._history, self._parts
        with matplotlib.rc_context(STYLE):
            drawn = {
                "convergence": run_plots.convergence(result, history),
                "timeline": run_plots.timeline(result, history),
                "time": run_plots.time(result, history),
                "parameters": parameter_plots.parameters(self._variables, history),
                "fit": output_plots.fit(result, parts),
                "scatter": group_plots.scatter(parts),
                "costs": group_plots.costs(parts),
                "correlations": self._correlations.plot(),
                "prior": parameter_plots.prior(self._variables),
                "forecasts": output_plots.forecasts(parts),
            }
        return {name: plot for name, plot in drawn.items() if plot is not None}

    def html(self) -> str:
        result, restarts, failures = self.result, self._history.restarts(), self._kinds_of_failure()
        pages = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True, trim_blocks=True)
        return pages.get_template("page.html").render(
            title=Path(result.get("run_dir") or "Optimization").name,
            result=result,
            facts=summary.facts(result),
            figures={name: plot.svg() for name, plot in self.figures.items()},
            notes={name: plot.notes for name, plot in self.figures.items()},
            tables=self._tables(),
            open_rows=OPEN_ROWS,
            others="Forecasts" if self._parts.is_fit else "Other outputs",
            restarts=[self._restart_cells(restart) for restart in restarts[:MOST_ROWS]],
            restart_count=len(restarts),
            minima=[[f"{value:.8g}", self._point(x)] for x, value in result.minima[:MOST_ROWS]],
            failures=[self._failure(rows[0], len(rows)) for rows in failures[:MOST_ROWS]],
            failure_kinds=len(failures),
            failure_count=int(self._history.failed.sum()),
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        Path(path).write_text(self.html(), "utf-8", errors="replace")
        return Path(path)

    def _repr_html_(self) -> str:
        return f'<iframe sandbox style="width:100%;height:80vh;border:0" srcdoc="{html.escape(self.html())}"></iframe>'

    def _tables(self) -> dict[str, tuple[tuple[str, ...], list[list[str]]]]:
        """Those that have rows. Where some will be folded away, the ones that matter most come first."""
        parts, limits = self._parts, sorted(limit_rows(self.result), key=lambda each: -each.urgency)
        fitted, others = (
            sorted(outputs, key=importance, reverse=True) if len(outputs) > OPEN_ROWS else outputs
            for outputs, importance in ((parts.fitted, summary.by_cost), (parts.others, summary.forecasts_first))
        )
        tables = {
            "parameters": (summary.VARIABLE_HEADER, [variable.cells() for variable in self._variables]),
            "limits": (LIMIT_HEADER, [each.cells for each in limits]),
            "pairs": (("parameter", "with", "correlation"), self._correlations.strongest(MOST_PAIRS)),
            "fit": (summary.FIT_HEADER, [each.fit_cells() for each in fitted]),
            "costs": (summary.SHARE_HEADER, [share.cells(parts.total) for share in parts.shares if parts.grouped]),
            "others": (parts.forecast_header, [each.forecast_cells(parts.is_fit) for each in others]),
        }
        return {name: table for name, table in tables.items() if table[1]}

    def _restart_cells(self, restart: Restart) -> list[str]:
        moment = self._history.finished[restart.row]
        values = (f"{value:.8g}" if np.isfinite(value) else "" for value in (restart.before, restart.best))
        return [f"{restart.row + 1:,}", duration(moment) if moment >= 0 else "", str(restart.samples), *values]

    def _point(self, x: Any) -> str:
        pairs = [f"{v.name} = {value:.8g}" for v, value in zip(self._variables[:MOST_VALUES], x, strict=False)]
        return ", ".join(pairs) + (", ..." if len(x) > MOST_VALUES else "")

    def _kinds_of_failure(self) -> list[list[int]]:
        """The rows of each kind, the commonest first."""
        history, kinds = self._history, dict[tuple[str, str], list[int]]()
        for row in np.flatnonzero(history.failed):
            kinds.setdefault((history.outcome[row], _without_numbers(history.error[row])), []).append(int(row))
        return sorted(kinds.values(), key=len, reverse=True)

    def _failure(self, row: int, count: int) -> Failure:
        history, run_dir = self._history, self.result.get("run_dir")
        text = history.error[row].strip() or "The objective gave no finite value."
        headline = summary.headline(text)
        if len(text) > MOST_ERROR:
            text = f"{text[: MOST_ERROR // 2]}\n...\n{text[-MOST_ERROR // 2 :]}"
        folder = Path(run_dir, "failures", str(row)) if run_dir else None
        kept = folder if folder and folder.is_dir() else None
        return Failure(row, count, history.outcome[row], headline, text, self._point(history.x[row]), kept)


def report(run: Result | str | os.PathLike[str]) -> Report:
    """The report of a result, or of the run recorded in a folder."""
    return Report(run if isinstance(run, Result) else load(run))


def _without_numbers(text: str) -> str:
    return re.sub(r"-?\d[\w.+-]*", "0", text[:150] + text[-150:])

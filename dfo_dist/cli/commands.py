"""What the four commands do."""

import json
import os
import re
import shutil
import sys
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dfo_dist.cli import Exit, pest, summary
from dfo_dist.cli.limits import allowed
from dfo_dist.cli.problem import Problem, recorded_in
from dfo_dist.cli.source import Source
from dfo_dist.methods.result import Result
from dfo_dist.methods.status import Status
from dfo_dist.problem import Array
from dfo_dist.runtime.api import load, simulation_options
from dfo_dist.runtime.options import Options
from dfo_dist.runtime.programs import EvaluationFailed, named_cpus, surroundings, workspace
from dfo_dist.runtime.programs.watchdog import own_guard
from dfo_dist.runtime.record.accounts import duration
from dfo_dist.simulators import Parameter, Simulation
from dfo_dist.simulators.external import External
from dfo_dist.simulators.pest import PestCase
from dfo_dist.simulators.workspace import KEPT_SIGN

WIDE = 200  # columns, when the output is no terminal
_EXITS = {Status.OBJECTIVE_FAILED: Exit.FAILED, Status.UNBOUNDED: Exit.FAILED, Status.INTERRUPTED: Exit.INTERRUPTED}


def check(path: Path, keep: Path | None) -> Exit:
    if keep is not None and keep.exists():
        raise ValueError(f"{keep} already exists; --keep needs a new folder")
    problem = Problem.read(path)
    simulation = problem.simulation
    _say(f"{path} {'has been read' if isinstance(simulation, PestCase) else 'is valid'}.")
    _table(*(pest.parameter_table(simulation) if isinstance(simulation, PestCase) else _parameter_table(simulation)))
    began = time.perf_counter()
    try:
        cpus = named_cpus(Options(resources=problem.options.get("resources")).resources)
        with surroundings(own_guard(), cpus, whole_process=False):
            values, matches, took = _evaluate_start(problem, keep)
    except Exception as error:
        reason = str(error) if isinstance(error, EvaluationFailed) else traceback.format_exc().rstrip()
        _say(f"The start failed after {duration(time.perf_counter() - began)}: {reason}", err=True)
        if isinstance(simulation, External):
            _say(f"\nIts files are in {keep}." if keep else "\nTo look at its files, add --keep FOLDER.", err=True)
        return Exit.FAILED
    if isinstance(simulation, PestCase):
        _table(*pest.misfit_table(simulation, values))
        for remark in pest.remarks(simulation, values, duration(took)):
            _say(remark)
        return Exit.SUCCESS
    _table(
        ("output", "value", "target", ""),
        [_output_cells(simulation, name, value, matches.get(name, 1)) for name, value in values.items()],
    )
    if (linear := simulation.space.linear) is not None:
        rows = zip(linear.names, linear.matrix @ simulation.x0, linear.lower, linear.upper, strict=True)
        _table(("constraint", "value", "allowed"), [[name, f"{x:.8g}", allowed(*sides)] for name, x, *sides in rows])
    if simulation.least_squares:
        _, goal = simulation_options(simulation, problem.options).pose(simulation.space, simulation.goal)
        raw = np.concatenate(list(values.values()))
        goal = goal.plain.sized(tuple(map(np.size, values.values())))
        cost, prior = goal.report(goal.value(simulation.x0, raw)), " and a prior" * (goal.prior is not None)
        _say(f"Least squares with {goal.terms(raw).size} residuals{prior}; the cost at the start is {cost:.8g}.")
    if isinstance(simulation, External):
        _say(f"Supporting files for each evaluation: {simulation.inputs}.")
    _say(f"The evaluation took {duration(took)}.")
    return Exit.SUCCESS


def run(path: Path, overrides: Mapping[str, Any], as_json: bool) -> Exit:
    if "run_dir" in overrides:
        overrides = {**overrides, "run_dir": overrides["run_dir"].absolute()}
    with _stdout_to_stderr():
        problem = Problem.read(path, overrides)
        try:
            with chdir(problem.folder):
                result = problem.simulation.optimize(**{"progress": True} | problem.options)
        except ValueError as error:
            if str(run_dir := problem.options["run_dir"]) not in str(error):
                raise
            raise ValueError(f"{error}\nTo start afresh, add --run-dir FOLDER, or move {run_dir} away.") from None
    failed = result.status is Status.OBJECTIVE_FAILED  # then the driver has already shown the simulator's stderr
    _show(result, result.status.message if failed else result.message, as_json)
    return Exit.SUCCESS if result.success else _EXITS.get(result.status, Exit.STOPPED)


def status(path: Path, as_json: bool) -> None:
    result = load(_run_dir(path))
    _show(result, "Running." if result.status == Status.RUNNING else result.message, as_json)


def report(path: Path, output: Path | None) -> None:
    from dfo_dist.cli.report import Report

    run_dir = _run_dir(path)
    if output is not None and output.suffix.lower() not in (".html", ".htm") and output.is_file():
        raise ValueError(f"{output} exists and is no HTML file, so it is left as it is")
    _say(str(Report(load(run_dir)).save(output or run_dir / "report.html")))


def _run_dir(path: Path) -> Path:
    """From a problem file, a run's folder, or a folder of runs, of which the latest is meant."""
    if path.is_dir():
        runs = [*path.glob("history.arrow")] or [*path.glob("*/history.arrow"), *path.glob("dfo-runs/*/history.arrow")]
        return max(runs, key=os.path.getmtime).parent if runs else path
    run_dir = recorded_in(Source.read(path))
    if run_dir is False or not run_dir.exists():
        raise ValueError(f"{path} has no recorded run" + (f" in {run_dir}" if run_dir else ": it sets run_dir = false"))
    return run_dir


def _evaluate_start(problem: Problem, keep: Path | None) -> tuple[dict[str, Array], dict[str, int], float]:
    """The outputs, the number of matches of each pattern, and the seconds taken."""
    simulation, began = problem.simulation, time.perf_counter()
    if not isinstance(simulation, External):
        with chdir(problem.folder):
            return simulation.evaluate(simulation.x0), {}, time.perf_counter() - began
    with workspace() as directory:
        try:
            values = simulation.evaluate_in(directory, simulation.x0, problem.options.get("timeout"))
            took = time.perf_counter() - began
            return values, simulation.match_counts(directory), took
        finally:
            if keep is not None:
                (directory / KEPT_SIGN).touch()
                shutil.copytree(directory, keep, symlinks=True)


def _parameter_table(simulation: Simulation) -> pest.Rows:
    starts = dict(zip(simulation.names, (f"{x:.15g}" for x in simulation.x0), strict=True))
    return (
        ("parameter", "start", "lower", "upper", ""),
        [_parameter_cells(name, starts.get(name), parameter) for name, parameter in simulation.declared.items()],
    )


def _parameter_cells(name: str, start: str | None, parameter: Parameter) -> list[str]:
    if parameter.value is not None:
        return [name, str(parameter.value), "", "", "constant"]
    prior, tied = parameter.prior, parameter.tied
    mean = prior and (parameter.start if prior.mean is None else prior.mean)
    notes = (
        "log" * parameter.log,
        "integer" * parameter.integer,
        f"one of {len(parameter.values)} values" if parameter.values else "",
        f"prior {mean:g}, with sigma {prior.sigma:g}" + " in the natural logarithm" * parameter.log if prior else "",
        f"tied to {tied.to}" if tied else "",
    )
    return [name, start or "", f"{parameter.lower:g}", f"{parameter.upper:g}", "; ".join(filter(None, notes))]


def _output_cells(simulation: Simulation, name: str, values: Array, matches: int) -> list[str]:
    reader, named = simulation.readers.get(name), simulation.goal.outputs
    if reader is None or named is None:  # a function's own residuals
        return [name, _brief(values), "0", ""]
    series = next(each for each in named.series if each.name == name)
    roles = (
        ("forecast", "")
        if simulation.least_squares
        else ("shown only", "maximised" if reader.output.maximize else "minimised")
    )
    notes = (
        str(reader.observations or ""),
        roles[series.used] * (series.used or not series.limited),
        f"its {'least' if reader.output.maximize else 'largest'} of {values.size} values counts" * series.peak,
        "" if reader.limits is None else _limit_note(values, reader.limits),
        "compared as logarithms" * series.log,
        f"group {series.group}" * (series.group != name),
        f"the last of {matches} matches" if matches > values.size else "",
    )
    return [
        name,
        _brief(values),
        "" if reader.targets is None else _brief(reader.targets),
        "; ".join(filter(None, notes)),
    ]


def _limit_note(values: Array, limits: Array) -> str:
    stated = allowed(*limits[:, 0]) if limits.shape[1] == 1 else "limited"
    broken = int(((values < limits[0]) | (values > limits[1])).sum())
    if values.size == 1:
        return stated + ", which the start breaks" * broken
    return f"{values.size:,} values {stated}" + f", of which the start breaks {broken:,}" * bool(broken)


def _brief(values: Array) -> str:
    if values.size == 1:
        return f"{values[0]:.15g}"
    return ", ".join(f"{value:.6g}" for value in values[:2]) + (", ..." if values.size > 2 else "")


def _show(result: Result, message: str, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(summary.as_json(result), indent=2, allow_nan=False))
        return
    _say(message)
    _table(summary.VARIABLE_HEADER, [variable.cells() for variable in summary.variables(result)])
    for header, rows in summary.output_tables(result):
        _table(header, rows)
    for label, text in summary.facts(result).items():
        _say(f"{label:>12}: {text}")


def _say(text: str, err: bool = False) -> None:
    click.echo(_printable(text), err=err)


def _printable(text: str) -> str:
    """A simulator's output must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "�", text)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Columns with nothing in them are left out."""
    used = [i for i in range(len(header)) if any(row[i] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD)
    for i in used:
        table.add_column(header[i], justify="right" if i and header[i] else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_printable(row[i])) for i in used))
    Console(width=None if sys.stdout.isatty() else WIDE).print(table)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Stdout is for the result. The descriptor is moved too, for compiled code and for Ray's own processes."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)

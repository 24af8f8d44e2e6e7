"""The `dfo-dist` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any

import click

PROBLEM = click.argument("problem", type=click.Path(exists=True, dir_okay=False, path_type=Path))
RUN = click.argument("run", default=".", type=click.Path(exists=True, path_type=Path))
JSON = click.option("--json", "as_json", is_flag=True, help="Print the result alone on stdout, as JSON.")


class Exit(IntEnum):
    SUCCESS = 0
    FAILED = 1
    REFUSED = 2
    STOPPED = 3
    INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="dfo-dist")
def main() -> None:
    """Optimize a simulator's parameters, running many simulations at once.

    Describe the simulator in a problem file, try it with `check`, then `run` it:

    \b
      [simulation]
      command = ["ngspice", "-b", "filter.cir"]
      templates = { "filter.cir.in" = "filter.cir" }   # {{r1}} is replaced
      [parameters]
      r1 = { start = 1e3, lower = 100, upper = 1e5, log = true }
      [outputs]
      gain = { pattern = 'gain\\s*=\\s*(\\S+)', target = 2.0 }
      [run]
      workers = 8

    A PEST control file, NAME.pst, is a problem file as it stands.
    """


@main.command()
@PROBLEM
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the evaluation's files in this new folder.")
def check(problem: Path, keep: Path | None) -> None:
    """Validate a problem file and run the start once.

    Shows each parsed output and how long the evaluation took.
    """
    with _reporting_errors():
        from dfo_dist.cli import commands

        sys.exit(commands.check(problem, keep))


@main.command()
@PROBLEM
@JSON
@click.option("--workers", type=click.IntRange(min=1), help="Most evaluations at once.")
@click.option("--max-evals", type=click.IntRange(min=1), help="Stop after this many evaluations in all.")
@click.option("--max-time", type=click.FloatRange(min=0, min_open=True), help="Stop after this many seconds in all.")
@click.option(
    "--timeout", type=click.FloatRange(min=0, min_open=True), help="Give up an evaluation after these seconds."
)
@click.option("--cpus", type=click.IntRange(min=1), help="CPUs for each evaluation, in place of any `resources`.")
@click.option("--warm-start", type=click.Path(exists=True, resolve_path=True), help="An earlier run to start from.")
@click.option("--run-dir", type=click.Path(path_type=Path), help="[default: dfo-runs/NAME beside NAME.toml]")
@click.option("--address", help="The Ray cluster to join.")
@click.option("--executor", type=click.Choice(["ray", "inline"]), help="inline runs one at a time, without Ray.")
@click.option("--progress/--no-progress", default=None, help="Show progress on stderr.  [default: on]")
def run(problem: Path, as_json: bool, cpus: int | None, **overrides: Any) -> None:
    """Optimize, or resume an earlier run of the same file.

    Options override the file's [run] table.

    \b
    Exit status:
      0  converged             3    stopped at a limit
      1  failed                130  interrupted
      2  the input is refused
    """
    with _reporting_errors():
        from dfo_dist.cli import commands

        overrides["resources"] = cpus and {"cpus": cpus}
        sys.exit(commands.run(problem, {key: value for key, value in overrides.items() if value is not None}, as_json))


@main.command()
@RUN
@JSON
def status(run: Path, as_json: bool) -> None:
    """Show a live or finished run.

    RUN is its folder or its problem file; by default, the latest run in dfo-runs.
    """
    with _reporting_errors():
        from dfo_dist.cli import commands

        commands.status(run, as_json)


@main.command()
@RUN
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="[default: RUN/report.html]")
def report(run: Path, output: Path | None) -> None:
    """Write a run's report as one offline HTML file.

    RUN is its folder or its problem file; by default, the latest run in dfo-runs.
    """
    with _reporting_errors():
        from dfo_dist.cli import commands

        commands.report(run, output)


@contextmanager
def _reporting_errors() -> Iterator[None]:
    """The library raises these with messages meant for users."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    except BrokenPipeError:
        raise
    except (ValueError, TypeError, RuntimeError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(Exit.REFUSED if isinstance(error, ValueError | FileNotFoundError) else Exit.FAILED)

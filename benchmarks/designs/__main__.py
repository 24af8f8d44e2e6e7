"""The commands of the design suite. docs/benchmarks.md describes them."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from functools import partial
from itertools import product

import pandas as pd

from benchmarks import tables
from benchmarks.designs import optima, ours, report, solver_time
from benchmarks.designs.peers import recording, records
from benchmarks.designs.problems import PAIRS
from benchmarks.designs.tracks import SETTINGS
from benchmarks.ours import prepare
from benchmarks.peers import store
from benchmarks.scores import Measure


def run(arguments: argparse.Namespace) -> None:
    """Run dfo_dist on the simulated clock beside the recorded peers, and update the page."""
    started, keeps = time.monotonic(), not (arguments.dry or arguments.problems)
    with ProcessPoolExecutor(arguments.processes, initializer=prepare) as pool:
        for name in _matching(arguments.tracks):
            setting = SETTINGS[name]
            problems = [problem for problem in setting.sizes if problem in (arguments.problems or setting.sizes)]
            if not problems:
                continue
            jobs = zip(*product(problems, range(arguments.seeds)), strict=True)
            runs = pd.DataFrame(list(pool.map(partial(ours.run, setting), *jobs)))
            comparison = report.compare(name, runs)
            false = f"; successes infeasible / not good: {report.faults(runs)}" * (setting.measure is Measure.STOP)
            summary = "" if arguments.problems else comparison
            print(f"[{time.monotonic() - started:4.0f} s] {name}: {summary}{false}", flush=True)
            if arguments.by_problem or arguments.problems:
                table = comparison.by_problem()
                print(table[table.index.isin(problems)].to_string(float_format="{:.3g}".format), flush=True)
            if keeps:
                report.store(setting, runs)
    if keeps:
        report.publish()


def tracks(arguments: argparse.Namespace) -> None:
    """List the tracks, each with its best peer and any stored result."""
    for name in _matching(arguments.tracks):
        runs, rival = report.stored(SETTINGS[name]), records.best(SETTINGS[name])
        unmeasured = f"not measured, against {rival.mean:.1f} ({rival.solved:g}) of {rival.solver}"
        print(f"{name}: {unmeasured if runs is None else report.compare(name, runs)}")


def page(_: argparse.Namespace) -> None:
    """Write the tables of docs/benchmarks.md from the stored results."""
    report.publish()


def solver(arguments: argparse.Namespace) -> None:
    """Measure the solver's own time a round, with 30 variables and 5,000 limits."""
    prepare()
    print(table := tables.markdown(solver_time.HEADER, [solver_time.measure()]))
    if not arguments.dry:
        tables.publish("designs solver", table)


def peers(arguments: argparse.Namespace) -> None:
    """Record whatever is missing of the peers' results."""
    prepare()
    if arguments.again:
        store.path(records.GROUP).unlink(missing_ok=True)
    recording.record()


def problems(arguments: argparse.Namespace) -> None:
    """Find the optima again. The peers must then be recorded again."""
    for name in arguments.names or [name for pairs in PAIRS.values() for pair in pairs for name in pair]:
        print(optima.find(name), flush=True)


def _matching(patterns: list[str]) -> list[str]:
    """A pattern is a track's name or its first parts, with wildcards."""
    found = {pattern: [n for n in SETTINGS if fnmatchcase(f"{n}/", f"{pattern}/*")] for pattern in patterns or ["*"]}
    if unknown := [pattern for pattern, names in found.items() if not names]:
        raise SystemExit(f"no track matches {unknown[0]!r}; `python -m benchmarks.designs tracks` lists them")
    return list(dict.fromkeys(name for names in found.values() for name in names))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.designs", description=__doc__)
    commands, parsers = parser.add_subparsers(required=True), {}
    for command in run, tracks, page, solver, peers, problems:
        parsers[command] = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        parsers[command].set_defaults(command=command)
    for command in run, tracks:
        parsers[command].add_argument("tracks", nargs="*", help="such as tuning, tuning/stop or '*/reach/32'")
    for command in run, solver:
        parsers[command].add_argument("--dry", action="store_true", help="store nothing")
    parsers[run].add_argument("--seeds", type=int, default=1, help="runs of each problem (default 1)")
    parsers[run].add_argument("--processes", type=int, default=1)
    parsers[run].add_argument("--by-problem", action="store_true", help="print each problem's cost too")
    parsers[run].add_argument("--problems", nargs="+", metavar="NAME", help="run only these, and store nothing")
    parsers[peers].add_argument("--again", action="store_true", help="discard the record first")
    parsers[problems].add_argument("names", nargs="*")
    arguments = parser.parse_args()
    arguments.command(arguments)


if __name__ == "__main__":
    main()

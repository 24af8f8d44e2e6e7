"""The commands of the design suite. benchmarks/README.md describes them."""

import argparse
import time
from functools import partial
from itertools import product

import pandas as pd

from benchmarks import storage, tables
from benchmarks.designs import optima, ours, report, solver_time
from benchmarks.designs.peers import recording, records
from benchmarks.designs.problems import PAIRS
from benchmarks.designs.tracks import PUBLISHED, SETTINGS
from benchmarks.peers import store
from benchmarks.pool import pool, prepare
from benchmarks.scores import Measure
from benchmarks.tracks import Entry, matching


def run(arguments: argparse.Namespace) -> None:
    """Run dfo_dist on the simulated clock beside the peers. The published tracks are the default, and are stored."""
    started, keeps = time.monotonic(), not (arguments.dry or arguments.problems)
    with pool(arguments.processes) as executor:
        for name in matching(arguments.tracks or PUBLISHED, SETTINGS):
            setting = SETTINGS[name]
            problems = [problem for problem in setting.sizes if problem in (arguments.problems or setting.sizes)]
            if not problems:
                continue
            jobs = zip(*product(problems, range(arguments.seeds)), strict=True)
            runs = pd.DataFrame(list(executor.map(partial(ours.run, setting), *jobs)))
            comparison = report.compare(name, runs)
            false = f"; successes infeasible / not good: {report.faults(runs)}" * (setting.measure is Measure.STOP)
            summary = "" if arguments.problems else comparison
            print(f"[{time.monotonic() - started:4.0f} s] {name}: {summary}{false}", flush=True)
            if arguments.by_problem or arguments.problems:
                table = comparison.by_problem()
                print(table[table.index.isin(problems)].to_string(float_format="{:.3g}".format), flush=True)
            if keeps and name in PUBLISHED:
                storage.store(Entry(setting), runs)
                report.publish()


def tracks(arguments: argparse.Namespace) -> None:
    """List the tracks, each with its best peer and any stored result."""
    for name in matching(arguments.tracks or ["*"], SETTINGS):
        rival = records.best(SETTINGS[name])
        unstored = f"not stored, against {tables.figure(rival)} of {rival.solver}"
        print(f"{name}: {report.stored_comparison(name) or unstored}")


def page(_: argparse.Namespace) -> None:
    """Write the tables of docs/benchmarks.md from the stored results."""
    report.publish()


def solver(arguments: argparse.Namespace) -> None:
    """Measure the solver's own time a round, with 30 variables and 5,000 limits."""
    prepare()
    print(table := tables.markdown(solver_time.HEADER, [solver_time.measure()]))
    if not arguments.dry:
        tables.publish("designs solver", f"{table}\n\nMeasured on {tables.machine()}.", tables.GUIDE)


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

"""The benchmark's commands. benchmarks/README.md describes them."""

import argparse
import ast
import dataclasses
import time
from typing import Any

import pandas as pd

from benchmarks import busy as busy_workers
from benchmarks import ours, side_by_side, solver_time, storage, tables
from benchmarks.page import write
from benchmarks.peers import records, stop_records, store
from benchmarks.problems.selection import find_least, select
from benchmarks.problems.simulations import MODELS
from benchmarks.problems.simulations.tools import Missing
from benchmarks.tracks import PUBLISHED, TRACKS, Entry, Track, matching
from dfo_dist.methods.finite_difference import FiniteDifferenceSettings
from dfo_dist.methods.trust_region import TrustRegionSettings

GROUPS = [*records.GROUPS, stop_records.GROUP]


def run(arguments: argparse.Namespace) -> None:
    """Run dfo_dist on the simulated clock beside the peers. The published tracks are the default, and are stored."""
    options = _options(dict(arguments.option), dict(arguments.setting))
    names = matching(arguments.tracks or PUBLISHED, TRACKS)
    keeps = not (options or arguments.dry)
    kept = {entry for name in names if keeps and name in PUBLISHED for entry in TRACKS[name][1].needs}
    waiting = {name: _with_options(TRACKS[name][1], options) for name in names}
    entries = dict.fromkeys(entry for track in waiting.values() for entry in track.needs)
    done: dict[Entry, pd.DataFrame] = {}
    if arguments.missing:
        done = {entry: runs for entry in entries if (runs := storage.stored(entry)) is not None}
    started = time.monotonic()
    try:
        for entry, runs in ours.run([e for e in entries if e not in done], arguments.seeds, arguments.processes):
            done[entry] = runs
            if entry in kept:
                storage.store(entry, runs)
            for name, track in list(waiting.items()):
                if comparison := tables.Comparison.of(TRACKS[name][0], track, done.get):
                    del waiting[name]
                    print(f"[{time.monotonic() - started:4.0f} s] {name}: {comparison}", flush=True)
                    if arguments.by_problem:
                        print(comparison.by_problem().to_string(float_format="{:.3g}".format), flush=True)
    finally:
        if kept:
            write()


def page(_: argparse.Namespace) -> None:
    """Write the documentation's tables and plots from the stored results."""
    write()


def tracks(arguments: argparse.Namespace) -> None:
    """List the tracks, with the stored results where there are some."""
    for name in matching(arguments.tracks or ["*"], TRACKS):
        comparison = tables.Comparison.of(*TRACKS[name], storage.stored)
        print(f"{name}: {comparison or 'not stored'}")
        if comparison and arguments.by_problem:
            print(comparison.by_problem().to_string(float_format="{:.3g}".format))


def peers(arguments: argparse.Namespace) -> None:
    """Record whatever is missing of the peers' results."""
    for name in arguments.groups or GROUPS:
        if name == stop_records.GROUP:
            stop_records.record(arguments.simulations or MODELS, arguments.again)
            continue
        if arguments.again:
            store.path(name).unlink(missing_ok=True)
        records.record(name, arguments.runs)


def solver(arguments: argparse.Namespace) -> None:
    """Measure the method's own time per round, and its memory."""
    table = tables.markdown(solver_time.HEADER, solver_time.rows(arguments.cases, arguments.device))
    _publish_timed("solver", table, arguments.cases or arguments.device != "cpu")


def real(arguments: argparse.Namespace) -> None:
    """Time dfo_dist on real Ray, and on request the peers, with an objective that sleeps."""
    side_by_side.measure(arguments.solvers)
    print(table := side_by_side.table())
    tables.publish("real", table)


def busy(arguments: argparse.Namespace) -> None:
    """Measure on real Ray how busy the workers are at n = 100, with no thread variables set."""
    busy_workers.without_thread_variables()
    rows = busy_workers.rows(arguments.workers, arguments.seconds)
    _publish_timed("busy", tables.markdown(busy_workers.HEADER, rows), arguments.dry)


def problems(arguments: argparse.Namespace) -> None:
    """Choose the CUTEst problems and find f* again. The peers must then be recorded again."""
    if arguments.simulations is None:
        select()
    else:
        for name in arguments.simulations or MODELS:
            find_least(name)


def _publish_timed(name: str, table: str, partial: object = False) -> None:
    print(table)
    if not partial:
        tables.publish(name, f"{table}\n\nMeasured on {tables.machine()}.")


def _options(options: dict[str, Any], settings: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    kind = FiniteDifferenceSettings if options.get("method") == "fd" else TrustRegionSettings
    return tuple((options | ({"settings": kind(**settings)} if settings else {})).items())


def _with_options(track: Track, options: tuple[tuple[str, Any], ...]) -> Track:
    def change(entry: Entry) -> Entry:
        return dataclasses.replace(entry, options=entry.options + options)

    rival = change(track.rival) if isinstance(track.rival, Entry) else track.rival
    return dataclasses.replace(track, entries=tuple(map(change, track.entries)), rival=rival)


def _assignment(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands, add = parser.add_subparsers(required=True), {}
    for command in run, tracks, page, peers, solver, real, busy, problems:
        sub = commands.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        sub.set_defaults(command=command)
        add[command] = sub.add_argument
    for command in run, tracks:
        add[command]("tracks", nargs="*", help="names, their leading parts, or patterns such as 'more-wild/*/32'")
        add[command]("--by-problem", action="store_true", help="print each problem's cost, the worst lead first")
    add[run]("--seeds", type=int, default=1, help="runs on each problem (default 1)")
    add[run]("--processes", type=int, default=2, help="(default 2)")
    add[run]("--missing", action="store_true", help="run only what has no stored result")
    add[run]("--dry", action="store_true", help="print the results and store nothing")
    assignments: dict[str, Any] = {"type": _assignment, "action": "append", "default": [], "metavar": "NAME=VALUE"}
    add[run]("--option", help="a keyword of minimize, such as surrogate=linear; implies --dry", **assignments)
    add[run]("--setting", help="a field of the method's settings; implies --dry", **assignments)
    add[peers]("--groups", nargs="+", choices=GROUPS, help="(default all)")
    add[peers]("--simulations", nargs="+", choices=MODELS, metavar="NAME", help="of the stop group (default all)")
    add[peers]("--runs", type=int, default=10, help="of each leading peer, where chance matters (default 10)")
    add[peers]("--again", action="store_true", help="discard the record first")
    add[solver]("--cases", nargs="+", choices=solver_time.LOADS, help="only these, leaving the page as it is")
    add[solver]("--device", default="cpu", help="such as cuda; any but cpu leaves the page as it is")
    add[real]("--solvers", nargs="+", choices=side_by_side.SOLVERS, help="(default ours, and peers not yet timed)")
    add[busy]("--workers", type=int, default=16, help="(default 16)")
    add[busy]("--seconds", type=float, default=25, help="of each of the four cases (default 25)")
    add[busy]("--dry", action="store_true", help="leave the page as it is")
    add[problems]("--simulations", nargs="*", metavar="NAME", help="find their least χ² instead (default all)")
    return parser


if __name__ == "__main__":
    parsed = _parser().parse_args()
    try:
        parsed.command(parsed)
    except Missing as missing:
        raise SystemExit(str(missing)) from None

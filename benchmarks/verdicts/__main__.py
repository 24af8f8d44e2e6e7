"""Run the verdict suite, and count the untrue things that the runs say."""

import argparse
from fnmatch import fnmatchcase
from functools import partial
from itertools import product

import pandas as pd

from benchmarks import tables
from benchmarks.pool import pool
from benchmarks.verdicts.judging import judge
from benchmarks.verdicts.kinds import KINDS

FAULTS = {
    "false_success": "False success",
    "false_failure": "False failure",
    "unsolved": "Unsolved",
    "late": "Late",
    "wrong_errors": "Wrong errors",
    "wrong_noise": "Wrong noise",
}
CONFIRMING, SEEDS = 1000, 28  # the published runs have seeds from here on, which are not used for tuning


def summary(runs: pd.DataFrame, by_kind: bool = True) -> str:
    """A row for each kind, over both forms, and one for all."""
    kinds = runs.groupby(runs["kind"].str.split("/").str[0], sort=False) if by_kind else []
    groups = [*kinds, ("**all**", runs)]
    rows = [
        [kind, len(part), *(f"{part[column].median():g}" for column in ("reach", "stop")), *part[list(FAULTS)].sum()]
        for kind, part in groups
    ]
    return tables.markdown(["Kind", "Runs", "Median reach", "Median stop", *FAULTS.values()], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["*"], help="patterns such as 'kink/*' or '*/scalar'")
    parser.add_argument("--first", type=int, default=CONFIRMING, help="seed; tune on those below 1000")
    parser.add_argument("--seeds", type=int, default=SEEDS, help=f"runs of each kind and form (default {SEEDS})")
    parser.add_argument("--method", default="trust-region")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--publish", action="store_true", help="write the table into the documentation")
    arguments = parser.parse_args()
    kinds = [kind for kind in KINDS if any(fnmatchcase(kind, pattern) for pattern in arguments.kinds)]
    jobs = zip(*product(kinds, range(arguments.first, arguments.first + arguments.seeds)), strict=True)
    with pool(arguments.processes) as executor:
        runs = pd.DataFrame(list(executor.map(partial(judge, method=arguments.method), *jobs)))
    faults = runs[list(FAULTS)].apply(lambda run: " ".join(run.index[run.astype(bool)]), axis=1)
    print(runs.drop(columns=list(FAULTS)).assign(faults=faults)[faults != ""].to_string(float_format="{:.3g}".format))
    print(table := summary(runs))
    if arguments.publish:
        tables.publish(f"verdicts {arguments.method}", table, tables.GUIDE)
        if arguments.method == parser.get_default("method"):
            tables.publish("verdicts", summary(runs, by_kind=False))


if __name__ == "__main__":
    main()

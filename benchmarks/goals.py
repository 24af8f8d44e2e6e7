"""New weights, robust losses and forecasts on the calibrations: `python -m benchmarks.goals [FIGURE] [NAME ...]`."""

import argparse
import dataclasses
import tempfile
from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pandas as pd

import dfo_dist
from benchmarks.clocks import PENALTY, round_cap
from benchmarks.peers.stopping import LEADING, LeastSquares, Memo
from benchmarks.pool import prepare
from benchmarks.problems.problem import HALVES, generator
from benchmarks.problems.simulations import SUITES, simulation
from benchmarks.problems.simulations.calibration import Calibration
from dfo_dist.problem import Array
from dfo_dist.runtime.simulated import SimulatedExecutor
from dfo_dist.simulators import Function

WORKERS = 32
OUTLIERS, OUTLIER_SIZES = 0.05, (10, 30)  # the share of the observations, and their errors in deviations
F_SCALE = 2.0
HELD_BACK = 5  # every fifth output is a forecast
STEP = 1e-2  # of each parameter, for central differences of printed outputs


def fit(problem: Calibration, parts: dict[str, tuple[Array, float]], **options: object) -> dfo_dist.Result:
    """`parts` names sets of the outputs, each with its weight. They are returned in standard deviations."""

    def simulate(x: Array) -> dict[str, Array]:
        outputs = problem.simulate(x) / problem.sigma
        return {name: outputs[rows] for name, (rows, _) in parts.items()}

    limits = zip(problem.x0, *problem.limits, strict=True)
    parameters = {f"p{i}": {"start": x, "lower": low, "upper": high} for i, (x, low, high) in enumerate(limits)}
    targets = problem.observed / problem.sigma
    outputs = {name: {"target": targets[rows].tolist(), "weight": weight} for name, (rows, weight) in parts.items()}
    options = {
        "workers": WORKERS,
        "run_dir": False,
        "progress": False,
        "max_time": 200,
        "prior": problem.prior,
    } | options
    return Function(simulate, parameters=parameters, outputs=outputs).optimize(executor=SimulatedExecutor(), **options)


def weights(names: list[str]) -> None:
    """Rounds after the first group's weights change tenfold, the check aside, beside those of a new run."""
    rows = []
    for name, factor in product(names, (10, 0.1)):
        problem = simulation(name)
        before = {group: (problem.groups == group, 1.0) for group in dict.fromkeys(problem.groups.tolist())}
        after = before | {problem.groups[0]: (problem.groups == problem.groups[0], factor)}
        with tempfile.TemporaryDirectory() as folder:
            first, second = (fit(problem, parts, run_dir=folder) for parts in (before, after))
        afresh = fit(problem, after)
        variance = 1 if problem.prior else 2 * afresh.cost / (afresh.fun.size - problem.n)
        above = 2 * (second.cost - afresh.cost) / variance if second.success else np.inf
        rows.append((name, problem.n, factor, second.rounds - first.rounds - 1, afresh.rounds, above))
    table = pd.DataFrame(rows, columns=["problem", "n", "factor", "rounds", "afresh", "χ² above"])
    print(table.to_string(float_format="{:.2f}".format))
    quick = (table["rounds"] <= 2) & (table["χ² above"] < 1)
    print(f"At most 2 rounds: {quick.sum()} of {len(table)}. Medians: {table[['rounds', 'afresh']].median().tolist()}.")


def robust(names: list[str]) -> None:
    """With outliers: rounds to stop against SciPy's best variant, and how far the two costs differ."""
    ours, peers, above = defaultdict(list), defaultdict(lambda: defaultdict(list)), []
    unsolved = Counter()
    for name, loss in product(names, ("soft_l1", "huber", "cauchy")):
        problem = _with_outliers(simulation(name), loss)
        options = {"loss": loss, "f_scale": F_SCALE}
        runs = {
            workers: fit(problem, {"all": (problem.sigma > 0, 1.0)}, workers=workers, **options) for workers in (8, 32)
        }
        memo, variants = (
            Memo(problem),
            [LeastSquares(*each, step) for each, step in product(LEADING, (3e-2, 1e-2, 1e-3))],
        )
        least = min(variant.run(memo, 1e-5, True, problem.x0)["one batch"].value for variant in variants[1::3])
        memo.problem = dataclasses.replace(problem, f_star=min(least, *(2 * run.cost for run in runs.values())))
        for variant, workers, stop in (priced for each in variants for priced in each(memo)):
            peers[workers][variant].append(stop.cost)
            unsolved[workers, variant] += stop.cost > stop.rounds
        for workers, run in runs.items():
            solved = run.success and 2 * run.cost <= memo.problem.target()
            ours[workers].append(run.rounds if solved else PENALTY * round_cap(problem.n, workers))
            unsolved[workers, "ours"] += not solved
            above.append(2 * run.cost - least)
        print(
            name, loss, *(f"{run.rounds} rounds, χ² {2 * run.cost - least:+.3f};" for run in runs.values()), flush=True
        )
    for workers, rounds in ours.items():
        own, (peer, variant) = _mean(rounds), min((_mean(costs), name) for name, costs in peers[workers].items())
        print(f"{workers} workers: {own:.1f} rounds against {peer:.1f}, or {own / peer:.2f} of those of {variant}")
        print(f"  unsolved: {unsolved[workers, 'ours']} against {unsolved[workers, variant]}, of {len(rounds)}")
    print(f"Within 0.1 of SciPy's least χ², or below it: {(np.array(above) < 0.1).sum()} of {len(above)} runs.")


def forecasts(names: list[str]) -> None:
    """Each forecast's standard error, over that from central differences."""
    ratios = {}
    for name, workers in product(names, (8, 32)):
        problem = simulation(name)
        held = np.arange(problem.observed.size) % HELD_BACK == HELD_BACK - 1
        result = fit(problem, {"fitted": (~held, 1.0), "held": (held, 0.0)}, workers=workers)
        free = np.flatnonzero(np.isfinite(result.x_errors))
        moves = STEP * np.diag(np.ones(problem.n) if problem.logarithmic else result.x)[free]
        slopes = np.array([problem.simulate(result.x + h) - problem.simulate(result.x - h) for h in moves])
        slopes /= 2 * moves.sum(axis=1)[:, None] * problem.sigma
        precision, variance = slopes[:, ~held] @ slopes[:, ~held].T, 2 * result.cost / ((~held).sum() - free.size)
        if problem.prior:
            precision, variance = precision + (problem.whitening.T @ problem.whitening)[np.ix_(free, free)], 1
        true = np.sqrt(variance * (slopes[:, held] * np.linalg.solve(precision, slopes[:, held])).sum(axis=0))
        ratios[name, workers] = found = result.output_errors["held"][true > 0] / true[true > 0]
        print(f"{name} on {workers} workers: {found.min():.2f} to {found.max():.2f}", flush=True)
    every = np.concatenate(list(ratios.values()))
    whole = sum((np.abs(each - 1) <= 0.1).all() for each in ratios.values())
    print(f"Within 10%: {(np.abs(every - 1) <= 0.1).sum()} of {every.size}; all in {whole} of {len(ratios)} runs.")


def _with_outliers(problem: Calibration, loss: str) -> Calibration:
    rng, size = generator(problem.name, 2), problem.observed.size
    errors = (rng.random(size) < OUTLIERS) * rng.choice([-1, 1], size) * rng.uniform(*OUTLIER_SIZES, size)
    return dataclasses.replace(problem, observed=problem.observed + errors * problem.sigma, loss=(loss, F_SCALE))


def _mean(costs: list[float]) -> float:
    return float(np.exp(np.log(costs).mean()))


if __name__ == "__main__":
    figures = {figure.__name__: figure for figure in (weights, robust, forecasts)}
    parser = argparse.ArgumentParser("python -m benchmarks.goals", description=__doc__)
    parser.add_argument("figure", choices=figures)
    parser.add_argument("names", nargs="*", help="simulations, or a half (default: confirming)")
    arguments = parser.parse_args()
    halves = {half: SUITES[f"simulations-{half}-all"] for half in HALVES}
    prepare()
    figures[arguments.figure]([name for each in arguments.names or HALVES[1:] for name in halves.get(each, [each])])

"""The stop score, its suite and its peers, with no third-party simulator."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import dfo_dist
from benchmarks import ours, page, storage, tables
from benchmarks.peers.pest import PEST, cut_short
from benchmarks.peers.records import best_peer, scores
from benchmarks.peers.stopping import SCIPY, Course, LeastSquares, Memo
from benchmarks.problems.problem import HALVES, printed
from benchmarks.problems.simulations import MODELS, OWN, PAIRS, simulation, sizes
from benchmarks.problems.simulations.petab import VARIABLE, boehm
from benchmarks.problems.simulations.tools import Missing
from benchmarks.tracks import TABLES, TRACKS, Entry
from dfo_dist.methods.trust_region import TrustRegionSettings

REACTOR = simulation("reactor")
GOOD, BAD = REACTOR.f_star + 0.9, REACTOR.f_star + 1.1


def entry(track):
    return TRACKS[track][1].entries[0]


def made_up(entry, rounds):
    stop = Course(REACTOR, [[GOOD]] * rounds, value=GOOD, success=True, status="ftol").price(8)
    return pd.DataFrame({"problem": list(entry.setting.sizes), "seed": 0, **dataclasses.asdict(stop)})


def test_the_halves_share_no_problem_and_match_in_size():
    tuning, confirming = (sizes(f"simulations-{half}-all") for half in HALVES)
    assert sorted([*tuning, *confirming]) == sorted(model.__name__ for pair in PAIRS for model in pair.models)
    for pair in PAIRS:
        assert 1 / 1.6 < tuning[pair.name("tuning")] / confirming[pair.name("confirming")] < 1.6


@pytest.mark.parametrize("half", HALVES)
def test_the_two_sizes_divide_a_half(half):
    few, many, every = (sizes(f"simulations-{half}-{part}") for part in ("up-to-12", "over-12", "all"))
    assert few | many == every
    assert max(few.values()) <= 12 < min(many.values())


@pytest.mark.parametrize("name", [name for name, (pair, _) in MODELS.items() if pair.simulator == OWN])
def test_the_truth_fits_to_the_measurement_error_and_the_start_does_not(name):
    problem = simulation(name)
    misfits = (problem.simulate(problem.truth) - problem.observed) / problem.sigma
    assert 0.5 < np.mean(misfits**2) < 1.5
    assert problem.f_star < problem.value(problem.truth) < problem.value(problem.x0) / 2
    assert ((problem.limits[0] < problem.x0) & (problem.x0 < problem.limits[1])).all()


def test_the_residuals_are_the_misfits_of_printed_outputs_and_then_the_prior():
    problem = simulation("regions")
    x = problem.x0 + 0.25
    outputs = problem.simulate(x)
    assert outputs.shape == problem.groups.shape
    assert np.array_equal(outputs, printed(outputs, 7))
    assert problem.outputs(x) == pytest.approx(np.r_[(outputs - problem.observed) / problem.sigma, [0.5] * problem.n])


@pytest.mark.parametrize(("value", "success", "cost"), [(GOOD, True, 4), (BAD, True, 200), (GOOD, False, 200)])
def test_a_run_is_solved_only_if_it_returns_a_good_point_and_reports_success(value, success, cost):
    stop = Course(REACTOR, [[BAD] * 7, [BAD] * 8 + [GOOD], [BAD]], value=value, success=success).price(8)
    assert (stop.cost, stop.rounds, stop.reach, stop.evaluations) == (cost, 4, 3, 17)


def test_scipy_reaches_the_catalogued_least_and_pays_for_every_batch():
    courses = LeastSquares("dogbox", "log ratios", False, 1e-2).run(Memo(REACTOR), 1e-3, False, REACTOR.x0)
    together, apart = courses["one batch"], courses["two batches"]
    assert REACTOR.value(together.x) == pytest.approx(REACTOR.f_star, abs=0.1)
    assert {len(batch) for batch in together.batches} == {REACTOR.n + 1}
    assert [len(batch) for batch in apart.batches].count(1) == len(together.batches) < len(apart.batches)


def test_the_record_is_what_scipy_does_today():
    setting = entry("stop-tuning/own/8").setting
    recorded = {score.solver: score.by_problem("reach")["reactor"] for score in scores(setting)}
    ratios = [stop.reach / recorded[variant] for variant, workers, stop in SCIPY[1](Memo(REACTOR)) if workers == 8]
    assert np.median(ratios) == pytest.approx(1, rel=0.1)


def test_every_stop_track_has_a_recorded_peer():
    for track in TABLES["stop-tuning"].tracks + TABLES["stop-confirming"].tracks:
        assert best_peer(track.entries[0].setting).solved > 0


def test_a_looser_tolerance_ends_pest_after_the_first_small_gain():
    course = Course(REACTOR, [batch for end in (200, 100, 98, 97.5, 97.4) for batch in ([0.0], [np.nan, end])])
    assert [len(cut_short(course, tolerance).batches) for tolerance in (0.03, 0.01, 1e-4)] == [6, 8, 10]
    assert cut_short(course, 0.01).value == 97.5


def test_our_stop_is_that_of_a_plain_run():
    options = {"synchronous": True, "target": REACTOR.target() / 2}
    plain = dfo_dist.least_squares(
        REACTOR.residuals, REACTOR.x0, bounds=REACTOR.bounds, workers=8, executor="inline", run_dir=False, **options
    )
    setting = entry("stop-tuning/own/8").setting
    stop = ours.stop(Entry(setting, tuple(options.items())), "reactor", seed=0)
    assert (stop.cost, stop.reach, stop.evaluations) == (plain.rounds, plain.rounds, plain.nfev)
    assert ours.stop(Entry(setting, (("max_evals", 8),)), "reactor", seed=0).cost == 200


def test_reach_is_run_with_tight_tests_unless_the_entry_sets_them():
    assert ours.tightened({})["settings"] == TrustRegionSettings(**ours.TIGHT)
    own = ours.tightened({"settings": TrustRegionSettings(ftol=0.25, points=9)})["settings"]
    assert (own.ftol, own.xtol, own.points) == (0.25, 1e-8, 9)


def test_tracks_share_their_stored_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "FOLDER", tmp_path)
    whole, own, others = (entry(f"stop-tuning/{part}/8") for part in ("all", "own", "third-party"))
    storage.store(own, made_up(own, 9))
    assert storage.stored(whole) is None
    storage.store(others, made_up(others, 3))
    storage.store(own, made_up(own, 3))
    assert storage.stored(entry("stop-tuning/all/32")) is None
    comparison = tables.Comparison.of(*TRACKS["stop-tuning/all/8"], storage.stored)
    assert comparison.by_problem()["ours", "stop"].tolist() == pytest.approx([3] * len(PAIRS))


def test_the_readmes_table_is_that_of_the_stored_runs():
    assert page.headline() in tables.README.read_text("utf-8")


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv(VARIABLE, str(tmp_path))
    with pytest.raises(Missing, match="`mf6` on PATH"):
        simulation.__wrapped__("valley")
    with pytest.raises(Missing, match="`pestpp-glm` on PATH"):
        PEST[0].run(Memo(REACTOR), 0.01)
    with pytest.raises(Missing, match=VARIABLE):
        boehm()

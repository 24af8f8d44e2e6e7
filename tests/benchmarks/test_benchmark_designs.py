"""How runs on the designs are scored."""

import dataclasses

import numpy as np
import pytest

from benchmarks.clocks import PENALTY, Finished, round_cap
from benchmarks.designs import optima, ours
from benchmarks.designs.peers import records
from benchmarks.designs.peers.following import CUT, Follower
from benchmarks.designs.peers.nomad import impatient
from benchmarks.designs.peers.posing import Posed, Scaling
from benchmarks.designs.peers.slsqp import Slsqp
from benchmarks.designs.problems import Family, design, names
from benchmarks.designs.problems.design import Limit, pose
from benchmarks.designs.tracks import SETTINGS
from benchmarks.peers.stopping import Course
from benchmarks.problems.problem import HALVES

TOY = dataclasses.replace(pose(lambda x: (x.sum(), x), [1, 1], limits=[Limit(upper=200), Limit(5, 5)]), f_star=-10)


@pytest.mark.parametrize(
    ("f", "c", "good", "feasible"),
    [
        (-9.991, [200, 5.0004], True, True),
        (-9.989, [200, 5], False, True),
        (-10, [200.019, 5], True, False),
        (-11, [200.021, 5], False, False),
        (-11, [0, 4.9994], False, False),
        (-11, [np.nan, 5], False, False),
    ],
)
def test_good_allows_a_small_violation_but_feasible_only_of_an_equality(f, c, good, feasible):
    assert TOY.good(f, np.array(c)) == good
    assert ours.feasible(TOY, TOY.x0, np.array(c)) == feasible


def test_the_runner_up_of_a_mixed_problem_is_never_good():
    problem = design("pipeline")
    assert problem.f_star < problem.target() < problem.runner_up < 1.001 * problem.f_star


@pytest.mark.parametrize("family", Family)
def test_the_halves_share_no_problem(family):
    tuning, confirming = (set(names(half, family)) for half in HALVES)
    assert len(tuning) == len(confirming) and not tuning & confirming


def test_stored_optima_are_found_again():
    assert optima.enumerated(design("redundancy"))[0] == pytest.approx(design("redundancy").f_star)
    assert optima.local_optimum(design("ten_bar"), Scaling.POSED) == pytest.approx(5060.85, abs=0.01)  # as published


@pytest.mark.parametrize("name", ["weld", "rosen_suzuki"])
def test_slsqp_pays_for_its_differences(name):
    problem = design(name)
    solver = Slsqp(Posed(problem, Scaling.START), 3, 1e-6)
    together, apart = solver.run(1e-5).values()
    assert together.price(32).cost == len(together.batches) < apart.price(32).cost
    assert together.price(1).cost == (problem.n + 1) * len(together.batches) > apart.price(1).cost
    assert solver.run(None)["one batch"].price(32).reach == together.price(32).reach


def test_a_run_cut_for_time_counts_as_solved_in_its_next_round():
    follower = Follower(TOY, 1, stops=False, seconds=-1, opening=3)
    follower.charge([0])
    follower.charge([0])
    with pytest.raises(Finished):
        follower.charge([0])
    assert (follower.course.price(1).reach, follower.course.price(8).reach, follower.course.status) == (4, 2, CUT)


def test_impatience_can_end_a_run_short_of_the_optimum():
    course = Course(TOY, [[np.inf], [np.inf], [np.inf], [-5], [-4], [-5], [-10]])
    assert impatient(course, 2).price(8).cost == PENALTY * round_cap(2, 8)
    assert impatient(course, 3).price(8).cost == 10


def test_every_track_has_a_best_peer_whose_runs_were_not_cut():
    for name, setting in SETTINGS.items():
        assert CUT not in set(records.best(setting).runs["status"]), name


def test_a_tight_tolerance_does_not_run_the_penalty_up_into_a_false_success():
    assert [ours.run(SETTINGS["tuning/reach/32"], "weld", seed)["status"] for seed in range(3)] == ["reached"] * 3


def test_our_reach_is_counted_alike_whether_or_not_the_run_goes_on(monkeypatch):
    monkeypatch.setattr(ours, "tightened", dict)  # a tolerance changes the plans
    reach, stop = (ours.run(SETTINGS[f"tuning/{kind}/32"], "weld", 0) for kind in ("reach", "stop"))
    assert reach["cost"] == reach["rounds"] == stop["reach"] <= stop["rounds"]

"""The rules by which runs are scored."""

import dataclasses
import re

import numpy as np
import pandas as pd
import pytest

from benchmarks import storage, tables
from benchmarks.busy import share
from benchmarks.clocks import FIXED_ROUNDS, Ledger, Rounds, UnevenTime, round_cap
from benchmarks.noise import Case, Form, Noise
from benchmarks.plots import data_profile
from benchmarks.problems import Problem, suite
from benchmarks.scores import Score, Setting
from benchmarks.side_by_side import Timing
from benchmarks.tracks import PUBLISHED, Entry, Table, Track

LINE = Problem("line", np.array([11.0]), lambda x: np.array([x[0] - 1, 2.0]), True, 4.0)
FITS = Setting("fits-tuning", Form.LEAST_SQUARES, Noise.NONE, 32)


def batch(size, hit=None):
    return np.arange(size) == hit


def runs(costs, seed=0):
    return pd.DataFrame({"problem": [problem.name for problem in FITS.problems], "seed": seed, "cost": costs})


@pytest.mark.parametrize(("workers", "rounds"), [(1, 19), (4, 6), (8, 4), (32, 2)])
def test_a_batch_costs_a_round_for_each_fill_of_the_workers(workers, rounds):
    clock = Rounds(9, workers)
    clock.charge(batch(10))
    clock.charge(batch(10, hit=8))
    assert (clock.cost, clock.running) == (rounds, False)


@pytest.mark.parametrize(("hit", "cost"), [(199, 200), (200, 400), (None, 400)])
def test_a_solution_past_the_cap_costs_twice_the_cap(hit, cost):
    clock = Rounds(1, 1)
    clock.charge(batch(300, hit))
    assert (round_cap(1, 1), clock.cost, clock.running) == (200, cost, False)


def test_an_uneven_batch_waits_for_its_slowest():
    clock = UnevenTime(5, 32, np.random.default_rng(0))
    for _ in range(50):
        clock.charge(batch(32))
    clock.charge(batch(1, hit=0))
    assert clock.cost == pytest.approx(clock.cap / 2, rel=0.05)
    assert clock.cost > 5 * 50


@pytest.mark.parametrize(
    ("noise", "margin"),
    [(Noise.NONE, 1e-3), (Noise.ROUNDED, 1e-3), (Noise.MULTIPLICATIVE, 0.04), (Noise.ADDITIVE, 0.1)],
)
def test_the_target_is_limited_by_the_noise(noise, margin):
    assert Case(LINE, Form.SCALAR, noise).target == pytest.approx(4 + margin, rel=1e-12)


def test_no_target_is_looser_than_a_tenth_of_the_gap():
    nearly = Problem("nearly", np.array([1.1]), LINE.function, True, 4.0)
    assert Case(nearly, Form.SCALAR, Noise.MULTIPLICATIVE).target == pytest.approx(4.001)


def test_rounding_applies_to_what_each_form_sees():
    x, rng = np.array([1 + 1 / 3]), np.random.default_rng(0)
    assert Case(LINE, Form.LEAST_SQUARES, Noise.ROUNDED).observe(x, rng)[0].tolist() == [0.333333, 2]
    seen, true = Case(LINE, Form.SCALAR, Noise.ROUNDED).observe(x, rng)
    assert (seen.tolist(), true) == ([4.11111], pytest.approx(4 + 1 / 9, rel=1e-12))


def test_a_lucky_draw_neither_solves_a_problem_nor_flatters_the_returned_value():
    ledger = Ledger(Case(LINE, Form.SCALAR, Noise.MULTIPLICATIVE), (8,))
    ledger.charge(seen=np.array([0.0, 14.0]), true=np.array([54.0, 14.0]))
    for _ in range(FIXED_ROUNDS - 1):
        ledger.charge(np.array([20.0]), np.array([20.0]))
    ledger.charge(seen=np.array([-1.0]), true=np.array([4.0]))  # a round too late for the returned value
    assert ledger.measures() == {"rounds/8": FIXED_ROUNDS + 1, "lowest/8": 0.5, "iterate/8": 0.5}


def test_a_score_is_a_geometric_mean_over_problems_and_seeds():
    score = Score.of("a", FITS, pd.concat([runs([2] * 14), runs([200] * 7 + [2] * 7, seed=1)]))
    assert (score.mean, score.solved, score.seeds) == (pytest.approx(40**0.5), 10.5, 2)
    assert [values.tolist() for values in data_profile(score, FITS)] == [[0, 2, 100], [0, 0.75, 0.75]]


@pytest.mark.parametrize(
    ("costs", "said"), [([4] * 14, []), ([11] * 14, ["is faster"]), ([2] * 13 + [200], ["solves more"])]
)
def test_a_table_says_where_the_peer_is_better(costs, said):
    ours, rival = Entry(FITS), Entry(FITS, faults=True)
    table = Table(("A",), [track := Track(("a",), (ours,), rival)])
    comparison = tables.Comparison.of(table, track, {ours: runs(costs), rival: runs([10] * 14)}.get)
    text = tables.render(table, {track: comparison, Track(("b",), (ours,)): None})
    assert re.findall(r"The peer \*\*(.*?)\*\*", text) == said
    assert len({line.count("|") for line in text.splitlines()[:4]}) == 1


def test_every_published_table_has_its_place_on_the_page_and_changes_nothing_else(tmp_path):
    page = tmp_path / "page.md"
    page.write_bytes(tables.PAGE.read_bytes())
    for name in {track.split("/")[0] for track in PUBLISHED}:
        tables.publish(name, "old", page)
    before = page.read_text("utf-8")
    tables.publish("noisy", r"new \1", page)
    assert page.read_text("utf-8") == before.replace("noisy -->\n\nold", "noisy -->\n\nnew \\1") != before
    with pytest.raises(ValueError, match="needs the marker"):
        tables.publish("absent", "", page)


def test_stored_runs_of_other_variants_and_forms_are_kept_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "FOLDER", tmp_path)
    scalar = dataclasses.replace(FITS, form=Form.SCALAR)
    entries = [Entry(FITS), Entry(FITS, faults=True), Entry(FITS, (("surrogate", "nn"),)), Entry(scalar)]
    storage.store(entries[0], runs([9] * 14, seed=1))
    for cost, entry in enumerate(entries):
        storage.store(entry, runs([cost] * 14))
    assert [storage.stored(entry)["cost"].tolist() for entry in entries] == [[cost] * 14 for cost in range(4)]
    assert len(list(tmp_path.iterdir())) == 1


def test_only_what_lies_within_the_window_counts_as_busy():
    spans = 100 + np.array([[0, 1], [0.5, 2], [3, 9], [5, 6]])
    assert share(spans, workers=2, seconds=4) == 3.5 / 8


def test_real_rounds_are_the_longest_chain_up_to_the_first_solving_point():
    log = np.array([[10, 11, 0], [10.1, 11.1, 0], [11.2, 12.2, 1], [11.05, 12.05, 0], [12.3, 13.3, 1]])
    assert Timing.of(log, called=7) == Timing(3, pytest.approx(2.2), 2, True)


@pytest.mark.parametrize("family", ["fits", "calibrations"])
def test_the_halves_share_no_source(family):
    tuning, confirming = (
        {p.name.split("/")[0] for p in suite(f"{family}-{half}")} for half in ("tuning", "confirming")
    )
    assert not tuning & confirming
    assert tuning | confirming == {problem.name.split("/")[0] for problem in suite(family)}

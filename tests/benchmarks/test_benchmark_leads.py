"""A guard on the scores: a few seeded runs on tuning problems must keep a lead over the best recorded peer."""

import pytest
from scipy.stats import gmean

from benchmarks import ours
from benchmarks.noise import Form, Noise
from benchmarks.peers.records import best_peer
from benchmarks.scores import Measure, Setting
from benchmarks.tracks import Entry

SMALL = "calibrations-tuning"
# The setting, its problems or else all, and the least lead. That is about 80% of the lead that is measured.
GUARDS = {
    "stop": (
        Setting("simulations-tuning-own", Form.LEAST_SQUARES, Noise.NONE, 32, Measure.STOP),
        ["reactor", "plankton", "cascade", "competition"],
        1.1,
    ),
    "least-squares": (Setting(SMALL, Form.LEAST_SQUARES, Noise.NONE, 32), None, 1.4),
    "scalar": (Setting(SMALL, Form.SCALAR, Noise.NONE, 32), None, 3.5),
    "dense": (Setting("dense-tuning", Form.SCALAR, Noise.NONE, 128), ["rotated_valley", "logistic_regression"], 1.6),
}


def lead(setting, names, options=(), seed=0):
    entry, every = Entry(setting, options), list(setting.sizes)
    names = names or every
    if setting.measure is Measure.STOP:
        costs = [ours.stop(entry, name, seed).cost for name in names]
    else:
        costs = [ours.cost(entry, every.index(name), seed) for name in names]
    return gmean(best_peer(setting).costs[names]) / gmean(costs)


@pytest.mark.parametrize(("setting", "names", "least"), GUARDS.values(), ids=GUARDS)
def test_the_lead_holds(setting, names, least):
    assert lead(setting, names) > least


def test_a_weaker_model_loses_it():
    setting, names, least = GUARDS["least-squares"]
    assert lead(setting, names, (("surrogate", "linear"),)) < least

"""A small calibration, for tests of what is wanted of its outputs."""

from pathlib import Path

import numpy as np

from dfo_dist.runtime.programs import workspace
from dfo_dist.simulators import Function

TIMES = np.arange(1.0, 41)
TRUTH = {"depth": 3.0, "rate": 0.2, "inflow": 0.5}
PARAMETERS = {"depth": {"start": 2.0}, "rate": {"start": 0.4, "log": True}, "inflow": {"start": 1.0, "lower": 0}}
INLINE = {"executor": "inline", "workers": 8, "progress": False}


def model(depth, rate, inflow):
    head = inflow + depth * np.exp(-rate * TIMES)
    return {"time": TIMES, "head": head, "flow": rate * head**2, "peak": depth + inflow, "delay": np.log(depth) / rate}


def observe(name, times, seed=0):
    true = model(**TRUTH)[name][np.asarray(times) - 1]
    values = true * (1 + 0.03 * np.random.default_rng(seed).normal(size=true.size))
    Path(f"{name}.csv").write_text(f"time,{name}\n" + "".join(f"{t},{v}\n" for t, v in zip(times, values, strict=True)))
    return values


class Aquifer:
    """It notes its calls, and leaves its parameters in a file."""

    def __init__(self, change=lambda x, said: said):
        self.calls, self.change = [], change
        observe("head", range(1, 21, 2))

    def __call__(self, depth, rate, inflow):
        self.calls.append(x := [depth, rate, inflow])
        with workspace() as folder:
            (folder / "x").write_text(" ".join(map(repr, x)))
            return self.change(x, model(*x))

    def problem(self, parameters=(), **outputs):
        outputs = {"head": {"observations": "head.csv", "sigma": 0.05}, "peak": {"target": 3.3, "sigma": 0.1}} | outputs
        outputs = {name: output for name, output in outputs.items() if output is not None}
        return Function(self, parameters=PARAMETERS | dict(parameters), outputs=outputs)

    def fit(self, parameters=(), options=(), **outputs):
        self.calls.clear()
        return self.problem(parameters, **outputs).optimize(**INLINE | {"run_dir": "run"} | dict(options))


def kept(name="best"):
    return [float(word) for word in Path("run", name, "x").read_text().split()]


def jacobian(function, x):
    moves = 1e-6 * np.diag(np.abs(x) + 1e-3)
    return np.array([(np.ravel(function(x + h)) - np.ravel(function(x - h))) / (2 * h.sum()) for h in moves]).T

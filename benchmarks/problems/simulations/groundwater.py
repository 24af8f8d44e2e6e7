"""Aquifers in MODFLOW 6, which runs as a program on files of its own. Metres and days."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.problems.problem import generator
from benchmarks.problems.simulations.calibration import Model, Outputs, SimulationFailed
from benchmarks.problems.simulations.tools import program
from dfo_dist.problem import Array

SIDE = 12  # cells
HEAD_RECORD = np.dtype([("header", "V52"), ("heads", "f8", (SIDE, SIDE))])  # one layer at one time


def _block(name: str, *lines: str) -> str:
    return "\n".join([f"BEGIN {name}", *lines, f"END {name.split()[0]}\n"])


def _grid(**arrays: ArrayLike) -> str:
    def entry(name: str, values: ArrayLike) -> str:
        if np.ndim(values) == 0:
            return f"{name}\nCONSTANT {values}"
        return f"{name}\nINTERNAL\n{' '.join(map(str, np.ravel(values).tolist()))}"

    return _block("GRIDDATA", *(entry(*item) for item in arrays.items()))


def _stresses(*periods: list[tuple[float, ...]]) -> str:
    """Each row is a layer, a row and a column, counted from 1, and then the package's values."""
    blocks = (_block(f"PERIOD {i + 1}", *(" ".join(map(str, row)) for row in rows)) for i, rows in enumerate(periods))
    return _block("DIMENSIONS", f"MAXBOUND {max(map(len, periods))}") + "".join(blocks)


def _zones(values: Array, rows: int) -> Array:
    """Equal rectangles that cover a layer."""
    return np.kron(values.reshape(rows, -1), np.ones((SIDE // rows, SIDE * rows // values.size)))


def _heads(bottoms: list[float], periods: list[str], packages: dict[str, str]) -> Array:
    """By time step, layer, row and column. A period is its length, its number of steps and their growth."""
    shape = _block("DIMENSIONS", f"NLAY {len(bottoms)}", f"NROW {SIDE}", f"NCOL {SIDE}")
    packages = packages | {
        "dis": _block("OPTIONS", "NOGRB") + shape + _grid(delr=100, delc=100, top=60, botm=np.repeat(bottoms, SIDE**2)),
        "ic": _grid(strt=30),
        "oc": _block("OPTIONS", "HEAD FILEOUT heads") + _block("PERIOD 1", "SAVE HEAD ALL"),
    }
    files = packages | {
        "mfsim.nam": _block("OPTIONS")
        + _block("TIMING", "TDIS6 tdis")
        + _block("MODELS", "GWF6 flow.nam flow")
        + _block("EXCHANGES")
        + _block("SOLUTIONGROUP 1", "IMS6 ims flow"),
        "tdis": _block("DIMENSIONS", f"NPER {len(periods)}") + _block("PERIODDATA", *periods),
        "ims": _block("OPTIONS", "COMPLEXITY SIMPLE"),
        "flow.nam": _block("PACKAGES", *(f"{name}6 {name}" for name in packages)),
    }
    command = program("mf6", "MODFLOW 6, which conda-forge has as modflow6")
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        if (ran := subprocess.run([command], cwd=folder, capture_output=True, text=True)).returncode:
            raise SimulationFailed(ran.stdout)
        heads = np.fromfile(Path(folder, "heads"), HEAD_RECORD)["heads"]
    if (abs(heads) > 1e20).any():
        raise SimulationFailed("a cell is dry")
    return heads.reshape(-1, len(bottoms), SIDE, SIDE)


def valley() -> Model:
    """A steady water table, with a well off and then on: twelve conductivities, the recharge and a river's bed."""

    def run(parameters: Array) -> Outputs:
        conductivity, (recharge, bed) = parameters[:12], parameters[12:].tolist()
        packages = {
            "npf": _grid(icelltype=1, k=_zones(conductivity, 3)),
            "rch": _block("OPTIONS", "READASARRAYS") + _block("PERIOD 1", "recharge", f"CONSTANT {recharge}"),
            "riv": _stresses([(1, row, 1, 30, bed, 20) for row in range(1, SIDE + 1)]),
            "wel": _stresses([(1, 7, 8, 0)], [(1, 7, 8, -900)]),
        }
        heads = _heads([0], ["1 1 1"] * 2, packages)[:, 0]
        return {"heads": heads[:, 1::3, 1::2], "baseflow": bed * (heads[0, :, 0] - 30).reshape(2, -1).sum(axis=1)}

    start = np.r_[[8] * 12, 1e-3, 100]
    truth = start * np.exp(0.5 * generator("valley", 1).standard_normal(14))
    return Model(run, truth, start, span=100, prior=1, errors={"heads": 0.1})


def wellfield() -> Model:
    """A pumping test under a leaky aquitard: nine conductivities, and the storage, leakage and upper conductivity."""

    def run(parameters: Array) -> Outputs:
        conductivity, (upper, vertical, upper_storage, storage) = parameters[:9], parameters[9:].tolist()
        layers = np.r_[[upper] * SIDE**2, _zones(conductivity, 3).ravel()]
        packages = {
            "npf": _grid(icelltype=0, k=layers, k33=vertical),
            "sto": _grid(iconvert=0, ss=np.repeat([upper_storage, storage], SIDE**2)) + _block("PERIOD 1", "TRANSIENT"),
            "chd": _stresses([(1, 1, column, 30) for column in range(1, SIDE + 1)]),
            "wel": _stresses([(2, 4, 4, -1500), (2, 9, 8, -2000)]),
        }
        drawdown = 30 - _heads([20, 0], ["20 5 3"], packages)
        return {"shallow": drawdown[:, 0, 3::5, 3::5], "deep": drawdown[:, 1, 1::4, 2::4]}

    start = np.r_[[10] * 9, 3, 0.02, 1e-3, 3e-5]
    truth = start * np.exp(0.7 * generator("wellfield", 1).standard_normal(13))
    return Model(run, truth, start, span=100, errors={"shallow": 0.01, "deep": 0.02})

"""A MODFLOW 6 model of a valley, and the PEST set-up that pyemu's PstFrom writes for it."""

import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks.problems.simulations.tools import package, program

ROWS, COLUMNS, CELL = 24, 24, 100.0
PERIODS = 4
COMMANDS = ["cp org/k.txt org/sy.txt org/recharge.txt .", "mf6"]  # all that pyemu's slow forward_run.py would do here
HEAD_ERROR, FLOW_ERROR = 0.02, 20.0  # metres, and cubic metres a day


def write_case(folder: Path, zones_a_side: int, seed: int) -> Path:
    """Zones of conductivity, with storage and recharge. PEST++'s settings are those that pyemu gives it."""
    pyemu, rng = package("pyemu"), np.random.default_rng(seed)
    zones = 1 + np.add.outer(
        np.arange(ROWS) * zones_a_side // ROWS * zones_a_side, np.arange(COLUMNS) * zones_a_side // COLUMNS
    )
    model = folder / "model"
    _write_model(model)
    with chdir(folder):  # where it opens its log
        builder = pyemu.utils.PstFrom(model, folder / "case", remove_existing=True, echo=False)
    for name, areas in ("k", zones), ("sy", 0 * zones + 1), ("recharge", 0 * zones + 1):
        start = float(np.loadtxt(model / f"{name}.txt")[0, 0])
        spread = 30 if name == "k" else 4
        limits = {"lower_bound": start / spread, "upper_bound": start * spread}
        builder.add_parameters(f"{name}.txt", "zone", areas, pargp=name, par_name_base=name, par_style="d", **limits)
    for name in "heads", "river":
        columns = (model / f"{name}.csv").read_text().split()[0].split(",")[1:]
        builder.add_observations(f"{name}.csv", index_cols="time", use_cols=columns, prefix=name, obsgp=name)
    case = builder.build_pst()
    case.model_command = COMMANDS
    case.control_data.noptmax = 50
    _observe(case, folder / "case", rng)
    case.write(str(path := folder / "case" / "valley.pst"))
    return path


def _observe(case, folder: Path, rng: np.random.Generator) -> None:
    """From true parameters within a factor of about three of the start, with measurement error."""
    parameters, observations = case.parameter_data, case.observation_data
    start = parameters.parval1.to_numpy().copy()
    parameters["parval1"] = start * np.exp(rng.normal(0, np.where(parameters.pargp == "k", 0.8, 0.3)))
    with chdir(folder):
        case.write_input_files()
        subprocess.run(" && ".join(COMMANDS), shell=True, check=True, capture_output=True)
        true = case.process_output_files().obsval[observations.index]
    errors = np.where(observations.obsnme.str.contains("heads"), HEAD_ERROR, FLOW_ERROR)
    observations["obsval"], observations["weight"] = true + rng.normal(0, errors), 1 / errors
    parameters["parval1"] = start


def _write_model(folder: Path) -> None:
    def block(name: str, *lines: str) -> str:
        return "\n".join([f"BEGIN {name}", *lines, f"END {name.split()[0]}", ""])

    wells = [(6, 8), (17, 6), (12, 16), (20, 18)]
    pumping = (
        block(f"period {p + 1}", *(f"1 {r} {c} {-400 * (1 + (i + p) % 3) * (p > 0)}" for i, (r, c) in enumerate(wells)))
        for p in range(PERIODS)
    )
    bores = [f"h{r}x{c} head 1 {r} {c}" for r in range(2, ROWS, 3) for c in range(2, COLUMNS, 3)]
    grid = block("dimensions", "nlay 1", f"nrow {ROWS}", f"ncol {COLUMNS}")
    packages = {
        "dis": grid
        + block("griddata", *map("{}\nconstant {}".format, ("delr", "delc", "top", "botm"), (CELL, CELL, 90, 0))),
        "ic": block("griddata", "strt", "constant 45"),
        "npf": block("griddata", "icelltype", "constant 1", "k", "open/close k.txt"),
        "sto": block("griddata", "iconvert", "constant 1", "ss", "constant 1e-5", "sy", "open/close sy.txt")
        + block("period 1", "steady-state")
        + block("period 2", "transient"),
        "rch": block("options", "readasarrays") + block("period 1", "recharge", "open/close recharge.txt"),
        "wel": block("dimensions", f"maxbound {len(wells)}") + "".join(pumping),
        "riv": block("options", "boundnames", "obs6 filein river.obs")
        + block("dimensions", f"maxbound {ROWS}")
        + block("period 1", *(f"1 {r + 1} {COLUMNS} {40 - r / 10} 500 30 reach{r // 8}" for r in range(ROWS))),
        "obs": block("continuous fileout heads.csv", *bores),
    }
    files = {f"valley.{kind}": text for kind, text in packages.items()} | {
        "valley.nam": block("options", "newton") + block("packages", *(f"{kind}6 valley.{kind}" for kind in packages)),
        "valley.tdis": block("dimensions", f"nper {PERIODS}") + block("perioddata", *["90 1 1"] * PERIODS),
        "valley.ims": block("options", "complexity moderate")
        + block("nonlinear", "outer_dvclose 1e-5")
        + block("linear", "inner_dvclose 1e-6", "inner_rclose 1e-3", "linear_acceleration bicgstab"),
        "river.obs": block("continuous fileout river.csv", *(f"q{i} riv reach{i}" for i in range(ROWS // 8))),
        "mfsim.nam": block("timing", "tdis6 valley.tdis")
        + block("models", "gwf6 valley.nam valley")
        + block("exchanges")
        + block("solutiongroup 1", "ims6 valley.ims valley"),
    }
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    for name, value in ("k", 10), ("sy", 0.1), ("recharge", 5e-4):
        np.savetxt(folder / f"{name}.txt", np.full((ROWS, COLUMNS), value))
    subprocess.run(
        [program("mf6", "MODFLOW 6, as conda-forge's modflow6")], cwd=folder, check=True, capture_output=True
    )

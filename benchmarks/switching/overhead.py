"""What templates and instructions add to an evaluation."""

import tempfile
import time
from pathlib import Path

import numpy as np

from dfo_dist.simulators.pest import PestCase

OBSERVATIONS, PARAMETERS, REPEATS = 10_000, 1_000, 15
LAYOUTS = {  # the numbers on a line, its format, and the instruction for the k-th of them
    "one a line, after whitespace": (1, "bore 2020-01-01 {}", lambda name, k: f"w w !{name}!"),
    "one a line, after a marker": (1, "the head = {}", lambda name, k: f"~head =~ !{name}!"),
    "CSV, 100 a line": (100, ",{}", lambda name, k: f"~,~ !{name}!"),
    "CSV, all on one line": (OBSERVATIONS, ",{}", lambda name, k: f"~,~ !{name}!"),
    "fixed columns": (10, "{:>15}", lambda name, k: f"[{name}]{15 * k + 1}:{15 * k + 15}"),
    "semi-fixed columns": (10, "{:>15}", lambda name, k: f"({name}){15 * k + 8}:{15 * k + 12}"),
}


def measure() -> None:
    """A whole evaluation is timed, with `cp` as the model, so the figure also holds its folder and its process."""
    rng = np.random.default_rng(0)
    for title, layout in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            case, times = PestCase(_write(Path(scratch), *layout)), []
            for _ in range(REPEATS):
                x, began = rng.uniform(1, 9, PARAMETERS), time.perf_counter()
                case.simulate(x)
                times.append(time.perf_counter() - began)
        print(f"| {title} | {1e3 * np.median(times):.0f} ms |")


def _write(folder: Path, across: int, form: str, instruction) -> Path:
    rows = np.arange(OBSERVATIONS).reshape(-1, across)
    files = {
        "saved.out": "".join("".join(form.format(f"{i + 0.5:.7e}") for i in row) + "\n" for row in rows),
        "out.ins": "pif ~\n"
        + "".join(f"l1 {' '.join(instruction(f'o{i}', k) for k, i in enumerate(row))}\n" for row in rows),
        "in.tpl": "ptf ~\n" + "".join(f"~p{i:<11}~\n" for i in range(PARAMETERS)),
        "case.pst": "pcf\n* control data keyword\n* parameter data\n"
        + "".join(f"p{i} log factor 2 1 9 all 1 0 1\n" for i in range(PARAMETERS))
        + "* observation data\n"
        + "".join(f"o{i} 0 1 all\n" for i in range(OBSERVATIONS))
        + "* model command line\ncp saved.out model.out\n* model input\nin.tpl model.in\n"
        + "* model output\nout.ins model.out\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder / "case.pst"

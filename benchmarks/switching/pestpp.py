"""pestpp-glm on a copy of a set-up, with its serial run manager."""

import re
import shutil
import subprocess
from pathlib import Path

from benchmarks.problems.simulations.tools import program
from dfo_dist.simulators.pest.sections import read_sections


def run_glm(control: Path, scratch: Path, iterations: int | None = None) -> tuple[str, Path]:
    """What it printed, and the control file's copy. `iterations` replaces NOPTMAX."""
    copy = Path(shutil.copytree(control.parent, scratch / "pestpp"), control.name)
    if iterations is not None:
        _set_noptmax(copy, iterations)
    command = [program("pestpp-glm", "PEST++, from github.com/usgs/pestpp"), copy.name]
    done = subprocess.run(command, cwd=copy.parent, capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr, copy


def starting_phi(control: Path, scratch: Path) -> float | str:
    """Or else the last thing that it said."""
    log, _ = run_glm(control, scratch, 0)
    found = re.findall(r"(?i)phi.*\btotal\s*:\s*(\S+)", log)
    return float(found[-1]) if found else " ".join(log.split())[-150:]


def _set_noptmax(control: Path, iterations: int) -> None:
    section, lines = read_sections(control)[0]["control data"], control.read_text(errors="replace").split("\n")
    if section.form == "keyword":
        lines = [re.sub(r"(?i)^\s*noptmax\s.*", f"noptmax {iterations}", line) for line in lines]
    else:
        row = int(section.lines[6].place.split()[-1]) - 1
        lines[row] = " ".join([str(iterations), *lines[row].split()[1:]])
    control.write_text("\n".join(lines))

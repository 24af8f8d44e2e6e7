"""`dfo-dist check` on every control file in some folders, beside PEST++'s phi wherever the model runs."""

import math
import re
import tempfile
from collections import Counter
from pathlib import Path

from click.testing import CliRunner

from benchmarks.switching.pestpp import starting_phi
from dfo_dist.cli import main
from dfo_dist.simulators.pest.control import Control
from dfo_dist.simulators.pest.misfit import Misfit
from dfo_dist.simulators.pest.parameters import Parameters

SIX_DIGITS = 5e-6  # PEST++ prints no more


def survey(folders: list[Path]) -> None:
    verdicts = Counter[str]()
    for control in sorted(path for folder in folders for path in folder.rglob("*.pst")):
        verdict, detail = _try(control)
        verdicts[verdict] += 1
        print(f"{control}: {verdict}: {' '.join(detail.split())[:300]}", flush=True)
    for verdict, count in verdicts.most_common():
        print(f"{count:4} {verdict}")


def _try(control: Path) -> tuple[str, str]:
    try:
        read = Control.read(control)
        Misfit.read(read, parameters := Parameters.read(read))
        parameters.declared()
    except ValueError as error:
        return "the control file is refused", str(error)
    checked = CliRunner().invoke(main, ["check", str(control)], catch_exceptions=False)
    if (phi := re.search(r"phi is (\S+);", checked.stdout)) is None:
        if checked.exit_code == 1:
            return "read, and the model fails", checked.stderr
        return "read, and its other files are missing or refused", checked.stderr
    with tempfile.TemporaryDirectory() as scratch:
        theirs = starting_phi(control, Path(scratch))
    detail = f"phi {phi[1]}, PEST++ {theirs}. {checked.stderr}"
    if isinstance(theirs, str):
        return "checked, and PEST++ fails", detail
    return (
        f"checked, and phi {'agrees' if math.isclose(float(phi[1]), theirs, rel_tol=SIX_DIGITS) else 'DIFFERS'}",
        detail,
    )

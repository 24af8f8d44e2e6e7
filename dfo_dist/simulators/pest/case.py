"""A control file, with its templates, instructions and model, as an objective."""

import os
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.problem.goal import Fit
from dfo_dist.simulators import fixed_width
from dfo_dist.simulators.deck import Deck, read_templates
from dfo_dist.simulators.errors import ProblemError, ReadError, under
from dfo_dist.simulators.external import STDERR_FILE, STDOUT_FILE, External, ending, execute
from dfo_dist.simulators.instructions import Instructions, places_of
from dfo_dist.simulators.pest.control import Control
from dfo_dist.simulators.pest.misfit import Misfit
from dfo_dist.simulators.pest.parameters import Parameters
from dfo_dist.simulators.privacy import Privacy
from dfo_dist.simulators.tables import Table
from dfo_dist.simulators.templates import Values
from dfo_dist.simulators.workspace import Workspace, existing, inside

if TYPE_CHECKING:
    from dfo_dist.methods.result import Result
    from dfo_dist.simulators.pest.estimation import Estimation

_LEFTOVERS = re.compile(r"(?i)pestpp-.*|.*\.(jco|rei|rns|rnj|rnu|rmr)(\.?\d+)?")  # PEST's own, and often large


class PestCase(External):
    """The estimation that a control file describes. `files` and `links` are as for a `Simulator`.

    Its outputs are the observation groups, and each forecast by itself. docs/pest.md describes the rest.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, files: Sequence[str] | None = None, links: Sequence[str] = ()
    ) -> None:
        self.path = Path(os.path.abspath(path))
        folder = self.path.parent
        with under():
            self.control = control = Control.read(self.path)
            self.misfit = misfit = Misfit.read(control, Parameters.read(control))
            parameters = misfit.parameters
            super().__init__(parameters.declared(), {}, Fit(misfit.outputs(misfit.weights)), {})
            style = fixed_width.Style(control.flag("fill_tpl_zeros"), control.flag("tpl_force_decimal"))
            self._deck = _deck(control, parameters, folder, style)
            self._instructions, self._places = _instructions(control, misfit, folder)
            scalings = dict(zip(parameters.names, np.c_[parameters.scale, parameters.offset].tolist(), strict=True))
            self.space = fixed_width.within_fields(self.space, self._deck.widths, style, scalings)
            self._deck.fill(self._values(self.x0))
        made = {STDOUT_FILE, STDERR_FILE, *self._deck.files, *(each.target for each in self._instructions)}
        with under("PestCase"):
            self.inputs = Workspace.gather(folder, files, links, made | set(self._leftovers() if files is None else ()))
        self._commands = [_located(line, folder) for line in control.commands]
        self._privacy = Privacy(control.commands, {}, self.inputs.carried, self._deck.files)

    def estimation(self) -> "Estimation":
        from dfo_dist.simulators.pest.estimation import Estimation  # here, so that workers load no optimizer

        return Estimation(self, self.control, self.misfit, self.path)

    def optimize(self, **options: Any) -> "Result":
        """With any options of `dfo_dist.least_squares`. It leaves NAME.par and NAME.rei in the run's folder."""
        return self.estimation().run(options)

    def _values(self, x: Array) -> Values:
        parameters = self.misfit.parameters
        given = parameters.values(self._checked(x)) * parameters.scale + parameters.offset
        return dict(zip(parameters.names, given.tolist(), strict=True))

    def _carry_out(
        self, directory: Path, values: Values, tables: list[Table], timeout: float | None
    ) -> dict[str, Array]:
        self.inputs.lay_out(directory, self._deck.fill(values))
        env = {"PATH": os.pathsep.join([str(directory), os.environ.get("PATH", os.defpath)])}
        began = time.monotonic()
        for line in self._commands:
            left = None if timeout is None else timeout - (time.monotonic() - began)
            if code := execute(["/bin/sh", "-c", line], directory, env, left):
                raise ReadError(ending(line.split()[0], code))
        numbers = self._read_numbers(self._instructions, directory)
        return {name: numbers[places] for name, places in self._places.items()}

    def _leftovers(self) -> Iterator[str]:
        """What PEST has left in the folder: its programs, its matrices, and the copies that its agents worked in."""
        for entry in self.path.parent.iterdir():
            ours = entry.name.startswith(f"{self.path.stem}.") and entry.suffix == ".jcb"
            if (entry / self.path.name).is_file() if entry.is_dir() else ours or _LEFTOVERS.fullmatch(entry.name):
                yield entry.name


def _deck(control: Control, parameters: Parameters, folder: Path, style: fixed_width.Style) -> Deck:
    names = {name: name for name in parameters.names}
    try:
        files = read_templates(folder, control.templates, partial(fixed_width.parse, names=names), style)
    except ProblemError as error:  # its reason names the file, and there is no table for a key to lead through
        raise ProblemError(error.reason) from None
    deck = Deck([], files, {}, [source for source, _ in control.templates], ("", ""))
    used = deck.widths
    for name, row in zip(parameters.names, parameters.rows, strict=True):
        if name not in used and row.name("partrans") != "fixed" and control.flag("check_tplins", True):
            raise row.error(f"{name} is in no template, so the model would never see it")
    return deck


def _instructions(control: Control, misfit: Misfit, folder: Path) -> tuple[list[Instructions], dict[str, Any]]:
    """With the places of each output's values among all that they read."""
    delimiters, files = control.settings.cells.get("additional_ins_delimiters", ""), []
    for source, target in control.instructions:
        files.append(Instructions.read(existing(folder, source), source, inside(target), delimiters))
    places, names = places_of(files), misfit.names[: misfit.count]
    for name, row in zip(names, control.observations, strict=True):
        if name not in places:
            raise row.error(f"no instruction file reads {name}")
    if len(places) > len(names) and control.flag("check_tplins", True):
        name = min(places.keys() - set(names), key=places.__getitem__)
        source = next(file.source for file in files if name in file.names)
        raise ProblemError(f"{source} reads {name}, which is not among the control file's observations")
    order = np.array([places[name] for name in names])
    return files, {output: order[members] for output, members in misfit.members.items()}


def _located(line: str, folder: Path) -> str:
    """The line is written for the set-up's folder. A program or a script above that is called by its full path."""
    words = re.split(r"(\s+)", line, maxsplit=2)
    for i in range(0, min(len(words), 3), 2):
        if (
            words[i].startswith("../")
            and (folder / words[i]).is_file()
            and (i == 0 or words[i].endswith((".py", ".sh")))
        ):
            words[i] = shlex.quote(os.path.abspath(folder / words[i]))
    return "".join(words)

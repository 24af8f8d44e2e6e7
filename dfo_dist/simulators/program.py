"""An external program as an objective."""

import os
import random
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from dfo_dist.problem import Array
from dfo_dist.simulators import dakota as dakota_files
from dfo_dist.simulators.deck import Deck
from dfo_dist.simulators.errors import ProblemError, ReadError, suggestion, under
from dfo_dist.simulators.external import STDERR_FILE, STDOUT_FILE, External, ending, execute, written
from dfo_dist.simulators.fixed_width import Style, within_fields
from dfo_dist.simulators.instructions import Instructions, places_of
from dfo_dist.simulators.limits import Constraint
from dfo_dist.simulators.outputs import Output
from dfo_dist.simulators.parameters import Parameter
from dfo_dist.simulators.privacy import Privacy
from dfo_dist.simulators.readers import STDOUT, Reader, compile_pattern, read_outputs
from dfo_dist.simulators.simulation import records, words
from dfo_dist.simulators.tables import Table
from dfo_dist.simulators.templates import Values
from dfo_dist.simulators.workspace import Workspace, existing, inside

NGSPICE_NOTE = 'Note: No ".plot", ".print", or ".fourier" lines; no simulations run'


class Simulator(External):
    """Runs a command in a fresh directory for each evaluation, and reads its outputs.

    The arguments are the problem file's: `parameters`, `outputs` and `constraints` are its tables, and the
    rest are the keys of [simulation]. Relative paths start at `folder`. docs/problem-file.md describes each.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        parameters: Mapping[str, Parameter | Mapping[str, Any]],
        outputs: Mapping[str, Output | Mapping[str, Any]] | None = None,
        constraints: Mapping[str, Constraint | Mapping[str, Any]] | None = None,
        templates: Mapping[str, str] | None = None,
        instructions: Mapping[str, str] | None = None,
        files: Sequence[str] | None = None,
        links: Sequence[str] = (),
        stdin: str | None = None,
        env: Mapping[str, str] | None = None,
        exit_codes: Sequence[int] | None = None,
        complete: str | None = None,
        markers: Sequence[str] = ("{{", "}}"),
        dakota: bool | Literal["aprepro", "json"] | None = None,
        analysis_components: Sequence[str] = (),
        folder: str | os.PathLike[str] = ".",
    ) -> None:
        home = Path(os.path.abspath(folder))
        declared = records(Parameter, "parameters", parameters)
        with under("simulation", "command"):
            command = words(command, '["solver", "-i", "input.txt"]')
        if dakota is None:
            dakota = dakota_files.PARAMETERS in command and not templates
        self._dakota, self._exit_codes = dakota, exit_codes
        self._home, self._driver = home, " ".join(command)
        with under("simulation", "analysis_components"):
            self._components = words(analysis_components, '["mesh.exo"]')
            if self._components and not dakota:
                raise ProblemError("these are for a Dakota driver, so set dakota = true")
        readers, goal = read_outputs(
            records(Output, "outputs", outputs or ({"obj_fn": Output()} if dakota else {})), home
        )
        self._instructions = _read_instructions(home, instructions or {})
        self._instructed = _instructed(readers, self._instructions)
        others = {name: reader for name, reader in readers.items() if name not in self._instructed}
        self._responses = [name for name, reader in others.items() if _is_response(reader, bool(dakota))]
        with under("simulation"):
            command = dakota_files.complete_command(command) if dakota else command
            self._deck = Deck.read(home, command, templates or {}, env or {}, list(declared), markers)
            self._complete = compile_pattern(complete, "complete")
        made = self._output_files(others) | set(self._deck.files)
        with under("simulation"):
            self.inputs = Workspace.gather(home, files, links, made, at_top=bool(dakota))
            self._deck = self._deck.locate(home, self.inputs)
            with under("stdin"):
                self._stdin = stdin and self._deck.require_input(stdin, self.inputs)
        self._privacy = Privacy(command, env or {}, self.inputs.carried, self._deck.files)
        if not dakota:
            self._deck.require_every(list(declared))
        super().__init__(declared, readers, goal, self._deck.formats, constraints)
        self.space = within_fields(self.space, self._deck.widths, Style(), {})
        with under("simulation"):
            self._deck.fill(self._values(self.x0))

    def match_counts(self, directory: Path) -> dict[str, int]:
        """How often each pattern matches, after `evaluate_in`."""
        texts, readers = _Texts(directory), self.readers.values()
        return {r.name: len(r.pattern.findall(texts[r.source])) for r in readers if r.pattern is not None}

    def _output_files(self, readers: Mapping[str, Reader]) -> set[str]:
        made = {STDOUT_FILE, STDERR_FILE, *((dakota_files.PARAMETERS, dakota_files.RESULTS) if self._dakota else ())}
        keys = {each.target: ("simulation", "instructions", each.source) for each in self._instructions}
        for name, reader in readers.items():
            if not reader.reads_text and name not in self._responses:
                known = places_of(self._instructions)
                hint = f". No instruction reads it. {suggestion(name, known, 'observations')}" if known else ""
                raise ProblemError(f"say where to find it, with pattern, json or column{hint}", "outputs", name)
            if reader.output.file is not None:
                keys[reader.output.file] = "outputs", name, "file"
        for file, key in keys.items():
            with under(*key):
                made.add(self._deck.require_output(file))
        return made

    def _carry_out(
        self, directory: Path, values: Values, tables: list[Table], timeout: float | None
    ) -> dict[str, Array]:
        self.inputs.lay_out(directory, self._deck.fill(values))
        command, env = self._deck.command_line(values), self._deck.environment(values)
        if self._dakota:
            number = random.SystemRandom().randrange(1, 1 << 31)  # drivers use it to keep their files apart
            request = values, self._responses, number, self._dakota, self._driver, self._components
            text = dakota_files.parameters_file(*request)
            (directory / dakota_files.PARAMETERS).write_bytes(text)
            path = [str(directory), str(self._home), env.get("PATH", os.environ.get("PATH", os.defpath))]
            env |= dakota_files.ENVIRONMENT | {"PATH": os.pathsep.join(path)}
        code = execute(command, directory, env, timeout, self._stdin)
        if not self._succeeded(code, directory):
            raise ReadError(ending(command[0], code))
        return self._collect(directory, tables)

    def _succeeded(self, code: int, directory: Path) -> bool:
        if self._dakota and self._exit_codes is None and (directory / dakota_files.RESULTS).is_file():
            return code in dakota_files.EXIT_CODES
        if code in ((0,) if self._exit_codes is None else self._exit_codes):
            return True
        return code == 1 and _only_lacks_quit(self._tail(directory / STDERR_FILE, ""))

    def _collect(self, directory: Path, tables: list[Table]) -> dict[str, Array]:
        texts = _Texts(directory)
        if self._complete and not self._complete.search(texts[STDOUT]):
            raise ReadError(f"stdout lacks '{self._complete.pattern}', so the program did not complete")
        found = self._follow_instructions(directory) if self._instructions else {}
        if self._dakota:
            text = texts[dakota_files.RESULTS]
            responses = dakota_files.read_results(text, self._responses)
            self._refuse_cut(dakota_files.RESULTS, dakota_files.RESULTS, text[-1:].isdigit() or text.endswith("."))
            found |= {name: self.readers[name].from_document(responses, name, []) for name in responses}
        for name, reader in self.readers.items():
            if name not in found:
                try:
                    found[name], open_ended = reader.from_text(texts[reader.source], tables)
                    self._refuse_cut(name, reader.source, open_ended)
                except ReadError as error:
                    raise ReadError(f"output {name}: {error}") from None
        return {name: found[name] for name in self.readers}

    def _follow_instructions(self, directory: Path) -> dict[str, Array]:
        numbers, found = self._read_numbers(self._instructions, directory), {}
        for name, places in self._instructed.items():
            found[name] = numbers[places]
            if self.readers[name].output.log and found[name].min() <= 0:
                raise ReadError(f"output {name}: {found[name].min():g} has no logarithm")
        return found


class _Texts(dict[str, str]):
    """An evaluation's output files, each read at most once."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def __missing__(self, source: str) -> str:
        path = written(self._directory, STDOUT_FILE if source == STDOUT else source)
        return self.setdefault(source, path.read_text("utf-8-sig", errors="replace"))


def _read_instructions(folder: Path, pairs: Mapping[str, str]) -> list[Instructions]:
    files = []
    for source, target in pairs.items():
        with under("simulation", "instructions", source):
            files.append(Instructions.read(existing(folder, source), source, inside(target)))
    return files


def _instructed(readers: Mapping[str, Reader], files: list[Instructions]) -> dict[str, list[int]]:
    """The outputs that instructions read, each with the places of its values: by its name, or by its observations'."""
    with under("simulation", "instructions"):
        places, targets = places_of(files), {file.target for file in files}
    found = {}
    for name, reader in readers.items():
        output, observations = reader.output, reader.observations
        if output.pattern or output.json or output.column:
            continue
        if observations is None and name.lower() in places:
            if (reader.count or 1) > 1:
                raise ProblemError("an instruction reads one number, so give one target", "outputs", name)
            found[name] = [places[name.lower()]]
        elif observations is not None and os.path.normpath(reader.source) in targets:
            if len(observations.by) != 1:
                raise ProblemError("name the column that holds the observations' names in `by`", "outputs", name)
            labels = [f"{key:.15g}" if isinstance(key, float) else key.lower() for (key,) in observations.keys]
            for label in (label for label in labels if label not in places):
                hint = suggestion(label, places, "observations")
                raise ProblemError(f"no instruction reads {label!r} of {observations.source}. {hint}", "outputs", name)
            found[name] = [places[label] for label in labels]
    return found


def _is_response(reader: Reader, dakota: bool) -> bool:
    return dakota and not reader.reads_text and reader.output.file in (None, dakota_files.RESULTS)


def _only_lacks_quit(stderr: str) -> bool:
    """In batch mode, ngspice ends every deck whose control block has no `quit` with this note and exit status 1."""
    return stderr.endswith(NGSPICE_NOTE) and not re.search("(?i)error|abort", stderr)

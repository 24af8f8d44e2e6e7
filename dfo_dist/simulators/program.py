"""An external program as an objective."""

import errno
import os
import random
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from dfo_dist.problem import Array
from dfo_dist.runtime.programs import EvaluationFailed, plain_text, run_program, workspace
from dfo_dist.simulators import dakota as dakota_files
from dfo_dist.simulators.deck import Deck
from dfo_dist.simulators.errors import ProblemError, ReadError, under
from dfo_dist.simulators.outputs import Output
from dfo_dist.simulators.parameters import Parameter
from dfo_dist.simulators.privacy import Privacy
from dfo_dist.simulators.readers import STDOUT, Reader, compile_pattern, read_outputs
from dfo_dist.simulators.simulation import Simulation, records, words
from dfo_dist.simulators.tables import Table
from dfo_dist.simulators.templates import Values
from dfo_dist.simulators.workspace import Workspace, inside

STDOUT_FILE, STDERR_FILE = "dfo-stdout.txt", "dfo-stderr.txt"
MAX_OUTPUT_BYTES = 256 << 20
TAIL_BYTES = 1500  # of each stream, so that both and the reason fit in the history
MASKED_BYTES = 1 << 16
BUSY_RETRIES = 20
NGSPICE_NOTE = 'Note: No ".plot", ".print", or ".fourier" lines; no simulations run'


class Simulator(Simulation):
    """Runs a command in a fresh directory for each evaluation, and reads its outputs.

    The arguments are the problem file's: `parameters` and `outputs` are its tables, and the rest are the keys of
    [simulation]. Relative paths start at `folder`. docs/problem-file.md describes each.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        parameters: Mapping[str, Parameter | Mapping[str, Any]],
        outputs: Mapping[str, Output | Mapping[str, Any]] | None = None,
        templates: Mapping[str, str] | None = None,
        files: Sequence[str] | None = None,
        links: Sequence[str] = (),
        stdin: str | None = None,
        env: Mapping[str, str] | None = None,
        exit_codes: Sequence[int] = (0,),
        complete: str | None = None,
        markers: Sequence[str] = ("{{", "}}"),
        dakota: bool | str | None = None,
        folder: str | os.PathLike[str] = ".",
    ) -> None:
        home = Path(os.path.abspath(folder))
        declared = records(Parameter, "parameters", parameters)
        with under("simulation", "command"):
            command = words(command, '["solver", "-i", "input.txt"]')
        if dakota is None:
            dakota = dakota_files.PARAMETERS in command and not templates
        self._dakota, self._exit_codes = dakota, set(exit_codes)
        self._terminated: set[str] = set()  # outputs that this worker has seen end properly
        readers, goal = read_outputs(
            records(Output, "outputs", outputs or ({"obj_fn": Output()} if dakota else {})), home
        )
        self._responses = [name for name, reader in readers.items() if _is_response(reader, bool(dakota))]
        with under("simulation"):
            command = dakota_files.complete_command(command) if dakota else command
            self._deck = Deck.read(home, command, templates or {}, env or {}, list(declared), markers)
            self._complete = compile_pattern(complete, "complete")
        made = self._output_files(readers) | set(self._deck.files)
        with under("simulation"):
            self.inputs = Workspace.gather(home, files, links, made)
            self._deck = self._deck.locate(home, self.inputs)
            with under("stdin"):
                self._stdin = stdin and self._deck.require_input(stdin, self.inputs)
        self._privacy = Privacy(command, env or {}, self.inputs.carried, self._deck.files)
        if not dakota:
            self._deck.require_every(list(declared))
        super().__init__(declared, readers, goal, self._deck.formats)
        with under("simulation"):
            self._deck.fill(self._values(self.x0))

    def evaluate_in(self, directory: Path, x: ArrayLike, timeout: float | None = None) -> dict[str, Array]:
        """Like `evaluate`, in an empty directory that stays the caller's."""
        return self._run_in(directory, self._values(self.quantize(x)), [], timeout)

    def _run(self, values: Values, tables: list[Table]) -> dict[str, Array]:
        with workspace(self._privacy.screen) as directory:
            return self._run_in(directory, values, tables, None)

    def _masked(self, content: bytes) -> bytes:
        return self._privacy.mask(content)

    def _run_in(self, directory: Path, values: Values, tables: list[Table], timeout: float | None) -> dict[str, Array]:
        try:
            self._prepare(directory, values)
            self._execute(directory, values, timeout)
            return self._collect(directory, tables)
        except subprocess.TimeoutExpired:
            reason = "the program was stopped at the timeout"
        except (ReadError, OSError) as error:
            reason = str(error)
        tails = self._tail(directory / STDERR_FILE, "stderr") + self._tail(directory / STDOUT_FILE, "stdout")
        raise EvaluationFailed(plain_text(os.fsdecode(self._privacy.mask(os.fsencode(reason))) + tails))

    def match_counts(self, directory: Path) -> dict[str, int]:
        """How often each pattern matches, after `evaluate_in`."""
        texts, readers = _Texts(directory), self.readers.values()
        return {r.name: len(r.pattern.findall(texts[r.source])) for r in readers if r.pattern is not None}

    def _output_files(self, readers: Mapping[str, Reader]) -> set[str]:
        made = {STDOUT_FILE, STDERR_FILE, *((dakota_files.PARAMETERS, dakota_files.RESULTS) if self._dakota else ())}
        for name, reader in readers.items():
            if not reader.reads_text and name not in self._responses:
                raise ProblemError("say where to find it, with pattern, json or column", "outputs", name)
            if reader.output.file is not None:
                with under("outputs", name, "file"):
                    made.add(inside(reader.output.file))
                    if inside(reader.output.file) in self._deck.files:
                        raise ProblemError("a template writes this file, so its input could be taken for a result")
        return made

    def _prepare(self, directory: Path, values: Values) -> None:
        self.inputs.lay_out(directory, self._deck.fill(values))
        if self._dakota:
            number = random.SystemRandom().randrange(1, 1 << 31)  # drivers use it to keep their files apart
            text = dakota_files.parameters_file(values, self._responses, number, self._dakota == "aprepro")
            (directory / dakota_files.PARAMETERS).write_bytes(text)

    def _execute(self, directory: Path, values: Values, timeout: float | None) -> None:
        command = self._deck.command_line(values)
        env = {**os.environ, "PWD": str(directory), **self._deck.environment(values)}
        if self._dakota:
            env |= dakota_files.ENVIRONMENT | {"PATH": f"{directory}{os.pathsep}{env.get('PATH', os.defpath)}"}
        with (
            open(directory / self._stdin if self._stdin else os.devnull, "rb") as stdin,
            open(directory / STDOUT_FILE, "wb") as stdout,
            open(directory / STDERR_FILE, "wb") as stderr,
        ):
            code = _start(command, cwd=directory, env=env, stdin=stdin, stdout=stdout, stderr=stderr, timeout=timeout)
        if code in self._exit_codes or (code == 1 and _only_lacks_quit(self._tail(directory / STDERR_FILE, ""))):
            return
        ending = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        raise ReadError(f"{command[0]} {ending}")  # its arguments may be secret

    def _collect(self, directory: Path, tables: list[Table]) -> dict[str, Array]:
        texts = _Texts(directory)
        if self._complete and not self._complete.search(texts[STDOUT]):
            raise ReadError(f"stdout lacks '{self._complete.pattern}', so the program did not complete")
        found: dict[str, Array] = {}
        if self._dakota:
            text = texts[dakota_files.RESULTS]
            responses = dakota_files.read_results(text, self._responses)
            self._refuse_cut(dakota_files.RESULTS, dakota_files.RESULTS, text[-1:].isdigit() or text.endswith("."))
            found = {name: self.readers[name].from_document(responses, name, []) for name in responses}
        for name, reader in self.readers.items():
            if name not in found:
                try:
                    found[name], open_ended = reader.from_text(texts[reader.source], tables)
                    self._refuse_cut(name, reader.source, open_ended)
                except ReadError as error:
                    raise ReadError(f"output {name}: {error}") from None
        return {name: found[name] for name in self.readers}

    def _refuse_cut(self, name: str, source: str, open_ended: bool) -> None:
        """Some programs never end their last line. One that did so before has been cut off, perhaps in mid-number."""
        if not open_ended:
            self._terminated.add(name)
        elif name in self._terminated:
            raise ReadError(f"{source} breaks off in the middle of its last line")

    def _tail(self, path: Path, title: str) -> str:
        """More is read than is shown, so that a secret is masked even where the cut goes through it."""
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            size = path.stat().st_size
            file.seek(max(size - MASKED_BYTES, 0))
            text = self._privacy.mask(file.read(MASKED_BYTES))[-TAIL_BYTES:].decode(errors="replace").strip()
        return text and f"\n--- {'end of ' if size > TAIL_BYTES else ''}{title} ---\n{text}"


class _Texts(dict[str, str]):
    """An evaluation's output files, each read at most once."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def __missing__(self, source: str) -> str:
        path = self._directory / (STDOUT_FILE if source == STDOUT else source)
        if not path.is_file():
            raise ReadError(f"the program wrote no file {source}")
        if path.stat().st_size > MAX_OUTPUT_BYTES:
            raise ReadError(f"{source} is larger than the limit of {MAX_OUTPUT_BYTES >> 20} MiB")
        return self.setdefault(source, path.read_text("utf-8-sig", errors="replace"))


def _is_response(reader: Reader, dakota: bool) -> bool:
    return dakota and not reader.reads_text and reader.output.file in (None, dakota_files.RESULTS)


def _only_lacks_quit(stderr: str) -> bool:
    """In batch mode, ngspice ends every deck whose control block has no `quit` with this note and exit status 1."""
    return stderr.endswith(NGSPICE_NOTE) and not re.search("(?i)error|abort", stderr)


def _start(command: list[str], **how: Any) -> int:
    """A program just written is busy for as long as another thread's new child shares the writer's descriptor."""
    retries = BUSY_RETRIES
    while True:
        try:
            return run_program(command, **how)
        except OSError as error:
            if error.errno != errno.ETXTBSY or (retries := retries - 1) < 0:
                present = "/" in command[0] and Path(how["cwd"], command[0]).is_file()
                hint = ". A script needs a #! line that names an installed interpreter, and Unix line ends"
                raise ReadError(f"cannot start {command[0]}: {error.strerror}{hint * present}") from None
            time.sleep(0.01)

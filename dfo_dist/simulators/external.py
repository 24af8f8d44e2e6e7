"""What simulations share that run programs in a directory: starting them, and saying why one failed."""

import errno
import os
import signal
import subprocess
import time
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dfo_dist.problem import Array
from dfo_dist.runtime.programs import EvaluationFailed, plain_text, run_program, workspace
from dfo_dist.simulators.errors import ReadError
from dfo_dist.simulators.instructions import Instructions
from dfo_dist.simulators.privacy import Privacy
from dfo_dist.simulators.simulation import Simulation
from dfo_dist.simulators.tables import Table
from dfo_dist.simulators.templates import Values
from dfo_dist.simulators.workspace import Workspace

STDOUT_FILE, STDERR_FILE = "dfo-stdout.txt", "dfo-stderr.txt"
MAX_OUTPUT_BYTES = 256 << 20
TAIL_BYTES = 1500  # of each stream, so that both and the reason fit in the history
MASKED_BYTES = 1 << 16
BUSY_RETRIES = 20


class External(Simulation):
    inputs: Workspace
    _privacy: Privacy

    def evaluate_in(self, directory: Path, x: ArrayLike, timeout: float | None = None) -> dict[str, Array]:
        """Like `evaluate`, in an empty directory that stays the caller's."""
        return self._run_in(directory, self._values(self.quantize(x)), [], timeout)

    def match_counts(self, directory: Path) -> dict[str, int]:
        """How often each pattern matches, after `evaluate_in`."""
        return {}

    @abstractmethod
    def _carry_out(
        self, directory: Path, values: Values, tables: list[Table], timeout: float | None
    ) -> dict[str, Array]:
        """Write the inputs, run the programs and read the outputs. A ReadError or an OSError fails the evaluation."""

    def _run(self, values: Values, tables: list[Table]) -> dict[str, Array]:
        with workspace(self._privacy.screen) as directory:
            return self._run_in(directory, values, tables, None)

    def _masked(self, content: bytes) -> bytes:
        return self._privacy.mask(content)

    def _run_in(self, directory: Path, values: Values, tables: list[Table], timeout: float | None) -> dict[str, Array]:
        try:
            return self._carry_out(directory, values, tables, timeout)
        except subprocess.TimeoutExpired:
            reason = "the program was stopped at the timeout"
        except (ReadError, OSError) as error:
            reason = str(error)
        tails = self._tail(directory / STDERR_FILE, "stderr") + self._tail(directory / STDOUT_FILE, "stdout")
        raise EvaluationFailed(plain_text(os.fsdecode(self._privacy.mask(os.fsencode(reason))) + tails))

    def _read_numbers(self, files: list[Instructions], directory: Path) -> Array:
        parts = []
        for file in files:
            numbers, open_ended = file.apply(written(directory, file.target))
            self._refuse_cut(file.source, file.target, open_ended)
            parts.append(numbers)
        return np.concatenate(parts)

    @cached_property
    def _terminated(self) -> set[str]:
        """The outputs that this worker has seen end properly."""
        return set()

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


def execute(
    command: list[str], directory: Path, env: Mapping[str, str], timeout: float | None, stdin: str | None = None
) -> int:
    """The exit status. `env` adds to this node's environment, and the two streams are added to their files."""
    with (
        open(directory / stdin if stdin else os.devnull, "rb") as given,
        open(directory / STDOUT_FILE, "ab") as stdout,
        open(directory / STDERR_FILE, "ab") as stderr,
    ):
        env = {**os.environ, "PWD": str(directory), **env}
        return _start(command, cwd=directory, env=env, stdin=given, stdout=stdout, stderr=stderr, timeout=timeout)


def ending(program: str, code: int) -> str:
    """Name the program alone: its arguments may be secret."""
    how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
    return f"{program} {how}"


def written(directory: Path, name: str) -> Path:
    """An output file that can be read."""
    path = directory / name
    if not path.is_file():
        raise ReadError(f"the program wrote no file {name}")
    if path.stat().st_size > MAX_OUTPUT_BYTES:
        raise ReadError(f"{name} is larger than the limit of {MAX_OUTPUT_BYTES >> 20} MiB")
    return path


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

"""All that a run has learnt and spent: in memory, and in its folder if it has one."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from dfo_dist.methods.result import Result
from dfo_dist.methods.status import Status
from dfo_dist.runtime.executors.base import Evaluation
from dfo_dist.runtime.executors.worker import UNINFORMATIVE, Outcome, Report
from dfo_dist.runtime.record.accounts import Accounts
from dfo_dist.runtime.record.folder import Folder, as_json
from dfo_dist.runtime.record.history import History
from dfo_dist.runtime.record.journal import MERGED_RECORDS, Contents, Journal
from dfo_dist.runtime.record.problem import Problem

KEPT_FAILURES = 20  # whose files are kept
# A result's fields that are kept elsewhere, or are large.
UNSAVED = ("history", "training", "timing", "problem", "run_dir", "alive", "jac")


class Record:
    """Nothing in the folder changes before `open`, so a run that is refused leaves it as it was."""

    def __init__(self, problem: Problem, folder: Folder | None) -> None:
        self.problem, self.folder = problem, folder
        self.earlier = None if folder is None else folder.read_problem()
        if folder is not None:
            _check_same_kind(self.earlier, problem, folder)
        contents = Contents() if folder is None else folder.read_journal()
        self.history = History(problem.x0.size, problem.goal, contents.batches)
        self.accounts: Accounts = contents.accounts
        self.length: int | None = None  # of an output
        self.lowest = math.inf  # the value that an evaluation must beat for its files to be kept
        self.unread = contents.unread
        self._journal: Journal | None = None
        self._unwritten: list[Evaluation] = []
        self._begun, self._startup = self.accounts.wall, self.accounts.startup
        self._first_start = math.inf  # of this driver's evaluations
        self._slots = 0

    def saved_result(self) -> dict[str, Any] | None:
        """The result that the last driver ended with, if nothing was recorded after it."""
        saved = None if self.folder is None else self.folder.read_result()
        return saved if saved is not None and saved.pop("rows") == self.history.rows else None

    def converged(self) -> Status | None:
        """How the run converged before, if it did and the problem is still the same."""
        if self.earlier is None or as_json(self.earlier.document()) != as_json(self.problem.document()):
            return None
        saved = self.saved_result()
        return Status(saved["status"]) if saved is not None and saved["success"] else None

    def open(self) -> None:
        if self.folder is not None:
            with self._writing():
                if self.unread:
                    self.folder.set_aside(self.unread)
                if self.earlier is not None:
                    self.folder.write_result(None)
                self.folder.write_problem(self.problem)
                self._rewrite(self.folder)

    def tick(self, now: float, slots: int) -> None:
        """Bring the accounts up to `now`. There were `slots` workers since the last tick."""
        accounts = self.accounts
        if self._first_start == math.inf:
            accounts.startup = self._startup + now - self._begun
        else:
            accounts.offered += slots * (now - accounts.wall)
        accounts.wall, self._slots = now, slots

    def add(self, evaluation: Evaluation) -> None:
        """Record an evaluation. If its output has the wrong shape, it is recorded as failed and the error is raised."""
        try:
            self._check_output(evaluation)
        finally:
            self._count_startup(evaluation)
            report, history = evaluation.report, self.history
            files, report.files = report.files, {}
            best, row = report.value < self.lowest, history.rows
            self.lowest = min(self.lowest, report.value)
            history.add(evaluation)
            if self.folder is not None and self._journal is not None:
                self._unwritten.append(evaluation)
                with self._writing():
                    failed = report.outcome not in (Outcome.OK, *UNINFORMATIVE)
                    if files and (best or (failed and history.failures <= KEPT_FAILURES)):
                        self.folder.keep("best" if best else f"failures/{row}", files)

    def sync(self) -> None:
        """Make durable all that has been added."""
        if self._journal is not None and self._unwritten:
            with self._writing():
                for batch in self.history.batches_of(self._unwritten):
                    self._journal.append(batch)
                self._unwritten.clear()
                self._journal.sync()

    def complete(self, result: Result, alive: bool = False) -> Result:
        """Add to the optimizer's result what only a driver knows."""
        table = self.history.table()
        result.update(
            nfev=self.history.spent,
            nfail=self.history.failures,
            rounds=self.history.rounds,
            history=table,
            training=self.accounts.training(),
            timing=self.accounts.timing(table),
            problem=self.problem,
            run_dir=None if self.folder is None else str(self.folder.path),
            alive=alive,
        )
        return result

    def close(self, result: Result | None) -> None:
        if self.folder is None or self._journal is None:
            return
        self.sync()
        with self._writing():
            if self._journal.appended > MERGED_RECORDS:  # large batches are smaller on disk and much quicker to read
                self._journal.close()
                self._rewrite(self.folder)
            self._journal.close()
            if result is not None:
                saved = {name: value for name, value in result.items() if name not in UNSAVED}
                self.folder.write_result({"rows": self.history.rows, **saved})
        self._journal = None

    def _rewrite(self, folder: Folder) -> None:
        self._journal = Journal(folder.journal, self.history.schema, self.history.batches(), self.accounts)

    def _check_output(self, evaluation: Evaluation) -> None:
        output = evaluation.report.output
        if output is not None:
            try:
                self.length = self.problem.goal.checked_length(output, self.length)
            except ValueError as error:
                evaluation.report = Report(Outcome.FAILED, str(error), worker=evaluation.report.worker)
                raise

    def _count_startup(self, evaluation: Evaluation) -> None:
        """Start-up ended when the first evaluation began, which is known only once that one is back."""
        if evaluation.started < self._first_start:
            self.accounts.offered += self._slots * (min(self._first_start, self.accounts.wall) - evaluation.started)
            self._first_start = evaluation.started
            self.accounts.startup = self._startup + evaluation.started - self._begun

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """After one failed write nothing more is written, so the journal ends in one torn record at most."""
        try:
            yield
        except OSError as error:
            if self._journal is not None:
                self._journal.abandon()
                self._journal = None
            advice = "What was recorded is safe: make room, then run again with the same run_dir"
            message = f"Cannot write the run's record: {error.strerror or error}. {advice}"
            raise OSError(error.errno, message, self.folder and str(self.folder.path)) from error


def _check_same_kind(earlier: Problem | None, problem: Problem, folder: Folder) -> None:
    kinds = ("minimize", "least_squares")
    if earlier is None:
        taken = [path.name for path in (folder.journal, folder.path / "result.json") if path.exists()]
        if not taken:
            return
        difference = f"{taken[0]} but no run.json"
    elif earlier.x0.size != problem.x0.size:
        difference = f"a run with {earlier.x0.size} variables, but x0 has {problem.x0.size}: the dimension differs"
    elif earlier.least_squares != problem.least_squares:
        difference = f"a run of {kinds[earlier.least_squares]}, not of {kinds[problem.least_squares]}"
    else:
        return
    raise ValueError(f"{folder.path} holds {difference}. Choose another run_dir.")

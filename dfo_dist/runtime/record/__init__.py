"""All that a run has learnt and spent: in memory, and in its folder if it has one."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dfo_dist.methods.result import Result
from dfo_dist.problem import Array
from dfo_dist.runtime import log
from dfo_dist.runtime.executors.base import Evaluation
from dfo_dist.runtime.executors.worker import UNINFORMATIVE, WORST, Outcome, Report
from dfo_dist.runtime.record.accounts import Accounts
from dfo_dist.runtime.record.folder import Folder
from dfo_dist.runtime.record.history import History, Reread
from dfo_dist.runtime.record.journal import MERGED_RECORDS, Journal
from dfo_dist.runtime.record.problem import Problem

KEPT_FAILURES = 20  # whose files are kept


class Record:
    """Nothing in the folder changes before `open`, so a run that is refused leaves it as it was."""

    def __init__(self, problem: Problem, folder: Folder | None, reread: Reread | None = None) -> None:
        self.folder, self.earlier = folder, None if folder is None else folder.read()
        self.accounts, self._reread = self.earlier.accounts if self.earlier else Accounts(), reread
        self.verdict: Result | None = None  # with which the run converged before, if the problem is still the same
        if folder is not None:
            _check_same_kind(self.earlier.history.problem if self.earlier else None, problem, folder)
        self.pose(problem.sized_like(self.earlier.history.problem) if self.earlier else problem)
        self.length: int | None = None  # of an output
        self.lowest = WORST  # what an evaluation must beat for its files to be kept
        self._kept: Array | None = None  # the point whose files are in best/, if this driver put them there
        self._journal: Journal | None = None
        self._unwritten: list[Evaluation] = []
        self._begun, self._startup = self.accounts.wall, self.accounts.startup
        self._first_start = math.inf  # of this driver's evaluations
        self._slots = 0

    @property
    def keeps_files(self) -> bool:
        return self._journal is not None and self.folder is not None and self.folder.has_kept("best")

    @property
    def awaits_sizes(self) -> bool:
        return self.history.problem.unsized and self.earlier is not None and self.earlier.history.worked

    def pose(self, problem: Problem) -> None:
        """Take the earlier evaluations for this problem. They wait if the sizes of its outputs are unknown."""
        self.history = History(problem)
        if (earlier := self.earlier) is not None and not self.awaits_sizes:
            problem = problem.following(earlier.history.problem)
            self.history = earlier.history.under(problem, self._reread)
            if earlier.result and earlier.result.success and problem.same_as(earlier.history.problem):
                self.verdict = earlier.result

    def open(self) -> None:
        """Whichever of these steps is the last before a kill, the folder can be read."""
        if (folder := self.folder) is None:
            return
        with self._writing():
            if (earlier := self.earlier) is not None:
                if earlier.loss:
                    log.warning("In %s, %s. The run goes on without them.", folder.journal, earlier.loss)
                if earlier.unread:
                    folder.set_aside(earlier.unread)
                folder.write_result(None)
                if earlier.migrated:
                    Journal(folder.journal, earlier.history.schema, earlier.history.batches(), self.accounts).close()
            folder.write_problem(self.history.problem)
            self._rewrite(folder)
        self.earlier = None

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
            history.add(evaluation)
            self._unwritten += [evaluation] * (self._journal is not None)
            if report.rank < self.lowest:
                self.lowest = report.rank
                self.keep_best(evaluation)
            elif report.outcome not in (Outcome.OK, *UNINFORMATIVE) and history.failures <= KEPT_FAILURES:
                self._keep(f"failures/{history.rows - 1}", report)
            report.files = {}

    def keep_best(self, evaluation: Evaluation) -> None:
        if evaluation.output is not None and self._keep("best", evaluation.report) and self.folder is not None:
            self._kept = evaluation.x
            self.folder.discard("lowest")

    def shows_other_than(self, x: Array) -> bool:
        """Whether best/ holds the files of another point."""
        return self.keeps_files and (self._kept is None or not np.array_equal(self._kept, x))

    def sync(self) -> None:
        """Make durable all that has been added."""
        if self._journal is not None and self._unwritten:
            with self._writing():
                for batch in self.history.batches_of(self._unwritten):
                    self._journal.append(batch)
                self._unwritten.clear()
                self._journal.sync()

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
                self.folder.write_result(result, self.history.rows)
                if self.shows_other_than(result.x) and self.folder.discard("lowest"):
                    (self.folder.path / "best").rename(self.folder.path / "lowest")
        self._journal = None

    def _keep(self, name: str, report: Report) -> bool:
        if self.folder is None or self._journal is None or not report.files:
            return False
        with self._writing():
            self.folder.keep(name, report.files)
        return True

    def _rewrite(self, folder: Folder) -> None:
        self._journal = Journal(folder.journal, self.history.schema, self.history.batches(), self.accounts)

    def _check_output(self, evaluation: Evaluation) -> None:
        output, sizes = evaluation.report.output, evaluation.report.sizes
        if output is not None and sizes is not None:
            self._check_sizes(evaluation, sizes)
        elif output is not None:
            try:
                self.length = self.history.problem.goal.checked_length(output, self.length)
            except ValueError as error:
                evaluation.report = Report(Outcome.FAILED, str(error), worker=evaluation.report.worker)
                raise

    def _check_sizes(self, evaluation: Evaluation, sizes: tuple[int, ...]) -> None:
        """The first success sets them. Another evaluation with other sizes has failed, as one that is cut short."""
        before = self.history.problem
        try:
            self.history.problem = before.sized(sizes)
        except ValueError as error:
            reason = f"{error}: the number must be the same in each evaluation."
            evaluation.report = replace(evaluation.report, outcome=Outcome.FAILED, error=reason, output=None)
            evaluation.report.value = math.nan
        if before is not self.history.problem and self.folder is not None and self._journal is not None:
            with self._writing():
                self.folder.write_problem(self.history.problem)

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


def complete(result: Result, history: History, accounts: Accounts, folder: Folder | None, alive: bool) -> Result:
    """Add to the solver's result what only a driver knows."""
    table = history.with_residuals()
    result.update(
        nfev=history.spent,
        nfail=history.failures,
        rounds=history.rounds,
        history=table,
        training=accounts.training(),
        timing=accounts.timing(table),
        problem=history.problem,
        run_dir=folder and str(folder.path),
        alive=alive,
    )
    return result


def _check_same_kind(earlier: Problem | None, problem: Problem, folder: Folder) -> None:
    kinds, objectives = ("minimize", "least_squares"), ("a plain function", "a simulation with named outputs")
    if earlier is None:
        taken = [path.name for path in (folder.journal, folder.path / "result.json") if path.exists()]
        if not taken:
            return
        difference = f"{taken[0]} but no run.json"
    elif earlier.space.formats and problem.space.formats and earlier.names != problem.names:  # of two simulations
        difference = f"a run with the parameters {', '.join(earlier.names)}, not {', '.join(problem.names)}"
    elif earlier.x0.size != problem.x0.size:
        difference = f"a run with {earlier.x0.size} variables, but x0 has {problem.x0.size}: the dimension differs"
    elif bool(earlier.series) != bool(problem.series):
        difference = f"a run of {objectives[bool(earlier.series)]}, which can be the warm_start of a new one"
    elif earlier.least_squares != problem.least_squares and not problem.series:
        difference = f"a run of {kinds[earlier.least_squares]}, not of {kinds[problem.least_squares]}"
    else:
        return
    raise ValueError(f"{folder.path} holds {difference}. Choose another run_dir.")

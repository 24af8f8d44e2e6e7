"""The one loop. It owns the budget, the failures and the clock, whatever runs the evaluations."""

import math
from collections import Counter, deque
from functools import partial
from typing import Any

from dfo_dist.methods.status import Status
from dfo_dist.methods.threads import solver_threads
from dfo_dist.methods.trust_region.search import USEFUL_GRADIENTS, most_in_reserve
from dfo_dist.problem import Array
from dfo_dist.problem.samples import Purpose
from dfo_dist.runtime import log
from dfo_dist.runtime.checking import Reference
from dfo_dist.runtime.executors.base import Evaluation, Executor, Fitted, Solved
from dfo_dist.runtime.executors.worker import WORST, Outcome, Rank, Report, Trained
from dfo_dist.runtime.options import Options
from dfo_dist.runtime.pacing import Demand, Pace
from dfo_dist.runtime.planner import Plan, Planner
from dfo_dist.runtime.progress import Progress
from dfo_dist.runtime.record import Record
from dfo_dist.surrogates import TrainingJob

MOST_LOSSES = 4  # a point that is lost this often is taken to be the cause


class Driver:
    """A point is `waiting` for a slot, then `running`, then recorded and `arrived`, until the solver is told."""

    def __init__(self, planner: Planner, executor: Executor, record: Record, options: Options, progress: Progress):
        self._planner, self._executor, self._record, self._progress = planner, executor, record, progress
        self._workers = options.workers
        self._synchronous = options.synchronous or executor.serial
        self._threads = partial(solver_threads, planner.solver.space.n, repeatable=bool(options.synchronous))
        self._pace = Pace(executor.jitter)
        self._demand = Demand(self._workers or USEFUL_GRADIENTS * (planner.solver.space.n + 1))
        self._waiting: deque[Evaluation] = deque()
        self._running: dict[Evaluation, None] = {}
        self._arrived: list[Evaluation] = []
        self._first_arrival = 0.0  # of those in `_arrived`
        self._losses: Counter[int] = Counter()
        self._trained: Trained | None = None
        self._training = self._solving = self._training_failed = False
        self._width: int | None = None  # the workers that the solver last planned for
        self._reserve = 0  # points to have ready for the slots that come free while the solver works
        self._budget: float = math.inf
        self._status = Status.RUNNING
        self._consulted = 0.0  # the seconds of this step that were the trainer's
        if executor.plans:
            planner.solver.plan_with(self._consult)
        accounts = record.accounts
        self._deadline = executor.now() + (options.max_time or math.inf) - (accounts.wall - accounts.startup)

    def verify(
        self, references: list[Reference], starts: list[Array], done: list[Evaluation]
    ) -> list[Evaluation] | None:
        """Evaluate the `starts`, and recorded points again, and raise if those differ. None if the run is halted."""
        round_ = self._record.history.rounds + len(done)
        wanted = [(x, Purpose.START) for x in starts if not any((x == each.x).all() for each in done)]
        while wanted := wanted + [
            (each.x, Purpose.CHECK) for each in references for _ in range(each.more_checks(done))
        ]:
            self._executor.request(self._demand.count())
            done, wanted = done + self.evaluate(wanted, round_ := round_ + 1), []
            if self._halted():
                return None
        return done

    def evaluate(self, points: list[tuple[Array, Purpose]], round_: int) -> list[Evaluation]:
        """One round beside the method's, with all its files. It is not recorded, and may be cut short."""
        done: list[Evaluation] = []
        self._waiting = deque(Evaluation(x, purpose, round_, order) for order, (x, purpose) in enumerate(points))
        while (self._waiting or self._running) and self._interruption() is None:
            self._dispatch(WORST)
            for event in self._executor.wait(self._deadline):
                if isinstance(event, Evaluation):
                    del self._running[event]
                    done.append(event)
        return sorted(done, key=lambda evaluation: evaluation.order)

    def run(self) -> Status:
        try:
            while not self._halted():
                self._dispatch(self._record.lowest)
                self._take_events(min(self._solve_when_due(), self._deadline))
            if self._status not in (Status.INTERRUPTED, Status.MAX_TIME):
                self._await_stragglers()
        except KeyboardInterrupt:  # raised by the callback, or by a second Ctrl-C, which does not wait
            if self._executor.interrupted:
                raise
            self._status = Status.INTERRUPTED
        finally:
            self._running.clear()
            for evaluation in self._executor.cancel():
                self._keep(evaluation)
            self._record.sync()
        while self._solving:
            self._take_events(math.inf)
        self._planner.solver.stop(self._status)
        self._planner.tell(self._arrived)
        return self._status

    @property
    def status(self) -> Status:
        return self._status

    def _halted(self) -> bool:
        if self._status is Status.RUNNING and (reason := self._interruption()) is not None:
            self._status = reason
        return self._status is not Status.RUNNING

    def _interruption(self) -> Status | None:
        if self._executor.interrupted:
            return Status.INTERRUPTED
        return Status.MAX_TIME if self._executor.now() >= self._deadline else None

    def _slots(self) -> int:
        return min(self._executor.capacity(), self._workers or math.inf)  # type: ignore[return-value]

    def _dispatch(self, lowest: Rank) -> None:
        history, slots = self._record.history, self._slots()
        while self._waiting and len(self._running) < slots:
            evaluation = self._waiting.popleft()
            if history.spent + len(self._running) < self._budget:  # lost evaluations use up budget that was planned
                evaluation.submitted = self._executor.now()
                self._running[evaluation] = None
                self._executor.submit(evaluation, lowest)

    def _solve_when_due(self) -> float:
        """Start a step if there is news and no reason to wait. Return when to look again if nothing happens."""
        slots, in_flight = self._slots(), len(self._running) + len(self._waiting)
        width = (self._workers or slots) if self._synchronous else slots
        news = self._arrived or self._trained or width != self._width
        if self._solving or (self._synchronous and (in_flight or self._training)):
            return math.inf
        if not news:
            if slots and not in_flight and not self._training:
                raise RuntimeError("The method proposed no point, although it has not finished.")
            return math.inf
        if self._synchronous:
            self._arrived.sort(key=lambda evaluation: evaluation.order)
        elif (
            self._arrived and (due := self._pace.hold_until(self._first_arrival, self._running)) > self._executor.now()
        ):
            return due
        count = max(width + min(self._reserve, most_in_reserve(width, self._planner.solver.space.n)) - in_flight, 0)
        self._planner.solver.final_point = self._record.keeps_files
        step = partial(self._threads()(self._planner.step), self._arrived, self._trained, width, count)
        self._arrived, self._trained, self._width, self._solving = [], None, width, True
        self._executor.solve(step)
        return math.inf

    def _take_events(self, until: float) -> None:
        self._record.sync()  # only now, so that neither the workers nor the solver wait for the disk
        slots = max(self._slots(), len(self._running))
        for event in self._executor.wait(until):
            self._record.tick(self._executor.now(), slots)
            if isinstance(event, Evaluation):
                self._land(event)
            elif isinstance(event, Fitted):
                self._take_model(event)
            else:
                self._take_plan(event)
        self._record.tick(self._executor.now(), slots)
        self._progress.show(self._record, len(self._running), slots)

    def _land(self, evaluation: Evaluation) -> None:
        del self._running[evaluation]
        report = evaluation.report
        if report.outcome is Outcome.LOST:
            self._losses[evaluation.order] += 1
            if self._losses[evaluation.order] < MOST_LOSSES:
                self._waiting.appendleft(evaluation.repeated())
            else:
                evaluation.report = Report(Outcome.FAILED, f"This point was lost {MOST_LOSSES} times. {report.error}")
        elif report.outcome is Outcome.OK:
            self._pace.observe(evaluation)
        self._keep(evaluation)
        if self._executor.serial:  # the solver would be in the way
            self._record.sync()

    def _keep(self, evaluation: Evaluation) -> None:
        if self._executor.interrupted and evaluation.report.outcome is Outcome.FAILED:
            evaluation.report.outcome = Outcome.CANCELLED  # the signal reached the simulation too
        if not self._arrived:
            self._first_arrival = self._executor.now()
        self._record.add(evaluation)
        self._arrived.append(evaluation)

    def _take_model(self, event: Fitted) -> None:
        self._training, self._trained = False, event.trained
        self._record.accounts.fits.append(event.fit)
        self._warn_of(event.trained.error)

    def _consult(self, job: TrainingJob) -> Any:
        """On the solver's thread, while evaluations go on."""
        if (event := self._executor.consult(job)) is None:
            return None
        self._record.accounts.fits.append(event.fit)
        self._consulted += event.fit.finished - event.fit.started
        self._warn_of(event.trained.error)
        return event.trained.model

    def _warn_of(self, error: str | None) -> None:
        if error is not None and not self._training_failed:
            self._training_failed = True
            log.warning("A training job failed, and the run goes on without the trainer's help: %s", error)

    def _take_plan(self, event: Solved) -> None:
        plan: Plan = event.plan
        self._solving, self._budget = False, plan.budget
        self._record.accounts.solver += event.seconds - self._consulted
        self._consulted = 0.0
        if self._status is not Status.RUNNING:
            return
        stop = plan.advanced and self._planner.call_back()
        self._status = Status.CALLBACK if stop and plan.status is Status.RUNNING else plan.status
        if self._status is not Status.RUNNING:
            return
        self._waiting += plan.evaluations
        if not self._synchronous:
            self._reserve = self._pace.reserve(
                event.seconds, len(self._arrived), self._slots(), self._planner.solver.space.n
            )
        self._demand.observe(plan.rounds, len(self._running) + len(self._waiting), plan.filled)
        self._executor.request(min(self._demand.count(), plan.budget - self._record.history.spent))
        if plan.job is not None:
            self._training = True
            self._executor.train(plan.job)

    def _await_stragglers(self) -> None:
        until = min(self._executor.now() + self._executor.patience, self._deadline)
        while self._running and self._executor.now() < until and not self._executor.interrupted:
            self._take_events(until)

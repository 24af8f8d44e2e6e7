"""A method at work on one problem: what it is told, what it proposes, and whether the run is over."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dfo_dist.methods.base import Answer, Task
from dfo_dist.methods.choice import MAX_WORKERS, Choices, build_method
from dfo_dist.methods.diagnostics import ignored_variables, still_ignored
from dfo_dist.methods.margins import blame, describe_limits
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.outage import Outage
from dfo_dist.methods.result import Result
from dfo_dist.methods.status import Status
from dfo_dist.methods.uncertainty import describe
from dfo_dist.problem import Array
from dfo_dist.problem.arguments import whole
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.limits import Limited
from dfo_dist.problem.samples import Proposal, Purpose, Samples
from dfo_dist.problem.space import Space
from dfo_dist.surrogates import TrainingJob

DEFAULT_GRADIENTS = 500  # the default budget buys this many gradients, or this many full rounds if that is more
FAILED_START = 8  # the run ends when this many evaluations, and n + 1 at least, have failed and none has succeeded


class Solver:
    """Points are in the user's units. Only `review`, `propose` and `result` fit models."""

    def __init__(self, space: Space, goal: Goal, choices: Choices) -> None:
        self.space, goal = choices.pose(space, goal)
        self.final_point = False  # whether the caller will evaluate the answer once more, if it is no best draw
        self.samples = Samples(self.space, goal)
        self.nfev = 0  # evaluations told or charged
        self.rounds = 0  # the longest chain of evaluations that had to follow one another
        self._choices, rng = choices, np.random.default_rng(choices.seed)
        target = None if choices.target is None else choices.target / goal.report(1)
        self._task = Task(self.space, self.samples, 1, choices.known_noise, rng, target)
        self._outage, self._noise = Outage(self.samples), Noise(self._task)
        self._most_workers = 1
        self.workers = choices.workers or 1
        self._method = build_method(self._task, choices, self._noise)
        self._round_of: dict[Proposal, int] = {}
        self._stopped: Status | None = None
        self._seen = 0  # samples that the method has taken in
        self._training = self._on_target = False

    @property
    def goal(self) -> Goal:
        return self.samples.goal

    @property
    def workers(self) -> int:
        return self._workers

    @workers.setter
    def workers(self, count: int) -> None:
        self._task.workers = self._workers = whole(count, "workers", MAX_WORKERS)
        self._most_workers = max(self._most_workers, self._workers)

    @property
    def max_evals(self) -> int:
        evaluations, iterations = self._choices.max_evals, self._choices.max_iterations
        iterations = iterations or (np.inf if evaluations else DEFAULT_GRADIENTS)
        return int(min(evaluations or np.inf, iterations * self._iteration))

    @property
    def pending(self) -> int:
        return sum(map(len, self.samples.pending.values()))

    @property
    def status(self) -> Status:
        """Why the run is over, or `Status.RUNNING`."""
        status = self._status()
        ended = status.success or status is Status.SLOW_PROGRESS
        return Status.INFEASIBLE if ended and 0 < self.samples.rank(self.samples.winner)[0] < np.inf else status

    def _status(self) -> Status:
        worked = self.samples.best is not None
        if self._stopped is not None:
            return self._stopped
        if self._hopeless:
            return Status.RUNNING if self.pending else Status.OBJECTIVE_FAILED
        if self.space.n == 0 and worked:
            return Status.ALL_FIXED
        if self._outage.certain:
            return Status.OBJECTIVE_FAILED
        if self._on_target:
            return Status.TARGET
        if self._method.status is not None and not self._outage.suspected:
            return self._method.status if worked else Status.OBJECTIVE_FAILED
        if self._affordable <= 0:
            return Status.MAX_EVALS if worked else Status.OBJECTIVE_FAILED
        return Status.RUNNING

    @property
    def done(self) -> bool:
        return self.status is not Status.RUNNING

    @property
    def best(self) -> tuple[Array, float]:
        """The best evaluation so far, as x and `fun` (or `cost`). It is cheap, but under noise a lucky draw."""
        if (row := self.samples.winner) is None:
            return self.space.x0.copy(), np.nan
        return self.samples.points[row].copy(), self.goal.report(float(self.samples.objectives[row]))

    @property
    def ignored(self) -> list[int]:
        """Variables that have been changed alone, at the start, without any effect on the output."""
        return ignored_variables(self.space, self.samples)

    def restore(self, points: Array, outputs: Sequence[Array | None]) -> None:
        """Take evaluations free of charge, without copying their outputs. Those outside the space are left out."""
        for i in np.flatnonzero(self.space.contains(points)).tolist():
            proposal = self.samples.add(points[i], outputs[i])
            self._outage.absorb(proposal, bool(np.isnan(self.samples.values[-1])))
            self.rounds = max(self.rounds, self._round_of.get(proposal, 0))

    def resize(self, sizes: tuple[int, ...]) -> None:
        """Learn how many values each named output has."""
        if (goal := self.goal.sized(sizes)) is not self.goal:
            self.samples.aim(goal)

    def charge(self, evaluations: int, rounds: int = 0) -> None:
        self.nfev += evaluations
        self.rounds += rounds

    def review(self) -> None:
        """Have the method take in what is new."""
        samples, target = self.samples, self._task.target
        if self.space.n and len(samples) > self._seen and not self._hopeless:
            self._seen = len(samples)
            self._method.update()
            lucky = target is not None and samples.rank(samples.winner) <= (0, target)
            self._on_target = target is not None and lucky and self._method.answer().value <= target

    def propose(self, count: int) -> list[Proposal]:
        """Up to `count` points, each with its purpose."""
        self.review()
        count = min(count, self._affordable - self.pending)
        if count <= 0 or self._hopeless or self.done:
            return []
        if self.space.n:
            proposals = self._outage.propose(count)
            if len(proposals) < count and not self._outage.likely and self._method.status is None:
                proposals += self._method.propose(count - len(proposals))
        else:
            proposals = [] if self.pending else [Proposal(self.space.start, Purpose.START)]
        for proposal in proposals:
            self.samples.expect(proposal)
            self._round_of[proposal] = self.rounds + 1
        return [Proposal(self.space.point(proposal.x), proposal.purpose) for proposal in proposals]

    def stop(self, status: Status) -> None:
        """End the run for a reason that only the caller can see."""
        self._stopped = status

    def plan_with(self, consult: Callable[[TrainingJob], Any]) -> None:
        """Have dear rounds planned by this, which runs a job on a trainer and gives its result, or else None."""
        self._task.desk.consult = consult

    def training_job(self) -> TrainingJob | None:
        """Work for a trainer, if there is any and no earlier job is out. Answer it with `receive`."""
        if self._training or self.space.n == 0 or self.done:
            return None
        job = self._method.training_job()
        self._training = job is not None
        return job

    def receive(self, trained: Any) -> None:
        """Take what the job returned, or None if it could not be run."""
        self._training = False
        self._method.receive(trained)

    def result(self) -> Result:
        """The answer so far. It is complete at any time."""
        self.review()
        status, samples, goal, answer = self.status, self.samples, self.goal, self._answer()
        result = Result(
            x=samples.point(answer.x),
            fun=goal.report(answer.value) if not goal.squares else goal.own(answer.outputs),
            success=status.success,
            status=status,
            message=status.explain(answer.remark),
            nfev=self.nfev,
            nfail=int(np.isnan(samples.values).sum()),
            nit=-(-self.nfev // self._iteration) if self._choices.max_iterations else self._method.iterations,
            rounds=self.rounds,
            noise=abs(goal.report(answer.noise)),
            standard_error=abs(goal.report(answer.standard_error)),
            minima=[(samples.point(x), goal.report(value)) for x, value in answer.minima],
            ignored=still_ignored(self.space, self.ignored, answer),
            **answer.extras,
        )
        result.update(describe(samples, answer, status.success))
        if isinstance(goal, Limited):
            result.update(describe_limits(self.space, goal, answer, result))
            result.message = status.explain(" ".join(filter(None, (answer.remark, blame(result)))))
        return result

    @property
    def _iteration(self) -> int:
        """The evaluations that count as one iteration toward a limit: a gradient's, or a full round's."""
        return max(self.space.n + 1, self._most_workers)

    @property
    def _affordable(self) -> int:
        return self.max_evals - self.nfev - (self.final_point and self._noise.random)

    @property
    def _hopeless(self) -> bool:
        enough = max(FAILED_START, self.space.n + 1) if self.space.n else 1
        return self.samples.best is None and len(self.samples) >= enough

    def _answer(self) -> Answer:
        samples = self.samples
        if samples.best is None:
            return Answer(
                self.space.start,
                np.full(1 + (self.goal.units.size if isinstance(self.goal, Limited) else 0), np.nan),
                np.nan,
            )
        if self.space.n == 0:
            return Answer(self.space.start, samples.outputs([samples.best])[0], float(samples.objectives[samples.best]))
        return self._method.answer()

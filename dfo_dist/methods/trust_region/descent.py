"""One descent: from an incumbent to a local minimum, a batch at a time."""

from dataclasses import dataclass

import numpy as np

from dfo_dist._knobs import K
from dfo_dist.methods.base import Task
from dfo_dist.methods.samples import Proposal, Purpose
from dfo_dist.methods.status import Status
from dfo_dist.methods.trust_region.local import Local, Modeller
from dfo_dist.methods.trust_region.noise import NoiseChecks
from dfo_dist.methods.trust_region.perturbations import directions, most_informative, reflect, scatter
from dfo_dist.methods.trust_region.progress import Progress
from dfo_dist.methods.trust_region.subproblem import Subproblems, Trials
from dfo_dist.surrogates import Array

LOG = None


@dataclass(frozen=True)
class Expectation:
    """What was expected of a point when it was proposed. Results may come late, so each carries its own."""

    base: float  # the incumbent's value
    gain: float
    length: float
    radius: float
    shortest: float | None  # for the leading trial step, the length of the shortest one beside it


class Descent:
    def __init__(
        self, task: Task, checks: NoiseChecks, modeller: Modeller, progress: Progress, row: int, scale: Array, radius: float
    ) -> None:
        self._task, self._checks, self.modeller, self._progress = task, checks, modeller, progress
        self.row, self.value, self.scale, self.radius = row, float(task.samples.values[row]), scale, radius
        self.width = 1  # the workers that it has
        self.local: Local | None = None
        self.outcome: Status | None = None
        self.iterations = 0
        self.expected: dict[Proposal, Expectation] = {}  # of its points that are queued or pending
        self._arrived: list[tuple[int, Expectation | None]] = []
        self._queue: list[Proposal] = []
        self._trials: Trials | None = None
        self._trials_spent = False
        self._gain: float | None = None
        self._failed = False  # the last leading step, and all beside it
        self._doubted = False
        self._turn = 0
        self._last_length = radius

    @property
    def x(self) -> Array:
        return self._task.samples.x[self.row]

    @property
    def pending(self) -> int:
        return len(self.expected) - len(self._queue)

    def absorb(self, row: int) -> None:
        self._arrived.append((row, self.expected.pop(self._task.samples.proposals[row], None)))

    def withdraw(self, proposal: Proposal) -> None:
        """Forget a proposal that will not be evaluated."""
        self.expected.pop(proposal, None)

    def update(self, force: bool = False) -> None:
        """Refit, if enough has arrived to be worth it."""
        values = self._task.samples.values
        news = any(
            values[row] < self.value and expected and expected.shortest is not None for row, expected in self._arrived
        )
        due = force or news or not self.pending or len(self._arrived) >= self._stride
        if self.outcome is None and (self.local is None or (self._arrived and due)):
            for proposal in self._queue:
                self.withdraw(proposal)
            arrived, self._arrived, self._queue = self._arrived, [], []
            self._iterate(arrived)

    def propose(self, count: int) -> list[Proposal]:
        if len(self._queue) < count:
            self.update(force=True)
        if self.outcome is not None:
            return []
        if len(self._queue) < count:
            self._queue += self._plan(max(count - len(self._queue), self._stride))
        batch, self._queue = self._queue[:count], self._queue[count:]
        return batch

    def adopt(self, points: Array) -> None:
        """Evaluate these steps of another surrogate next."""
        if self.local is not None:
            self._queue[:0] = self._expect(self.local, self.local.steps(points), [Purpose.SURROGATE] * len(points))

    @property
    def _stride(self) -> int:
        """While results trickle in, the model is refitted after this many."""
        return -(-self.width // K("stride", 8))

    def _iterate(self, arrived: list[tuple[int, Expectation | None]]) -> None:
        samples, checks, n = self._task.samples, self._checks, self._task.space.n
        self.iterations += 1
        before = self.row
        self._choose_incumbent([row for row, _ in arrived])
        if (local := self.local) is None:
            self.radius /= 4
            self.outcome = Status.SLOW_PROGRESS if self.radius < 1e-12 else None
            return
        self._adapt_radius(local, arrived, before)
        self._trials, self._trials_spent = self._solve(local), False
        self.modeller.carry(local, self._trials.hessians[0])

        perturbations = sum(samples.proposals[row].purpose != Purpose.TRIAL for row, expected in arrived if expected)
        effort = len(arrived) / max(n + 1, self.width) if self.iterations > 1 else 0
        outcome = self._progress.judge(local, self._trials, self.value, self.radius, checks.noisy, perturbations, effort)
        if self._failed or outcome:
            checks.repeat(self.x)
        fit = local.model.fit
        if self._progress.stagnant >= 2 or outcome is Status.SLOW_PROGRESS:
            deviation = np.sqrt(fit.centre_noise * fit.variance) * local.unit
            if deviation > 1e-12 * np.sqrt(fit.data.sizes[-1]) * local.unit:
                checks.suspect(self.x, self.scale, deviation)
        self.outcome = outcome
        if LOG:
            k = local.model.kernel
            LOG(f"f={self.value:.6g} r={self.radius:.2g} fail={self._failed} noise={local.noise:.2g} {checks.noisy} gain={self._trials.gains*local.value_unit} L={local.lengths(self._trials.steps)} w={np.round(np.log10(k.weights)).astype(int)} a={np.round(np.log10(k.stretch),1)} x={self.x} {outcome}")

    def _choose_incumbent(self, rows: list[int]) -> None:
        """Move to the best point and fit a model there. Under noise, the best is the best by that model."""
        samples, noisy = self._task.samples, self._checks.noisy
        before = self.row
        for row in rows:
            if samples.values[row] < self.value:
                self.row, self.value = row, float(samples.values[row])
        doubt = (noisy and not self._doubted) or (self.row == before and len(rows) > K("doubtn", 0) and self._failed)
        self._doubted = noisy
        self.local = self.modeller.fit(self.row, self.scale, self.width, len(rows), noisy, doubt)
        if self.local is None:
            return
        if not noisy:
            self.value = float(samples.values[self.row])
            return
        candidates = np.r_[self.row, before, self.local.rows]
        estimates, deviations = self.local.estimates(samples.x[candidates])
        # A point that the model passes over as a blow-up is no candidate, whatever the model says there.
        plausible = samples.values[candidates] <= samples.values[before] + 10 * self.local.noise
        best = candidates[np.argmin(np.where(plausible, estimates + K("incdev", 0.5) * deviations, np.inf))]
        if (samples.x[best] != self.x).any():
            self.row = int(best)
            self.local = self.modeller.fit(self.row, self.scale, self.width, 0, noisy, False) or self.local
        self.value = self.local.value

    def _adapt_radius(self, local: Local, arrived: list[tuple[int, Expectation | None]], before: int) -> None:
        values, noisy = self._task.samples.values, self._checks.noisy
        pace = min(1, self.width / (self._task.space.n + 1)) ** K("cex", 0.5)  # a narrow batch is weak evidence
        allowance = K("allow", 2) * local.noise if noisy else 0
        self._failed = False
        for row, expected in arrived:
            if expected is None:
                continue
            if row == self.row != before:
                agreement = (expected.base - self.value + allowance) / max(expected.gain, 1e-300)
                growth = K("g1", 3.0) if agreement > 0.6 else K("g2", 1.5) if agreement > 0.1 else K("g3", 1.0)
                floor = K("nfl", 0.8) if noisy else K("fl", 0.5)
                self.radius = max(growth * expected.length, expected.radius * floor**pace)
                self._failed = False
                return
            if expected.shortest is not None and not values[row] < expected.base and self.value >= expected.base - allowance:
                self._failed = True
                if not values[row] < expected.base + allowance:
                    shrink = np.clip(K("sh", 0.5) * expected.shortest / expected.radius, K("shmin", 0.1), 0.5)
                    shrink = max(shrink, K("nsh", 0.5)) if noisy or np.isnan(values[row]) else shrink
                    self.radius = min(self.radius, expected.radius * shrink**pace)

    @property
    def _trial_count(self) -> int:
        width, n = self.width, self._task.space.n
        spare = max(K("mintr", 2), width - n) if width > n else int(K("trfrac", 0.3) * width)
        return max(1, min(K("maxtr", 8), max(K("mintr", 2), width // K("trdiv", 5)), spare, width - 1))

    def _solve(self, local: Local) -> Trials:
        count, ls, n = self._trial_count, self._task.least_squares, self._task.space.n
        count = min(count + 2 * (count > 1), max(4, 600 // n))
        boldness = np.array(K("lvls" if ls else "lvsc", [0, -1, 1, -2, 2.5, -0.5, 5, 0.5, -3, 1.5, 3.5, -1.5]))[:count]
        cautions = (K("kls", 1.0) if ls else K("ksc", 0.5)) * K("kb", 3.0) ** -boldness
        if self._gain is None:
            self._gain = float(np.median(np.abs(self._task.samples.values[local.rows] - self.value)))
        radii = self.radius * K("rb", 2.5) ** boldness
        trials = Subproblems(local.model, local.region, radii, cautions, self._gain / local.value_unit).solve()
        self._gain = max(trials.gains[0] * local.value_unit, 1e-3 * self._gain)
        return trials

    def _plan(self, count: int) -> list[Proposal]:
        """Trial steps that are not yet under way, then perturbations around them all."""
        task, local, trials = self._task, self.local, self._trials
        if local is None or trials is None:
            moves = self.radius * self.scale * directions(task.rng, count, task.space.n) / 4
            points = reflect(self.x, moves, task.space.lower, task.space.upper)
            proposals = [Proposal(x, Purpose.GEOMETRY) for x in points]
            self.expected.update(dict.fromkeys(proposals, Expectation(self.value, 0, self.radius, self.radius, None)))
            return proposals
        n = task.space.n
        underway = local.steps(np.array([proposal.x for proposal in self.expected]).reshape(-1, n))
        is_trial = np.array([proposal.purpose == Purpose.TRIAL for proposal in self.expected], dtype=bool)
        distinct = _distinct(local, trials.steps, underway[:0])[: self._trial_count]
        unsure = self.width == 1 and (self._progress.settled or (self._failed and K("alt", 1)) or len(local.rows) < n and self.iterations % 2 == 0)
        chosen = [] if unsure or self._trials_spent else _distinct(local, trials.steps[distinct], underway[is_trial])
        if count < self.width:  # results are trickling in: send the leading step, and the others in turn
            quota = -(-count * self._trial_count // self.width)
            self._turn += 1
            chosen = sorted(chosen, key=lambda i: (i > 0 or self._turn % K("leadturn", 2) == 0, (i + self._turn) % len(distinct)))[:quota]
        steps = trials.steps[distinct][chosen][:count]
        self._trials_spent = True

        spare = count - len(steps)
        centres = distinct[: max(1, (self.width - len(distinct)) // n)] if distinct and not unsure else []
        turns = [(self._turn + i) % max(len(centres), 1) for i in range(spare)]
        if distinct and not unsure:
            self._last_length = float(local.lengths(trials.steps[distinct[0]]))
        pools = [
            scatter(task.rng, step, self._shape(local, hessian, width), 2 * turns.count(i) + min(2 * n, 100) + 10, local.region)
            for i, (step, hessian, width) in enumerate(
                [(trials.steps[i], trials.hessians[i], K("spreadls" if task.least_squares else "spread", 0.1) * local.lengths(trials.steps[i])) for i in centres]
                or [(np.zeros(n), trials.hessians[0], K("geow", 0.3) * min(self._last_length, self.radius))]
            )
        ] if spare else []
        around = most_informative(local.model, np.vstack([underway, steps]), pools, sorted(turns)) if spare else steps[:0]
        purposes = [Purpose.TRIAL] * len(steps) + [Purpose.PERTURBATION if centres else Purpose.GEOMETRY] * spare
        return self._expect(local, np.vstack([steps, around]), purposes, lead=0 in chosen)

    def _shape(self, local: Local, hessian: Array, width: float) -> Array:
        """The semi-axes of the perturbations: `width`, or as much more as the noise requires in each direction."""
        model, inverse = local.model, local.model.kernel.inverse_metric
        curvatures, axes = np.linalg.eigh(np.nan_to_num(inverse @ hessian @ inverse.T, posinf=0, neginf=0))
        variance = model.fit.centre_noise * model.fit.variance
        signal = K("sigls", 100) * variance if model.least_squares else K("sig", 20) * np.sqrt(variance)
        needed = np.sqrt(signal / (np.abs(curvatures) + 1e-300))
        least = max(width, 1e-7 * min(1, np.abs(local.x / local.scale).max() + 1e-3), 1e-12 * np.abs(local.x / local.scale).max())
        most = max(K("capn", 1.0) * self.radius, K("capabs", 0.1)) if self._checks.noisy else K("cap", 1.0) * self.radius
        widths = np.maximum(least, np.minimum(needed, most))
        return (axes * widths).T @ inverse

    def _expect(self, local: Local, steps: Array, purposes: list[Purpose], lead: bool = False) -> list[Proposal]:
        space, lengths = self._task.space, local.lengths(steps)
        gains = -local.model.predict(steps)[0] * local.value_unit
        points = local.x + steps * local.scale
        # A step that the subproblem put on a bound lands on it exactly, whatever the rounding.
        points = np.where(steps <= local.region.lower, space.lower, np.where(steps >= local.region.upper, space.upper, points))
        proposals = [Proposal(x, purpose) for x, purpose in zip(points, purposes, strict=True)]
        for i, proposal in enumerate(proposals):
            shortest = float(lengths[: purposes.count(Purpose.TRIAL)].min()) if lead and i == 0 else None
            self.expected[proposal] = Expectation(self.value, gains[i], lengths[i], self.radius, shortest)
        return proposals


def _distinct(local: Local, steps: Array, taken: Array) -> list[int]:
    """The steps that differ notably from the incumbent, from `taken` and from one another."""
    kept, others = [], np.vstack([taken, np.zeros(len(local.x))])
    for i, step in enumerate(steps):
        if local.lengths(others - step).min() > K("dedupe", 0.05) * local.lengths(step) and (local.x + step * local.scale != local.x).any():
            kept.append(i)
            others = np.vstack([others, step])
    return kept

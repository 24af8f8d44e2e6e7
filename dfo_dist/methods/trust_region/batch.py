"""Planning a round from one model: trial steps of several radii, and perturbations around them."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from dfo_dist.methods.desk import Kept, beside_model
from dfo_dist.methods.trust_region.discrete import alternatives, rounded_trials
from dfo_dist.methods.trust_region.grid import pin
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.perturbations import most_informative, principal, scatter
from dfo_dist.methods.trust_region.progress import Standing
from dfo_dist.methods.trust_region.radius import Expectation, Stride
from dfo_dist.methods.trust_region.sequential import Sequential
from dfo_dist.methods.trust_region.subproblem import Subproblems, Trials
from dfo_dist.methods.yardsticks import HORIZON, SIGNIFICANT
from dfo_dist.problem import Array
from dfo_dist.problem.arrays import finite, host, like, namespace
from dfo_dist.problem.samples import Proposal, Purpose
from dfo_dist.surrogates.taylor import TaylorModel

BOLDER = 2.5  # each rung of the trial steps' ladder widens the radius, and lowers the caution, by this factor
MOST_TRIALS, WORKERS_PER_TRIAL = 8, 5
ALIKE = 0.05  # of a step's length
SPREAD = 0.04  # of a step's length: how far its perturbations lie from it
GEOMETRY_SPREAD = 0.3  # of recent steps
SIGNAL, SIGNAL_SQUARES = 20, 300  # the curvature over a perturbation, in deviations or variances of the noise
RISE = 10  # tolerances: no perturbation need change the objective by less, and so be swamped by unnoticed noise


def trial_count(local: Local, width: int) -> int:
    """How many of a batch of `width` points are trial steps. A whole gradient comes first, if one fits."""
    n = len(local.x)
    each = n + 1 if local.goal.squares else WORKERS_PER_TRIAL  # a fit's step is of little use without its slopes
    spare = max(2, width - n) if width > n else min(int(0.3 * width), 2)
    return max(1, min(MOST_TRIALS, max(2, width // each), spare, width - 1))


def confirming_points(n: int) -> int:
    """Near the end, only the slopes at one point are still worth paying for."""
    return 2 * n + 3


@beside_model
def solve_trials(
    local: Local, width: int, stride: Stride, negligible: float, visited: Counter[bytes]
) -> tuple[Local, Trials, Array, Stride]:
    """The model, with any variables held that the steps cannot move; the steps, the leading one first; and those
    to other values of discrete variables that must be tried before the descent can end.

    Two more are solved than are wanted, since some will coincide, unless they are dear.
    """
    count = trial_count(local, width)
    count = min(count + 2 * (count > 1), max(4, 600 // len(local.x)))
    rungs = (np.arange(count) + 1) // 2 * (-1) ** np.arange(count)  # 0, -1, 1, -2, 2 and so on
    boldness = BOLDER ** (0.5 - rungs if local.of_outputs else rungs)  # models of several outputs hold farther out
    radii, cautions = stride.radius * boldness, stride.caution / boldness
    held: Local | None = local
    while held is not None:
        local, gain = held, stride.gain / held.value_unit
        if local.goal is local.goal.plain:
            trials = Subproblems(local.model, local.region, radii, cautions, gain).solve()
        else:
            trials = Sequential(
                local, np.zeros((count, len(local.x))), local.space.discrete, radii, cautions, gain
            ).solve()
        held = pin(local, trials, negligible) if local.space.rounded else None
    others = trials.take([])
    if local.space.discrete.any():
        found = alternatives(local, visited, width, stride.radius, stride.caution, gain, negligible)
        better = min(int((-found.merits > trials.gains[0]).sum()), count)
        if better:  # among fine levels the best few are alike, so bolder steps follow the first
            bolder = rounded_trials(local, radii, cautions, gain).then(found.trials.take([*range(1, better)]))
            trials = found.trials.take([0]).then(bolder).then(trials)
        others = found.trials
    promised = trials.gains[0] * local.value_unit
    return (
        local,
        trials,
        others.steps,
        replace(stride, promised=promised, gain=max(promised, stride.gain / 10, local.noise)),
    )


@dataclass(frozen=True)
class Batch:
    """The points worth evaluating after one fit, whose incumbent has this `value`."""

    local: Local
    trials: Trials
    others: Array
    stride: Stride
    standing: Standing
    value: float
    width: int  # of a full batch
    noisy: bool

    @property
    def held(self) -> TaylorModel | Kept:
        return self.local.held

    @beside_model
    def plan(
        self, count: int, pending: list[Proposal], stepped: bool, suggested: Array, turn: int, seed: int
    ) -> dict[Proposal, Expectation]:
        """Trial steps unless it has `stepped` before, then the hopeful `suggested` points, then perturbations."""
        local, rng = self.local, np.random.default_rng(seed)
        underway = local.steps(np.array([proposal.x for proposal in pending]).reshape(-1, len(local.x)))
        is_trial = np.array([proposal.purpose == Purpose.TRIAL for proposal in pending], dtype=bool)
        stay = (count == 1 and self.standing.settled and not len(self.others)) or (
            self.width == 1 and self._needs_geometry(turn)
        )
        steps, leads = self._trial_steps(0 if stay or stepped else count, underway[is_trial], turn)
        planned = self._expect(steps, Purpose.TRIAL, leads)
        if len(self.others) and not stepped:
            room = (
                count - len(planned)
                if self.standing.nearly or local.space.discrete.all()
                else (count - len(planned)) // 3
            )
            others = self.others[_unlike(local, self.others, np.vstack([underway, steps]), self.standing.nearly)][:room]
            planned, steps = planned | self._expect(others, Purpose.TRIAL), np.vstack([steps, others])
        if len(suggested) and len(planned) < max(count, 2):
            gains, deviations = local.gains(local.steps(suggested))
            hopes = gains + 2 * deviations  # the most hopeful step is tried whatever this model makes of it
            planned |= self._expect(local.steps(suggested[(hopes > 0) | (hopes == hopes.max())]), Purpose.SURROGATE)
        if len(planned) < count:
            taken = np.vstack([underway, steps])
            planned |= self._expect(*self._perturbations(count - len(planned), taken, turn, rng, stay))
        return planned

    def _trial_steps(self, count: int, underway: Array, turn: int) -> tuple[Array, bool]:
        """The trial steps among `count` points, none like one `underway`; and whether the first is the leading one."""
        distinct = self._distinct()
        chosen = [distinct[i] for i in _unlike(self.local, self.trials.steps[distinct], underway)]
        if count < self.width:  # results are trickling in, so the steps take turns, the leading one most often
            chosen.sort(key=lambda i: (i > 0 or turn % 2 == 0, (distinct.index(i) + turn) % len(distinct)))
            share = trial_count(self.local, self.width)
            room = share + self.width // 8 - len(underway)  # the other workers are for perturbations
            chosen = chosen[: max(0, min(-(-count * share // self.width), room))]
        return self.trials.steps[chosen[:count]], chosen[:1] == distinct[:1] != []

    def _perturbations(
        self, count: int, planned: Array, turn: int, rng: np.random.Generator, stay: bool
    ) -> tuple[Array, Purpose]:
        """Points around as many trial steps as can have a whole gradient each; or, to `stay`, around the incumbent."""
        local, trials, n = self.local, self.trials, len(self.local.x)
        distinct = [] if stay else self._distinct()
        centres = [
            (trials.steps[i], self._shape(trials.hessians[i], SPREAD * float(local.lengths(trials.steps[i]))))
            for i in distinct[: max(1, (self.width - len(distinct)) // n)]
        ]
        reach = min(self.stride.reach, self.stride.radius) * (not self.standing.settled)
        centres = centres or [(np.zeros(n), self._shape(trials.hessians[0], GEOMETRY_SPREAD * reach))]
        turns = sorted((turn + i) % len(centres) for i in range(count))
        pools = [
            scatter(rng, centre, shape, turns.count(i) + min(turns.count(i) + 2 * n, 200) + 10, local.region)
            for i, (centre, shape) in enumerate(centres)
        ]
        if n >= self.width:  # chance would miss the stale slopes
            pools = [np.vstack([principal(rng, local.model, *centres[0], local.region), pools[0]])]
        if local.space.discrete.any():
            pools = [_levelled(local, pool, centre, rng) for pool, (centre, _) in zip(pools, centres, strict=True)]
        points = most_informative(local.model, planned, pools, turns)
        return points, Purpose.PERTURBATION if distinct else Purpose.GEOMETRY

    def _needs_geometry(self, turn: int) -> bool:
        """One worker must choose between a step and a better model. A step that the noise would drown says nothing."""
        growing = len(self.local.rows) < len(self.local.x) and turn % 2 == 0
        faint = self.noisy and self.stride.promised < SIGNIFICANT * self.local.noise
        return self.stride.failed or growing or (faint and turn % 4 != 0)

    def _expect(self, steps: Array, purpose: Purpose, leads: bool = False) -> dict[Proposal, Expectation]:
        if not len(steps):
            return {}
        (gains, deviations), lengths = self.local.gains(steps), self.local.lengths(steps)
        return {
            Proposal(x, purpose): Expectation(
                self.value,
                gains[i],
                deviations[i],
                lengths[i],
                self.stride.radius,
                lengths.min() if leads and not i else None,
            )
            for i, x in enumerate(self.local.points(steps))
        }

    def _distinct(self) -> list[int]:
        return _unlike(self.local, self.trials.steps, self.trials.steps[:0])[: trial_count(self.local, self.width)]

    def _shape(self, hessian: Array, width: float) -> Array:
        """A map from the unit sphere to perturbations: of `width`, or as much more as noise needs in each direction."""
        local, inverse = self.local, self.local.model.kernel.inverse_metric
        curvatures, axes = namespace(inverse).linalg.eigh(finite(inverse @ like(hessian, inverse) @ inverse.T))
        variance = local.output_noise
        signal = SIGNAL_SQUARES * variance if local.goal.squares else SIGNAL * np.sqrt(variance)
        signal = max(signal, 2 * RISE * self.standing.negligible / local.value_unit)
        needed = np.sqrt(signal / (np.abs(host(curvatures)) + 1e-300))
        size = np.abs(local.x / local.scale).max()
        least = max(
            width, self.stride.grain, 1e-7 * min(1, size + 1e-3), 1e-14 * size
        )  # or rounding in x would swamp them
        most = max(self.stride.radius, HORIZON * (self.noisy or self.standing.settled))
        widths = like(np.maximum(least, np.minimum(needed, most)), axes)
        return host((axes * widths) @ axes.T @ inverse) * ~local.space.discrete


def _levelled(local: Local, pool: Array, centre: Array, rng: np.random.Generator) -> Array:
    """With a neighbour in each discrete variable, unless the centre has the incumbent's values, whose own are tried."""
    space, x = local.space, local.space.snap(local.points(centre))
    if (x == local.x)[space.discrete].all() and not space.discrete.all():
        return pool
    sides = np.where(centre == 0, rng.choice([-1, 1], len(x)), np.sign(centre)).astype(int)
    for row, i in enumerate(np.flatnonzero(space.discrete).tolist() * (1 + 4 * space.discrete.all())):
        origin = x if row < space.discrete.sum() else local.points(pool[rng.integers(min(row, len(pool)))])
        moved = [
            space.stepped(origin, i, side * sides[i] * rng.choice([1, 1 - 2 * (origin is not x)])) for side in (1, -1)
        ]
        pool[row % len(pool)] = next((local.steps(each) for each in moved if each is not None), pool[row % len(pool)])
    return pool


def _unlike(local: Local, steps: Array, taken: Array, by_level: bool = False) -> list[int]:
    """The steps that differ notably, or else `by_level`, from the incumbent, from `taken` and from one another."""
    kept, others = [], np.vstack([taken, np.zeros(len(local.x))])
    for i, step in enumerate(steps):
        levels = (np.abs(others - step)[:, local.space.discrete] > 1e-9).any(axis=1) & by_level
        apart = ((local.lengths(others - step) > ALIKE * local.lengths(step)) | levels).all()
        if apart and (local.points(step) != local.x).any():
            kept.append(i)
            others = np.vstack([others, step])
    return kept

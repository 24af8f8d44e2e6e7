"""The local model: which evaluations it is fitted to, and what carries over from one fit to the next."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import qr

from dfo_dist._knobs import K
from dfo_dist.methods.base import Task
from dfo_dist.methods.space import Space
from dfo_dist.methods.trust_region.failures import find_wall
from dfo_dist.methods.trust_region.noise import NoiseChecks
from dfo_dist.methods.trust_region.subproblem import Region
from dfo_dist.surrogates import Array, Indices
from dfo_dist.surrogates.kernel import Error, Kernel, Prior
from dfo_dist.surrogates.likelihood import CPU, Data, Factorisation, TuningJob, cap_noise, factorise, scan_noise, tune
from dfo_dist.surrogates.taylor import TaylorModel

EPSILON = float(np.finfo(float).eps)
MOST_POINTS = 3000
CHEAP_POINTS = 200  # a fit to more points than this is tuned for fewer iterations
BLOW_UP = 1e20  # a change in the objective this many times the usual says nothing about the incumbent's surroundings
LOOK_BACK = 6  # windows' worth of the newest samples that a fit chooses from, so that its cost does not grow


@dataclass(frozen=True)
class Local:
    """A model about the incumbent `x`, in steps of the variables' `scale` and multiples of the outputs' `unit`."""

    x: Array
    scale: Array
    unit: float
    model: TaylorModel
    region: Region
    space: Space
    rows: Indices  # the samples that it was fitted to
    outputs: int

    @property
    def value_unit(self) -> float:
        return self.unit**2 if self.model.least_squares else self.unit

    @property
    def value(self) -> float:
        return self.model.value * self.value_unit

    def steps(self, points: Array) -> Array:
        return (points - self.x) / self.scale

    def points(self, steps: Array) -> Array:
        """The inverse of `steps`. A step to a bound lands on it exactly, whatever the rounding."""
        inside = np.where(steps >= self.region.upper, self.space.upper, self.x + steps * self.scale)
        return np.where(steps <= self.region.lower, self.space.lower, inside)

    def lengths(self, steps: Array) -> Array:
        return np.linalg.norm(steps @ self.model.kernel.metric, axis=-1)

    def estimates(self, points: Array) -> tuple[Array, Array]:
        """The objective at these points, and the standard deviation of its change from the incumbent."""
        changes, variances = self.model.predict(self.steps(points))
        return self.value + changes * self.value_unit, self._deviation(variances)

    @property
    def output_noise(self) -> float:
        """The variance of one evaluation's outputs here, summed over them, in `unit`s."""
        return self.model.fit.centre_noise * self.model.fit.variance

    @property
    def noise(self) -> float:
        """The standard deviation of one evaluation of the objective here, as the fit sees it."""
        return float(self._deviation(np.array(self.output_noise)))

    @property
    def standard_error(self) -> float:
        return float(self._deviation(np.array(self.model.centre_variance())))

    def _deviation(self, variance: Array) -> Array:
        """Of the objective, when this variance is spread evenly over independent outputs."""
        if self.model.least_squares:
            variance = (4 * self.model.value * variance + 2 * variance**2) / self.outputs
        return np.sqrt(variance) * self.value_unit


class Modeller:
    """Fits one descent's models."""

    def __init__(self, task: Task, checks: NoiseChecks, degree: int, points: int | None, first_row: int) -> None:
        self._task, self._checks, self._points, self._first_row = task, checks, points, first_row
        prior = Prior.build(task.space.n, degree)
        self._kernel = Kernel(prior, prior.mean)
        self._rows = np.zeros(0, dtype=np.intp)  # of the last window
        self._informed = False  # of the noise that a check has measured
        self._rival: Array | None = None
        self._last: Local | None = None
        self._hessian: Array | None = None  # by the user's variables, in the user's units

    def fit(self, row: int, scale: Array, width: int, fresh: int = 0, doubt: bool = False) -> Local | None:
        """A model about the sample `row`, for batches of `width` points, or None if it has no neighbours.

        Tuning takes longer the more samples are `fresh`. With `doubt`, it also looks for unsuspected noise.
        """
        samples, space, noisy = self._task.samples, self._task.space, self._checks.noisy
        x, size = samples.x[row], self._window_size(width, noisy)
        near, truncated = self._nearest(row, scale, size, noisy)
        failed = _unusable(samples.values[near], samples.values[row])
        steps = (samples.x[near] - x) / scale
        wall = find_wall(np.vstack([steps, 0 * x]), np.r_[failed, False])
        region = Region((space.lower - x) / scale, (space.upper - x) / scale, wall)
        rows, steps = near[~failed][::-1], steps[~failed][::-1]
        if not steps.any():
            return None
        outputs = samples.outputs([*rows, row])
        length = outputs.shape[1]
        unit = _unit(outputs)
        outputs /= unit
        changes, centre = _compress(outputs)

        if self._hessian is not None and K("hm", 0.15):
            share = K("hm", 0.15) * min(1, fresh / (space.n + 1))
            self._kernel = self._kernel.turned_toward(self._hessian * np.outer(scale, scale), share)
        carried = None
        if self._hessian is not None and truncated and size < _unknowns(space.n) * K("carry", 1.0):
            carried = self._hessian * np.outer(scale, scale) / unit
            changes -= ((steps @ carried) * steps).sum(axis=1, keepdims=True) / 2
        sizes = np.einsum("ij,ij->i", outputs, outputs)
        known = EPSILON**2 * sizes
        if isinstance(self._task.noise, float):
            known += length * (self._task.noise / unit) ** 2
        fit = self._tuned(Data(steps, changes, sizes, known), unit, fresh, doubt, self._checks.ceiling**2 * sizes[-1] if not noisy else np.inf)
        if fit.misfit == np.inf:
            return None
        model = TaylorModel(fit, centre, self._task.least_squares, carried)
        self._kernel, self._rows = fit.kernel, near
        self._last = Local(x, scale, unit, model, region, space, rows, length)
        return self._last

    def carry(self, local: Local, hessian: Array) -> None:
        """Remember a scalar model's curvature, for when the window is too short to determine it."""
        if not self._task.least_squares and np.isfinite(hessian).all():
            if K("psd", 1):
                k = local.model.kernel; e, Q = np.linalg.eigh(k.inverse_metric @ hessian @ k.inverse_metric.T); Q = k.metric @ Q
                hessian = (Q * np.abs(e)) @ Q.T
            self._hessian = hessian * local.unit / np.outer(local.scale, local.scale)

    def jacobian(self, local: Local, row: int) -> tuple[Array, Array]:
        """The outputs that `local` estimates at its centre, the sample `row`, and their Jacobian, in user's units."""
        model = local.model
        outputs = self._task.samples.outputs([*local.rows, row]) / local.unit
        if outputs.shape[1] != model.centre.size:  # undo the compression
            fit = Factorisation(model.kernel, replace(model.fit.data, changes=outputs[:-1] - outputs[-1]), CPU, model.fit.jitter)
            model = TaylorModel(fit, outputs[-1], True)
        return model.centre * local.unit, model.jacobian() * local.unit / local.scale

    def tuning_job(self, local: Local) -> TuningJob:
        fit = local.model.fit
        kernel = Kernel(fit.kernel.prior, fit.kernel.prior.mean) if K("fresh", 1) else fit.kernel
        return TuningJob(kernel, fit.data, _affordable(K("job", 6), fit.data))

    def receive(self, theta: Array) -> None:
        """Keep what the job found, for the next fit's data to judge."""
        self._rival = theta

    def _window_size(self, width: int, noisy: bool) -> int:
        if self._points is not None:
            return min(self._points - 1, MOST_POINTS)
        n, degree = self._task.space.n, self._kernel.prior.degree
        wanted = K("lswin", 10) * n if self._task.least_squares else K("wq", 0.7) * (n * n + 9 * n + 2)
        size = max(min(max(wanted, 40) * (K("nwin", 3) if noisy else 1), K("win", CHEAP_POINTS)), K("wn", 8) * n)
        if degree <= 2 and not noisy:
            size = K("lowwin", 2) * n * degree
        return int(min(max(size, 2 * width), MOST_POINTS))

    def _nearest(self, row: int, scale: Array, size: int, noisy: bool) -> tuple[Indices, bool]:
        """The window, failures included, nearest first; and whether any sample was left out of it."""
        samples = self._task.samples
        oldest = self._first_row if self._last is None else max(self._first_row, len(samples) - LOOK_BACK * size)
        rows = np.union1d(self._rows, np.arange(oldest, len(samples)))
        distances = np.linalg.norm((samples.x[rows] - samples.x[row]) / scale @ self._kernel.metric, axis=1)
        keep = (rows != row) & (distances < 1e12)
        if not noisy:  # a repeat then says nothing, and would hide the noise of rounding
            keep &= distances > 0
        rows, distances = rows[keep], distances[keep]
        ranks = np.argsort(np.argsort(distances))
        # The newest points were chosen for what they would tell, so they stay for a while, however far they lie.
        chosen = np.argsort(np.minimum(ranks, np.arange(len(rows))[::-1] * (K("agen", 1) if noisy else K("age", 4))))
        chosen = chosen[: np.searchsorted(np.cumsum(np.isfinite(samples.values[rows[chosen]])), size) + 1][: 3 * size]
        return rows[chosen[np.argsort(distances[chosen])]], len(chosen) < len(rows)

    def _tuned(self, data: Data, unit: float, fresh: int, doubt: bool, ceiling: float) -> Factorisation:
        prior, variance = self._kernel.prior, data.slope
        thetas, self._rival = np.array([self._kernel.theta, *([] if self._rival is None else [self._rival])]), None
        if self._last is not None:  # the same errors in the user's units, though their reference has moved
            last, ratio = self._last.model.fit, (self._last.unit / unit) ** 2
            variance = last.variance * ratio
            thetas[:, prior.index(Error.RELATIVE)] += np.log(data.slope / (last.data.slope * ratio))
        if self._checks.share is not None and K("nsd", 4):
            measured = 2 * np.log(self._checks.share) + np.log(data.slope / max(variance, 1e-30 * data.slope))
            prior = prior.expecting(Error.RELATIVE, measured, K("nsd", 4))
            if not self._informed:
                thetas[:, prior.index(Error.RELATIVE)], self._informed = measured, True
        data = replace(data, known=data.known / max(variance, 1e-30 * data.slope))
        fit = min((factorise(Kernel(prior, theta), data) for theta in thetas), key=lambda each: each.misfit)
        if doubt and fit.misfit < np.inf:
            fit = scan_noise(fit, ceiling)
        fit = tune(fit, _affordable(min(K("tun0", 1) + K("tun", 1) * fresh, K("tunmax", 12)), data))
        return cap_noise(fit, ceiling) if fit.misfit < np.inf else fit


def _unknowns(n: int) -> int:
    return n * (n + 3) // 2


def _affordable(evaluations: int, data: Data) -> int:
    return int(np.ceil(evaluations * min(1, CHEAP_POINTS / len(data.points)) ** 1.5))


def _unusable(values: Array, incumbent: float) -> Array:
    """Failures, and blow-ups, which are as good as failures. Most of the values may be either."""
    changes = np.abs(values - incumbent)
    notable = np.sort(changes[changes > 0])
    usual = min(notable[len(notable) // 4], np.sqrt(BLOW_UP) * notable[0]) if notable.size else 0
    return ~(changes <= BLOW_UP * max(usual, abs(incumbent)))


def _unit(outputs: Array) -> float:
    """A typical change from the last row. In this unit no square overflows."""
    changes, size = np.array([np.abs(each - outputs[-1]).max() for each in outputs]), np.abs(outputs[-1]).max()
    notable = np.sort(changes[changes > 1e-14 * size])
    return float(notable[len(notable) // 4] if notable.size else size or 1)


def _compress(outputs: Array) -> tuple[Array, Array]:
    """The changes from the last row, and that row. Long residuals are rotated into the few dimensions they span."""
    table = outputs - outputs[-1]
    table[-1] = outputs[-1]
    if table.shape[1] > 2 * len(table):
        table = qr(table.T, mode="raw", overwrite_a=True, check_finite=False)[1].T
    return table[:-1], table[-1]

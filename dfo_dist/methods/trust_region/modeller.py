"""Fitting one descent's models, and what carries over from each fit to the next."""

from dataclasses import replace

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.failures import find_wall
from dfo_dist.methods.noise import Noise
from dfo_dist.methods.scales import NEAR
from dfo_dist.methods.stopping import EPSILON
from dfo_dist.methods.trust_region.local import Local
from dfo_dist.methods.trust_region.subproblem import Region
from dfo_dist.methods.trust_region.window import (
    MOST_POINTS,
    USUAL_POINTS,
    Window,
    compress,
    quadratic_unknowns,
    typical_change,
    window_size,
)
from dfo_dist.surrogates import Array
from dfo_dist.surrogates.kernel import Error, Kernel, Prior
from dfo_dist.surrogates.likelihood import Data, Factorisation, TuningJob, confine_noise, factorise, scan_noise, tune
from dfo_dist.surrogates.taylor import TaylorModel

LOOK_BACK = 6  # windows' worth of the newest samples that a fit chooses from, so that its cost does not grow
TUNING, JOB_TUNING = 10, 6  # the most likelihood evaluations in a fit, and on the trainer; more only overfit
SOFTEST = 1e-3  # of the Jacobian's largest singular value: weaker directions are all alike to the metric
BLUR = 20  # deviations of the noise: outputs that are no larger all have much the same noise
UNHEARD = 1e-8  # of a typical change: noise that a model may always assume
TRAINER_POINTS = 1000  # a longer window is tuned on the trainer alone
TURNING, TURNING_SQUARES = 0.2, 0.5  # how far the metric turns to the curvature, for each gradient's worth of samples


class Modeller:
    def __init__(self, task: Task, noise: Noise, degree: int, points: int | None, first_row: int) -> None:
        self._task, self._noise, self._points, self._first_row = task, noise, points, first_row
        self._born = len(task.samples)
        prior = Prior.build(task.space.n, degree)
        self._kernel = Kernel(prior, prior.mean)
        self._rivals: tuple[Array, ...] = ()  # other values of θ to try first
        self.noisy = noise.random  # whether noise is known to matter at this stage of the descent
        self._rows = np.zeros(0, dtype=np.intp)  # of the last window
        self._last: Local | None = None
        self._hessian: Array | None = None  # of a scalar objective, in the user's units
        self._stiffness: Array | None = None  # of a fit: (JᵀJ)^½, by scales

    def fit(self, row: int, scale: Array, width: int, fresh: int = 0, doubt: bool = False) -> Local | None:
        """A model about the sample `row`, for batches of `width` points, or None if it has no usable neighbours.

        Tuning takes longer the more samples are `fresh`. With `doubt`, it also looks for unsuspected noise.
        """
        task, space, x = self._task, self._task.space, self._task.samples.x[row]
        window = self._window(row, scale, width)
        rows, steps = window.rows[~window.failed], window.steps[~window.failed]
        if not steps.any():
            return None
        outputs = task.samples.outputs([*rows, row])
        unit = typical_change(outputs)
        outputs /= unit
        changes, centre = compress(outputs)

        carried, pace = None, min(1, fresh / (space.n + 1))
        if self._stiffness is not None:
            self._kernel = self._kernel.turned_toward(self._stiffness, TURNING_SQUARES * pace)
        if self._hessian is not None:
            hessian = self._hessian * np.outer(scale, scale) / unit
            if not self.noisy:  # a noisy curvature misleads more than it helps
                self._kernel = self._kernel.turned_toward(hessian, TURNING * pace)
            # A Taylor model has the curvature in its metric already, and would grow too sure of it.
            underdetermined = len(rows) < quadratic_unknowns(space.n)
            if self._kernel.prior.degree <= 2 and window.truncated and (underdetermined or not self.noisy):
                carried = hessian
                changes -= ((steps @ carried) * steps).sum(axis=1, keepdims=True) / 2
        sizes = np.einsum("ij,ij->i", outputs, outputs)
        self._noise.read_digits(np.append(rows, row))
        band = self._noise.band(row)
        most = max(band.most / unit, UNHEARD)  # an output of exactly zero has no share to allow
        blurred = sizes + (BLUR * band.likely / unit) ** 2  # or a draw that is zero by chance would pass for exact
        data = Data(steps, changes, blurred, EPSILON**2 * sizes, (band.least / unit) ** 2, most**2)
        fit = self._tuned(data, unit, fresh, doubt)
        if fit.misfit == np.inf:
            return None

        wall = find_wall(np.vstack([window.steps, 0 * x]), np.append(window.failed, False))
        region = Region((space.lower - x) / scale, (space.upper - x) / scale, wall)
        model = TaylorModel(fit, centre, task.least_squares, carried)
        self._kernel, self._rows = fit.kernel, window.rows
        self._last = Local(x, scale, unit, model, region, space, rows, outputs.shape[1], band)
        return self._last

    def carry(self, local: Local, hessian: Array) -> None:
        """Remember the curvature. A scalar's is made positive, as in a quasi-Newton method.

        Residuals bend most in the directions in which they move most, though not in proportion.
        """
        if self._task.least_squares:
            jacobian = np.nan_to_num(local.model.jacobian(), posinf=0, neginf=0)
            squares, axes = np.linalg.eigh(jacobian.T @ jacobian)
            self._stiffness = (axes * np.sqrt(np.abs(squares) + SOFTEST**2 * squares.max())) @ axes.T
        elif np.isfinite(hessian).all() and hessian.any():
            kernel = local.model.kernel
            curvatures, axes = np.linalg.eigh(kernel.inverse_metric @ hessian @ kernel.inverse_metric.T)
            axes = kernel.metric @ axes / local.scale[:, None]
            self._hessian = (axes * np.abs(curvatures) * local.unit) @ axes.T

    def jacobian(self, local: Local, row: int) -> tuple[Array, Array, Array]:
        """In the user's units: the outputs estimated at the centre, the sample `row`; their Jacobian; and its doubt."""
        model, units = local.model, local.unit / local.scale
        covariance = model.derivatives(np.zeros((1, len(units))), with_covariance=True).slope_covariance
        assert covariance is not None
        if local.outputs != model.centre.size:  # undo the compression
            outputs = self._task.samples.outputs([*local.rows, row]) / local.unit
            outputs[:-1] -= outputs[-1]
            data = replace(model.fit.data, changes=outputs[:-1])
            model = TaylorModel(Factorisation(model.kernel, data, jitter=model.fit.jitter), outputs[-1], True)
        return (
            model.centre * local.unit,
            model.jacobian() * units,
            local.slope_doubt(covariance[0]) * np.outer(units, units),
        )

    def tuning_job(self, local: Local) -> TuningJob:
        """A second opinion on the hyperparameters. It starts from the prior, as the fits may be stuck in a rut.

        For a very long window it carries the tuning on instead, and the next fit is left with one factorisation.
        """
        kernel, data = local.model.kernel, local.model.fit.data
        start = kernel if len(data.points) > TRAINER_POINTS else Kernel(kernel.prior, kernel.prior.mean)
        return TuningJob(start, data, _affordable(JOB_TUNING, data))

    def receive(self, theta: Array) -> None:
        """Keep what the job found, for the next fit's data to judge."""
        self._rivals = (theta,)

    def _window(self, row: int, scale: Array, width: int) -> Window:
        task, noisy = self._task, self.noisy
        size = window_size(task.space.n, width, self._kernel.prior.degree, task.least_squares, noisy)
        size = size if self._points is None else min(self._points - 1, MOST_POINTS)
        oldest = max(self._first_row, len(task.samples) - LOOK_BACK * size if self._last else 0)
        candidates = np.union1d(self._rows, np.arange(oldest, len(task.samples)))
        # Earlier points that only a wrong guess at a scale has reached would be taken for the objective's shape.
        spans = np.abs((task.samples.x[candidates] - task.samples.x[row]) / scale).max(axis=1)
        candidates = candidates[(spans <= NEAR * max([1, *np.sort(spans[spans > 0])[:1]])) | (candidates >= self._born)]
        return Window.choose(task.samples, row, candidates, scale, self._kernel.metric, size, noisy)

    def _tuned(self, data: Data, unit: float, fresh: int, doubt: bool) -> Factorisation:
        prior, variance = self._kernel.prior, data.slope
        trained = bool(self._rivals) and len(data.points) > TRAINER_POINTS
        thetas = np.array(self._rivals if trained else [self._kernel.theta, *self._rivals])
        relative = prior.index(Error.RELATIVE)
        self._rivals = ()
        if self._last is not None:  # keep the same errors in the user's units, though their reference has moved
            last, ratio = self._last.model.fit, (self._last.unit / unit) ** 2
            variance = max(last.variance * ratio, 1e-30 * data.slope)
            thetas[:, relative] += np.nan_to_num(np.log(data.slope / (last.data.slope * ratio)), posinf=0, neginf=0)
        data = replace(data, known=data.known / variance)
        fit = min((factorise(Kernel(prior, theta), data) for theta in thetas), key=lambda each: each.misfit)
        if fit.misfit == np.inf:
            return fit
        fit = confine_noise(scan_noise(fit) if doubt else fit)
        # In a symmetric problem the first perturbations tie, and tuning would put that down to curvature.
        tied = self._last is None and np.median(data.squares) <= EPSILON * data.change
        return fit if trained or tied else confine_noise(tune(fit, _affordable(min(1 + fresh, TUNING), data)))


def _affordable(evaluations: int, data: Data) -> int:
    """Fewer for a long window, whose likelihood is both dearer and steadier."""
    return int(np.ceil(evaluations * min(1, USUAL_POINTS / len(data.points)) ** 1.5))

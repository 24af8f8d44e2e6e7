"""The surrogate of the parallel form: what it is trained on, how it is kept current, and the path that it proposes."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from dfo_dist.methods.base import Task
from dfo_dist.methods.finite_difference.differences import Stencil
from dfo_dist.methods.finite_difference.quadratic import Quadratic
from dfo_dist.methods.finite_difference.script import Request
from dfo_dist.methods.finite_difference.settings import FiniteDifferenceSettings
from dfo_dist.problem import Array
from dfo_dist.problem.goal import Goal
from dfo_dist.problem.samples import Purpose
from dfo_dist.surrogates import TrainingJob
from dfo_dist.surrogates.jobs import NetworkJob, RadialJob
from dfo_dist.surrogates.models import Model, Observations, objective

GRADIENTS = 10  # the newest that are trained on, as in the paper
MOST_GRADIENT_ROWS = 2000  # fewer gradients are kept beyond 200 variables, since a fit costs the cube of this
VALUES = 30  # the newest steps that are trained on; perturbations enter through their gradients
MOST_RESIDUALS = 256  # beyond this many, the surrogate models their sum of squares
REACH = 4.0  # the kernel's width, in recent steps
FARTHEST = 2.0  # in kernel widths: points beyond say nothing of the next step
WILDEST = 1e3  # times the decrease at stake: a value this far off the quadratic would swamp the others
SLACK = 1e-8  # the variance allowed at the centre, relative to the kernel's
FAR_SLACK = 0.03  # and one kernel width away; it grows as the fourth power of the distance
RIDGE = 1e-5  # in the correction, whose points may lie on one line
PENALTY = 1e-7  # on the network's weights
ITERATIONS = 200  # of L-BFGS in one fit of the network
PATH_STEPS = 10


@dataclass(frozen=True)
class Frame:
    """Normalised coordinates around a stencil, in which its quadratic is round, and the trend that it predicts."""

    stencil: Stencil
    quadratic: Quadratic
    vector: bool  # whether the outputs are residuals, and not the value
    whiten: Array  # from x − centre to the normalised coordinates
    unwhiten: Array
    stake: float  # the quadratic's rise over one kernel width

    def inputs(self, x: Array) -> Array:
        return (x - self.quadratic.x) @ self.whiten.T

    def outputs(self, stencil: Stencil) -> tuple[Array, Array]:
        if self.vector:
            return stencil.centre.outputs, stencil.jacobian
        return np.array([stencil.centre.value]), stencil.gradient[None]

    def trend(self, x: Array) -> tuple[Array, Array]:
        step, (outputs, jacobian) = x - self.quadratic.x, self.outputs(self.stencil)
        bend = 0 if self.vector else self.quadratic.hessian @ step
        return outputs + (jacobian + bend / 2) @ step, jacobian + bend


class Guide:
    """The surrogate learns what the base method's quadratic misses. Results newer than its fit correct it cheaply."""

    def __init__(self, task: Task, kind: str, settings: FiniteDifferenceSettings) -> None:
        self._task, self._kind, self._settings = task, kind, settings
        self._stencils: deque[Stencil] = deque(
            maxlen=int(np.clip(MOST_GRADIENT_ROWS // max(task.space.n, 1), 2, GRADIENTS))
        )
        self._frame: Frame | None = None
        self._model: Model | None = None
        self._training: tuple[Frame, float] | None = None
        self._modelled: Frame | None = None
        self._late = False  # whether the last model arrived after a newer gradient
        self._due = False  # whether there is something new to train on

    @property
    def current(self) -> bool:
        """Whether the model is as fresh as it will get: trained on the newest gradient, unless fits take too long."""
        return self._late or self._modelled is self._frame

    @property
    def active(self) -> bool:
        return self._frame is not None

    def ready(self) -> bool:
        """Whether the method may go on: always, unless it is set to wait for each fit."""
        return self._settings.overlap or not (self._due or self._training)

    def forget(self) -> None:
        self._stencils.clear()

    def observe(self, stencil: Stencil, quadratic: Quadratic, radius: float) -> None:
        """Take a new gradient. `radius` limits the base step that follows."""
        if self._kind == "none":
            return
        x, size, last = quadratic.x, quadratic.size, self._stencils[-1] if self._stencils else stencil
        if self._stencils and np.array_equal(last.centre.x, x):
            self._stencils.pop()
        vector = self._task.goal.squares and stencil.centre.outputs.size <= MOST_RESIDUALS
        self._stencils.append(stencil if vector else replace(stencil, jacobian=np.empty(0)))  # which may be huge
        curvatures, axes = np.linalg.eigh(quadratic.scaled)
        roots = np.sqrt(np.maximum(curvatures + quadratic.sigma(quadratic.gradient, radius), 1e-12 * curvatures[-1]))
        steps = np.array([quadratic.step(x, quadratic.gradient, radius), last.centre.x]) - x
        width = REACH * np.linalg.norm(steps / size @ axes * roots, axis=1).max()
        whiten, unwhiten = (axes * roots).T / size / width, size[:, None] * axes / roots * width
        self._due = bool(np.isfinite([whiten, unwhiten]).all())
        self._frame = Frame(stencil, quadratic, vector, whiten, unwhiten, width**2 / 2) if self._due else None

    def job(self) -> TrainingJob | None:
        if not self._due or self._frame is None:
            return None
        self._due, frame, settings = False, self._frame, self._settings
        data = self._remainders(frame)
        unit = max(np.abs(data.values).max(), np.abs(data.gradients).max(initial=0), np.finfo(float).tiny)
        data = Observations(data.points, data.values / unit, data.gradient_points, data.gradients / unit)
        self._training = frame, unit
        if self._kind == "nn":
            seed = int(self._task.rng.integers(2**32))
            return NetworkJob(data, settings.activation, PENALTY, settings.training_iterations or ITERATIONS, seed)
        distances = np.linalg.norm(np.vstack([data.points, data.gradient_points]), axis=1)
        noise = (frame.stencil.centre.noise / frame.stake) ** 2
        return RadialJob(data, settings.kernel, SLACK + noise + FAR_SLACK * distances**4)

    def receive(self, trained: Model | None) -> None:
        assert self._training is not None
        (frame, unit), self._training = self._training, None
        if trained is None:
            return

        def model(x: Array) -> tuple[Array, Array]:
            (outputs, jacobian), (remainder, slopes) = frame.trend(x), trained(frame.inputs(x))
            return outputs + unit * remainder, jacobian + unit * slopes @ frame.whiten

        self._model, self._modelled, self._late = model, frame, frame is not self._frame

    def path(self, start: Array, news: list[Request], radius: float) -> list[tuple[Array, float]]:
        """Points of a descent on the surrogate from `start`, up to `radius` away, each with its predicted decrease."""
        frame, path = self._frame, list[tuple[Array, float]]()
        if frame is None or self._model is None:
            return path
        model, quadratic = self._corrected(frame, self._model, news), frame.quadratic
        goal = self._task.goal_by_coordinates if frame.vector else Goal()
        first, gradient = objective(model, start, goal)
        x, value, factor = start, first, 1.0
        for _ in range(2 * PATH_STEPS):
            room = radius - np.linalg.norm((x - start) / quadratic.size)
            if len(path) == PATH_STEPS or room < 0.05 * radius or not np.isfinite(gradient).all():
                break
            y = quadratic.step(x, factor * gradient, room)
            lower, slope = objective(model, y, goal)
            promised, bend = gradient @ (x - y), (slope - gradient) @ (y - x)
            if not promised > 1e-2 * (first - value):
                break
            factor *= float(np.clip(promised / bend, 0.1, 4)) if bend > 0 else 4
            if value - lower >= promised / 8:
                x, value, gradient = y, lower, slope
                path.append((x, first - value))
            else:
                factor = min(factor, 0.5)
        return path

    def _remainders(self, frame: Frame) -> Observations:
        """The outputs and gradients near the centre, less the trend, in normalised coordinates."""
        samples, n = self._task.samples, self._task.space.n
        recent = range(max(len(samples) - VALUES * (n + 1), 0), len(samples))
        stepped = [row for row in recent if samples.proposals[row].purpose is not Purpose.PERTURBATION]
        rows = [row for row in stepped if not np.isnan(samples.values[row])][-VALUES:]
        outputs = samples.outputs(rows) if frame.vector else samples.values[rows, None]
        known: dict[bytes, tuple[Array, Array, Array | None]]
        known = {x.tobytes(): (x, output, None) for x, output in zip(samples.x[rows], outputs, strict=True)}
        known |= {s.centre.x.tobytes(): (s.centre.x, *frame.outputs(s)) for s in self._stencils}
        points, values, places, gradients = (list[Array]() for _ in range(4))
        for x, output, jacobian in known.values():
            u, (expected, slopes) = frame.inputs(x), frame.trend(x)
            misfit = np.linalg.norm(output - expected) ** (2 if frame.vector else 1)
            if np.linalg.norm(u) <= FARTHEST and misfit <= WILDEST * frame.stake:
                points.append(u)
                values.append(output - expected)
                if jacobian is not None and self._settings.sobolev:
                    places.append(u)
                    gradients.append((jacobian - slopes) @ frame.unwhiten)
        m = len(values[0])
        return Observations(
            np.array(points), np.array(values), np.reshape(places, (-1, n)), np.reshape(gradients, (-1, m, n))
        )

    def _corrected(self, frame: Frame, model: Model, news: list[Request]) -> Model:
        """`model`, plus a linear term to match the newest gradient and the least quadratic term to match `news`."""
        centre = frame.quadratic.x
        shift, tilt = (
            exact - fitted for exact, fitted in zip(frame.outputs(frame.stencil), model(centre), strict=True)
        )
        news = [new for new in news if new.rows and not np.array_equal(new.x, centre)]
        directions = frame.inputs(np.reshape([new.x for new in news], (-1, centre.size)))
        misfits = [
            (new.outputs if frame.vector else new.value) - model(new.x)[0] - shift - tilt @ (new.x - centre)
            for new in news
        ]
        gram = (directions @ directions.T) ** 2
        gram += np.diag(
            RIDGE * gram.diagonal() + (frame.stencil.centre.noise / frame.stake) ** 2 + np.finfo(float).tiny
        )
        weights = np.linalg.solve(gram, np.reshape(misfits, (-1, shift.size)))

        def corrected(x: Array) -> tuple[Array, Array]:
            (outputs, jacobian), along = model(x), directions @ frame.inputs(x)
            outputs = outputs + shift + tilt @ (x - centre) + along**2 @ weights
            return outputs, jacobian + tilt + (2 * weights.T * along) @ directions @ frame.whiten

        return corrected

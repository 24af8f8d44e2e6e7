"""NOMAD, with blocks as large as the workers are many."""

import multiprocessing
import os
from dataclasses import dataclass
from math import isfinite
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.clocks import Finished
from benchmarks.designs.peers.following import CUT, Follower
from benchmarks.designs.peers.posing import Posed, Scaling
from benchmarks.designs.problems.design import VIOLATION, Design
from benchmarks.noise import Noise
from benchmarks.peers.solvers import FOREVER
from benchmarks.peers.stopping import Course
from dfo_dist.problem import Array

SLACK = 0.99 * VIOLATION  # NOMAD has no equalities and no tolerance, so every limit is widened by this
MODELLED = 8  # variables at most; with 26 its quadratic models take about a second a round
PATIENCES = (2, 3, 4, 6, 8, 11, 15, 20)  # in blocks
PROGRESS = 1e-5  # the least fall that counts, as a share of the value
_FULL = "MEGA_SEARCH_POLL yes", "NM_SEARCH no"  # an iteration's points in one block; Nelder–Mead's come one by one
STYLES = {
    "default": (),
    "full blocks": (*_FULL, "DIRECTION_TYPE ORTHO 2N"),
    "two polls": (*_FULL, "DIRECTION_TYPE ORTHO 2N", "DIRECTION_TYPE N+1 UNI"),
    "no models": (*_FULL, "DIRECTION_TYPE ORTHO 2N", "QUAD_MODEL_SEARCH no", "EVAL_QUEUE_SORT DIR_LAST_SUCCESS"),
}


@dataclass(frozen=True)
class Nomad:
    style: str
    block: int

    @property
    def workers(self) -> tuple[int]:
        return (self.block,)

    @property
    def name(self) -> str:
        return f"NOMAD, {self.style}"

    def __call__(self, design: Design, noise: Noise, seconds: float) -> Course:
        """In a process of its own, since its callback cannot end a run."""
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        (child := context.Process(target=self._run, args=(design, noise, seconds, sender))).start()
        sender.close()
        course = Course(design, **receiver.recv())
        child.join()
        return course

    def _run(self, design: Design, noise: Noise, seconds: float, sender: Connection) -> None:
        import PyNomad

        posed, discrete = Posed(design, Scaling.ALL_LOGARITHMS, noise), list(design.allowed)
        follower = Follower(design, self.block, False, seconds)

        def leave() -> None:
            sender.send({key: value for key, value in vars(follower.course).items() if key != "problem"})
            os._exit(0)

        def observe(z: list[float]) -> tuple[Array, float]:
            """A discrete variable is the index of its value."""
            x = posed.x(np.array(z))
            x[discrete] = [design.allowed[i][round(z[i])] for i in discrete]
            outputs, merit = posed.observe(posed.u(x))
            return np.r_[outputs[0], -outputs[1:] - SLACK, outputs[posed.equalities] - SLACK], merit

        def evaluate(given: Any) -> list[int] | int:
            points = [given.get_x(k) for k in range(given.size())] if self.block > 1 else [given]
            seen = [observe([point.get_coord(i) for i in range(design.n)]) for point in points]
            for point, (outputs, _) in zip(points, seen, strict=True):
                point.setBBO(" ".join(map(repr, outputs.tolist())).encode())
            try:
                follower.charge([merit for _, merit in seen])
            except Finished:
                leave()
            if discrete and _stalled(follower.course, PATIENCES[-1]):
                leave()
            worked = [int(np.isfinite(outputs).all()) for outputs, _ in seen]
            return worked if self.block > 1 else worked[0]

        box = np.array([posed.start, posed.lower, posed.upper])
        for i, values in design.allowed.items():
            box[:, i] = np.argmin(abs(values - design.x0[i])), 0, values.size - 1
        start = box[0].tolist()
        PyNomad.optimize(evaluate, start, [], [], self._parameters(design, box[1:], observe(start)[0].size - 1))
        leave()

    def _parameters(self, design: Design, bounds: Array, limits: int) -> list[str]:
        lower, upper = (" ".join(repr(end) if isfinite(end) else "-" for end in side) for side in bounds.tolist())
        return [
            f"DIMENSION {design.n}",
            f"LOWER_BOUND ( {lower} )",
            f"UPPER_BOUND ( {upper} )",
            f"BB_INPUT_TYPE ( {' '.join('I' if i in design.allowed else 'R' for i in range(design.n))} )",
            "BB_OUTPUT_TYPE OBJ" + " PB" * limits,
            f"BB_MAX_BLOCK_SIZE {self.block}",
            f"MAX_EVAL {FOREVER}",
            "DISPLAY_DEGREE 0",
            *STYLES[self.style if design.n <= MODELLED else "no models"],
        ]


def impatient(course: Course, patience: int) -> Course:
    """The run, had it been ended after so many blocks without progress.

    NOMAD's own tests let it circle among whole numbers for long. No progress is taken to follow a good point.
    """
    batches = [*course.batches, *[[np.inf]] * patience]
    batches = batches[: _stalled(Course(course.problem, batches), patience) or None]
    status = CUT if course.status == CUT and len(batches) >= len(course.batches) else "stalled"
    return Course(course.problem, batches, value=min(map(min, batches)), success=True, status=status)


def _stalled(course: Course, patience: int) -> int:
    """After how many blocks the best feasible value had stood for so long, or 0."""
    best, since = np.inf, 0
    for count, merit in enumerate(map(min, course.batches), 1):
        if merit < best:
            best, since = merit - PROGRESS * abs(merit), count
        if since and count - since >= patience:
            return count
    return 0

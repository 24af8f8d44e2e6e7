"""What a run was asked to do, as far as that can be written down."""

import json
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from dfo_dist.methods.choice import Choices
from dfo_dist.methods.solver import Solver
from dfo_dist.problem.arguments import read_distribution
from dfo_dist.problem.goal import Fit, Goal
from dfo_dist.problem.linear import Linear
from dfo_dist.problem.prior import Prior
from dfo_dist.problem.series import Outputs, Series
from dfo_dist.problem.space import Space, Tie
from dfo_dist.runtime.record.layout import Layout

_NOT_RECORDED = ("workers", "max_evals", "max_iterations", "tol")
# The options that decide when the method has converged. `tol` is in `settings`.
RECORDED = [option.name for option in fields(Choices) if option.name not in _NOT_RECORDED]
_LINEAR = "matrix", "lower", "upper"
LOG_SQUARES = np.linspace(-40, 40, 801)  # a loss of the user's own is recorded as a table, at these ln z


@dataclass(frozen=True)
class Problem:
    space: Space
    goal: Goal
    layout: Layout
    metadata: dict[str, Any]  # the objective's own description of itself
    options: dict[str, Any]

    x0 = property(lambda self: self.space.x0)
    lower = property(lambda self: self.space.limits[0])
    upper = property(lambda self: self.space.limits[1])
    names = property(lambda self: self.space.names)
    least_squares = property(lambda self: self.goal.squares)
    series = property(lambda self: () if self.goal.outputs is None else self.goal.outputs.series)

    sizes = property(lambda self: tuple(len(each.keys) for each in self.series))
    unsized = property(lambda self: 0 in self.sizes)

    @classmethod
    def describe(cls, solver: Solver, choices: Choices, metadata: Any = None) -> "Problem":
        options = {name: getattr(choices, name) for name in RECORDED}
        options["settings"] = choices.settings and repr(choices.settings)
        options["prior"] = None if choices.prior is None else read_distribution(choices.prior, solver.space.x0.size)
        if callable(choices.loss):
            options["loss"] = choices.loss(np.exp(LOG_SQUARES))
        layout = Layout.of(solver.goal.outputs.series if solver.goal.outputs else ())
        metadata = metadata if isinstance(metadata, dict) else {}
        return cls(replace(solver.space, quantize=None), solver.goal, layout, metadata, options)

    @classmethod
    def read(cls, document: dict[str, Any]) -> "Problem":
        x0, *limits = (np.array(document[name], dtype=float) for name in ("x0", "lower", "upper"))
        ties, series = tuple(Tie(*tie) for tie in document["ties"]), tuple(Series(**s) for s in document["outputs"])
        space = Space(x0, np.array(limits), document["names"], np.array(document["log"]), ties=ties)
        space = replace(space, levels={int(i): values for i, values in document["levels"].items()})
        if rows := document["linear"]:
            space = replace(space, linear=Linear(rows["names"], *(np.array(rows[name], float) for name in _LINEAR)))
        goal = (Fit if document["least_squares"] else Goal)(Outputs(series) if series else None, document["sign"])
        if equations := document.get("equations"):
            goal = replace(goal, prior=Prior(**{name: np.array(part) for name, part in equations.items()}))
        options = {name: document["options"].get(name, getattr(Choices, name)) for name in RECORDED}
        space, goal = _choices(options).pose(replace(space, formats=document["formats"]), goal)
        return cls(space, goal, Layout.of(series, document["recorded"]), document["metadata"], options)

    def document(self) -> dict[str, Any]:
        space, named = self.space, ("x0", "lower", "upper", "least_squares", "names", "metadata", "options")
        own = self.goal.prior if self.options["prior"] is None else None  # one that came with the goal
        return {name: getattr(self, name) for name in named} | {
            "log": space.log,
            "formats": space.formats,
            "ties": space.ties,
            "levels": space.levels,
            "linear": space.linear and vars(space.linear),
            "equations": own and {each.name: getattr(own, each.name) for each in fields(own)},
            "sign": self.goal.sign,
            "outputs": list(map(vars, self.series)),
            "recorded": self.layout.blocks,
        }

    def sized(self, sizes: tuple[int, ...]) -> "Problem":
        """With these numbers of values in its outputs. Raises ValueError if they are known to have others."""
        if (goal := self.goal.sized(sizes)) is self.goal or goal.outputs is None:
            return self
        return replace(self, goal=goal, layout=Layout.of(goal.outputs.series, self.layout.blocks))

    def sized_like(self, earlier: "Problem") -> "Problem":
        """With the sizes that an earlier run has found of the same outputs."""
        known = {each.source: len(each.keys) for each in earlier.series}
        return self.sized(tuple(len(each.keys) or known.get(each.source, 0) for each in self.series))

    def following(self, earlier: "Problem") -> "Problem":
        """With the places that an earlier run has given to its outputs."""
        return replace(self, layout=Layout.of(self.series, earlier.layout.blocks))

    def same_as(self, earlier: "Problem") -> bool:
        """Whether the answer would be the same. This problem must be `following` the earlier one."""

        def essence(problem: Problem) -> str:
            outputs = [replace(each, source=None, by=[], keys=[], group="") for each in problem.series]
            return as_json(problem.document() | {"outputs": outputs, "recorded": problem.layout.places})

        return essence(self) == essence(earlier)

    def solver(self) -> Solver:
        """One that can take in the run's history and give its answer."""
        return Solver(self.space, self.goal, _choices(self.options))


def as_json(value: Any) -> str:
    return json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else repr(item))


def _choices(options: dict[str, Any]) -> Choices:
    """The settings are recorded only as text, and the target could not change what is loaded."""
    loss = options["loss"]
    if not isinstance(loss, str):
        from scipy.interpolate import CubicSpline

        table = CubicSpline(LOG_SQUARES, np.nan_to_num(loss), axis=1)
        loss = lambda z: table(np.log(np.clip(z, *np.exp(LOG_SQUARES[[0, -1]]))))  # noqa: E731
    return Choices.read(options | {"loss": loss, "settings": None, "target": None, "seed": 0})

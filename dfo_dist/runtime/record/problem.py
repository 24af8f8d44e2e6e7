"""What a run was asked to do, as far as that can be written down."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from dfo_dist.methods.choice import Choices
from dfo_dist.methods.solver import Solver
from dfo_dist.problem.goal import Fit, Goal
from dfo_dist.problem.space import Space

UNRECORDED = ("workers", "max_evals", "tol")  # they say nothing of when the method has converged, or `settings` does


@dataclass(frozen=True)
class Problem:
    space: Space
    goal: Goal
    metadata: dict[str, Any]  # the objective's own description of itself
    options: dict[str, Any]

    x0 = property(lambda self: self.space.x0)
    lower = property(lambda self: self.space.limits[0])
    upper = property(lambda self: self.space.limits[1])
    names = property(lambda self: self.space.names)
    least_squares = property(lambda self: self.goal.squares)

    @classmethod
    def describe(cls, space: Space, goal: Goal, choices: Choices, metadata: Any = None) -> "Problem":
        options = {each.name: getattr(choices, each.name) for each in fields(Choices) if each.name not in UNRECORDED}
        options["settings"] = choices.settings and repr(choices.settings)
        return cls(replace(space, quantize=None), goal, metadata if isinstance(metadata, dict) else {}, options)

    @classmethod
    def read(cls, document: dict[str, Any]) -> "Problem":
        x0, *limits = (np.array(document[name], dtype=float) for name in ("x0", "lower", "upper"))
        space = Space(x0, np.array(limits), document["names"], np.array(document["log"]))
        goal = Fit() if document["least_squares"] else Goal(document["sign"])
        return cls(space, goal, document["metadata"], document["options"])

    def document(self) -> dict[str, Any]:
        named = ("x0", "lower", "upper", "least_squares", "names", "metadata", "options")
        return {name: getattr(self, name) for name in named} | {"log": self.space.log, "sign": self.goal.sign}

    def solver(self) -> Solver:
        """One that can take in the run's history and give its answer."""
        return Solver(self.space, self.goal, Choices.read(self.options | {"settings": None, "target": None}))

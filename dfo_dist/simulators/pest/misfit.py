"""PEST's objective function, phi: the weighted misfits of the observations and of the prior information."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dfo_dist.problem import Array, Indices, Mask
from dfo_dist.problem.goal import Fit
from dfo_dist.problem.series import Outputs, Series
from dfo_dist.simulators.errors import suggestion
from dfo_dist.simulators.pest.control import Control
from dfo_dist.simulators.pest.parameters import Parameters
from dfo_dist.simulators.pest.priors import Equations

SOURCE = "instructions"  # with its name, this identifies an observation in a record, whatever its group and weight


@dataclass(frozen=True)
class Misfit:
    """The arrays hold the observations, and then the equations."""

    parameters: Parameters
    equations: Equations
    names: list[str]
    groups: list[str]
    targets: Array
    weights: Array
    members: dict[str, Indices]  # the observations of each named output

    @classmethod
    def read(cls, control: Control, parameters: Parameters) -> "Misfit":
        rows, equations = control.observations + control.equations, Equations.read(control.equations, parameters)
        names = [row.name("obsnme") for row in control.observations] + [row.name("pilbl") for row in control.equations]
        targets = np.concatenate([[row.number("obsval") for row in control.observations], equations.targets])
        groups, weights = [row.name("obgnme") for row in rows], np.array([row.number("weight") for row in rows])
        for i in np.flatnonzero(weights < 0).tolist():
            raise rows[i].error("WEIGHT must not be negative")
        return cls(parameters, equations, names, groups, targets, weights, _members(control, weights))

    @property
    def count(self) -> int:
        """Of the observations."""
        return len(self.names) - self.equations.targets.size

    @cached_property
    def regularising(self) -> Mask:
        return np.array([group.startswith("regul") for group in self.groups])

    def obstacles(self) -> Iterator[str]:
        if not self.weights[: self.count].any():
            yield "no observation has a weight, so there is nothing to fit"
        for name in self.equations.nonlinear(self.parameters, self.weights[self.count :] > 0)[:1]:
            yield f"prior information must name log({name}) if that parameter is adjusted as a logarithm, and only then"

    def outputs(self, weights: Array) -> Outputs:
        def series(name: str, members: Indices) -> Series:
            keys, used = [[self.names[i]] for i in members], weights[members].any()
            targets = self.targets[members].tolist() if used else None
            return Series(
                name, SOURCE, ["name"], keys, targets, weights[members].tolist(), group=self.groups[members[0]]
            )

        return Outputs(tuple(series(*each) for each in self.members.items()))

    def goal(self, weights: Array) -> Fit:
        """Its value is phi, with these weights."""
        informed = weights[self.count :]
        return Fit(
            self.outputs(weights), prior=self.equations.prior(self.parameters, informed) if informed.any() else None
        )

    def modelled(self, x: Array, outputs: Mapping[str, Array | float]) -> Array:
        values = np.concatenate([np.empty(self.count), self.equations.at(self.parameters.values(x))])
        for name, members in self.members.items():
            values[members] = outputs[name]
        return values

    def squares(self, modelled: Array, weights: Array) -> Array:
        """Each one's share of phi."""
        return np.where(weights > 0, weights * (modelled - self.targets), 0) ** 2


def _members(control: Control, weights: Array) -> dict[str, Indices]:
    """A forecast is an output by itself. The rest of a group is one output, or two if some of it has no weight."""
    names = {row.name("obsnme") for row in control.observations}
    groups = {row.name("obgnme") for row in control.observations}
    forecasts = set(re.findall(r"[^\s,]+", control.word("forecasts")))
    for name in sorted(forecasts - names):
        raise control.settings.error(
            f"the forecast {name!r} is no observation. {suggestion(name, names, 'observations')}"
        )
    members: dict[str, list[int]] = {}
    for i, row in enumerate(control.observations):
        name, group = row.name("obsnme"), row.name("obgnme")
        if name in forecasts:
            output = f"{name} (forecast)" if name in groups else name
        else:
            output = group if weights[i] else f"{group} (no weight)"
        members.setdefault(output, []).append(i)
    return {output: np.array(places) for output, places in members.items()}

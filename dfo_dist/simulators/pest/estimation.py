"""The run that a control file asks for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dfo_dist.methods.result import Result
from dfo_dist.problem import Array
from dfo_dist.problem.arguments import MAX_VARIABLES, read_goal
from dfo_dist.problem.goal import Fit, Goal
from dfo_dist.runtime import log
from dfo_dist.runtime.api import optimize
from dfo_dist.simulators.errors import ProblemError
from dfo_dist.simulators.numbers import number_or_none
from dfo_dist.simulators.pest.control import Control
from dfo_dist.simulators.pest.misfit import Misfit
from dfo_dist.simulators.pest.priors import distribution
from dfo_dist.simulators.pest.regularisation import MOST_FITS, Regularisation
from dfo_dist.simulators.pest.results import write_par, write_rei
from dfo_dist.simulators.simulation import Simulation

FACTOR_FILE = "weight-factor.txt"  # in the run's folder, so that a resumed run goes on with the same fit


@dataclass(frozen=True)
class Estimation:
    simulation: Simulation
    control: Control
    misfit: Misfit
    path: Path

    @cached_property
    def regularisation(self) -> Regularisation | None:
        return Regularisation.read(self.control, self.misfit)

    @property
    def bayesian(self) -> bool:
        return self.control.word("glm_normal_form") == "prior"

    @property
    def timeout(self) -> float | None:
        minutes = self.control.settings.number("overdue_giveup_minutes", 0)
        return 60 * minutes if 0 < minutes < 1e8 else None

    def require_possible(self) -> None:
        if obstacles := list(self._obstacles()):
            raise ProblemError("\n  ".join([f"{self.path.name} cannot be run:", *obstacles]))
        self.goal(self.misfit.weights)

    def goal(self, weights: Array) -> Goal:
        goal = self.misfit.goal(weights)
        if (normal := self._normal.prior) is None or (prior := goal.prior) is None:
            return replace(goal, prior=goal.prior or normal)
        offset = np.concatenate([prior.offset, normal.residuals(self.simulation.x0)])
        return replace(goal, prior=replace(prior, offset=offset, root=np.hstack([prior.root, normal.root])))

    def run(self, options: dict[str, Any]) -> Result:
        self.require_possible()
        if options.get("prior") is not None and self.goal(self.misfit.weights).prior is not None:
            raise ValueError("give a prior in the control file or as an option, not both")
        folder = Path(given) if (given := options.get("run_dir")) and given is not True else None
        if folder is not None:
            self._require_own(folder)
        options = {"timeout": self.timeout} | options
        if self.regularisation is None:
            return self._fit(self.misfit.weights, options)
        recorded = folder is not None and (folder / FACTOR_FILE).is_file()
        factor = number_or_none((folder / FACTOR_FILE).read_text()) if folder and recorded else None
        return self._regularise(self.regularisation, factor or self.regularisation.first, options)

    @cached_property
    def _normal(self) -> Goal:
        prior = distribution(self.control, self.misfit.parameters, self.path.parent) if self.bayesian else None
        return read_goal(Fit(), self.simulation.space, "linear", 1, prior)

    def _obstacles(self) -> Iterator[str]:
        yield from (*self.control.obstacles, *self.misfit.obstacles())
        yield from self.regularisation.obstacles() if self.regularisation else ()
        if self.regularisation and self.bayesian:
            yield "glm_normal_form(prior) and regularisation mode exclude each other"
        if (n := self.simulation.space.n) > MAX_VARIABLES:
            yield f"it adjusts {n} parameters, and the limit is {MAX_VARIABLES}. Tie or fix some, or use pilot points"

    def _require_own(self, folder: Path) -> None:
        names = [f"{self.path.stem}.{suffix}" for suffix in ("par", "rei")]
        foreign = not (folder / "run.json").exists() and any((folder / name).exists() for name in names)
        if foreign or folder.resolve() == self.path.parent.resolve():
            raise ValueError(f"a run in {folder} could overwrite your own {' or '.join(names)}. Choose a new folder.")

    def _fit(self, weights: Array, options: dict[str, Any]) -> Result:
        result = optimize(self.simulation, self.simulation.space, self.goal(weights), options)
        if result.run_dir and np.isfinite(result.cost):
            modelled = self.misfit.modelled(result.x, result.outputs)
            write_par(Path(result.run_dir, f"{self.path.stem}.par"), self.misfit.parameters, result.x)
            write_rei(Path(result.run_dir, f"{self.path.stem}.rei"), self.misfit, modelled, weights)
        return result

    def _regularise(self, regularisation: Regularisation, factor: float, options: dict[str, Any]) -> Result:
        for left in reversed(range(MOST_FITS)):
            result = self._fit(regularisation.weights(factor), options)
            if not result.success or not left or (following := regularisation.next_factor(result, factor)) is None:
                break
            log.info(
                "The measurement phi is %g, so the weight factor becomes %g.",
                regularisation.measurement(result),
                following,
            )
            factor = following
            if result.run_dir:
                Path(result.run_dir, FACTOR_FILE).write_text(f"{factor!r}\n")
            options = options | ({"run_dir": result.run_dir} if result.run_dir else {"warm_start": result})
        if np.isfinite(result.cost):
            result.message += f" {regularisation.remark(result, factor)}"
        result.weight_factor = factor
        return result

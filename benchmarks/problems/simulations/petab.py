"""Published models of systems biology with their real measurements, from the PEtab benchmark collection.

libroadrunner simulates them. The parameters of the noise are held at their published values, which leaves a sum of
squares. Only as much of PEtab is read as these four models use.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.problems.problem import generator
from benchmarks.problems.simulations.calibration import Model, Outputs, SimulationFailed
from benchmarks.problems.simulations.tools import Missing, package
from dfo_dist.problem import Array

VARIABLE = "PETAB_MODELS"
SCATTER = 0.7  # σ of the logarithm of the start over the published fit
DECADE = float(np.log(10))


class Study:
    def __init__(self, name: str) -> None:
        self._folder = Path(os.environ.get(VARIABLE, ""), name)
        if not self._folder.is_dir():
            raise Missing(
                f"This part of the benchmark needs the PEtab model {name}. Set {VARIABLE} to the folder "
                "Benchmark-Models of github.com/Benchmarking-Initiative/Benchmark-Models-PEtab."
            )
        roadrunner, sympy = package("roadrunner"), package("sympy")
        roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
        self._runner = roadrunner.RoadRunner(str(next(self._folder.glob("model_*.xml"))))
        self._conditions = self._table("experimentalCondition").drop(columns="conditionName").to_dict("index")
        self.data = self._table("measurementData").reset_index().sort_values("observableId", kind="stable")
        parameters = self._table("parameters")
        self.published = parameters["nominalValue"].to_dict()
        self.fitted = parameters[(parameters["estimate"] == 1) & ~parameters.index.isin(self.data["noiseParameters"])]

        formulas = self._table("observables")["observableFormula"][self.data["observableId"].unique()]
        expressions = [sympy.sympify(formula) for formula in formulas]
        symbols = sorted(set().union(*(expression.free_symbols for expression in expressions)), key=str)
        self._observe, self._groups = sympy.lambdify(symbols, expressions), list(formulas.index)
        species = self._runner.model.getFloatingSpeciesIds()
        self._runner.selections = [f"[{symbol}]" if str(symbol) in species else str(symbol) for symbol in symbols]
        self._times = np.unique(np.r_[0, self.data["time"]])
        self._rows = [
            ([list(self._conditions).index(name) for name in rows["simulationConditionId"]], self._when(rows))
            for _, rows in self.data.groupby("observableId")
        ]

    def measured(self, error: float | None = None) -> tuple[Array, Array]:
        errors = [error or float(self.published.get(given, given)) for given in self.data["noiseParameters"]]
        return self.data["measurement"].to_numpy(float), np.array(errors)

    def run(self, parameters: Array) -> Outputs:
        values = self.published | dict(zip(self.fitted.index, parameters.tolist(), strict=True))
        series = np.array([self._simulate(values, condition) for condition in self._conditions.values()])
        return {group: series[:, i][self._rows[i]] for i, group in enumerate(self._groups)}

    def _simulate(self, values: dict[str, float], condition: dict[str, str | float]) -> list[Array]:
        settings = values | {name: float(values.get(str(value), value)) for name, value in condition.items()}
        model = self._runner.model
        for name in model.getGlobalParameterIds():
            if name in settings:
                model[f"init({name})"] = settings[name]
        self._runner.resetAll()
        try:
            return self._observe(*np.array(self._runner.simulate(times=self._times.tolist())).T)
        except RuntimeError as error:
            raise SimulationFailed from error

    def _when(self, rows: pd.DataFrame) -> Array:
        return np.searchsorted(self._times, rows["time"])

    def _table(self, kind: str) -> pd.DataFrame:
        return pd.read_csv(next(self._folder.glob(f"{kind}_*.tsv")), sep="\t", index_col=0)


def _published(name: str, prior: float | None = None, error: float | None = None, scatter: float = SCATTER) -> Model:
    study = Study(name)
    fit, lower, upper = study.fitted[["nominalValue", "lowerBound", "upperBound"]].to_numpy(float).T
    shift = np.exp(scatter * generator(name).standard_normal(fit.size))
    start = np.where((lower < fit * shift) & (fit * shift < upper), fit * shift, fit / shift)
    return Model(study.run, fit, start, prior=prior, measured=study.measured(error), limits=(lower, upper))


def boehm() -> Model:
    """The dimerisation of STAT5 (Boehm et al., 2014)."""
    return _published("Boehm_JProteomeRes2014")


def rahman() -> Model:
    """The prevalence of HIV under treatment (Rahman et al., 2016). One curve cannot fix nine rates without a prior."""
    return _published("Rahman_MBS2016", DECADE, 0.05)  # it has no errors, so this is the published fit's scatter


def bruno() -> Model:
    """The cleavage of carotenoids (Bruno et al., 2016)."""
    return _published("Bruno_JExpBot2016")


def sneyd() -> Model:
    """The opening of the IP₃ receptor (Sneyd and Dufour, 2002). Several rates run to their bounds without a prior."""
    return _published("Sneyd_PNAS2002", DECADE, scatter=0.35)  # from farther out it ends in another minimum

"""What a control file knows of its parameters beforehand: prior information, and a prior covariance."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from dfo_dist.problem import Array, Mask
from dfo_dist.problem.prior import Prior
from dfo_dist.simulators.errors import ProblemError, shorten, suggestion
from dfo_dist.simulators.numbers import number_or_none
from dfo_dist.simulators.pest.control import Control
from dfo_dist.simulators.pest.parameters import Parameters
from dfo_dist.simulators.pest.sections import Row
from dfo_dist.simulators.workspace import existing

LN10 = float(np.log(10))  # PEST's logarithms are to base 10, and a space's are natural
SIGMA_RANGE = 4.0  # standard deviations between a parameter's bounds, as in PEST++
_TERM = re.compile(r"\s*([-+]?)\s*([^\s*]+)\s*\*\s*(?:log\s*\(\s*(\S+?)\s*\)|(\S+))(?=\s|$)")


@dataclass(frozen=True)
class Equations:
    """The left sides of the prior information: factors of the parameters, and of their logarithms."""

    plain: csr_array
    logs: csr_array
    targets: Array

    @classmethod
    def read(cls, rows: list[Row], parameters: Parameters) -> "Equations":
        places = {name: i for i, name in enumerate(parameters.names)}
        terms = [(k, *term) for k, row in enumerate(rows) for term in _terms(row, places, parameters)]
        equation, column, factor, log = np.reshape(terms, (-1, 4)).T
        shape, entries = (len(rows), len(places)), (equation.astype(int), column.astype(int))
        sides = [Row({"pival": row.text("equation").partition("=")[2].strip()}, row.place) for row in rows]
        plain, logs = (csr_array((factor * share, entries), shape=shape) for share in (1 - log, log))
        return cls(plain, logs, np.array([side.number("pival") for side in sides]))

    def at(self, values: Array) -> Array:
        return self.plain @ values + self.logs @ np.log10(np.where(values > 0, values, 1))

    def nonlinear(self, parameters: Parameters, weighted: Mask) -> list[str]:
        """The parameters that an equation takes in another form than that in which they are adjusted."""
        in_plain, in_logs = (abs(part).T @ weighted.astype(float) > 0 for part in (self.plain, self.logs))
        wrong = np.where(parameters.log[parameters.leaders], in_plain, in_logs) & (parameters.leaders >= 0)
        return [parameters.names[i] for i in np.flatnonzero(wrong)]

    def slopes(self, parameters: Parameters) -> csr_array:
        """By each variable of x, or by its natural logarithm. A tied parameter counts toward its leader."""
        moving = np.flatnonzero(parameters.leaders >= 0)
        leaders, start = parameters.leaders[moving], parameters.start
        entries, shape = (moving, np.searchsorted(parameters.shown, leaders)), (start.size, parameters.shown.size)
        ratios = np.divide(start[moving], start[leaders], out=np.ones(moving.size), where=moving != leaders)
        by_value, by_log = (csr_array((each, entries), shape=shape) for each in (ratios, np.ones(moving.size) / LN10))
        return self.plain @ by_value + self.logs @ by_log

    def prior(self, parameters: Parameters, weights: Array) -> Prior:
        """Its residuals are the weighted misfits of the equations."""
        start, log = parameters.start[parameters.shown], (parameters.log & parameters.adjusted)[parameters.shown]
        offset = weights * (self.at(parameters.start) - self.targets)
        return Prior(np.log(start, out=start, where=log), offset, self.slopes(parameters).toarray().T * weights, log)


def _terms(row: Row, places: dict[str, int], parameters: Parameters) -> Iterator[tuple[int, float, bool]]:
    left, position = row.name("equation").partition("=")[0].rstrip(), 0
    while position < len(left) or not position:
        match = _TERM.match(left, position)
        factor = match and number_or_none(match[2])
        if match is None or factor is None or (position and not match[1]):
            raise row.error(f"expected a term such as + 1.0 * log(k1), not {shorten(left[position:].strip())!r}")
        if (name := match[3] or match[4]) not in places:
            raise row.error(f"{name!r} is not a parameter. {suggestion(name, places, 'parameters')}")
        if match[3] and parameters.start[places[name]] <= 0:
            raise row.error(f"{name} is not positive, so it has no logarithm")
        yield places[name], -factor if match[1] == "-" else factor, bool(match[3])
        position = match.end()


def distribution(control: Control, parameters: Parameters, folder: Path) -> tuple[Array, Array]:
    """The prior of glm_normal_form(prior), as means and sigma: from `parcov`, or else from the bounds."""
    free = parameters.adjusted & (parameters.limits[0] < parameters.limits[1])
    places, within = np.flatnonzero(free).tolist(), free[parameters.shown]
    units, sigma = np.where(parameters.log[places], LN10, 1), np.full(within.size, np.inf)
    if "parcov" in control.settings.cells:
        covariance = _covariance(
            existing(folder, control.settings.path("parcov")), [parameters.names[i] for i in places]
        )
        sigma = np.diag(sigma)
        sigma[np.ix_(within, within)] = covariance * np.outer(units, units)
    else:
        with np.errstate(all="ignore"):
            lower, upper = np.where(parameters.log, np.log10(parameters.limits), parameters.limits)
        spreads = (upper - lower) / control.settings.number("par_sigma_range", SIGMA_RANGE)
        sigma[within] = units * [parameters.rows[i].number("standard_deviation", spreads[i]) for i in places]
    return parameters.start[parameters.shown], sigma


def _covariance(path: Path, names: list[str]) -> Array:
    try:
        from pyemu import Cov
    except ImportError:
        raise ProblemError(f"parcov names {path.name}, which pyemu reads: pip install 'dfo-dist[pest]'") from None
    readers = {".unc": Cov.from_uncfile, ".jco": Cov.from_binary, ".jcb": Cov.from_binary}
    try:
        matrix = readers.get(path.suffix.lower(), Cov.from_ascii)(str(path))
    except Exception as error:  # pyemu raises nothing more particular
        raise ProblemError(f"parcov names {path.name}, which cannot be read: {error}") from None
    places = {name.lower(): i for i, name in enumerate(matrix.row_names)}
    for name in (name for name in names if name not in places):
        raise ProblemError(f"parcov names {path.name}, which lacks the parameter {name}")
    order = [places[name] for name in names]
    return np.diag(matrix.x.ravel()[order]) if matrix.isdiagonal else matrix.x[np.ix_(order, order)]

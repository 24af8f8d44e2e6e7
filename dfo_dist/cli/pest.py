"""What `check` shows of a PEST set-up, which is by groups, since those may have thousands of members."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from dfo_dist.problem import Array
from dfo_dist.simulators.pest import PestCase

Rows = tuple[tuple[str, ...], list[list[str]]]  # a header, and what stands under it
_KINDS = ("log", "none", "tied", "fixed")


def parameter_table(case: PestCase) -> Rows:
    parameters, groups = case.misfit.parameters, defaultdict[str, Counter[str]](Counter)
    for row, leader, adjusted in zip(parameters.rows, parameters.leaders, parameters.adjusted, strict=True):
        kind = row.name("partrans") if adjusted else "fixed" if leader < 0 else "tied"
        groups[row.cells.get("pargp", "").lower()][kind] += 1
    rows = [[group, *(str(counts[kind] or "") for kind in _KINDS)] for group, counts in groups.items()]
    return ("parameter group", *_KINDS), rows


def misfit_table(case: PestCase, outputs: Mapping[str, Array]) -> Rows:
    misfit, squares, groups = case.misfit, _squares(case, outputs), np.array(case.misfit.groups)
    rows = []
    for group in dict.fromkeys(misfit.groups):
        members = groups == group
        weighted = np.count_nonzero(misfit.weights[members])
        rows.append([group, str(members.sum()), str(weighted or ""), f"{squares[members].sum():.8g}" * bool(weighted)])
    return ("observation group", "members", "with a weight", "phi"), rows


def remarks(case: PestCase, outputs: Mapping[str, Array], took: str) -> Iterator[str]:
    """Raises at the end, if the set-up cannot be run."""
    estimation, phi = case.estimation(), _squares(case, outputs).sum()
    yield f"At the start, phi is {phi:.10g}; the cost is half of it."
    if regularisation := estimation.regularisation:
        yield f"Regularisation mode: fits are repeated until the measurement phi is PHIMLIM, {regularisation.limit:g}."
    if estimation.bayesian:
        source = case.control.settings.cells.get("parcov", "the bounds")
        yield f"For glm_normal_form(prior), the cost includes a prior about the start, from {source}."
    programs = ", then ".join(line.split()[0] for line in case.control.commands)
    yield f"Supporting files for each evaluation: {case.inputs}. Running {programs} took {took}."
    estimation.require_possible()


def _squares(case: PestCase, outputs: Mapping[str, Array]) -> Array:
    """With the control file's own weights, as PEST++ first shows it."""
    return case.misfit.squares(case.misfit.modelled(case.x0, outputs), case.misfit.weights)

"""A run's answer in PEST's own files."""

from pathlib import Path

from dfo_dist.problem import Array
from dfo_dist.simulators.pest.misfit import Misfit
from dfo_dist.simulators.pest.parameters import Parameters

_REI_HEADER = ("Name", "Group", "Measured", "Modelled", "Residual", "Weight")


def write_par(path: Path, parameters: Parameters, x: Array) -> None:
    columns = (each.tolist() for each in (parameters.values(x), parameters.scale, parameters.offset))
    _write(path, "double point", list(zip(parameters.names, *columns, strict=True)))


def write_rei(path: Path, misfit: Misfit, modelled: Array, weights: Array) -> None:
    columns = (each.tolist() for each in (misfit.targets, modelled, misfit.targets - modelled, weights))
    rows = [_REI_HEADER, *zip(misfit.names, misfit.groups, *columns, strict=True)]
    _write(path, " MODEL OUTPUTS AT THE BEST PARAMETERS:-\n\n", rows)


def _write(path: Path, title: str, rows: list[tuple[object, ...]]) -> None:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = (" ".join(f" {cell!s:<{width}}" for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows)
    path.write_text("\n".join([title, *lines, ""]), encoding="utf-8")

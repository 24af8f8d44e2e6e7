"""What a control file says, in either version, and which of its settings pose another problem than an estimation."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dfo_dist.simulators.errors import ProblemError, shorten
from dfo_dist.simulators.pest.sections import Line, Row, Section, read_sections

_PARAMETER = ("parnme", "partrans", "parchglim", "parval1", "parlbnd", "parubnd", "pargp", "scale", "offset", "dercom")
_PARAMETER_ALIASES = {
    "name": "parnme",
    "transform": "partrans",
    "value": "parval1",
    "lower_bound": "parlbnd",
    "upper_bound": "parubnd",
    "group": "pargp",
}
_OBSERVATION = ("obsnme", "obsval", "weight", "obgnme")
_OBSERVATION_ALIASES = {"name": "obsnme", "value": "obsval", "group": "obgnme"}
_FILES = ("pest_file", "model_file")
_VARIABLES = {  # that matter here, line by line
    "control data": [("rstfle", "pestmode"), (), ("ntplfle", "ninsfle")],
    "regularisation": [("phimlim", "phimaccept"), ("wfinit", "wfmin", "wfmax"), ("wffac", "wftol", "iregadj")],
}
_SPELLINGS = {
    "predictions": "forecasts",
    "parameter_covariance": "parcov",
    "parcov_filename": "parcov",
    "glm_norm_form": "glm_normal_form",
    "tie_by_groups": "tie_by_group",
}
_KNOWN_SECTIONS = {
    *_VARIABLES,
    *("parameter data", "observation groups", "observation data", "prior information"),
    *("model command line", "model input/output", "model input", "model output"),
    # These steer PEST's algorithm, or count only in a mode that is refused.
    *("parameter groups", "singular value decomposition", "lsqr", "automatic user intervention", "sensitivity reuse"),
    *("derivatives command line", "randomized jacobian", "simultaneous parameter increments", "rsi"),
    *("predictive analysis", "pareto"),
}
_OTHER_PROBLEMS = re.compile(
    r"opt_(obj_func|objective_function|dec_var_groups|decision_variable_groups|constraint_groups)"
    r"|mou_objectives|da_\w+_cycle_table"
)
_INEQUALITIES = ("l_", "less_", "g_", "greater_")
_OPTION = re.compile(r"[\s+]*(\w+)\s*\(([^)]*)\)")


@dataclass(frozen=True)
class Control:
    settings: Row  # the control variables and the ++ options
    parameters: list[Row]
    observations: list[Row]
    equations: list[Row]
    commands: list[str]
    templates: list[tuple[str, str]]
    instructions: list[tuple[str, str]]
    obstacles: list[str]  # to a run; the model can still be tried

    @classmethod
    def read(cls, path: Path) -> "Control":
        (sections, options), folder, empty = read_sections(path), path.parent, Section([])
        for title in "control data", "parameter data", "observation data", "model command line":
            if title not in sections or not (sections[title].lines or title == "control data"):
                raise ProblemError(f"{path.name}: the section '* {title}' is missing or empty")
        settings = Row(dict(_settings(sections, options)), path.name)
        parameters = _parameters(sections["parameter data"], folder)
        observations = sections["observation data"].rows(folder, _OBSERVATION, _OBSERVATION_ALIASES)
        if not (parameters and observations):
            raise ProblemError(f"{path.name}: its tables list no {'observation' if parameters else 'parameter'}")
        equations = _equations(sections.get("prior information", empty), folder)
        _require_distinct((row, "parnme") for row in parameters)
        _require_distinct([*((row, "obsnme") for row in observations), *((row, "pilbl") for row in equations)])
        commands = [line.text for line in sections["model command line"].lines]
        if any(row.number("dercom", 1) > 1 for row in parameters):  # the others only serve PEST's derivatives
            commands = commands[:1]
        templates, instructions = (
            [(row.path("pest_file"), row.path("model_file")) for row in section.rows(folder, _FILES)]
            for section in _files(sections, settings)
        )
        obstacles = [*_other_problems(sections, settings), *_other_misfits(sections, observations + equations, folder)]
        return cls(settings, parameters, observations, equations, commands, templates, instructions, obstacles)

    @property
    def regularised(self) -> bool:
        return self.word("pestmode").startswith("regul")

    def word(self, option: str) -> str:
        return self.settings.cells.get(option, "").lower()

    def flag(self, option: str, default: bool = False) -> bool:
        if (word := self.word(option)) not in ("", "true", "t", "1", "false", "f", "0"):
            raise self.settings.error(f"{option} must be true or false, not {word!r}")
        return word in ("true", "t", "1") if word else default


def _settings(sections: dict[str, Section], options: list[Line]) -> Iterator[tuple[str, str]]:
    pairs = []
    for title, variables in _VARIABLES.items():
        section = sections.get(title, Section([]))
        if section.form == "keyword":
            pairs += [(line.words[0], line.text[len(line.words[0]) :]) for line in section.lines]
        else:
            for names, line in zip(variables, section.lines, strict=False):
                pairs += zip(names, line.words, strict=False)
    for line in options:
        text = line.text.partition("++#")[0]
        if _OPTION.sub("", text).strip("+ \t"):
            raise ProblemError(f"{line.place}: expected options such as ++forecasts(a,b), not {shorten(text)!r}")
        pairs += _OPTION.findall(text)
    for name, value in pairs:
        if value := value.strip().strip("\"'"):
            yield _SPELLINGS.get(name.lower(), name.lower()), value


def _parameters(section: Section, folder: Path) -> list[Row]:
    """In the first version, lines of two names follow the others and say what each tied parameter is tied to."""
    rows = section.rows(folder, _PARAMETER, _PARAMETER_ALIASES)
    if section.form == "external":
        return rows
    ties = {row.name("parnme"): row for row in rows if len(row.cells) == 2}
    rows = [row for row in rows if len(row.cells) != 2]
    for row in rows:
        if len(row.cells) < len(_PARAMETER) - 1:
            raise row.error(f"expected {' '.join(_PARAMETER[:-1]).upper()}, but there are {len(row.cells)} entries")
        if tie := ties.pop(row.name("parnme"), None):
            row.cells["partied"] = tie.text("partrans")
    for name, row in ties.items():
        raise row.error(f"this line ties {name!r}, which is not a parameter")
    return rows


def _equations(section: Section, folder: Path) -> list[Row]:
    if section.form == "external":
        return section.rows(folder, ("pilbl",), {"name": "pilbl", "group": "obgnme"})
    rows = []
    for line in section.lines:
        if (match := re.fullmatch(r"(\S+)\s+(.*=\s*\S+)\s+(\S+)\s+(\S+)", line.text)) is None:
            raise ProblemError(f"{line.place}: expected a label, an equation, a weight and a group")
        rows.append(Row(dict(zip(("pilbl", "equation", "weight", "obgnme"), match.groups(), strict=True)), line.place))
    return rows


def _require_distinct(named: Iterable[tuple[Row, str]]) -> None:
    first: dict[str, Row] = {}
    for row, variable in named:
        if (earlier := first.setdefault(row.name(variable), row)) is not row:
            raise row.error(f"{row.name(variable)} is already named in {earlier.place}")


def _files(sections: dict[str, Section], settings: Row) -> tuple[Section, Section]:
    if "model input" in sections and "model output" in sections:
        return sections["model input"], sections["model output"]
    if "model input/output" not in sections:
        raise settings.error("the section '* model input/output' is missing")
    lines, count = sections["model input/output"].lines, int(settings.number("ntplfle"))
    if len(lines) != (total := count + int(settings.number("ninsfle"))):
        raise settings.error(
            f"NTPLFLE and NINSFLE add up to {total}, but '* model input/output' has {len(lines)} lines"
        )
    return Section(lines[:count]), Section(lines[count:])


def _other_problems(sections: dict[str, Section], settings: Row) -> Iterator[str]:
    if not (mode := settings.cells.get("pestmode", "estimation").lower()).startswith(("estim", "regul")):
        yield f"PESTMODE is {mode}, and only estimation and regularisation are run"
    for title in (title for title in sections if title not in _KNOWN_SECTIONS):
        if title == "svd assist":
            yield "'* svd assist' makes its parameters super parameters. Run the control file that it was made from"
        else:
            yield f"the section '* {title}' is unknown, and could change the problem"
    for option in filter(_OTHER_PROBLEMS.fullmatch, settings.cells):
        yield f"{option} poses a problem for pestpp-{option.partition('_')[0]}, which is not an estimation"


def _other_misfits(sections: dict[str, Section], rows: list[Row], folder: Path) -> Iterator[str]:
    weighted = [row for row in rows if row.number("weight")]
    groups = dict.fromkeys(row.name("obgnme") for row in weighted)
    declared = sections.get("observation groups", Section([]))
    for row in declared.rows(folder, ("obgnme", "covfile")) if declared.form != "external" else ():
        names = [name for name in list(row.cells.values())[1:] if not re.fullmatch(r"[-+.\deEdD]+", name)]
        if names and row.name("obgnme") in groups:
            yield f"the group {row.name('obgnme')} has a covariance matrix, {names[0]}, and only weights are supported"
    if bounds := [group for group in groups if group.startswith(_INEQUALITIES)]:
        yield f"by its name, the group {bounds[0]} holds inequalities. Rename it to fit its values, or zero its weights"
    for column in "less_than", "greater_than", "cycle":
        if any(column in row.cells for row in weighted):
            yield f"the observations' column {column} is for PEST++'s ensemble methods, and not for an estimation"

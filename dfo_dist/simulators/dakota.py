"""The files through which Dakota talks to an analysis driver."""

import json
import re
from collections.abc import Sequence

from dfo_dist.simulators.errors import ReadError, suggestion
from dfo_dist.simulators.numbers import number_or_none, read_number
from dfo_dist.simulators.templates import Values

PARAMETERS, RESULTS = "params.in", "results.out"
ENVIRONMENT = {"DAKOTA_PARAMETERS_FILE": PARAMETERS, "DAKOTA_RESULTS_FILE": RESULTS}
EXIT_CODES = range(255)  # Dakota goes by the results, unless the driver was killed or returned -1
_APREPRO_TAGS = {
    "variables": "DAKOTA_VARS",
    "functions": "DAKOTA_FNS",
    "derivative_variables": "DAKOTA_DER_VARS",
    "analysis_components": "DAKOTA_AN_COMPS",
    "eval_id": "DAKOTA_EVAL_ID",
    "metadata": "DAKOTA_METADATA",
}
_DERIVATIVES = re.compile(r"\[\[.*?\]\]|\[.*?\]", re.DOTALL)


def complete_command(command: Sequence[str]) -> list[str]:
    """Dakota appends the two file names. A command that places them itself is left as it is."""
    words = [word.replace("{PARAMETERS}", PARAMETERS).replace("{RESULTS}", RESULTS) for word in command]
    placed = words != list(command) or (PARAMETERS in words and RESULTS in words)
    return words if placed else [*words, PARAMETERS, RESULTS]


def parameters_file(
    values: Values,
    responses: Sequence[str],
    number: int,
    form: bool | str,
    driver: str = "",
    components: Sequence[str] = (),
) -> bytes:
    """A request for every response's value, and for no derivatives. `form` is "aprepro", "json" or else standard."""
    aprepro = form == "aprepro"
    continuous = {i: name for i, (name, value) in enumerate(values.items(), start=1) if isinstance(value, float)}
    if form == "json":
        document = {
            "variables": [{"label": name, "value": value} for name, value in values.items()],
            "responses": [{"label": name, "active_set": 1} for name in responses],
            "derivative_variables": list(continuous),
            "analysis_components": [{"driver": driver, "component": component} for component in components],
        }
        return json.dumps(document | {"eval_id": str(number), "metadata": []}).encode()

    def tag(name: str) -> str:
        return _APREPRO_TAGS[name] if aprepro else name

    def spelt(value: float | str) -> str:
        if isinstance(value, float):
            return f"{value:.16e}"
        return f'"{value}"' if aprepro and isinstance(value, str) else str(value)

    entries = [
        (len(values), tag("variables")),
        *((spelt(value), name) for name, value in values.items()),
        (len(responses), tag("functions")),
        *((1, f"ASV_{i}:{name}") for i, name in enumerate(responses, start=1)),
        (len(continuous), tag("derivative_variables")),
        *((place, f"DVV_{i}:{name}") for i, (place, name) in enumerate(continuous.items(), start=1)),
        (len(components), tag("analysis_components")),
        *((spelt(component), f"AC_{i}:{driver}") for i, component in enumerate(components, start=1)),
        (number, tag("eval_id")),
        (0, tag("metadata")),
    ]
    line = " " * 20 + ("{{ {1:<15} = {0:>23} }}\n" if aprepro else "{0:>23} {1}\n")
    return "".join(line.format(*entry) for entry in entries).encode()


def read_results(text: str, responses: Sequence[str]) -> dict[str, float]:
    """Values in order, each with or without a label. Labels count only if they are just the responses' names."""
    if text.lstrip().startswith("{"):
        return _read_json(text, responses)
    words = _DERIVATIVES.sub(" ", text).split()
    if words and words[0].lower().startswith("fail"):
        raise ReadError(f"the driver wrote {words[0]!r} to {RESULTS}")
    values: list[float] = []
    labels: dict[str, int] = {}
    may_be_label = False
    for word in words:
        may_be_label = not (may_be_label and number_or_none(word) is None and _is_label(word))
        if may_be_label:
            values.append(read_number(word, RESULTS))
        else:
            labels[word] = len(values) - 1
    if len(values) != len(responses):
        raise ReadError(f"{RESULTS} holds {len(values)} values, but [outputs] lists {len(responses)} responses")
    if labels.keys() == set(responses):
        return {name: values[labels[name]] for name in responses}
    return dict(zip(responses, values, strict=True))


def _read_json(text: str, responses: Sequence[str]) -> dict[str, float]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ReadError(f"{RESULTS}, line {error.lineno}: not complete JSON: {error.msg}") from None
    if str(document.get("fail")).lower() in ("true", "1"):
        raise ReadError(f'the driver wrote "fail" to {RESULTS}')
    functions = document["functions"] if isinstance(document.get("functions"), dict) else {}
    for name in (name for name in responses if name not in functions):
        raise ReadError(f'{RESULTS} has no {name!r} under "functions". {suggestion(name, functions, "labels there")}')
    return {name: read_number(str(functions[name]), f"{RESULTS}, {name}") for name in responses}


def _is_label(word: str) -> bool:
    return re.search(r"[^\W\d]", word) is not None and word.lower().lstrip("+-") not in ("nan", "inf", "infinity")

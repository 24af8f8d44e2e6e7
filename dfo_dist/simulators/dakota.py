"""The files through which Dakota talks to an analysis driver."""

import re
from collections.abc import Sequence

from dfo_dist.simulators.errors import ReadError
from dfo_dist.simulators.numbers import number_or_none, read_number
from dfo_dist.simulators.templates import Values

PARAMETERS, RESULTS = "params.in", "results.out"
ENVIRONMENT = {"DAKOTA_PARAMETERS_FILE": PARAMETERS, "DAKOTA_RESULTS_FILE": RESULTS}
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
    return words if PARAMETERS in words and RESULTS in words else [*words, PARAMETERS, RESULTS]


def parameters_file(values: Values, responses: Sequence[str], number: int, aprepro: bool) -> bytes:
    """A request for every response's value, and for no derivatives."""

    def tag(name: str) -> str:
        return _APREPRO_TAGS[name] if aprepro else name

    def quoted(value: str) -> str:
        return f'"{value}"' if aprepro else value

    continuous = [name for name, value in values.items() if not isinstance(value, str)]
    entries = [
        (len(values), tag("variables")),
        *((quoted(value) if isinstance(value, str) else f"{value:.16e}", name) for name, value in values.items()),
        (len(responses), tag("functions")),
        *((1, f"ASV_{i}:{name}") for i, name in enumerate(responses, start=1)),
        (len(continuous), tag("derivative_variables")),
        *((i, f"DVV_{i}:{name}") for i, name in enumerate(continuous, start=1)),
        (0, tag("analysis_components")),
        (number, tag("eval_id")),
        (0, tag("metadata")),
    ]
    line = " " * 20 + ("{{ {1:<15} = {0:>23} }}\n" if aprepro else "{0:>23} {1}\n")
    return "".join(line.format(*entry) for entry in entries).encode()


def read_results(text: str, responses: Sequence[str]) -> dict[str, float]:
    """Values in order, each with or without a label. Labels count only if they are just the responses' names."""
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


def _is_label(word: str) -> bool:
    return re.search(r"[^\W\d]", word) is not None and word.lower().lstrip("+-") not in ("nan", "inf", "infinity")

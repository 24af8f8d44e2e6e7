"""What a run's record must not hold: the values of `env`, credentials in the command, and hidden inputs."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import PurePosixPath

from dfo_dist.simulators.numbers import number_or_none
from dfo_dist.simulators.workspace import File

DISTINCT = 8  # characters: a shorter value would be found in outputs by chance
DISTINCT_CREDENTIAL = 4  # but that is the lesser harm if its name says what it is
_CREDENTIAL = re.compile(
    r"(?i)token|secret|passw|credential|apikey|(?:^|[-_.])(?:key|pass|auth|authorization|licen[cs]e)s?$"
)
_EMBEDDED = re.compile(r"(?i)://[^/\s:]*:([^/\s@]+)@|\b(?:bearer|basic) ([^\s'\"]+)")


class Privacy:
    """Masks secrets in what a program wrote, and leaves out the inputs that hold them."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], inputs: Mapping[str, File], filled: Collection[str]
    ) -> None:
        self._inputs, self._filled = inputs, set(filled)
        self._env = [(os.fsencode(name), os.fsencode(value)) for name, value in env.items() if value]
        self._given = {value for value in env.values() if len(value) >= DISTINCT and number_or_none(value) is None}
        self._given |= {*_credentials(env.items()), *_credentials(_options(command))}
        self._given -= {*inputs, *filled}  # as in --key=site.pem

    def mask(self, content: bytes) -> bytes:
        """The length stays, for fixed columns and binary files. This node's own credentials are masked too."""
        inherited = (value for value in _credentials(os.environ.items()) if len(value) >= DISTINCT)
        for secret in sorted(map(os.fsencode, {*self._given, *inherited}), key=len, reverse=True):
            content = content.replace(secret, b"*" * len(secret))
        return content

    def screen(self, name: str, content: bytes) -> bytes | None:
        """What may be kept of an evaluation's file. A finished deck is the answer, and is never altered."""
        hidden = any(part.startswith(".") for part in PurePosixPath(name).parts)
        if name in self._filled and not hidden:
            return content
        masked = self.mask(content)
        if name not in self._inputs or self._inputs[name].content != content:
            return masked
        sets_env = any(variable in content and value in content for variable, value in self._env)
        return None if hidden or sets_env or masked != content else content


def _options(command: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each `name=value` and `--name value`, also within a word that a shell will split; and each word, unnamed."""
    words = [piece.strip("'\"") for word in command for piece in word.split()]
    for name, value in (*pairwise(command), *pairwise(words)):
        if name.startswith("-") and "=" not in name and not value.startswith("-"):
            yield name, value
    for word in (*command, *words):
        yield from [("", word), *re.findall(r"([\w.-]+)=['\"]?([^&]+)", word)]


def _credentials(settings: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in settings:
        found = [value] if _CREDENTIAL.search(name) else [match[1] or match[2] for match in _EMBEDDED.finditer(value)]
        yield from (secret for secret in found if len(secret) >= DISTINCT_CREDENTIAL)

"""The two ways in which a simulation goes wrong: its description is at fault, or one evaluation is."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

Key = tuple[str | int, ...]


class ProblemError(ValueError):
    """A fault in the description. `key` says where, as a path through the problem file's tables."""

    def __init__(self, reason: str, *key: str | int) -> None:
        super().__init__(reason, *key)
        self.reason, self.key = reason, key

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.key))}: {self.reason}" if self.key else self.reason


class ReadError(ValueError):
    """A text does not hold the numbers that it should."""


@contextmanager
def under(*key: str | int) -> Iterator[None]:
    """Report a fault in the files or values that `key` names as a ProblemError at `key`."""
    try:
        yield
    except ProblemError as error:
        raise ProblemError(error.reason, *key, *error.key) from None
    except ReadError as error:
        raise ProblemError(str(error), *key) from None
    except OSError as error:
        raise ProblemError(f"cannot read {error.filename}: {error.strerror}", *key) from None


def suggestion(word: str, choices: Iterable[str], plural: str) -> str:
    """A sentence that offers the nearest of `choices`, or else lists them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if near := get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5 if len(word) <= 2 else 0.6):
        return f"Did you mean {by_lower[near[0]]!r}?"
    listed = [shorten(choice) for choice in by_lower.values()]
    return f"The {plural} are {', '.join(listed[:20]) or 'none'}{', ...' if len(listed) > 20 else '.'}"


def shorten(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."

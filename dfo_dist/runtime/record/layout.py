"""Where each named value stands in a recorded vector. Places are only ever added, so no edit loses an old value."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dfo_dist.problem import Array, Indices
from dfo_dist.problem.series import Series

Block = dict[str, Any]  # the `name`, `source` and `keys` of some values that stand together


@dataclass(frozen=True)
class Layout:
    blocks: list[Block]
    places: Indices  # of the values that are read now

    @classmethod
    def of(cls, series: Sequence[Series], earlier: Sequence[Block] = ()) -> "Layout":
        """With new places for the values that the `earlier` blocks lack."""
        blocks = [_identified(block, series) for block in earlier]
        known = {name: place for place, name in enumerate(_names(blocks))}
        names, places = iter(_names(map(vars, series))), []
        for each in series:
            new = []
            for key, name in zip(each.keys, names, strict=False):
                new += [key] * (name not in known)
                places.append(known.setdefault(name, len(known)))
            blocks += [{"name": each.name, "source": each.source, "keys": new}] * bool(new)
        return cls(blocks, np.array(places, dtype=np.intp))

    @cached_property
    def size(self) -> int:
        return sum(len(block["keys"]) for block in self.blocks)

    @cached_property
    def plain(self) -> bool:
        """Whether a recorded vector is just the values that are read now."""
        return np.array_equal(self.places, np.arange(self.size))

    def read(self, recorded: Array) -> Array:
        """NaN stands for a value that the evaluation does not have."""
        return recorded if self.plain and recorded.size >= self.size else self._whole(recorded)[self.places]

    def write(self, values: Array, recorded: Array | None = None) -> Array:
        """A vector to record. What is `recorded` already stays."""
        if self.plain and recorded is None:
            return values
        whole = self._whole(np.empty(0) if recorded is None else recorded)
        whole[self.places] = np.where(np.isnan(whole[self.places]), values, whole[self.places])
        return whole

    def _whole(self, recorded: Array) -> Array:
        return np.concatenate([recorded, np.full(self.size - recorded.size, np.nan)])


def _names(blocks: Iterable[Block]) -> list[tuple[str, int]]:
    """Replicates have the same source and key, and are told apart by their turn."""
    turns, names = Counter[str](), []
    for name in (json.dumps([block["source"] or [block["name"]], key]) for block in blocks for key in block["keys"]):
        names.append((name, turns[name]))
        turns[name] += 1
    return names


def _identified(block: Block, series: Sequence[Series]) -> Block:
    """Format 1 has no sources, nor the row numbers of observations that are matched in order."""
    namesake = next((each for each in series if each.name == block["name"] and block["source"] is None), None)
    if namesake is None:
        return block
    in_order = not namesake.by and len(namesake.keys) == len(block["keys"])
    return block | {"source": namesake.source, "keys": namesake.keys if in_order else block["keys"]}

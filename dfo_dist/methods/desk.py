"""Where a round is planned. A dear model is fitted on the trainer and stays there, as do the samples sent for it.

The driver keeps the method's whole state, and for each such model the call that made it. So whatever the trainer
loses or cannot do, the driver does itself.
"""

import io
import itertools
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np

from dfo_dist.methods.threads import blas_threads, exact_threads
from dfo_dist.problem import Array, Indices
from dfo_dist.problem.samples import Samples
from dfo_dist.problem.space import Space
from dfo_dist.surrogates import TrainingJob
from dfo_dist.surrogates.taylor import Summary, TaylorModel

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class Device(str):
    """As an argument, it becomes the device of the process that makes the call."""


@dataclass(frozen=True)
class Excerpt:
    """Some of the samples. Each goes to the trainer once."""

    rows: Indices
    x: list[Array]
    raw: list[Array]

    @classmethod
    def of(cls, samples: Samples, rows: Indices) -> "Excerpt":
        return cls(rows, [samples.proposals[row].x for row in rows], [samples.raw[row] for row in rows])


class Kept:
    """Stands for a model that is on the trainer."""

    def __init__(self, desk: "Desk", key: int, summary: Summary, make: Callable[[], Any]) -> None:
        self.desk, self.key, self.summary, self.lost, self._make = desk, key, summary, False, make

    @cached_property
    def remade(self) -> TaylorModel:
        self.lost = True
        return self._make().model


def beside_model(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """The function runs where the model is that its first argument has as `held`. It must change no argument."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        held = arguments[0].held
        away = isinstance(held, Kept) and not held.lost
        return held.desk.run(call, arguments, function) if away else function(*arguments)  # type: ignore[call-arg]

    return call  # type: ignore[return-value]


class Desk:
    """`consult` runs a job on the trainer and waits for what it returns, or gives None if that fails."""

    def __init__(self, space: Space) -> None:
        self.consult: Callable[[TrainingJob], Any] | None = None
        self._space, self._keys = space, itertools.count()
        self._kept: WeakValueDictionary[int, Kept] = WeakValueDictionary()
        self._sent: set[int | str] = set()  # the rows that the trainer has, and "space"

    def run(self, function: Callable[..., Returned], arguments: tuple[Any, ...], here: Any = None) -> Returned:
        """On the trainer, or else `here`. If it makes a model, that must be the `model` of what it returns."""

        def make() -> Returned:
            return (here or function)(*arguments)

        for _ in range(2 if here is None and self._sent else 1):  # a new trainer needs the samples again
            call, sent = self._call(function, arguments)
            if call is not None and self.consult is not None and (reply := self.consult(call)) is not None:
                self._sent |= sent
                return self.read(reply, make)
            self._sent = set()
            for kept in self._kept.values():
                kept.lost = True
        return make()

    def job(self, function: Callable[..., Any], *arguments: Any) -> TrainingJob | None:
        """The same call, to be made while evaluations are pending. `read` understands what it returns."""
        return self._call(function, arguments)[0]

    def read(self, reply: bytes, make: Any = None) -> Any:
        def resolve(key: Any, summary: Summary | None) -> Any:
            if summary is None:
                return self._space if key == "space" else self._kept[key]
            self._kept[key] = kept = Kept(self, key, summary, make)
            return kept

        return _loads(reply, resolve)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple["Call | None", set[int | str]]:
        news: dict[int | str, Any] = {} if "space" in self._sent else {"space": self._space}

        def name(each: Any) -> tuple[Any, Any] | None:
            if isinstance(each, Excerpt):
                rows = zip(each.rows.tolist(), each.x, each.raw, strict=True)
                news.update({row: (x, raw) for row, x, raw in rows if row not in self._sent})
                return "rows", each.rows
            if isinstance(each, Kept):
                return "model", each.key
            return ("device", None) if isinstance(each, Device) else ("space", None) if each is self._space else None

        if self.consult is None:
            return None, set()
        try:
            message, parcel = _dumps((function, arguments), name), cloudpickle.dumps(news)
        except (TypeError, pickle.PicklingError):  # a user's rounding or loss cannot travel
            self.consult = None
            return None, set()
        uses_gpu = any(isinstance(each, Device) for each in arguments)
        return Call(message, parcel, set(self._kept), next(self._keys), blas_threads(), uses_gpu), set(news)


@dataclass(frozen=True)
class Call:
    """The trainer's side. It returns None if the trainer lacks something that the driver takes it to have."""

    message: bytes
    news: bytes
    wanted: set[int]  # the models that the driver may still ask for
    key: int  # for the model that it makes, if any
    threads: int
    uses_gpu: bool

    def run(self, memory: dict[str, Any], device: str) -> bytes | None:
        known, models = memory.setdefault("samples", {}), memory.setdefault("models", {})
        known.update(pickle.loads(self.news))
        for key in [key for key in models if key < self.key and key not in self.wanted]:
            del models[key]

        def resolve(kind: str, detail: Any) -> Any:
            if kind == "rows":
                return Excerpt(detail, *map(list, zip(*(known[row] for row in detail.tolist()), strict=True)))
            return models[detail] if kind == "model" else device if kind == "device" else known[kind]

        def name(each: Any) -> tuple[Any, Summary | None] | None:
            if not isinstance(each, TaylorModel):
                return ("space", None) if each is space else None
            key = next((key for key, model in models.items() if model is each), self.key)
            new, models[key] = key not in models, each
            return key, each.summary if new else None

        try:
            space, (function, arguments) = known["space"], _loads(self.message, resolve)
        except KeyError:
            return None
        with np.errstate(all="ignore"), exact_threads(self.threads):
            return _dumps(function(*arguments), name)


def _dumps(what: Any, name: Callable[[Any], Any]) -> bytes:
    """With each object that has a `name` replaced by that."""

    class Pickler(cloudpickle.Pickler):
        persistent_id = staticmethod(name)

    Pickler(file := io.BytesIO()).dump(what)
    return file.getvalue()


def _loads(message: bytes, resolve: Callable[[Any, Any], Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: Any) -> Any:
            return resolve(*name)

    return Unpickler(io.BytesIO(message)).load()

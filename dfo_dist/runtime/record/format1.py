"""Reading a folder of format 1. It held a simulation's weighted residuals, logarithms and negated maximum."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dfo_dist.problem import Array
from dfo_dist.problem.series import Series
from dfo_dist.runtime.executors.worker import Outcome
from dfo_dist.runtime.record.history import points_of, rows_of, schema, vectors
from dfo_dist.runtime.record.problem import Problem


class Format1:
    def __init__(self, document: dict[str, Any]) -> None:
        metadata, n = document["metadata"], len(document["x0"])
        simulated = metadata.keys() >= {"objective", "fits"}
        own = metadata if simulated else {}
        self.schema = schema(n, named=False)
        start, lower, upper = np.transpose(own["ranges"]) if "ranges" in own else (document[k] for k in _POINTS)
        self.problem = Problem.read(
            document
            | {"x0": start, "lower": lower, "upper": upper, "metadata": {} if simulated else metadata}
            | {"log": own.get("log", [False] * n), "formats": own.get("formats", [[]] * n * simulated), "ties": []}
            | {"levels": {}, "linear": None}
            | {
                "sign": own.get("sign", 1.0),
                "outputs": list(map(vars, _series(own, document["least_squares"]))),
                "recorded": [],
            }
        )
        self._origins = np.array(own.get("origins", np.ones(n)))
        self._landmarks = list(zip((document["lower"], document["upper"]), self.problem.space.limits, strict=True))
        self.problem = replace(self.problem, space=replace(self.problem.space, x0=self.point(document["x0"])))

    def point(self, seen: Any) -> Array:
        """From what the optimizer saw: 1 + ln(value / origin) for a log parameter."""
        space, seen = self.problem.space, np.asarray(seen, dtype=float)
        if not space.log.any():
            return seen
        with np.errstate(over="ignore"):
            values = self._origins * np.exp(seen - 1)
        for coordinates, bounds in self._landmarks:
            values = np.where(seen == coordinates, bounds, values)
        return np.where(space.log, space.written(np.where(space.log, values, seen)), seen)

    def batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        goal, n = self.problem.goal, self.problem.x0.size
        columns = dict(zip(batch.column_names, batch.columns, strict=True))
        points = np.reshape([self.point(x) for x in points_of(batch)], -1).astype(float)
        columns |= {"x": pa.FixedSizeListArray.from_arrays(points, n), "value": goal.sign * batch["value"].to_numpy()}
        if goal.outputs is not None:
            terms = rows_of(batch["residuals"]) if goal.squares else list(batch["value"].to_numpy()[:, None])
            worked = np.array(batch["outcome"].to_pylist()) == Outcome.OK
            raw = [
                goal.outputs.raw(row) if ok and row is not None else None for row, ok in zip(terms, worked, strict=True)
            ]
            columns |= {"outputs": vectors(raw), "tables": [None] * len(batch)}
        wanted = schema(n, goal.outputs is not None)
        return pa.record_batch([columns[name] for name in wanted.names], schema=wanted)

    def result(self, saved: dict[str, Any]) -> dict[str, Any]:
        goal, x = self.problem.goal, self.point(saved["x"])
        slopes, fun = np.where(self.problem.space.log, x, 1.0), np.array(saved["fun"])
        minima = [(self.point(point), goal.sign * value) for point, value in saved["minima"]]
        saved = saved | {"x": x, "minima": minima, "fun": fun if goal.squares else goal.sign * saved["fun"]}
        if saved.get("covariance") is not None:
            saved |= {
                "x_errors": saved["x_errors"] * slopes,
                "covariance": saved["covariance"] * np.outer(slopes, slopes),
            }
        return saved | {"outputs": {} if goal.outputs is None else goal.outputs.named(goal.outputs.raw(fun))}


_POINTS = "x0", "lower", "upper"


def _series(metadata: dict[str, Any], squares: bool) -> list[Series]:
    if not squares and (
        name := metadata.get("objective")
    ):  # a simulation that was called plainly had a sign in its name
        sign = metadata.get("sign", -1.0 if name.startswith("-") else 1.0)
        return [Series(name if "sign" in metadata else name.removeprefix("-"), None, [], [[0]], None, [sign])]
    return [
        Series(name, None, by, keys or [[i] for i in range(len(targets))], targets, weights, group=name)
        for name, by, keys, targets, weights in (
            [fit[key] for key in ("name", "by", "keys", "targets", "weights")] for fit in metadata.get("fits", ())
        )
    ]

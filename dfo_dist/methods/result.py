"""The result of a run, and its summary."""

import numpy as np
from scipy.optimize import OptimizeResult


class Result(OptimizeResult):
    """A `scipy.optimize.OptimizeResult` that prints as a short summary. `dict(result)` has every field."""

    def __repr__(self) -> str:
        name, value = ("cost", self.cost) if "cost" in self else ("fun", self.fun)
        error = f" ± {self.standard_error:.2g} (noise {self.noise:.2g})" if self.noise else ""
        rows = {
            name: f"{value:.10g}{error}",
            "x": _brief(self.x),
            "violation": f"{self.maxcv:.3g}" if "maxcv" in self else None,
            "x errors": _brief(self.x_errors) if self.get("x_errors") is not None else None,
            "undetermined": _variables(self.get("undetermined", [])),
            "ignored": _variables(self.ignored),
            "minima": len(self.minima) if len(self.minima) > 1 else None,
            "evaluations": f"{self.nfev} in {self.rounds} rounds" + (f", {self.nfail} failed" if self.nfail else ""),
            "time": self.get("timing"),
            "trainer": self.get("trainer"),
            "recorded in": self.get("run_dir"),
        }
        return "\n".join([self.message, *(f"{label:>13}: {text}" for label, text in rows.items() if text)])


def _brief(vector: np.ndarray) -> str:
    return np.array2string(vector, precision=6, threshold=12, max_line_width=200)


def _variables(indices: list[int]) -> str:
    return ", ".join(f"x[{i}]" for i in indices)

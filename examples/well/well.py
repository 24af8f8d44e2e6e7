"""A simulator of a pumped well: Theis's solution for the fall of the water level at a distance of 30 m.

It reads well.in, writes drawdown.csv, and prints the fall after a year. docs/tutorial.md calibrates it.
"""

import math
import tomllib
from pathlib import Path

DISTANCE = 30.0  # metres
HOURS = 0.1, 0.2, 0.5, 1, 2, 4, 8, 16, 24, 48


def drawdown(hours: float, transmissivity: float, storage: float, rate: float) -> float:
    """In metres, for a transmissivity in m² a day and a rate in m³ a day."""
    u = DISTANCE**2 * storage / (4 * transmissivity * hours / 24)
    if u > 15:  # the series loses its digits, and the fall has not arrived
        return 0.0
    series = sum((-u) ** k / (k * math.factorial(k)) for k in range(1, 80))
    return rate / (4 * math.pi * transmissivity) * (-0.5772156649015329 - math.log(u) - series)


if __name__ == "__main__":
    inputs = tomllib.loads(Path("well.in").read_text())
    rows = "".join(f"{hours},{drawdown(hours, **inputs):.6g}\n" for hours in HOURS)
    Path("drawdown.csv").write_text(f"hours,metres\n{rows}")
    print(f"after a year = {drawdown(365 * 24, **inputs):.6g}")

"""The runs in this folder. Commit ddb1612 wrote them, by `python make.py` with its package on PYTHONPATH."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

import dfo_dist

TIMES = np.linspace(0, 4, 8)
MEASURED = 3 * np.exp(-0.8 * TIMES) + 0.02 * np.cos(7 * TIMES)


def decay(x):
    return x[0] * np.exp(-x[1] * TIMES) - MEASURED


def bowl(x):
    return 1 + (x[0] - 2) ** 2 + np.cosh(x[0] - x[1])


def run(name, **options):
    options |= {"executor": "inline", "workers": 4, "run_dir": f"dfo-runs/{name}", "progress": False}
    if name.startswith("python-fit"):
        return dfo_dist.least_squares(decay, [1, 1], bounds=(0, 10), **options)
    if name.startswith("python-scalar"):
        return dfo_dist.minimize(bowl, [1, -1], **options)
    from dfo_dist.cli.problem import Problem

    return Problem.read(Path(f"{name.removesuffix('-killed')}.toml")).simulation.optimize(**options)


NAMES = [kind + end for kind in ("python-fit", "python-scalar", "fit", "peak", "residuals") for end in ("", "-killed")]

if __name__ == "__main__" and len(sys.argv) == 1:
    for name in NAMES:
        subprocess.run([sys.executable, __file__, name])
    shutil.rmtree("runs", ignore_errors=True)
    Path("dfo-runs").rename("runs")
elif __name__ == "__main__":
    socket.gethostname, rounds = lambda: "host", []

    def kill(x):
        rounds.append(x)
        if len(rounds) == 2 and sys.argv[1].endswith("-killed"):
            os.kill(os.getpid(), 9)

    run(sys.argv[1], callback=kill)

"""Benchmarks of method="fd". Each command prints its table and writes it into docs/fd.md or docs/fd-study.md."""

import argparse
import os
import platform

from benchmarks import ours
from benchmarks.fd import report, training
from benchmarks.fd.study import record
from benchmarks.noise import Form, Noise
from benchmarks.scores import Score, Setting
from benchmarks.tables import markdown, publish
from benchmarks.tracks import Entry
from dfo_dist import FiniteDifferenceSettings
from dfo_dist.runtime.ray_start import embedded

MANUAL = report.PAGE.with_name("fd.md")
TRACK = {  # the surrogate, the settings, and the score of the paper's authors' code
    "Published, no surrogate": ("none", {"published": True}, "545 (24)"),
    "Published, RBF on values": ("rbf", {"published": True, "sobolev": False}, "536 (25)"),
    "Published, RBF with Sobolev learning": ("rbf", {"published": True}, "495 (27)"),
    "Parallel, no surrogate": ("none", {}, ""),
    "Parallel, RBF (the default)": ("rbf", {}, ""),
}


def study() -> None:
    """Record the study's missing runs, and redraw its tables and plots."""
    record(published=True)
    record(published=False)
    report.write()


def track() -> None:
    """Score both forms on the Moré–Wild problems."""
    columns = (Form.SCALAR, 1), (Form.SCALAR, 32), (Form.LEAST_SQUARES, 1)
    settings = [Setting("more-wild", form, Noise.NONE, workers) for form, workers in columns]
    rows = []
    for name, (surrogate, fields, authors) in TRACK.items():
        options = ("method", "fd"), ("surrogate", surrogate), ("settings", FiniteDifferenceSettings(**fields))
        entries = [Entry(setting, options=options) for setting in settings[: 1 if authors else None]]
        scores = [Score.of(name, entry.setting, runs) for entry, runs in ours.run(entries, seeds=1, processes=1)]
        cells = [f"{score.mean:.1f} ({score.solved:g})" for score in scores]
        rows.append([name, authors, *cells, *[""] * (len(settings) - len(cells))])
    header = ["", "Authors' code", "Scalar, 1 worker", "Scalar, 32 workers", "Least squares, 1 worker"]
    _show("track", markdown(header, rows))


def speed() -> None:
    """Time fits through the trainer actor, on the GPU if there is one."""
    with embedded(1):
        rows = list(training.speed_rows())
    _show("speed", markdown(["Fit", "n", "Device", "Seconds", "Difference from the CPU's"], rows) + _machine())


def overlap() -> None:
    """Measure on real Ray how much of the training runs beside evaluations."""
    with embedded(training.WORKERS):
        rows = list(training.overlap_rows())
    _show("overlap", markdown(["Surrogate", "Wall time, s", "Training, s", "Hidden"], rows) + _machine())


def _show(name: str, table: str) -> None:
    print(table)
    publish(name, table, MANUAL)


def _machine() -> str:
    import torch

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"\n\nMeasured on {os.cpu_count()} {platform.machine()} cores and {gpu}, with PyTorch {torch.__version__}."


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.fd", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command in study, track, speed, overlap:
        commands.add_parser(command.__name__, help=command.__doc__).set_defaults(command=command)
    parser.parse_args().command()

"""The plots' common look, and their way into a page or a notebook."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from dfo_dist.simulators.errors import shorten

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, SKY, GREEN, ORANGE, RED, PURPLE, YELLOW = (
    "#0072b2",
    "#56b4e9",
    "#009e73",
    "#e69f00",
    "#d55e00",
    "#cc79a7",
    "#f0e442",
)
INK, GREY, PALE = "#222222", "#888888", "#dddddd"
WIDTH = 10.0  # inches
DENSE = 1500  # more marks than this are drawn as pixels, so that the page's size does not grow with the run
MOST_LABELS = 40
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "text.parse_math": True,
    "text.usetex": False,
}


class Plot(Figure):
    """A Matplotlib figure that a notebook shows without pyplot. Its `notes` say what it condenses."""

    def __init__(self, height: float) -> None:
        super().__init__(figsize=(WIDTH, height), layout=ConstrainedLayoutEngine(h_pad=0.08))
        self.notes: list[str] = []

    def svg(self) -> str:
        buffer = io.StringIO()
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
            self.savefig(buffer, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return buffer.getvalue()[buffer.getvalue().index("<svg") :]

    def _repr_svg_(self) -> str:
        return self.svg()

    def add_key(self) -> None:
        """One legend for all the panels."""
        entries = {
            label: mark for axes in self.axes for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        if entries:
            self.legend(entries.values(), entries, loc="outside lower center", ncols=min(len(entries), 7))


def literal(text: object) -> str:
    """A user's text, which Matplotlib must not read as mathematics, nor hide from a legend for its underscore."""
    plain = "".join(c if c.isprintable() else " " for c in shorten(str(text), 36)).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" * plain.startswith("_") + plain


def label_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Rows run from the top down. When there are many, only some are labelled."""
    rows = range(0, len(labels), math.ceil(len(labels) / MOST_LABELS))
    axes.set_yticks(rows, [literal(labels[row]) for row in rows])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)

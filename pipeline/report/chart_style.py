"""The shared style of the charts, and their rendering to SVG and PNG."""

import io
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

FramesByTable = Mapping[str, pl.DataFrame]

BLUE = "#1f5fa8"
ORANGE = "#d9641e"
GRAY = "#9aa3ad"
GREEN = "#2e8b6f"
FIGURE_WIDTH_INCHES = 4.8
"""Narrow enough that the text stays legible when scaled to a phone's screen."""
MAX_LABEL_CHARACTERS = 18
MAX_EMOTIONS = 48
EMOTION_LIMIT_NOTE = f" Only the {MAX_EMOTIONS} most frequent emotions are plotted."
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a label with dollar signs is not a formula
    "svg.fonttype": "none",
    "svg.hashsalt": "empathflow",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.4,
}


@dataclass(frozen=True)
class RenderedChart:
    svg: str
    png: bytes


@dataclass(frozen=True)
class Chart:
    """A chart of the table `name`. `draw` plots it on the given axes and returns its caption."""

    name: str
    title: str
    draw: Callable[[Axes, FramesByTable], str]

    def render(self, tables: FramesByTable) -> tuple[RenderedChart, str]:
        """Return the chart's images and its caption."""
        svg_buffer = io.StringIO()
        png_buffer = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            # A missing glyph affects only the PNG. The SVG's text uses the viewer's fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
            figure = Figure(figsize=(FIGURE_WIDTH_INCHES, 3.3), dpi=200)
            caption = self.draw(figure.add_subplot(), tables)
            figure.tight_layout(pad=0.4)
            figure.set_layout_engine(None)  # otherwise each savefig recomputes the layout
            figure.savefig(png_buffer, format="png", pil_kwargs={"compress_level": 3})
            figure.savefig(svg_buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))
        return RenderedChart(svg_buffer.getvalue(), png_buffer.getvalue()), caption


def format_tick_labels(texts: Iterable[str]) -> list[str]:
    """Return `texts` truncated to `MAX_LABEL_CHARACTERS`, with spaces for the characters that XML forbids."""
    cleaned = (re.sub(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]", " ", text) for text in texts)
    return [text if len(text) <= MAX_LABEL_CHARACTERS else f"{text[: MAX_LABEL_CHARACTERS - 1]}…" for text in cleaned]


def resize_figure(axes: Axes, width: float, height: float) -> None:
    assert isinstance(axes.figure, Figure)
    axes.figure.set_size_inches(width, height)


def format_percent_y_axis(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.grid(axis="y")


def add_top_legend(axes: Axes, column_count: int = 3) -> None:
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=column_count, borderaxespad=0, borderpad=0.2)

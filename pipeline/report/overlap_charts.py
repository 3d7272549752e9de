"""Charts of the word overlap between responses and their histories."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from empathflow.pipeline.report.chart_style import (
    BLUE,
    EMOTION_LIMIT_NOTE,
    FIGURE_WIDTH_INCHES,
    GRAY,
    GREEN,
    MAX_EMOTIONS,
    ORANGE,
    Chart,
    FramesByTable,
    add_top_legend,
    format_percent_y_axis,
    format_tick_labels,
    resize_figure,
)

MEASURE_LABELS = {
    "history": "the history",
    "neighbours": "its neighbours",
    "either": "either",
    "ranked": "its ranked\nconcepts",
}
MEASURE_COLORS = {"history": BLUE, "either": GREEN, "ranked": ORANGE}


def _plot_overlap(axes: Axes, tables: FramesByTable) -> str:
    overlap = tables["overlap"]
    y_positions = np.arange(overlap.height)
    axes.barh(y_positions - 0.2, overlap["share"], 0.38, color=BLUE, label="real pairs")
    axes.barh(y_positions + 0.2, overlap["shuffled_share"], 0.38, color=GRAY, label="shuffled")
    paper_shares = overlap["paper_share"].to_numpy()
    axes.plot(paper_shares, y_positions - 0.2, "D", color=ORANGE, markeredgecolor="white", clip_on=False, label="paper")
    for row_index, (_, share, shuffled_share, paper_share) in enumerate(overlap.rows()):
        label_x = max(share, paper_share or 0) + 0.03
        axes.text(label_x, row_index - 0.2, f"{share:.1%}", va="center", size=9, weight="bold")
        axes.text(shuffled_share + 0.03, row_index + 0.2, f"{shuffled_share:.1%}", va="center", size=9)
    axes.set_yticks(y_positions, [MEASURE_LABELS[measure] for measure in overlap["measure"]])
    axes.set(xlim=(0, 1), ylim=(overlap.height - 0.5, -0.5), xlabel="responses with a content word from there")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    add_top_legend(axes)
    gains = overlap.select("measure", gain=pl.col("share") - pl.col("shuffled_share")).rows()
    return (
        "The difference between the two bars is the overlap above chance: "
        + ", ".join(f"{100 * gain:+.1f} points for {measure}" for measure, gain in gains)
        + ". The paper's values are for EmpatheticDialogues."
    )


def _plot_overlap_by_turn(axes: Axes, tables: FramesByTable) -> str:
    by_turn = tables["overlap_by_turn"]
    for measure, color in MEASURE_COLORS.items():
        rows = by_turn.filter(measure=measure)
        axes.plot(rows["turn"], rows["share"], "o-", color=color, label=measure, clip_on=False)
        axes.plot(rows["turn"], rows["shuffled_share"], ".:", color=color, clip_on=False)
    _format_line_chart(axes, "turn of the response")
    history = by_turn.filter(measure="history")
    first = history.row(0, named=True)
    last = history.row(-1, named=True)
    return (
        f"{first['share']:.1%} of responses at turn {first['turn']} repeat a word of the history, and "
        f"{last['share']:.1%} of the {last['samples']:,} at turn {last['turn']}. Dotted lines are the shuffled control."
    )


def _plot_overlap_by_rank(axes: Axes, tables: FramesByTable) -> str:
    rows = tables["overlap_by_rank"]
    axes.plot(rows["per_word"], rows["share"], ".-", color=ORANGE, label="real pairs")
    axes.plot(rows["per_word"], rows["shuffled_share"], ".:", color=GRAY, label="shuffled")
    _format_line_chart(axes, "concepts kept for each word (K')")
    first = rows.row(0, named=True)
    last = rows.row(-1, named=True)
    return (
        f"With one concept per word, {first['share']:.1%} of responses use a ranked concept. "
        f"With {last['per_word']}, {last['share']:.1%} do, against {last['shuffled_share']:.1%} of shuffled responses."
    )


def _format_line_chart(axes: Axes, x_label: str) -> None:
    axes.set(xlabel=x_label, ylabel="responses")
    axes.set_ylim(0, min(1, max(axes.get_ylim()[1], 0.01)))
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    format_percent_y_axis(axes)
    add_top_legend(axes)


def _plot_overlap_by_emotion(axes: Axes, tables: FramesByTable) -> str:
    shares = tables["overlap_by_emotion"].pivot("measure", index=["emotion", "samples"], values="share")
    plotted = shares.sort(-pl.col("samples"), "emotion").head(MAX_EMOTIONS).sort("history", "emotion")
    resize_figure(axes, FIGURE_WIDTH_INCHES, 1.3 + 0.175 * plotted.height)
    for measure, color in MEASURE_COLORS.items():
        axes.plot(plotted[measure], range(plotted.height), "o", markersize=5, color=color, label=measure, clip_on=False)
    axes.set_yticks(range(plotted.height), format_tick_labels(plotted["emotion"]), size=9)
    axes.set(xlim=(0, 1), ylim=(-0.7, plotted.height - 0.3), xlabel="responses")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    add_top_legend(axes)
    lowest = plotted.row(0, named=True)
    highest = plotted.row(-1, named=True)
    caption = (
        f"The share of responses that repeat a word of the history ranges from {lowest['history']:.1%} for "
        f"“{lowest['emotion']}” to {highest['history']:.1%} for “{highest['emotion']}”."
    )
    return caption + EMOTION_LIMIT_NOTE if plotted.height < shares.height else caption


CHARTS = (
    Chart("overlap", "Word overlap of responses (Figure 2)", _plot_overlap),
    Chart("overlap_by_turn", "Overlap by turn", _plot_overlap_by_turn),
    Chart("overlap_by_rank", "Overlap by K'", _plot_overlap_by_rank),
    Chart("overlap_by_emotion", "Overlap by emotion", _plot_overlap_by_emotion),
)

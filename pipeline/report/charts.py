"""Charts of emotions, knowledge and the corpus, and the list of all charts."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from empathflow.pipeline.report import overlap_charts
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
from empathflow.pipeline.report.findings import get_listener_label_origin

LENGTH_AXIS_QUANTILE = 0.99


def _plot_transitions(axes: Axes, tables: FramesByTable) -> str:
    transitions = tables["transitions"]
    emotion_counts = (
        transitions.unpivot(["speaker_emotion", "listener_emotion"], index="count")
        .group_by("value")
        .agg(pl.sum("count"))
    )
    emotions = sorted(emotion_counts.sort(-pl.col("count"), "value")["value"].head(MAX_EMOTIONS))
    emotion_indices = {emotion: index for index, emotion in enumerate(emotions)}
    matrix = np.zeros((len(emotions), len(emotions)))
    for speaker, listener, _, share in transitions.rows():
        if speaker in emotion_indices and listener in emotion_indices:
            matrix[emotion_indices[speaker], emotion_indices[listener]] = share
    height_inches = max(FIGURE_WIDTH_INCHES, 1.9 + 0.175 * len(emotions))
    resize_figure(axes, height_inches + 0.6, height_inches)
    mesh = axes.pcolormesh(matrix, cmap="Blues", vmin=0, vmax=matrix.max() or 1)
    for speaker, listener in tables["moves"].select("speaker_emotion", "listener_emotion").rows():
        if speaker in emotion_indices and listener in emotion_indices:
            corner = (emotion_indices[listener], emotion_indices[speaker])
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, color=ORANGE, lw=1.4))
    tick_positions = np.arange(len(emotions)) + 0.5
    axes.set_xticks(tick_positions, format_tick_labels(emotions), rotation=90)
    axes.set_yticks(tick_positions, format_tick_labels(emotions))
    axes.set(
        ylim=(len(emotions), 0),
        xlabel=f"listener's emotion ({get_listener_label_origin(tables)})",
        ylabel="speaker's emotion",
    )
    axes.spines[:].set_visible(True)
    axes.figure.colorbar(mesh, fraction=0.04, pad=0.02, aspect=35, format=PercentFormatter(1, decimals=0))
    row_maxima = transitions.filter(pl.col("share") == pl.col("share").max().over("speaker_emotion"))
    mirrored_count = row_maxima.filter(pl.col("speaker_emotion") == pl.col("listener_emotion")).height
    caption = (
        "Each row is the distribution of reply labels for one speaker emotion, and sums to 100%. "
        f"For {mirrored_count} of {transitions['speaker_emotion'].n_unique()} emotions, the row's maximum is on the "
        "diagonal. Outlines mark the strongest off-diagonal transitions."
    )
    return caption + EMOTION_LIMIT_NOTE if emotion_counts.height > MAX_EMOTIONS else caption


def _plot_funnel(axes: Axes, tables: FramesByTable) -> str:
    funnel = tables["funnel"]
    resize_figure(axes, FIGURE_WIDTH_INCHES, 0.44 * funnel.height)
    colors = dict(zip(funnel["unit"].unique(maintain_order=True), (GRAY, GREEN, BLUE, ORANGE, ORANGE), strict=False))
    max_count = max(funnel["remaining"])
    axes.barh(np.arange(funnel.height), funnel["remaining"], 0.3, color=[colors[unit] for unit in funnel["unit"]])
    for row_index, (_, step, change, remaining, unit) in enumerate(funnel.rows()):
        axes.text(0, row_index - 0.25, f"{step}: {change:+,}" if row_index else step, size=9, color="#505b67")
        count_label = f"{remaining:,} {unit}"
        axes.text(remaining + 0.02 * max_count, row_index + 0.02, count_label, size=9, va="center", weight="bold")
    axes.set(xlim=(0, 1.6 * max_count), ylim=(funnel.height - 0.6, -0.7))
    axes.set_axis_off()
    final_counts = dict(funnel.select("unit", "remaining").rows())
    step, change = funnel.sort("change").select("step", "change").row(0)
    return (
        f"{funnel['remaining'][0]:,} lines yield {final_counts['candidates']:,} ranked word-concept pairs, and "
        f"{final_counts['concepts']:,} distinct concepts occur in {final_counts['graph nodes']:,} nodes. "
        f"The largest drop is {-change:,} {step}."
    )


def _plot_intensities(axes: Axes, tables: FramesByTable) -> str:
    mean_labels = []
    for index, (group, color) in enumerate((("all candidates", GRAY), ("ranked", BLUE), ("in graphs", ORANGE))):
        bins = tables["intensities"].filter(concepts=group)
        if bins.height:
            axes.bar(bins["bin"] + 0.022 + 0.028 * index, bins["share"], 0.028, color=color, label=group)
            mean_labels.append(f"{bins['group_mean'][0]:.2f} ({group})")
    axes.set(xlim=(0, 1), xlabel="intensity of the concept", ylabel="concepts")
    format_percent_y_axis(axes)
    if not mean_labels:
        return "No word has a candidate concept."
    add_top_legend(axes)
    return f"Mean intensity is {', '.join(mean_labels)}. All concepts outside the lexicon have the same neutral value."


def _plot_lengths(axes: Axes, tables: FramesByTable) -> str:
    medians = {}
    max_length = 1
    for part, color in (("history", BLUE), ("response", ORANGE)):
        rows = tables["lengths"].filter(part=part)
        shares = np.bincount(rows["tokens"], rows["samples"] / rows["samples"].sum())
        axes.stairs(shares, np.arange(len(shares) + 1) - 0.5, fill=True, alpha=0.6, color=color, label=part)
        medians[part], upper_quantile = np.searchsorted(shares.cumsum(), [0.5, LENGTH_AXIS_QUANTILE])
        max_length = max(max_length, upper_quantile)
    axes.set(xlim=(0, max_length + 1), xlabel="tokens", ylabel="samples")
    format_percent_y_axis(axes)
    add_top_legend(axes)
    return (
        f"The median length is {medians['history']} tokens for histories and {medians['response']} for responses. "
        f"The axis covers at least {LENGTH_AXIS_QUANTILE:.0%} of each distribution."
    )


CHARTS = (
    *overlap_charts.CHARTS,
    Chart("transitions", "Emotion transitions from speaker to listener (Figure 3)", _plot_transitions),
    Chart("funnel", "Filtering from the ConceptNet dump to the graphs", _plot_funnel),
    Chart("intensities", "Intensity of selected concepts", _plot_intensities),
    Chart("lengths", "History and response lengths", _plot_lengths),
)

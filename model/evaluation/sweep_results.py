"""Write a sweep's results: one row per setting value, and a chart like MK-EDG's Figure 5."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib.axes import Axes

from empathflow.model.evaluation.comparison import SeedEvaluations, compare_groups
from empathflow.model.evaluation.metrics import METRICS
from empathflow.pipeline.report import chart_style
from empathflow.pipeline.storage.filesystem import write_file_atomically


@dataclass(frozen=True)
class SweepResult:
    """The result of a sweep over the setting `key`. `rows` are those of `compare`, each with its `value` added."""

    key: str
    directory: Path
    rows: list[dict[str, Any]]
    evaluations: Mapping[str, SeedEvaluations]


def write_sweep_results(directory: Path, key: str, evaluations: Mapping[str, SeedEvaluations]) -> SweepResult:
    """Write `results.parquet`, `figure.svg` and `figure.png` to `directory`, and return the comparison."""
    comparison_rows = compare_groups(list(evaluations.values()))
    rows = [{"value": value, **row} for value, row in zip(evaluations, comparison_rows, strict=True)]
    table = pl.DataFrame(rows, infer_schema_length=None)
    image, _ = chart_style.Chart("sweep", key, lambda axes, _: _plot_sweep(axes, key, table)).render({})
    with write_file_atomically(directory / "results.parquet") as temporary_path:
        table.write_parquet(temporary_path)
    for file_name, content in {"figure.svg": image.svg.encode(), "figure.png": image.png}.items():
        with write_file_atomically(directory / file_name) as temporary_path:
            temporary_path.write_bytes(content)
    return SweepResult(key, directory, rows, evaluations)


def _plot_sweep(axes: Axes, key: str, table: pl.DataFrame) -> str:
    """Plot one metric against the values of the setting `key`, and return the metric's name.

    The metric is accuracy, unless the setting cannot affect it or a model does not report it.
    """
    candidates = ["bleu_2"] if key.startswith("decoding.") else ["accuracy", "perplexity"]
    metric_name = next((name for name in candidates if not table[name].has_nulls()), "accuracy")
    x_positions = range(table.height)
    is_numeric = not table["value"].cast(pl.Float64, strict=False).has_nulls()
    axes.plot(x_positions, table[metric_name].cast(pl.Float64), "o-" if is_numeric else "o", color=chart_style.BLUE)
    if f"{metric_name}_low" in table:
        lower_bounds = table[f"{metric_name}_low"].cast(pl.Float64).to_numpy()
        upper_bounds = table[f"{metric_name}_high"].cast(pl.Float64).to_numpy()
        axes.vlines(x_positions, lower_bounds, upper_bounds, color=chart_style.BLUE, alpha=0.4)
    tick_labels = chart_style.format_tick_labels(table["value"])
    axes.set_xticks(x_positions, tick_labels, rotation=45 if sum(map(len, tick_labels)) > 40 else 0)
    axes.set(xlabel=key, ylabel=f"{metric_name} on the {table['split'][0]} split")
    if METRICS[metric_name].format_spec.endswith("%"):
        chart_style.format_percent_y_axis(axes)
    return metric_name

"""Format metric values for the terminal, Prefect and the docs. Imports only the standard library and the registry."""

from typing import Any

from empathflow.model.evaluation.metrics import METRICS, MetricGroup, list_metric_names

COMPARISON_LEGEND = (
    "Brackets hold 95% intervals, and ± is the standard deviation among seeds. "
    "Against the first row, one star is p < 0.05 and two are p < 0.01, over both dialogues and seeds. "
    "Stars need two or more seeds in both rows."
)


def list_reported_metrics(rows: list[dict[str, Any]], group: MetricGroup) -> list[str]:
    """Return the names of the metrics in `group` that have a value in at least one of the comparison's `rows`."""
    return [name for name in list_metric_names(group) if any(row[name] is not None for row in rows)]


def format_metric_value(metric_name: str, value: float) -> str:
    """Return `value` in the number format that the registry declares for `metric_name`."""
    return format(value, METRICS[metric_name].format_spec)


def format_metric_cell(row: dict[str, Any], metric_name: str, separator: str) -> str:
    """Return a metric's value with its significance stars, its standard deviation over seeds and its interval.

    `separator` precedes the interval. The cell is empty if `row` has no value for `metric_name`.
    """
    if row[metric_name] is None:
        return ""

    def format_statistic(suffix: str) -> str:
        return format_metric_value(metric_name, row[f"{metric_name}_{suffix}"]).removesuffix("%")

    text = format_metric_value(metric_name, row[metric_name]) + _format_significance_stars(row, metric_name)
    if row.get(f"{metric_name}_seed_sd") is not None:
        text += f" ±{format_statistic('seed_sd')}"
    if row.get(f"{metric_name}_low") is not None:
        text += f"{separator}[{format_statistic('low')}, {format_statistic('high')}]"
    return text


def _format_significance_stars(row: dict[str, Any], metric_name: str) -> str:
    p_value = row.get(f"{metric_name}_p")
    if p_value is None or not row["has_seed_replicates"]:
        return ""
    if p_value < 0.01:
        return "**"
    return "*" if p_value < 0.05 else ""

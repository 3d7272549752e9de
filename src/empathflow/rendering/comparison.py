"""Terminal, CSV and JSON output for a comparison of runs."""

import logging
from typing import Any

from empathflow.model.evaluation.formats import COMPARISON_LEGEND, format_metric_cell, list_reported_metrics
from empathflow.model.evaluation.metrics import METRICS, MetricGroup
from empathflow.rendering.formats import OutputFormat, print_rows

log = logging.getLogger(__name__)


def show_comparison(rows: list[dict[str, Any]], output_format: OutputFormat) -> None:
    if output_format is not OutputFormat.table:
        print_rows(rows, output_format, [key for key in rows[0] if key != "runs"])
        return
    label_column = "value" if "value" in rows[0] else "run"
    for table_index, group in enumerate(MetricGroup):
        if headings := {key: METRICS[key].heading for key in list_reported_metrics(rows, group)}:
            formatted_rows = [
                {label_column: row[label_column]}
                | {headings[key]: format_metric_cell(row, key, "\n") for key in headings}
                for row in rows
            ]
            if table_index:
                print()
            print_rows(formatted_rows, output_format, list(formatted_rows[0]))
    strategies = " and ".join(sorted({row["decoding"] for row in rows} - {None})) or "no"
    if judges := {row["judges"] for row in rows} - {None}:
        log.info("Reply emotions are model-labelled, by %s.", "; ".join(sorted(judges)))
    log.info("The %s split, with %s decoding. %s", rows[0]["split"], strategies, COMPARISON_LEGEND)

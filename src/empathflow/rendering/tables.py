"""Terminal output for data frames, the table list and check results."""

from __future__ import annotations

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from empathflow.rendering.formats import OutputFormat, print_rows

if TYPE_CHECKING:
    import polars as pl

    from empathflow.data_contracts.check_result import CheckResult

log = logging.getLogger(__name__)


def show_frame(frame: pl.DataFrame, output_format: OutputFormat = OutputFormat.table) -> None:
    print_rows(frame.iter_rows(named=True), output_format, frame.columns)


def show_tables(tables: list[dict[str, Any]], output_format: OutputFormat = OutputFormat.table) -> None:
    if output_format is not OutputFormat.table:
        print_rows(tables, output_format, ["table", "rows", "rejected", "bytes", "path"])
        return
    print_rows(
        ({**table, "notes": _format_table_notes(table)} for table in tables),
        output_format,
        ["table", "rows", "rejected", "notes"],
    )
    log.info("The Parquet files are in %s", Path(tables[0]["path"]).parent)
    if rejected_count := sum(table["rejected"] for table in tables):
        log.warning(
            '%s input rows were rejected. List the reasons with: empathflow query "from rejects"', f"{rejected_count:,}"
        )


def _format_table_notes(table: dict[str, Any]) -> str:
    notes = [f"{count:,} {counter_name}" for counter_name, count in table["counts"].items() if count]
    if "note" in table:
        notes.append(table["note"])
    return "\n".join(notes)


def show_checks(results: list[CheckResult], output_format: OutputFormat) -> None:
    """Print `results`. The table format lists only gates and violated rules; CSV and JSON list every result."""
    displayed_results = [
        result for result in results if result.is_reportable or output_format is not OutputFormat.table
    ]
    columns = ["name", "status", "figure", "threshold", "examples"]
    print_rows(
        map(asdict, displayed_results), output_format, columns[:-1] if output_format is OutputFormat.table else columns
    )
    if output_format is OutputFormat.table:
        print(f"\n{len(results) - len(displayed_results)} contract rules passed.")
        for result in results:
            if result.status == "warning":
                log.warning("Warning from the check %s", result)

"""Rows as a terminal table, CSV or JSON. User text is escaped so that terminals and spreadsheets do not run it."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import StrEnum
from itertools import islice
from typing import Any, TextIO

from empathflow.pipeline.export.formulas import FORMULA_PATTERN

MAX_DISPLAYED_ROWS = 1000
MAX_DISPLAYED_ITEMS = 60

Row = Mapping[str, Any]


class OutputFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters as hex escapes, so that it cannot send commands to the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def print_rows(rows: Iterable[Row], output_format: OutputFormat, columns: Sequence[str]) -> None:
    """Print `rows` to stdout. JSON is one array with all keys of each row; a table or CSV has only `columns`."""
    if output_format is OutputFormat.json:
        write_json(rows)
    elif output_format is OutputFormat.csv:
        write_csv(rows, columns, sys.stdout)
    else:
        _print_table(iter(rows), columns)


def write_json(rows: Iterable[Row | str]) -> None:
    """Write `rows` to stdout as a JSON array. A `str` row is already serialized."""
    sys.stdout.write("[")
    for index, row in enumerate(rows):
        sys.stdout.write(("," if index else "") + "\n" + (row if isinstance(row, str) else serialize_json(row)))
    sys.stdout.write("\n]\n")


def write_csv(rows: Iterable[Row], columns: Sequence[str], file: TextIO) -> None:
    writer = csv.writer(file)
    writer.writerow(map(_format_csv_cell, columns))
    writer.writerows([_format_csv_cell(row.get(column)) for column in columns] for row in rows)


def serialize_json(value: Any) -> str:
    try:
        return _JSON_ENCODER.encode(value)
    except (ValueError, TypeError):  # converting every value up front would dominate the time for large results
        return _JSON_ENCODER.encode(_convert_to_json_compatible(value))


def _convert_to_json_compatible(value: Any) -> Any:
    """Return `value` with non-finite floats as None and mapping keys as strings, as JSON requires."""
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_compatible(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str)


def _format_csv_cell(value: Any) -> Any:
    """Return `value` as a CSV cell. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    if isinstance(value, list | tuple | dict):
        return serialize_json(value)
    if isinstance(value, str) and re.match(FORMULA_PATTERN, value):
        return f"'{value}"
    return value


def _format_table_cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        items = [_format_table_cell(item) for item in value[:MAX_DISPLAYED_ITEMS]]
        if len(value) > MAX_DISPLAYED_ITEMS:
            items.append(f"... {len(value) - MAX_DISPLAYED_ITEMS} more")
        return f"[{', '.join(items)}]"
    if isinstance(value, float):
        return f"{value:,.3f}" if value == 0 or abs(value) >= 0.01 else f"{value:.3g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else escape_control_characters(str(value))


def _print_table(rows: Iterator[Row], columns: Sequence[str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    displayed_rows = list(islice(rows, MAX_DISPLAYED_ROWS))
    numeric_columns = {
        name for row in displayed_rows for name in columns if isinstance(row.get(name), int | float | Decimal)
    }
    headers = (
        Column(
            Text(escape_control_characters(name)),
            justify="right" if name in numeric_columns else "left",
            overflow="fold",
        )
        for name in columns
    )
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in displayed_rows:
        table.add_row(*(Text(_format_table_cell(row.get(column))) for column in columns))
    # When stdout is not a terminal, rows are not wrapped.
    Console(width=None if sys.stdout.isatty() else 100_000).print(table)
    if next(rows, None) is not None:
        print(
            f"Only the first {MAX_DISPLAYED_ROWS:,} rows are shown. Use --format csv or json for all.",
            file=sys.stderr,
        )

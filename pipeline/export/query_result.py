"""Export of a query's result as one CSV or Parquet file, streamed in batches."""

import codecs
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb.sqltypes import DuckDBPyType

from empathflow.pipeline.export.file_writers import group_batches_by_size
from empathflow.pipeline.export.formulas import FORMULA_PATTERN
from empathflow.pipeline.export.licences import RATING_COLUMNS, get_lexicon_warning
from empathflow.pipeline.query import open_query, read_batches
from empathflow.pipeline.sql.connection import convert_columns
from empathflow.pipeline.storage.versions import open_current_snapshot

log = logging.getLogger(__name__)

ROW_BATCH_SIZE = 2048
ROW_GROUP_BYTES = 16 << 20
NESTED_TYPES = ("list", "array", "struct", "map", "union")
NUMERIC_TYPE_PATTERN = re.compile(r"u?(tiny|small|big)int|u?integer|hugeint|float|double|decimal|boolean")
UNSUPPORTED_PARQUET_TYPES = ("interval", "union", "bit", "bignum", "uhugeint")


def write_csv(workspace: Path, sql: str, path: Path) -> int:
    """Write the result of `sql` to `path` and return its row count.

    Text is quoted and numbers are not. The byte order mark tells a spreadsheet that the file is UTF-8.
    """
    row_count = 0
    with _open_batch_reader(workspace, sql, _cast_column_for_csv) as batches, path.open("wb", buffering=0) as file:
        file.write(codecs.BOM_UTF8)
        _write_csv_rows(pl.DataFrame([batches.schema.names], orient="row"), file)
        for batch in batches:
            _write_csv_rows(pl.DataFrame(batch), file)
            row_count += len(batch)
    return row_count


def write_parquet(workspace: Path, sql: str, path: Path) -> int:
    """Write the result of `sql` to `path` and return its row count."""
    row_count = 0
    with (
        _open_batch_reader(workspace, sql, _cast_column_for_parquet) as batches,
        path.open("wb") as file,
        pq.ParquetWriter(file, batches.schema) as writer,
    ):
        for row_group in group_batches_by_size(batches, ROW_GROUP_BYTES):
            writer.write_table(row_group)
            row_count += len(row_group)
    return row_count


def _write_csv_rows(rows: pl.DataFrame, file: BinaryIO) -> None:
    escaped_rows = rows.with_columns(pl.col(pl.String).str.replace(FORMULA_PATTERN, "'$0"))
    escaped_rows.write_csv(file, include_header=False, quote_style="non_numeric", line_terminator="\r\n")


def _cast_column_for_csv(column: str, column_type: DuckDBPyType) -> str:
    if NUMERIC_TYPE_PATTERN.fullmatch(column_type.id):
        return column
    return f"to_json({column})::text" if column_type.id in NESTED_TYPES else f"{column}::text"


def _cast_column_for_parquet(column: str, column_type: DuckDBPyType) -> str:
    return f"{column}::text" if column_type.id in UNSUPPORTED_PARQUET_TYPES else column


@contextmanager
def _open_batch_reader(
    workspace: Path, sql: str, convert: Callable[[str, DuckDBPyType], str]
) -> Iterator[pa.RecordBatchReader]:
    with open_query(workspace, sql, pl.exceptions.PolarsError, pa.ArrowException) as (_, rows):
        if RATING_COLUMNS & set(rows.columns) and (warning := get_lexicon_warning(open_current_snapshot(workspace))):
            log.warning(warning)
        reader = convert_columns(rows, convert).to_arrow_reader(ROW_BATCH_SIZE)
        yield pa.RecordBatchReader.from_batches(reader.schema, read_batches(reader))

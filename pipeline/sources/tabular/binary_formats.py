"""Readers of Parquet files and xlsx workbooks that return each cell as text."""

import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from typing import Any
from xml.parsers.expat import ExpatError

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.io.archives import (
    check_compression_ratio,
    check_decoded_size,
    get_decoded_size_limit,
    list_archive_members,
    translate_read_errors,
)
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.tabular.workbook_scan import compact_workbook

PARQUET_MAGIC = b"PAR1"
ZIP_MAGIC = b"PK\x03\x04"
ROW_BATCH_SIZE = 20_000
CELL_BATCH_SIZE = 50_000
PARQUET_CELL_BYTES = 16
"""The size of a Polars string without its text."""

RowRecord = tuple[int, list[str], str, str | None]
"""A row's first line number, cells, raw text and reject reason. A named tuple is too slow to construct."""
_RECORD_SCHEMA = pa.schema(
    {"line": pa.int64(), "cells": pa.list_(pa.string()), "raw": pa.string(), "reason": pa.string()}
)


class ParquetReader:
    def __init__(self, file: SourceFile) -> None:
        self.file = file
        content = file.read()
        self._file_bytes = len(content)
        with _translate_parser_errors(file, pa.ArrowException):
            self._parquet = pq.ParquetFile(pa.BufferReader(content))
            groups = map(self._parquet.metadata.row_group, range(self._parquet.num_row_groups))
            check_compression_ratio(len(content), sum(group.total_byte_size for group in groups))
            self.header: list[str] = self._parquet.schema_arrow.names

    def read_columns(self, column_indices: list[int]) -> Iterator[pl.DataFrame]:
        """Yield batches of the columns at `column_indices`, each column named by its index."""
        names = [self.header[index] for index in column_indices]
        for name in names:
            if pa.types.is_nested(self._parquet.schema_arrow.field(name).type):
                raise EmpathflowError(f"{self.file} has lists or records in a column: {name}. Save one value per cell.")
        with _translate_parser_errors(self.file, pa.ArrowException):
            self._check_decoded_size(names)
            for batch in self._parquet.iter_batches(ROW_BATCH_SIZE, columns=names):
                batch.validate(full=True)
                yield pl.DataFrame(
                    {str(index): batch[self.header[index]].cast(pa.string()).fill_null("") for index in column_indices}
                )

    def _check_decoded_size(self, column_names: list[str]) -> None:
        """Raise if the columns are too large. The footer gives sizes before dictionary, RLE and delta decoding."""
        metadata = self._parquet.metadata
        row_count = sum(metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
        decoded_bytes = row_count * len(column_names) * PARQUET_CELL_BYTES
        check_decoded_size(self._file_bytes, decoded_bytes)
        for column_index, column in enumerate(self._parquet.schema):
            if column.path in column_names and column.physical_type.endswith("BYTE_ARRAY"):
                for group_index in range(metadata.num_row_groups):
                    for batch_bytes in self._measure_column_chunk(group_index, column_index):
                        decoded_bytes += batch_bytes
                        check_decoded_size(self._file_bytes, decoded_bytes)

    def _measure_column_chunk(self, group_index: int, column_index: int) -> Iterator[int]:
        """Yield the decoded size of each batch of a binary column. No batch can exceed the limit by itself."""
        column = self._parquet.schema.column(column_index)
        chunk = self._parquet.metadata.row_group(group_index).column(column_index)
        if column.physical_type == "FIXED_LEN_BYTE_ARRAY":
            yield column.length * chunk.num_values
            return
        is_dictionary = pa.types.is_dictionary(self._parquet.schema_arrow.field(column.path).type)
        max_value_bytes = 1 if is_dictionary else max(chunk.total_uncompressed_size, 1)  # A dictionary stays encoded.
        batch_size = min(get_decoded_size_limit(self._file_bytes) // max_value_bytes // 2 + 1, ROW_BATCH_SIZE)
        for batch in self._parquet.iter_batches(batch_size, [group_index], [column.path], use_threads=False):
            values = batch.column(0)
            if is_dictionary:
                sizes = pc.binary_length(values.dictionary).take(values.indices)
            else:
                sizes = pc.binary_length(values.cast(pa.large_binary()))
            yield pc.sum(sizes, min_count=0).as_py()


def convert_records_to_frames(records: Iterator[RowRecord], column_count: int) -> Iterator[pl.DataFrame]:
    """Yield batches of `records` as frames of `line, cells, raw, reason`."""
    while batch := list(islice(records, CELL_BATCH_SIZE // column_count + 1)):
        columns = [list(column) for column in zip(*batch, strict=True)]
        yield pl.DataFrame(pa.table(columns, schema=_RECORD_SCHEMA))


def read_sheets(file: SourceFile) -> dict[str, Iterator[RowRecord]]:
    """Return the rows of each non-empty sheet by sheet name, with the spreadsheet's row numbers."""
    from python_calamine import CalamineError, CalamineWorkbook  # most builds read no workbook

    content = file.read()
    with _translate_parser_errors(file, CalamineError, ExpatError, OverflowError, LookupError), ExitStack() as stack:
        list_archive_members(io.BytesIO(content), stack)  # checks the compression ratio
        content, row_numbers = compact_workbook(content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names}
    return {
        name: _iter_sheet_records(sheet.iter_rows(), row_numbers.get(name, count(1)))
        for name, sheet in sheets.items()
        if sheet.start
    }


def _iter_sheet_records(rows: Iterator[list[Any]], row_numbers: Iterable[int]) -> Iterator[RowRecord]:
    for line, row in zip(row_numbers, rows, strict=False):
        cells = [str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell) for cell in row]
        yield line, cells, "\t".join(cells), None


@contextmanager
def _translate_parser_errors(file: SourceFile, *error_types: type[Exception]) -> Iterator[None]:
    corruption_errors: tuple[type[Exception], ...] = (ValueError, *error_types)
    with translate_read_errors(file):
        try:
            yield
        except corruption_errors as error:
            raise OSError(str(error).partition("\n")[0]) from error

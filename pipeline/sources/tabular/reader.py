"""The table reader for delimited text, xlsx and Parquet. The header is optional and need not be the first row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.io.decoding import DECODE_ERROR_MARKER
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.io.rejects import ROW_METADATA_SCHEMA, FileReader, compute_reject_reason
from empathflow.pipeline.sources.tabular.binary_formats import (
    PARQUET_MAGIC,
    ZIP_MAGIC,
    ParquetReader,
    RowRecord,
    convert_records_to_frames,
    read_sheets,
)
from empathflow.pipeline.sources.tabular.column_schema import Cells, ColumnIndices, ColumnSchema
from empathflow.pipeline.sources.tabular.delimited import HEADER_SEARCH_LINE_COUNT, SEPARATORS, DelimitedReader


class TableHeader(NamedTuple):
    schema: ColumnSchema
    column_indices: ColumnIndices
    cells: list[str]
    line_number: int  # data rows start after this line


class ColumnError(EmpathflowError):
    """No header matches a schema. `header_cells` is the most likely header.

    `ambiguous_columns` match several cells. If it is empty, a required column matches none.
    """

    def __init__(self, message: str, header_cells: Cells, ambiguous_columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.header_cells = header_cells
        self.ambiguous_columns = ambiguous_columns


class TableReader:
    """Reads a file with the first of `schemas` that matches its header."""

    def __init__(self, file: SourceFile, *schemas: ColumnSchema) -> None:
        self.file = file
        self.schemas = schemas
        self.file_reader = FileReader(file)
        openers = {PARQUET_MAGIC: self._open_parquet, ZIP_MAGIC: self._open_workbook}
        open_table = openers.get(file.read(4), self._open_text)
        self.header, self._cell_frames = open_table()
        self.schema = self.header.schema

    def iter_frames(self) -> Iterator[pl.DataFrame]:
        """Yield frames of `file, line, raw, reason` and the schema's columns, as trimmed text."""
        columns = {
            name: pl.concat_str(pl.col([str(index) for index in indices]).str.strip_chars(), separator=" ")
            for name, indices in self.header.column_indices.items()
        }
        is_undecodable = pl.col("raw").str.contains(DECODE_ERROR_MARKER, literal=True)
        reason = pl.when(is_undecodable).then(pl.lit(self.file.decode_error_reason)).otherwise("reason")
        raw = pl.col("raw").str.replace_all(DECODE_ERROR_MARKER, "\ufffd", literal=True)
        yield pl.DataFrame(schema=ROW_METADATA_SCHEMA | dict.fromkeys(columns, pl.String))
        for cells in self._cell_frames:
            yield cells.select(pl.lit(self.file.name).alias("file"), "line", raw, reason.alias("reason"), **columns)

    def validate_reject_rate(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        return self.file_reader.validate_reject_rate(frames, self.schema.title)

    def _open_parquet(self) -> tuple[TableHeader, Iterator[pl.DataFrame]]:
        parquet = ParquetReader(self.file)
        _, header = self._find_header({"": [(0, parquet.header, "", None)]})

        def iter_numbered_frames() -> Iterator[pl.DataFrame]:
            line_number = 1
            for cells in parquet.read_columns(_get_selected_indices(header)):
                raw = pl.concat_str(pl.all(), separator="\t")
                line_numbers = pl.int_range(line_number, line_number + cells.height)
                yield cells.with_columns(line=line_numbers, raw=raw, reason=pl.lit(None, pl.String))
                line_number += cells.height

        return header, iter_numbered_frames()

    def _open_workbook(self) -> tuple[TableHeader, Iterator[pl.DataFrame]]:
        rows = {name: filter(_has_content, records) for name, records in read_sheets(self.file).items()}
        candidates = {name: list(islice(records, HEADER_SEARCH_LINE_COUNT)) for name, records in rows.items()}
        sheet, header = self._find_header(candidates)
        if other_sheets := [
            name for name, first_rows in candidates.items() if name != sheet and self._match_header_names(first_rows)
        ]:
            raise EmpathflowError(
                f"{self.file} has these columns on several sheets: {', '.join([sheet, *other_sheets])}.\n"
                "Save each sheet as a separate file, or merge their rows into one sheet."
            )
        return header, _extract_selected_cells(
            convert_records_to_frames(chain(candidates[sheet], rows[sheet]), len(header.cells)), header
        )

    def _open_text(self) -> tuple[TableHeader, Iterator[pl.DataFrame]]:
        reader = DelimitedReader(self.file)
        self.file_reader = reader
        try:
            separator, header = self._find_header(
                {separator: reader.parse_first_lines(separator) for separator in SEPARATORS}
            )
        except ColumnError as error:
            for line_number, line in reader.first_lines:
                if DECODE_ERROR_MARKER in line:
                    raise self.file.create_encoding_error(f"line {line_number:,} cannot be decoded") from error
            raise
        frames = reader.iter_frames(separator, len(header.cells), header.schema.has_literal_quotes)
        return header, _extract_selected_cells(frames, header)

    def _find_header(self, candidates: Mapping[str, list[RowRecord]]) -> tuple[str, TableHeader]:
        """Return the key and header of the best of `candidates`, the first rows for each separator or each sheet."""
        for detect_header in (self._match_header_names, self._infer_header_from_content):
            if matches := [
                (key, header) for key, first_rows in candidates.items() if (header := detect_header(first_rows))
            ]:
                return min(matches, key=lambda candidate: candidate[1].line_number)
        if not (rows := [row for first_rows in candidates.values() for row in first_rows if _has_content(row)]):
            raise EmpathflowError(f"{self.file} is empty. Check that it is {self.schemas[-1].title}.")
        schema = self.schemas[-1]
        _, first_cells, first_line, _ = rows[0]
        raise ColumnError(
            f"{self.file} does not look like {schema.title}: it has no header with the columns "
            f"{', '.join(schema.required)}.\nIt starts: {(first_line.strip() or ', '.join(first_cells))[:100]!r}",
            max(
                (row[1] for row in rows),
                key=lambda cells: (len(schema.find_column_indices(cells)), sum(map(bool, cells))),
            ),
        )

    def _match_header_names(self, first_rows: list[RowRecord]) -> TableHeader | None:
        for line, cells, *_ in first_rows:
            for schema in self.schemas:
                if not 0 < len(schema.required) <= len(cells):
                    continue
                indices = schema.find_column_indices(cells)
                if not schema.required.keys() <= indices.keys():
                    continue
                ambiguous_columns = [
                    name for name in indices if len(indices[name]) > 1 and name not in schema.concatenated_columns
                ]
                if ambiguous_columns:
                    message = f"{self.file} has two columns that could be the {ambiguous_columns[0]}. Remove one."
                    raise ColumnError(message, cells, ambiguous_columns)
                return TableHeader(schema, indices, cells, line)
        return None

    def _infer_header_from_content(self, first_rows: list[RowRecord]) -> TableHeader | None:
        """Return a header inferred from the data rows, or None.

        Nothing is inferred if a row has several known column names, since it may declare another column order.
        """
        schema = self.schemas[-1]
        rows = [cells for _, cells, *_ in first_rows]
        if not rows or not schema.infer_indices or any(len(schema.find_column_indices(cells)) > 1 for cells in rows):
            return None
        # pandas writes the column indices as the header of unnamed columns, possibly after an index column.
        is_numbered = any(
            len(cells) > 2 and cells == [str(index) for index in range(len(cells))] for cells in (rows[0], rows[0][1:])
        )
        for cells in rows[1:] if is_numbered else rows:
            if indices := schema.infer_indices(cells):
                return TableHeader(schema, indices, [""] * len(cells), first_rows[0][0] if is_numbered else 0)
        return None


def _has_content(record: RowRecord) -> bool:
    return bool("".join(record[1]).strip())


def _get_selected_indices(header: TableHeader) -> list[int]:
    return sorted({index for indices in header.column_indices.values() for index in indices})


def _extract_selected_cells(frames: Iterable[pl.DataFrame], header: TableHeader) -> Iterator[pl.DataFrame]:
    """Yield the non-empty rows below the header, with each selected cell in a column named by its index."""
    cells = pl.col("cells")
    column_count = len(header.cells)
    allows_extra_cell = header.schema.allows_extra_cell
    cell_count = cells.list.len()
    has_valid_length = (cell_count == column_count) | (
        (cell_count == column_count + 1) & (allows_extra_cell(cells) if allows_extra_cell else False)
    )
    is_header = pl.all_horizontal(pl.col(str(index)) == header.cells[index] for index in _get_selected_indices(header))
    has_content = pl.col("reason").is_not_null() | cells.list.join("").str.contains(r"\S")
    for frame in frames:
        yield (
            frame.lazy()
            .filter(pl.col("line") > header.line_number, has_content)
            .with_columns(
                cells.list.get(index, null_on_oob=True).fill_null("").alias(str(index))
                for index in _get_selected_indices(header)
            )
            .with_columns(
                compute_reject_reason(
                    (~has_valid_length, pl.format(f"{{}} fields instead of {column_count}", cell_count)),
                    (is_header & (header.line_number > 0), "repeats the header"),
                )
            )
            .collect()
        )

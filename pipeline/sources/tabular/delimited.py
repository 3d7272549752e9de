"""Reader of delimited text that detects whether quotes enclose cells or are literal text."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee

import polars as pl

from empathflow.pipeline.sources.io.decoding import MAX_LINE_CHARACTERS, TextReader, split_lines
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.tabular.binary_formats import RowRecord, convert_records_to_frames

SEPARATORS = ("\t", ";", "|", ",")
"""In priority order. The comma is last, because with another separator it may be a decimal comma."""
HEADER_SEARCH_LINE_COUNT = 50
MAX_LINES_PER_RECORD = 2000
MAX_SAMPLED_QUOTES = 400
MAX_SAMPLED_BLOCKS = 64
QUOTING_VOTE_THRESHOLD = 10
UNBALANCED_QUOTES_REASON = "unbalanced quotes"
MERGED_ROWS_REASON = "a quote joins lines that each look like a row"


class DelimitedReader(TextReader):
    def __init__(self, file: SourceFile) -> None:
        super().__init__(file)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        self._blocks, lookahead_blocks = tee(self.iter_blocks())
        self._sample_blocks: list[str] = []
        quote_count = 0
        for block in islice(lookahead_blocks, MAX_SAMPLED_BLOCKS):
            if '"' in block or not self._sample_blocks:
                self._sample_blocks.append(block)
            quote_count += block.count('"')
            if quote_count > MAX_SAMPLED_QUOTES:
                break
        numbered_lines = enumerate(split_lines(self._sample_blocks[0]) if self._sample_blocks else [], 1)
        non_blank_lines = ((line_number, line) for line_number, line in numbered_lines if line.strip())
        self.first_lines = list(islice(non_blank_lines, HEADER_SEARCH_LINE_COUNT))
        if self.first_lines and "\0" in self.first_lines[0][1]:
            raise file.create_nul_bytes_error()

    def parse_first_lines(self, separator: str) -> list[RowRecord]:
        """Return a record for each of `first_lines`, parsed independently with `separator`."""
        lines = [line[: MAX_LINE_CHARACTERS // 100] for _, line in self.first_lines]
        rows = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines)
        return [
            (line_number, cells, line, None) for (line_number, line), cells in zip(self.first_lines, rows, strict=True)
        ]

    def iter_frames(self, separator: str, column_count: int, has_literal_quotes: bool) -> Iterator[pl.DataFrame]:
        """Return an iterator over frames of `line, cells, raw, reason`."""
        if self._is_quoted(separator, column_count, has_literal_quotes):
            return convert_records_to_frames(_parse_quoted_records(self._blocks, separator, column_count), column_count)
        return _parse_unquoted_blocks(self._blocks, separator)

    def _is_quoted(self, separator: str, column_count: int, has_literal_quotes: bool) -> bool:
        """Return whether quotes enclose cells, as in RFC 4180, rather than being literal as in EmpatheticDialogues.

        Each sampled row with a quote is one vote. A CSV writer quotes either every cell, or the cells that contain a
        quote, a line break or the separator, and writes no other quotes.
        """
        votes = 0
        has_merged_rows = False
        records = _parse_quoted_records(self._sample_blocks, separator, column_count)
        for _, cells, raw, reason in (record for record in records if '"' in record[2]):
            has_merged_rows |= reason == MERGED_ROWS_REASON
            if reason == UNBALANCED_QUOTES_REASON or ('""' not in raw and any('"' in cell for cell in cells)):
                votes -= 1
            elif len(cells) == column_count and (
                raw.startswith('"') or any(character in cell for cell in cells for character in ('"', "\n", separator))
            ):
                votes += 1
            if abs(votes) == QUOTING_VOTE_THRESHOLD:
                break
        return votes > 0 if votes else not (has_literal_quotes or has_merged_rows)


def _parse_unquoted_blocks(blocks: Iterable[str], separator: str) -> Iterator[pl.DataFrame]:
    first_line_number = 1
    for block in blocks:
        lines = pl.DataFrame({"raw": block[:-1].split("\n")})
        line_numbers = pl.int_range(first_line_number, first_line_number + lines.height)
        cells = pl.col("raw").str.split(separator)
        yield lines.with_columns(line=line_numbers, cells=cells, reason=pl.lit(None, pl.String))
        first_line_number += lines.height


def _is_row(line: str, separator: str, column_count: int) -> bool:
    """Return whether `line` has enough separators for a row, not counting those followed by a space, as in prose."""
    return line.count(separator) - line.count(f"{separator} ") >= max(column_count - 1, 2 if separator == "," else 1)


def _parse_quoted_records(blocks: Iterable[str], separator: str, column_count: int) -> Iterator[RowRecord]:
    """Yield a record for each row. An unclosed quote rejects only its line; the following lines are parsed again."""
    lines = chain.from_iterable(map(split_lines, blocks))
    record_lines: list[str] = []
    pending_lines: deque[str] = deque()

    def read_next_line() -> str | None:
        if (
            len(record_lines) == MAX_LINES_PER_RECORD
            or (line := pending_lines.popleft() if pending_lines else next(lines, None)) is None
        ):
            return None
        record_lines.append(line)
        return line

    line_number = 1
    while True:
        try:
            for cells in csv.reader(
                iter(read_next_line, None), delimiter=separator, skipinitialspace=True, strict=True
            ):
                if len(record_lines) == 1:
                    yield line_number, cells, record_lines[0][:-1], None
                elif _is_row(record_lines[0], separator, column_count) and _is_row(
                    record_lines[-1], separator, column_count
                ):
                    yield from (
                        (line_number + index, [], line[:-1], MERGED_ROWS_REASON)
                        for index, line in enumerate(record_lines)
                    )
                elif len(cells) == column_count:
                    yield line_number, cells, "".join(record_lines)[:-1], None
                else:
                    raise csv.Error
                line_number += len(record_lines)
                record_lines.clear()
            return
        except csv.Error:
            yield line_number, [], record_lines[0][:-1], UNBALANCED_QUOTES_REASON
            line_number += 1
            pending_lines.extendleft(reversed(record_lines[1:]))
            record_lines.clear()

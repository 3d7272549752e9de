"""Parquet reading and writing by row group, so that memory use is independent of table size."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

import polars as pl
import pyarrow.parquet as pq

if TYPE_CHECKING:
    import dataframely as dy

ROW_GROUP_BYTES = 8 << 20


def scan_table(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def iter_row_groups(path: Path) -> Iterator[pl.DataFrame]:
    """Yield each row group of `path`. An empty table yields one empty frame."""
    metadata = pq.read_metadata(path)
    row_counts = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
    offset = 0
    for row_count in row_counts or [0]:
        yield scan_table(path).slice(offset, row_count).collect()
        offset += row_count


class TableWriter:
    """A buffered Parquet writer that selects the columns of `schema` from each frame and casts them to its types."""

    def __init__(self, path: Path, schema: "type[dy.Schema]") -> None:
        self.row_count = 0
        self._schema = schema.create_empty().schema
        self._pending_frames: list[pl.DataFrame] = []
        self._pending_bytes = 0.0
        arrow_schema = schema.create_empty().to_arrow().schema
        self._writer = pq.ParquetWriter(path, arrow_schema, compression="snappy", dictionary_pagesize_limit=1 << 16)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._writer:
            if error_type is None:
                self._flush()

    def write(self, frame: pl.DataFrame) -> None:
        frame = frame.select(self._schema.names()).cast(self._schema)
        self.row_count += frame.height
        self._pending_frames.append(frame)
        self._pending_bytes += frame.estimated_size()
        if self._pending_bytes >= ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._pending_frames:
            self._writer.write_table(pl.concat(self._pending_frames).to_arrow())
        self._pending_frames = []
        self._pending_bytes = 0

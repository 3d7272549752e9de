"""Operations on streams of batches, which keep an export's memory use independent of table size."""

from collections.abc import Iterable, Iterator

import polars as pl
import pyarrow as pa


def group_batches_by_size(batches: Iterable[pa.RecordBatch], target_bytes: int) -> Iterator[pa.Table]:
    """Yield tables of consecutive `batches`, with about `target_bytes` each."""
    pending_batches = []
    pending_bytes = 0
    for batch in batches:
        pending_batches.append(batch)
        pending_bytes += batch.nbytes
        if pending_bytes >= target_bytes:
            yield pa.Table.from_batches(pending_batches)
            pending_batches = []
            pending_bytes = 0
    if pending_batches:
        yield pa.Table.from_batches(pending_batches)


def attach_columns(frames: Iterable[pl.DataFrame], aligned_table: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Yield each of `frames` with the columns of `aligned_table`, which has the same rows in the same order."""
    offset = 0
    for frame in frames:
        yield frame.hstack(aligned_table.slice(offset, frame.height).collect())
        offset += frame.height


def partition_by_split(frames: Iterable[pl.DataFrame]) -> Iterator[tuple[str, pl.DataFrame]]:
    for frame in frames:
        for (split,), rows in frame.partition_by("split", as_dict=True, include_key=False).items():
            yield str(split), rows

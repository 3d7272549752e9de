"""Partitioning of a table into shards, which the same functions process locally or on a cluster."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl

SHARD_TOKEN_COUNT = 150_000

ShardFunction = Callable[[pl.DataFrame], pl.DataFrame]
ShardMapper = Callable[[ShardFunction, Iterable[pl.DataFrame]], Iterable[pl.DataFrame]]
"""Like `map`: lazy, and in order. The function must be picklable, and must read no file."""


def iter_shards(rows: pl.LazyFrame, tokens: pl.Expr, together: str | None = None) -> Iterator[pl.DataFrame]:
    """Yield consecutive slices of `rows` with about `SHARD_TOKEN_COUNT` tokens each.

    `tokens` is each row's token count. Adjacent rows that are equal in the column `together` share a shard.
    """
    token_counts = rows.select(
        tokens=tokens.cast(pl.Int64), run=pl.col(together).rle_id() if together else pl.row_index()
    )
    token_offsets = token_counts.with_columns(start=pl.col("tokens").cum_sum() - pl.col("tokens")).collect()
    shard_lengths = token_offsets.select(
        (pl.col("start").min().over("run") // SHARD_TOKEN_COUNT).rle().struct.field("len")
    )
    start = 0
    for length in shard_lengths["len"]:
        yield rows.slice(start, length).collect()
        start += length

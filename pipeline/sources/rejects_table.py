"""The `rejects` table: source rows that failed validation."""

import polars as pl

from empathflow.pipeline.sources.io.rejects import MAX_RAW_CHARACTERS


def split_rejected_rows(rows: pl.DataFrame, source: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a reader's accepted rows, and its rejected rows with the columns of `rejects`."""
    is_accepted = rows["reason"].is_null()
    rejects = rows.filter(~is_accepted).select(
        pl.lit(source).alias("source"), "file", "line", "reason", pl.col("raw").str.head(MAX_RAW_CHARACTERS)
    )
    return rows.filter(is_accepted), rejects


def gather_rejects(**rejected: pl.LazyFrame) -> pl.DataFrame:
    return pl.concat(rejected.values()).collect()

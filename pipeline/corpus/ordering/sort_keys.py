"""Computing the chronological order of a dialogue's rows. An ambiguous order column stops the build."""

from collections import Counter

import polars as pl

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.pipeline.corpus.ordering import timestamps
from empathflow.pipeline.sources.io.rejects import raise_if_any_rows
from empathflow.pipeline.sources.tabular.column_schema import parse_number

_ORDER = pl.col("order")
_RAW_ORDER = pl.col("raw_order")
_IS_TIME = pl.col("is_time")
_SORT_DIRECTION = pl.col("direction")
_MAX_TIE_FRACTION = 0.8
"""A non-time column with more ties between adjacent rows, such as a purchase order number, is ignored."""
_ORDER_ERROR_HINT = (
    "Use a format such as 2024-01-31 09:30. If the rows are already sorted, set corpus.order_column=none."
)


def add_sort_keys(rows: pl.DataFrame, counters: Counter[str]) -> pl.DataFrame:
    """Return `rows` with a numeric `order`, and a `tiebreaker` that follows the files' order.

    `order` is null throughout a dialogue that can only be sorted by `tiebreaker`.
    """
    raw_order = rows.select(pl.when(pl.col("reason").is_null()).then(_ORDER)).to_series()
    keys = rows.select("file", "line", "dialogue", "reason", raw_order=raw_order)
    texts = timestamps.normalize_timestamps(raw_order)
    keys, *alternative_keys = (
        _parse_order_values(keys, texts, date_order) for date_order in timestamps.infer_date_orders(texts)
    )
    has_mostly_ties = (_RAW_ORDER.shift().over("dialogue") == _RAW_ORDER).mean() > _MAX_TIE_FRACTION
    if keys.select(has_mostly_ties & ~_IS_TIME.any()).item():
        keys = keys.with_columns(raw_order=pl.lit(None, pl.String), order=pl.lit(None, pl.Float64))
    rank = _ORDER.rank("dense").over("dialogue")
    zone = _RAW_ORDER.str.extract(timestamps.TIME_ZONE_PATTERN)
    for alternative in alternative_keys:
        _raise_if_invalid_order(
            keys.filter(rank != alternative.select(rank).to_series()),
            "this dialogue's order depends on whether the day or the month comes first",
        )
    _raise_if_invalid_order(
        keys.filter(zone != zone.drop_nulls().first().over("dialogue")), "this dialogue names several time zones"
    )
    is_unparsed = _RAW_ORDER.is_not_null() & _ORDER.is_null()
    _raise_if_invalid_order(
        keys.filter(is_unparsed, (2 * is_unparsed.sum() > _RAW_ORDER.count()).over("file")),
        "this value is not a number or a time",
    )

    keys = _infer_sort_direction(keys)
    lacks_year = _IS_TIME & (_ORDER < timestamps.SECONDS_PER_YEAR)
    is_sortable = (_ORDER.is_not_null() & ~lacks_year) | pl.col("reason").is_not_null()
    keys = keys.with_columns(is_sortable=is_sortable.all().over("dialogue"))
    unsortable_rows = keys.filter(~pl.col("is_sortable"), _RAW_ORDER.is_not_null().any().over("dialogue"))
    _raise_if_invalid_order(
        unsortable_rows.filter(_SORT_DIRECTION.abs() <= 0.5),
        "a row of this dialogue has no full date, and the file is not sorted",
    )
    counters[COUNTER_TEXTS["unsorted_dialogues"]] = unsortable_rows["dialogue"].n_unique()
    row_index = pl.int_range(pl.len()).over("file")
    rank_in_file = pl.when(_SORT_DIRECTION < -0.5).then(pl.len().over("file") - row_index).otherwise(row_index)
    tiebreaker = pl.col("file_rank") * rows.height + rank_in_file
    return rows.with_columns(keys.select(order=pl.when("is_sortable").then(_ORDER), tiebreaker=tiebreaker))


def _parse_order_values(keys: pl.DataFrame, texts: pl.Series, date_order: timestamps.DateOrder) -> pl.DataFrame:
    """Return `keys` with `order` parsed from `texts` as a number or as seconds, and with `is_time`."""
    values = texts.to_frame().select(parse_number(_ORDER).fill_nan(None)).to_series()
    is_non_numeric = values.is_null() & texts.is_not_null()
    if len(indices := is_non_numeric.arg_true()):
        values.scatter(
            indices,
            pl.Series(
                [timestamps.parse_timestamp(text, date_order) for text in texts.gather(indices)], dtype=pl.Float64
            ),
        )
    return keys.with_columns(values, is_time=is_non_numeric & values.is_not_null())


def _infer_sort_direction(keys: pl.DataFrame) -> pl.DataFrame:
    """Return `keys` with each file's `direction`, from 1 (oldest first) to -1 (newest first), and its `file_rank`.

    Files are ranked by their dates, or by name if any file has none.
    """
    row_direction = pl.col("row_direction")
    file_direction = pl.col("file_direction")
    keys = keys.with_columns(
        row_direction=_ORDER.diff().over("dialogue", "file").sign().replace(0, None),
        file_direction=pl.when(_IS_TIME).then(_ORDER).diff().over("file").sign().replace(0, None),
        median_time=pl.when(_IS_TIME & (_ORDER >= timestamps.SECONDS_PER_YEAR)).then(_ORDER).median().over("file"),
    ).with_columns(direction=row_direction.mean().over("file").fill_null(row_direction.mean()))
    has_several_rows = pl.len().over("dialogue", "file") > 1
    _raise_if_invalid_order(
        keys.filter(_SORT_DIRECTION.is_null(), (file_direction.mean() < -0.5).over("file"), has_several_rows),
        "later dialogues come first, and the direction of the rows within a dialogue is unknown",
    )
    date_key = pl.when(pl.col("median_time").null_count() == 0).then("median_time").otherwise(0)
    return keys.with_columns(file_rank=pl.struct(date_key, pl.col("file").rle_id()).rank("dense").cast(pl.Int64))


def _raise_if_invalid_order(rows: pl.DataFrame, cause: str) -> None:
    raise_if_any_rows(rows, f"in the order column, {cause}.\n{_ORDER_ERROR_HINT}")

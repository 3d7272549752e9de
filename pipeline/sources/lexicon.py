"""Reader of the NRC VAD lexicon, for the `lexicon` table."""

from collections import Counter

import polars as pl

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.catalog import Source
from empathflow.pipeline.sources.intensity import compute_intensity
from empathflow.pipeline.sources.io.rejects import compute_reject_reason, is_duplicate_key
from empathflow.pipeline.sources.tabular.column_schema import (
    Cells,
    ColumnIndices,
    ColumnSchema,
    is_number,
    parse_number,
)
from empathflow.pipeline.sources.tabular.reader import TableReader
from empathflow.pipeline.text.tokenizer import normalize_text

VAD_DIMENSIONS = ("valence", "arousal", "dominance")
BIPOLAR_FRACTION_THRESHOLD = 0.1
"""The fraction of negative ratings that indicates the -1 to 1 scale, on which about half are negative."""


def _infer_column_indices(cells: Cells) -> ColumnIndices | None:
    """Return the column indices if `cells` is an optional row number, a word and its ratings, and otherwise None."""
    word_index = len(cells) - 1 - len(VAD_DIMENSIONS)
    if word_index in (0, 1) and all(map(is_number, [*cells[:word_index], *cells[word_index + 1 :]])):
        return {name: [index] for index, name in enumerate(("word", *VAD_DIMENSIONS), word_index)}
    return None


COLUMN_SCHEMA = ColumnSchema(
    "the NRC VAD lexicon",
    {"word": ("word|term",), **{name: (f"{name}|{name[0]}",) for name in VAD_DIMENSIONS}},
    infer_indices=_infer_column_indices,
)


def read_lexicon(source: Source, counters: Counter[str]) -> pl.DataFrame:
    """Return each word's intensity and its ratings from 0 to 1, rescaled if the file uses the -1 to 1 scale."""
    table = TableReader(source.file, COLUMN_SCHEMA)
    ratings = pl.col(VAD_DIMENSIONS)
    rows = pl.concat(table.iter_frames()).with_columns(
        normalize_text(pl.col("word")).str.strip_chars(), parse_number(ratings)
    )
    if rows.select(pl.mean_horizontal(ratings < 0).mean() > BIPOLAR_FRACTION_THRESHOLD).item():
        rows = rows.with_columns((ratings + 1) / 2)
        counters[COUNTER_TEXTS["rescaled_terms"]] = rows.height
    rows = rows.with_columns(
        compute_reject_reason(
            (pl.col("word") == "", "the word is empty"),
            (pl.any_horizontal(ratings.is_null()), "a rating is not a number"),
            (~pl.all_horizontal(ratings.is_between(0, 1)), "a rating is outside the scale"),
        )
    ).with_columns(compute_reject_reason((is_duplicate_key("word"), "repeats an earlier word")))
    (rows,) = table.validate_reject_rate([rows])
    valence = pl.when(pl.col("reason").is_null()).then("valence")  # exclude rejects from the min-max range
    rows = rows.with_columns(intensity=compute_intensity(valence, pl.col("arousal")))
    if rows["intensity"].is_nan().any():
        raise EmpathflowError(
            f"{source.file} gives all terms the same intensity, so min-max scaling is undefined. "
            "Use a lexicon whose valence or arousal varies."
        )
    return rows

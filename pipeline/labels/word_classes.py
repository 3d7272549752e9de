"""The split into function words, which every reply may use, and content words, which are predicted."""

import polars as pl

from empathflow.data_contracts.codes import CONTENT_WORD_CLASS, FUNCTION_WORD_CLASS
from empathflow.pipeline.text.word_filters import is_content_word

FUNCTION_WORD_COUNT_THRESHOLD = 10


def make_word_classes(samples: pl.LazyFrame, vocabulary: pl.LazyFrame, language: str) -> pl.DataFrame:
    """Return each content word and each frequent other word, with its class and its count in training responses."""
    responses = samples.filter(split="train").select(word=pl.col("response_tokens").explode())
    counts = responses.group_by("word").agg(count=pl.len())
    is_content = is_content_word(pl.col("word"), language)
    is_frequent = pl.col("count") > FUNCTION_WORD_COUNT_THRESHOLD
    return (
        vocabulary.select(word="token")
        .join(counts, on="word", how="left")
        .with_columns(pl.col("count").fill_null(0))
        .with_columns(
            word_class=pl.when(is_content)
            .then(pl.lit(CONTENT_WORD_CLASS))
            .when(is_frequent)
            .then(pl.lit(FUNCTION_WORD_CLASS))
        )
        .drop_nulls()
        .sort(-pl.col("count").cast(pl.Int64), "word")
        .collect()
    )

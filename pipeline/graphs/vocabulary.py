"""The vocabulary: the training split's words, and every concept."""

from collections import Counter

import polars as pl

from empathflow.data_contracts.codes import SPECIAL_TOKENS
from empathflow.data_contracts.counters import COUNTER_TEXTS


def make_vocabulary(
    utterances: pl.LazyFrame, concepts: pl.LazyFrame, min_count: int, counters: Counter[str]
) -> pl.DataFrame:
    """Return the special tokens, every concept, and the training words that occur at least `min_count` times.

    Rarer words become `<unk>`, which gives a model training examples of that token.
    """
    tokens = utterances.filter(split="train").select(token=pl.col("tokens").explode())
    counts = tokens.group_by("token").agg(count=pl.len().cast(pl.Int64))
    words = (
        counts.join(concepts.select(token="concept", concept=True).unique(), on="token", how="full", coalesce=True)
        .filter(~pl.col("token").is_in(SPECIAL_TOKENS))
        .with_columns(pl.col("count").fill_null(0))
        .collect()
    )
    kept_words = words.filter((pl.col("count") >= min_count) | pl.col("concept")).sort(-pl.col("count"), "token")
    counters[COUNTER_TEXTS["rare_words"]] = words.height - kept_words.height
    special_tokens = pl.DataFrame({"token": SPECIAL_TOKENS, "count": [0] * len(SPECIAL_TOKENS)})
    return pl.concat([special_tokens, kept_words.select("token", "count")]).with_columns(
        id=pl.int_range(pl.len(), dtype=pl.Int32)
    )

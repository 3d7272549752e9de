"""Graphs of the training split's situations: extra labelled examples for a classifier, and never a reply's input."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from empathflow.pipeline.graphs.context_graphs import make_graphs
from empathflow.pipeline.graphs.samples import build_samples_for_turns
from empathflow.pipeline.storage.shards import ShardMapper
from empathflow.pipeline.text.tokenizer import has_tokens, tokenize_text


def make_situation_graphs(
    utterances: pl.LazyFrame,
    concepts: pl.LazyFrame,
    lexicon: pl.LazyFrame,
    vocabulary: pl.LazyFrame,
    max_history_tokens: int,
    per_dialogue: int,
    language: str,
    map_shards: ShardMapper,
    counters: Counter[str],
) -> Iterator[pl.DataFrame]:
    """Yield a graph per labelled situation: a one-turn history, with a placeholder response that no model learns."""
    is_labeled_text = has_tokens(pl.col("situation")) & pl.col("emotion").is_not_null()
    situations = utterances.filter(is_labeled_text, split="train", turn=1).select(
        "dialogue_id",
        "split",
        "emotion",
        turn_emotion=pl.lit(None, pl.String),
        role=pl.lit("speaker"),
        text="situation",
    )
    turns = pl.concat([situations.with_columns(turn=1), situations.with_columns(turn=2, text=pl.lit("."))])
    samples = build_samples_for_turns(
        pl.col("turn") == 2, turns.with_columns(tokens=tokenize_text(pl.col("text"), language)), max_history_tokens, 1
    )
    if samples.height:
        renamed_samples = samples.lazy().with_columns(sample_id=pl.format("{}#situation", "dialogue_id"))
        yield from make_graphs(
            renamed_samples, concepts, lexicon, vocabulary, per_dialogue, language, map_shards, counters
        )

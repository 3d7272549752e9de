"""LDA topics, with each dialogue of the training split as a document."""

import logging

import numpy as np
import polars as pl

from empathflow.data_contracts.codes import TOPIC_COUNT
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.optional_dependencies import TOPICS_FEATURE, require_gensim
from empathflow.pipeline.text.word_filters import is_content_word

LDA_PASS_COUNT = 2
LDA_ITERATION_COUNT = 20
MAX_DIALOGUE_COUNT = 50_000
MAX_WORD_COUNT = 5_000
MAX_DOCUMENT_FREQUENCY = 0.05
"""A word in a larger fraction of the dialogues, and in over 100, is excluded: it would rank first in every topic."""


def make_topics(utterances: pl.LazyFrame, vocabulary: pl.LazyFrame, language: str) -> pl.DataFrame:
    """Return each word's probability in each of `TOPIC_COUNT` topics."""
    require_gensim(TOPICS_FEATURE)
    from gensim.models import LdaModel  # slow to import

    logging.getLogger("gensim").setLevel(logging.ERROR)  # it warns about `passes`, which a user cannot set

    training_turns = utterances.filter(split="train")
    dialogues = training_turns.select(
        pl.col("dialogue_id").unique().sort().shuffle(0).head(MAX_DIALOGUE_COUNT)
    ).collect()
    counts = (
        training_turns.join(dialogues.lazy(), on="dialogue_id", how="semi")
        .select("dialogue_id", word="tokens")
        .explode("word")
        .join(vocabulary.select(word="token").filter(is_content_word(pl.col("word"), language)), on="word", how="semi")
        .group_by("dialogue_id", "word")
        .len()
        .collect()
    )
    max_dialogue_count = max(MAX_DOCUMENT_FREQUENCY * dialogues.height, 100)
    document_frequencies = counts["word"].value_counts().filter(pl.col("count") <= max_dialogue_count)
    words = document_frequencies.sort("count", "word", descending=[True, False]).head(MAX_WORD_COUNT).with_row_index()
    if words.is_empty():
        raise EmpathflowError("The training split has no content words to find topics in.")
    documents = counts.join(words, on="word").sort("index").group_by("dialogue_id").agg("index", "len")
    documents = dialogues.join(documents, on="dialogue_id", maintain_order="left").drop("dialogue_id")
    model = LdaModel(
        [list(zip(word_indices, word_counts, strict=True)) for word_indices, word_counts in documents.rows()],
        TOPIC_COUNT,
        dict(enumerate(words["word"])),
        chunksize=1000,
        passes=LDA_PASS_COUNT,
        iterations=LDA_ITERATION_COUNT,
        eval_every=None,
        random_state=0,
    )
    return pl.DataFrame(
        {
            "topic": np.arange(TOPIC_COUNT).repeat(words.height),
            "word": pl.concat([words["word"]] * TOPIC_COUNT),
            "probability": model.get_topics().flatten(),
        }
    )

"""The `vectors` table: read from a file, or trained on the training split with gensim's skip-gram word2vec."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.pipeline.optional_dependencies import TRAINED_VECTORS_FEATURE, require_gensim
from empathflow.pipeline.sources.catalog import Source
from empathflow.pipeline.sources.io.rejects import add_null_row_metadata
from empathflow.pipeline.sources.vectors import read_vectors

VECTOR_DIMENSION = 100
TRAINING_TOKEN_BUDGET = 3_000_000
"""Divided by the corpus's token count to give the epoch count, so that a small corpus gets more epochs."""
MIN_EPOCH_COUNT = 2
MAX_EPOCH_COUNT = 30
SMALL_CORPUS_TOKEN_COUNT = 50_000
"""In a corpus with fewer tokens, a word that occurs once also gets a vector."""


@dataclass(frozen=True)
class _Sentences:
    turns: pl.LazyFrame

    def __iter__(self) -> Iterator[list[str]]:
        for batch in self.turns.collect_batches(chunk_size=10_000, maintain_order=True):
            yield from batch["tokens"].to_list()


def make_vectors(
    source: Source, counters: Counter[str], utterances: pl.LazyFrame | None = None
) -> Iterable[pl.DataFrame]:
    """Return vectors trained on `utterances`, or the vectors in `source` if `utterances` is None."""
    if utterances is None:
        return read_vectors(source)

    require_gensim(TRAINED_VECTORS_FEATURE)
    from gensim.models import Word2Vec  # slow to import

    logging.getLogger("gensim").setLevel(logging.ERROR)
    turns = utterances.filter(split="train").select("tokens")
    if not (token_count := turns.select(pl.col("tokens").list.len().sum()).collect().item()):
        return []  # the `samples` step reports the empty split
    epoch_count = min(max(TRAINING_TOKEN_BUDGET // token_count, MIN_EPOCH_COUNT), MAX_EPOCH_COUNT)
    min_count = 1 if token_count < SMALL_CORPUS_TOKEN_COUNT else 2
    # A single worker makes training deterministic.
    keyed_vectors = Word2Vec(
        _Sentences(turns),
        vector_size=VECTOR_DIMENSION,
        min_count=min_count,
        sg=1,
        epochs=epoch_count,
        workers=1,
        seed=0,
    ).wv
    counters[COUNTER_TEXTS["vector_training_tokens"]] = token_count
    vectors = pl.DataFrame({"word": keyed_vectors.index_to_key, "vector": keyed_vectors.vectors})
    return [add_null_row_metadata(vectors.with_columns(pl.col("vector").arr.to_list()))]

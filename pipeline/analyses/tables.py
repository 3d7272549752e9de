"""Input tables of the analyses that need Python: concept ranking or lemmatization."""

import sys
from collections import Counter
from collections.abc import Sequence

import polars as pl

from empathflow.pipeline.graphs.concepts import make_concepts
from empathflow.pipeline.text.languages import get_lemma
from empathflow.pipeline.text.word_filters import is_content_word


def make_candidates(
    min_confidence: float, excluded_relations: Sequence[str], language: str, **tables: pl.LazyFrame
) -> pl.DataFrame:
    """Return `concepts` without the limit on concepts per word."""
    return make_concepts(
        min_confidence=min_confidence,
        excluded_relations=excluded_relations,
        per_word=sys.maxsize,
        language=language,
        counters=Counter(),
        **tables,
    )


def make_words(
    utterances: pl.LazyFrame, vocabulary: pl.LazyFrame, language: str, **resources: pl.LazyFrame
) -> pl.DataFrame:
    """Return the content words of `utterances`, with their counts and one boolean coverage column per resource."""
    covered_words = {name: table.select("word").collect()["word"].implode() for name, table in resources.items()}
    covered_words["vocabulary"] = vocabulary.select("token").collect()["token"].implode()
    tokens = utterances.select(word="tokens").explode("word")
    words = (
        tokens.group_by("word").len("count").filter(is_content_word(pl.col("word"), language)).sort("word").collect()
    )
    words = words.with_columns(pl.col("word").is_in(entries).alias(name) for name, entries in covered_words.items())
    words_without_concepts = words.filter(~pl.col("concepts"))["word"]
    lemmas = pl.Series([get_lemma(word, language) for word in words_without_concepts], dtype=pl.String)
    words_with_lemma_concepts = words_without_concepts.filter(lemmas.is_in(covered_words["concepts"]))
    return words.with_columns(pl.col("concepts") | pl.col("word").is_in(words_with_lemma_concepts.implode()))

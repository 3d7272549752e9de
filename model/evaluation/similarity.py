"""Semantic similarity of a reply to the reference response: the embedding metrics of Liu et al. (2016)."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
SIMILARITY_COLUMNS = ("embedding_greedy", "embedding_average", "embedding_extreme")


def compute_similarities(replies: pl.Series, references: pl.Series, vectors: pl.LazyFrame) -> pl.DataFrame:
    """Return the `SIMILARITY_COLUMNS` for each pair of token lists.

    Words without a vector are ignored. A pair scores 0 if either text has no word with a vector.
    """
    words = pl.concat([replies, references]).explode().unique()
    word_vectors = vectors.filter(pl.col("word").is_in(words.implode())).collect()
    matrix = word_vectors["vector"].explode().to_numpy().reshape(word_vectors.height, -1) if word_vectors.height else ()
    vector_by_word = dict(zip(word_vectors["word"], matrix, strict=True))
    rows = [
        _compute_cosines(reply, reference, vector_by_word)
        for reply, reference in zip(replies.to_list(), references.to_list(), strict=True)
    ]
    return pl.DataFrame(np.array(rows), SIMILARITY_COLUMNS, orient="row")


def _compute_cosines(
    reply: Sequence[str], reference: Sequence[str], vector_by_word: Mapping[str, Vectors]
) -> list[float]:
    reply_vectors = np.array([vector_by_word[word] for word in reply if word in vector_by_word])
    reference_vectors = np.array([vector_by_word[word] for word in reference if word in vector_by_word])
    if not len(reply_vectors) or not len(reference_vectors):
        return [0.0] * len(SIMILARITY_COLUMNS)
    word_cosines = _normalize_vectors(reply_vectors) @ _normalize_vectors(reference_vectors).T
    return [
        (word_cosines.max(0).mean() + word_cosines.max(1).mean()) / 2,
        _compute_cosine(reply_vectors.sum(0), reference_vectors.sum(0)),
        _compute_cosine(_compute_extrema(reply_vectors), _compute_extrema(reference_vectors)),
    ]


def _compute_cosine(first: Vectors, second: Vectors) -> float:
    return float(_normalize_vectors(first) @ _normalize_vectors(second))


def _normalize_vectors(vectors: Vectors) -> Vectors:
    unit_vectors: Vectors = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return unit_vectors


def _compute_extrema(vectors: Vectors) -> Vectors:
    """Return the value with the largest magnitude in each dimension."""
    maxima = vectors.max(0)
    minima = vectors.min(0)
    return np.asarray(np.where(maxima > -minima, maxima, minima))

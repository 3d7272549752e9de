"""Selecting each word's best concepts (MK-EDG, relation filtering and concept ranking).

Each filter passes its rows to the callback `on_filter`. The build counts the dropped rows, and `explain` keeps them.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.data_contracts.errors import create_unknown_name_error
from empathflow.data_contracts.settings.build import EXCLUDED_RELATIONS
from empathflow.pipeline.sources.intensity import compute_unknown_intensity
from empathflow.pipeline.text.languages import load_stop_words
from empathflow.pipeline.text.word_filters import is_blocked

SYMMETRIC_RELATIONS = (
    "RelatedTo",
    "SimilarTo",
    "Synonym",
    "Antonym",
    "DistinctFrom",
    "EtymologicallyRelatedTo",
)
PAIR_BATCH_SIZE = 4096
FILTER_REASONS = {  # in the order that the rules apply, each with its counter key
    "relation": "excluded_relation_edges",
    "confidence": "low_confidence_edges",
    "itself": "self_loop_candidates",
    "stop_word": "stop_word_candidates",
    "blocked": "blocked_candidates",
    "no_vector": "no_vector_candidates",
    "better_edge": "duplicate_candidates",
    "rank": "low_rank_candidates",
}

FilterCallback = Callable[[pl.LazyFrame], None]
"""Receives all rows of a filtering stage, with a `reason` that is null for the rows that are kept."""


def make_concepts(
    edges: pl.LazyFrame,
    lexicon: pl.LazyFrame,
    vectors: pl.LazyFrame,
    blocked_words: pl.LazyFrame,
    min_confidence: float,
    excluded_relations: Sequence[str],
    per_word: int,
    language: str,
    counters: Counter[str],
) -> pl.DataFrame:
    """Return each word's `per_word` best concepts, and count the dropped edges and candidates by reason."""
    relations = _list_relations(edges)
    _validate_relation_names(excluded_relations, relations)
    counters.update({COUNTER_TEXTS[key]: 0 for key in FILTER_REASONS.values()})
    excluded = _match_relations(excluded_relations, relations)
    return _select_concepts(
        edges,
        lexicon,
        vectors,
        blocked_words,
        min_confidence,
        excluded,
        per_word,
        language,
        partial(_count_filtered_rows, counters),
    )


def trace_concepts(
    words: pl.Series,
    edges: pl.LazyFrame,
    lexicon: pl.LazyFrame,
    vectors: pl.LazyFrame,
    blocked_words: pl.LazyFrame,
    min_confidence: float,
    excluded_relations: Sequence[str],
    per_word: int,
    language: str,
) -> pl.DataFrame:
    """Return every candidate of `words`: their rows of `concepts`, and the dropped ones with a `reason`.

    `score` and `rank` are null for a candidate that was dropped before they were computed.
    """
    dropped = []

    def collect_dropped_rows(rows: pl.LazyFrame) -> None:
        frame = rows.drop_nulls("reason").collect()
        dropped.append(_expand_edges_to_pairs(frame) if "head" in frame.columns else frame)

    incident_edges = edges.filter(pl.any_horizontal(pl.col("head", "tail").is_in(words.implode()))).collect().lazy()
    excluded = _match_relations(excluded_relations, _list_relations(incident_edges))
    kept = _select_concepts(
        incident_edges,
        lexicon,
        vectors,
        blocked_words,
        min_confidence,
        excluded,
        per_word,
        language,
        collect_dropped_rows,
    )
    # The neighbours of `words` were ranked too, but on an incomplete set of edges.
    return pl.concat([kept, *dropped], how="diagonal").filter(pl.col("word").is_in(words.implode()))


def _select_concepts(
    edges: pl.LazyFrame,
    lexicon: pl.LazyFrame,
    vectors: pl.LazyFrame,
    blocked_words: pl.LazyFrame,
    min_confidence: float,
    excluded: Sequence[str],
    per_word: int,
    language: str,
    on_filter: FilterCallback,
) -> pl.DataFrame:
    kept = filter_edges(edges, min_confidence, excluded, on_filter)
    candidates = find_candidates(kept, vectors, blocked_words, language, on_filter)
    return rank_concepts(score_candidates(candidates, lexicon, vectors), per_word, on_filter)


def filter_edges(
    edges: pl.LazyFrame, min_confidence: float, excluded: Sequence[str], on_filter: FilterCallback
) -> pl.DataFrame:
    """Return the edges whose relation is not `excluded` and whose confidence is above `min_confidence`."""
    return _filter_rows(
        edges.select("head", "relation", "tail", "confidence"),
        on_filter,
        relation=pl.col("relation").is_in(pl.Series(excluded, dtype=pl.String).implode()),
        confidence=pl.col("confidence") <= min_confidence,
    )


def find_candidates(
    edges: pl.DataFrame, vectors: pl.LazyFrame, blocked_words: pl.LazyFrame, language: str, on_filter: FilterCallback
) -> pl.DataFrame:
    """Return the (word, concept) pairs that can be scored."""
    endpoints = pl.col("word", "concept")
    blocked = blocked_words.select("word").collect()["word"]
    words_with_vectors = vectors.select("word").collect()["word"]
    return _filter_rows(
        _expand_edges_to_pairs(edges).lazy(),
        on_filter,
        itself=pl.col("word") == pl.col("concept"),
        stop_word=pl.any_horizontal(endpoints.is_in(load_stop_words(language))),
        blocked=pl.any_horizontal(is_blocked(endpoints, blocked)),
        no_vector=~pl.all_horizontal(endpoints.is_in(words_with_vectors.implode())),
    )


def score_candidates(candidates: pl.DataFrame, lexicon: pl.LazyFrame, vectors: pl.LazyFrame) -> pl.DataFrame:
    """Return `candidates` with `score`: the concept's intensity + similarity + the edge's confidence (Eq. 3)."""
    intensities = lexicon.select("intensity", concept="word").collect()
    return (
        candidates.with_columns(similarity=_compute_cosine_similarities(candidates, vectors))
        .join(intensities, on="concept", how="left")
        .with_columns(pl.col("intensity").fill_null(compute_unknown_intensity(lexicon)))
        .with_columns(score=pl.col("intensity") + pl.col("similarity") + pl.col("confidence"))
    )


def rank_concepts(scored: pl.DataFrame, per_word: int, on_filter: FilterCallback) -> pl.DataFrame:
    """Return each word's `per_word` best concepts. A pair keeps its best edge, and ties are broken alphabetically."""
    sorted_candidates = scored.sort("word", -pl.col("score"), "concept", "relation")
    is_duplicate = ~pl.struct("word", "concept").is_first_distinct()
    pairs = _filter_rows(sorted_candidates.lazy(), on_filter, better_edge=is_duplicate)
    ranked = pairs.with_columns(rank=pl.int_range(1, pl.len() + 1, dtype=pl.Int32).over("word"))
    return _filter_rows(ranked.lazy(), on_filter, rank=pl.col("rank") > per_word)


def _list_relations(edges: pl.LazyFrame) -> list[str]:
    return edges.select(pl.col("relation").unique()).collect()["relation"].to_list()


def _match_relations(names: Sequence[str], relations: Sequence[str]) -> list[str]:
    """Return the `relations` that equal one of `names` or are nested under it, ignoring case."""
    lowered = {name.lower() for name in names}
    return [relation for relation in relations if {relation.lower(), relation.lower().split("/")[0]} & lowered]


def _validate_relation_names(names: Sequence[str], relations: Sequence[str]) -> None:
    valid_relations = [*relations, *EXCLUDED_RELATIONS]
    for name in names:
        if not _match_relations([name], valid_relations):
            raise create_unknown_name_error("relation in knowledge.excluded_relations:", name, set(valid_relations))


def _expand_edges_to_pairs(edges: pl.DataFrame) -> pl.DataFrame:
    """Return each edge with its head as `word` and its tail as `concept`, and each symmetric edge reversed too."""
    other_columns = pl.exclude("head", "tail")
    forward = edges.select(other_columns, word="head", concept="tail")
    backward = edges.filter(pl.col("relation").is_in(SYMMETRIC_RELATIONS)).select(
        other_columns, word="tail", concept="head"
    )
    return pl.concat([forward, backward])


def _compute_cosine_similarities(candidates: pl.DataFrame, vectors: pl.LazyFrame) -> pl.Series:
    cosines = np.empty(candidates.height)
    if candidates.height:
        words = pl.concat([candidates["word"], candidates["concept"]]).unique()
        word_vectors = vectors.filter(pl.col("word").is_in(words.implode())).collect()
        matrix = word_vectors["vector"].explode().to_numpy().reshape(word_vectors.height, -1)
        row_indices = candidates.select(
            pl.col("word", "concept").replace_strict(word_vectors["word"], range(word_vectors.height))
        )
        for start in range(0, candidates.height, PAIR_BATCH_SIZE):
            a, b = (
                matrix[column.to_numpy()].astype(np.float64) for column in row_indices.slice(start, PAIR_BATCH_SIZE)
            )
            cosines[start : start + PAIR_BATCH_SIZE] = np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))
    return pl.Series(cosines.clip(-1, 1))


def _filter_rows(rows: pl.LazyFrame, on_filter: FilterCallback, **reasons: pl.Expr) -> pl.DataFrame:
    """Return the `rows` that match no predicate in `reasons`.

    Call `on_filter` with all rows and a `reason` column that names the first match.
    """
    reason_dtype = pl.Enum(list(FILTER_REASONS))
    reason = pl.coalesce(pl.when(predicate).then(pl.lit(name, reason_dtype)) for name, predicate in reasons.items())
    rows_with_reason = rows.with_columns(reason=reason)
    on_filter(rows_with_reason)
    return rows_with_reason.filter(pl.col("reason").is_null()).drop("reason").collect()


def _count_filtered_rows(counters: Counter[str], rows: pl.LazyFrame) -> None:
    for reason, count in rows.group_by("reason").len().collect().drop_nulls().iter_rows():
        counters[COUNTER_TEXTS[FILTER_REASONS[reason]]] += count

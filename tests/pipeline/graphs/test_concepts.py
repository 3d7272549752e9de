from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from empathflow import EmpathflowError
from empathflow.pipeline.graphs.concepts import make_concepts
from tests.support import reference_graphs

# Distances from calm and neutral are 0.5, 0 and 0.3, and 0.25 for a word outside the lexicon.
LEXICON = pl.LazyFrame(
    {"word": ["fear", "rain", "dog"], "valence": [0.0, 0.5, 0.8], "arousal": [0.0] * 3, "intensity": [1.0, 0.0, 0.6]}
)
WORDS = ["storm", "fear", "rain", "dog", "cat", "sun", "slur", "the"]
RELATIONS = ["RelatedTo", "RelatedTo", "IsA", "Synonym", "dbpedia/genre"]
EDGES = {"head": pl.String, "relation": pl.String, "tail": pl.String, "confidence": pl.Float64}


def rank_edges(edges, vectors, excluded=("Synonym", "dbpedia"), per_word=5, counters=None):
    return make_concepts(
        pl.LazyFrame(edges, EDGES, orient="row"),
        LEXICON,
        pl.LazyFrame(list(vectors.items()), {"word": pl.String, "vector": pl.List(pl.Float32)}, orient="row"),
        pl.LazyFrame({"word": ["slur"]}),
        0.1,
        excluded,
        per_word,
        "en",
        Counter() if counters is None else counters,
    )


WORD_STRATEGY = st.sampled_from(WORDS)
EDGE_STRATEGY = st.tuples(
    WORD_STRATEGY, st.sampled_from(RELATIONS), WORD_STRATEGY, st.sampled_from([0.0, 0.1, 0.25, 0.5, 1.0])
)
VECTORS_STRATEGY = st.dictionaries(
    WORD_STRATEGY, st.sampled_from([[1, 0], [0, 2], [3, 4], [-4, 3], [-1, 0]]), min_size=6
)


@settings(max_examples=80)
@given(st.lists(EDGE_STRATEGY, min_size=10, max_size=60), VECTORS_STRATEGY, st.integers(0, 3))
def test_ranking_matches_the_reference_implementation(edges, vectors, per_word):
    def get_intensity(word):
        return {"fear": 1.0, "rain": 0.0, "dog": 0.6}.get(word, 0.5)

    expected = reference_graphs.rank_concepts(
        edges, get_intensity, vectors, {"slur"}, 0.1, {"Synonym", "dbpedia"}, per_word
    )
    assert rank_edges(edges, vectors, per_word=per_word).select("word", "rank", "concept", "score").rows() == [
        (word, rank, concept, pytest.approx(score))
        for word in sorted(expected)
        for rank, (concept, score) in enumerate(expected[word], 1)
    ]


def test_ranking_counts_every_dropped_edge_and_candidate_by_reason():
    counters = Counter()
    edges = [
        ("storm", "Synonym", "rain", 0.5),
        ("storm", "IsA", "rain", 0.1),
        ("storm", "IsA", "storm", 0.5),
        ("storm", "IsA", "the", 0.5),
        ("storm", "IsA", "slur", 0.5),
        ("storm", "IsA", "unheard", 0.5),
        ("storm", "IsA", "fear", 0.25),
        ("storm", "Causes", "fear", 0.5),
        ("storm", "IsA", "dog", 0.5),
    ]
    ranked = rank_edges(edges, {word: [3, 4] for word in WORDS}, per_word=1, counters=counters)
    assert ranked.select("concept", "relation", "score").rows() == [("fear", "Causes", 1 + 1 + 0.5)]
    assert list(counters.values()) == [1] * 8


def test_ranking_rejects_a_misspelt_relation():
    with pytest.raises(EmpathflowError, match="Did you mean 'Antonym'"):
        rank_edges([("storm", "IsA", "rain", 0.5)], {"storm": [1, 0]}, excluded=["Antonim"])

from collections import Counter
from dataclasses import asdict, astuple, replace

import polars as pl
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from empathflow import EmpathflowError
from empathflow.pipeline.graphs.explain import explain_history
from tests.pipeline.graphs.test_concepts import EDGE_STRATEGY, VECTORS_STRATEGY, WORDS
from tests.support import reference_graphs
from tests.support.snapshots import STORM_EDGES, STORM_VECTORS, publish_tiny_tables

LEMMAS = {"storms": "storm", "dogs": "dog"}
TURN_STRATEGY = st.lists(st.sampled_from([*WORDS, *LEMMAS, "!"]), min_size=2, max_size=5).map(" ".join)
SETTINGS_STRATEGY = st.fixed_dictionaries(
    {
        "min_confidence": st.sampled_from([0.1, 0.25, 0.0]),
        "excluded_relations": st.sampled_from([("Synonym", "dbpedia"), ()]),
        "per_word": st.sampled_from([2, 1, 3, 0]),
        "per_dialogue": st.sampled_from([2, 1, 5, 0]),
        "max_history_tokens": st.sampled_from([512, 4]),
    }
)


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    return publish_tiny_tables(tmp_path_factory.mktemp("storm"))


@pytest.fixture(scope="module")
def word_explanations(snapshot):
    return {word.word: word for word in explain_history(snapshot, "Storm, the storms slur slurs x-ray fear").words}


@settings(max_examples=15, phases=[Phase.explicit, Phase.generate])  # shrinking a failure would take minutes
@given(
    st.lists(EDGE_STRATEGY, min_size=30, max_size=60),
    VECTORS_STRATEGY,
    st.lists(TURN_STRATEGY, min_size=1, max_size=3),
    SETTINGS_STRATEGY,
)
@example(STORM_EDGES[:2] + STORM_EDGES[3:12], STORM_VECTORS, ["storms dog", "cat storm"], {"per_dialogue": 2})
def test_explain_matches_the_tables_and_includes_every_edge(tmp_path_factory, edges, vectors, history, overrides):
    snapshot = publish_tiny_tables(tmp_path_factory.mktemp("random"), edges, vectors, history, **overrides)
    explanation = explain_history(snapshot, history)
    concepts = pl.read_parquet(snapshot.get_path("concepts"))
    graph = pl.read_parquet(snapshot.get_path("graphs")).to_dicts()[0]
    nodes = [node.replace("slur", "[blocked]") for node in graph["nodes"]]
    links = list(zip(graph["edge_sources"], graph["edge_targets"], graph["edge_kinds"], strict=True))
    assert [node.text for node in explanation.graph.nodes] == nodes
    assert [astuple(edge) for edge in explanation.graph.edges] == links
    assert {
        (candidate.concept, word.word)
        for word in explanation.words
        for candidate in word.concepts
        if candidate.in_graph
    } == {(nodes[source], nodes[target]) for source, target, kind in links if kind == "emotion"}
    for word in explanation.words:
        assert word.intensity == pytest.approx(graph["intensities"][nodes.index(word.word)])
        token = word.word.replace("[blocked]", "slur")
        source = LEMMAS.get(token, token)
        assert [{name: getattr(candidate, name) for name in concepts.columns} for candidate in word.concepts] == (
            concepts.filter(word=source).to_dicts()
        )
        assert Counter(
            (candidate.relation, candidate.confidence) for candidate in word.concepts + word.dropped
        ) == Counter(
            (relation, confidence)
            for head, relation, tail, confidence in edges
            for end in ([head, tail] if relation in reference_graphs.SYMMETRIC_RELATIONS else [head])
            if end == source
        )


def test_explain_reports_each_candidates_score_or_first_filter_reason(word_explanations):
    storm = word_explanations["storm"]
    assert [
        (candidate.rank, candidate.concept, candidate.relation, candidate.in_graph, candidate.reason)
        for candidate in storm.concepts
    ] == [
        (1, "fear", "Causes", True, None),
        (2, "dog", "RelatedTo", False, "graph_full"),
    ]
    assert [
        (candidate.intensity, candidate.similarity, candidate.confidence, candidate.score)
        for candidate in storm.concepts
    ] == [
        pytest.approx((1, 0.6, 0.5, 2.1)),
        pytest.approx((0.6, 0.8, 0.25, 1.65)),
    ]
    assert [(candidate.concept, candidate.reason, candidate.score, candidate.rank) for candidate in storm.dropped] == [
        ("rain", "rank", 0.75, 3),
        ("fear", "better_edge", pytest.approx(1.85), None),
        ("unheard", "no_vector", None, None),
        ("[blocked]", "blocked", None, None),
        ("the", "stop_word", None, None),
        ("storm", "itself", None, None),
        ("rain", "confidence", None, None),
        ("[blocked]", "confidence", None, None),
        ("gale", "relation", None, None),
    ]


def test_explain_reports_each_words_kind_and_lookups(word_explanations):
    assert [
        (word.word, word.kind, word.intensity, word.in_lexicon, word.has_vector, word.lemma, word.borrows)
        for word in word_explanations.values()
    ] == [
        ("storm", "content", pytest.approx(0.5), False, True, None, False),
        (",", "not_alphabetic", pytest.approx(0.5), False, False, None, False),
        ("the", "stop_word", pytest.approx(0.5), False, False, None, False),
        ("storms", "content", pytest.approx(0.5), False, False, "storm", True),
        ("[blocked]", "blocked", pytest.approx(0.5), False, False, None, False),
        ("slurs", "content", pytest.approx(0.5), False, False, "[blocked]", False),
        ("x-ray", "not_alphabetic", pytest.approx(0.5), False, True, None, False),
        ("fear", "content", 1, True, True, None, False),
    ]


def test_explain_lists_dropped_candidates_of_a_word_that_uses_its_lemma(word_explanations):
    assert word_explanations["storms"].concepts == word_explanations["storm"].concepts
    assert [
        (candidate.concept, candidate.reason)
        for candidate in word_explanations["storms"].dropped
        if candidate.word == "storms"
    ] == [("gales", "relation")]


def test_explain_selects_no_concept_for_a_non_alphabetic_word(word_explanations):
    assert word_explanations["x-ray"].concepts == []
    assert [
        (candidate.concept, candidate.in_graph, candidate.reason) for candidate in word_explanations["x-ray"].dropped
    ] == [("fear", False, "not_alphabetic")]


def test_explain_hides_blocked_words_and_their_neighbours(snapshot):
    serialized = str(asdict(explain_history(snapshot, "storm slur slur-like")))
    assert "slur" not in serialized
    assert "insult" not in serialized


def test_explain_accepts_an_excluded_relation_that_the_words_lack(tmp_path):
    explanation = explain_history(publish_tiny_tables(tmp_path, excluded_relations=("Causes",)), "cat")
    assert [candidate.concept for candidate in explanation.words[0].concepts] == ["storm"]


def test_explain_treats_a_sample_like_its_text(tmp_path):
    history = ["the rain", "a cat", "storm"]
    snapshot = publish_tiny_tables(tmp_path, history=history, max_history_tokens=4)
    explanation = explain_history(snapshot, sample_id="0#4")
    assert (
        explanation
        == explain_history(snapshot, ["0#4"])
        == replace(explain_history(snapshot, history), sample_id="0#4")
    )
    assert explanation.tokens_cut == 1
    assert [astuple(turn) for turn in explanation.graph.turns] == [
        ("speaker", [1]),
        ("listener", [2, 3]),
        ("speaker", [4]),
    ]


def test_explain_treats_a_sentence_that_ends_like_an_id_as_text(snapshot):
    assert [word.word for word in explain_history(snapshot, "storm #2").words] == ["storm", "#", "2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_id": "nothing"}, r"(?s)No sample has the id 'nothing'.*such as '0#.*empathflow query"),
        ({"sample_id": "\udcff"}, "No sample has the id"),
        ({"history": ["0#9"]}, "No sample has the id '0#9'"),
        ({"history": [" "]}, "Turn 1 is empty"),
        ({"history": ["storm"], "sample_id": "0#2"}, "Give either"),
        ({}, "Give either"),
    ],
)
def test_explain_error_names_the_cause_and_the_remedy(snapshot, arguments, message):
    with pytest.raises(EmpathflowError, match=message):
        explain_history(snapshot, **arguments)

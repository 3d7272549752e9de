from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from empathflow.data_contracts.settings import Settings
from empathflow.pipeline.graphs.context_graphs import build_context_graphs
from empathflow.pipeline.graphs.histories import create_history_samples
from empathflow.pipeline.graphs.knowledge import Knowledge
from empathflow.pipeline.graphs.samples import make_samples
from empathflow.pipeline.graphs.vocabulary import make_vocabulary
from empathflow.pipeline.storage import shards
from tests.support import reference_graphs
from tests.support.builds import build_tables

VOCABULARY = ["<pad>", "<unk>", "<cls>", "<eos>", "i", "the", "storm", "fear", "rain", "pet", "!"]
INTENSITIES = {"storm": 0.75, "fear": 1.0}

TOKENS_STRATEGY = st.lists(
    st.sampled_from(["i", "the", "storm", "storms", "dog", "dogs", "fear", "zork", "!"]), min_size=1
)
DIALOGUES_STRATEGY = st.lists(st.lists(TOKENS_STRATEGY, min_size=2, max_size=5), min_size=1, max_size=4)
SCORES_STRATEGY = st.dictionaries(st.sampled_from(["fear", "rain", "pet", "storm"]), st.sampled_from([1.0, 1.5, 2.0]))
CONCEPTS_STRATEGY = st.fixed_dictionaries(
    dict.fromkeys(["storm", "storms", "dog", "fear", "the", "!"], SCORES_STRATEGY)
)


def create_utterances(dialogues):
    rows = [
        (f"d{index}", "train", turn, "speaker" if turn % 2 else "listener", "sad", " ".join(tokens), tokens)
        for index, turns in enumerate(dialogues)
        for turn, tokens in enumerate(turns, 1)
    ]
    return pl.LazyFrame(
        rows, ["dialogue_id", "split", "turn", "role", "emotion", "text", "tokens"], orient="row"
    ).with_columns(turn_emotion=pl.lit(None, pl.String))


def create_knowledge(concepts, per_dialogue):
    rows = [(word, concept, score) for word, scores in concepts.items() for concept, score in scores.items()]
    return Knowledge(
        pl.DataFrame({"id": pl.Series(range(len(VOCABULARY)), dtype=pl.Int32), "token": VOCABULARY}),
        pl.DataFrame(rows, {"word": pl.String, "concept": pl.String, "score": pl.Float64}, orient="row"),
        pl.DataFrame({"word": INTENSITIES.keys(), "intensity": INTENSITIES.values()}),
        0.25,
        per_dialogue,
        "en",
    )


@settings(max_examples=60)
@given(DIALOGUES_STRATEGY, CONCEPTS_STRATEGY, st.integers(0, 4), st.integers(1, 12))
def test_samples_and_graphs_match_the_reference_implementation(dialogues, concepts, per_dialogue, max_history_tokens):
    samples = pl.concat(make_samples(create_utterances(dialogues), max_history_tokens, 256, map, Counter()))
    graph_by_id = {}
    for row in build_context_graphs(samples, create_knowledge(concepts, per_dialogue)).to_dicts():
        row["edges"] = sorted(zip(row["edge_sources"], row["edge_targets"], row["edge_kinds"], strict=True))
        graph_by_id[row["sample_id"]] = row
    for index, turns in enumerate(dialogues):
        for turn, history in reference_graphs.generate_samples(turns, max_history_tokens):
            words, states = zip(*history, strict=True)
            expected = reference_graphs.build_graph(
                words,
                states,
                turns[turn - 1],
                concepts,
                VOCABULARY,
                lambda word: INTENSITIES.get(word, 0.25),
                per_dialogue,
            )
            row = graph_by_id.pop(f"d{index}#{turn}")
            assert {key: row[key] for key in expected} == expected
    assert not graph_by_id


def test_samples_count_truncations_and_keep_the_turns_of_their_tokens():
    counters = Counter()
    turns = [["a", "b"], ["c", "d", "e"], ["f"], ["g"]]
    samples = pl.concat(make_samples(create_utterances([turns]), 3, 2, map, counters))
    assert samples["history"].to_list() == [["a b"], ["c d e", "f"]]
    assert samples["history_tokens_cut"].to_list() == [0, 3]
    assert samples["response_tokens"].to_list() == [["c", "d"], ["g"]]
    assert counters == {"histories cut": 1, "responses cut": 1}


def test_history_sample_ends_with_the_speakers_turn():
    samples = create_history_samples([["Hi", "It's me"], "Hi"], Settings())
    assert samples["history_tokens"].to_list() == [["hi", "it", "is", "me"], ["hi"]]
    assert samples["history_states"].to_list() == [[2, 1, 1, 1], [1]]


def test_vocabulary_has_frequent_training_words_and_every_concept():
    utterances = pl.LazyFrame({"split": ["train", "test"], "tokens": [["b", "a", "b", "a", "a", "rare"], ["x", "x"]]})
    vocabulary = make_vocabulary(utterances, pl.LazyFrame({"concept": ["fear"]}), 2, Counter())
    assert vocabulary.select("id", "token", "count").rows()[4:] == [(4, "a", 3), (5, "b", 2), (6, "fear", 0)]


def test_shard_never_splits_a_dialogue(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_TOKEN_COUNT", 4)
    rows = pl.LazyFrame({"dialogue": list("aabbbcd"), "tokens": [1, 1, 1, 9, 1, 1, 1]})
    result = shards.iter_shards(rows, pl.col("tokens"), together="dialogue")
    assert ["".join(shard["dialogue"]) for shard in result] == ["aabbb", "cd"]


@pytest.mark.parametrize("shard_tokens", [150, 1000])
def test_shard_size_changes_no_table(sample_snapshot, tmp_path, monkeypatch, shard_tokens):
    monkeypatch.setattr(shards, "SHARD_TOKEN_COUNT", shard_tokens)
    shard_sizes = []

    def map_and_record_sizes(function, input_shards):
        for shard in input_shards:
            shard_sizes.append(shard.height)
            yield function(shard)

    version = build_tables(tmp_path, map_shards=map_and_record_sizes)
    assert len(shard_sizes) > 9
    for name in ("utterances", "samples", "vocabulary", "graphs"):
        assert pl.read_parquet(version.get_path(name)).equals(pl.read_parquet(sample_snapshot.get_path(name)))
        assert version.tables[name]["counts"] == sample_snapshot.tables[name]["counts"]

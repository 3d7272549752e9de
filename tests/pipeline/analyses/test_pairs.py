import polars as pl
import pytest

from empathflow import EmpathflowError
from empathflow.pipeline.labels.emotions import make_pairs, needs_labeler
from empathflow.pipeline.labels.topics import make_topics
from empathflow.pipeline.labels.word_classes import make_word_classes
from tests.support.tiny_corpus import LABELS, StubLabeler, build_tiny_tables


def test_pairs_take_the_corpus_label_for_questions_and_predict_responses(analyzed_workspace):
    assert analyzed_workspace.table("pairs").drop("sample_id", "split").collect().rows() == [
        (question, response, question_emotion, "given", response_emotion, "model-labelled by fixed")
        for question, response, question_emotion, response_emotion in [
            ("the storm", "storm fear !", "afraid", "afraid"),
            ("my cat", "oh rain rain", "afraid", "afraid"),
            ("cake in the rain", "oh food", "joyful", "joyful"),
            ("my dogs , dog , rain", "oh dog", "joyful", "proud"),
        ]
    ]
    assert analyzed_workspace.query("select sample_id from pairs").equals(
        analyzed_workspace.query("select sample_id from graphs")
    )


def test_pairs_prefer_turn_labels_and_then_need_no_labeler(analyzed_workspace):
    samples = analyzed_workspace.table("samples")
    utterances = analyzed_workspace.table("utterances")
    fully_labeled = utterances.with_columns(turn_emotion=pl.lit("calm"))
    partly_labeled = utterances.with_columns(turn_emotion=pl.when(pl.col("split") == "valid").then(pl.lit("calm")))
    assert (needs_labeler(samples, fully_labeled), needs_labeler(samples, partly_labeled)) == (False, True)
    (pairs,) = make_pairs(samples, fully_labeled, "en", "", None)
    assert pairs.select("response_emotion", "response_origin").unique().rows() == [("calm", "given")]
    (pairs,) = make_pairs(samples, fully_labeled, "en", "runs/first", None)
    assert set(pairs["question_origin"]) == set(pairs["response_origin"]) == {"model-labelled by first"}
    (pairs,) = make_pairs(samples, partly_labeled, "en", "", StubLabeler(LABELS))
    assert pairs["response_emotion"].to_list() == ["afraid", "afraid", "calm", "proud"]
    assert (pairs["response_origin"] == "given").to_list() == [False, False, True, False]


def test_pairs_query_without_a_labeler_names_the_command(tmp_path, analyzed_workspace):
    build_tiny_tables(tmp_path)
    with pytest.raises(EmpathflowError, match="train --model dv-erg"):
        type(analyzed_workspace)(tmp_path).query("from pairs")


def test_word_classes_require_over_ten_training_occurrences_of_a_function_word():
    responses = [["the"] * 11 + ["!"] * 10 + ["storm"], ["!"] * 50]
    samples = pl.LazyFrame({"split": ["train", "valid"], "response_tokens": responses})
    classes = make_word_classes(samples, pl.LazyFrame({"token": ["<unk>", "the", "!", "storm", "rain", "42"]}), "en")
    assert classes.select("word", "word_class", "count").rows() == [
        ("the", "function", 11),
        ("storm", "content", 1),
        ("rain", "content", 0),
    ]


def test_topics_separate_words_that_never_cooccur_and_use_only_the_training_split():
    pytest.importorskip("gensim")
    words_by_split = {"train": [["storm", "rain", "the"], ["cake", "food", "the"]], "test": [["moon", "rock"]]}
    rows = [
        (f"{words[0]}{index}", split, words * 5)
        for split, word_lists in words_by_split.items()
        for words in word_lists
        for index in range(40)
    ]
    utterances = pl.LazyFrame(rows, ["dialogue_id", "split", "tokens"], orient="row")
    topics = make_topics(utterances, utterances.select(token=pl.col("tokens").explode().unique()), "en")
    assert set(topics["word"]) == {"storm", "rain", "cake", "food"}
    for word, related_word in (("storm", "rain"), ("cake", "food")):
        top_topic = topics.filter(word=word).sort("probability")["topic"][-1]
        assert topics.filter(pl.col("word").is_in([word, related_word]), topic=top_topic)["probability"].sum() > 0.95

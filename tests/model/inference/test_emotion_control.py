"""A trained DV-ERG run: replies with a requested emotion, and the metrics of its paper."""

import math

import numpy as np
import polars as pl
import pytest

from empathflow import EmpathflowError, Workspace
from empathflow.model.data.question_batches import QuestionDataset
from empathflow.model.data.text_batches import GraphEncoder
from empathflow.model.evaluation.evaluator import evaluate_run
from empathflow.model.evaluation.similarity import compute_similarities
from empathflow.model.inference.classifier import EmotionLabeler
from empathflow.model.interfaces import Prompt
from empathflow.pipeline.storage.versions import open_current_snapshot
from empathflow.pipeline.text.languages import load_stop_words

HISTORIES = [["I am scared of the xyzzy storm."], ["My plugh died.", "Oh no.", "I miss quux so much."], ["Thanks!"]]


@pytest.fixture(scope="module")
def run(dv_erg_workspace):
    return Workspace(dv_erg_workspace).run("toned").with_safety(crisis_detection=False)


def test_compute_similarities_matches_closed_form_values():
    vectors = pl.LazyFrame({"word": ["a", "b", "c"], "vector": [[3.0, 4.0], [1.0, 0.0], [-5.0, 0.0]]})
    similarities = compute_similarities(
        pl.Series([["a", "c", "?"], ["a"], ["?"]]), pl.Series([["b"], ["a"], ["a"]]), vectors
    )
    # a and c have cosines of 0.6 and -1 with b. Their sum is (-2, 4), and their extremes are (-5, 4).
    assert similarities.row(0) == pytest.approx((((0.6 - 1) / 2 + 0.6) / 2, -2 / math.sqrt(20), -5 / math.sqrt(41)))
    assert similarities.rows()[1:] == [pytest.approx((1, 1, 1)), (0, 0, 0)]


def test_reply_reports_detected_and_expressed_emotions(run):
    first_emotion, second_emotion = run.record.emotions[:2]
    default_reply = run.reply(HISTORIES[0])
    requested_reply = run.reply(HISTORIES[0], emotion=f" {second_emotion.upper()}")
    assert (requested_reply.emotion, requested_reply.expressed_emotion) == (default_reply.emotion, second_emotion)
    sampled_emotions = {run.with_decoding(seed=seed).reply(HISTORIES[0]).expressed_emotion for seed in range(12)}
    assert sampled_emotions <= set(run.record.mapping[default_reply.emotion])
    requested_emotions = [first_emotion, None, second_emotion]
    single_replies = [
        run.reply(history, emotion=emotion).reply
        for history, emotion in zip(HISTORIES, requested_emotions, strict=True)
    ]
    assert [reply.reply for reply in run.replies(HISTORIES, emotion=requested_emotions)] == single_replies


def test_reply_rejects_inexpressible_emotion(run, dv_erg_workspace):
    with pytest.raises(EmpathflowError, match=f"Did you mean '{run.record.emotions[0]}'"):
        run.reply("Hello", emotion=run.record.emotions[0] + "x")
    with pytest.raises(EmpathflowError, match="Only a dv-erg"):
        Workspace(dv_erg_workspace).run("judge").reply("Hello", emotion="sad")
    with pytest.raises(EmpathflowError, match="one for each"):
        run.replies(HISTORIES, emotion=[None])


def test_question_encoder_matches_the_training_batches(run):
    prompts = [Prompt.from_turns(history) for history in HISTORIES]
    rows = np.arange(len(prompts))
    graphs = GraphEncoder(run.settings.samples, run.knowledge, run.record.emotions).build_graphs(prompts)
    expected = QuestionDataset(graphs.to_arrow(), run.record.emotions)[rows]
    batch = run.model.encoder.encode_prompts(prompts).dataset[rows]
    expected_ids = run.model.network.output.replace_oov_ids(expected.node_ids)
    assert batch.node_ids[batch.node_mask].tolist() == expected_ids[expected.node_mask].tolist()
    assert batch.node_mask.sum(1).tolist() == expected.node_mask.sum(1).tolist()
    assert batch.states[batch.node_mask].tolist() == expected.states[expected.node_mask].tolist()


def test_question_encoder_joins_the_last_turns_of_one_role(run):
    prompt = Prompt(["one", "two", "three"], ["listener", "speaker", "speaker"])
    assert run.model.encoder.encode_prompts([prompt]).nodes[0].nodes == ["<cls>", "two", "three"]


def test_reply_to_a_question_reports_attention_and_unknown_words(run):
    replies = run.replies(HISTORIES, attention=True)
    for reply in replies:
        assert sum(node.attention[0] for node in reply.attention) == pytest.approx(1, abs=1e-3)
    assert [reply.unknown_words for reply in replies[:2]] == [["xyzzy"], ["quux"]]


def test_perplexity_follows_the_decoding_settings(run, dv_erg_workspace):
    runs = (
        run.with_decoding(drawn_emotion_share=share, seed=seed, max_tokens=1) for share in (0, 1) for seed in (0, 1)
    )
    perplexities = [
        evaluate_run(configured_run, open_current_snapshot(dv_erg_workspace), "valid").figures["perplexity"]
        for configured_run in runs
    ]
    assert perplexities[0] == perplexities[1], "with drawn_emotion_share=0, the seed must have no effect"
    assert len(set(perplexities)) == 3


def test_evaluate_run_matches_single_replies(run, dv_erg_workspace):
    run = run.with_decoding(content_words=20)
    judge = EmotionLabeler(dv_erg_workspace / "runs" / "judge")
    evaluation = evaluate_run(run, open_current_snapshot(dv_erg_workspace), "valid", [judge])
    outcomes = evaluation.outcomes
    metrics = evaluation.figures
    vocabulary = run.knowledge.vocabulary["token"]
    histories = outcomes["history"].to_list()
    references = outcomes["response_tokens"].to_list()
    assert [reply.tokens for reply in run.replies(histories)] == outcomes["reply_tokens"].to_list()

    coverage = []
    vocabulary_sizes = set()
    for history, reference in zip(histories, references, strict=True):
        batch = run.model.encoder.encode_prompts([Prompt.from_turns(history)]).dataset[np.array([0])]
        selected_words = set(
            vocabulary.gather(
                run.model.network.start_decoding(batch, run.settings.decoding, [0]).vocabulary_ids[4:].tolist()
            )
        )
        coverage += [(word, word in selected_words) for word in reference]
        vocabulary_sizes.add(len(selected_words))
    content_coverage = [
        (word, is_covered) for word, is_covered in coverage if word.isalpha() and word not in load_stop_words("en")
    ]
    word_classes = Workspace(dv_erg_workspace).table("word_classes").collect()
    assert vocabulary_sizes == {metrics["vocabulary_size"]} == {20 + word_classes.filter(word_class="function").height}
    assert metrics["recall"] == pytest.approx(sum(is_covered for _, is_covered in coverage) / len(coverage))
    assert metrics["content_recall"] == pytest.approx(
        sum(is_covered for _, is_covered in content_coverage) / len(content_coverage)
    )
    counts = dict(word_classes.filter(word_class="content").select("word", "count").rows())
    cutoff_count = sorted(counts.values())[-20]
    lower_bound, upper_bound = (
        sum(counts.get(word, -1) >= min_count for word, _ in content_coverage)
        for min_count in (cutoff_count + 1, cutoff_count)
    )
    assert 0 < lower_bound <= round(metrics["listed_content_recall"] * len(content_coverage)) <= upper_bound

    assert np.ptp(outcomes["requested"].unique_counts().to_numpy()) <= 1
    replies = pl.Series([reply.tokens for reply in run.replies(histories, emotion=outcomes["requested"].to_list())])
    assert replies.to_list() == outcomes["requested_tokens"].to_list()
    assert metrics["carried_by_leam"] == (judge.predict_emotions(replies)["emotion"] == outcomes["requested"]).mean()
    assert metrics["carried_by_cnn"] is None

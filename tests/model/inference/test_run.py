import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.evaluation.comparison import compare
from empathflow.model.evaluation.evaluator import evaluate_run
from empathflow.model.inference.classifier import EmotionLabeler
from empathflow.model.inference.run import Run
from empathflow.model.networks.network import GeneratorNetwork
from empathflow.model.runs.record import WEIGHTS_FILE
from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.storage.versions import TableSnapshot
from tests.support.synthetic import create_tiny_settings

HISTORIES = [["I am scared of the storm."], ["My dog died.", "Oh no.", "I miss him so much."], ["Thanks!"]]
GRAPH_COLUMNS = ["nodes", "node_ids", "node_kinds", "positions", "states", "intensities", "^edge_.*$"]


@pytest.fixture(scope="module")
def trained_directory(sample_snapshot, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("trained") / "run"
    train_run(sample_snapshot, run_directory, create_tiny_settings(max_steps=30))
    return run_directory


@pytest.fixture
def run(trained_directory):
    return Run(trained_directory, "cpu").with_safety(crisis_detection=False)


@pytest.fixture
def copying_run(run):
    """Return a run whose generation gate is 0, so that every reply token is copied from the graph."""
    torch.nn.init.constant_(run.model.network.generation_gate.bias, -1000)
    return run.with_decoding(strategy="greedy")


def assert_built_graphs_match_table(run, snapshot, stride):
    samples = pl.read_parquet(snapshot.get_path("samples"), columns=["sample_id", "history"]).gather_every(stride)
    expected_graphs = samples.lazy().join(
        pl.scan_parquet(snapshot.get_path("graphs")), on="sample_id", maintain_order="left"
    )
    assert samples.height > 100
    assert_frame_equal(
        run.build_graphs(samples["history"].to_list()).select(GRAPH_COLUMNS),
        expected_graphs.select(GRAPH_COLUMNS).collect(),
    )


def test_build_graphs_matches_graphs_table(run, sample_snapshot):
    assert_built_graphs_match_table(run, sample_snapshot, stride=1)


def test_build_graphs_matches_real_graphs_table(real_snapshot, tmp_path):
    settings = create_tiny_settings(max_minutes=1e-6)  # allows one step and no validation
    train_run(real_snapshot, tmp_path / "run", settings)
    assert_built_graphs_match_table(Run(tmp_path / "run", "cpu"), real_snapshot, stride=25)


def test_run_replies_identically_without_workspace(sample_snapshot, tmp_path):
    workspace = tmp_path / "workspace"
    snapshot_directory = shutil.copytree(sample_snapshot.directory, workspace / "tables" / "000001")
    train_run(TableSnapshot.open(snapshot_directory), workspace / "runs" / "first", create_tiny_settings(max_steps=5))
    expected_replies = Run(workspace / "runs" / "first", "cpu").replies(HISTORIES)
    shutil.copytree(workspace / "runs" / "first", tmp_path / "copy")
    shutil.rmtree(workspace)
    assert Run(tmp_path / "copy", "cpu").replies(HISTORIES) == expected_replies
    assert str(tmp_path) not in (tmp_path / "copy" / "run.json").read_text()


def test_replies_matches_single_replies_in_order(run):
    batched_replies = run.replies(HISTORIES)
    single_replies = map(run.reply, HISTORIES)
    assert [(reply.reply, reply.emotion, reply.concepts) for reply in batched_replies] == [
        (reply.reply, reply.emotion, reply.concepts) for reply in single_replies
    ]


def test_reply_copies_oov_word(copying_run):
    first, second = copying_run.replies([["Zyzzyva"], ["quokka"]])
    assert (first.reply.split()[0], first.unknown_words) == ("Zyzzyva", ["zyzzyva"])
    assert set(second.tokens) == {"quokka"}


def test_reply_never_copies_word_containing_blocked_word(copying_run, sample_snapshot):
    word = pl.read_parquet(sample_snapshot.get_path("blocked_words"))["word"][0]
    assert set(copying_run.reply([f"{word} quokka {word}-like"]).tokens) == {"quokka"}


def test_reply_reports_attention_and_copy_fractions(copying_run):
    reply, _ = copying_run.replies(
        [["quokka quokka storm"], ["My dog died a while ago, and I miss him."]], attention=True
    )
    assert [node.node for node in reply.attention] == ["<cls>", "quokka", "quokka", "storm", *reply.concepts]
    for index, token in enumerate(reply.tokens):
        assert sum(node.attention[index] for node in reply.attention) == pytest.approx(1, abs=1e-3)
        assert sum(node.copied[index] for node in reply.attention if node.node == token) == pytest.approx(1, abs=1e-3)


def test_with_decoding_leaves_original_unchanged(run):
    assert len(run.with_decoding(strategy="beam", max_tokens=2).reply("Hello").tokens) <= 2
    assert run.settings.decoding == run.record.settings.decoding
    with pytest.raises(EmpathflowError, match="one of nucleus, greedy, beam"):
        run.with_decoding(strategy="best")


def test_reply_omits_emotion_and_concepts_for_plain_transformer(sample_snapshot, tmp_path):
    train_run(sample_snapshot, tmp_path / "run", create_tiny_settings(model="transformer", max_steps=2))
    reply = Run(tmp_path / "run", "cpu").reply("A storm, zyzzyva!", attention=True)
    assert (reply.emotion, reply.concepts, len(reply.attention)) == (None, [], 6)
    with pytest.raises(EmpathflowError, match="is no labeller"):
        EmotionLabeler(tmp_path / "run")


def test_labeler_matches_evaluation_and_cannot_reply(sample_snapshot, tmp_path):
    train_run(sample_snapshot, tmp_path / "run", create_tiny_settings(model="cnn", max_steps=20, learning_rate=0.01))
    labeller = EmotionLabeler(tmp_path / "run", "cpu")
    first_turn_samples = pl.read_parquet(sample_snapshot.get_path("samples")).filter(split="valid", turn=2)
    outcomes = first_turn_samples.join(
        evaluate_run(labeller.run, sample_snapshot, "valid").outcomes, "sample_id", maintain_order="left"
    )
    assert outcomes["predicted"].n_unique() > 1
    assert (
        labeller.predict_emotions(first_turn_samples["history_tokens"])["emotion"].to_list()
        == outcomes["predicted"].to_list()
    )
    with pytest.raises(EmpathflowError, match="only labels emotions"):
        labeller.run.reply("Hello")


@pytest.mark.parametrize("history", [[], [""], [" \n"], ["\u200b"], ["Hello", ""]])
def test_reply_rejects_empty_text(run, history):
    with pytest.raises(EmpathflowError, match="is empty"):
        run.reply(history)


def test_reply_truncates_long_history_to_last_tokens(run):
    assert run.reply(["storm " * 20_000 + "dog " * 512]) == replace(run.reply(["dog " * 512]), tokens_cut=20_000)


@pytest.mark.parametrize("text", ["qwxz vbnk", "今日は悲しい", "🙂", "<pad> <eos>", "x" * 5000], ids=range(5))
def test_reply_accepts_fully_oov_text(run, text):
    reply = run.reply([text])
    assert reply.tokens
    assert not {"<unk>", "<pad>", "<cls>", "<eos>"} & set(reply.tokens)
    assert (reply.concepts, 0 < reply.emotion_probability <= 1) == ([], True)


def test_evaluation_agrees_with_validation_and_with_replies(run, sample_snapshot):
    evaluation = SimpleNamespace(**compare([evaluate_run(run, sample_snapshot, "valid")])[0])
    samples = pl.read_parquet(sample_snapshot.get_path("samples")).filter(split="valid")
    replies = run.replies(samples["history"].to_list())
    words = [word for reply in replies for word in reply.tokens]
    assert evaluation.samples == samples.height
    assert evaluation.perplexity == pytest.approx(run.record.progress.best_validation["perplexity"])
    assert evaluation.accuracy == (samples["emotion"] == pl.Series([reply.emotion for reply in replies])).mean()
    assert evaluation.distinct_1 == pytest.approx(100 * len(set(words)) / len(words))


@pytest.mark.parametrize(
    ("file_name", "message"), [(WEIGHTS_FILE, "no weights yet"), ("concepts.parquet", "is incomplete")]
)
def test_run_reports_missing_file(trained_directory, tmp_path, file_name, message):
    shutil.copytree(trained_directory, tmp_path / "run", ignore=shutil.ignore_patterns(file_name))
    with pytest.raises(EmpathflowError, match=message):
        Run(tmp_path / "run", "cpu")


def test_replies_takes_one_seed_per_history(run):
    expected = [run.with_decoding(seed=seed).reply(history).reply for seed, history in enumerate(HISTORIES)]
    assert [reply.reply for reply in run.replies(HISTORIES, seeds=np.arange(3))] == expected
    with pytest.raises(EmpathflowError, match="3 histories but 4 seeds"):
        run.replies(HISTORIES, seeds=[1, 2, 3, 4])
    with pytest.raises(EmpathflowError, match="non-negative integer"):
        run.replies(HISTORIES, seeds=[1, 2, -1])


def test_network_without_attention_gives_zero_weights(run, monkeypatch):
    monkeypatch.setattr(type(run.model.network), "compute_attention", GeneratorNetwork.compute_attention)
    reply = run.reply(HISTORIES[0], attention=True)
    assert {tuple(node.attention) for node in reply.attention} == {(0,) * len(reply.tokens)}

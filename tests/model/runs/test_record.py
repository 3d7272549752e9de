"""The validation metrics that a run reports, and training on partly labelled data."""

import logging
import math
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from empathflow.cli.runs import app
from empathflow.model.evaluation.evaluator import evaluate_run
from empathflow.model.inference.run import Run
from empathflow.model.networks.network import TrainingContext
from empathflow.model.networks.registry import MODELS
from empathflow.model.runs.checkpoint import Checkpoint
from empathflow.model.runs.record import WEIGHTS_FILE, RunRecord, summarize_run
from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support import synthetic
from tests.support.synthetic import (
    EMOTIONS,
    RECURRENT_MODELS,
    create_batch,
    create_tiny_network,
    create_tiny_settings,
    generate_random_rows,
    write_synthetic_snapshot,
)

FORMAT_1_WORKSPACE = Path(__file__).parents[2] / "stored" / "format-1"


def test_dv_erg_validation_perplexity_equals_evaluation(dv_erg_workspace):
    run_directory = dv_erg_workspace / "runs" / "toned"
    expected = evaluate_run(Run(run_directory, "cpu"), open_current_snapshot(dv_erg_workspace), "valid").figures[
        "perplexity"
    ]
    assert summarize_run(run_directory)["valid_perplexity"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("model", RECURRENT_MODELS)
def test_reported_perplexity_ignores_true_response_emotions(tmp_path, monkeypatch, caplog, model):
    caplog.set_level(logging.INFO, "empathflow")
    write_table = pq.write_table

    def write_with_other_validation_emotions(table, path, **options):
        if path.name == "pairs.parquet":
            rows = table.to_pylist()
            rows = [row | {"response_emotion": EMOTIONS[0]} if row["split"] == "valid" else row for row in rows]
            table = table.from_pylist(rows)
        write_table(table, path, **options)

    def train_and_get_perplexities(directory):
        caplog.clear()
        record = train_run(
            write_synthetic_snapshot(directory), directory / "run", create_tiny_settings(model=model, max_steps=6)
        )
        logged = [message for message in caplog.messages if "perplexity" in message]
        return logged, [validation.get("perplexity") for validation in record.progress.validations]

    logged, recorded = train_and_get_perplexities(tmp_path / "first")
    monkeypatch.setattr(pq, "write_table", write_with_other_validation_emotions)
    assert logged
    assert train_and_get_perplexities(tmp_path / "second") == (logged, recorded)


def test_format_1_dv_erg_perplexity_is_dropped(tmp_path):
    runs_directory = shutil.copytree(FORMAT_1_WORKSPACE / "runs", tmp_path / "runs")
    summary = summarize_run(runs_directory / "toned")
    assert (summary["valid_perplexity"], summary["valid_accuracy"]) == (None, 0.9375)
    for record_or_checkpoint in (RunRecord.read(runs_directory / "toned"), Checkpoint.read(runs_directory / "toned")):
        assert not [
            name
            for validation in record_or_checkpoint.progress.validations
            for name in validation
            if "perplexity" in name
        ]
    assert summarize_run(runs_directory / "graph")["valid_perplexity"] > 1


def test_runs_names_each_build(tmp_path):
    snapshots = [write_synthetic_snapshot(tmp_path / str(seed), seed=seed) for seed in (0, 1)]
    digests = ["0123456789abcdef", "fedcba9876543210"]
    for name, snapshot, digest in zip("ab", snapshots, digests, strict=True):
        record = train_run(snapshot, tmp_path / "runs" / name, create_tiny_settings(max_steps=1))
        record.graphs_digest = digest
        record.write(tmp_path / "runs" / name)
    header, _, *rows = CliRunner().invoke(app, ["runs", "-w", str(tmp_path)]).stdout.splitlines()
    assert [line.split()[-1] for line in (header, *rows)] == ["build", "01234567", "fedcba98"]


@pytest.mark.parametrize("unlabelled_splits", [[], ["valid"]], ids=["partly-labelled", "unlabelled-validation"])
@pytest.mark.parametrize("model", [model for model in MODELS if not MODELS[model].get_network_class().takes_emotion])
def test_train_run_accepts_unlabelled_samples(tmp_path, monkeypatch, model, unlabelled_splits):
    """DV-ERG is excluded because the contract of `pairs` allows no null emotion."""

    def create_partly_labelled_rows(row_count, split="train", seed=0):
        rows = enumerate(generate_random_rows(row_count, split, seed))
        return [row | {"emotion": None} if index % 2 or split in unlabelled_splits else row for index, row in rows]

    monkeypatch.setattr(synthetic, "generate_random_rows", create_partly_labelled_rows)
    record = train_run(
        write_synthetic_snapshot(tmp_path),
        tmp_path / "run",
        create_tiny_settings(model=model, max_steps=4, plain_epochs=0),
    )
    assert math.isfinite(record.progress.recent_loss)
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "run" / WEIGHTS_FILE).values())
    accuracy = summarize_run(tmp_path / "run")["valid_accuracy"]
    if MODELS[model].get_network_class().has_classifier and not unlabelled_splits:
        assert accuracy in [correct_count / 5 for correct_count in range(6)]  # 5 of the 9 samples have a label
    else:
        assert accuracy is None


def test_moel_mixes_unlabelled_sample_by_its_prediction():
    network = create_tiny_network(model="moel")
    batch = create_batch(generate_random_rows(2))._replace(emotions=torch.tensor([-100, 2]))
    listener_weights = network.encode_history(batch, TrainingContext(0, torch.tensor(0))).emotion_terms
    torch.testing.assert_close(listener_weights[0, :3], network.classify(batch)[0].softmax(0))
    assert listener_weights[1].tolist() == [0, 0, 1, 1]

"""Damaged files of new runs and of stored format-1 runs."""

import json
import shutil
from functools import reduce
from operator import getitem
from pathlib import Path
from signal import SIGINT, raise_signal

import pytest
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from empathflow import EmpathflowError
from empathflow.cli.runs import app
from empathflow.data_contracts.settings.validation import apply_overrides
from empathflow.model.inference.run import Run
from empathflow.model.networks.registry import MODELS
from empathflow.model.runs.checkpoint import Checkpoint, read_best_weights
from empathflow.model.runs.record import (
    CHECKPOINT_FILE,
    RUN_RECORD_FILE,
    TRAINING_DATA_FILES,
    WEIGHTS_FILE,
    RunRecord,
    summarize_run,
)
from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support.synthetic import assert_same_weights, create_tiny_settings

KNOWLEDGE_FILES = ["vocabulary.parquet", "concepts.parquet", "lexicon.parquet", "blocked_words.parquet"]
DELETED = object()


@pytest.fixture(scope="module")
def finished_run(synthetic_snapshot, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("finished") / "run"
    train_run(synthetic_snapshot, run_directory, create_tiny_settings(max_steps=2))
    return run_directory


@pytest.fixture
def run_directory(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "runs" / "run")


@pytest.fixture
def format_1_workspace(tmp_path):
    return shutil.copytree(Path(__file__).parents[2] / "stored" / "format-1", tmp_path / "workspace")


def create_interrupted_run(snapshot, run_directory):
    with pytest.raises(KeyboardInterrupt):
        train_run(snapshot, run_directory, create_tiny_settings(max_steps=12), report=lambda *_: raise_signal(SIGINT))


def flip_bit(path, offset):
    """Replace the file instead of writing in place, since it may be a hard link to a published table."""
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.unlink()
    path.write_bytes(content)


def zero_tail(path, byte_count):
    path.write_bytes(path.read_bytes()[:-byte_count] + bytes(byte_count))


def edit_record(run_directory, dotted_key, value):
    stored = json.loads((run_directory / RUN_RECORD_FILE).read_bytes())
    *parent_keys, key = dotted_key.split(".")
    parent = reduce(getitem, parent_keys, stored)
    if value is DELETED:
        del parent[key]
    else:
        parent[key] = value
    (run_directory / RUN_RECORD_FILE).write_text(json.dumps(stored))


def resume_format_1_run(workspace):
    run_directory = workspace / "runs" / "graph"
    record = RunRecord.read(run_directory)
    settings = apply_overrides(record.settings, {"train.max_steps": record.progress.step + 1})
    train_run(open_current_snapshot(workspace), run_directory, settings, resume=True)


def test_run_rejects_weights_with_zeroed_tail(run_directory):
    zero_tail(run_directory / WEIGHTS_FILE, 4096)
    with pytest.raises(EmpathflowError, match=r"model\.safetensors is missing or damaged"):
        Run(run_directory, "cpu")


@pytest.mark.parametrize("file_name", [WEIGHTS_FILE, *KNOWLEDGE_FILES])
def test_run_rejects_flipped_bit(run_directory, file_name):
    flip_bit(run_directory / file_name, -20)
    with pytest.raises(EmpathflowError, match=rf"{file_name} is missing or damaged \(its SHA-256"):
        Run(run_directory, "cpu")


@pytest.mark.parametrize("header_text", [b"sha256", b"progress", b"recent_loss", b"classifier.bias"])
def test_checkpoint_rejects_flipped_bit_in_header(run_directory, header_text):
    path = run_directory / CHECKPOINT_FILE
    flip_bit(path, path.read_bytes().index(header_text))
    with pytest.raises(EmpathflowError, match=r"checkpoint\.safetensors is missing or damaged"):
        Checkpoint.read(run_directory)


@pytest.mark.parametrize("file_name", [CHECKPOINT_FILE, WEIGHTS_FILE, "lexicon.parquet", *TRAINING_DATA_FILES])
def test_resume_rejects_flipped_bit(synthetic_snapshot, tmp_path, file_name):
    create_interrupted_run(synthetic_snapshot, tmp_path / "run")
    flip_bit(tmp_path / "run" / file_name, -20)
    with pytest.raises(EmpathflowError, match=rf"/{file_name} is missing or damaged \(its SHA-256"):
        train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(max_steps=12), resume=True)


def test_resume_relinks_deleted_graphs(synthetic_snapshot, tmp_path):
    train_run(synthetic_snapshot, tmp_path / "expected", create_tiny_settings(max_steps=12))
    create_interrupted_run(synthetic_snapshot, tmp_path / "run")
    (tmp_path / "run" / "graphs.parquet").unlink()
    train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(max_steps=12), resume=True)
    assert_same_weights(tmp_path / "run", tmp_path / "expected")


@pytest.mark.parametrize(
    ("dotted_key", "value"),
    [
        ("unknown_intensity", 0.9),
        ("settings.knowledge.per_dialogue", 1),
        ("settings.network.width", DELETED),
        ("progress.validations", [{}]),
        ("progress.seconds", "3"),
        ("format", 0),
    ],
)
def test_run_record_damage_is_reported_by_run_and_runs(run_directory, caplog, dotted_key, value):
    edit_record(run_directory, dotted_key, value)
    with pytest.raises(EmpathflowError, match=r"run\.json is missing or damaged"):
        Run(run_directory, "cpu")
    result = CliRunner().invoke(app, ["runs", "-w", str(run_directory.parents[1]), "--format", "json"])
    (summary,) = json.loads(result.stdout)
    assert summary["status"] == "unreadable"
    assert "run.json is missing or damaged" in summary["error"]
    assert summary["error"] in caplog.text


@pytest.mark.parametrize(("dotted_key", "value"), [("checksum", DELETED), ("format", 1)])
def test_run_record_checksum_cannot_be_skipped(run_directory, dotted_key, value):
    edit_record(run_directory, dotted_key, value)
    with pytest.raises(EmpathflowError, match="its checksum does not match"):
        RunRecord.read(run_directory)


def test_run_record_survives_reformatting(run_directory):
    expected = RunRecord.read(run_directory)
    path = run_directory / RUN_RECORD_FILE
    path.write_text(json.dumps(json.loads(path.read_bytes()), sort_keys=True, indent="\t"), newline="\r\n")
    assert RunRecord.read(run_directory) == expected


@pytest.mark.parametrize(
    ("dotted_key", "value", "message"),
    [
        ("mapping", DELETED, "the key 'mapping' is missing"),
        ("progress.step", DELETED, "the key 'step' is missing"),
        ("settings.knowledge.per_dialogue", DELETED, "settings.knowledge lacks a key"),
        ("settings.decoding", DELETED, "settings.decoding lacks a key"),
        ("settings.network.width", "16", "settings.network.width has the wrong type"),
        ("settings.network.width", -1, "network.width is -1"),
        ("settings", [], "settings has the wrong type"),
        ("emotions", [1], "emotions has the wrong type"),
        ("progress.seconds", None, "progress.seconds has the wrong type"),
        ("progress.validations", [{}], "lacks its stage, step or loss"),
        ("progress.stopped_by", "max_stops", "progress.stopped_by is 'max_stops'"),
    ],
)
def test_format_1_record_damage_is_reported(format_1_workspace, dotted_key, value, message):
    edit_record(format_1_workspace / "runs" / "graph", dotted_key, value)
    summary = summarize_run(format_1_workspace / "runs" / "graph")
    assert summary["status"] == "unreadable"
    assert message in summary["error"]


@pytest.mark.parametrize(
    ("dotted_key", "message"),
    [("settings.network.width", "do not match the network"), ("vocabulary_size", "vocabulary_size=32")],
)
def test_format_1_record_must_match_other_files(format_1_workspace, dotted_key, message):
    edit_record(format_1_workspace / "runs" / "graph", dotted_key, 32)
    with pytest.raises(EmpathflowError, match=message):
        Run(format_1_workspace / "runs" / "graph", "cpu")
    with pytest.raises(EmpathflowError, match=message):
        resume_format_1_run(format_1_workspace)


@pytest.mark.parametrize("run_name", ["graph", "toned"])
def test_format_1_zeroed_tail_is_detected_without_checkpoint(format_1_workspace, run_name):
    run_directory = format_1_workspace / "runs" / run_name
    (run_directory / CHECKPOINT_FILE).unlink()
    assert Run(run_directory, "cpu").reply("Hello").reply
    zero_tail(run_directory / WEIGHTS_FILE, 4096)
    with pytest.raises(EmpathflowError, match="ends in zeros"):
        Run(run_directory, "cpu")


def test_format_1_flipped_bit_is_detected_against_checkpoint(format_1_workspace):
    flip_bit(format_1_workspace / "runs" / "toned" / WEIGHTS_FILE, -50_000)
    with pytest.raises(EmpathflowError, match="both hold step 300"):
        Run(format_1_workspace / "runs" / "toned", "cpu")


@pytest.mark.parametrize("model", MODELS)
def test_format_1_heuristics_accept_intact_tensors_of_every_model(synthetic_snapshot, tmp_path, model):
    train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(model=model, max_steps=1))
    for file_name in (CHECKPOINT_FILE, WEIGHTS_FILE):
        expected = load_file(tmp_path / "run" / file_name)
        (tmp_path / file_name).mkdir()
        save_file(expected, tmp_path / file_name / WEIGHTS_FILE)
        torch.testing.assert_close(read_best_weights(tmp_path / file_name), expected, rtol=0, atol=0)


def test_resume_adds_digests_to_format_1_run(format_1_workspace):
    resume_format_1_run(format_1_workspace)
    flip_bit(format_1_workspace / "runs" / "graph" / "lexicon.parquet", -20)
    with pytest.raises(EmpathflowError, match="its SHA-256 does not match"):
        Run(format_1_workspace / "runs" / "graph", "cpu")

"""Validation that `evaluate` does before scoring: the --details files and the judges."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from empathflow import EmpathflowError, Workspace
from empathflow.cli import app
from empathflow.model.networks.registry import MODELS
from empathflow.model.runs.record import RunRecord
from empathflow.model.training.lifecycle import train_run
from tests.support.synthetic import create_tiny_settings


@pytest.fixture(scope="module")
def workspace(sample_snapshot, tmp_path_factory):
    """Return a workspace in which each run is named after its model."""
    directory = tmp_path_factory.mktemp("evaluate")
    shutil.copytree(sample_snapshot.directory, directory / "tables" / "000001")
    for model in ("mk-edg", "cnn", "leam"):
        train_run(sample_snapshot, directory / "runs" / model, create_tiny_settings(model=model, max_steps=2))
    return Workspace(directory)


@pytest.fixture
def evaluate(workspace, monkeypatch):
    monkeypatch.setattr("empathflow.model.evaluation.evaluator.THROUGHPUT_QUERY_COUNT", 1)

    def invoke_command(*arguments):
        command = ["evaluate", *arguments, "-w", workspace.path, "--format", "json"]
        return json.loads(
            CliRunner().invoke(app, [str(argument) for argument in command], catch_exceptions=False).stdout
        )

    return invoke_command


def patch_scoring_to_fail(monkeypatch):
    monkeypatch.setattr("empathflow.flows.jobs.evaluation.evaluate_run", lambda *_: pytest.fail("Scoring started."))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("file_name", ["emotions.csv", "confusion.csv", "replies.csv"])
@pytest.mark.parametrize("has_earlier_output", [False, True])
def test_details_rejects_a_foreign_or_edited_file_before_scoring(
    evaluate, tmp_path, monkeypatch, file_name, has_earlier_output
):
    if has_earlier_output:
        evaluate("mk-edg", "--details", tmp_path)
    with (tmp_path / file_name).open("a") as file:
        file.write("my,notes\n")
    expected = read_files(tmp_path)
    patch_scoring_to_fail(monkeypatch)
    with pytest.raises(EmpathflowError, match=f"Cannot replace .*{file_name}"):
        evaluate("cnn", "--details", tmp_path)
    assert read_files(tmp_path) == expected


def test_details_keeps_a_file_that_is_created_during_scoring(evaluate, tmp_path, monkeypatch):
    original_evaluate = Workspace.evaluate

    def create_file_and_evaluate(*arguments, **options):
        (tmp_path / "replies.csv").write_text("notes")
        return original_evaluate(*arguments, **options)

    monkeypatch.setattr(Workspace, "evaluate", create_file_and_evaluate)
    with pytest.raises(EmpathflowError, match="Cannot replace"):
        evaluate("cnn", "--details", tmp_path)
    assert read_files(tmp_path) == {"replies.csv": b"notes"}


def test_details_replaces_and_deletes_its_own_files(evaluate, tmp_path):
    (tmp_path / "notes.csv").write_text("notes")
    for _ in range(2):
        evaluate("mk-edg", "--details", tmp_path)
        assert b"reply of mk-edg" in (tmp_path / "replies.csv").read_bytes()
    evaluate("cnn", "--details", tmp_path)
    assert {path.name for path in tmp_path.glob("*.csv")} == {"confusion.csv", "emotions.csv", "notes.csv"}
    assert b"cnn" in (tmp_path / "emotions.csv").read_bytes()


def test_judges_add_metrics_only_for_generator_runs(evaluate):
    classifier, generator = evaluate("cnn", "mk-edg", "--judge", "leam", "--judge", "cnn")
    assert (classifier["judges"], generator["judges"]) == (None, "leam, cnn")
    assert None not in (generator["carried_by_leam"], generator["carried_by_cnn"])


@pytest.mark.parametrize(
    ("run", "judges", "message"),
    [
        ("cnn", ["leam"], "generates no replies"),
        ("mk-edg", ["mk-edg"], "cannot be a judge"),
        ("mk-edg", ["cnn", "cnn"], "at most one judge"),
    ],
)
def test_judges_without_a_metric_are_rejected_before_scoring(evaluate, workspace, monkeypatch, run, judges, message):
    patch_scoring_to_fail(monkeypatch)
    with pytest.raises(EmpathflowError, match=message):
        workspace.evaluate(run, judges=judges)
    with pytest.raises(EmpathflowError, match=message):
        evaluate(run, *(f"--judge={judge}" for judge in judges))


def test_judge_of_a_custom_classifier_is_rejected(workspace, sample_snapshot, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, "bag", MODELS["cnn"])
    train_run(sample_snapshot, tmp_path / "bag", create_tiny_settings(model="bag", max_steps=1))
    patch_scoring_to_fail(monkeypatch)
    with pytest.raises(EmpathflowError, match=r"\(model bag\) cannot be a judge"):
        workspace.evaluate("mk-edg", judges=[tmp_path / "bag"])


def test_judge_without_a_requested_emotion_is_rejected_before_any_run_is_scored(
    evaluate, dv_erg_workspace, tmp_path, monkeypatch
):
    judge_directory = shutil.copytree(dv_erg_workspace / "runs" / "judge", tmp_path / "judge")
    record = RunRecord.read(judge_directory)
    record.emotions = [f"very {name}" for name in record.emotions]
    record.write(judge_directory)
    patch_scoring_to_fail(monkeypatch)
    with pytest.raises(EmpathflowError, match="does not know the emotion"):
        evaluate("mk-edg", dv_erg_workspace / "runs" / "toned", "--judge", judge_directory)

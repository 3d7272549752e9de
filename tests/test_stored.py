"""Workspaces stored by earlier releases, built from the model-written sample. Their ratings are model-written."""

import json
import shutil
from pathlib import Path

import pytest

from empathflow import EmpathflowError, Workspace
from empathflow.data_contracts.settings.validation import apply_overrides
from empathflow.model.runs.record import RunRecord
from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.storage.config_file import load_config
from empathflow.pipeline.storage.versions import open_current_snapshot


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda path: path.name)
def stored_workspace(request, tmp_path):
    workspace = Workspace(shutil.copytree(request.param, tmp_path / "workspace"))
    return workspace, json.loads((workspace.path / "expected.json").read_bytes())


def test_stored_workspace_opens_settings_tables_and_records(stored_workspace):
    workspace, expected = stored_workspace
    assert load_config(workspace.path).knowledge.per_word == 4
    assert {table["table"]: table["rows"] for table in workspace.tables()} == expected["rows"]
    for sql, rows in expected["queries"].items():
        assert [list(row) for row in workspace.query(sql).rows()] == rows
    assert workspace.study("scores").summary()["mean"].to_list() == [4, 3, 5]
    assert {result.status for result in workspace.check()} == {"pass"}


def test_stored_runs_generate_the_same_replies(stored_workspace):
    workspace, expected = stored_workspace
    for name, strategy, history, text, emotion, concepts in expected["replies"]:
        reply = workspace.run(name).with_decoding(strategy=strategy).reply(history)
        assert (reply.reply, reply.emotion, reply.concepts) == (text, emotion, concepts)


def test_stored_checkpoint_resumes_training(stored_workspace):
    path = stored_workspace[0].path
    record = RunRecord.read(path / "runs" / "graph")
    settings = apply_overrides(record.settings, {"train.max_steps": record.progress.step + 2})
    resumed_record = train_run(open_current_snapshot(path), path / "runs" / "graph", settings, resume=True)
    assert resumed_record.progress.step == record.progress.step + 2
    assert resumed_record.progress.recent_loss == pytest.approx(record.progress.recent_loss, rel=0.1)


@pytest.mark.parametrize(
    ("file_name", "open_file"),
    [("manifest.json", Workspace.tables), ("run.json", lambda workspace: workspace.run("graph"))],
)
def test_newer_format_is_rejected(stored_workspace, file_name, open_file):
    for path in stored_workspace[0].path.rglob(file_name):
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format": 1000}))
    with pytest.raises(
        EmpathflowError, match=rf"{file_name} was written by a newer empathflow \(format 1000\). Upgrade"
    ):
        open_file(stored_workspace[0])

"""Creating a run's directory: its licence statement, and file systems that restrict renaming."""

import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import psutil

from empathflow.data_contracts.settings.validation import apply_overrides
from empathflow.model.runs.record import RunRecord, summarize_run
from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support.synthetic import create_tiny_settings


def train_and_read_licences(snapshot, run_directory, sources):
    snapshot = replace(snapshot, manifest=snapshot.manifest | {"settings": {"sources": sources}})
    train_run(snapshot, run_directory, create_tiny_settings(max_steps=1))
    return (run_directory / "LICENCES.md").read_text()


def test_licences_name_official_sources(synthetic_snapshot, tmp_path):
    text = train_and_read_licences(synthetic_snapshot, tmp_path / "run", {})
    for expected in ("CC BY-NC 4.0", "CC BY-SA 4.0", "GloVe", "NRC VAD, which forbids redistribution. Do not share"):
        assert expected in text


def test_licences_omit_paths_and_urls(synthetic_snapshot, tmp_path):
    sources = {"dialogues": "/home/maria/chats.csv", "vad": "https://intranet.example/vad.txt"}
    text = train_and_read_licences(synthetic_snapshot, tmp_path / "run", sources)
    assert text.count("Licence unknown") == 2
    assert "If the lexicon is NRC VAD" in text
    assert "/" not in text
    assert not [source for source in sources.values() if source in (tmp_path / "run" / "run.json").read_text()]


def test_licences_omit_unused_sources(synthetic_snapshot, tmp_path):
    text = train_and_read_licences(
        synthetic_snapshot, tmp_path / "run", {"vad": "none", "conceptnet": "none", "vectors": "train"}
    )
    assert [name for name in ("EmpatheticDialogues", "NRC", "ConceptNet", "GloVe") if name in text] == [
        "EmpatheticDialogues"
    ]


def test_resume_adds_licences_to_format_1_run(tmp_path):
    workspace = shutil.copytree(Path(__file__).parents[2] / "stored" / "format-1", tmp_path / "workspace")
    run_directory = workspace / "runs" / "graph"
    record = RunRecord.read(run_directory)
    settings = apply_overrides(record.settings, {"train.max_steps": record.progress.step + 1})
    train_run(open_current_snapshot(workspace), run_directory, settings, resume=True)
    assert "NRC VAD" in (run_directory / "LICENCES.md").read_text()


def test_create_run_renames_no_directory_with_open_file(synthetic_snapshot, tmp_path, monkeypatch):
    """Emulate a Windows drive under WSL."""
    rename = Path.rename
    renamed_paths = []
    statuses = []

    def rename_unless_in_use(source, target):
        if any(Path(file.path).is_relative_to(source) for file in psutil.Process().open_files()):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        renamed_paths.append(target)
        return rename(source, target)

    def record_status(*_):
        statuses.append(summarize_run(tmp_path / "run")["status"])

    monkeypatch.setattr(Path, "rename", rename_unless_in_use)
    train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(max_steps=10), report=record_status)
    assert renamed_paths == list(tmp_path.iterdir()) == [tmp_path / "run"]
    assert statuses == ["training"]

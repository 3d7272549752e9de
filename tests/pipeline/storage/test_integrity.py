"""Corrupted tables, manifests and check histories."""

import json
import re
import sys

import polars as pl
import pytest

from empathflow import EmpathflowError, Workspace
from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.build.plan import is_up_to_date, plan_build
from empathflow.pipeline.storage.check_history import read_check_history
from empathflow.pipeline.storage.versions import list_version_directories, open_current_snapshot
from tests.support.builds import SAMPLE_SOURCES, build_tables, load_sample_config
from tests.support.commands import run_cli, write_config
from tests.support.synthetic import create_tiny_settings

READERS = {
    "query": ("utterances", lambda workspace: workspace.query("select text from utterances")),
    "table": ("utterances", lambda workspace: workspace.table("utterances").collect()),
    "export": ("utterances", lambda workspace: workspace.export(workspace.path.parent / "export", "chat")),
    "derivation": ("samples", lambda workspace: workspace.table("lengths")),
    "dataloader": ("graphs", lambda workspace: workspace.dataloader("train")),
    "explain": ("edges", lambda workspace: workspace.explain("I am scared of the storm.")),
    "train": (
        "vectors",
        lambda workspace: train_run(
            open_current_snapshot(workspace.path), workspace.path / "run", create_tiny_settings(max_steps=1)
        ),
    ),
}
STRUCTURAL_EDITS = {
    "no tables": lambda manifest: manifest.pop("tables"),
    "no gates": lambda manifest: manifest.pop("gates"),
    "no table": lambda manifest: manifest["tables"].pop("graphs"),
    "no row count": lambda manifest: manifest["tables"]["samples"].pop("rows"),
    "no setting": lambda manifest: manifest["settings"]["knowledge"].pop("per_word"),
    "no source digests": lambda manifest: manifest["digests"].pop("vad"),
    "tables as a list": lambda manifest: manifest.update(tables=[]),
    "format as a string": lambda manifest: manifest.update(format="1"),
    "other format digit": lambda manifest: manifest.update(format=7),
    "count as a string": lambda manifest: manifest["tables"]["samples"]["counts"].update(dropped="1"),
    "unknown setting": lambda manifest: manifest["settings"]["corpus"].update(lanquage="en"),
    "other setting value": lambda manifest: manifest["settings"]["knowledge"].update(per_word=9),
    "other input": lambda manifest: manifest["tables"]["graphs"]["made_from"].update(inputs={}),
}


def flip_bit(path, index=None):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if index is None else index] ^= 1
    path.write_bytes(content)


def get_stored_path(workspace, relative_path):
    return list_version_directories(workspace.path)[-1] / relative_path


@pytest.mark.parametrize("reader", READERS)
def test_reader_rejects_a_flipped_bit(workspace, reader):
    table, read_table = READERS[reader]
    open_current_snapshot(workspace.path).get_path(table)  # an earlier verification must not hide the change
    flip_bit(get_stored_path(workspace, f"{table}.parquet"))
    with pytest.raises(EmpathflowError, match=rf"{table}(\.parquet)? is missing or was changed"):
        read_table(workspace)


def test_reader_verifies_only_the_tables_that_it_reads(workspace):
    flip_bit(get_stored_path(workspace, "vectors.parquet"))
    row_counts = {table["table"]: table["rows"] for table in workspace.tables()}
    assert workspace.table("samples").collect().height == row_counts["samples"] == 324


def test_version_verifies_without_xxhash(tmp_path, monkeypatch):
    version = build_tables(tmp_path)
    monkeypatch.setitem(sys.modules, "xxhash", None)
    path = version.get_path("graphs")
    flip_bit(path)
    with pytest.raises(EmpathflowError, match=r"graphs\.parquet is missing or was changed"):
        version.get_path("graphs")


@pytest.mark.parametrize("workspace", ["format-1"], indirect=True)
def test_version_warns_of_format_1_without_xxhash(workspace, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "xxhash", None)
    assert pl.read_parquet(open_current_snapshot(workspace.path).get_path("graphs")).height == 324
    assert "pip install xxhash" in caplog.text


@pytest.mark.parametrize("is_deleted", [False, True])
def test_build_replaces_damaged_rejected_rows(workspace, is_deleted):
    expected_rejects = workspace.table("rejects").collect()
    path = get_stored_path(workspace, "rejected/lexicon.parquet")
    if is_deleted:
        path.unlink()
    else:
        extra_row = {"source": "vad", "file": "vad.txt", "line": 1, "reason": "corrupted", "raw": ""}
        pl.DataFrame([extra_row], expected_rejects.schema).write_parquet(path)
    assert [result.name for result in workspace.check() if result.status == "error"] == ["lexicon.file_is_as_published"]
    with pytest.raises(EmpathflowError, match="lexicon is missing or was changed"):
        workspace.table("lengths")
    assert (
        plan_build(workspace.path, load_sample_config(workspace.path)).stale_reasons["lexicon"]
        == "its file was missing or altered"
    )
    rebuilt_version = build_tables(workspace.path)
    assert pl.read_parquet(rebuilt_version.directory / "rejected" / "lexicon.parquet").equals(expected_rejects)


def test_history_never_returns_corrupted_rows(workspace):
    workspace.check()
    path = workspace.path / "tables" / "check_results.parquet"
    expected_history = read_check_history(workspace.path)
    for index in range(0, path.stat().st_size, 3):
        flip_bit(path, index)
        try:
            is_intact_or_rejected = read_check_history(workspace.path).equals(expected_history)
        except EmpathflowError as error:
            is_intact_or_rejected = "check_results.parquet is damaged" in str(error)
        assert is_intact_or_rejected, index
        flip_bit(path, index)


def test_check_does_not_overwrite_a_damaged_history(workspace, caplog):
    workspace.check()
    flip_bit(path := workspace.path / "tables" / "check_results.parquet")
    damaged_content = path.read_bytes()
    assert {result.status for result in workspace.check()} == {"pass"}
    assert path.read_bytes() == damaged_content
    assert "check_results.parquet is damaged" in caplog.text


@pytest.mark.parametrize("edit", STRUCTURAL_EDITS)
def test_manifest_damage_gives_a_message_and_force_ignores_it(workspace, edit):
    path = get_stored_path(workspace, "manifest.json")
    STRUCTURAL_EDITS[edit](manifest := json.loads(path.read_bytes()))
    path.write_text(json.dumps(manifest))
    config = load_sample_config(workspace.path)
    for read_manifest in (workspace.tables, workspace.check, lambda: is_up_to_date(workspace.path, config)):
        with pytest.raises(EmpathflowError, match=r"manifest\.json is missing or damaged.*build --force"):
            read_manifest()
    assert plan_build(workspace.path, config, force=True).previous_snapshot is None


@pytest.mark.parametrize("workspace", ["current-format"], indirect=True)
def test_manifest_detects_any_changed_digit_or_letter(workspace):
    path = get_stored_path(workspace, "manifest.json")
    text = path.read_text()
    for match in re.finditer(r"\w+", text):
        index = match.start()
        path.write_text(text[:index] + ("2" if text[index] == "1" else "1") + text[index + 1 :])
        with pytest.raises(EmpathflowError, match="missing or damaged"):
            open_current_snapshot(workspace.path)


@pytest.mark.parametrize("stored_format", [3, 1000])
def test_force_refuses_a_newer_format(workspace, stored_format):
    get_stored_path(workspace, "manifest.json").write_text(json.dumps({"format": stored_format, "checksum": "0123"}))
    with pytest.raises(EmpathflowError, match="newer empathflow"):
        plan_build(workspace.path, load_sample_config(workspace.path), force=True)


def test_build_force_repairs_a_damaged_manifest(tmp_path, ui):
    write_config(tmp_path, SAMPLE_SOURCES)
    path = build_tables(tmp_path).directory / "manifest.json"
    path.write_text(path.read_text().replace('"tables"', '"tablez"'))
    assert "build --force" in run_cli("build", "-w", tmp_path, env=ui.env, fails=True).stderr
    run_cli("build", "-w", tmp_path, "--force", env=ui.env)
    assert open_current_snapshot(tmp_path).number == 2
    assert {result.status for result in Workspace(tmp_path).check()} == {"pass"}

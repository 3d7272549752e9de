"""The retention policy for published versions."""

from pathlib import Path

import polars as pl
import pytest

from empathflow import Workspace
from empathflow.data_contracts.check_result import CheckResult
from empathflow.pipeline.build.derivation import derive_tables, open_derivation
from empathflow.pipeline.quality.history import record_results
from empathflow.pipeline.storage.check_history import read_check_history
from empathflow.pipeline.storage.manifest import compute_fingerprint, write_manifest
from empathflow.pipeline.storage.publication import try_remove_obsolete_files
from empathflow.pipeline.storage.versions import list_version_directories, open_current_snapshot
from tests.support.builds import SAMPLE_SOURCES, build_tables
from tests.support.commands import run_cli, write_config
from tests.support.tiny_corpus import LABELS, StubLabeler, build_tiny_tables

UNMASKED = {"corpus.mask": False}
QUOTING_RESULT = CheckResult("quote", "warning", 1, examples=("text='Zelda'",))


def list_version_numbers(workspace_path):
    return [int(directory.name) for directory in list_version_directories(workspace_path)]


def list_table_paths(workspace):
    return {Path(table["path"]) for table in workspace.tables()}


def find_files_with_text(workspace_path, text):
    paths = (workspace_path / "tables").rglob("*.parquet")
    return {path.name for path in paths if text.lower() in str(pl.read_parquet(path).rows()).lower()}


@pytest.fixture
def corpus_path(tmp_path):
    """A corpus in which Zelda is a participant, and Quentin is named only in the column `colleague`."""
    rows = [
        {"dialogue_id": f"d{index}", "speaker": speaker, "colleague": "Quentin", "text": f"{text} {index}"}
        for index in range(20)
        for speaker, text in (("Zelda", "I am Zelda and I met Quentin"), ("agent", "How was the storm"))
    ]
    pl.DataFrame(rows).write_csv(path := tmp_path / "corpus.csv")
    return path


def test_reads_keep_every_listed_path(workspace):
    listed_paths = list_table_paths(workspace)
    for table in ("lengths", "coverage", "funnel", "corpus_statistics"):
        workspace.query(f"from {table}")
        listed_paths |= list_table_paths(workspace)
    build_tables(workspace.path, {"knowledge.per_dialogue": 1})
    workspace.table("funnel")
    assert [path for path in listed_paths if not path.exists()] == []
    build_tables(workspace.path, {"knowledge.per_dialogue": 2})
    assert [path for path in listed_paths if path.exists()] == []
    assert len(list_version_directories(workspace.path)) == 3


def test_forced_derivation_of_an_identical_table_publishes_nothing(workspace):
    workspace.table("lengths")
    expected_numbers = list_version_numbers(workspace.path)
    with open_derivation(workspace.path, {}) as derivation:
        assert list(derivation.iter_stale_table_groups(["lengths"], force=True)) == [["lengths"]]
        derivation.build_table("lengths")
        derivation.publish()
    assert list_version_numbers(workspace.path) == expected_numbers


def test_replaced_derived_tables_use_bounded_disk_space(tmp_path):
    build_tiny_tables(tmp_path)
    for index in range(13):
        derive_tables(tmp_path, ["labels"], labeller=StubLabeler(LABELS if index % 2 else {}, identity=str(index)))
    assert list_version_numbers(tmp_path) == [1, *range(5, 15)]


@pytest.mark.parametrize(
    ("old_settings", "new_settings", "name"),
    [
        (UNMASKED, {}, "Zelda"),
        ({}, {"corpus.name_columns": ["colleague"]}, "Quentin"),
        ({"corpus.unmasked_words": ["zelda"]}, {}, "Zelda"),
        ({"corpus.speaker_roles": ["zelda"]}, {}, "Zelda"),
    ],
)
def test_stricter_masking_removes_the_unmasked_text(tmp_path, corpus_path, old_settings, new_settings, name):
    build_tables(tmp_path, old_settings, dialogues=corpus_path)
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks" / "quote.sql").write_text("select text from utterances")
    Workspace(tmp_path).check()
    Workspace(tmp_path).table("words")
    assert find_files_with_text(tmp_path, name) >= {"utterances.parquet", "words.parquet", "check_results.parquet"}
    expected_history = read_check_history(tmp_path).drop("examples")
    build_tables(tmp_path, new_settings, dialogues=corpus_path)
    assert find_files_with_text(tmp_path, name) == set()
    assert read_check_history(tmp_path).drop("examples").equals(expected_history)


@pytest.mark.parametrize("old_step_version", [1000, "0123456789abcdef"])
@pytest.mark.parametrize(("added_line", "expected_numbers"), [("", [1, 2]), ("new,customer,Hello\n", [2])])
def test_changed_masking_step_removes_older_versions_that_differ(
    tmp_path, old_step_version, added_line, expected_numbers
):
    content = "dialogue,role,text\n" + "".join(f"{n},customer,Hi {n}\n{n},agent,Bye {n}\n" for n in range(30))
    (path := tmp_path / "chats.csv").write_text(content)
    version = build_tables(tmp_path, dialogues=path)
    record = version.tables["utterances"]
    record["made_from"]["version"] = old_step_version
    record["fingerprint"] = compute_fingerprint(record["made_from"])
    write_manifest(version.directory, version.manifest)
    version.release()
    path.write_text(content + added_line)
    build_tables(tmp_path, dialogues=path)
    assert list_version_numbers(tmp_path) == expected_numbers


@pytest.mark.parametrize("settings", [UNMASKED, {"corpus.unmasked_words": ["zelda"]}, {"corpus.test_share": 0.2}])
def test_other_changes_keep_the_previous_build_and_the_examples(tmp_path, corpus_path, settings):
    build_tables(tmp_path, dialogues=corpus_path)
    record_results(tmp_path, [QUOTING_RESULT], "check", 1)
    build_tables(tmp_path, settings, dialogues=corpus_path)
    assert list_version_numbers(tmp_path) == [1, 2]
    assert read_check_history(tmp_path)["examples"].to_list() == [["text='Zelda'"]]


def test_unmasked_version_is_removed_when_its_last_reader_finishes(tmp_path, corpus_path):
    first_reader = build_tables(tmp_path, UNMASKED, dialogues=corpus_path)
    second_reader = open_current_snapshot(tmp_path)
    build_tables(tmp_path, dialogues=corpus_path)
    del first_reader
    assert "Zelda" in pl.read_parquet(second_reader.get_path("utterances"))["text"][0]
    record_results(tmp_path, [QUOTING_RESULT], "check", second_reader.number)
    del second_reader
    assert find_files_with_text(tmp_path, "Zelda") == set()


def test_next_build_finishes_a_removal_that_a_crash_interrupted(tmp_path, corpus_path, monkeypatch):
    build_tables(tmp_path, UNMASKED, dialogues=corpus_path)
    with monkeypatch.context() as patch:
        patch.setattr("empathflow.pipeline.storage.publication.mark_expired_versions", lambda *_, **__: None)
        build_tables(tmp_path, dialogues=corpus_path)
    Workspace(tmp_path).table("lengths")
    assert list_version_numbers(tmp_path) == [1, 2, 3]
    try_remove_obsolete_files(tmp_path)
    assert list_version_numbers(tmp_path) == [2, 3]


def test_first_masked_build_clears_the_examples_of_failed_builds(tmp_path, corpus_path):
    (tmp_path / "tables").mkdir()
    record_results(tmp_path, [QUOTING_RESULT], "build", None)
    assert find_files_with_text(tmp_path, "Zelda") == {"check_results.parquet"}
    build_tables(tmp_path, dialogues=corpus_path)
    assert find_files_with_text(tmp_path, "Zelda") == set()


def test_build_command_leaves_no_unmasked_text(tmp_path, corpus_path, ui):
    write_config(tmp_path, SAMPLE_SOURCES | {"dialogues": corpus_path})
    build_tables(tmp_path, UNMASKED, dialogues=corpus_path)
    successful_build = run_cli("build", "-w", tmp_path, env=ui.env)
    assert "may hold unmasked text" in successful_build.stderr
    assert find_files_with_text(tmp_path, "Zelda") == set()

    (tmp_path / "checks").mkdir()
    (tmp_path / "checks" / "quote.sql").write_text("select text from utterances")
    failed_build = run_cli("build", "-w", tmp_path, "--set", "corpus.mask=false", env=ui.env, fails=True)
    assert "Zelda" in failed_build.stderr
    assert find_files_with_text(tmp_path, "Zelda") == set()

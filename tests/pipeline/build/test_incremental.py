import gc
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

from empathflow import EmpathflowError, Workspace
from empathflow.pipeline.build.declaration import TableSpec
from empathflow.pipeline.build.plan import is_up_to_date, plan_build
from empathflow.pipeline.build.registry import BUILD_TABLES, TABLES, index_tables
from empathflow.pipeline.storage.versions import list_version_directories, open_current_snapshot
from tests.support.builds import build_tables, copy_sample, load_sample_config, patch_build_step


@pytest.fixture
def sources(tmp_path):
    sources = copy_sample(tmp_path / "sources")
    build_tables(tmp_path, **sources)
    return sources


def get_stale_reasons(workspace, settings=None, **sources):
    config = load_sample_config(workspace, settings, **sources)
    plan = plan_build(workspace, config)
    assert is_up_to_date(workspace, config) != plan.has_changes
    return plan.stale_reasons


def test_plan_ignores_modification_times_and_training_settings(tmp_path, sources):
    sources["vad"].touch()
    assert is_up_to_date(tmp_path, load_sample_config(tmp_path, {"train.epochs": 1}, **sources))
    assert get_stale_reasons(tmp_path, **sources) == {}


def test_plan_marks_only_dependents_of_a_setting_stale(tmp_path, sources):
    assert get_stale_reasons(tmp_path, {"knowledge.per_word": 2}, **sources) == {
        "concepts": "knowledge.per_word changed",
        "vocabulary": "concepts changed",
        "graphs": "concepts and vocabulary changed",
        "situation_graphs": "concepts and vocabulary changed",
    }


def test_rebuild_skips_the_conceptnet_dump_and_equals_a_cold_build(tmp_path, sources, monkeypatch):
    cold = build_tables(tmp_path / "cold", {"knowledge.per_word": 2}, **sources)
    monkeypatch.delattr("empathflow.pipeline.sources.conceptnet.read_edges")
    rebuilt = build_tables(tmp_path, {"knowledge.per_word": 2}, **sources)
    assert pl.read_parquet(rebuilt.get_path("concepts"))["rank"].max() == 2
    for name in BUILD_TABLES:
        assert rebuilt.tables[name]["digest"] == cold.tables[name]["digest"]


def test_plan_detects_new_content_with_the_same_name_size_and_mtime(tmp_path, sources):
    original_stat = sources["vad"].stat()
    sources["vad"].write_bytes(sources["vad"].read_bytes().replace(b"0.9", b"0.8", 1))
    os.utime(sources["vad"], ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    reasons = get_stale_reasons(tmp_path, **sources)
    assert reasons["lexicon"] == "the source vad changed"
    assert set(reasons) == {"lexicon", "concepts", "vocabulary", "graphs", "situation_graphs", "rejects"}


def test_plan_ignores_a_moved_source(tmp_path, sources):
    sources["vad"] = shutil.move(sources["vad"], tmp_path / "moved.txt")
    assert get_stale_reasons(tmp_path, **sources) == {}
    assert build_tables(tmp_path, **sources).settings.sources.vad == str(sources["vad"])


def test_plan_marks_a_table_with_changed_code_stale(tmp_path, sources, monkeypatch):
    patch_build_step(monkeypatch, BUILD_TABLES, "graphs", lambda step, context: step(context))
    assert plan_build(tmp_path, load_sample_config(tmp_path, **sources)).stale_reasons == {
        "graphs": "the code that makes it changed"
    }


def test_build_recomputes_a_missing_file(tmp_path, sources):
    open_current_snapshot(tmp_path).get_path("samples").unlink()
    assert get_stale_reasons(tmp_path, **sources) == {"samples": "its file was missing or altered"}
    assert pl.read_parquet(build_tables(tmp_path, **sources).get_path("samples")).height == 324


def test_build_rejects_a_source_modified_during_reading(tmp_path, sources, monkeypatch):
    def modify_source_and_read(step, context):
        sources["vad"].write_text(sources["vad"].read_text() + "late\t0.5\t0.5\t0.5\n")
        return step(context)

    patch_build_step(monkeypatch, BUILD_TABLES, "lexicon", modify_source_and_read)
    with pytest.raises(EmpathflowError, match=r"vad\.txt changed while it was being read"):
        build_tables(tmp_path, **sources)
    assert open_current_snapshot(tmp_path).number == 1


def test_build_publishes_nothing_after_a_contract_violation(tmp_path, sources, monkeypatch):
    patch_build_step(monkeypatch, BUILD_TABLES, "concepts", lambda step, context: step(context).with_columns(score=0.0))
    with pytest.raises(EmpathflowError, match=r"(?s)score_is_the_sum_of_its_parts.*word="):
        build_tables(tmp_path, **sources)
    assert [path.name for path in (tmp_path / "tables").iterdir() if path.is_dir()] == ["000001"]


def test_build_removes_old_versions_unless_they_are_open(tmp_path, sources):
    def rebuild(per_dialogue):
        build_tables(tmp_path, {"knowledge.per_dialogue": per_dialogue}, **sources)
        gc.collect()

    open_snapshot = open_current_snapshot(tmp_path)
    frame = Workspace(tmp_path).table("graphs")
    graphs = frame.collect()
    for per_dialogue in range(3):
        rebuild(per_dialogue)
    assert [int(directory.name) for directory in list_version_directories(tmp_path)] == [1, 3, 4]
    assert pl.read_parquet(open_snapshot.get_path("graphs")).equals(graphs)
    del open_snapshot
    rebuild(3)
    assert [int(directory.name) for directory in list_version_directories(tmp_path)] == [4, 5]
    assert frame.collect().equals(graphs)


def test_rebuild_of_a_format_1_workspace_keeps_its_derived_tables(tmp_path):
    workspace = shutil.copytree(Path(__file__).parents[2] / "stored" / "format-1", tmp_path / "workspace")
    old_records = open_current_snapshot(workspace).tables
    new_records = build_tables(workspace).tables
    assert "model-labelled" in old_records["pairs"]["note"]
    assert new_records["graphs"]["made_from"]["version"] != old_records["graphs"]["made_from"]["version"]
    assert {name: record["digest"] for name, record in new_records.items()} == {
        name: record["digest"] for name, record in old_records.items()
    }
    assert is_up_to_date(workspace, load_sample_config(workspace))


def test_function_of_frames_needs_only_a_declaration(tmp_path, sources, monkeypatch):
    table = TableSpec("vocabulary", "graphs.vocabulary:record_concept_count", ("concepts",), "corpus")
    vocabulary = pl.read_parquet(open_current_snapshot(tmp_path).get_path("vocabulary"))
    row_counts = []

    def record_concept_count(concepts):
        row_counts.append(concepts.collect().height)
        return vocabulary

    monkeypatch.setattr(
        "empathflow.pipeline.graphs.vocabulary.record_concept_count", record_concept_count, raising=False
    )
    monkeypatch.setitem(TABLES, "vocabulary", table)
    monkeypatch.setitem(BUILD_TABLES, "vocabulary", table)
    assert [build_tables(tmp_path, **sources).tables["concepts"]["rows"]] == row_counts


def test_registry_rejects_an_undeclared_input():
    with pytest.raises(ValueError, match=r"\['uterances'\] of the table openings"):
        index_tables([TABLES["utterances"], TableSpec("openings", "labels.openings:make_openings", ("uterances",))])


def test_check_skips_a_published_table_that_is_no_longer_declared(tmp_path, sources, monkeypatch):
    monkeypatch.delitem(TABLES, "situation_graphs")
    checked_tables = {result.name.partition(".")[0] for result in Workspace(tmp_path).check()}
    assert checked_tables & BUILD_TABLES.keys() == BUILD_TABLES.keys() - {"situation_graphs"}

"""When on-demand tables are computed, reused and dropped."""

import logging

import polars as pl
import pytest

from empathflow import EmpathflowError, Workspace
from empathflow.pipeline.build import registry
from empathflow.pipeline.build.declaration import TableSpec
from empathflow.pipeline.build.derivation import derive_tables, open_derivation
from empathflow.pipeline.build.registry import BUILD_TABLES, DERIVED_TABLES
from empathflow.pipeline.quality.contracts import check_table
from empathflow.pipeline.storage.locks import is_locked
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support.builds import patch_build_step
from tests.support.tiny_corpus import LABELS, StubLabeler, build_tiny_tables


def list_derived_tables(workspace):
    return {table["table"] for table in workspace.tables()} - BUILD_TABLES.keys()


def test_registry_declares_each_table_once_and_after_its_inputs():
    names = [table.name for table in registry._TABLE_SPECS]
    assert len(set(names)) == len(names)
    for index, table in enumerate(registry._TABLE_SPECS):
        assert set(table.inputs) <= set(names[:index])


def test_derived_table_without_a_model_is_computed_on_first_read(tmp_path):
    build_tiny_tables(tmp_path)
    workspace = Workspace(tmp_path)
    assert workspace.query("select count(*) from Coverage, lengths where part = 'response'").item() == 4 * 2
    assert workspace.table("corpus_statistics").collect().height == 6
    assert list_derived_tables(workspace) == {"words", "coverage", "lengths", "corpus_statistics"}
    for read in (lambda: workspace.query("from moves"), lambda: workspace.table("labels")):
        with pytest.raises(EmpathflowError, match="Run `empathflow analyze`"):
            read()


def test_derivation_publishes_nothing_if_nothing_is_stale(workspace_copy):
    before = open_current_snapshot(workspace_copy.path).number
    derive_tables(workspace_copy.path, DERIVED_TABLES, labeller=StubLabeler(LABELS), edos=None)
    assert open_current_snapshot(workspace_copy.path).number == before


def test_rebuild_drops_only_derived_tables_with_changed_inputs(workspace_copy):
    build_tiny_tables(workspace_copy.path, {"knowledge.per_dialogue": 1})
    assert DERIVED_TABLES.keys() - list_derived_tables(workspace_copy) == {"funnel", "intensities"}
    assert workspace_copy.query("select last(remaining order by place) from funnel").item() == 3

    dialogues = workspace_copy.path / "sources" / "dialogues" / "test.csv"
    dialogues.write_text(dialogues.read_text().replace("oh dog", "oh cat"))
    build_tiny_tables(workspace_copy.path)
    assert list_derived_tables(workspace_copy) == {"candidates", "edos_labels"}

    build_tiny_tables(workspace_copy.path, {"knowledge.min_confidence": 0.6})
    assert list_derived_tables(workspace_copy) == {"edos_labels"}


def test_new_labels_drop_their_dependent_tables(workspace_copy):
    derive_tables(workspace_copy.path, ["labels"], labeller=StubLabeler({}, identity="second"))
    expected_dropped = {"labeller_accuracy", "replies", "transitions", "mirroring", "moves"}
    assert DERIVED_TABLES.keys() - list_derived_tables(workspace_copy) == expected_dropped


def test_derivation_recomputes_changed_code_and_force_skips_labels(workspace_copy, monkeypatch):
    monkeypatch.setattr(TableSpec, "sql", property(lambda table: "-- edited" if table.name == "lengths" else ""))
    with open_derivation(workspace_copy.path, {}) as derivation:
        assert list(derivation.iter_stale_table_groups(["lengths", "words"])) == [["lengths"]]
    with open_derivation(workspace_copy.path, {"labeller": StubLabeler(LABELS)}) as derivation:
        assert list(derivation.iter_stale_table_groups(["labels", "words"], force=True)) == [["words"]]


def test_contract_violation_publishes_nothing_and_releases_the_lock(workspace_copy, monkeypatch):
    def create_invalid_labels(step, context):
        assert is_locked(workspace_copy.path / "tables" / ".lock")
        return workspace_copy.query("select * replace (1.5 as probability) from labels")

    before = workspace_copy.tables()
    patch_build_step(monkeypatch, DERIVED_TABLES, "labels", create_invalid_labels)
    with pytest.raises(EmpathflowError, match="labels breaks its contract"):
        derive_tables(
            workspace_copy.path, ["edos_labels", "labels"], labeller=StubLabeler({}, identity="second"), edos=None
        )
    assert workspace_copy.tables() == before
    assert not is_locked(workspace_copy.path / "tables" / ".lock")


def test_damaged_derived_table_fails_check_and_is_recomputed(workspace_copy):
    open_current_snapshot(workspace_copy.path).get_path("lengths").write_bytes(b"damaged")
    failed = {result.name for result in workspace_copy.check() if result.status == "error"}
    assert failed == {"lengths.rules", "lengths.file_is_as_published"}
    build_tiny_tables(workspace_copy.path)
    assert workspace_copy.query("select sum(samples) from lengths").item() == 2 * 4


@pytest.mark.parametrize(
    ("rule", "invalid_columns"),
    [
        ("shared_words.either_is_the_union", {"either": 0}),
        ("shared_words.ranked_words_are_neighbours", {"ranked": 9}),
        ("transitions.shares_of_a_speaker_emotion_add_up_to_one", {"share": 0.1}),
        ("mirroring.interval_holds_the_rate", {"rate": 0.0}),
        ("funnel.counts_add_up", {"change": pl.col("change") + 1}),
    ],
)
def test_check_table_names_the_violated_rule(workspace_copy, rule, invalid_columns):
    name = rule.split(".")[0]
    version = open_current_snapshot(workspace_copy.path)
    path = version.get_path(name)
    pl.read_parquet(path).with_columns(**invalid_columns).write_parquet(path)
    assert rule in {
        result.name for result in check_table(DERIVED_TABLES[name], version.directory) if result.status == "error"
    }


def test_dependents_of_the_labeler_are_marked_model_labeled(analyzed_workspace, caplog):
    notes = {table["table"]: table.get("note") for table in analyzed_workspace.tables()}
    assert [notes[name] for name in ("samples", "overlap", "moves")] == [None, "derived", "derived, model-labelled"]
    with caplog.at_level(logging.INFO, "empathflow"):
        analyzed_workspace.query("from transitions, overlap")
    assert caplog.messages == ["The labeller's emotions in transitions are model-labelled"]


def test_rebuild_drops_a_derived_table_whose_code_changed(workspace_copy, monkeypatch):
    patch_build_step(monkeypatch, DERIVED_TABLES, "lengths", lambda step, context: step(context))
    build_tiny_tables(workspace_copy.path)
    assert DERIVED_TABLES.keys() - list_derived_tables(workspace_copy) == {"lengths"}

"""A corpus with labels for its turns, or with none, through the build and the analyses."""

import pytest

from empathflow import EmpathflowError, Workspace
from empathflow.pipeline.build.derivation import derive_tables
from empathflow.pipeline.build.plan import is_up_to_date
from empathflow.pipeline.report import page
from empathflow.pipeline.report.chart_style import Chart, RenderedChart
from empathflow.pipeline.storage.versions import open_current_snapshot
from tests.support.builds import build_tables, load_sample_config
from tests.support.source_files import write_lines
from tests.support.tiny_corpus import StubLabeler, write_sources

LINES = (
    "dialogue,speaker,text,emotion,situation,split",
    "1,agent,hello,calm,a storm,train",
    "1,customer,the storm,afraid,,",
    "1,agent,oh rain,afraid,,",
    "1,customer,my dog,glad,,",
    "1,agent,a pet,calm,,",
    "2,customer,my cat,glad,,test",
    "2,agent,oh cat,glad,,",
)
UNLABELED_SETTINGS = {"corpus.emotion_column": "none"}


@pytest.fixture
def sources(tmp_path):
    return write_sources(tmp_path / "sources") | {"dialogues": write_lines(tmp_path / "chats.csv", *LINES)}


@pytest.fixture
def write_report(tmp_path, monkeypatch):
    """Return a function that writes the report with blank charts, because rendering them is slow."""

    def analyze_tables(labeler):
        derive_tables(tmp_path, page.list_report_tables(open_current_snapshot(tmp_path)), labeller=labeler, edos=None)
        return page.write_report(tmp_path, open_current_snapshot(tmp_path))

    monkeypatch.setattr(Chart, "render", lambda chart, tables: (RenderedChart("<svg/>", b""), ""))
    return analyze_tables


def test_sample_takes_the_label_of_the_previous_turn_without_a_labeler(tmp_path, sources, write_report):
    build_tables(tmp_path, gated=True, **sources)
    graphs = Workspace(tmp_path).query("select sample_id, emotion from graphs")
    assert graphs.rows() == [("1#3", "afraid"), ("1#5", "glad"), ("2#2", "glad")]
    report = write_report(None)
    assert "66.7% of 3 replies" in report.findings["Mirroring"]
    assert "model-labelled" not in "".join(report.findings.values())
    mirroring = Workspace(tmp_path).query("select scope, replies, rate from mirroring where scope like '% replies'")
    assert mirroring.rows() == [("first replies", 2, 1), ("later replies", 1, 0)]


def test_unlabeled_corpus_builds_and_the_report_names_the_missing_labels(tmp_path, sources, write_report):
    version = build_tables(tmp_path, UNLABELED_SETTINGS, gated=True, **sources)
    assert Workspace(tmp_path).query("select emotion from graphs").rows() == [(None,)] * 3
    assert version.tables["situation_graphs"]["rows"] == 0
    report = write_report(None)
    assert "transitions" not in report.charts
    assert "has no emotion labels" in report.findings["Emotions"]
    assert "corpus.labelled_by" in report.path.read_text()


def test_labelled_by_fills_turn_labels_and_records_their_origin(tmp_path, sources, write_report, caplog):
    weights_path = write_lines(tmp_path / "runs/fixed/model.safetensors", "1")
    labeler = StubLabeler({"my dog": "joyful"})
    settings = UNLABELED_SETTINGS | {"corpus.labelled_by": "fixed"}
    version = build_tables(tmp_path, settings, labeller=labeler, **sources)
    caplog.set_level("INFO")
    assert Workspace(tmp_path).query("select emotion from graphs")["emotion"].to_list() == [
        "afraid",
        "joyful",
        "afraid",
    ]
    assert "model-labelled" in caplog.text
    assert {version.tables[name]["note"] for name in ("utterances", "samples")} == {"emotions model-labelled by fixed"}
    findings = write_report(labeler).findings
    assert "speakers' and the listeners' emotions are model-labelled" in findings["Mirroring"]
    assert "It is right on" not in findings["Labeller"]

    assert is_up_to_date(tmp_path, load_sample_config(tmp_path, settings, **sources))
    weights_path.write_text("trained further")
    assert not is_up_to_date(tmp_path, load_sample_config(tmp_path, settings, **sources))
    with pytest.raises(EmpathflowError, match="for a corpus without labels"):
        build_tables(tmp_path, {"corpus.labelled_by": "fixed"}, labeller=labeler, **sources)
    with pytest.raises(EmpathflowError, match="runs/other is not a trained run"):
        build_tables(tmp_path, {"corpus.labelled_by": "other"}, **sources)

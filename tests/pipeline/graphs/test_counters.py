"""SQL selects counters by key, so their display texts can be reworded."""

import json
from pathlib import Path

import pytest

from empathflow import Workspace
from empathflow.data_contracts.counters import COUNTER_TEXTS, FORMER_TEXTS, find_counter_key
from tests.support.builds import build_tables

STORED_MANIFEST = Path(__file__).parents[2] / "stored/format-1/tables/000003/manifest.json"


def test_counter_key_is_found_for_every_current_text():
    assert [find_counter_key(text.format("cnn")) for text in COUNTER_TEXTS.values()] == list(COUNTER_TEXTS)
    assert find_counter_key("unknown") is None


def test_counter_key_is_found_for_every_format_1_text():
    records = json.loads(STORED_MANIFEST.read_text())["tables"].values()
    assert all(find_counter_key(text) for record in records for text in record["counts"])


@pytest.mark.parametrize("is_reworded_before_build", [True, False])
def test_funnel_is_unchanged_by_rewording_a_counter(tmp_path, monkeypatch, is_reworded_before_build):
    sql = "select change, remaining, unit from funnel order by place"
    build_tables(tmp_path / "original")
    expected = Workspace(tmp_path / "original").query(sql)
    if not is_reworded_before_build:
        build_tables(tmp_path / "reworded")
    monkeypatch.setitem(FORMER_TEXTS, COUNTER_TEXTS["low_confidence_edges"], "low_confidence_edges")
    monkeypatch.setitem(COUNTER_TEXTS, "low_confidence_edges", "weak links")
    if is_reworded_before_build:
        build_tables(tmp_path / "reworded")
    assert Workspace(tmp_path / "reworded").query(sql).equals(expected)

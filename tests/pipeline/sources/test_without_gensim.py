"""Behaviour without gensim, which has no wheel for Python 3.14."""

import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from empathflow import EmpathflowError, Workspace
from empathflow.pipeline.build.derivation import derive_tables
from tests.support.builds import SAMPLE_SOURCES, build_tables


@pytest.mark.parametrize(("python_version", "is_required"), [("3.13", True), ("3.14", False)])
def test_project_requires_gensim_only_where_it_has_a_wheel(python_version, is_required):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (gensim,) = [
        requirement for requirement in map(Requirement, project["dependencies"]) if requirement.name == "gensim"
    ]
    assert (gensim.marker is None or gensim.marker.evaluate({"python_version": python_version})) == is_required


def test_build_refuses_trained_vectors_before_any_download(server, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    sources = SAMPLE_SOURCES | {"conceptnet": f"{server.url}/assertions.csv", "vectors": "train"}
    monkeypatch.setattr(Workspace, "server", lambda _: pytest.fail("The build started."))
    with pytest.raises(EmpathflowError, match=r"sources\.vectors=train needs gensim.*3\.13"):
        Workspace(tmp_path).build(**sources)
    assert server.request_headers == []


def test_tables_other_than_topics_need_no_gensim(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    build_tables(tmp_path)
    assert Workspace(tmp_path).query("from samples").height == 324
    with pytest.raises(EmpathflowError, match=r"topics table.*ta-s2s.*needs gensim"):
        derive_tables(tmp_path, ["topics"])


def test_build_reuses_stored_trained_vectors_without_gensim(tmp_path, monkeypatch):
    pytest.importorskip("gensim")
    monkeypatch.setattr("empathflow.pipeline.sources.trained_vectors.MAX_EPOCH_COUNT", 2)
    expected_digest = build_tables(tmp_path, vectors="train").tables["vectors"]["digest"]
    monkeypatch.setitem(sys.modules, "gensim", None)
    version = build_tables(tmp_path, {"knowledge.per_word": 2}, vectors="train")
    assert version.tables["vectors"]["digest"] == expected_digest

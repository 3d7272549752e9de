import shutil

import pytest

from empathflow import Workspace
from empathflow.pipeline.build.derivation import derive_tables
from empathflow.pipeline.build.registry import DERIVED_TABLES
from tests.support.tiny_corpus import LABELS, StubLabeler, build_tiny_tables


@pytest.fixture(scope="session")
def analyzed_workspace(tmp_path_factory):
    """Return a workspace of the tiny corpus with every derived table. It is shared, so tests must not modify it."""
    build_tiny_tables(directory := tmp_path_factory.mktemp("tiny"))
    derive_tables(directory, DERIVED_TABLES, labeller=StubLabeler(LABELS), edos=None)
    return Workspace(directory)


@pytest.fixture
def workspace_copy(analyzed_workspace, tmp_path):
    return Workspace(shutil.copytree(analyzed_workspace.path, tmp_path / "copy"))

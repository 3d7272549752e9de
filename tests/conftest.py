import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import torch
from hypothesis import settings

from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.build.derivation import derive_tables
from empathflow.pipeline.storage.versions import open_current_snapshot
from empathflow.startup import configure_garbage_collector
from tests.support.builds import build_tables
from tests.support.commands import start_ui
from tests.support.synthetic import create_tiny_settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

configure_garbage_collector()
torch.set_num_threads(1)  # tiny networks gain nothing from more, and bit-exact sums need a fixed thread count
os.environ["OMP_NUM_THREADS"] = "1"

REAL_DATA_FILE_NAMES = {
    "dialogues": "empatheticdialogues.tar.gz",
    "conceptnet": "conceptnet-assertions-subset.csv.gz",
    "vad": "NRC-VAD-Lexicon.txt",
    "vectors": "vectors.300d.txt.gz",
}


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and not os.environ.get("EMPATHFLOW_LONG_TESTS"):
        pytest.skip("EMPATHFLOW_LONG_TESTS is not set")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Isolate the tests from the developer's cache, workspace and Prefect server."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("PREFECT_") or name == "EMPATHFLOW_WORKSPACE":
                patch.delenv(name)
        patch.setenv("EMPATHFLOW_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def sample_snapshot(tmp_path_factory):
    """Return a snapshot of the bundled sample's tables. It is shared, so tests must not modify it."""
    return build_tables(tmp_path_factory.mktemp("sample"))


@pytest.fixture(scope="session")
def dv_erg_workspace(sample_snapshot, tmp_path_factory):
    """Return a sample workspace with a dv-erg run `toned` and a leam run `judge`. Emotions follow response length."""
    workspace = tmp_path_factory.mktemp("toned")
    shutil.copytree(sample_snapshot.directory, workspace / "tables" / "000001")
    judge = train_run(
        sample_snapshot,
        workspace / "runs" / "judge",
        create_tiny_settings(model="leam", max_steps=30, learning_rate=0.03),
    )
    emotions = pl.DataFrame({"emotion": judge.emotions})
    labeller = SimpleNamespace(
        name="length", identity="", predict_emotions=lambda tokens: emotions[tokens.list.len() % len(emotions)]
    )
    derive_tables(workspace, ["pairs", "word_classes"], labeller=labeller)
    train_run(
        open_current_snapshot(workspace),
        workspace / "runs" / "toned",
        create_tiny_settings(model="dv-erg", max_steps=30),
        workspace=workspace,
    )
    return workspace


@pytest.fixture(scope="session")
def real_data():
    if not (directory := os.environ.get("EMPATHFLOW_REAL_DATA")):
        pytest.skip("EMPATHFLOW_REAL_DATA is not set")
    return Path(directory).absolute()


@pytest.fixture(scope="session")
def real_sources(real_data):
    return {name: real_data / "real" / file_name for name, file_name in REAL_DATA_FILE_NAMES.items()}


@pytest.fixture(scope="session")
def real_snapshot(real_sources, tmp_path_factory):
    return build_tables(tmp_path_factory.mktemp("real"), **real_sources)


@pytest.fixture(scope="session")
def ui(tmp_path_factory, isolated_environment):
    """Yield a client of one Prefect server that all tests share. A command run with `ui.env` reports to it."""
    with start_ui(tmp_path_factory.mktemp("ui") / "empty") as client:
        yield client

import shutil

import pytest

from empathflow import Workspace
from empathflow.model.training.lifecycle import train_run
from tests.support.browser import launch_chromium
from tests.support.synthetic import create_tiny_settings

MODELS_BY_RUN_NAME = {"alpha": "mk-edg", "omega": "transformer", "labeller": "cnn"}


@pytest.fixture(scope="session")
def workspace(sample_snapshot, tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    shutil.copytree(sample_snapshot.directory, directory / "tables" / "000001")
    for name, model in MODELS_BY_RUN_NAME.items():
        train_run(sample_snapshot, directory / "runs" / name, create_tiny_settings(model=model, max_steps=20))
    return Workspace(directory)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium

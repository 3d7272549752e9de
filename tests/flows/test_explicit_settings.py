"""`batch_size = 64` equals the global default and differs from s2sa's default of 32."""

import shutil
import subprocess
import sys

import pytest

from empathflow.flows.jobs.sweep import create_sweep_job
from empathflow.flows.jobs.training import create_training_job
from empathflow.model.runs.record import RunRecord
from tests.support.commands import TINY_CONFIG_TOML


@pytest.fixture
def workspace(sample_snapshot, tmp_path):
    shutil.copytree(sample_snapshot.directory, tmp_path / "tables" / "000001")
    (tmp_path / "empathflow.toml").write_text(f'{TINY_CONFIG_TOML}model = "s2sa"\nbatch_size = 64\n')
    return tmp_path


def test_training_job_prefers_an_explicit_value_to_the_model_default(workspace):
    settings = create_training_job(workspace, None, None, {}, resume=False).settings
    assert (settings.train.batch_size, settings.train.optimiser) == (64, "adamw")


@pytest.mark.parametrize("key", ["train.seed", "decoding.seed"])
def test_sweep_job_prefers_an_explicit_value_to_the_model_default(workspace, key):
    job = create_sweep_job(workspace, key, [1, 2], None, 1, None, {}, "valid")
    assert [settings.train.batch_size for point in job.points for _, settings in point.runs] == [64, 64]


def test_train_module_prefers_an_explicit_value_to_the_model_default(workspace):
    command = [sys.executable, "-m", "empathflow.model.train", workspace, workspace / "run", "--max-steps", "1"]
    subprocess.run(command, check=True)
    assert RunRecord.read(workspace / "run").settings.train.batch_size == 64

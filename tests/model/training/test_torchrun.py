import json

import pytest
import torch

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.runs.record import RunRecord
from empathflow.model.runtime.device import choose_device
from empathflow.model.training.lifecycle import train_run
from tests.support.distributed_worker import NO_DROPOUT_SETTINGS
from tests.support.synthetic import assert_same_weights
from tests.support.torchrun_launcher import run_torchrun


@pytest.fixture(scope="module")
def distributed_run_directory(synthetic_snapshot, tmp_path_factory):
    """Run `distributed_worker` on two ranks, and return the directory with their runs and outcomes."""
    directory = tmp_path_factory.mktemp("torchrun")
    run_torchrun(2, "tests.support.distributed_worker", synthetic_snapshot.directory, directory)
    return directory


def read_outcomes(directory, name):
    return [json.loads((directory / f"rank-{rank}.json").read_text())[name] for rank in (0, 1)]


def test_two_ranks_match_single_process_including_one_row_batch(
    synthetic_snapshot, distributed_run_directory, tmp_path
):
    single_process_progress = train_run(synthetic_snapshot, tmp_path / "single-process", NO_DROPOUT_SETTINGS).progress
    assert_same_weights(distributed_run_directory / "uninterrupted", tmp_path / "single-process", tolerance=1e-5)
    distributed_progress = RunRecord.read(distributed_run_directory / "uninterrupted").progress
    assert distributed_progress.losses == [[10, pytest.approx(single_process_progress.losses[0][1], abs=2e-4)]]
    for actual, expected in zip(distributed_progress.validations, single_process_progress.validations, strict=True):
        assert actual | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, rel=1e-5)


def test_only_main_rank_writes_and_reports(distributed_run_directory):
    assert [count > 0 for count in read_outcomes(distributed_run_directory, "renames")] == [True, False]
    assert read_outcomes(distributed_run_directory, "reported") == [[10], []]


def test_ranks_with_different_clocks_agree_on_time_budget(distributed_run_directory):
    first, second = read_outcomes(distributed_run_directory, "timed")
    assert len(first["steps"]) == first["progress"]["step"] > 0
    assert first == second
    assert first["progress"]["stopped_by"] == "max_minutes"
    assert first["progress"]["seconds"] <= 30


def test_signal_to_one_rank_stops_all_at_resumable_checkpoint(distributed_run_directory):
    assert read_outcomes(distributed_run_directory, "interrupted_at") == [3, 3]
    assert_same_weights(distributed_run_directory / "interrupted", distributed_run_directory / "uninterrupted")


def test_write_error_reaches_every_rank(distributed_run_directory):
    first, second = read_outcomes(distributed_run_directory, "error")
    assert first == second
    assert first.startswith("Cannot write the run")


def test_choose_device_selects_gpu_of_local_rank(monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "test", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert choose_device("auto") == choose_device("cuda") == torch.device("cuda:1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(EmpathflowError, match="needs a GPU of its own, and this machine has 2"):
        choose_device("auto")

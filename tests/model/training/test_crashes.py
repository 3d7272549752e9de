import errno
import os
import shutil
from itertools import count
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM

import pytest

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.data import dataset
from empathflow.model.runs.checkpoint import Checkpoint
from empathflow.model.runs.creation import create_run
from empathflow.model.runs.directory import STAGING_DIRECTORY_PREFIX, remove_incomplete_runs
from empathflow.model.runs.record import (
    CHECKPOINT_FILE,
    GRAPHS_FILE,
    RUN_LOCK_FILE,
    WEIGHTS_FILE,
    RunRecord,
    summarize_run,
)
from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.storage.locks import acquire_file_lock
from tests.support.signal_injection import SMALL_WINDOW_SAMPLE_COUNT, train_until_signal
from tests.support.synthetic import assert_same_weights, create_tiny_settings, write_synthetic_snapshot

SETTINGS = create_tiny_settings(max_steps=11)
AFTER_STEP_3 = ("clock", 5)


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(dataset, "WINDOW_SAMPLE_COUNT", SMALL_WINDOW_SAMPLE_COUNT)


@pytest.fixture
def uninterrupted_run(synthetic_snapshot, tmp_path):
    train_run(synthetic_snapshot, tmp_path / "uninterrupted", SETTINGS)
    return tmp_path / "uninterrupted"


def assert_same_run(actual_directory, expected_directory):
    def get_history(progress):
        return (
            progress.step,
            progress.stopped_by,
            progress.losses,
            [validation | {"seconds": 0} for validation in progress.validations],
        )

    assert_same_weights(actual_directory, expected_directory)
    assert get_history(RunRecord.read(actual_directory).progress) == get_history(
        RunRecord.read(expected_directory).progress
    )
    assert sorted(path.name for path in actual_directory.iterdir()) == sorted(
        path.name for path in expected_directory.iterdir()
    )


@pytest.mark.long
def test_resume_after_kill_at_any_write_matches_uninterrupted_run(synthetic_snapshot, tmp_path, uninterrupted_run):
    statuses = set()
    for file_event_number in count(1):
        directory = tmp_path / str(file_event_number) / "run"
        if (
            exit_code := train_until_signal(
                SIGKILL, ("file", file_event_number), synthetic_snapshot, directory, SETTINGS
            )
        ) == 0:
            break
        assert exit_code == -SIGKILL
        statuses.add(status := summarize_run(directory)["status"] if directory.exists() else "absent")
        if status == "finished":
            remove_incomplete_runs(directory.parent)
        else:
            train_run(synthetic_snapshot, directory, SETTINGS, resume=status == "interrupted")
        assert_same_run(directory, uninterrupted_run)
        assert list(directory.parent.iterdir()) == [directory]
    assert statuses == {"absent", "interrupted", "finished"}


def test_resume_of_finished_run_survives_kill(synthetic_snapshot, tmp_path, uninterrupted_run):
    extended_settings = create_tiny_settings(max_steps=13)
    train_run(
        synthetic_snapshot,
        expected := shutil.copytree(uninterrupted_run, tmp_path / "expected"),
        extended_settings,
        resume=True,
    )
    for file_event_number in range(1, 6):
        directory = shutil.copytree(uninterrupted_run, tmp_path / str(file_event_number) / "run")
        assert (
            train_until_signal(
                SIGKILL, ("file", file_event_number), synthetic_snapshot, directory, extended_settings, resume=True
            )
            == -SIGKILL
        )
        train_run(synthetic_snapshot, directory, extended_settings, resume=True)
        assert_same_run(directory, expected)


@pytest.mark.parametrize(
    ("signal_number", "exit_code", "step"), [(SIGKILL, -SIGKILL, 0), (SIGTERM, -SIGTERM, 3), (SIGINT, 130, 3)]
)
def test_resume_after_signal_matches_uninterrupted_run(
    synthetic_snapshot, tmp_path, uninterrupted_run, signal_number, exit_code, step
):
    directory = tmp_path / "run"
    assert train_until_signal(signal_number, AFTER_STEP_3, synthetic_snapshot, directory, SETTINGS) == exit_code
    assert (summarize_run(directory)["status"], summarize_run(directory)["steps"]) == ("interrupted", step)
    train_run(synthetic_snapshot, directory, SETTINGS, resume=True)
    assert_same_run(directory, uninterrupted_run)


def test_trainer_writes_periodic_checkpoints(synthetic_snapshot, tmp_path):
    seconds = count()
    checkpoint_steps = []

    def record_checkpoint_step(*_):
        checkpoint_steps.append(Checkpoint.read(tmp_path / "run").progress.step)

    settings = create_tiny_settings(max_steps=10, checkpoint_minutes=0.001)
    train_run(
        synthetic_snapshot, tmp_path / "run", settings, report=record_checkpoint_step, clock=lambda: next(seconds)
    )
    assert checkpoint_steps == [9]


def test_resume_works_after_tables_are_replaced(tmp_path, uninterrupted_run):
    train_until_signal(
        SIGKILL, AFTER_STEP_3, write_synthetic_snapshot(tmp_path / "workspace"), tmp_path / "run", SETTINGS
    )
    shutil.rmtree(tmp_path / "workspace")
    train_run(write_synthetic_snapshot(tmp_path / "workspace", seed=1), tmp_path / "run", SETTINGS, resume=True)
    assert_same_run(tmp_path / "run", uninterrupted_run)
    assert not (tmp_path / "run" / GRAPHS_FILE).exists()


def test_resume_with_smaller_max_steps_finishes_immediately(synthetic_snapshot, tmp_path):
    train_until_signal(SIGTERM, AFTER_STEP_3, synthetic_snapshot, tmp_path / "run", SETTINGS)
    progress = train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(max_steps=2), resume=True).progress
    assert (progress.step, progress.stopped_by, progress.best_validation["step"]) == (3, "max_steps", 3)


@pytest.mark.parametrize(("file_name", "step"), [(CHECKPOINT_FILE, 6), (WEIGHTS_FILE, 11)])
def test_train_run_reports_full_disk_and_can_resume(synthetic_snapshot, tmp_path, uninterrupted_run, file_name, step):
    original_write_bytes = Path.write_bytes

    def write_half(path, data):
        if file_name not in path.name:
            return original_write_bytes(path, data)
        original_write_bytes(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(EmpathflowError, match=r"No space left.*\n.*--resume"):
        train_run(
            synthetic_snapshot,
            tmp_path / "run",
            SETTINGS,
            report=lambda *_: patch.setattr(Path, "write_bytes", write_half),
        )
    assert Checkpoint.read(tmp_path / "run").progress.step == step
    assert not list((tmp_path / "run").glob("*.partial"))
    train_run(synthetic_snapshot, tmp_path / "run", SETTINGS, resume=True)
    assert_same_run(tmp_path / "run", uninterrupted_run)


def test_resume_names_corrupt_checkpoint(synthetic_snapshot, uninterrupted_run):
    (uninterrupted_run / CHECKPOINT_FILE).write_bytes((uninterrupted_run / CHECKPOINT_FILE).read_bytes()[:-100])
    with pytest.raises(EmpathflowError, match=r"checkpoint\.safetensors is missing or damaged"):
        train_run(synthetic_snapshot, uninterrupted_run, create_tiny_settings(max_steps=12), resume=True)


def test_remove_incomplete_runs_skips_live_runs_and_other_files(synthetic_snapshot, tmp_path, uninterrupted_run):
    stale_path = uninterrupted_run / ".run.json.partial"
    preserved_paths = [
        tmp_path / f"{STAGING_DIRECTORY_PREFIX}live" / "run.json",
        tmp_path / "live" / ".run.json.partial",
    ]
    preserved_paths += [
        tmp_path / "notes" / CHECKPOINT_FILE,
        tmp_path / "notes" / ".draft.partial",
        tmp_path / ".git" / "HEAD",
    ]
    with create_run(tmp_path / "live", synthetic_snapshot, SETTINGS, "default"):
        for path in (stale_path, *preserved_paths):
            path.parent.mkdir(exist_ok=True)
            path.touch()
        with acquire_file_lock(tmp_path / f"{STAGING_DIRECTORY_PREFIX}live" / RUN_LOCK_FILE):
            remove_incomplete_runs(tmp_path)
    assert [path for path in (stale_path, *preserved_paths) if path.exists()] == preserved_paths

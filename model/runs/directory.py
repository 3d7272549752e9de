"""Removes the files that killed training processes leave. A live process holds its directory's lock, and is skipped."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.runs.record import (
    CHECKPOINT_FILE,
    RUN_LICENSES_FILE,
    RUN_LOCK_FILE,
    RUN_RECORD_FILE,
    TRAINING_DATA_FILES,
    WEIGHTS_FILE,
    RunRecord,
)
from empathflow.pipeline.storage.filesystem import stage_directory
from empathflow.pipeline.storage.locks import acquire_file_lock, is_locked

STAGING_DIRECTORY_PREFIX = ".empathflow-new-run-"
"""The name prefix of the directory in which a new run is written."""


@contextmanager
def create_run_staging_directory(runs_directory: Path) -> Iterator[Path]:
    """Yield an empty directory that `remove_incomplete_runs` skips, and delete it on exit unless it was renamed.

    Its lock file is in its parent: on a Windows drive, WSL cannot rename a directory that holds an open file.
    """
    parent_directory = runs_directory / f"{STAGING_DIRECTORY_PREFIX}{uuid.uuid4().hex}"
    try:
        with stage_directory(parent_directory / "run", parent_directory / RUN_LOCK_FILE) as staging_directory:
            (parent_directory / "started").touch()  # so that `remove_incomplete_runs` also deletes it after the rename
            yield staging_directory
    finally:
        shutil.rmtree(parent_directory, ignore_errors=True)


def remove_incomplete_runs(runs_directory: Path) -> None:
    """Delete abandoned staging directories and runs' temporary files. `runs_directory` may hold other user files."""
    for staging_directory in runs_directory.glob(f"{STAGING_DIRECTORY_PREFIX}*"):
        with suppress(OSError):
            # If it has no other file, its creator is about to lock it.
            was_locked = any(path.name != RUN_LOCK_FILE for path in staging_directory.iterdir())
            if was_locked and not is_locked(staging_directory / RUN_LOCK_FILE):
                shutil.rmtree(staging_directory)
    for run_directory in (checkpoint.parent for checkpoint in runs_directory.glob(f"[!.]*/{CHECKPOINT_FILE}")):
        with suppress(OSError, EmpathflowError):  # skip a run that is unreadable or read-only
            if _find_temporary_files(run_directory):
                with acquire_file_lock(run_directory / RUN_LOCK_FILE, wait=False):
                    remove_partial_files(run_directory)


def remove_partial_files(run_directory: Path) -> None:
    """Delete the run's temporary files. The caller must hold its lock."""
    for path in _find_temporary_files(run_directory):
        path.unlink()


def _find_temporary_files(run_directory: Path) -> list[Path]:
    is_finished = RunRecord.read(run_directory).progress.stopped_by
    file_names = (RUN_RECORD_FILE, WEIGHTS_FILE, CHECKPOINT_FILE, RUN_LICENSES_FILE, *TRAINING_DATA_FILES)
    temporary_files = [path for name in file_names for path in run_directory.glob(f".{name}*.partial")]
    if is_finished:
        temporary_files += [path for name in TRAINING_DATA_FILES for path in run_directory.glob(name)]
    return temporary_files

"""Atomic writes of files and directories: a killed process leaves either the old content or the new."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from empathflow.pipeline.storage.locks import acquire_file_lock


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. When the block succeeds, sync that file and rename it to `path`."""
    temporary_path = path.with_name(f".{path.name}.partial")
    temporary_path.unlink(missing_ok=True)  # a killed process may have left a hard link to a published table
    try:
        yield temporary_path
        sync_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def stage_directory(staging_directory: Path, lock_path: Path, *, wait: bool = True) -> Iterator[Path]:
    """Lock `lock_path` and yield `staging_directory`, empty. Delete it on exit, unless it has been committed.

    Files that a killed process left in it are deleted first. Without `wait`, raise BlockingIOError if the lock is held.
    `lock_path` must be outside `staging_directory`: a Windows drive under WSL does not rename a directory that
    contains an open file.
    """
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    with acquire_file_lock(lock_path, wait=wait):
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        try:
            yield staging_directory
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def commit_staged_path(
    staged_path: Path,
    target_path: Path,
    *,
    backup_path: Path | None = None,
    before_rename: Callable[[], None] | None = None,
) -> None:
    """Sync the file or directory `staged_path`, call `before_rename`, and rename it to `target_path`.

    A non-empty directory at `target_path` raises OSError, unless `backup_path` is set: it is then moved there first,
    and restored if the rename fails.
    """
    for path in (*staged_path.rglob("*"), staged_path):
        sync_to_disk(path)
    if before_rename:
        before_rename()
    try:
        if backup_path and target_path.is_dir():
            target_path.rename(backup_path)
        staged_path.rename(target_path)
    finally:
        if backup_path and backup_path.exists() and not target_path.exists():
            backup_path.rename(target_path)
    sync_to_disk(target_path.parent)


def link_or_copy_file(source_path: Path | str, target_path: Path | str) -> None:
    try:
        os.link(source_path, target_path)
    except OSError:  # some file systems have no hard links
        shutil.copyfile(source_path, target_path)


def sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

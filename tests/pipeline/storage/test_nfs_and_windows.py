"""NFS's locking rules and a Windows drive's renaming rule, emulated around the real system calls."""

import errno
import fcntl
import os
from pathlib import Path

import psutil
import pytest

from empathflow import Workspace
from empathflow.pipeline.storage.locks import acquire_file_lock, is_locked
from empathflow.pipeline.storage.versions import list_version_directories
from tests.support.builds import build_tables


@pytest.fixture
def nfs_locking(monkeypatch):
    """NFS implements flock with fcntl locks: a shared lock needs read access, and an exclusive one write access."""
    real_flock = fcntl.flock

    def lock_like_nfs(file, operation):
        access_mode = fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE
        if (operation & ~fcntl.LOCK_NB, access_mode) in ((fcntl.LOCK_SH, os.O_WRONLY), (fcntl.LOCK_EX, os.O_RDONLY)):
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        real_flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", lock_like_nfs)


@pytest.fixture
def windows_renaming(monkeypatch):
    """A directory cannot be renamed while this process has a file in it open or memory-mapped."""

    def wrap_rename(real_rename):
        def rename(source, target):
            directory = Path(source).resolve()
            process = psutil.Process()
            open_files = (*process.open_files(), *(process.memory_maps() if psutil.LINUX else ()))
            if any(directory in Path(file.path).parents for file in open_files):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(source))
            real_rename(source, target)

        return rename

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, wrap_rename(getattr(os, name)))


@pytest.mark.usefixtures("nfs_locking")
def test_file_lock_excludes_conflicting_locks_on_nfs(tmp_path):
    path = tmp_path / "lock"
    with acquire_file_lock(path, shared=True), acquire_file_lock(path, shared=True, wait=False):
        assert not is_locked(path)
        with pytest.raises(BlockingIOError), acquire_file_lock(path, wait=False):
            pass
    with acquire_file_lock(path, wait=False):
        assert is_locked(path)


@pytest.mark.usefixtures("nfs_locking", "windows_renaming")
def test_build_publishes_and_removes_versions_on_nfs_and_windows_drives(tmp_path):
    workspace = Workspace(tmp_path)
    build_tables(tmp_path, gated=True)
    frame = workspace.table("lengths")
    expected_lengths = frame.collect()
    for per_dialogue in (1, 2):
        build_tables(tmp_path, {"knowledge.per_dialogue": per_dialogue}, gated=True)
    assert {result.status for result in workspace.check()} <= {"pass", "warning"}
    assert [directory.name for directory in list_version_directories(tmp_path)] == ["000003", "000004"]
    assert frame.collect().equals(expected_lengths)


@pytest.mark.usefixtures("nfs_locking")
def test_readers_need_no_write_access(workspace, monkeypatch):
    (lock_path := workspace.path / "lock").touch()
    real_open = os.open

    def open_read_only(path, flags, *arguments, **options):
        if Path(path).is_relative_to(workspace.path) and flags & os.O_ACCMODE != os.O_RDONLY:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
        return real_open(path, flags, *arguments, **options)

    monkeypatch.setattr(os, "open", open_read_only)
    with acquire_file_lock(lock_path, shared=True):
        assert workspace.query("select count(*) from samples").item() == 324
    assert {result.status for result in workspace.check()} == {"pass"}

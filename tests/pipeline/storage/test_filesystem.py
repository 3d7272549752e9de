"""Staging and committing of directories."""

import pytest

from empathflow.pipeline.storage.filesystem import commit_staged_path, stage_directory


@pytest.fixture
def target_directory(tmp_path):
    (directory := tmp_path / "target").mkdir()
    (directory / "old").touch()
    return directory


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_stage_directory_starts_empty_and_is_deleted_on_error(tmp_path):
    (tmp_path / "staging" / "stale").mkdir(parents=True)
    with stage_directory(tmp_path / "staging", tmp_path / "lock") as staging_directory:
        assert list_file_names(staging_directory) == []
    with pytest.raises(KeyboardInterrupt), stage_directory(tmp_path / "staging", tmp_path / "lock"):
        raise KeyboardInterrupt
    assert list_file_names(tmp_path) == ["lock"]


def test_stage_directory_preserves_the_files_of_the_lock_holder(tmp_path):
    with stage_directory(tmp_path / "staging", tmp_path / "lock") as staging_directory:
        (staging_directory / "new").touch()
        with pytest.raises(BlockingIOError), stage_directory(staging_directory, tmp_path / "lock", wait=False):
            pass
        assert list_file_names(staging_directory) == ["new"]


def test_commit_staged_path_replaces_a_directory_only_with_a_backup_path(tmp_path, target_directory):
    (tmp_path / "staging" / "new").mkdir(parents=True)
    with pytest.raises(OSError, match=r"not empty|exists"):
        commit_staged_path(tmp_path / "staging", target_directory)
    commit_staged_path(tmp_path / "staging", target_directory, backup_path=tmp_path / "backup")
    assert list_file_names(target_directory) == ["new"]


def test_commit_staged_path_restores_the_backup_if_the_rename_fails(tmp_path, target_directory):
    (staged_path := tmp_path / "staging").mkdir()
    with pytest.raises(FileNotFoundError):
        commit_staged_path(
            staged_path, target_directory, backup_path=tmp_path / "backup", before_rename=staged_path.rmdir
        )
    assert list_file_names(target_directory) == ["old"]

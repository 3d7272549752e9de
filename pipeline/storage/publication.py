"""Publication of a version, by one writer at a time. One rename commits it, so a crash leaves no partial version."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from empathflow.data_contracts.masking_policy import is_masking_enabled
from empathflow.pipeline.storage.checksums import compute_crc32
from empathflow.pipeline.storage.filesystem import commit_staged_path, link_or_copy_file, stage_directory
from empathflow.pipeline.storage.locks import acquire_file_lock, is_locked
from empathflow.pipeline.storage.manifest import Manifest, TableRecord, write_manifest
from empathflow.pipeline.storage.retention import mark_expired_versions
from empathflow.pipeline.storage.versions import (
    TableSnapshot,
    get_rejected_path,
    get_table_path,
    list_version_directories,
    remove_expired_versions,
)

log = logging.getLogger(__name__)

WRITER_LOCK_NAME = ".lock"
STAGING_DIRECTORY_NAME = ".staging"
FORMAT_1_TRASH_DIRECTORY_NAME = ".trash"


@contextmanager
def open_staging_directory(workspace: Path, *, expire_builds: bool = True) -> Iterator[Path]:
    """Acquire the writer lock and yield an empty directory, which is removed on exit unless it is published."""
    lock_path = workspace / "tables" / WRITER_LOCK_NAME
    if is_locked(lock_path):
        log.info("Waiting for another build or analysis of this workspace to finish")
    with stage_directory(workspace / "tables" / STAGING_DIRECTORY_NAME, lock_path) as staging_directory:
        _remove_obsolete_versions(workspace, expire_builds=expire_builds)
        try:
            yield staging_directory
        finally:
            _remove_obsolete_files(workspace, expire_builds=expire_builds)


def publish_version(staging_directory: Path, manifest: Manifest, previous_snapshot: TableSnapshot | None) -> int:
    """Publish `staging_directory`, release `previous_snapshot`, and return the new version's number.

    The tables of `manifest` that are not in `staging_directory` are linked from `previous_snapshot`.
    """
    workspace = staging_directory.parents[1]
    existing_numbers = [int(directory.name) for directory in list_version_directories(workspace)]
    version_number = max([previous_snapshot.number if previous_snapshot else 0, *existing_numbers]) + 1
    if previous_snapshot:
        missing_names = [name for name in manifest["tables"] if not get_table_path(staging_directory, name).exists()]
        link_previous_tables(previous_snapshot, missing_names, staging_directory)
    elif version_number == 1 and is_masking_enabled(manifest):
        from empathflow.pipeline.storage.check_history import clear_examples  # imports Polars

        clear_examples(workspace)  # of failed builds, which left no masking settings to compare with
    records = {name: _add_checksums(record, staging_directory, name) for name, record in manifest["tables"].items()}
    write_manifest(staging_directory, {**manifest, "tables": records})
    commit_staged_path(staging_directory, staging_directory.with_name(f"{version_number:06}"))
    if previous_snapshot:
        previous_snapshot.release()
    return version_number


def _add_checksums(record: TableRecord, staging_directory: Path, table: str) -> TableRecord:
    if "crc32" in record:
        return record
    record = {**record, "crc32": compute_crc32(get_table_path(staging_directory, table))}
    if (rejected_path := get_rejected_path(staging_directory, table)).exists():
        record["rejected_crc32"] = compute_crc32(rejected_path)
    return record


def link_previous_tables(previous_snapshot: TableSnapshot, names: Iterable[str], staging_directory: Path) -> None:
    for name in names:
        link_or_copy_file(previous_snapshot.get_path(name), get_table_path(staging_directory, name))


def try_remove_obsolete_files(workspace: Path) -> None:
    """Remove a killed build's files and expired versions, unless the writer lock is held or `tables/` is read-only."""
    with suppress(OSError), acquire_file_lock(workspace / "tables" / WRITER_LOCK_NAME, wait=False):
        _remove_obsolete_files(workspace, expire_builds=True)


def _remove_obsolete_files(workspace: Path, *, expire_builds: bool) -> None:
    # The staging directory is removed first: on a full disk, the expiry markers need its space.
    shutil.rmtree(workspace / "tables" / STAGING_DIRECTORY_NAME, ignore_errors=True)
    _remove_obsolete_versions(workspace, expire_builds=expire_builds)


def _remove_obsolete_versions(workspace: Path, *, expire_builds: bool) -> None:
    shutil.rmtree(workspace / "tables" / FORMAT_1_TRASH_DIRECTORY_NAME, ignore_errors=True)
    mark_expired_versions(workspace, include_builds=expire_builds)
    remove_expired_versions(workspace)

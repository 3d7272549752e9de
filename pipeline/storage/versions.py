"""Opening the published versions of the tables, and removing those that have expired.

Each publication adds a numbered directory under `tables/`, with one Parquet file per table and a manifest.
The highest number is current. A published directory is immutable, so a reader sees a single build throughout,
and it is not removed while any process has it open.
"""

import functools
import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.data_contracts.settings import Settings
from empathflow.pipeline.storage.checksums import compute_crc32, compute_digest
from empathflow.pipeline.storage.locks import SharedLock, acquire_file_lock
from empathflow.pipeline.storage.manifest import MANIFEST_FILE_NAME, DamagedManifestError, read_manifest
from empathflow.pipeline.storage.manifest import MANIFEST_FORMAT_VERSION as MANIFEST_FORMAT_VERSION
from empathflow.pipeline.storage.manifest import Manifest as Manifest
from empathflow.pipeline.storage.manifest import TableRecord as TableRecord

log = logging.getLogger(__name__)

EXPIRED_MARKER_NAME = ".expired"
"""A writer creates this file in a version's directory, so that the last reader removes the version."""


@dataclass(frozen=True)
class TableSnapshot:
    """The tables of one version. They stay on disk until `release()` or the garbage collection of this object."""

    directory: Path
    manifest: Manifest
    lock: SharedLock | None = field(default=None, compare=False, repr=False)

    @classmethod
    def open(cls, directory: Path) -> "TableSnapshot":
        lock = None
        with suppress(FileNotFoundError):  # read_manifest reports it
            lock = SharedLock(
                directory / MANIFEST_FILE_NAME, functools.partial(remove_expired_versions, directory.parent.parent)
            )
        return cls(directory, read_manifest(directory), lock)

    def release(self) -> None:
        if self.lock:
            self.lock.release()

    @property
    def tables(self) -> dict[str, TableRecord]:
        return self.manifest["tables"]

    @property
    def number(self) -> int:
        return int(self.directory.name)

    @property
    def paths(self) -> dict[str, Path]:
        return {table: self.get_path(table) for table in self.tables}

    @property
    def settings(self) -> Settings:
        return Settings.from_record(self.manifest["settings"])

    def get_path(self, table: str) -> Path:
        """Return the file of `table` for reading. Its content is verified once per process and file stamp."""
        path = self.get_unverified_path(table)
        stat = path.stat()
        record = self.tables[table]
        stamp = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if not _matches_checksum_cached(path, stamp, record["digest"], record.get("crc32")):
            raise _create_damaged_table_error(path)
        return path

    def get_unverified_path(self, table: str) -> Path:
        """Return the file of `table` for listing. Only its size is checked."""
        if table not in self.tables:
            raise create_unknown_name_error("table", table, self.tables)
        path = get_table_path(self.directory, table)
        if not path.exists() or path.stat().st_size != self.tables[table]["bytes"]:
            raise _create_damaged_table_error(path)
        return path


@functools.lru_cache(maxsize=256)
def _matches_checksum_cached(path: Path, stamp: tuple[int, ...], digest: str, crc32: int | None) -> bool:
    try:
        return compute_digest(path) == digest
    except ImportError:
        if crc32 is None:
            log.warning("Only the size of %s was verified: its format-1 manifest needs `pip install xxhash`.", path)
        return crc32 is None or compute_crc32(path) == crc32


def _create_damaged_table_error(path: Path) -> EmpathflowError:
    return EmpathflowError(f"{path} is missing or was changed. Run `empathflow build` to rebuild it.")


def get_rejected_path(version_directory: Path, table: str) -> Path:
    return get_table_path(version_directory / "rejected", table)


def get_table_path(directory: Path, table: str) -> Path:
    return directory / f"{table}.parquet"


def list_version_directories(workspace: Path) -> list[Path]:
    """Return the directory of each published version, oldest first."""
    directories = (directory for directory in (workspace / "tables").glob("*") if directory.name.isdecimal())
    return sorted(directories, key=lambda directory: int(directory.name))


def find_current_snapshot(workspace: Path) -> TableSnapshot | None:
    while directories := list_version_directories(workspace):
        try:
            return TableSnapshot.open(directories[-1])
        except DamagedManifestError:
            if list_version_directories(workspace)[-1:] == directories[-1:]:  # otherwise a build has just replaced it
                raise
    return None


def remove_expired_versions(workspace: Path) -> None:
    """Remove each version that has an expiry marker, unless it has a reader or the workspace is read-only.

    The directory is not renamed first, because a Windows drive refuses that while a file in it is open.
    """
    with suppress(OSError):
        for directory in list_version_directories(workspace)[:-1]:
            if (directory / EXPIRED_MARKER_NAME).exists():
                with suppress(OSError):
                    with acquire_file_lock(directory / MANIFEST_FILE_NAME, wait=False):
                        (directory / MANIFEST_FILE_NAME).unlink()  # no reader can open the version after this
                    for path in set(directory.iterdir()) - {directory / EXPIRED_MARKER_NAME}:
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
                    shutil.rmtree(directory)  # the marker is last, so that an incomplete removal is retried


def open_current_snapshot(workspace: Path) -> TableSnapshot:
    if not (snapshot := find_current_snapshot(workspace)):
        raise EmpathflowError(
            f"{workspace} has no tables yet. Run `empathflow build`, or select another workspace with -w."
        )
    return snapshot


def resolve_snapshot(path: Path) -> TableSnapshot:
    """Open the version directory `path`, or the current version if `path` is a workspace or its `tables/`."""
    if (path / MANIFEST_FILE_NAME).exists():
        return TableSnapshot.open(path)
    return open_current_snapshot(path.parent if path.name == "tables" else path)

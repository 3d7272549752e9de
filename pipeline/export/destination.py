"""Validation and atomic replacement of an export's target path."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.export.request import QUERY_FORMATS, ExportRequest
from empathflow.pipeline.storage.filesystem import commit_staged_path, stage_directory

EXPORT_MANIFEST_FILE = ".empathflow-export"
"""Lists the files that the export wrote, which are the only ones that `overwrite` may remove."""


@contextmanager
def stage_export(workspace: Path, request: ExportRequest) -> Iterator[Path]:
    """Yield a file path to write, or an empty directory to fill. On success, rename it to `request.path`."""
    target = Path(os.path.realpath(request.path))
    try:
        _validate_target_path(target, workspace)
        _check_replaceable(target, request)
        with _create_staging_directory(target) as staging_directory:
            staged_path = staging_directory / "new"
            if request.format not in QUERY_FORMATS:
                staged_path.mkdir()
            yield staged_path
            if staged_path.is_dir():
                (staged_path / EXPORT_MANIFEST_FILE).write_text(
                    json.dumps(sorted(_iter_relative_paths(staged_path))), encoding="utf-8"
                )
            _replace_target(staged_path, target, staging_directory / "old", request)
    except OSError as error:
        raise EmpathflowError(
            f"Cannot export to path={target}: {error}\nChoose a writable directory with enough free disk space."
        ) from error


def _validate_target_path(target: Path, workspace: Path) -> None:
    tables_directory = Path(os.path.realpath(workspace / "tables"))
    for directory in (target, *target.parents):
        if directory == tables_directory or (
            directory.name == "tables" and any(directory.glob("[0-9]*/manifest.json"))
        ):
            raise EmpathflowError(
                f"Cannot export to path={target}: {directory} contains a workspace's tables, "
                "which only a build writes. Choose a path outside it."
            )
    if target == Path.cwd() or os.path.ismount(target):
        raise EmpathflowError(
            f"Cannot replace path={target}: it is the working directory or a mount point. Choose a path inside it."
        )


def _check_replaceable(target: Path, request: ExportRequest) -> None:
    if not target.exists():
        return
    if request.format in QUERY_FORMATS:
        if not target.is_file():
            raise EmpathflowError(f"{target} is not a regular file. Choose a file path, such as rows.{request.format}.")
    elif not target.is_dir():
        raise EmpathflowError(f"{target} is a file, and a {request.format} export is a directory. Choose another path.")
    elif not any(target.iterdir()):
        return
    elif unlisted_path := _find_unlisted_path(target):
        raise EmpathflowError(
            f"Cannot replace path={target}: it contains {unlisted_path}, which no export wrote. "
            "Choose a new or empty directory."
        )
    if not request.overwrite:
        raise EmpathflowError(f"{target} already exists. Pass --overwrite to replace it, or choose another path.")


def _find_unlisted_path(directory: Path) -> str | None:
    try:
        listed_paths = {EXPORT_MANIFEST_FILE, *json.loads((directory / EXPORT_MANIFEST_FILE).read_bytes())}
    except (FileNotFoundError, ValueError, TypeError):
        listed_paths = set()
    return next((name for name in _iter_relative_paths(directory) if name not in listed_paths), None)


def _iter_relative_paths(directory: Path) -> Iterator[str]:
    return (path.relative_to(directory).as_posix() for path in directory.rglob("*"))


@contextmanager
def _create_staging_directory(target: Path) -> Iterator[Path]:
    """Yield a locked, empty directory beside `target`. Its name is fixed, so a later export cleans up after a crash."""
    temporary_directory = target.with_name(f".{target.name}.exporting")
    with ExitStack() as stack:
        try:
            staging_directory = stack.enter_context(
                stage_directory(temporary_directory / "work", temporary_directory / "lock", wait=False)
            )
        except BlockingIOError:
            raise EmpathflowError(f"Another export is writing {target}. Wait for it, or choose another path.") from None
        stack.callback(shutil.rmtree, temporary_directory, ignore_errors=True)
        yield staging_directory


def _replace_target(staged_path: Path, target: Path, backup_path: Path, request: ExportRequest) -> None:
    def prepare_rename() -> None:
        _check_replaceable(target, request)  # again, because files may have been added during the export
        if target.exists():
            shutil.copymode(target, staged_path)  # a private target stays private

    try:
        commit_staged_path(staged_path, target, backup_path=backup_path, before_rename=prepare_rename)
    except PermissionError as error:  # A Windows drive does not rename an open file, or a directory that holds one.
        raise EmpathflowError(
            f"Cannot replace path={target}: {error.strerror}. Close any program that has it or a file in it open, "
            "or choose another path."
        ) from error

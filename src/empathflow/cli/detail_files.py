"""The CSV files of `evaluate --details`. A file is replaced or deleted only if it matches its recorded checksum."""

import hashlib
import io
import logging
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.storage.filesystem import write_file_atomically
from empathflow.rendering.formats import write_csv

log = logging.getLogger(__name__)

FILE_NAMES = ("emotions.csv", "confusion.csv", "replies.csv")
CHECKSUM_FILE = ".empathflow-details"


def validate_detail_files(output_directory: Path) -> list[bytes]:
    """Return the checksum lines of the existing CSV files. Raise if `CHECKSUM_FILE` does not list one of them."""
    checksum_path = output_directory / CHECKSUM_FILE
    recorded_lines = checksum_path.read_bytes().splitlines(keepends=True) if checksum_path.exists() else []
    checksum_lines = []
    for path in (output_directory / name for name in FILE_NAMES):
        if not path.is_symlink() and not path.exists():
            continue
        is_regular_file = path.is_file() and not path.is_symlink()
        if not is_regular_file or (line := _format_checksum(path.name, path.read_bytes())) not in recorded_lines:
            raise EmpathflowError(
                f"Cannot replace {path}: `evaluate --details` has no record of writing it, or it was edited since.\n"
                "Move or delete that file, or pass another directory to --details."
            )
        checksum_lines.append(line)
    return checksum_lines


def write_detail_files(output_directory: Path, tables: Mapping[str, pl.DataFrame]) -> None:
    """Write each of `tables` as NAME.csv, and delete an earlier evaluation's files that are not among them."""
    contents = {f"{name}.csv": _encode_csv(table) for name, table in tables.items()}
    existing_lines = validate_detail_files(output_directory)
    new_lines = [_format_checksum(name, content) for name, content in contents.items()]
    # The old and the new checksums are recorded first, so an interrupted write can be repeated.
    with write_file_atomically(output_directory / CHECKSUM_FILE) as partial_path:
        partial_path.write_bytes(b"".join(existing_lines + new_lines))
    for name in FILE_NAMES:
        if name in contents:
            with write_file_atomically(output_directory / name) as partial_path:
                partial_path.write_bytes(contents[name])
            log.info("Wrote %s", output_directory / name)
        else:
            (output_directory / name).unlink(missing_ok=True)


def _encode_csv(table: pl.DataFrame) -> bytes:
    buffer = io.StringIO(newline="")
    write_csv(table.iter_rows(named=True), table.columns, buffer)
    return buffer.getvalue().encode("utf-8-sig")


def _format_checksum(file_name: str, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {file_name}\n".encode()

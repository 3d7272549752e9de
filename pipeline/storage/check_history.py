"""The file `tables/check_results.parquet`, which contains its own checksum."""

import io
import logging
import zlib
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.storage.filesystem import write_file_atomically
from empathflow.pipeline.storage.locks import acquire_file_lock

log = logging.getLogger(__name__)

HISTORY_LOCK_NAME = ".history.lock"
CHECKSUM_PREFIX = b"empathflow-crc32:"
CHECKSUM_LENGTH = 8
"""The Parquet footer contains the prefix and then this many hexadecimal digits: the CRC-32 of all other bytes."""

CHECK_HISTORY_SCHEMA = pl.Schema(
    {
        "checked_at": pl.Datetime("us", "UTC"),
        "command": pl.String(),
        "version": pl.Int64(),
        "name": pl.String(),
        "status": pl.String(),
        "figure": pl.Float64(),
        "threshold": pl.Float64(),
        "examples": pl.List(pl.String),
    }
)


def read_check_history(workspace: Path) -> pl.DataFrame:
    """Return the verified history. A file from a format-1 release has no checksum until it is next written."""
    if not (path := get_history_path(workspace)).exists():
        return CHECK_HISTORY_SCHEMA.to_frame()
    content = path.read_bytes()
    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        if CHECKSUM_PREFIX not in content or content == _set_checksum(content):
            history = pl.read_parquet(content)
            if history.schema == CHECK_HISTORY_SCHEMA:
                return history
    raise EmpathflowError(f"{path} is damaged. Restore it, or delete it to start a new check history.")


def acquire_history_lock(workspace: Path) -> AbstractContextManager[int]:
    return acquire_file_lock(workspace / "tables" / HISTORY_LOCK_NAME)


def append_rows(workspace: Path, rows: pl.DataFrame) -> None:
    """Append `rows` to the history. The caller holds the history lock."""
    _write_history(workspace, pl.concat([read_check_history(workspace), rows]))


def clear_examples(workspace: Path) -> None:
    """Empty the column `examples`, which may quote unmasked text. Delete a damaged file, which cannot be edited."""
    with acquire_history_lock(workspace):
        try:
            if not (history := read_check_history(workspace)).is_empty():
                _write_history(workspace, drop_examples(history))
        except EmpathflowError:
            log.warning("Deleting %s, which is damaged and may contain unmasked text", get_history_path(workspace))
            get_history_path(workspace).unlink()


def drop_examples(history: pl.DataFrame) -> pl.DataFrame:
    return history.with_columns(pl.col("examples").list.head(0))


def _write_history(workspace: Path, history: pl.DataFrame) -> None:
    buffer = io.BytesIO()
    history.write_parquet(buffer, metadata={"checksum": CHECKSUM_PREFIX.decode() + "0" * CHECKSUM_LENGTH})
    with write_file_atomically(get_history_path(workspace)) as temporary_path:
        temporary_path.write_bytes(_set_checksum(buffer.getvalue()))


def _set_checksum(content: bytes) -> bytes:
    """Return `content` with the digits after `CHECKSUM_PREFIX` set to the CRC-32 of its other bytes."""
    start = content.rindex(CHECKSUM_PREFIX) + len(CHECKSUM_PREFIX)
    head = content[:start]
    tail = content[start + CHECKSUM_LENGTH :]
    return b"%b%0*x%b" % (head, CHECKSUM_LENGTH, zlib.crc32(head + tail), tail)


def get_history_path(workspace: Path) -> Path:
    return workspace / "tables" / "check_results.parquet"

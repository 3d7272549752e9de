"""Validation of rows and files.

Every reader yields frames of `file, line, raw, reason` and its table's columns. `reason` is null for an accepted row,
and otherwise is the reason that is stored in `rejects`.
"""

from collections.abc import Iterable, Iterator

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.io.files import SourceFile

MAX_REJECT_COUNT = 100_000
MAX_RAW_CHARACTERS = 1000
ROW_METADATA_SCHEMA = pl.Schema({"file": pl.String(), "line": pl.Int64(), "raw": pl.String(), "reason": pl.String()})


def compute_reject_reason(*checks: tuple[pl.Expr, str | pl.Expr]) -> pl.Expr:
    """Return the `reason` column: a row's existing reason, or else that of the first check whose predicate is true."""
    reasons = (
        pl.when(predicate).then(pl.lit(reason) if isinstance(reason, str) else reason) for predicate, reason in checks
    )
    return pl.coalesce("reason", *reasons).alias("reason")


def is_duplicate_key(*key_columns: str) -> pl.Expr:
    """Return whether an earlier accepted row has the same values in `key_columns`."""
    return ~pl.struct(*key_columns, pl.col("reason").is_null()).is_first_distinct()


def raise_if_any_rows(rows: pl.DataFrame, message: str) -> None:
    """Raise `message` with the file and line of the first row, unless `rows` is empty."""
    for file, line in rows.select("file", "line").head(1).rows():
        raise EmpathflowError(f"{file}, line {line:,}: {message}")


def _create_reject_rate_error(
    source: object, title: str, rejected_count: int, row_count: int, first_reject: str
) -> EmpathflowError:
    return EmpathflowError(
        f"{source} is mostly unusable as {title}: {rejected_count:,} of {row_count:,} rows were rejected.\n"
        f"The first is {first_reject}. Check the source path and the file's format."
    )


def partition_rejected_rows(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the accepted and the rejected rows of a corpus. Raise if it is empty or more than half is rejected."""
    rejected = rows.select(*ROW_METADATA_SCHEMA).drop_nulls("reason").sort("file", "line")
    if rows.is_empty():
        raise EmpathflowError("No file of sources.dialogues has a row below its header.")
    if 2 * rejected.height > rows.height:
        file, line, _, reason = rejected.row(0)
        first_reject = f"{file}, line {line:,}: {reason}"
        raise _create_reject_rate_error("The corpus", "dialogues", rejected.height, rows.height, first_reject)
    rejected = rejected.unique(["file", "line"], keep="first", maintain_order=True)  # chat messages share a line
    return rows.filter(pl.col("reason").is_null()).drop(*ROW_METADATA_SCHEMA), rejected


class FileReader:
    """One pass over a file, which sets `unterminated_line_number` if the last line has no terminator."""

    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self.unterminated_line_number: int | None = None

    def validate_reject_rate(self, frames: Iterable[pl.DataFrame], title: str) -> Iterator[pl.DataFrame]:
        """Yield `frames` unchanged. Raise if the file is truncated, empty, or more than half rejected."""
        accepted_count = 0
        rejected_count = 0
        first_reject = None
        last_reject = None
        for frame in frames:
            rejects = frame.select("line", "reason").drop_nulls("reason")
            accepted_count += frame.height - rejects.height
            rejected_count += rejects.height
            if rejects.height:
                first_reject = first_reject or rejects.row(0)
                last_reject = rejects.row(-1)
            if rejected_count > max(accepted_count, MAX_REJECT_COUNT):
                break
            yield frame
        if first_reject and rejected_count > accepted_count:
            raise _create_reject_rate_error(
                self.file,
                title,
                rejected_count,
                accepted_count + rejected_count,
                f"line {first_reject[0]:,}: {first_reject[1]}",
            )
        if not accepted_count:
            raise EmpathflowError(f"{self.file} has no rows to use as {title}. Check the source path.")
        if last_reject and last_reject[0] == self.unterminated_line_number:
            raise self.create_truncation_error(f" ({last_reject[1]})")

    def create_truncation_error(self, detail: str = "") -> EmpathflowError:
        return EmpathflowError(
            f"{self.file} looks truncated: it stops within line {self.unterminated_line_number:,}{detail}.\n"
            "Replace it with a complete copy, or remove that line."
        )


def add_null_row_metadata(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with null `file`, `line`, `raw` and `reason` columns, for rows that have no source line."""
    return rows.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in ROW_METADATA_SCHEMA.items())

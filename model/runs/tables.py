"""A run's Parquet files: its copy of the knowledge, and its graphs until it finishes. `run.json` has their digests."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.runs.record import TRAINING_DATA_FILES, RunRecord, create_corrupt_file_error
from empathflow.pipeline.storage.checksums import compute_sha256

KNOWLEDGE_TABLE_COLUMNS = {
    "vocabulary": ["id", "token"],
    "concepts": ["word", "concept", "score"],
    "lexicon": ["word", "intensity"],
    "blocked_words": ["word"],
}
KNOWLEDGE_FILES = tuple(f"{table}.parquet" for table in KNOWLEDGE_TABLE_COLUMNS)


def verify_tables(run_directory: Path, record: RunRecord, file_names: Iterable[str] = KNOWLEDGE_FILES) -> None:
    """Raise EmpathflowError if one of `file_names` is missing or damaged."""
    for file_name in file_names:
        path = run_directory / file_name
        if not path.exists():
            raise EmpathflowError(f"The run {run_directory} is incomplete: {file_name} is missing. Copy all its files.")
        try:
            if file_name not in record.digests:
                _validate_format_1_table(path, record)
            elif compute_sha256(path) != record.digests[file_name]:
                raise ValueError("its SHA-256 does not match")
        except (OSError, ValueError, pa.ArrowException) as error:
            hint = "Restore it from a copy"
            if file_name in TRAINING_DATA_FILES:
                hint += ", or delete it and resume with the same tables"
            raise create_corrupt_file_error(path, error, hint) from error


def _validate_format_1_table(path: Path, record: RunRecord) -> None:
    """Decode every page, since format 1 stored no digest."""
    with pq.ParquetFile(path) as file:
        for index in range(file.num_row_groups):
            file.read_row_group(index).validate(full=True)
        if path.stem in KNOWLEDGE_TABLE_COLUMNS and file.schema_arrow.names != KNOWLEDGE_TABLE_COLUMNS[path.stem]:
            raise ValueError(f"its columns are {file.schema_arrow.names}")
        if path.stem == "vocabulary" and file.read(["id"])["id"].to_pylist() != [*range(record.vocabulary_size)]:
            raise ValueError(f"its IDs do not match vocabulary_size={record.vocabulary_size}")

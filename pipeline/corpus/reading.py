"""Reading all files of a corpus into one frame of rows."""

import logging
from collections import Counter
from itertools import chain

import polars as pl

from empathflow.data_contracts.codes import SPLITS
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.corpus import CorpusSettings
from empathflow.pipeline.corpus import chat_lines as chat
from empathflow.pipeline.corpus.columns import (
    DEFAULT_COLUMN_PATTERNS,
    create_column_mapping_error,
    create_corpus_schema,
)
from empathflow.pipeline.corpus.empathetic_dialogues import (
    EMPATHETIC_SCHEMA,
    create_empathetic_schema,
    read_empathetic_rows,
)
from empathflow.pipeline.corpus.files import get_split_patterns, select_corpus_files
from empathflow.pipeline.sources.catalog import Source
from empathflow.pipeline.sources.io.files import SourceFile, format_file_names, load_archive_members
from empathflow.pipeline.sources.io.rejects import FileReader
from empathflow.pipeline.sources.tabular.reader import ColumnError, TableReader

log = logging.getLogger(__name__)


def read_corpus_rows(source: Source, settings: CorpusSettings, counters: Counter[str]) -> tuple[pl.DataFrame, bool]:
    """Return the rows, each with its `file_split`, and whether they are in EmpatheticDialogues' layout."""
    split_by_path = select_corpus_files(source, settings, counters)
    path_by_file = {str(source.files[path]): path for path in split_by_path}
    has_duplicate_names = len({source.files[path].name for path in split_by_path}) < len(split_by_path)
    frames: dict[str, pl.DataFrame] = {}
    empathetic_paths = set[str]()
    logged_headers = set[tuple[str, ...]]()
    for file in load_archive_members(source.files[path] for path in split_by_path):
        path = path_by_file[str(file)]
        may_be_empty = len(split_by_path) > 1 and not split_by_path[path]  # such as a daily export with no dialogues
        if chat.is_chat_file(file):
            reader = chat.ChatReader(file, settings, counters)
            rows = _validate_file_rows(reader, pl.concat(reader.iter_frames()), chat.FORMAT_DESCRIPTION, may_be_empty)
        elif (table := _open_corpus_table(file, settings)).schema.title == EMPATHETIC_SCHEMA.title:
            rows = read_empathetic_rows(table)
            empathetic_paths.add(path)
        else:
            _log_column_mapping(table, logged_headers)
            rows = _validate_file_rows(
                table.file_reader, pl.concat(table.iter_frames()), table.schema.title, may_be_empty
            )
        file_name = path if has_duplicate_names else file.name
        frames[path] = rows.with_columns(file=pl.lit(file_name), file_split=pl.lit(split_by_path[path], pl.String))
    if empathetic_paths:
        _validate_empathetic_files(source, split_by_path, empathetic_paths, settings)
    return pl.concat((frames[path] for path in split_by_path), how="diagonal"), bool(empathetic_paths)


def _open_corpus_table(file: SourceFile, settings: CorpusSettings) -> TableReader:
    try:
        return TableReader(file, create_empathetic_schema(settings), create_corpus_schema(settings))
    except ColumnError as error:
        # The cause is suppressed, because its message quotes an unmasked line.
        raise create_column_mapping_error(file, error, settings) from None


def _validate_file_rows(reader: FileReader, rows: pl.DataFrame, title: str, may_be_empty: bool) -> pl.DataFrame:
    return rows if may_be_empty and rows.is_empty() else pl.concat(reader.validate_reject_rate([rows], title))


def _log_column_mapping(table: TableReader, logged_headers: set[tuple[str, ...]]) -> None:
    """Log the used and unused columns once per header, so that an unrecognised label or speaker column is noticed."""
    column_indices = table.header.column_indices
    cells = tuple(table.header.cells)
    if cells in logged_headers:
        return
    logged_headers.add(cells)
    mapping = ", ".join(
        f"{column} from {cells[column_indices[column][0]]!r}"
        for column in DEFAULT_COLUMN_PATTERNS
        if column in column_indices
    )
    unused_columns = [cell for index, cell in enumerate(cells) if cell and index not in chain(*column_indices.values())]
    log.info(
        "%s: reading %s%s",
        table.file.name,
        mapping,
        f"; not reading {', '.join(unused_columns)}" if unused_columns else "",
    )


def _validate_empathetic_files(
    source: Source, split_by_path: dict[str, str | None], empathetic_paths: set[str], settings: CorpusSettings
) -> None:
    """Raise if the files mix layouts, or lack one of the three splits that EmpatheticDialogues is published with."""
    if other_paths := split_by_path.keys() - empathetic_paths:
        raise EmpathflowError(
            f"{source.path} has EmpatheticDialogues' columns in {format_file_names(empathetic_paths)}, "
            f"and other columns in {format_file_names(other_paths)}.\n"
            "Keep each corpus in a separate directory."
        )
    if any(split_by_path.values()) and not get_split_patterns(settings):
        for split in (split for split in SPLITS if split not in split_by_path.values()):
            raise EmpathflowError(
                f"{source.path} has no {split}.csv, so it is an incomplete copy of EmpatheticDialogues. "
                f"It holds: {format_file_names(split_by_path)}\n"
                "Add that file, or select these with corpus.train_files, corpus.valid_files and corpus.test_files."
            )

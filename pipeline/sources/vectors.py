"""Reader of word vectors: GloVe, fastText's `.vec`, word2vec as text or binary, or a table."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import takewhile

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.catalog import Source
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.io.lines import LineReader
from empathflow.pipeline.sources.io.rejects import FileReader, compute_reject_reason
from empathflow.pipeline.sources.tabular.binary_formats import ZIP_MAGIC
from empathflow.pipeline.sources.tabular.column_schema import (
    Cells,
    ColumnIndices,
    ColumnSchema,
    is_number,
    parse_number,
)
from empathflow.pipeline.sources.tabular.reader import ColumnError, TableReader
from empathflow.pipeline.sources.word2vec import is_word2vec_binary, read_word2vec_binary

FORMAT_DESCRIPTION = "word vectors (a word, then numbers)"
SAMPLE_LINE_COUNT = 100
LEXICON_RATING_COUNT = 3
"""A table of a word and this many numbers is the VAD lexicon, passed as the wrong source."""
FASTTEXT_MODEL_MAGIC = b"\xba\x16\x4f\x2f"


def read_vectors(source: Source) -> Iterator[pl.DataFrame]:
    """Yield frames of `word` and `vector`. The format is detected from the file's content."""
    file = source.file
    prefix = file.read(4096)
    if prefix.startswith(FASTTEXT_MODEL_MAGIC):
        raise EmpathflowError(f"{file} is a fastText model. Pass the .vec file that is published with it.")
    if is_word2vec_binary(prefix):
        return _validate_vectors(FileReader(file), read_word2vec_binary(file))
    if prefix.startswith(ZIP_MAGIC):
        return _read_table(file, "")
    lines = _read_first_lines(file)
    is_space_separated = 2 * lines["raw"].str.contains(r"[^;,] +[-+.\d]\S*\s*$").sum() >= lines.height
    return _read_text(file, lines) if is_space_separated else _read_table(file, lines["raw"][0])


def _read_text(file: SourceFile, first_lines: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield space-separated vectors. The dimension is the most frequent one in `first_lines`."""
    normalized_lines = _normalize_spaces(first_lines["raw"])
    header = re.fullmatch(r"(\d{1,12}) (\d{1,5})", normalized_lines[0])  # word2vec header: vector count and dimension
    if header and first_lines.height < 3:
        dimension = int(header[2])
    else:
        dimension = max(normalized_lines.str.count_matches(" ").mode().to_list())
    if dimension < 2:
        raise _create_format_error(file, first_lines["raw"][0])
    reader = LineReader(file)
    frames = reader.parse_blocks(partial(_parse_vector_lines, dimension=dimension))
    if header:
        frames = (frame.filter(pl.col("line") > first_lines["line"][0]) for frame in frames)
    row_count = 0
    for frame in _validate_vectors(reader, frames):
        row_count += frame.height
        yield frame
    if header and row_count < int(header[1]):
        raise EmpathflowError(
            f"{file} looks truncated: its header declares {int(header[1]):,} vectors, but it has {row_count:,}.\n"
            "Replace it with a complete copy, or correct the header."
        )


def _read_table(file: SourceFile, first_line: str) -> Iterator[pl.DataFrame]:
    try:
        table = TableReader(
            file,
            ColumnSchema(FORMAT_DESCRIPTION, {}, concatenated_columns=("vector",), infer_indices=_infer_column_indices),
        )
    except ColumnError as error:
        raise _create_format_error(file, first_line) from error
    dimension = len(table.header.column_indices["vector"])
    vector = pl.col("vector")
    values = vector.str.split(" ").list.eval(parse_number(pl.element()).cast(pl.Float32, strict=False))
    reject_reason = compute_reject_reason(
        ((pl.col("word") == "") | (vector.list.len() != dimension), f"not a word and {dimension} numbers")
    )
    return _validate_vectors(
        table.file_reader,
        (frame.with_columns(vector=values).with_columns(reject_reason) for frame in table.iter_frames()),
    )


def _infer_column_indices(cells: Cells) -> ColumnIndices | None:
    """Return the column indices if `cells` is an optional row number, a word and its vector, and otherwise None."""
    vector_start = len(cells) - len(list(takewhile(is_number, reversed(cells))))
    if vector_start in (1, 2) and len(cells) - vector_start > LEXICON_RATING_COUNT:
        return {"word": [vector_start - 1], "vector": list(range(vector_start, len(cells)))}
    return None


def _create_format_error(file: SourceFile, first_line: str) -> EmpathflowError:
    return EmpathflowError(f"{file} does not look like {FORMAT_DESCRIPTION}.\nIt starts: {first_line[:100]!r}")


def _read_first_lines(file: SourceFile) -> pl.DataFrame:
    frames = []
    for frame in LineReader(file).parse_blocks(lambda lines: lines):
        frames.append(frame)
        if sum(map(len, frames)) >= SAMPLE_LINE_COUNT:
            break
    if not frames:
        raise EmpathflowError(f"{file} is empty. Check that it contains word vectors.")
    return pl.concat(frames).head(SAMPLE_LINE_COUNT)


def _normalize_spaces(raw: pl.Series) -> pl.Series:
    """Return the trimmed lines with one space between fields. Other whitespace is kept, since it can be a word."""
    if raw.str.contains_any(["\t", "  "]).any():
        raw = raw.str.replace_all(r"[ \t]+", " ")
    return raw.str.strip_chars_end().str.strip_prefix(" ")


def _parse_vector_lines(lines: pl.DataFrame, dimension: int) -> pl.DataFrame:
    fields, word = pl.col("fields"), pl.col("word")
    # Some GloVe words contain spaces, so the numbers are counted from the end of the line.
    word_field_count = (fields.list.len().cast(pl.Int64) - dimension).clip(0)
    has_extra_number = (word_field_count > 1) & word.str.contains(r" [-+]?\d*\.?\d+([eE][-+]?\d+)?$")
    return (
        lines.lazy()
        .with_columns(fields=_normalize_spaces(lines["raw"]).str.split(" "))
        .with_columns(
            word=fields.list.head(word_field_count).list.join(" ").replace('""""', '"'),  # as pandas writes a quote
            vector=fields.list.tail(dimension).cast(pl.List(pl.Float32), strict=False),
        )
        .with_columns(compute_reject_reason(((word == "") | has_extra_number, f"not a word and {dimension} numbers")))
        .drop("fields")
        .collect()
    )


def _validate_vectors(reader: FileReader, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    return reader.validate_reject_rate(_reject_duplicate_words(map(_reject_invalid_values, frames)), FORMAT_DESCRIPTION)


def _reject_invalid_values(frame: pl.DataFrame) -> pl.DataFrame:
    vector = pl.col("vector")
    return frame.with_columns(
        compute_reject_reason(
            (~vector.list.eval(pl.element().is_finite().fill_null(False)).list.all(), "a value is not a number"),
            ((vector.list.min() == 0) & (vector.list.max() == 0), "the vector is all zeros"),
        )
    )


def _reject_duplicate_words(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    first_lines: dict[str, int] = {}
    for frame in frames:
        rows = frame.select("word", "line", "reason").iter_rows()
        is_duplicate = [not reason and first_lines.setdefault(word, line) != line for word, line, reason in rows]
        yield frame.with_columns(
            compute_reject_reason((pl.lit(pl.Series(is_duplicate, dtype=pl.Boolean)), "repeats an earlier word"))
        )

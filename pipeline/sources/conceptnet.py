"""Reader of the ConceptNet dump, for the `edges` table."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from empathflow.data_contracts.counters import COUNTER_TEXTS
from empathflow.pipeline.sources.catalog import Source
from empathflow.pipeline.sources.io.files import SourceFile
from empathflow.pipeline.sources.io.lines import NEWLINE, Indices, LineReader
from empathflow.pipeline.sources.io.rejects import compute_reject_reason
from empathflow.pipeline.sources.tabular.column_schema import Cells, ColumnIndices, ColumnSchema
from empathflow.pipeline.sources.tabular.reader import TableReader

COLUMNS = ("uri", "relation", "head", "tail", "details")
CONCEPT_PREFIX = "/c/"
DESCRIPTION_TEMPLATE = "ConceptNet edges within the language {}"
SKIPPED_LINES_COUNTER = COUNTER_TEXTS["other_language_lines"]
_DEFAULT_COLUMN_INDICES = {name: [index] for index, name in enumerate(COLUMNS) if index}
_EDGE_URI_PATTERN = re.compile(r"/a/\[(/r/.*?)/,(/c/.*?)/,/?(.*?)/?\]")


def read_edges(source: Source, language: str, counters: Counter[str]) -> Iterator[pl.DataFrame]:
    """Yield the edges whose head and tail are both in `language`, with min-max scaled weights (Eq. 1)."""
    read_file = _read_dump if _has_official_format(source.file) else _read_table
    return read_file(source.file, language, counters)


def _has_official_format(file: SourceFile) -> bool:
    """Return whether `file` has the five tab-separated columns in the published order, without a header."""
    rows = [line.split("\t") for line in file.read(1 << 16).decode(errors="replace").strip("\r\n").split("\n")[:20]]
    edges = [row for row in rows if len(row) == len(COLUMNS) and row[1].startswith("/r/") and "{" in row[-1]]
    has_header = len(rows[0]) == len(COLUMNS) and "/" not in "".join(rows[0])
    return bool(edges) and not has_header and _infer_column_indices(edges[0]) in (None, _DEFAULT_COLUMN_INDICES)


def _read_dump(file: SourceFile, language: str, counters: Counter[str]) -> Iterator[pl.DataFrame]:
    reader = LineReader(file, partial(_select_language_lines, language_prefix=f"{CONCEPT_PREFIX}{language}/"))
    yield from reader.validate_reject_rate(
        reader.parse_blocks(partial(_parse_lines, language=language)), DESCRIPTION_TEMPLATE.format(language)
    )
    # Most lines are skipped without parsing, so truncation in one of them produces no reject.
    if reader.unterminated_line_number and not reader.unterminated_text.rstrip(b'" \t\r').endswith((b"}", b"\n")):
        raise reader.create_truncation_error()
    counters[SKIPPED_LINES_COUNTER] = reader.skipped_line_count


def _read_table(file: SourceFile, language: str, counters: Counter[str]) -> Iterator[pl.DataFrame]:
    """Yield the edges of a re-exported dump, which has another separator, a header, or reordered columns."""
    header_patterns = {
        "relation": ("rel(ation)?",),
        "head": ("head|start|subject|node1",),
        "tail": ("tail|end|object|node2",),
        "details": ("details|json|info|(meta)?data",),
    }
    schema = ColumnSchema(DESCRIPTION_TEMPLATE.format(language), header_patterns, infer_indices=_infer_column_indices)
    table = TableReader(file, schema)
    head = pl.col("head")
    tail = pl.col("tail")
    is_well_formed = (
        pl.col("reason").is_null()
        & head.str.starts_with(CONCEPT_PREFIX)
        & tail.str.contains(f"^({CONCEPT_PREFIX}|http)")
    )
    language_prefix = f"{CONCEPT_PREFIX}{language}/"
    is_foreign = is_well_formed & ~(head.str.starts_with(language_prefix) & tail.str.starts_with(language_prefix))

    def parse_language_edges(rows: pl.DataFrame) -> pl.DataFrame:
        selected_rows = rows.filter(~is_foreign)
        counters[SKIPPED_LINES_COUNTER] += rows.height - selected_rows.height
        return _parse_edges(selected_rows.lazy(), language)

    return table.validate_reject_rate(map(parse_language_edges, table.iter_frames()))


def _infer_column_indices(cells: Cells) -> ColumnIndices | None:
    """Return the column indices if `cells` includes the edge URI, and otherwise None.

    Head and tail have the same format, so only their order in the URI distinguishes them.
    """
    values = [cell.strip().strip("/") for cell in cells]
    detail_indices = [index for index, value in enumerate(values) if value.startswith(("{", '"{'))]
    for uri_match in filter(None, (_EDGE_URI_PATTERN.fullmatch(cell.strip()[:1000]) for cell in cells)):
        parts = [part.strip("/") for part in uri_match.groups()]
        if detail_indices and len({*parts} & {*values}) == len(parts):
            indices = {name: [values.index(part)] for name, part in zip(COLUMNS[1:4], parts, strict=True)}
            return {"details": detail_indices[:1]} | indices
    return None


def _select_language_lines(block: memoryview, language_prefix: str) -> tuple[Indices, Indices]:
    """Return a `LineSelector` result that excludes the well-formed lines with a head or tail in another language.

    These are 90% of the lines, so they are identified by the 8 bytes after their tabs and are never decoded.
    """
    data = np.frombuffer(block, np.uint8)
    separator_offsets = np.flatnonzero(data <= NEWLINE)  # tabs and newlines
    newline_indices = np.flatnonzero(data.take(separator_offsets) == NEWLINE)
    complete_lines = np.flatnonzero(np.diff(newline_indices, prepend=-1) == len(COLUMNS))
    windows = np.ndarray((max(len(block) - 7, 0),), "V8", block, strides=(1,))
    complete_lines = complete_lines[separator_offsets[newline_indices[complete_lines] - 2] + 1 < len(windows)]
    head, tail = (
        windows[separator_offsets[newline_indices[complete_lines] - distance] + 1].view("<u8") for distance in (3, 2)
    )
    is_in_language = _has_prefix(head, language_prefix) & _has_prefix(tail, language_prefix)
    is_foreign = _has_prefix(head, CONCEPT_PREFIX) & ~is_in_language
    is_selected = np.ones(len(newline_indices), bool)
    is_selected[complete_lines[is_foreign & (_has_prefix(tail, CONCEPT_PREFIX) | _has_prefix(tail, "http"))]] = False
    return separator_offsets[newline_indices], np.flatnonzero(is_selected)


def _has_prefix(windows: NDArray[np.uint64], prefix: str) -> NDArray[np.bool_]:
    """Return whether each little-endian 8-byte window starts with `prefix`."""
    mask = (1 << 8 * len(prefix)) - 1
    matches: NDArray[np.bool_] = windows & mask == int.from_bytes(prefix.encode(), "little")
    return matches


def _extract_term(column_name: str, language_prefix: str) -> pl.Expr:
    """Return the term of a concept URI: `bank` for `/c/en/bank/n/wn/group`, or "" for another language."""
    uri = pl.col(column_name)
    term = uri.str.strip_prefix(language_prefix).str.split_exact("/", 0).struct[0].str.strip_chars_end()
    return pl.when(uri.str.starts_with(language_prefix)).then(term).otherwise(pl.lit("")).alias(column_name)


_FIELDS = pl.col("raw").str.split_exact("\t", len(COLUMNS)).struct.rename_fields([*COLUMNS, "surplus"])
_PARSED_COLUMNS = (
    pl.col("relation").str.strip_prefix("/r/").str.strip_chars_end(),
    pl.col("relation").str.starts_with("/r/").alias("has_relation"),
    pl.col("details").str.extract(r'"weight"+: *([^,} ]+)').cast(pl.Float64, strict=False).alias("weight"),
)
_REJECT_REASON = compute_reject_reason(
    (~pl.col("has_relation") | (pl.col("relation") == ""), "the relation is not /r/NAME"),
    ((pl.col("head") == "") | (pl.col("tail") == ""), "an end is not /c/LANGUAGE/TERM"),
    (~pl.col("details").str.contains(r'\}"?\s*$'), "the JSON is cut short"),
    (~pl.col("weight").is_finite().fill_null(False), "the JSON has no numeric weight"),
)


def _parse_lines(lines: pl.DataFrame, language: str) -> pl.DataFrame:
    has_wrong_field_count = pl.col("details").is_null() | pl.col("surplus").is_not_null()
    rows = lines.lazy().with_columns(fields=_FIELDS).unnest("fields")
    reason = compute_reject_reason((has_wrong_field_count, "not 5 tab-separated fields"))
    return _parse_edges(rows.with_columns(reason, file=pl.lit("")), language)


def _parse_edges(rows: pl.LazyFrame, language: str) -> pl.DataFrame:
    return (
        rows.with_columns(
            *_PARSED_COLUMNS,
            *(_extract_term(column_name, f"{CONCEPT_PREFIX}{language}/") for column_name in ("head", "tail")),
        )
        .select("file", "line", "raw", _REJECT_REASON, "head", "relation", "tail", "weight")
        .with_columns(confidence=((pl.col("weight") - 1) / 9).clip(0, 1))
        .collect()
    )

"""Mapping of a table's columns to names, from its header or else from its content."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from empathflow.pipeline.text.tokenizer import normalize_text

ColumnIndices = dict[str, list[int]]
Cells = Sequence[str]


@dataclass(frozen=True)
class ColumnSchema:
    """The columns of one table format. A pattern must fully match `normalize_column_name` of a header cell."""

    title: str
    required: Mapping[str, tuple[str, ...]]  # each column's patterns, in priority order
    optional: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    concatenated_columns: tuple[str, ...] = ()
    """Columns that may match several indices, whose cells are joined with spaces."""
    infer_indices: Callable[[Cells], ColumnIndices | None] | None = None
    """Infers the column indices from a data row, for a table without a header."""
    allows_extra_cell: Callable[[pl.Expr], pl.Expr] | None = None
    """Takes a row's cells, and returns whether one extra cell is valid."""
    has_literal_quotes: bool = False
    """Whether quotes are literal text when the file's content is inconclusive."""

    def find_column_indices(self, header: Cells) -> ColumnIndices:
        names = [normalize_column_name(cell) for cell in header]
        column_indices: ColumnIndices = {}
        for column, patterns in {**self.required, **self.optional}.items():
            matches = (
                [index for index, name in enumerate(names) if re.fullmatch(pattern, name)] for pattern in patterns
            )
            if best_match := next(filter(None, matches), None):
                column_indices[column] = best_match
        return column_indices


def normalize_column_name(name: str) -> str:
    """Return `name` case-folded and without punctuation: `Conversation ID` becomes `conversationid`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name[:200]).casefold())


def parse_number(cell: pl.Expr) -> pl.Expr:
    """Return `cell` as a float, accepting a decimal point or a decimal comma, or null if it is not a number."""
    return normalize_text(cell).str.replace_many({",": ".", "\N{MINUS SIGN}": "-"}).cast(pl.Float64, strict=False)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\u2212]?(\d+[.,\uff0e]?\d*|[.,]\d+)([eE][-+]?\d+)?", cell.strip()[:50]))

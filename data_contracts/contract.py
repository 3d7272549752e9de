"""The base class of table contracts, and foreign keys."""

from dataclasses import dataclass
from typing import ClassVar

import dataframely as dy


@dataclass(frozen=True)
class ForeignKey:
    """Requires each row's `columns` to occur in `table`, in `target_columns` if the column names differ there."""

    columns: tuple[str, ...]
    table: str
    target_columns: tuple[str, ...] | None = None

    @property
    def name(self) -> str:
        return f"{'_'.join(self.columns)}_in_{self.table}"


class Contract(dy.Schema):
    """A table's columns, primary key, named rules and foreign keys.

    Unless `rules_span_rows` is set, each rule reads a single row, so a table is validated one row group at a time.
    """

    references: ClassVar[tuple[ForeignKey, ...]] = ()
    rules_span_rows: ClassVar[bool] = False


def create_fraction_column(description: str, *, nullable: bool = False) -> dy.Float64:
    return dy.Float64(min=0, max=1, nullable=nullable, description=description)

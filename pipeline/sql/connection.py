"""DuckDB connections that can read only a specified set of Parquet files."""

import glob
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb
from duckdb.sqltypes import DuckDBPyType

from empathflow.data_contracts.counters import COUNTER_TEXTS, find_counter_key
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sql.interrupts import cancel_on_interrupt
from empathflow.pipeline.sql.limits import apply_limits, describe_sql_error
from empathflow.pipeline.storage.versions import TableRecord
from empathflow.pipeline.text.languages import CONTENT_WORD_PATTERN, load_stop_words

TALLIES_TABLE = "tallies"


@contextmanager
def open_restricted_connection(views: Mapping[str, Path], language: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a connection that can read only `views`."""
    with open_connection() as connection:
        restrict_to_views(connection, views, {}, language)
        yield connection


@contextmanager
def open_connection() -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a connection with memory and spill limits. SIGINT cancels its statement and raises KeyboardInterrupt."""
    with tempfile.TemporaryDirectory() as spill_directory:
        settings = {
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": spill_directory,
        }
        with duckdb.connect(config=settings) as connection, cancel_on_interrupt(connection.interrupt):  # type: ignore[arg-type]
            try:
                apply_limits(connection, spill_directory)
                yield connection
            except duckdb.OutOfMemoryException as error:
                raise EmpathflowError(describe_sql_error(error)) from error


def restrict_to_views(
    connection: duckdb.DuckDBPyConnection,
    views: Mapping[str, Path],
    unreadable_views: Mapping[str, Path],
    language: str,
) -> None:
    """Create a view of each Parquet file, in the schema `previous` if its name has that prefix, and lock the settings.

    `unreadable_views` appear in the catalog, but DuckDB denies access to every file that is not in `views`.
    """
    connection.execute("create schema previous")
    stop_word_literals = ", ".join(map(quote_literal, load_stop_words(language)))
    is_content_word = f"regexp_matches(word, '{CONTENT_WORD_PATTERN}') and word not in ({stop_word_literals})"
    connection.execute(f"create macro is_content_word(word) as {is_content_word}")
    for name, path in {**unreadable_views, **views}.items():
        pattern = quote_literal(glob.escape(str(path)))
        connection.execute(f"create view {name} as from read_parquet({pattern}, hive_partitioning = false)")
    paths = [str(path) for path in views.values()]
    allowed_path_literals = ", ".join(map(quote_literal, [*paths, *map(glob.escape, paths)]))
    connection.execute(f"set allowed_paths = [{allowed_path_literals}]::text[]")
    connection.execute("set enable_external_access = false; set lock_configuration = true")


def prepare_select(connection: duckdb.DuckDBPyConnection, sql: str) -> duckdb.DuckDBPyRelation:
    """Return the relation of `sql`. Raise EmpathflowError unless it is a single SELECT statement."""
    statements = connection.extract_statements(sql)
    if len(statements) != 1 or statements[0].type not in (duckdb.StatementType.SELECT, duckdb.StatementType.MULTI):
        raise EmpathflowError(
            "A query only reads data, so it must be exactly one SELECT statement, such as: from concepts limit 5"
        )
    text = bytearray(sql.encode())
    for start, _ in duckdb.tokenize(sql):  # it may become a subquery, where a semicolon is invalid
        text[start : start + 1] = text[start : start + 1].replace(b";", b" ")
    if (
        statements[0].type == duckdb.StatementType.MULTI
    ):  # any statement with a PIVOT; only a query parses as a subquery
        # `connection.sql` would run it immediately too, and hold its rows outside the memory limit.
        connection.execute(f"create or replace temporary table pivot_result as from ({text.decode()}\n)")
        return connection.sql("from pivot_result")
    rows = connection.sql(text.decode())
    has_duplicate_names = len(set(rows.columns)) < len(rows.columns)
    return rows.select("*") if has_duplicate_names else rows  # `select *` adds a number to each duplicate


def create_tallies_table(connection: duckdb.DuckDBPyConnection, records: Mapping[str, TableRecord]) -> None:
    """Create `TALLIES_TABLE` with each step's counters from `records`, in the order in which they were recorded."""
    connection.execute(f'create table {TALLIES_TABLE} ("table" text, place integer, what text, count bigint, key text)')
    for table, record in records.items():
        counts = record["counts"] | (
            {COUNTER_TEXTS["rejected_lines"]: record["rejected"]} if record["rejected"] else {}
        )
        rows = [
            f"('{table}', {position}, {quote_literal(label)}, {count}, nullif('{find_counter_key(label) or ''}', ''))"
            for position, (label, count) in enumerate(counts.items(), 1)
        ]
        if rows:
            connection.execute(f"insert into {TALLIES_TABLE} values {', '.join(rows)}")


def convert_columns(
    rows: duckdb.DuckDBPyRelation, convert: Callable[[str, DuckDBPyType], str]
) -> duckdb.DuckDBPyRelation:
    """Return `rows` with each column replaced by the SQL expression `convert(quoted_name, column_type)`."""
    quoted_names = ('"' + name.replace('"', '""') + '"' for name in rows.columns)
    return rows.select(
        ", ".join(
            f"{convert(name, column_type)} as {name}"
            for name, column_type in zip(quoted_names, rows.types, strict=True)
        )
    )


def quote_literal(text: str) -> str:
    """Return `text` as a SQL literal. Binding it would import NumPy and pandas, which is slower than a small query."""
    return "'" + text.replace("'", "''") + "'"

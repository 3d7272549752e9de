"""Running a user's SQL on a workspace. Only DuckDB is imported, unless the query references a table that needs more."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from empathflow.data_contracts.codes import MODEL_LABELED
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.pipeline.build.registry import DERIVED_TABLES, get_external_dependencies
from empathflow.pipeline.sql.connection import (
    TALLIES_TABLE,
    convert_columns,
    create_tallies_table,
    open_connection,
    prepare_select,
    restrict_to_views,
)
from empathflow.pipeline.sql.limits import MEMORY_VARIABLE, describe_sql_error, get_memory_limit, is_limit_error
from empathflow.pipeline.sql.references import find_referenced_names, has_catalog_reference
from empathflow.pipeline.storage.versions import (
    TableSnapshot,
    find_current_snapshot,
    get_table_path,
    open_current_snapshot,
)

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

log = logging.getLogger(__name__)

# These two tables are readable even when no build has been published.
CHECK_RESULTS_TABLE = "check_results"
RATINGS_TABLE = "ratings"
BATCH_ROW_COUNT = 2048


def run_query(workspace: Path, sql: str) -> pl.DataFrame:
    """Return the whole result. DuckDB does not count rows that it has returned, so the limit is applied here too."""
    import polars as pl
    import pyarrow as pa

    with open_query(workspace, sql, pl.exceptions.PolarsError, pa.ArrowException) as (connection, rows):
        memory_limit = get_memory_limit(connection)
        reader = _cast_intervals_to_text(rows).to_arrow_reader(BATCH_ROW_COUNT)
        batches = []
        byte_count = 0
        for batch in read_batches(reader):
            batches.append(batch)
            byte_count += batch.get_total_buffer_size()
            if byte_count > memory_limit:
                raise EmpathflowError(
                    f"The result exceeds the memory limit of {memory_limit >> 20:,} MiB. Select fewer rows, "
                    f"stream them to a file with export(path, query=sql), or raise {MEMORY_VARIABLE}."
                )
        return pl.DataFrame(pl.from_arrow(pa.Table.from_batches(batches, reader.schema), rechunk=False))


def read_batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Yield the batches of `reader`. Arrow reports a failed query as an OSError, which is raised as DuckDB's error."""
    try:
        yield from reader
    except OSError as error:
        raise duckdb.Error(str(error)) from error


def stream_dicts(connection: duckdb.DuckDBPyConnection, rows: duckdb.DuckDBPyRelation) -> Iterator[dict[str, Any]]:
    column_names = rows.columns
    return (
        dict(zip(column_names, row, strict=True)) for row in _stream_tuples(connection, _cast_intervals_to_text(rows))
    )


def stream_json(connection: duckdb.DuckDBPyConnection, rows: duckdb.DuckDBPyRelation) -> Iterator[str | dict[str, Any]]:
    """Yield each row as JSON, which DuckDB writes faster than Python. A row that may hold NaN is parsed into a dict."""
    texts = _stream_tuples(connection, rows.select("to_json(struct_pack(*columns(*)))::text"))
    return (json.loads(text) if "NaN" in text or "Infinity" in text else text for (text,) in texts)


def _stream_tuples(connection: duckdb.DuckDBPyConnection, rows: duckdb.DuckDBPyRelation) -> Iterator[tuple[Any, ...]]:
    """Run the query until its first rows are ready, so that an early failure precedes any output.

    A relation's own `iter_rows` computes the whole result first.
    """
    connection.execute(rows.sql_query())
    return chain.from_iterable(iter(lambda: connection.fetchmany(BATCH_ROW_COUNT), []))


def _cast_intervals_to_text(rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Return `rows` with intervals as text, because neither Polars nor Python has a type for an interval of months."""
    if not any(column_type.id == "interval" for column_type in rows.types):
        return rows
    return convert_columns(
        rows, lambda column, column_type: f"{column}::text" if column_type.id == "interval" else column
    )


@contextmanager
def open_query(
    workspace: Path, sql: str, *error_types: type[Exception]
) -> Iterator[tuple[duckdb.DuckDBPyConnection, duckdb.DuckDBPyRelation]]:
    """Yield a connection and the query's relation. Only the tables that `sql` references are verified and readable.

    A missing derived table is computed first, unless it needs a model. DuckDB's errors and `error_types` in the block
    are raised as `EmpathflowError`.
    """
    caught_types: tuple[type[Exception], ...] = (duckdb.Error, *error_types)
    if re.search(r"[\ud800-\udfff]", sql):
        raise EmpathflowError("The SQL is not valid UTF-8. Check the encoding of its source.")
    with ExitStack() as stack:
        connection = stack.enter_context(open_connection())
        names = find_referenced_names(connection, sql)
        snapshot = _open_snapshot(workspace, names)
        if missing_names := _find_missing_tables(snapshot, names):
            stack.close()  # a derivation opens connections of its own
            snapshot = _derive_missing_tables(workspace, sql, names, missing_names)
            connection = stack.enter_context(open_connection())
        records = snapshot.tables if snapshot else {}
        try:
            yield connection, _bind_query(connection, workspace, snapshot, sql, names)
        except caught_types as error:
            table_names = ", ".join([*records, TALLIES_TABLE, CHECK_RESULTS_TABLE, RATINGS_TABLE])
            hint = f"\nThe tables are: {table_names}. Derived tables, such as overlap, are computed on demand."
            raise EmpathflowError(describe_sql_error(error) + ("" if is_limit_error(error) else hint)) from error
        if labeled_names := sorted(
            name for name in names & records.keys() if MODEL_LABELED in records[name].get("note", "")
        ):
            log.info("The labeller's emotions in %s are %s", " and ".join(labeled_names), MODEL_LABELED)


def _open_snapshot(workspace: Path, names: set[str]) -> TableSnapshot | None:
    if names & {CHECK_RESULTS_TABLE, RATINGS_TABLE}:
        return find_current_snapshot(workspace)
    return open_current_snapshot(workspace)


def _find_missing_tables(snapshot: TableSnapshot | None, names: set[str]) -> set[str]:
    """Return the derived tables among `names` that `snapshot` does not have."""
    return (names & DERIVED_TABLES.keys()) - set(snapshot.tables if snapshot else ())


def _derive_missing_tables(workspace: Path, sql: str, names: set[str], missing_names: set[str]) -> TableSnapshot | None:
    """Derive the tables in `missing_names` that `sql` reads, and return the version that has them.

    `names` can be a superset of the tables in `sql`, so a table is derived only while `sql` fails to bind. Tables that
    need a model come last, because they raise an error.
    """
    snapshot = _open_snapshot(workspace, names)
    for name in sorted(missing_names, key=lambda name: (bool(get_external_dependencies(name)), name)):
        if name not in _find_missing_tables(snapshot, names):  # it was an input of an earlier table
            continue
        if not _has_catalog_error(workspace, snapshot, sql, names):
            break
        from empathflow.pipeline.build.derivation import derive_table_on_demand  # imports Polars

        log.info("Computing the derived table %s, which the query reads", name)
        derive_table_on_demand(workspace, name)
        snapshot = open_current_snapshot(workspace)
    return snapshot


def _has_catalog_error(workspace: Path, snapshot: TableSnapshot | None, sql: str, names: set[str]) -> bool:
    with open_connection() as connection, suppress(duckdb.Error):  # the query itself reports any other error
        try:
            _bind_query(connection, workspace, snapshot, sql, names)
        except duckdb.CatalogException:
            return True
    return False


def _bind_query(
    connection: duckdb.DuckDBPyConnection, workspace: Path, snapshot: TableSnapshot | None, sql: str, names: set[str]
) -> duckdb.DuckDBPyRelation:
    """Restrict `connection` to the tables in `names`, and return the relation of `sql`."""
    lists_tables = has_catalog_reference(names)
    if snapshot:
        verified_paths = {name: snapshot.get_path(name) for name in snapshot.tables if name in names}
        listed_paths = {name: get_table_path(snapshot.directory, name) for name in snapshot.tables if lists_tables}
        restrict_to_views(connection, verified_paths, listed_paths, snapshot.settings.corpus.language)
    else:
        restrict_to_views(connection, {}, {}, Settings().corpus.language)
    _register_result_tables(connection, workspace, {CHECK_RESULTS_TABLE, RATINGS_TABLE} if lists_tables else names)
    if lists_tables or TALLIES_TABLE in names:
        create_tallies_table(connection, snapshot.tables if snapshot else {})
    return prepare_select(connection, sql)


def _register_result_tables(connection: duckdb.DuckDBPyConnection, workspace: Path, names: set[str]) -> None:
    if CHECK_RESULTS_TABLE in names:
        from empathflow.pipeline.storage.check_history import read_check_history

        connection.register(CHECK_RESULTS_TABLE, read_check_history(workspace).to_arrow())
    if RATINGS_TABLE in names:
        from empathflow.pipeline.ratings.study import read_ratings

        connection.register(RATINGS_TABLE, read_ratings(workspace).to_arrow())

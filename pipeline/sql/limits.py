"""The memory and disk limits of a DuckDB connection."""

import os
import shutil

import duckdb

from empathflow.data_contracts.errors import EmpathflowError

MEMORY_VARIABLE = "EMPATHFLOW_SQL_MEMORY"
SPILL_VARIABLE = "EMPATHFLOW_SQL_SPILL"
DEFAULT_MEMORY_BYTES = 4 << 30
DEFAULT_MEMORY_BYTES_PER_THREAD = 256 << 20
DEFAULT_SPILL_BYTES = 16 << 30


def apply_limits(connection: duckdb.DuckDBPyConnection, spill_directory: str) -> None:
    """Set each limit from its environment variable, or else to a default that fits this machine."""
    ((thread_count,),) = connection.execute("select current_setting('threads')").fetchall()
    memory_bytes = max(DEFAULT_MEMORY_BYTES, thread_count * DEFAULT_MEMORY_BYTES_PER_THREAD)
    memory_bytes = min(memory_bytes, get_memory_limit(connection))  # DuckDB's default: 80% of the available memory
    spill_bytes = min(DEFAULT_SPILL_BYTES, shutil.disk_usage(spill_directory).free // 2)
    for setting, variable, default_bytes in (
        ("memory_limit", MEMORY_VARIABLE, memory_bytes),
        ("max_temp_directory_size", SPILL_VARIABLE, spill_bytes),
    ):
        size = os.environ.get(variable) or f"{default_bytes}B"
        try:
            byte_count = _parse_size(connection, "'" + size.replace("'", "''") + "'")
            connection.execute(f"set {setting} = '{byte_count}B'")
        except duckdb.Error as error:
            raise EmpathflowError(f"{variable}={size} is not a valid size. Use a value such as 8GB.") from error


def get_memory_limit(connection: duckdb.DuckDBPyConnection) -> int:
    """Return the connection's memory limit in bytes."""
    return _parse_size(connection, "current_setting('memory_limit')")


def describe_sql_error(error: Exception) -> str:
    """Return the message of `error`, with a hint for an exceeded limit: DuckDB's hint needs SET, which is locked."""
    if not is_limit_error(error):
        return str(error)
    return (
        f"The SQL exceeded its memory or spill limit. {str(error).splitlines()[0]}\n"
        f"Select fewer rows, or raise {MEMORY_VARIABLE} or {SPILL_VARIABLE}, as in {MEMORY_VARIABLE}=16GB."
    )


def is_limit_error(error: Exception) -> bool:
    return isinstance(error, duckdb.OutOfMemoryException) or str(error).startswith("Out of Memory Error")  # from Arrow


def _parse_size(connection: duckdb.DuckDBPyConnection, expression: str) -> int:
    return int(connection.execute(f"select parse_formatted_bytes({expression})").fetchall()[0][0])

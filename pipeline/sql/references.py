"""The names of the tables that a query reads, from DuckDB's syntax tree.

`duckdb.get_table_names` is not used because it also binds the query, and so fails on USING, UNPIVOT and macros.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import duckdb

from empathflow.pipeline.sql.connection import quote_literal

CATALOG_NAME_PATTERN = re.compile(r"show|information_schema|(duckdb|pg|sqlite)_\w+")


def find_referenced_names(connection: duckdb.DuckDBPyConnection, sql: str) -> set[str]:
    """Return the lowercase names of the tables, schemas and table functions in `sql`, and `show` if it lists tables.

    Where only execution can tell, the result is a superset: every word in a table function's arguments, as in
    query_table('samples'), and every word of a statement that has no syntax tree, such as a PIVOT without IN.
    """
    statement = f"select json_serialize_sql({quote_literal(sql)}, skip_null := true, skip_empty := true)"
    with suppress(duckdb.Error, RecursionError):
        tree = json.loads(connection.execute(statement).fetchall()[0][0])
        if not tree["error"]:
            return set(_walk_tree(tree, frozenset()))
    return set(_find_words(sql))


def has_catalog_reference(names: set[str]) -> bool:
    return any(map(CATALOG_NAME_PATTERN.fullmatch, names))


def _walk_tree(node: Any, cte_names: frozenset[str]) -> Iterator[str]:
    if isinstance(node, list):
        for child in node:
            yield from _walk_tree(child, cte_names)
    elif isinstance(node, dict):
        for cte in node.get("cte_map", {}).get("map", []):
            yield from _walk_tree(cte["value"], cte_names)
            cte_names |= {cte["key"].lower()}
        if node.get("type") == "TABLE_FUNCTION":
            yield from _find_words(node["function"])
        elif node.get("show_type") in ("SHOW_SPECIAL", "SHOW_FROM"):
            yield "show"
        elif node.get("type") in ("BASE_TABLE", "SHOW_REF"):
            path = [name.lower() for name in node.get("qualified_name", {}).get("path", [])]
            if len(path) > 1 or cte_names.isdisjoint(path):
                yield from path
        yield from _walk_tree([child for key, child in node.items() if key != "cte_map"], cte_names)


def _find_words(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield from re.findall(r"\w+", node.lower())
    elif isinstance(node, list | dict):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _find_words(child)

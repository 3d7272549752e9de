"""Validation of stored tables against their contracts. `build` and `check` run the same code."""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import Protocol

import polars as pl
import pyarrow as pa

from empathflow.data_contracts.check_result import MAX_EXAMPLE_COUNT, CheckResult, describe_rows
from empathflow.data_contracts.contract import Contract
from empathflow.pipeline.storage.parquet import iter_row_groups, scan_table
from empathflow.pipeline.storage.versions import TableSnapshot, get_table_path

_READ_ERRORS = (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException, UnicodeDecodeError, pa.ArrowException)


class ContractedTable(Protocol):
    """A table's name and contract."""

    @property
    def name(self) -> str: ...

    @property
    def contract(self) -> type[Contract]: ...


def check_published_table(snapshot: TableSnapshot, table: ContractedTable, *, is_intact: bool) -> list[CheckResult]:
    """Return the results of `check_table`, and one for `is_intact`: whether the files match the manifest."""
    name = table.name
    failed_row_count = 0 if is_intact else max(snapshot.tables[name]["rows"], 1)
    file_result = _create_check_result(
        f"{name}.file_is_as_published", failed_row_count, ("the file is missing or differs from its checksum",)
    )
    try:
        return [*check_table(table, snapshot.directory), file_result]
    except _READ_ERRORS as error:
        return [CheckResult(f"{name}.rules", "error", None, examples=(str(error).splitlines()[0],)), file_result]


def check_table(table: ContractedTable, directory: Path) -> list[CheckResult]:
    """Return one result each for the column types, the primary key, each rule and each reference of `table`.

    `directory` contains its file and those of the tables that it references.
    """
    contract = table.contract
    path = get_table_path(directory, table.name)
    rows = scan_table(path)
    key_columns = contract.primary_key()

    def create_rule_result(rule: str, invalid_rows: pl.LazyFrame) -> CheckResult:
        invalid_keys = invalid_rows.select(key_columns).collect()
        return _create_check_result(f"{table.name}.{rule}", invalid_keys.height, _format_examples(invalid_keys))

    expected_schema = contract.create_empty().schema
    if mismatched_columns := sorted({name for name, _ in rows.collect_schema().items() ^ expected_schema.items()}):
        row_count = rows.select(pl.len()).collect().item()
        example = f"column {mismatched_columns[0]}"
        return [_create_check_result(f"{table.name}.columns_and_types", max(row_count, 1), (example,))]
    keys = rows.select(key_columns).collect()
    has_duplicates = keys.n_unique() < keys.height  # much faster than finding the duplicates
    duplicate_keys = keys.lazy().filter(pl.struct(key_columns).is_duplicated() if has_duplicates else False)
    results = [
        _create_check_result(f"{table.name}.columns_and_types", 0, ()),
        create_rule_result("primary_key", duplicate_keys),
    ]
    failure_counts, examples = _apply_rules(contract, path)
    for rule in get_rule_names(contract):
        results.append(_create_check_result(f"{table.name}.{rule}", failure_counts[rule], examples.get(rule, ())))
    for reference in contract.references:
        target_columns = reference.target_columns or reference.columns
        target_rows = scan_table(get_table_path(directory, reference.table))
        unmatched_rows = rows.join(
            target_rows, left_on=reference.columns, right_on=target_columns, how="anti", nulls_equal=True
        )
        results.append(create_rule_result(reference.name, unmatched_rows))
    return results


@cache
def get_rule_names(contract: type[Contract]) -> list[str]:
    """Return the rules that dataframely evaluates, except the primary key, which is checked over the whole table."""
    details = contract.filter(contract.create_empty()).failure.details()
    return [name for name in details.columns if name not in (*contract.column_names(), "primary_key")]


def _apply_rules(contract: type[Contract], path: Path) -> tuple[Counter[str], dict[str, tuple[str, ...]]]:
    """Return the number of rows that fail each rule, and examples of their keys."""
    failure_counts: Counter[str] = Counter()
    examples: dict[str, tuple[str, ...]] = {}
    for frame in [scan_table(path).collect()] if contract.rules_span_rows else iter_row_groups(path):
        failure = contract.filter(frame).failure
        for rule, count in failure.counts().items():
            failure_counts[rule] += count
            invalid_rows = failure.details().filter(pl.col(rule) == "invalid")
            examples.setdefault(rule, _format_examples(invalid_rows.select(contract.primary_key())))
    return failure_counts, examples


def _format_examples(keys: pl.DataFrame) -> tuple[str, ...]:
    return describe_rows(keys.head(MAX_EXAMPLE_COUNT).to_dicts())


def _create_check_result(name: str, failed_row_count: int, examples: tuple[str, ...]) -> CheckResult:
    return (
        CheckResult(name, "error", failed_row_count, examples=examples)
        if failed_row_count
        else CheckResult(name, "pass", 0)
    )

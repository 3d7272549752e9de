"""Execution of the quality gates in DuckDB."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb

from empathflow.data_contracts.check_result import MAX_EXAMPLE_COUNT, CheckResult, CheckStatus, describe_rows
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.build import NO_SOURCE
from empathflow.data_contracts.settings.operations import BUILT_IN_CHECKS
from empathflow.pipeline.quality.gate_files import Gate
from empathflow.pipeline.sql.connection import open_restricted_connection, prepare_select
from empathflow.pipeline.sql.limits import describe_sql_error

HIGHER_IS_BETTER_GATES = ("lexicon_coverage", "vector_coverage", "concept_coverage", "label_balance")
SOURCE_BY_COVERAGE_GATE = {"lexicon_coverage": "vad", "concept_coverage": "conceptnet"}
DRIFT_GATE_NAME = "drift"


@dataclass(frozen=True)
class DriftBaseline:
    """The published state that the drift gate compares a build's tables with."""

    table_paths: Mapping[str, Path]  # the last published tables
    changed_sources: list[str]  # have new content under the same path
    damaged_tables: list[str]  # of `changed_sources`, whose drift therefore cannot be measured
    has_new_corpus_settings: bool  # or a new step, so the last `utterances` may be masked differently


def run_gates(
    gates: list[Gate], tables: Mapping[str, Path], settings: Settings, baseline: DriftBaseline | None = None
) -> list[CheckResult]:
    """Return the result of each gate. Skip drift without a `baseline`, and coverage by a source that is `none`."""
    skipped_names = {
        gate for gate, source in SOURCE_BY_COVERAGE_GATE.items() if settings.get_value(f"sources.{source}") == NO_SOURCE
    }
    gates = [gate for gate in gates if gate.name not in skipped_names]
    baseline_views = {f"previous.{name}": path for name, path in baseline.table_paths.items()} if baseline else {}
    with open_restricted_connection({**tables, **baseline_views}, settings.corpus.language) as connection:
        connection.execute("set variable changed = $1::text[]", [baseline.changed_sources if baseline else []])
        connection.execute("create macro has_new_content(source) as list_contains(getvariable('changed'), source)")
        has_new_corpus_settings = bool(baseline and baseline.has_new_corpus_settings)
        connection.execute("set variable has_new_corpus_settings = $1", [has_new_corpus_settings])
        return [_run_gate(gate, connection, baseline) for gate in gates if baseline or gate.name != DRIFT_GATE_NAME]


def _run_gate(gate: Gate, connection: duckdb.DuckDBPyConnection, baseline: DriftBaseline | None) -> CheckResult:
    threshold = gate.settings.threshold
    higher_is_better = gate.name in HIGHER_IS_BETTER_GATES
    failure_status: CheckStatus = "warning" if gate.settings.level == "warning" else "error"
    if gate.name == DRIFT_GATE_NAME and baseline and baseline.damaged_tables:
        reason = f"the source has new content, but its last table is damaged: {', '.join(baseline.damaged_tables)}"
        return CheckResult(gate.name, failure_status, None, threshold, (reason,))
    try:
        invalid_rows = prepare_select(connection, gate.sql.decode("utf-8-sig"))
        example_rows = [
            dict(zip(invalid_rows.columns, row, strict=True))
            for row in invalid_rows.limit(MAX_EXAMPLE_COUNT).fetchall()
        ]
        if gate.name in BUILT_IN_CHECKS:
            metric_values = [row.pop("figure") for row in example_rows]
            best_value = 1 if higher_is_better else 0
            metric_value = float(metric_values[0] if example_rows else best_value)
        else:
            metric_value = len(invalid_rows)
    except (duckdb.Error, EmpathflowError, UnicodeDecodeError) as error:
        return CheckResult(
            gate.name, failure_status, None, threshold, (f"{gate.name}.sql: {describe_sql_error(error)}",)
        )
    has_passed = metric_value >= threshold if higher_is_better else metric_value <= threshold
    if has_passed:
        return CheckResult(gate.name, "pass", metric_value, threshold)
    return CheckResult(gate.name, failure_status, metric_value, threshold, describe_rows(example_rows))

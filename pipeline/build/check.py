"""The `check` command: validating the published tables against their contracts and the quality gates."""

from pathlib import Path

from empathflow.data_contracts.check_result import CheckResult
from empathflow.pipeline.build.registry import TABLES
from empathflow.pipeline.build.staleness import matches_manifest_digest
from empathflow.pipeline.quality.contracts import check_published_table
from empathflow.pipeline.quality.gate_files import find_gates
from empathflow.pipeline.quality.gates import run_gates
from empathflow.pipeline.quality.history import record_results
from empathflow.pipeline.storage.config_file import load_config
from empathflow.pipeline.storage.versions import open_current_snapshot


def check_workspace(workspace: Path) -> list[CheckResult]:
    """Return and record the check results. The gates run only if every table satisfies its contract."""
    snapshot = open_current_snapshot(workspace)
    gates = find_gates(workspace, load_config(workspace).checks)
    results: list[CheckResult] = []
    for name, table in TABLES.items():
        if name in snapshot.tables:
            results += check_published_table(snapshot, table, is_intact=matches_manifest_digest(snapshot, name))
    if all(result.status == "pass" for result in results):
        results += run_gates(gates, snapshot.paths, snapshot.settings)
    record_results(workspace, results, "check", snapshot.number)
    return results

"""The Prefect artifacts of a build and of a check. User text goes only into table artifacts, which render no markup."""

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from empathflow.data_contracts.check_result import CheckResult
from empathflow.data_contracts.settings.operations import BUILT_IN_CHECKS
from empathflow.flows.artifacts.logs import suppress_artifact_errors
from empathflow.pipeline.build.executor import Build
from empathflow.pipeline.build.registry import BUILD_TABLES, render_lineage_diagram

UNMASKED_NOTICE = "Omitted, because corpus.mask is false"


@suppress_artifact_errors("The build's tables")
def create_build_artifacts(build: Build) -> None:
    records = {name: build.records[name] for name in BUILD_TABLES if name in build.records}
    lines = ["| Table | Rows | Rejected | Reason |", "|---|--:|--:|---|"]
    for name, record in records.items():
        reason = build.plan.stale_reasons.get(name, "(reused)")
        lines.append(f"| {name} | {record['rows']:,} | {record['rejected']:,} | {reason} |")
    lines += ["", "| Table | Rows | Dropped, cut or counted |", "|---|--:|---|"]
    for name, record in records.items():
        lines += [f"| {name} | {count:,} | {counter} |" for counter, count in record["counts"].items()]
    outcome = (
        f"Published as version {build.published_version}." if build.published_version else "**Nothing was published.**"
    )
    diagram = render_lineage_diagram({name: record["rows"] for name, record in records.items()})
    create_markdown_artifact(
        "\n".join([outcome, "", "```mermaid", diagram, "```", "", *lines]), "tables", "Lineage, rows and filters"
    )
    create_checks_artifact(build.results, is_masked=build.plan.settings.corpus.mask)


@suppress_artifact_errors("The checks")
def create_checks_artifact(results: list[CheckResult], *, is_masked: bool) -> None:
    """Create a row per gate and failed rule, and one for all passing rules. Examples are stored only if `is_masked`."""
    reportable_results = [result for result in results if result.is_reportable]
    rows = [
        {
            "check": result.name,
            "status": result.status,
            "figure": "" if result.figure is None else f"{result.figure:.4g}",
            "threshold": f"{result.threshold:g}",
            "examples": _format_examples(result) if is_masked or not result.examples else UNMASKED_NOTICE,
        }
        for result in sorted(reportable_results, key=lambda result: result.status == "pass")
    ]
    rows.append({"check": f"{len(results) - len(reportable_results)} rules of the contracts", "status": "pass"})
    create_table_artifact(rows, "checks", "Check results")


def _format_examples(result: CheckResult) -> str:
    """Return the examples if they are table rows. `rejects`, a user's SQL and an error may quote raw source lines."""
    has_table_rows = result.name in BUILT_IN_CHECKS.keys() - {"rejects"} or "." in result.name
    if not result.examples or (has_table_rows and result.figure is not None):
        return "; ".join(result.examples)
    return 'Run: empathflow query "select name, examples from check_results order by checked_at desc"'

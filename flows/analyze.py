"""The analysis flow: train a labeller if there is none, build the stale derived tables, then write the report."""

from pathlib import Path

from prefect.artifacts import create_table_artifact

from empathflow.data_contracts.settings.operations import ClusterSettings
from empathflow.flows.artifacts.logs import create_png_artifact, send_logs_to_prefect, suppress_artifact_errors
from empathflow.flows.jobs.analysis import AnalysisJob, LazyLabeler, find_edos
from empathflow.flows.redaction.decorators import flow, task
from empathflow.flows.table_tasks import run_table_tasks
from empathflow.pipeline.build.derivation import open_derivation
from empathflow.pipeline.labels.classifier_run import find_labeler_run
from empathflow.pipeline.labels.emotions import has_all_turn_labels
from empathflow.pipeline.report.page import Report, list_report_tables, write_report
from empathflow.pipeline.storage.config_file import load_config
from empathflow.pipeline.storage.config_writer import save_overrides
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.versions import TableSnapshot, open_current_snapshot


@task(name="report", persist_result=False)
def write_report_task(workspace: Path, version: TableSnapshot) -> Report:
    return write_report(workspace, version)


@flow(name="analyze", persist_result=False)
def run_analysis_flow(workspace: Path, job: AnalysisJob) -> Report:
    """Return the report. A labeller is trained before the writer's lock is acquired, because that takes minutes."""
    with send_logs_to_prefect():
        labeler = _resolve_labeler(workspace, job)
        edos = find_edos(workspace, job.overrides)
        with open_derivation(workspace, {"labeller": labeler, "edos": edos}) as derivation:
            report_tables = list_report_tables(derivation.previous_snapshot)
            for names in derivation.iter_stale_table_groups(report_tables, force=job.force):
                run_table_tasks(derivation, names, ClusterSettings())
            derivation.publish()
            save_overrides(workspace, load_config(workspace, job.overrides), job.overrides)
            version = open_current_snapshot(workspace)
        report = write_report_task(workspace, version)
        _create_report_artifacts(report)
        return report


def _resolve_labeler(workspace: Path, job: AnalysisJob) -> LazyLabeler | None:
    """Return the labeller, or None if the corpus has no labels to evaluate one on, or has a label for every turn."""
    version = open_current_snapshot(workspace)
    if run_directory := find_labeler_run(workspace, version.settings):
        return LazyLabeler(job.labeler_directory or run_directory)
    if "labeller_accuracy" not in list_report_tables(version) or has_all_turn_labels(
        scan_table(version.get_path("utterances"))
    ):
        return None
    return LazyLabeler(job.labeler_directory or _train_new_labeler(workspace))


def _train_new_labeler(workspace: Path) -> Path:
    from empathflow.flows.train import train_labeler  # torch is slow to import

    return train_labeler(workspace)


@suppress_artifact_errors("The report")
def _create_report_artifacts(report: Report) -> None:
    """Create the artifacts. Findings may hold user text, so they go in a table: a description renders as Markdown."""
    sentences = report.findings | {chart.title: chart.sentence for chart in report.charts.values()}
    create_table_artifact([{"topic": topic, "finding": text} for topic, text in sentences.items()], "findings")
    for name, chart in report.charts.items():
        create_png_artifact(chart.png.read_bytes(), name.replace("_", "-"), chart.title)

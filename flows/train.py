"""The training flow: derive the tables that the model requires, with a labeller if they need one, then train."""

from pathlib import Path

from empathflow.flows.artifacts.logs import log, send_logs_to_prefect
from empathflow.flows.artifacts.runs import create_run_artifacts, open_progress_reporter
from empathflow.flows.jobs.analysis import LazyLabeler, find_compatible_classifier
from empathflow.flows.jobs.training import TrainingJob, create_training_job
from empathflow.flows.redaction.decorators import flow, task
from empathflow.model.inference.run import Run
from empathflow.model.networks.registry import LABELER_MODEL, get_model_spec
from empathflow.model.training.lifecycle import train_run
from empathflow.pipeline.build.derivation import derive_tables
from empathflow.pipeline.labels.emotions import needs_labeler
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.versions import TableSnapshot, open_current_snapshot


@task(name="train", task_run_name="{job.run_directory.name}", persist_result=False)
def train_task(workspace: Path, version: TableSnapshot, job: TrainingJob) -> None:
    with open_progress_reporter(job.run_directory.name) as report_progress:
        train_run(
            version,
            job.run_directory,
            job.settings,
            preset=job.preset,
            resume=job.resume,
            workspace=workspace,
            report=report_progress,
        )


@task(name="derive", task_run_name="derive {names}", persist_result=False)
def derive_task(output_directory: Path, names: tuple[str, ...], labeler_directory: Path | None) -> None:
    derive_tables(output_directory, names, labeller=LazyLabeler(labeler_directory) if labeler_directory else None)


@flow(name="train", persist_result=False)
def run_training_flow(workspace: Path, job: TrainingJob) -> None:
    with send_logs_to_prefect():
        version = open_current_snapshot(workspace)
        if not job.resume:
            version = ensure_required_tables(workspace, workspace, version, job.settings.train.model)
        _train_and_report(workspace, version, job)


@flow(name="train", persist_result=False)
def run_labeler_training_flow(workspace: Path, job: TrainingJob) -> None:
    """Train a labeller. It needs no derived table, so this flow never starts another."""
    with send_logs_to_prefect():
        _train_and_report(workspace, open_current_snapshot(workspace), job)


def _train_and_report(workspace: Path, version: TableSnapshot, job: TrainingJob) -> None:
    train_task(workspace, version, job)
    create_run_artifacts(Run(job.run_directory, job.settings.train.device), version)


def ensure_required_tables(
    workspace: Path, output_directory: Path, version: TableSnapshot, model: str
) -> TableSnapshot:
    """Derive the tables that `model` requires, and return the version that has them.

    `output_directory` holds `version`. It is `workspace`, or the directory of a sweep that built its own tables.
    """
    if not (table_names := get_model_spec(model).required_tables):
        return version
    labeler_directory = None
    if "pairs" in table_names and needs_labeler(
        scan_table(version.get_path("samples")), scan_table(version.get_path("utterances"))
    ):
        labeler_directory = find_compatible_classifier(workspace) or train_labeler(workspace)
        log.info("Emotions that the corpus lacks are model-labelled by the run %s", labeler_directory.name)
    derive_task(output_directory, table_names, labeler_directory)
    return open_current_snapshot(output_directory)


def train_labeler(workspace: Path) -> Path:
    """Train a labeller with the workspace's settings, and return its run directory."""
    log.info("No finished %s run matches these tables, so one is trained as the labeller", LABELER_MODEL)
    job = create_training_job(workspace, None, None, {"train.model": LABELER_MODEL}, resume=False)
    run_labeler_training_flow(workspace, job)
    return job.run_directory

"""The sweep flow: for each value, build its tables if they differ, then train and evaluate a run per seed."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.flows.artifacts.logs import create_png_artifact, log, send_logs_to_prefect, suppress_artifact_errors
from empathflow.flows.artifacts.runs import create_comparison_artifact
from empathflow.flows.jobs.sweep import SweepJob, SweepPoint
from empathflow.flows.jobs.training import TrainingJob
from empathflow.flows.redaction.decorators import flow, task
from empathflow.flows.table_tasks import build_stale_tables, load_corpus_labeler
from empathflow.flows.train import ensure_required_tables, train_task
from empathflow.model.evaluation.evaluator import evaluate_run
from empathflow.model.evaluation.metrics import Evaluation
from empathflow.model.evaluation.sweep_results import SweepResult, write_sweep_results
from empathflow.model.evaluation.sweep_scores import load_scores, write_scores
from empathflow.model.inference.run import Run
from empathflow.model.runs.record import WEIGHTS_FILE, RunRecord
from empathflow.pipeline.build.plan import BuildPlan, plan_build
from empathflow.pipeline.build.sequence import BuildStages, run_build
from empathflow.pipeline.storage.checksums import compute_digest
from empathflow.pipeline.storage.config_file import load_config
from empathflow.pipeline.storage.locks import acquire_file_lock, is_locked
from empathflow.pipeline.storage.manifest import compute_fingerprint
from empathflow.pipeline.storage.versions import TableSnapshot, open_current_snapshot


@flow(name="sweep", persist_result=False)
def run_sweep_flow(workspace: Path, job: SweepJob) -> SweepResult:
    (job.directory / "scores").mkdir(parents=True, exist_ok=True)
    with send_logs_to_prefect():
        if is_locked(job.directory / ".lock"):
            log.info("Waiting for another sweep named %s to finish", job.directory.name)
        with acquire_file_lock(job.directory / ".lock"):
            published = open_current_snapshot(workspace)
            try:
                scores = {point.value: _run_point(workspace, published, job, point) for point in job.points}
            except KeyboardInterrupt:
                log.warning("Repeat the same sweep command to resume it, including the interrupted run.")
                raise
            sweep = write_sweep_results(job.directory, job.setting_key, scores)
        outcomes = [seeds[0].outcomes for seeds in scores.values()]
        if len(outcomes) > 1 and all(outcomes[0].equals(outcome) for outcome in outcomes):
            log.warning(
                "All values gave identical results, so %s has no effect with these settings and this training budget",
                job.setting_key,
            )
        _create_sweep_artifacts(sweep)
        return sweep


@task(name="evaluate", task_run_name="evaluate {run_directory.name}", persist_result=False)
def evaluate_task(
    run_directory: Path, settings: Settings, version: TableSnapshot, split: str, scores_path: Path
) -> None:
    run = Run(run_directory, settings.train.device).with_decoding(**asdict(settings.decoding))
    write_scores(evaluate_run(run, version, split), scores_path)


def _run_point(workspace: Path, published: TableSnapshot, job: SweepJob, point: SweepPoint) -> list[Evaluation]:
    """Return one evaluation per seed. A score file's name hashes its inputs, so a repeated sweep reuses the file."""
    plan = plan_build(workspace, load_config(workspace, point.build_overrides)) if point.build_overrides else None
    graphs_provenance = plan.provenance["graphs"] if plan else published.tables["graphs"]["made_from"]
    score_inputs = (compute_fingerprint(graphs_provenance), job.split, point.decoding)
    evaluations = []
    version = None
    with ExitStack() as stack:
        for run_directory, training_settings in point.runs:
            settings = replace(training_settings, decoding=point.decoding)
            if not _is_finished(run_directory) or not _get_scores_path(job, run_directory, score_inputs).exists():
                version = version or (
                    stack.enter_context(_build_temporary_tables(plan, job.directory)) if plan else published
                )
                training_job = TrainingJob(run_directory, training_settings, job.preset, resume=run_directory.exists())
                _train_if_unfinished(workspace, job.directory if plan else workspace, version, training_job)
                scores_path = _get_scores_path(job, run_directory, score_inputs)
                evaluate_task(run_directory, settings, version, job.split, scores_path)
            scores_path = _get_scores_path(job, run_directory, score_inputs)
            evaluations.append(load_scores(scores_path, run_directory, settings, job.split))
    return evaluations


def _train_if_unfinished(workspace: Path, output_directory: Path, version: TableSnapshot, job: TrainingJob) -> None:
    if job.resume and RunRecord.read(job.run_directory).graphs_digest != version.tables["graphs"]["digest"]:
        raise EmpathflowError(
            f"The run {job.run_directory} was trained on different graphs. Use another --name, or delete that run."
        )
    if not job.resume:
        version = ensure_required_tables(workspace, output_directory, version, job.settings.train.model)
    if not _is_finished(job.run_directory):
        train_task(workspace, version, job)


def _is_finished(run_directory: Path) -> bool:
    return run_directory.exists() and RunRecord.read(run_directory).progress.stopped_by is not None


def _get_scores_path(job: SweepJob, run_directory: Path, inputs: object) -> Path:
    digest = hashlib.sha256(repr((compute_digest(run_directory / WEIGHTS_FILE), inputs)).encode()).hexdigest()[:12]
    return job.directory / "scores" / f"{run_directory.name}-{digest}.parquet"


@contextmanager
def _build_temporary_tables(plan: BuildPlan, sweep_directory: Path) -> Iterator[TableSnapshot]:
    """Yield the published tables with those that `plan` changes rebuilt. They are removed when the block exits."""
    stages = BuildStages(
        create_plan=lambda: plan,
        load_labeler=load_corpus_labeler,
        build_tables=build_stale_tables,
        run_quality_gates=lambda build: build.run_quality_gates(accept_drift=True),
    )
    shutil.rmtree(sweep_directory / "tables", ignore_errors=True)
    try:
        run_build(sweep_directory, stages)
        version = open_current_snapshot(sweep_directory)
        try:
            yield version
        finally:
            version.release()  # NFS cannot remove a directory that holds an open file
    finally:
        shutil.rmtree(sweep_directory / "tables", ignore_errors=True)


@suppress_artifact_errors("The sweep's results")
def _create_sweep_artifacts(sweep: SweepResult) -> None:
    create_comparison_artifact(sweep.rows)
    create_png_artifact((sweep.directory / "figure.png").read_bytes(), "sweep-figure", "With 95% intervals")

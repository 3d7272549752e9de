"""The build flow: the stages of `run_build` as Prefect tasks."""

from pathlib import Path
from typing import Any

from empathflow.data_contracts.settings.operations import Config
from empathflow.flows.artifacts.logs import send_logs_to_prefect
from empathflow.flows.artifacts.tables import create_build_artifacts
from empathflow.flows.redaction.decorators import flow, task
from empathflow.flows.table_tasks import build_stale_tables, load_corpus_labeler
from empathflow.pipeline.build.executor import Build
from empathflow.pipeline.build.plan import BuildPlan, plan_build
from empathflow.pipeline.build.sequence import BuildStages, run_build
from empathflow.pipeline.quality.history import record_results
from empathflow.pipeline.storage.config_file import load_config
from empathflow.pipeline.storage.config_writer import save_overrides


@task(name="find sources", persist_result=False)
def plan_build_task(workspace: Path, config: Config, force: bool) -> BuildPlan:
    return plan_build(workspace, config, force=force)


@task(name="quality gates", persist_result=False)
def run_quality_gates_task(build: Build, accept_drift: bool) -> None:
    build.run_quality_gates(accept_drift=accept_drift)


@task(name="publish", persist_result=False)
def publish_task(build: Build) -> None:
    build.publish()


@flow(name="build", persist_result=False)
def run_build_flow(workspace: Path, overrides: dict[str, Any], force: bool = False, accept_drift: bool = False) -> None:
    """Build the stale tables. The settings are read and saved under the writer's lock, so they match the tables."""
    stages = BuildStages(
        create_plan=lambda: plan_build_task(workspace, load_config(workspace, overrides), force),
        load_labeler=load_corpus_labeler,
        build_tables=build_stale_tables,
        run_quality_gates=lambda build: run_quality_gates_task(build, accept_drift),
        publish=publish_task,
        on_success=lambda plan: save_overrides(workspace, plan.settings, overrides),
        on_exit=_report_build,
    )
    with send_logs_to_prefect():
        run_build(workspace, stages)


def _report_build(build: Build) -> None:
    is_masked = build.settings.corpus.mask
    record_results(build.workspace, build.results, "build", build.published_version, is_masked=is_masked)
    create_build_artifacts(build)

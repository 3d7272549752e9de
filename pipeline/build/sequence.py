"""The sequence of a build: lock, plan, compute the stale tables, run the quality gates, publish."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from empathflow.pipeline.build.executor import Build
from empathflow.pipeline.build.plan import BuildPlan
from empathflow.pipeline.corpus.labeler import Labeler
from empathflow.pipeline.storage.publication import open_staging_directory

log = logging.getLogger(__name__)


def _do_nothing(_: object) -> None:
    pass


@dataclass(frozen=True)
class BuildStages:
    """How a caller runs each stage, for example as a Prefect task. All are called under the writer's lock."""

    create_plan: Callable[[], BuildPlan]
    load_labeler: Callable[[BuildPlan], Labeler | None]
    build_tables: Callable[[Build], None]
    run_quality_gates: Callable[[Build], None]
    publish: Callable[[Build], None] = Build.publish
    on_success: Callable[[BuildPlan], None] = _do_nothing  # also called if the tables were up to date
    on_exit: Callable[[Build], None] = _do_nothing  # called after a build has succeeded or failed


def run_build(output_directory: Path, stages: BuildStages) -> None:
    """Publish a version under `output_directory`, unless that is the plan's workspace and it is up to date."""
    with open_staging_directory(output_directory) as staging_directory:
        plan = stages.create_plan()
        if output_directory == plan.workspace and not plan.has_changes:
            log.info("The tables are up to date")
            stages.on_success(plan)
            return
        build = Build(plan, staging_directory, stages.load_labeler(plan))
        try:
            stages.build_tables(build)
            stages.run_quality_gates(build)
            stages.publish(build)
            stages.on_success(plan)
        finally:
            stages.on_exit(build)

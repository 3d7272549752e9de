"""One Prefect task per stale table, started as soon as its inputs are built."""

from collections.abc import Iterable
from importlib import import_module

from prefect.futures import PrefectFuture, wait

from empathflow.data_contracts.settings.operations import ClusterSettings
from empathflow.flows.dask_executor import open_shard_mapper
from empathflow.flows.jobs.analysis import LazyLabeler
from empathflow.flows.redaction.decorators import task
from empathflow.pipeline.build.code_digest import list_step_modules
from empathflow.pipeline.build.executor import Build, TableExecutor
from empathflow.pipeline.build.plan import BuildPlan
from empathflow.pipeline.build.registry import TABLES
from empathflow.pipeline.labels.classifier_run import find_labeler_run


@task(task_run_name="{name}", persist_result=False)
def build_table_task(executor: TableExecutor, name: str) -> None:
    executor.build_table(name)


def load_corpus_labeler(plan: BuildPlan) -> LazyLabeler | None:
    """Return the run that `corpus.labelled_by` names, or None if that setting is empty."""
    run_directory = find_labeler_run(plan.workspace, plan.settings)
    return LazyLabeler(run_directory) if run_directory else None


def build_stale_tables(build: Build) -> None:
    run_table_tasks(build, build.stale_reasons, build.plan.settings.cluster)


def run_table_tasks(executor: TableExecutor, names: Iterable[str], cluster: ClusterSettings) -> None:
    """Build the tables `names`, which are in topological order, concurrently. Raise the first failure.

    An on-demand table that runs a model is slow, so it is built in this thread, which receives Ctrl-C. No other table
    in `names` may be its input or depend on it.
    """
    tables = [TABLES[name] for name in names]
    model_tables = [table for table in tables if table.is_on_demand and table.external_dependencies]
    for table in tables:
        for module_name in list_step_modules(table):
            import_module(module_name)  # here, so that the tasks' threads do not import concurrently
    futures: dict[str, PrefectFuture[None]] = {}
    try:
        with open_shard_mapper(cluster, is_required=any(table.is_sharded for table in tables)) as executor.map_shards:
            for table in tables:
                if table not in model_tables:
                    inputs = [futures[name] for name in table.resolve_inputs(executor.settings) if name in futures]
                    futures[table.name] = build_table_task.submit(executor, table.name, wait_for=inputs)  # type: ignore[call-overload]
            for table in model_tables:
                build_table_task(executor, table.name)
            wait(list(futures.values()))
    except BaseException as error:
        is_table_failure = isinstance(error, Exception) and executor.failure is not None
        executor.interrupt()
        wait(list(futures.values()))  # the tasks must stop writing before the staging directory is removed
        if not is_table_failure:
            raise
    if executor.failure:
        raise executor.failure
    for future in futures.values():
        future.result()  # raises if Prefect itself failed a task

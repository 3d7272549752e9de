"""Time the features of one workspace through the command line, Python, the Prefect UI's server and HTTP."""

import json
import logging
import os
import shlex
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from features import FEATURES, HISTORY_COUNT, RUN_NAME, Feature
from measure import (
    EMPATHFLOW_MODULE_ARGUMENTS,
    ResourceUsage,
    measure_median_usage,
    measure_python_process,
    measure_resource_usage,
)
from serving import CLIENT_COUNT, ServerClient, start_server

from empathflow import Workspace, compare

DUCKDB_COPY_SCRIPT = """
import duckdb, pathlib, sys
tables_directory, output_path, file_format, *queries = sys.argv[1:]
for query in queries:
    table = query.split()[1]
    file_query = query.replace(table, repr(f"{tables_directory}/{table}.parquet"))
    duckdb.execute(f"copy ({file_query}) to '{output_path}' (format {file_format})")
"""
SERVER_MODULE = "empathflow.flows.server.process"
PRELOADED_MODULES = (
    "flows.analyze",
    "flows.build",
    "flows.jobs.evaluation",
    "flows.sweep",
    "pipeline.graphs.explain",
    "pipeline.query",
)


def sample_test_histories(workspace: Workspace, count: int) -> list[list[str]]:
    histories = workspace.query("select history from samples where split = 'test' order by sample_id")["history"]
    return histories.sample(count, with_replacement=count > len(histories), shuffle=True, seed=0).to_list()


def time_features(
    workspace: Workspace, ui_process: psutil.Process, *, is_large: bool
) -> Iterator[tuple[str, str, ResourceUsage]]:
    """Yield (feature title, interface, resource usage) for every feature. `workspace` needs only its settings."""
    output_path = workspace.path.with_name("out")
    name_count = 0
    with ProcessPoolExecutor(1, get_context("spawn"), _import_modules) as executor:
        worker_process = psutil.Process(executor.submit(os.getpid).result())

        def measure_feature(feature: Feature, interface: str, name: str) -> ResourceUsage:
            if output_path.is_dir():
                shutil.rmtree(output_path)
            else:
                output_path.unlink(missing_ok=True)
            if interface == "CLI":
                arguments = _build_cli_arguments(workspace, feature, output_path, name)
                return measure_python_process(*EMPATHFLOW_MODULE_ARGUMENTS, *arguments, "-w", workspace.path)
            if interface == "Python":
                task = partial(_time_python_expression, workspace.path, feature.python_expression, output_path, name)
                return measure_resource_usage(lambda: executor.submit(task).result(), lambda: [worker_process])
            if interface == "UI":
                return measure_resource_usage(
                    partial(_time_deployment_run, *feature.ui_deployment, name),
                    partial(_list_flow_processes, ui_process),
                )
            tables_directory = Path(workspace.tables()[0]["path"]).parent
            return measure_python_process(
                "-c", DUCKDB_COPY_SCRIPT, tables_directory, output_path, *feature.duckdb_copy_arguments
            )

        for feature in FEATURES:
            if "{name}" in feature.cli_arguments:
                name_count += 1
            for interface in ["CLI"] if is_large and feature.is_slow else _list_interfaces(feature):
                measure = partial(measure_feature, feature, interface, f"{interface}-{name_count}")
                yield feature.title, interface, measure_median_usage(measure) if feature.is_repeatable else measure()
    yield from _time_http_features(workspace, study_name=f"CLI-{name_count}")


def _list_interfaces(feature: Feature) -> list[str]:
    invocations = {
        "CLI": feature.cli_arguments,
        "Python": feature.python_expression,
        "UI": feature.ui_deployment,
        "DuckDB": feature.duckdb_copy_arguments,
    }
    return [interface for interface, invocation in invocations.items() if invocation]


def _build_cli_arguments(workspace: Workspace, feature: Feature, output_path: Path, name: str) -> list[str]:
    histories = [[]]
    histories_path = output_path.with_name("histories.jsonl")
    if "{turns}" in feature.cli_arguments or "{histories}" in feature.cli_arguments:
        histories = sample_test_histories(workspace, HISTORY_COUNT)
        histories_path.write_text("".join(json.dumps({"history": history}) + "\n" for history in histories))
    paths = {"out": shlex.quote(str(output_path)), "histories": shlex.quote(str(histories_path))}
    return shlex.split(feature.cli_arguments.format(name=name, turns=shlex.join(histories[0]), **paths))


def _import_modules() -> None:
    """Import `PRELOADED_MODULES`, to model a long-running program."""
    logging.disable(logging.WARNING)
    for module in PRELOADED_MODULES:
        import_module(f"empathflow.{module}")


@cache
def _load_cached_run(workspace_path: Path) -> Any:
    return Workspace(workspace_path).run(RUN_NAME)


def _time_python_expression(workspace_path: Path, expression: str, output_path: Path, name: str) -> float:
    workspace = Workspace(workspace_path)
    namespace = {"workspace": workspace, "out": output_path, "name": name, "compare": compare}
    if "turns" in expression or "histories" in expression:
        histories = sample_test_histories(workspace, HISTORY_COUNT)
        namespace |= {"histories": histories, "turns": histories[0]}
    if "run" in expression:
        namespace["run"] = _load_cached_run(workspace_path)
    start_time = time.perf_counter()
    eval(expression, namespace)
    return time.perf_counter() - start_time


def _time_deployment_run(deployment: str, parameter_template: dict[str, Any], name: str) -> float:
    """Return the seconds from the request that the UI's form sends to the flow run's final state."""
    from prefect.deployments import run_deployment

    parameters = {key: name if value == "{name}" else value for key, value in parameter_template.items()}
    flow_run = run_deployment(f"{deployment}/{deployment}", parameters=parameters, poll_interval=1)
    assert flow_run.state.is_completed(), flow_run.state.message
    time.sleep(1)  # let the flow run's process exit
    return (flow_run.state.timestamp - flow_run.created).total_seconds()


def _list_flow_processes(ui_process: psutil.Process) -> list[psutil.Process]:
    return [child for child in ui_process.children() if SERVER_MODULE not in " ".join(child.cmdline())]


def _time_http_features(workspace: Workspace, study_name: str) -> Iterator[tuple[str, str, ResourceUsage]]:
    bodies = [{"history": history} for history in sample_test_histories(workspace, HISTORY_COUNT)]
    chat_body = {"model": RUN_NAME, "messages": [{"role": "user", "content": bodies[0]["history"][-1]}]}

    def measure_request(client: ServerClient, path: str, body: object) -> ResourceUsage:
        return measure_resource_usage(
            lambda: median(client.measure_latencies(path, [body] * 15)), lambda: [client.process]
        )

    with start_server(workspace, "serve", RUN_NAME) as client:

        def send_concurrent_requests() -> None:
            client.measure_latencies("/reply", bodies, CLIENT_COUNT)

        yield "Reply", "HTTP", measure_request(client, "/reply", bodies[0])
        yield "Chat completion", "HTTP", measure_request(client, "/v1/chat/completions", chat_body)
        yield "Explain", "HTTP", measure_request(client, "/graph", bodies[0])
        concurrent_usage = measure_resource_usage(send_concurrent_requests, lambda: [client.process])
        yield f"{HISTORY_COUNT:,} replies", "HTTP", concurrent_usage
    with start_server(workspace, "rate", "serve", study_name) as client:
        yield "A rater's next item", "HTTP", measure_request(client, "/next", {"rater": "one"})

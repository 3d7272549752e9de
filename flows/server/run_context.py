"""The context of a deployment's flow run: its workspace, its form values, and the lock that prevents overlap."""

import functools
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.settings import PREFECT_API_URL
from prefect.states import Cancelled

from empathflow.data_contracts.errors import EmpathflowError, RedactedError
from empathflow.data_contracts.settings import flatten_mapping
from empathflow.flows.artifacts.logs import log, send_logs_to_prefect
from empathflow.flows.redaction.decorators import flow
from empathflow.flows.server.connection import CLIENTS_LOCK
from empathflow.flows.server.proxy import restore_proxy_variables
from empathflow.flows.server.stale_runs import delete_late_runs
from empathflow.pipeline.storage.locks import acquire_file_lock
from empathflow.startup import configure_garbage_collector

WORKSPACE_VARIABLE = "EMPATHFLOW_WORKSPACE"
LABEL_VARIABLE = "EMPATHFLOW_SERVED_LABEL"
CANCELLATION_MESSAGE = "The flow run was cancelled. Set resume to continue a training run from its checkpoint."


def get_served_workspace() -> Path:
    """Return the serving process's workspace. It is not a form field, as its path differs between machines."""
    return Path(os.environ[WORKSPACE_VARIABLE])


def get_deployment_lock_path(name: str) -> Path:
    """Return the lock file that a run of deployment `name` holds.

    Prefect's concurrency limit is not used, as it never releases the slot if the server is killed during a run.
    """
    return get_served_workspace() / "prefect" / f"{name}@{os.environ[LABEL_VARIABLE]}.lock"


def deployment(function: Callable[..., None]) -> Flow[..., Any]:
    """Return `function` as a flow of the same name whose runs never overlap.

    While one run is active, a scheduled run is skipped and a manually started run waits.
    """
    name = function.__name__

    @functools.wraps(function)
    def run_exclusively(*args: Any, **kwargs: Any) -> State[Any] | None:
        configure_garbage_collector()
        with restore_proxy_variables(PREFECT_API_URL.value()), send_logs_to_prefect(), ExitStack() as stack:
            stack.enter_context(acquire_file_lock(get_served_workspace() / "prefect" / CLIENTS_LOCK, shared=True))
            if (run := _get_flow_run()).auto_scheduled and run.deployment_id:
                delete_late_runs(run.deployment_id)
            try:
                stack.enter_context(acquire_file_lock(get_deployment_lock_path(name), wait=False))
            except BlockingIOError:
                if run.auto_scheduled:
                    return Cancelled(name="Skipped", message=f"The previous {name} was still running.")
                log.info("Waiting for the previous %s to finish", name)
                stack.enter_context(acquire_file_lock(get_deployment_lock_path(name)))
            try:
                function(*args, **kwargs)
            except KeyboardInterrupt:
                return Cancelled(message=CANCELLATION_MESSAGE)
            except TerminationSignal:
                # Training replaces Prefect's signal handler, so Prefect would report a cancellation as a crash.
                with get_client(sync_client=True) as client:
                    if client.read_flow_run(run.id).state_type != StateType.CANCELLING:
                        raise
                return Cancelled(message=CANCELLATION_MESSAGE)
            except Exception as error:
                _log_to_console(error.original if isinstance(error, RedactedError) else error)
                raise
        return None

    return flow(name=name, persist_result=False)(run_exclusively)


def get_form_overrides(**sections: Mapping[str, Any]) -> dict[str, Any]:
    """Return the form's values by dotted key. A scheduled run has none, even one that an older release queued."""
    return {} if _get_flow_run().auto_scheduled else flatten_mapping(sections)


def _log_to_console(error: BaseException) -> None:
    """Write the full message to the output of `empathflow ui`. Prefect may get only a redacted one."""
    exc_info = None if isinstance(error, EmpathflowError) else error
    log.error("Flow run %s failed: %s", _get_flow_run().name, error, exc_info=exc_info, extra={"send_to_api": False})


def _get_flow_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context is not None
    assert context.flow_run is not None
    return context.flow_run

"""Cleanup of the flow runs that downtime or a crash leaves in the server."""

from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed


def delete_late_runs(deployment_id: UUID, *, keep_count: int = 0) -> None:
    """Delete the deployment's overdue auto-scheduled runs, except for the latest `keep_count`."""
    overdue_filter = {"expected_start_time": {"before_": datetime.now(UTC)}, "tags": {"all_": ["auto-scheduled"]}}
    late_runs = _list_flow_runs(deployment_id, ["SCHEDULED"], overdue_filter)
    late_runs.sort(key=lambda run: str(run.expected_start_time), reverse=True)
    with get_client(sync_client=True) as client:
        for run in late_runs[keep_count:]:
            with suppress(ObjectNotFound):
                client.delete_flow_run(run.id)


def mark_runs_crashed(deployment_id: UUID) -> None:
    """Mark the deployment's active runs as crashed. Call this only if no process is executing the deployment."""
    with get_client(sync_client=True) as client:
        for run in _list_flow_runs(deployment_id, ["PENDING", "RUNNING", "CANCELLING"], {}):
            client.set_flow_run_state(run.id, Crashed(message="The flow run's process was killed."), force=True)


def _list_flow_runs(deployment_id: UUID, state_types: list[str], conditions: dict[str, object]) -> list[FlowRun]:
    flow_run_filter = FlowRunFilter.model_validate(
        {"deployment_id": {"any_": [deployment_id]}, "state": {"type": {"any_": state_types}}, **conditions}
    )
    flow_runs: list[FlowRun] = []
    with get_client(sync_client=True) as client:
        while page := client.read_flow_runs(flow_run_filter=flow_run_filter, offset=len(flow_runs)):
            flow_runs += page
    return flow_runs

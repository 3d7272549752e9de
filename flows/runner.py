"""The process that serves the deployments, and reloads their forms and schedules when `empathflow.toml` changes."""

import asyncio
import inspect
import json
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import DeploymentApplyError
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.data_contracts.settings import CONFIG_FILE_NAME
from empathflow.data_contracts.settings.operations import Config
from empathflow.data_contracts.settings.validation import apply_overrides
from empathflow.flows.artifacts.logs import log
from empathflow.flows.deployments import DEPLOYMENTS
from empathflow.flows.server.connection import (
    LOG_FILE,
    NO_TELEMETRY_ENVIRONMENT,
    RUNNING_LOCK,
    PrefectServer,
    load_or_create_secret,
)
from empathflow.flows.server.proxy import save_proxy_variables
from empathflow.flows.server.run_context import LABEL_VARIABLE, WORKSPACE_VARIABLE, get_deployment_lock_path
from empathflow.flows.server.stale_runs import delete_late_runs, mark_runs_crashed
from empathflow.pipeline.storage.config_file import load_overrides
from empathflow.pipeline.storage.locks import acquire_file_lock, is_locked

POLL_INTERVAL_SECONDS = 1
MAX_CONCURRENT_RUNS = 10


def serve_deployments(
    workspace: Path, server: PrefectServer, requested_names: Sequence[str], label: str, on_ready: Callable[[], None]
) -> None:
    """Serve the deployments in `requested_names`, or all if it is empty, until the process receives a stop signal.

    A deployment is named after its flow. A non-empty `label` replaces that name, to identify a second machine.
    """
    for name in set(requested_names) - DEPLOYMENTS.keys():
        raise create_unknown_name_error("deployment", name, DEPLOYMENTS)
    deployment_names = [name for name in DEPLOYMENTS if name in requested_names or not requested_names]
    prefect_directory = workspace / "prefect"
    prefect_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    _export_flow_run_environment(workspace, server, label)
    with ExitStack() as stack:
        try:
            for name in deployment_names:
                lock_path = get_deployment_lock_path(name).with_suffix(".served")
                stack.enter_context(acquire_file_lock(lock_path, wait=False))
        except BlockingIOError as error:
            raise EmpathflowError(
                f"Another `empathflow ui` already serves {workspace}. Use that process, or pass a different --label."
            ) from error
        workspace_tag = f"workspace-{load_or_create_secret(prefect_directory / 'id')[:8]}"
        service = _DeploymentService(workspace, deployment_names, label, workspace_tag)
        for name, deployment_id in service.register_deployments(load_overrides(workspace)).items():
            delete_late_runs(deployment_id, keep_count=1)
            if not is_locked(get_deployment_lock_path(name)):
                mark_runs_crashed(deployment_id)
        server_lock_path = prefect_directory / RUNNING_LOCK if server.auth_string else None
        asyncio.run(service.run_until_stopped(on_ready, server_lock_path))


def _export_flow_run_environment(workspace: Path, server: PrefectServer, label: str) -> None:
    """Set the environment variables that each flow run's process inherits."""
    os.environ.update({**NO_TELEMETRY_ENVIRONMENT, WORKSPACE_VARIABLE: str(workspace), LABEL_VARIABLE: label})
    save_proxy_variables(server.api_url)
    if server.auth_string:
        os.environ.update(
            PREFECT_HOME=str(workspace / "prefect"),
            PREFECT_API_URL=server.api_url,
            PREFECT_API_AUTH_STRING=server.auth_string,
        )


class _DeploymentService:
    def __init__(self, workspace: Path, deployment_names: list[str], label: str, workspace_tag: str) -> None:
        self.workspace = workspace
        self.deployment_names = deployment_names
        self.label = label
        self.workspace_tag = workspace_tag
        self.runner = Runner(
            "empathflow", query_seconds=POLL_INTERVAL_SECONDS, prefetch_seconds=0, limit=MAX_CONCURRENT_RUNS
        )
        self.overrides: dict[str, Any] | None = None

    def register_deployments(self, overrides: dict[str, Any]) -> dict[str, UUID]:
        """Create or update the deployments with the settings in `overrides`, and return their IDs by name."""
        schedules = self._create_schedules(apply_overrides(Config(), overrides))
        for name in self.deployment_names:
            self._check_name_available(name)
        deployment_ids = {
            name: self._add_deployment(name, overrides, schedules.get(name, [])) for name in self.deployment_names
        }
        self.overrides = overrides
        return deployment_ids

    def _add_deployment(self, name: str, overrides: dict[str, Any], schedules: list[Schedule]) -> UUID:
        flow = DEPLOYMENTS[name]
        parameters = inspect.signature(flow.fn).parameters
        description = (flow.description or "").split("\n\n")[0]
        override_lines = [
            f"    {key} = {json.dumps(value, ensure_ascii=False)}"
            for key, value in overrides.items()
            if key.partition(".")[0] in parameters
        ]
        if override_lines:
            description += f"\n\nEmpty fields follow {CONFIG_FILE_NAME}, which sets:\n\n" + "\n".join(override_lines)
        return self.runner.add_flow(  # type: ignore[return-value]
            flow,
            name=self.label or name,
            description=description,
            schedules=schedules,
            tags=[self.workspace_tag],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )

    async def run_until_stopped(self, on_ready: Callable[[], None], server_lock_path: Path | None) -> None:
        """Poll for flow runs until a stop signal, which cancels active runs and pauses the schedules.

        Cancelled runs keep their checkpoints. Raise if the local server releases `server_lock_path`.
        """
        polling_task = asyncio.create_task(self.runner.start())
        while not (self.runner.started or polling_task.done()):
            await asyncio.sleep(0.05)
        for signal_number in (signal.SIGINT, signal.SIGHUP):
            # Under nohup, SIGHUP must stay ignored.
            if signal_number == signal.SIGINT or signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, lambda *_: None if self.runner.stopping else self.runner.handle_sigterm())
        on_ready()
        log.info("Serving %s for %s. Press Ctrl-C to stop.", ", ".join(self.deployment_names), self.workspace)
        last_error_message = ""
        while not (await asyncio.wait([polling_task], timeout=POLL_INTERVAL_SECONDS))[0]:
            if server_lock_path and not is_locked(server_lock_path):
                polling_task.cancel()
                with suppress(Exception, asyncio.CancelledError):
                    await polling_task
                raise EmpathflowError(f"The Prefect server stopped; see {server_lock_path.with_name(LOG_FILE)}.")
            last_error_message = await asyncio.to_thread(self._reload_settings, last_error_message)
        try:
            await polling_task
        except Exception as error:
            raise EmpathflowError(f"Stopped serving: the Prefect server is not responding ({error}).") from error

    def _reload_settings(self, last_error_message: str) -> str:
        """Register the deployments again if the settings changed. Return the error message, or "" on success."""
        try:
            if (overrides := load_overrides(self.workspace)) != self.overrides and not self.runner.stopping:
                self.register_deployments(overrides)
                log.info("Reloaded the forms and schedules from %s", CONFIG_FILE_NAME)
        except (EmpathflowError, DeploymentApplyError, httpx.HTTPError, OSError) as error:
            if str(error) != last_error_message:
                log.warning("%s\nThe forms and schedules were not updated.", error)
            return str(error)
        return ""

    def _check_name_available(self, name: str) -> None:
        """Raise if another workspace owns the deployment's name, as each would execute the other's flow runs."""
        qualified_name = f"{name}/{self.label or name}"
        with suppress(ObjectNotFound), get_client(sync_client=True) as client:
            if self.workspace_tag not in client.read_deployment_by_name(qualified_name).tags:
                raise EmpathflowError(
                    f"The server already has a deployment {qualified_name}, which is not this workspace's. "
                    "Pass a different --label, or delete that deployment."
                )

    def _create_schedules(self, config: Config) -> dict[str, list[Schedule]]:
        """Return this process's schedules by deployment name.

        A key of `config.schedules` is `flow`, or `flow@label` for a second machine that serves only some flows.
        """
        is_main_process = not self.label or len(self.deployment_names) == len(DEPLOYMENTS)
        schedules: dict[str, list[Schedule]] = {}
        for key, schedule in config.schedules.items():
            name, _, label = key.partition("@")
            if name not in DEPLOYMENTS:
                raise create_unknown_name_error(
                    f"deployment under [schedules] in {CONFIG_FILE_NAME}:", name, DEPLOYMENTS
                )
            if not schedule.cron:
                continue
            try:
                CronSchedule(cron=schedule.cron, timezone=schedule.timezone)
            except ValidationError as error:
                raise EmpathflowError(
                    f"{CONFIG_FILE_NAME}, [schedules.{key}]: {error.errors()[0]['msg'][:200]}"
                ) from error
            if name in self.deployment_names and (label == self.label if label else is_main_process):
                schedules[name] = [Cron(schedule.cron, timezone=schedule.timezone)]
                log.info("Scheduled %s with cron='%s', timezone=%s", name, schedule.cron, schedule.timezone)
            else:
                log.warning("[schedules.%s] is ignored here. It runs only if another process serves it", key)
        return schedules

"""The `ui` command, which serves the deployments on the workspace's Prefect server or an external one."""

import os
import re
import stat
from typing import Annotated

import typer
from typer import Option

from empathflow.cli.options import WorkspaceOption
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.workspace import Workspace

app = typer.Typer()


@app.command("ui")
def serve_ui(
    port: Annotated[
        int | None, Option(min=0, max=65535, help="The UI's port. Default: 4200, or a free port if that is in use.")
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="FLOW", help="Serve only this deployment. Repeatable.")] = None,
    label: Annotated[
        str, Option(help="A name for this machine's deployments, when several machines share a server.")
    ] = "",
    workspace_path: WorkspaceOption = None,
) -> None:
    """Serve the Prefect UI, the deployments and their schedules, until Ctrl-C."""
    from empathflow.flows.server.connection import PASSWORD_FILE, connect_to_prefect_server
    from empathflow.pipeline.storage.config_file import load_config

    workspace = Workspace(workspace_path)
    if not re.fullmatch(r"[\w-]{0,40}", label):
        raise EmpathflowError(f"--label={label!r} is invalid. Use up to 40 letters, digits, dashes and underscores.")
    load_config(workspace.path)  # reports invalid settings before the server starts
    with connect_to_prefect_server(workspace.path, port) as server:
        from empathflow.flows.runner import serve_deployments

        def print_connection_details() -> None:
            print(f"Address: {server.api_url.rstrip('/').removesuffix('/api')}", flush=True)
            if server.auth_string and _is_stdout_readable_by_others():
                print(
                    f"Login: empathflow: followed by the text of {workspace.path / 'prefect' / PASSWORD_FILE}",
                    flush=True,
                )
            elif server.auth_string:
                print(f"Login: {server.auth_string}", flush=True)

        serve_deployments(workspace.path, server, only or [], label, print_connection_details)


def _is_stdout_readable_by_others() -> bool:
    """Return whether stdout is systemd's journal, or a file that the group or other users can read."""
    mode = os.fstat(1).st_mode
    if stat.S_ISREG(mode):
        return bool(mode & (stat.S_IRGRP | stat.S_IROTH))
    return "JOURNAL_STREAM" in os.environ and not os.isatty(1)

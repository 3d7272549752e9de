"""The `serve` command."""

import typer

from empathflow.cli.options import (
    HostOption,
    OverridesOption,
    PortOption,
    RunNamesArgument,
    SamplingSeedOption,
    StrategyOption,
    WorkspaceOption,
    load_run_with_overrides,
)
from empathflow.workspace import Workspace

app = typer.Typer()


@app.command()
def serve(
    run_names: RunNamesArgument,
    host: HostOption = "127.0.0.1",
    port: PortOption = 8000,
    decoding: StrategyOption = None,
    seed: SamplingSeedOption = None,
    overrides: OverridesOption = None,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Serve replies over HTTP, with an OpenAI-compatible API and a chat page, until Ctrl-C.

    The first run is the default.
    """
    from empathflow.web.server import open_listener

    with open_listener(host, port) as listener:
        runs = [
            load_run_with_overrides(Workspace(workspace_path), name, decoding, seed, overrides) for name in run_names
        ]

        from empathflow.web.reply_api import create_reply_app

        listener.serve(create_reply_app(runs, listener.api_key))

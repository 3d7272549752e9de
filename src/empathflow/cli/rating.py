"""The `rate` commands, which run human evaluation studies."""

import logging
from typing import Annotated

import typer
from typer import Argument, Option

from empathflow.cli.options import HostOption, OutputFormatOption, PortOption, RunNamesArgument, WorkspaceOption
from empathflow.rendering.formats import OutputFormat
from empathflow.rendering.tables import show_frame
from empathflow.workspace import Workspace

log = logging.getLogger(__name__)
app = typer.Typer(name="rate", help="Collect blind human ratings of replies in a browser.", no_args_is_help=True)

StudyNameArgument = Annotated[str, Argument(metavar="STUDY", help="The study's name.")]


@app.command("new")
def create_study(
    study_name: StudyNameArgument,
    run_names: RunNamesArgument,
    pairs: Annotated[bool, Option("--pairs", help="Collect pairwise preferences for every pair of runs.")] = False,
    dialogues: Annotated[int, Option(help="Number of test dialogues to sample.")] = 100,
    seed: Annotated[int, Option(help="Random seed for sampling the dialogues.")] = 0,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Create a study from sampled test dialogues and the runs' replies to them."""
    study = Workspace(workspace_path).new_study(study_name, run_names, pairs=pairs, dialogues=dialogues, seed=seed)
    log.info("The study %s gives each rater %s items, from %s.", study_name, len(study.items), " and ".join(run_names))
    log.info("Open it to raters with `empathflow rate serve %s`.", study_name)


@app.command("serve")
def serve_study(
    study_name: StudyNameArgument,
    host: HostOption = "127.0.0.1",
    port: PortOption = 8001,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Serve the rating page until Ctrl-C."""
    from empathflow.web.rating_api import create_rating_app
    from empathflow.web.server import open_listener

    study = Workspace(workspace_path).study(study_name)
    with open_listener(host, port) as listener:
        listener.serve(create_rating_app(study, listener.api_key))


@app.command("summary")
def summarize_study(
    study_name: StudyNameArgument,
    output_format: OutputFormatOption = OutputFormat.table,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Show mean scores, or win, loss and tie rates, with 95% intervals and inter-rater agreement."""
    if (rows := Workspace(workspace_path).study(study_name).summary()).is_empty():
        log.info("The study %s has no ratings yet.", study_name)
    show_frame(rows, output_format)

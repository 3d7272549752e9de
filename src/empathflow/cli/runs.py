"""The `train`, `runs`, `reply` and `chat` commands."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from empathflow.cli.options import (
    EmotionOption,
    MaxMinutesOption,
    MaxStepsOption,
    ModelOption,
    OutputFormatOption,
    OverridesOption,
    PresetOption,
    RunNameArgument,
    SamplingSeedOption,
    StrategyOption,
    TextFormat,
    WorkspaceOption,
    load_run_with_overrides,
)
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.validation import parse_overrides
from empathflow.model.runs.record import summarize_run
from empathflow.rendering.formats import OutputFormat, print_rows, serialize_json
from empathflow.rendering.reply import show_reply
from empathflow.workspace import Workspace

log = logging.getLogger(__name__)
app = typer.Typer()


RUN_COLUMNS = ("run", "model", "status", "steps", "minutes", "valid_accuracy", "valid_perplexity", "build")


@app.command()
def train(
    model: ModelOption = None,
    name: Annotated[
        str | None, Option(help="The run's name. Default: the model name, numbered if it is in use.")
    ] = None,
    preset: PresetOption = None,
    max_minutes: MaxMinutesOption = None,
    max_steps: MaxStepsOption = None,
    seed: Annotated[int | None, Option(help="Random seed for weight initialization, batch order and dropout.")] = None,
    resume: Annotated[bool, Option("--resume", help="Resume the run given by --name, or the latest run.")] = False,
    overrides: OverridesOption = None,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Train a model on the published tables."""
    workspace = Workspace(workspace_path)
    run = workspace.train(
        name,
        model=model,
        preset=preset,
        max_minutes=max_minutes,
        max_steps=max_steps,
        seed=seed,
        resume=resume,
        settings=parse_overrides(overrides),
    )
    print_rows([summarize_run(run.directory)], OutputFormat.table, RUN_COLUMNS)
    log.info("The run is in %s", run.directory)


@app.command("runs")
def list_runs(output_format: OutputFormatOption = OutputFormat.table, workspace_path: WorkspaceOption = None) -> None:
    """List the runs, with their validation metrics."""
    workspace = Workspace(workspace_path)
    if not (summaries := workspace.runs()):
        log.info("%s has no runs yet. Start one with `empathflow train`.", workspace.path)
    print_rows(summaries, output_format, RUN_COLUMNS)


@app.command("reply")
def print_replies(
    run_name: RunNameArgument,
    turns: Annotated[list[str] | None, Argument(metavar="TURN...", help="The conversation, oldest turn first.")] = None,
    input_path: Annotated[
        Path | None,
        Option("--input", help='A JSON Lines file of {"history": [...]} objects. The output is JSON Lines.'),
    ] = None,
    emotion: EmotionOption = None,
    attention: Annotated[
        bool, Option("--attention", help="Show the words and concepts that the decoder attended to.")
    ] = False,
    decoding: StrategyOption = None,
    seed: SamplingSeedOption = None,
    overrides: OverridesOption = None,
    output_format: Annotated[TextFormat, Option("--format", help="The output format.")] = TextFormat.text,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Generate a reply to the last turn."""
    from empathflow.pipeline.graphs.histories import ReplyRequest, read_reply_requests, validate_history

    if input_path and turns:
        raise EmpathflowError("Pass either TURN arguments or --input, not both.")
    requests = (
        read_reply_requests(input_path) if input_path else [ReplyRequest(validate_history(turns or []), None, {})]
    )
    run = load_run_with_overrides(Workspace(workspace_path), run_name, decoding, seed, overrides)
    emotions = [request.emotion if request.emotion and run.expressible_emotions else emotion for request in requests]
    replies = run.replies([request.history for request in requests], emotion=emotions, attention=attention)
    for request, reply in zip(requests, replies, strict=True):
        if input_path or output_format is TextFormat.json:
            print(serialize_json(request.extra_fields | asdict(reply)))
        else:
            show_reply(reply)


@app.command()
def chat(
    run_name: RunNameArgument,
    emotion: EmotionOption = None,
    decoding: StrategyOption = None,
    seed: SamplingSeedOption = None,
    overrides: OverridesOption = None,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Chat with a run. /new starts another conversation, /emotion NAME sets the emotion, and /quit or Ctrl-D exits."""
    from empathflow.cli.chat import run_chat_loop

    run_chat_loop(load_run_with_overrides(Workspace(workspace_path), run_name, decoding, seed, overrides), emotion)

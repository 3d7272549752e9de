"""The `analyze` and `explain` commands."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from empathflow.cli.options import TextFormat, WorkspaceOption
from empathflow.rendering.formats import escape_control_characters, serialize_json
from empathflow.rendering.tables import show_frame
from empathflow.workspace import Workspace

app = typer.Typer()


@app.command()
def analyze(
    labeller: Annotated[
        str | None, Option(metavar="RUN", help="The cnn run that labels emotions. Default: the best compatible run.")
    ] = None,
    edos: Annotated[
        str | None,
        Option(
            metavar="PATH", help="The EDOS dataset, to evaluate the labeller on. The path is saved; 'none' clears it."
        ),
    ] = None,
    force: Annotated[bool, Option("--force", help="Recompute every analysis from the existing labels.")] = False,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Test the paper's claims on the tables, and write report.html.

    Trains the emotion labeller first if there is none, which takes up to 3 minutes.
    """
    workspace = Workspace(workspace_path)
    report = workspace.analyze(labeller=labeller, edos=edos, force=force)
    show_frame(workspace.table("overlap").collect())
    for topic, finding in report.findings.items():
        paragraph = escape_control_characters(f"{topic}: {finding}")
        print(f"\n{textwrap.fill(paragraph, 100, break_on_hyphens=False)}")
    print(f"\nWrote the report to {escape_control_characters(str(report.path))}")


@app.command()
def explain(
    turns: Annotated[
        list[str] | None, Argument(metavar="TURN...", help="A conversation, oldest turn first, or a sample ID.")
    ] = None,
    sample: Annotated[str | None, Option(metavar="ID", help="A sample_id, instead of turns.")] = None,
    svg: Annotated[Path | None, Option(metavar="PATH", help="Save the context graph to this file.")] = None,
    output_format: Annotated[
        TextFormat, Option("--format", help="The output format. json lists every candidate.")
    ] = TextFormat.text,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Show each word's concepts, their score components, and why other candidates were dropped."""
    from empathflow.rendering.explanation import show_explanation

    explanation = Workspace(workspace_path).explain(turns or None, sample_id=sample, svg=svg)
    if output_format is TextFormat.json:
        print(serialize_json(asdict(explanation)))
    else:
        show_explanation(explanation)

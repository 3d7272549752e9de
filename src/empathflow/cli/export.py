"""The `export` command."""

import logging
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from empathflow.cli.options import WorkspaceOption
from empathflow.pipeline.export.request import QUERY_FORMATS, ExportFormat
from empathflow.rendering.formats import escape_control_characters
from empathflow.workspace import Workspace

log = logging.getLogger(__name__)
app = typer.Typer()


@app.command()
def export(
    path: Annotated[Path, Argument(metavar="PATH", help="A new directory or, for a query, a .csv or .parquet file.")],
    export_format: Annotated[
        ExportFormat | None,
        Option(
            "--format",
            help="datasets, chat, safetensors, csv or parquet. Default: from PATH's suffix, otherwise datasets.",
        ),
    ] = None,
    query: Annotated[str | None, Option(metavar="SQL", help="The SELECT to write as csv or parquet.")] = None,
    inline: Annotated[
        bool,
        Option(
            "--inline", help="For chat: add the concepts to user messages, and in the train split also the emotion."
        ),
    ] = False,
    intensities: Annotated[
        bool | None,
        Option(help="Include the lexicon's ratings, which the NRC VAD licence forbids redistributing. Default: no."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an existing file, or the directory of an earlier export.")
    ] = False,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Write a Hugging Face dataset, chat JSON Lines, padded tensors, or a query's rows."""
    result = Workspace(workspace_path).export(
        path, export_format, query=query, inline=inline, intensities=intensities, overwrite=overwrite
    )
    for counter_name, count in result.counts.items():
        log.info("%s: %s", counter_name.capitalize(), f"{count:,}")
    split_counts = ", ".join(f"{split} {row_count:,}" for split, row_count in result.rows.items())
    split_suffix = "" if result.format in QUERY_FORMATS else f" ({split_counts})"
    print(escape_control_characters(f"Wrote {sum(result.rows.values()):,} rows{split_suffix} to {result.path}"))

"""The `build`, `tables`, `check` and `query` commands."""

from typing import Annotated

import typer
from typer import Argument, Option

from empathflow.cli.options import OutputFormatOption, OverridesOption, WorkspaceOption
from empathflow.data_contracts.check_result import raise_on_errors
from empathflow.data_contracts.settings.validation import parse_overrides
from empathflow.rendering.formats import MAX_DISPLAYED_ROWS, OutputFormat, print_rows, write_json
from empathflow.rendering.tables import show_checks, show_tables
from empathflow.workspace import Workspace

app = typer.Typer()


@app.command()
def build(
    dialogues: Annotated[
        str | None,
        Option(metavar="PATH", help="EmpatheticDialogues, or a custom corpus: CSV, TSV, xlsx, Parquet or JSONL."),
    ] = None,
    conceptnet: Annotated[str | None, Option(metavar="PATH", help="The ConceptNet assertions dump, or none.")] = None,
    vad: Annotated[str | None, Option(metavar="PATH", help="The NRC VAD lexicon, or none.")] = None,
    vectors: Annotated[
        str | None,
        Option(metavar="PATH", help="Word vectors (GloVe, word2vec or fastText .vec), or train to train them."),
    ] = None,
    block_list: Annotated[
        str | None, Option(metavar="PATH", help="Words to exclude from concepts and replies.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Rebuild every table, even if it is up to date.")] = False,
    accept_drift: Annotated[
        bool, Option("--accept-drift", help="Publish even if a source has changed beyond the drift threshold.")
    ] = False,
    overrides: OverridesOption = None,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Build validated tables from the sources.

    A source is a file, directory, archive or URL. A source that is not configured is downloaded from its official URL.
    Sources and settings are saved after the build is published.
    """
    tables = Workspace(workspace_path).build(
        dialogues=dialogues,
        conceptnet=conceptnet,
        vad=vad,
        vectors=vectors,
        block_list=block_list,
        settings=parse_overrides(overrides),
        force=force,
        accept_drift=accept_drift,
    )
    show_tables(tables)


@app.command("tables")
def list_tables(output_format: OutputFormatOption = OutputFormat.table, workspace_path: WorkspaceOption = None) -> None:
    """List the published tables, with the counts of what each step dropped."""
    show_tables(Workspace(workspace_path).tables(), output_format)


@app.command()
def check(output_format: OutputFormatOption = OutputFormat.table, workspace_path: WorkspaceOption = None) -> None:
    """Run the contracts and quality gates on the published tables. Exits with status 1 on an error."""
    results = Workspace(workspace_path).check()
    show_checks(results, output_format)
    hint = "If a table file was modified, run `empathflow build` to rebuild it."
    is_contract_violated = any(result.status == "error" and "." in result.name for result in results)
    raise_on_errors(results, "These checks fail:", hint if is_contract_violated else "")


@app.command(context_settings={"ignore_unknown_options": True})  # SQL may start with a -- comment
def query(
    sql: Annotated[str, Argument(metavar="SQL", help="One SELECT in DuckDB's dialect. Each table is a view.")],
    output_format: OutputFormatOption = OutputFormat.table,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Query the tables, read-only."""
    from empathflow.pipeline.query import open_query, stream_dicts, stream_json

    with open_query(Workspace(workspace_path).path, sql) as (connection, rows):
        if output_format is OutputFormat.table:
            rows = rows.limit(MAX_DISPLAYED_ROWS + 1)  # the extra row shows that the result was truncated
        if output_format is OutputFormat.json:
            write_json(stream_json(connection, rows))
        else:
            print_rows(stream_dicts(connection, rows), output_format, rows.columns)

"""The `evaluate` and `sweep` commands."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from empathflow.cli.options import (
    MaxMinutesOption,
    MaxStepsOption,
    ModelOption,
    OutputFormatOption,
    OverridesOption,
    PresetOption,
    RunNamesArgument,
    SamplingSeedOption,
    SplitOption,
    StrategyOption,
    WorkspaceOption,
    parse_decoding_overrides,
)
from empathflow.data_contracts.settings.validation import parse_overrides
from empathflow.model.runs.record import find_run
from empathflow.pipeline.storage.local_paths import parse_local_path
from empathflow.rendering.formats import OutputFormat
from empathflow.workspace import Workspace

log = logging.getLogger(__name__)
app = typer.Typer()


@app.command()
def evaluate(
    run_names: RunNamesArgument,
    split: SplitOption = "test",
    decoding: StrategyOption = None,
    seed: SamplingSeedOption = None,
    overrides: OverridesOption = None,
    judges: Annotated[
        list[str] | None,
        Option(
            "--judge", metavar="RUN", help="A leam or cnn run that classifies the emotion of each reply. Repeatable."
        ),
    ] = None,
    average_seeds: Annotated[
        bool, Option("--average-seeds", help="Average the runs that differ only in their training seed.")
    ] = False,
    details_directory: Annotated[
        Path | None,
        Option(
            "--details",
            metavar="DIRECTORY",
            file_okay=False,
            help="Write per-emotion accuracy, the confusion matrix and the replies here, as CSV.",
        ),
    ] = None,
    output_format: OutputFormatOption = OutputFormat.table,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Evaluate runs and compare each with the first: emotion accuracy, perplexity and reply diversity."""
    workspace = Workspace(workspace_path)
    decoding_overrides = parse_decoding_overrides(decoding, seed, overrides)
    names_by_directory = {find_run(workspace.path, name): name for name in run_names}
    if details_directory:
        from empathflow.cli.detail_files import validate_detail_files, write_detail_files

        details_directory = parse_local_path(details_directory, "--details")
        details_directory.mkdir(parents=True, exist_ok=True)
        validate_detail_files(details_directory)
    judges_by_run = {}
    if judges:
        from empathflow.flows.jobs.evaluation import assign_judges

        judges_by_run = assign_judges(workspace.path, names_by_directory, judges)
    evaluations = [
        workspace.evaluate(run_directory, split, decoding=decoding_overrides, judges=judges_by_run.get(run_directory))
        for run_directory in names_by_directory
    ]
    directory_names = {run_directory.name for run_directory in names_by_directory}
    if len(directory_names) < len(names_by_directory):  # runs from different workspaces share a name
        evaluations = [
            replace(evaluation, run=name)
            for evaluation, name in zip(evaluations, names_by_directory.values(), strict=True)
        ]

    from empathflow.model.evaluation.comparison import build_detail_tables, compare
    from empathflow.rendering.comparison import show_comparison

    show_comparison(compare(evaluations, average_seeds=average_seeds), output_format)
    if details_directory:
        write_detail_files(details_directory, build_detail_tables(evaluations))


@app.command()
def sweep(
    key: Annotated[str, Argument(metavar="SECTION.KEY", help="The setting to vary, such as knowledge.per_dialogue.")],
    values: Annotated[list[str], Argument(metavar="VALUE...", help="The values to test, in the syntax of --set.")],
    name: Annotated[str | None, Option(help="The name of the sweep and its runs. Default: the setting's key.")] = None,
    seeds: Annotated[int, Option(min=1, help="Number of runs to average for each value.")] = 1,
    model: ModelOption = None,
    preset: PresetOption = None,
    max_minutes: MaxMinutesOption = None,
    max_steps: MaxStepsOption = None,
    split: SplitOption = "valid",
    overrides: OverridesOption = None,
    output_format: OutputFormatOption = OutputFormat.table,
    workspace_path: WorkspaceOption = None,
) -> None:
    """Train and evaluate a run for each value of a setting. Repeating the command skips finished work."""
    from empathflow.rendering.comparison import show_comparison

    result = Workspace(workspace_path).sweep(
        key,
        values,
        name=name,
        seeds=seeds,
        model=model,
        preset=preset,
        max_minutes=max_minutes,
        max_steps=max_steps,
        split=split,
        settings=parse_overrides(overrides),
    )
    show_comparison(result.rows, output_format)
    log.info("The results table and chart are in %s", result.directory)

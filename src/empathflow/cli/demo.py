"""The `demo` command: the full pipeline, offline, on the bundled model-written sample."""

import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import CONFIG_FILE_NAME
from empathflow.pipeline.storage.versions import list_version_directories
from empathflow.rendering.reply import show_reply
from empathflow.rendering.tables import show_frame, show_tables
from empathflow.workspace import Workspace

app = typer.Typer()

SAMPLE_DIRECTORY = Path(__file__).parents[1] / "sample"
SAMPLE_FILE_NAMES = {
    "dialogues": "dialogues",
    "conceptnet": "conceptnet.csv",
    "vad": "vad.txt",
    "vectors": "vectors.txt",
}
SAMPLE_COPY_DIRECTORY_NAME = "demo-sample"
DEMO_TRAINING_OVERRIDES = {
    "network.width": 96,
    "network.decoder_layers": 1,
    "network.feed_forward": 192,
    "network.head_width": 24,
    "train.batch_size": 16,
    "train.epochs": 12,
    "train.learning_rate": 0.004,
}
DEMO_TURNS = ("I am scared of the storm tonight.", "I lost my dog today.")


@app.command("demo")
def run_demo(
    workspace_path: Annotated[
        Path,
        Option("--workspace", "-w", help="The demo's workspace directory."),
    ] = Path("empathflow-demo"),
) -> None:
    """Build, train and reply on a small bundled sample, offline."""
    workspace = Workspace(workspace_path)
    source_overrides = _copy_sample(workspace)
    with workspace.server():
        tables = workspace.build(settings=source_overrides)
        print("\nTables built from a small model-written sample:\n")
        show_tables(tables)
        print("\nThe concepts ranked for 'storm':\n")
        show_frame(workspace.query("from concepts where word = 'storm' order by rank"))
        print(flush=True)
        run = workspace.train(settings=DEMO_TRAINING_OVERRIDES)
    for turn in DEMO_TURNS:
        print(f"\n> {turn}")
        show_reply(run.reply([turn]))
    workspace_option = f"-w {shlex.quote(os.path.relpath(workspace.path))}"
    print(
        "\nThis model was trained on only a few hundred sentences. Next steps:\n\n"
        f"  empathflow chat {run.name} {workspace_option}\n"
        f"  empathflow evaluate {run.name} {workspace_option}\n"
        f'  empathflow query "select nodes from graphs limit 3" {workspace_option}\n\n'
        "To use the full datasets, which download 1.4 GB:\n\n"
        "  empathflow build\n"
        "  empathflow train --max-minutes 3"
    )


def _copy_sample(workspace: Workspace) -> dict[str, str]:
    """Copy the sample into `workspace` and return the `sources` overrides for it.

    Raise if the workspace has other sources, so that the demo never replaces real tables or settings.
    """
    from empathflow.pipeline.storage.config_file import load_config

    copy_directory = workspace.path / SAMPLE_COPY_DIRECTORY_NAME
    config_path = workspace.path / CONFIG_FILE_NAME
    stored_sources = load_config(workspace.path).sources
    is_in_use = config_path.exists() or list_version_directories(workspace.path)
    if is_in_use and any(
        getattr(stored_sources, name) != f"./{SAMPLE_COPY_DIRECTORY_NAME}/{file_name}"
        for name, file_name in SAMPLE_FILE_NAMES.items()
    ):
        raise EmpathflowError(f"{workspace.path} is a workspace with other sources. Pass a new directory to -w.")
    shutil.copytree(SAMPLE_DIRECTORY, copy_directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return {f"sources.{name}": str(copy_directory / file_name) for name, file_name in SAMPLE_FILE_NAMES.items()}

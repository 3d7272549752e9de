"""The `python -m empathflow.model.train` command, which needs only torch, NumPy, pyarrow and safetensors."""

import argparse
import logging
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.validation import parse_overrides
from empathflow.model.runs.record import RUN_RECORD_FILE, RunRecord
from empathflow.model.runs.settings import load_training_settings, resolve_resume_settings, resolve_training_settings
from empathflow.model.runtime.environment import configure_thread_spinning
from empathflow.pipeline.storage.versions import TableSnapshot, resolve_snapshot

if TYPE_CHECKING:
    from empathflow.model.training.trainer import ProgressCallback

log = logging.getLogger("empathflow")

SHORTHAND_OPTIONS = ("model", "max_minutes", "max_steps", "seed")
PROGRESS_LINE_COUNT = 50


def main() -> None:
    arguments = _create_parser().parse_args()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        if not arguments.tables.is_dir():
            raise EmpathflowError(f"{arguments.tables} is not a directory. Pass a workspace, or its tables directory.")
        snapshot = resolve_snapshot(arguments.tables)
        settings = _resolve_settings(arguments, snapshot)
        configure_thread_spinning()
        from empathflow.model.training.lifecycle import train_run  # imports torch

        record = train_run(
            snapshot,
            arguments.run,
            settings,
            preset=arguments.preset or "default",
            resume=arguments.resume,
            workspace=_find_workspace(snapshot),
            report=_create_progress_logger(),
        )
    except (EmpathflowError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    if os.environ.get("RANK", "0") == "0":
        log.info("Finished at step %s. The run is in %s", record.progress.step, arguments.run)


def _create_parser() -> argparse.ArgumentParser:
    def parse_path(text: str) -> Path:
        return Path(os.path.normpath(Path(text).expanduser().absolute()))

    parser = argparse.ArgumentParser(
        prog="python -m empathflow.model.train",
        description="Train a run with only torch, NumPy, pyarrow and safetensors, alone or under torchrun.",
    )
    parser.add_argument(
        "tables", metavar="TABLES", type=parse_path, help="a workspace, its tables directory, or one version"
    )
    parser.add_argument("run", metavar="RUN", type=parse_path, help="the run's directory")
    parser.add_argument("--model", help="the model to train (default: mk-edg)")
    parser.add_argument("--preset", help="'paper' for the paper's sizes and schedule")
    parser.add_argument("--max-minutes", metavar="M", help="time for the whole loop, validation included")
    parser.add_argument("--max-steps", metavar="N", help="steps to take, in place of epochs")
    parser.add_argument("--seed", help="seeds the weights, the batches and dropout")
    parser.add_argument("--resume", action="store_true", help="resume the run")
    parser.add_argument("--set", action="append", metavar="SECTION.KEY=VALUE", help="change a setting; repeatable")
    return parser


def _resolve_settings(arguments: argparse.Namespace, snapshot: TableSnapshot) -> Settings:
    options = {f"train.{name}": value for name in SHORTHAND_OPTIONS if (value := getattr(arguments, name)) is not None}
    overrides = parse_overrides(arguments.set) | options
    if not arguments.resume:
        if workspace := _find_workspace(snapshot):
            return load_training_settings(workspace, arguments.preset, overrides)
        return resolve_training_settings(Settings(), arguments.preset, overrides)
    if not (arguments.run / RUN_RECORD_FILE).is_file():
        raise EmpathflowError(f"{arguments.run} holds no run to resume. Omit --resume to start one.")
    return resolve_resume_settings(RunRecord.read(arguments.run).settings, arguments.preset, overrides)


def _find_workspace(snapshot: TableSnapshot) -> Path | None:
    """Return the workspace that contains `snapshot`, or None if it is outside one."""
    return snapshot.directory.parents[1] if snapshot.directory.parent.name == "tables" else None


def _create_progress_logger() -> "ProgressCallback":
    """Return a callback that logs lines instead of drawing a bar, since the output is usually a job's log."""
    last_line_index = -1

    def log_progress(progress_fraction: float, step: int, loss: float) -> None:
        nonlocal last_line_index
        if (line_index := int(progress_fraction * PROGRESS_LINE_COUNT)) > last_line_index:
            last_line_index = line_index
            log.info("Step %s: loss %.2f, %.0f%% of the budget used", step, loss, 100 * progress_fraction)

    return log_progress


if __name__ == "__main__":
    main()

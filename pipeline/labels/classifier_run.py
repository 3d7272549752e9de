"""Locating and hashing the run that `corpus.labelled_by` names. Planning a build imports this, so it avoids Polars."""

from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.pipeline.storage.checksums import compute_digest


def find_labeler_run(workspace: Path, settings: Settings) -> Path | None:
    """Return the directory of the run that `corpus.labelled_by` names, or None if the setting is empty."""
    if not (run := settings.corpus.labelled_by):
        return None
    run_directory = workspace / (run if "/" in run else f"runs/{run}")
    if not _get_weights_path(run_directory).is_file():
        raise EmpathflowError(
            f"corpus.labelled_by is {run!r}, but {run_directory} is not a trained run.\n"
            "Train one with `empathflow train --model cnn` on a labelled corpus, and pass the path of its directory."
        )
    return run_directory


def compute_labeler_digest(workspace: Path, settings: Settings) -> str | None:
    run_directory = find_labeler_run(workspace, settings)
    return compute_digest(_get_weights_path(run_directory)) if run_directory else None


def _get_weights_path(run_directory: Path) -> Path:
    return run_directory / "model.safetensors"

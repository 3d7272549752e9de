"""Resolves a training request to a run directory and settings. Imports no Prefect, so errors are reported at once."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.model.data.emotion_mapping import EMOTION_MAPPING_FILE
from empathflow.model.networks.registry import get_model_spec
from empathflow.model.runs import record as runs
from empathflow.model.runs.settings import load_training_settings, resolve_resume_settings
from empathflow.model.runtime.environment import configure_thread_spinning
from empathflow.pipeline.storage.versions import open_current_snapshot


@dataclass(frozen=True)
class TrainingJob:
    run_directory: Path
    settings: Settings
    preset: str
    resume: bool


def create_training_job(
    workspace: Path, name: str | None, preset: str | None, overrides: Mapping[str, Any], *, resume: bool
) -> TrainingJob:
    snapshot = open_current_snapshot(workspace)
    if resume:
        run_directory = runs.find_run(workspace, name) if name else runs.find_latest_run(workspace)
        settings = resolve_resume_settings(runs.RunRecord.read(run_directory).settings, preset, overrides)
    else:
        settings = load_training_settings(workspace, preset, overrides)
        run_directory = runs.choose_run_directory(workspace, name, settings.train.model)

    configure_thread_spinning()
    from empathflow.model.data.emotion_pairs import EmotionPairs
    from empathflow.model.training.lifecycle import check_trainable  # torch is slow to import

    check_trainable(snapshot, run_directory, settings, resume=resume)
    has_mapping = "pairs" in snapshot.tables and (workspace / EMOTION_MAPPING_FILE).exists()
    if not resume and has_mapping and "pairs" in get_model_spec(settings.train.model).required_tables:
        # Report an invalid mapping file before the server starts.
        EmotionPairs(snapshot).load_or_create_mapping(workspace / EMOTION_MAPPING_FILE)
    return TrainingJob(run_directory, settings, preset or "default", resume)


def find_best_run(workspace: Path, model: str, graphs_digest: str) -> Path | None:
    """Return the latest finished run of `model` on `graphs_digest` with the best validation accuracy, or None."""

    def get_accuracy(run_directory: Path) -> float:
        return (runs.RunRecord.read(run_directory).progress.best_validation or {}).get("accuracy", 0)

    return max(reversed(list_finished_runs(workspace, model, graphs_digest)), key=get_accuracy, default=None)


def list_finished_runs(workspace: Path, model: str, graphs_digest: str | None = None) -> list[Path]:
    """Return the finished runs of `model`, oldest first. `graphs_digest` restricts them to those graphs."""
    finished_runs = []
    for run_directory in runs.list_run_directories(workspace):
        with suppress(EmpathflowError):
            record = runs.RunRecord.read(run_directory)
            is_match = record.settings.train.model == model and graphs_digest in (None, record.graphs_digest)
            if is_match and record.progress.stopped_by:
                finished_runs.append((record.created, run_directory))
    return [run_directory for _, run_directory in sorted(finished_runs)]

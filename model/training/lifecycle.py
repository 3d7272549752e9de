"""Trains or resumes a run from a snapshot of the tables. Needs only torch, NumPy, pyarrow and safetensors."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.training import TrainSettings
from empathflow.model.data.dataset import ShardedSplit
from empathflow.model.data.emotion_mapping import EMOTION_MAPPING_FILE
from empathflow.model.networks.registry import get_model_spec
from empathflow.model.runs.checkpoint import Checkpoint, load_weights, read_best_weights, translate_write_errors
from empathflow.model.runs.creation import create_network, create_run, link_training_data, write_run_licenses
from empathflow.model.runs.directory import remove_incomplete_runs, remove_partial_files
from empathflow.model.runs.record import (
    RUN_LICENSES_FILE,
    TRAINING_DATA_FILES,
    WEIGHTS_FILE,
    RunRecord,
    acquire_run_lock,
    create_run_exists_error,
)
from empathflow.model.runs.tables import KNOWLEDGE_FILES, verify_tables
from empathflow.model.runtime.device import choose_device
from empathflow.model.runtime.distributed import initialize_distributed
from empathflow.model.training.schedule import Clock
from empathflow.model.training.trainer import ProgressCallback, Trainer
from empathflow.pipeline.storage.checksums import compute_sha256
from empathflow.pipeline.storage.versions import TableSnapshot


def train_run(
    snapshot: TableSnapshot,
    run_directory: Path,
    settings: Settings,
    *,
    preset: str = "default",
    resume: bool = False,
    workspace: Path | None = None,
    report: ProgressCallback = lambda progress_fraction, step, loss: None,
    clock: Clock = time.monotonic,
) -> RunRecord:
    """Train a new run, or resume one with the `train` section of `settings`, and return its record.

    `workspace` is the directory that holds DV-ERG's mapping file.
    """
    device = choose_device(settings.train.device)
    distributed_context = initialize_distributed(device)
    start_time = clock()
    with ExitStack() as exit_stack:

        def prepare_run() -> None:
            check_trainable(snapshot, run_directory, settings, resume=resume)
            with translate_write_errors(run_directory):
                remove_incomplete_runs(run_directory.parent)
                if resume:
                    acquire_run_lock(run_directory, exit_stack)
                    _prepare_resume(snapshot, run_directory, settings)
                else:
                    mapping_file = workspace / EMOTION_MAPPING_FILE if workspace else None
                    exit_stack.enter_context(create_run(run_directory, snapshot, settings, preset, mapping_file))

        distributed_context.run_on_main_rank(prepare_run)
        record = RunRecord.read(run_directory)
        if not record.progress.stopped_by:
            Trainer(run_directory, record, device, distributed_context, lambda: clock() - start_time).run(report)
    return record


def check_trainable(snapshot: TableSnapshot, run_directory: Path, settings: Settings, *, resume: bool) -> None:
    """Raise EmpathflowError for any problem that can be detected before slow work starts or a file is written."""
    spec = get_model_spec(settings.train.model)
    choose_device(settings.train.device)
    if not resume:
        if run_directory.exists() and (not run_directory.is_dir() or any(run_directory.iterdir())):
            raise create_run_exists_error(run_directory)
        spec.validate_labels(settings.train.model, lambda: ShardedSplit(snapshot.get_path("graphs"), "train").emotions)
        return
    record = RunRecord.read(run_directory)
    stop_reason = record.progress.stopped_by
    old_settings = record.settings.train
    has_training_data = not stop_reason and all((run_directory / name).exists() for name in TRAINING_DATA_FILES)
    if not has_training_data and record.graphs_digest != snapshot.tables["graphs"]["digest"]:
        raise EmpathflowError(
            f"The run {run_directory.name} was trained on other graphs than the current ones, so it cannot resume.\n"
            "Build with its sources and settings again, or start a new run."
        )
    has_same_pairs = "pairs" in snapshot.tables and snapshot.tables["pairs"]["digest"] == record.pairs_digest
    if not has_training_data and record.mapping and not has_same_pairs:
        raise EmpathflowError(
            f"Cannot resume the run {run_directory.name}: the table pairs is no longer the one it was trained on. "
            "Start a new run."
        )
    if stop_reason and record.progress.stage + 1 < _count_stages(settings.train):
        return
    if stop_reason and record.progress.stage:
        raise EmpathflowError(
            f"Cannot resume the run {run_directory.name}: a completed multi-stage run cannot be extended. "
            "Start a new run with a larger train.max_steps or train.epochs."
        )
    if stop_reason and not _is_limit_increased(stop_reason, old_settings, settings.train):
        raise EmpathflowError(
            f"The run {run_directory.name} has finished: train.{stop_reason} "
            f"({getattr(old_settings, stop_reason)}) ended it. "
            f"Increase train.{stop_reason} to continue training."
        )


def _count_stages(settings: TrainSettings) -> int:
    return len(get_model_spec(settings.model).get_network_class().get_stages(settings))


def _is_limit_increased(stop_reason: str, old_settings: TrainSettings, new_settings: TrainSettings) -> bool:
    new_limit = getattr(new_settings, stop_reason)
    return (
        new_limit is None
        or new_limit > getattr(old_settings, stop_reason)
        or (stop_reason == "epochs" and new_settings.max_steps is not None)
    )


def _prepare_resume(snapshot: TableSnapshot, run_directory: Path, settings: Settings) -> None:
    """Update the run's files to match `settings` and its checkpoint, which may be newer after a kill."""
    check_trainable(snapshot, run_directory, settings, resume=True)  # again, now under the run's lock
    remove_partial_files(run_directory)
    record = RunRecord.read(run_directory)
    checkpoint = Checkpoint.read(run_directory)
    file_names = [*KNOWLEDGE_FILES, *(name for name in TRAINING_DATA_FILES if (run_directory / name).exists())]
    verify_tables(run_directory, record, file_names)
    if (run_directory / WEIGHTS_FILE).exists():
        read_best_weights(run_directory)  # verifies the file, which training may never replace
    load_weights(create_network(record), checkpoint.weights, run_directory)  # before a format-1 record gets a checksum
    record.digests |= {name: compute_sha256(run_directory / name) for name in file_names if name not in record.digests}
    if not (run_directory / RUN_LICENSES_FILE).exists():
        write_run_licenses(
            run_directory, snapshot if snapshot.tables["graphs"]["digest"] == record.graphs_digest else None
        )
    stop_reason = checkpoint.progress.stopped_by
    if stop_reason and checkpoint.progress.stage + 1 < _count_stages(settings.train):
        checkpoint = Checkpoint(checkpoint.progress, read_best_weights(run_directory))
        checkpoint.progress.start_next_stage(checkpoint.progress.seconds)
    elif stop_reason and _is_limit_increased(stop_reason, record.settings.train, settings.train):
        checkpoint.progress.stopped_by = None
    # This writes the record, which must keep its old limits until the checkpoint is written.
    link_training_data(run_directory, snapshot, record)
    record.settings = replace(record.settings, train=settings.train)
    checkpoint.write(run_directory, record)

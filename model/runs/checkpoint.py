"""Weights and checkpoints as safetensors files, each replaced atomically."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.runs.record import (
    CHECKPOINT_FILE,
    RUN_RECORD_FILE,
    TRAINING_DATA_FILES,
    WEIGHTS_FILE,
    Progress,
    RunRecord,
    translate_record_errors,
)
from empathflow.model.runs.tensor_files import TensorFile, read_tensor_file, write_tensor_file

OptimizerState = dict[str, dict[str, Tensor]]
"""The optimizer's tensors, by parameter name."""

OPTIMIZER_KEY_PREFIX = "optimiser/"


@dataclass
class Checkpoint:
    """The state that the next step depends on, besides the settings and the graphs."""

    progress: Progress
    weights: dict[str, Tensor]
    optimizer_state: OptimizerState = field(default_factory=dict)

    @classmethod
    def read(cls, run_directory: Path) -> "Checkpoint":
        file = read_tensor_file(run_directory / CHECKPOINT_FILE)
        if not file.has_digest and (run_directory / WEIGHTS_FILE).exists():
            _compare_format_1_copies(run_directory, read_tensor_file(run_directory / WEIGHTS_FILE), file)
        tensors = file.tensors
        optimizer_state: OptimizerState = defaultdict(dict)
        for key in [key for key in tensors if key.startswith(OPTIMIZER_KEY_PREFIX)]:
            _, parameter_name, name = key.split("/")
            optimizer_state[parameter_name][name] = tensors.pop(key)
        return cls(_parse_progress(run_directory, file), tensors, dict(optimizer_state))

    def write(self, run_directory: Path, record: RunRecord) -> None:
        """Write the checkpoint, then the files derived from it. Calling this again repairs an interrupted write."""
        progress = self.progress
        optimizer_state = {
            f"{OPTIMIZER_KEY_PREFIX}{parameter_name}/{name}": tensor
            for parameter_name, state in self.optimizer_state.items()
            for name, tensor in state.items()
        }
        write_tensor_file(run_directory / CHECKPOINT_FILE, self.weights | optimizer_state, json.dumps(asdict(progress)))
        if progress.is_at_best_step:
            write_tensor_file(run_directory / WEIGHTS_FILE, self.weights)
        replace(record, progress=progress).write(run_directory)
        if progress.stopped_by:
            for name in TRAINING_DATA_FILES:
                (run_directory / name).unlink(missing_ok=True)


def read_best_weights(run_directory: Path) -> dict[str, Tensor]:
    if not (run_directory / WEIGHTS_FILE).exists():
        raise EmpathflowError(
            f"The run {run_directory} has no weights yet. Wait for its first checkpoint, or continue it with --resume."
        )
    file = read_tensor_file(run_directory / WEIGHTS_FILE)
    if not file.has_digest:
        try:
            checkpoint_file = read_tensor_file(run_directory / CHECKPOINT_FILE)
        except EmpathflowError:  # the weights are usable without a checkpoint
            return file.tensors
        _compare_format_1_copies(run_directory, file, checkpoint_file)
    return file.tensors


def load_weights(network: nn.Module, weights: dict[str, Tensor], run_directory: Path) -> None:
    """Load `weights` into `network`. Raise EmpathflowError if their names or shapes differ from the network's."""
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise EmpathflowError(
            f"The run {run_directory} is damaged: its weights do not match the network in its {RUN_RECORD_FILE}. "
            "Restore it from a copy."
        ) from error


@contextmanager
def translate_write_errors(run_directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        has_checkpoint = (run_directory / CHECKPOINT_FILE).exists()
        hint = (
            "Its last checkpoint is intact: fix the cause, then use --resume."
            if has_checkpoint
            else "Fix the cause, then try again."
        )
        raise EmpathflowError(f"Cannot write the run {run_directory}: {error.strerror or error}.\n{hint}") from error


def _parse_progress(run_directory: Path, file: TensorFile) -> Progress:
    with translate_record_errors(run_directory / CHECKPOINT_FILE):
        stored = json.loads(file.progress_json)
        if file.has_digest:
            return Progress(**stored)
        return Progress.from_format_1(stored, has_mapping=bool(RunRecord.read(run_directory).mapping))


def _compare_format_1_copies(run_directory: Path, weights: TensorFile, checkpoint: TensorFile) -> None:
    """Raise EmpathflowError if both files hold the weights of the same step, have no digests, and differ."""
    if weights.has_digest or checkpoint.has_digest:
        return
    progress = _parse_progress(run_directory, checkpoint)
    # The record is written last, so it differs from the checkpoint if a kill left the weights file stale.
    if not progress.is_at_best_step or progress != RunRecord.read(run_directory).progress:
        return
    for name, tensor in weights.tensors.items():
        if name not in checkpoint.tensors or not torch.equal(tensor, checkpoint.tensors[name]):
            raise EmpathflowError(
                f"{run_directory / WEIGHTS_FILE} or {CHECKPOINT_FILE} is damaged: both hold step {progress.step}, "
                f"but {name} differs. Restore them from a copy."
            )

"""Safetensors files that hold their own SHA-256, so that a file and its digest are replaced in one rename."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from empathflow.model.runs.record import create_corrupt_file_error
from empathflow.pipeline.storage.filesystem import write_file_atomically

DIGEST_KEY = "sha256"
PROGRESS_KEY = "progress"


class TensorFile(NamedTuple):
    tensors: dict[str, Tensor]  # in file order
    progress_json: str  # JSON in a checkpoint, and empty in a weights file
    has_digest: bool  # false in format 1


def write_tensor_file(path: Path, tensors: dict[str, Tensor], progress: str = "") -> None:
    tensors = {name: tensor.cpu() for name, tensor in tensors.items()}
    metadata = {DIGEST_KEY: _compute_digest(tensors, progress)} | ({PROGRESS_KEY: progress} if progress else {})
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, metadata))


def read_tensor_file(path: Path) -> TensorFile:
    """Return the verified content of `path`. Raise EmpathflowError if it is missing or damaged."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            metadata = file.metadata() or {}
    except (SafetensorError, FileNotFoundError) as error:
        raise create_corrupt_file_error(path, error) from error
    progress = metadata.pop(PROGRESS_KEY, "")
    if not metadata:  # any other key counts as a digest, so that a damaged key is not mistaken for format 1
        _validate_format_1_tensors(path, tensors)
    elif metadata.get(DIGEST_KEY) != _compute_digest(tensors, progress):
        raise create_corrupt_file_error(path, "its SHA-256 does not match")
    return TensorFile(tensors, progress, has_digest=bool(metadata))


def _compute_digest(tensors: dict[str, Tensor], progress: str) -> str:
    digest = hashlib.sha256(progress.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {[*tensor.shape]}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _validate_format_1_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """Detect non-finite values and a zeroed tail.

    Buffers, biases and optimiser state may end in zeros. The last layer's weights in the file never do.
    """
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise create_corrupt_file_error(path, f"{name} has non-finite values")
    dense_names = [name for name in tensors if name.endswith(".weight") or name == "word_before"]
    if dense_names and not tensors[dense_names[-1]].flatten()[-1]:
        raise create_corrupt_file_error(path, f"{dense_names[-1]} ends in zeros")

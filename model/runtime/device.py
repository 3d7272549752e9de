"""Device and precision selection, and release of unused memory."""

import ctypes
import logging
import os
import re
from functools import cache

import pyarrow as pa
import torch

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.runtime.distributed import is_under_torchrun
from empathflow.model.runtime.environment import configure_kernel_caches

log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """Return the device for `train.device`. Under torchrun, each process takes the GPU of its local rank."""
    configure_kernel_caches()
    device = _resolve_device(name)
    if device.type != "cuda":
        return device
    # Every rank checks every rank's GPU, so that all of them choose the same device type.
    indices = range(int(os.environ["LOCAL_WORLD_SIZE"])) if is_under_torchrun() else [device.index or 0]
    reasons = (_describe_missing_kernels(index) for index in indices)
    if not (reason := next(filter(None, reasons), None)):
        return device
    if name != "auto":
        raise EmpathflowError(f"train.device is '{name}', but {reason} Or set train.device=cpu.")
    _warn_once(f"Using the CPU, because {reason}")
    return torch.device("cpu")


def _resolve_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda") and is_under_torchrun():
        process_count = int(os.environ["LOCAL_WORLD_SIZE"])
        gpu_count = torch.cuda.device_count()
        if name != "cuda" or process_count > gpu_count:
            raise EmpathflowError(
                f"Each of torchrun's {process_count} processes needs a GPU of its own, "
                f"and this machine has {gpu_count}.\n"
                "Set train.device to auto, cuda or cpu, and choose GPUs with CUDA_VISIBLE_DEVICES."
            )
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    available_devices = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in available_devices and f"{name}:0" not in available_devices:
        raise EmpathflowError(f"train.device is '{name}', but this machine has only: {', '.join(available_devices)}.")
    return torch.device(name)


def _describe_missing_kernels(device_index: int) -> str | None:
    """Return why this torch build cannot run on the GPU, or None if it can. `is_available()` does not check that."""
    matches = (re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", name) for name in torch.cuda.get_arch_list())
    if not (targets := [match for match in matches if match]):  # a ROCm build has no CUDA targets
        return None
    capability = torch.cuda.get_device_capability(device_index)
    if any(_is_target_compatible(target, capability) for target in targets):
        return None
    return (
        f"torch {torch.__version__} has no kernels for cuda:{device_index} "
        f"({torch.cuda.get_device_name(device_index)}, compute capability {capability[0]}.{capability[1]}): "
        f"it was built for {', '.join(target[0] for target in targets)}. "
        "Install a build for this GPU from https://pytorch.org/get-started/locally/."
    )


def _is_target_compatible(target: re.Match[str], capability: tuple[int, int]) -> bool:
    """Return whether code compiled for `target` runs on a GPU of compute `capability`.

    A binary (sm) runs on later minor versions of its major version, and PTX (compute) on every later version.
    The suffix `f` restricts either to its major version, and `a` to its exact version.
    """
    code_type, major, minor, suffix = target.groups()
    target_version = (int(major), int(minor))
    if suffix == "a":
        return capability == target_version
    runs_on_later_majors = code_type == "compute" and not suffix
    return capability >= target_version and (capability[0] == target_version[0] or runs_on_later_majors)


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """Return the dtype for `train.precision`. `auto` uses bfloat16 only if native, since emulation is slower."""
    if name != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    capabilities = torch.cpu.get_capabilities()
    return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16") else torch.float32


def describe_hardware(device: torch.device, precision: torch.dtype, process_count: int) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"a {torch.get_num_threads()}-thread CPU"
    suffix = f", in {process_count} processes" if process_count > 1 else ""
    return f"{name} in {str(precision).removeprefix('torch.')}{suffix}"


def release_memory() -> None:
    """Return freed memory to the OS. Varying batch shapes fragment the heap, which glibc and Arrow do not trim."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)

"""Device selection and CUDA's requirements, tested on a CPU."""

import pytest
import torch
from torch import nn

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.runtime.device import choose_device
from empathflow.model.training.lifecycle import train_run
from tests.support.synthetic import RECURRENT_MODELS, create_tiny_settings

CUDA_13_TARGETS = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"


def mock_gpus(monkeypatch, targets, *capabilities, name="GPU"):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_arch_list", targets.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: name)


@pytest.mark.parametrize(
    ("targets", "capability", "expected"),
    [
        (CUDA_13_TARGETS, (7, 0), "cpu"),
        (CUDA_13_TARGETS, (7, 5), "cuda"),
        (CUDA_13_TARGETS, (8, 9), "cuda"),
        (CUDA_13_TARGETS, (13, 0), "cuda"),
        ("sm_90", (10, 0), "cpu"),
        ("sm_60 compute_60", (7, 0), "cuda"),
        ("sm_90a", (9, 0), "cuda"),
        ("sm_100a compute_100a", (10, 3), "cpu"),
        ("sm_100f", (10, 3), "cuda"),
        ("compute_100f", (12, 0), "cpu"),
        ("gfx90a gfx942", (9, 0), "cuda"),
    ],
)
def test_choose_device_requires_compatible_kernels(monkeypatch, targets, capability, expected):
    mock_gpus(monkeypatch, targets, capability)
    assert choose_device("auto").type == expected


def test_choose_device_explains_fallback_once(monkeypatch, caplog):
    mock_gpus(monkeypatch, CUDA_13_TARGETS, (7, 0), name="Tesla V100")
    choose_device("auto")
    choose_device("auto")
    (message,) = caplog.messages
    assert message.startswith("Using the CPU")
    assert "no kernels for cuda:0 (Tesla V100, compute capability 7.0)" in message


def test_choose_device_rejects_explicit_unsupported_gpu(monkeypatch):
    mock_gpus(monkeypatch, CUDA_13_TARGETS, (7, 0), (9, 0))
    assert choose_device("cuda:1") == torch.device("cuda:1")
    with pytest.raises(EmpathflowError, match=r"train\.device is 'cuda', but torch .* has no kernels for cuda:0"):
        choose_device("cuda")


@pytest.mark.parametrize("local_rank", ["0", "1"])
def test_choose_device_falls_back_on_every_rank(monkeypatch, local_rank):
    mock_gpus(monkeypatch, CUDA_13_TARGETS, (9, 0), (7, 0))
    for name, value in {"TORCHELASTIC_RUN_ID": "test", "LOCAL_RANK": local_rank, "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    assert choose_device("auto").type == "cpu"


@pytest.mark.parametrize("model", RECURRENT_MODELS)
def test_train_run_differentiates_grus_only_in_training_mode(synthetic_snapshot, tmp_path, model):
    """cuDNN raises in the backward pass of an RNN whose forward pass ran in eval mode."""
    training_modes = set()

    def record_mode(module, inputs, outputs):
        if isinstance(module, nn.GRU) and outputs[0].requires_grad:
            training_modes.add(module.training)

    with nn.modules.module.register_module_forward_hook(record_mode):
        train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(model=model, plain_epochs=2, max_steps=8))
    assert training_modes == {True}

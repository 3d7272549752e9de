"""GPU tests. With only torch, NumPy, pyarrow, safetensors and pytest installed, run with `pytest --noconftest`."""

import pytest
import torch

from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.data.dataset import ShardedSplit
from empathflow.model.inference.decoding import decode_batch
from empathflow.model.networks.registry import MODELS
from empathflow.model.runs.creation import link_training_data
from empathflow.model.runs.record import TRAINING_DATA_FILES, RunRecord
from empathflow.model.runtime.device import choose_device
from empathflow.model.runtime.distributed import SINGLE_PROCESS
from empathflow.model.training.lifecycle import train_run
from empathflow.model.training.step import TrainingStep
from tests.support.synthetic import (
    GENERATOR_MODELS,
    NO_DROPOUT_OVERRIDES,
    RECURRENT_MODELS,
    TINY_OVERRIDES,
    VOCABULARY_SIZE,
    create_batch,
    create_tiny_network,
    create_tiny_settings,
    drop_unused_overrides,
    generate_random_rows,
    write_synthetic_snapshot,
)
from tests.support.torchrun_launcher import run_torchrun

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device is available")

GPU = "cuda"
STOCHASTIC_MODELS = ("moel", "cvae", "dvs2s", "dv-erg")
"""These models sample from the device's random number generator in training, so CPU and GPU results differ."""
DETERMINISTIC_OVERRIDES = NO_DROPOUT_OVERRIDES | {"network.graph_dropout": 0}


@pytest.mark.parametrize("strategy", ["greedy", "beam", "nucleus"])
@pytest.mark.parametrize("model", GENERATOR_MODELS)
def test_cuda_scores_and_decoding_match_cpu(model, strategy):
    network = create_tiny_network(model=model)
    batch = create_batch(generate_random_rows(8))
    blocked_ids = torch.full((8, 1), 7)
    settings = DecodingSettings(strategy=strategy, max_tokens=8)
    expected_prediction = network(batch)
    expected_token_ids = decode_batch(network, batch, settings, blocked_ids).token_ids
    network = network.to(GPU)
    batch = batch.to(GPU)
    torch.testing.assert_close(network(batch), expected_prediction, rtol=0, atol=1e-4, check_device=False)
    assert decode_batch(network, batch, settings, blocked_ids.to(GPU)).token_ids == expected_token_ids


@pytest.mark.parametrize(
    ("preset", "model"),
    [*(("default", model) for model in MODELS if model not in STOCHASTIC_MODELS), ("paper", "mk-edg")],
)
def test_cuda_graph_steps_match_cpu(tmp_path, preset, model):
    snapshot = write_synthetic_snapshot(tmp_path)
    cpu_record, gpu_record = (
        train_run(
            snapshot,
            tmp_path / device,
            create_tiny_settings(preset, DETERMINISTIC_OVERRIDES, model=model, device=device, max_steps=24, patience=9),
        )
        for device in ("cpu", GPU)
    )
    assert gpu_record.progress.recent_loss == pytest.approx(cpu_record.progress.recent_loss, rel=2e-3)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("model", MODELS)
def test_cuda_step_never_synchronizes_and_lowers_loss_in_mixed_precision(tmp_path, model):
    snapshot = write_synthetic_snapshot(tmp_path)
    settings = create_tiny_settings(model=model, precision="auto")
    train_run(snapshot, tmp_path / "run", create_tiny_settings(model=model, max_steps=1))
    link_training_data(tmp_path / "run", snapshot, RunRecord.read(tmp_path / "run"))
    splits = (ShardedSplit(tmp_path / "run" / name, "train") for name in TRAINING_DATA_FILES)
    training_step = TrainingStep(
        MODELS[model].create_network(settings.network, VOCABULARY_SIZE, 3).to(GPU),
        settings.train,
        *splits,
        SINGLE_PROCESS,
    )
    losses = [training_step.step(0, 0.01).clone()]
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses += [training_step.step(step, 0.01).clone() for step in range(1, 48)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum(losses[-6:]) < 0.9 * sum(losses[:6])


@pytest.mark.parametrize("fine_tuning", ["target", "both"])
def test_cuda_trains_dv_erg_stages_in_order(tmp_path, fine_tuning):
    settings = create_tiny_settings(
        model="dv-erg", device=GPU, fine_tuning=fine_tuning, epochs=30, patience=99, learning_rate=0.01
    )
    validations = train_run(write_synthetic_snapshot(tmp_path), tmp_path / "run", settings).progress.validations
    losses = [
        [validation["train_loss"] for validation in validations if validation["stage"] == stage] for stage in range(4)
    ]
    assert all(stage_losses[-1] < stage_losses[0] for stage_losses in losses[:3])
    assert losses[3]


@pytest.mark.parametrize("model", RECURRENT_MODELS)
def test_gru_trains_during_plain_epochs(tmp_path, model):
    settings = create_tiny_settings(model=model, device=GPU, plain_epochs=2, max_steps=24, patience=9)
    assert train_run(write_synthetic_snapshot(tmp_path), tmp_path / "run", settings).progress.step == 24


def test_choose_device_accepts_working_gpu():
    assert torch.ones(1, device=GPU).add(1).item() == 2
    assert choose_device("auto").type == "cuda"


def test_train_run_resumes_across_gpu_and_cpu(tmp_path):
    snapshot = write_synthetic_snapshot(tmp_path)
    for max_steps, device in [(4, GPU), (8, "cpu"), (12, GPU)]:
        settings = create_tiny_settings(
            overrides=NO_DROPOUT_OVERRIDES, schedule="noam", max_steps=max_steps, device=device, patience=9
        )
        resumed_record = train_run(snapshot, tmp_path / "resumed", settings, resume=max_steps > 4)
    cpu_record = train_run(
        snapshot, tmp_path / "cpu", create_tiny_settings(overrides=NO_DROPOUT_OVERRIDES, schedule="noam", max_steps=12)
    )
    assert resumed_record.progress.validations[-1]["loss"] == pytest.approx(
        cpu_record.progress.validations[-1]["loss"], rel=1e-3
    )


def test_torchrun_on_up_to_two_gpus_matches_one_process(tmp_path):
    snapshot = write_synthetic_snapshot(tmp_path)
    overrides = (
        drop_unused_overrides(TINY_OVERRIDES) | NO_DROPOUT_OVERRIDES | {"network.common_words": 10, "train.device": GPU}
    )
    arguments = [
        tmp_path,
        tmp_path / "distributed",
        "--max-steps=12",
        *(f"--set={key}={value}" for key, value in overrides.items()),
    ]
    run_torchrun(min(torch.cuda.device_count(), 2), "empathflow.model.train", *arguments)
    single_process_progress = train_run(
        snapshot, tmp_path / "single-process", create_tiny_settings(overrides=overrides, max_steps=12)
    ).progress
    assert RunRecord.read(tmp_path / "distributed").progress.best_validation["loss"] == pytest.approx(
        single_process_progress.best_validation["loss"], rel=1e-3
    )

import math
import shutil
from itertools import count
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.training import TrainSettings
from empathflow.data_contracts.settings.validation import apply_overrides
from empathflow.model.data import graph_batches
from empathflow.model.networks.registry import MODELS
from empathflow.model.runs.creation import create_network, create_run
from empathflow.model.runs.record import CHECKPOINT_FILE, WEIGHTS_FILE, Progress, RunRecord, summarize_run
from empathflow.model.runs.settings import resolve_resume_settings, resolve_training_settings
from empathflow.model.training import trainer
from empathflow.model.training.lifecycle import train_run
from empathflow.model.training.optimizer import compute_orthogonal_matrices
from empathflow.model.training.schedule import TrainingBudget
from tests.support.synthetic import (
    NO_DROPOUT_OVERRIDES,
    assert_same_weights,
    create_tiny_settings,
    write_synthetic_snapshot,
)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def list_validated_steps(record):
    return [validation["step"] for validation in record.progress.validations]


@pytest.mark.parametrize(("preset", "precision"), [("default", "auto"), ("paper", "float32")])
def test_training_lowers_the_loss(synthetic_snapshot, tmp_path, preset, precision):
    reports = []
    settings = create_tiny_settings(preset, max_steps=30, learning_rate=0.01, patience=9, precision=precision)
    train_run(synthetic_snapshot, tmp_path / "run", settings, report=lambda *report: reports.append(report))
    progress_fractions, steps, losses = zip(*reports, strict=True)
    assert (progress_fractions, steps) == (pytest.approx((1 / 3, 2 / 3, 1)), (10, 20, 30))
    assert losses[0] > max(losses[1:])
    recorded_losses = RunRecord.read(tmp_path / "run").progress.losses
    assert recorded_losses == [[step, round(loss, 4)] for _, step, loss in reports]


@pytest.mark.parametrize("model", MODELS)
def test_training_updates_every_weight_of_every_model(synthetic_snapshot, tmp_path, model):
    for steps in (1, 12):
        record = train_run(
            synthetic_snapshot,
            tmp_path / str(steps),
            create_tiny_settings(model=model, max_steps=steps, weight_decay=0),
        )
    first, last = (load_file(tmp_path / name / CHECKPOINT_FILE) for name in ("1", "12"))
    assert [name for name, _ in create_network(record).named_parameters() if torch.equal(first[name], last[name])] == []
    assert torch.equal(first["embeddings.vectors"], last["embeddings.vectors"])


@pytest.mark.parametrize("overrides", [{"train.situations": 0}, NO_DROPOUT_OVERRIDES], ids=["situations", "dropout"])
def test_regularization_starts_after_plain_epochs(synthetic_snapshot, tmp_path, overrides):
    def train_weights(steps, run_overrides):
        train_run(
            synthetic_snapshot,
            directory := tmp_path / f"{steps}-{len(run_overrides)}",
            create_tiny_settings(overrides=run_overrides, max_steps=steps),
        )
        return load_file(directory / CHECKPOINT_FILE)["classifier.weight"]

    assert [torch.equal(train_weights(steps, overrides), train_weights(steps, {})) for steps in (6, 7)] == [True, False]


@pytest.mark.parametrize("shape", [(2, 12, 30), (2, 30, 12)])
def test_orthogonalization_keeps_directions_and_equalizes_singular_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 50])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    singular_value_matrices = left.mT @ compute_orthogonal_matrices(matrices, torch.float32) @ right.mT
    torch.testing.assert_close(
        singular_value_matrices,
        torch.diag_embed(singular_value_matrices.diagonal(0, 1, 2).clamp(0.6, 1.3)),
        rtol=0,
        atol=1e-4,
    )


def test_user_settings_override_model_defaults():
    configured_settings = apply_overrides(Settings(), {"network.dropout": 0.45})
    resolved_settings = resolve_training_settings(
        configured_settings, None, {"train.model": "cnn", "train.weight_decay": 0.7}, explicit_keys={"network.dropout"}
    )
    assert (resolved_settings.network.dropout, resolved_settings.train.weight_decay) == (0.45, 0.7)
    assert resolved_settings.train.max_minutes == 3  # the limit that `analyze` documents
    assert resolved_settings.train.epochs == MODELS["cnn"].default_settings["train.epochs"] != Settings().train.epochs


def test_record_loss_downsamples_evenly():
    progress = Progress()
    for progress.step in range(10, 10_001, 10):
        progress.record_loss()
    assert [step for step, _ in progress.losses] == list(range(40, 10_001, 40))


@pytest.mark.parametrize(
    ("budget", "expected_steps", "stop_reason"),
    [({"epochs": 2}, [6, 12], "epochs"), ({"epochs": 1, "max_steps": 8}, [6, 8], "max_steps")],
)
def test_trainer_validates_after_each_epoch_and_last_step(
    synthetic_snapshot, tmp_path, budget, expected_steps, stop_reason
):
    record = train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(**budget))
    assert (list_validated_steps(record), record.progress.stopped_by) == (expected_steps, stop_reason)
    assert summarize_run(tmp_path / "run")["status"] == "finished"


def test_time_budget_includes_last_validation_and_checkpoint(synthetic_snapshot, tmp_path):
    seconds = count()  # each step, validation and checkpoint takes one second
    settings = create_tiny_settings(max_minutes=0.5, epochs=100, patience=100)
    record = train_run(synthetic_snapshot, tmp_path / "run", settings, clock=lambda: next(seconds))
    assert record.progress.stopped_by == "max_minutes"
    assert list_validated_steps(record)[-1] == record.progress.step
    assert 24 <= next(seconds) - 1 <= 30


def test_resume_counts_elapsed_time(synthetic_snapshot, tmp_path):
    seconds = count()
    first = train_run(
        synthetic_snapshot, tmp_path / "run", create_tiny_settings(max_steps=6), clock=lambda: next(seconds)
    )
    second = train_run(
        synthetic_snapshot,
        tmp_path / "run",
        create_tiny_settings(max_steps=7),
        resume=True,
        clock=lambda: next(seconds),
    )
    assert (first.progress.seconds, second.progress.seconds) == (8, 11)


@pytest.mark.parametrize(
    ("schedule", "expected_rates"),
    [("linear", [0.25, 0.97, 0.85, 0.01]), ("noam", [0.25, 1, 0.5, 0.2])],
)
def test_learning_rate_warms_up_then_decays(schedule, expected_rates):
    settings = create_tiny_settings(schedule=schedule, learning_rate=1, warmup_steps=4, max_steps=100).train
    budget = TrainingBudget(settings, 80, 8, clock=lambda: 0, elapsed_seconds=0)
    assert [budget.get_learning_rate(step) for step in (0, 3, 15, 99)] == pytest.approx(expected_rates)


def test_learning_rate_follows_time_budget_when_nearer():
    budget = TrainingBudget(
        create_tiny_settings(learning_rate=1, max_minutes=10).train, 8000, 0, clock=lambda: 350, elapsed_seconds=100
    )
    budget.update_elapsed_time()
    assert budget.get_learning_rate(10) == pytest.approx(0.25 / 0.97, abs=0.001)


def test_early_stopping_keeps_best_weights(synthetic_snapshot, tmp_path, monkeypatch):
    def train_with_mock_perplexities(name, **budget):
        perplexities = iter([9, 5, 6, 5, 1])
        monkeypatch.setattr(
            trainer, "score_samples", lambda *_: Mock(compute_metrics=lambda: {"perplexity": next(perplexities)})
        )
        return train_run(
            synthetic_snapshot, tmp_path / name, create_tiny_settings(schedule="noam", patience=2, **budget)
        )

    record = train_with_mock_perplexities("early-stopped")
    train_with_mock_perplexities("two-epochs", epochs=2)
    assert (list_validated_steps(record), record.progress.stopped_by) == ([6, 12, 18, 24], "patience")
    assert (tmp_path / "early-stopped" / WEIGHTS_FILE).read_bytes() == (
        tmp_path / "two-epochs" / WEIGHTS_FILE
    ).read_bytes()


def test_trainer_keeps_last_weights_without_validation_split(tmp_path):
    train_run(write_synthetic_snapshot(tmp_path, {"train": 20}), tmp_path / "run", create_tiny_settings(max_steps=5))
    best_weights, latest_weights = (load_file(tmp_path / "run" / name) for name in (WEIGHTS_FILE, CHECKPOINT_FILE))
    assert all(torch.equal(tensor, latest_weights[name]) for name, tensor in best_weights.items())


def test_micro_batches_match_whole_batch(synthetic_snapshot, tmp_path, monkeypatch):
    settings = create_tiny_settings(overrides=NO_DROPOUT_OVERRIDES, max_steps=3)
    train_run(synthetic_snapshot, tmp_path / "whole", settings)
    monkeypatch.setattr(graph_batches, "MAX_ATTENTION_ELEMENTS", 200)
    train_run(synthetic_snapshot, tmp_path / "micro-batches", settings)
    assert_same_weights(tmp_path / "whole", tmp_path / "micro-batches", tolerance=1e-4)


def test_train_seed_changes_weights(synthetic_snapshot, tmp_path):
    for seed in (0, 1):
        train_run(synthetic_snapshot, tmp_path / str(seed), create_tiny_settings(max_steps=1, seed=seed))
    assert (tmp_path / "0" / WEIGHTS_FILE).read_bytes() != (tmp_path / "1" / WEIGHTS_FILE).read_bytes()


def test_divergence_is_reported_and_never_checkpointed(synthetic_snapshot, tmp_path):
    with pytest.raises(EmpathflowError, match=r"diverged.*lower train\.learning_rate"):
        train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(learning_rate=1e30))
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "run" / CHECKPOINT_FILE).values())


def test_train_run_never_overwrites_run(synthetic_snapshot, tmp_path):
    train_run(synthetic_snapshot, directory := tmp_path / "run", create_tiny_settings(max_steps=1))
    before = read_files(directory)
    with pytest.raises(EmpathflowError, match="already exists"):
        train_run(synthetic_snapshot, directory, create_tiny_settings(max_steps=2))
    with (
        pytest.raises(EmpathflowError, match="already exists"),
        create_run(directory, synthetic_snapshot, create_tiny_settings(), "default"),
    ):
        pass  # simulates a process that passed the existence check just before the run was created
    assert read_files(directory) == before
    assert list(tmp_path.iterdir()) == [directory]


def test_train_run_rejects_concurrent_trainer(synthetic_snapshot, tmp_path):
    with create_run(tmp_path / "run", synthetic_snapshot, create_tiny_settings(), "default"):
        assert summarize_run(tmp_path / "run")["status"] == "training"
        with pytest.raises(EmpathflowError, match="being trained by another process"):
            train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(), resume=True)


def test_resume_of_finished_run_needs_larger_limit_and_same_graphs(synthetic_snapshot, tmp_path):
    train_run(synthetic_snapshot, directory := tmp_path / "run", create_tiny_settings(max_steps=6, schedule="noam"))
    extended_settings = create_tiny_settings(max_steps=12, schedule="noam")
    with pytest.raises(EmpathflowError, match=r"has finished: train\.max_steps \(6\)"):
        train_run(synthetic_snapshot, directory, create_tiny_settings(max_steps=6, schedule="noam"), resume=True)
    with pytest.raises(EmpathflowError, match="other graphs"):
        train_run(write_synthetic_snapshot(tmp_path / "other", seed=1), directory, extended_settings, resume=True)
    train_run(
        synthetic_snapshot,
        moved_directory := shutil.move(directory, tmp_path / "moved"),
        extended_settings,
        resume=True,
    )
    train_run(synthetic_snapshot, tmp_path / "uninterrupted", extended_settings)
    assert_same_weights(moved_directory, tmp_path / "uninterrupted")


@pytest.mark.parametrize(
    ("overrides", "message"), [({"device": "cuda:99"}, "has only: cpu"), ({"model": "x"}, "mk-edg")]
)
def test_train_run_writes_nothing_for_invalid_settings(synthetic_snapshot, tmp_path, overrides, message):
    with pytest.raises(EmpathflowError, match=message):
        train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(**overrides))
    assert not list(tmp_path.iterdir())


def test_resume_keeps_values_that_differ_from_model_defaults():
    recorded = create_tiny_settings(model="cnn", epochs=TrainSettings.epochs, learning_rate=TrainSettings.learning_rate)
    assert recorded.train.epochs != create_tiny_settings(model="cnn").train.epochs
    assert resolve_resume_settings(recorded, None, {}) == recorded


@pytest.mark.parametrize(("keep_by", "weight"), [("joint", 2), ("words", 0)])
def test_keep_by_selects_validation_loss(synthetic_snapshot, tmp_path, keep_by, weight):
    best = train_run(
        synthetic_snapshot, tmp_path / "run", create_tiny_settings(max_steps=1, emotion_weight=2, keep_by=keep_by)
    ).progress.best_validation
    assert best["loss"] == pytest.approx(math.log(best["perplexity"]) + weight * best["emotion_loss"])

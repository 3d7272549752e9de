"""The training loop of all models: steps, validations and checkpoints, within a budget."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.model.data.dataset import ShardedSplit
from empathflow.model.evaluation.formats import format_metric_value
from empathflow.model.inference.scoring import score_samples
from empathflow.model.networks.registry import get_model_spec
from empathflow.model.runs.checkpoint import Checkpoint, read_best_weights, translate_write_errors
from empathflow.model.runs.creation import create_network
from empathflow.model.runs.record import GRAPHS_FILE, PERPLEXITY_METRICS, SITUATION_GRAPHS_FILE, RunRecord
from empathflow.model.runtime.device import choose_precision, describe_hardware, release_memory
from empathflow.model.runtime.distributed import DistributedContext
from empathflow.model.runtime.signals import defer_interrupts
from empathflow.model.training.schedule import Clock, TrainingBudget
from empathflow.model.training.step import TrainingStep

log = logging.getLogger(__name__)

ProgressCallback = Callable[[float, int, float], None]
"""Called with the used fraction of the budget, the step, and the recent training loss."""
STEPS_PER_REPORT = 10
STEPS_PER_MEMORY_RELEASE = 20


class Trainer:
    """Continues from a run's checkpoint with the same result as uninterrupted training.

    All processes share their gradients, losses and clock, so they make the same decisions.
    """

    def __init__(
        self,
        run_directory: Path,
        record: RunRecord,
        device: torch.device,
        distributed_context: DistributedContext,
        clock: Clock,
    ) -> None:
        self.run_directory = run_directory
        self.record = record
        self.device = device
        self.distributed_context = distributed_context
        settings = record.settings.train
        self.settings = settings
        self.network = create_network(record).to(device)
        self.stages = self.network.get_stages(settings)
        dataset_class = get_model_spec(settings.model).get_dataset_class()
        self.train_shards, self.validation_shards, self.situation_shards = (
            ShardedSplit(run_directory / file, split, record.emotions, dataset_class=dataset_class)
            for file, split in ((GRAPHS_FILE, "train"), (GRAPHS_FILE, "valid"), (SITUATION_GRAPHS_FILE, "train"))
        )
        checkpoint = Checkpoint.read(run_directory)
        progress = checkpoint.progress
        self.progress = progress
        record.progress = progress
        self.recent_loss = torch.tensor(progress.recent_loss, device=device)
        self.network.load_state_dict(checkpoint.weights)
        self.budget = TrainingBudget(
            settings,
            len(self.train_shards),
            len(self.validation_shards),
            lambda: distributed_context.all_reduce_max(clock()),
            progress.seconds,
        )
        progress.hardware = describe_hardware(
            device, choose_precision(settings.precision, device), distributed_context.world_size
        )
        suffix = f", from step {progress.step}" if progress.step else ""
        self._log_on_main_rank(logging.INFO, f"Training {run_directory.name} on {progress.hardware}{suffix}")
        self._enter_stage()
        self.training_step.optimizer.load_state(checkpoint.optimizer_state)

    def run(self, report: ProgressCallback) -> None:
        """Train until a budget is exhausted, `train.patience` stops it early, or a signal is received."""
        progress = self.progress
        budget = self.budget
        with defer_interrupts(self.distributed_context) as is_interrupted:
            self.training_step.sample_stream.locate_batch(*divmod(progress.step, budget.steps_per_epoch))
            budget.update_elapsed_time()  # so that loading is not timed as a step
            while not progress.stopped_by:
                if progress.step < budget.stage_end_step:  # a resumed run may have a lower step limit
                    self._run_step()
                    if progress.step % STEPS_PER_REPORT == 0:
                        self._report_progress(report)
                    budget.record_step_duration(budget.update_elapsed_time())

                progress.stopped_by = budget.get_stop_reason(progress.step)
                is_epoch_or_stage_end = progress.stopped_by or budget.is_epoch_end(progress.step)
                if is_epoch_or_stage_end and len(self.validation_shards) and budget.can_validate():
                    self._run_validation()
                    progress.stopped_by = progress.stopped_by or budget.get_stop_reason(progress.step)
                if progress.stopped_by and progress.stage + 1 < len(self.stages):
                    self._finish_stage()
                    self._enter_stage()
                should_stop = is_interrupted()
                is_checkpoint_due = budget.elapsed_seconds - progress.seconds > 60 * self.settings.checkpoint_minutes
                if is_epoch_or_stage_end or should_stop or is_checkpoint_due:
                    self._save_checkpoint()
                if should_stop and not progress.stopped_by:
                    self._log_on_main_rank(
                        logging.WARNING,
                        f"Stopped {self.run_directory.name} at step {progress.step}. To continue, train with --resume.",
                    )
                    break

    def _enter_stage(self) -> None:
        progress = self.progress
        stages = self.stages
        stage = stages[progress.stage]
        self.training_step = TrainingStep(
            self.network, self.settings, self.train_shards, self.situation_shards, self.distributed_context, stage
        )
        self.network.validation_stage = "" if stage is stages[-1] else stage.name
        # Fine-tuning's budget is reserved even if it is off, so that adding it later gives the same result.
        planned_stages = self.network.get_stages(replace(self.settings, fine_tuning="both"))
        self.budget.enter_stage(planned_stages, progress.stage, progress.stage_first_step, progress.stage_first_second)
        if stage.name:
            self._log_on_main_rank(logging.INFO, f"Stage {progress.stage + 1} of {len(stages)}: {stage.name}")

    def _finish_stage(self) -> None:
        """Restore this stage's best weights, from which the next stage starts."""
        progress = self.progress
        if progress.best_validation and progress.best_validation["step"] < progress.step:
            self.network.load_state_dict(read_best_weights(self.run_directory))
        progress.start_next_stage(self.budget.elapsed_seconds)

    def _run_step(self) -> None:
        progress = self.progress
        if progress.step % STEPS_PER_MEMORY_RELEASE == 0 and self.device.type == "cpu":
            release_memory()
        loss = self.training_step.step(progress.step, self.budget.get_learning_rate(progress.step))
        progress.step += 1
        self.recent_loss.lerp_(loss, 1 / min(progress.step - progress.stage_first_step, 50))

    def _report_progress(self, report: ProgressCallback) -> None:
        progress = self.progress
        progress.recent_loss = self._require_finite_loss(self.recent_loss.item())
        progress.record_loss()
        if self.distributed_context.is_main_rank:
            report(self.budget.get_progress_fraction(progress.step), progress.step, progress.recent_loss)

    def _run_validation(self) -> None:
        """Record the validation metrics, and stop if the loss has not improved for `train.patience` validations."""
        progress = self.progress
        with self.training_step.autocast:
            metrics = score_samples(
                self.network, self.validation_shards.iter_windows(), self.distributed_context
            ).compute_metrics()
        if not metrics:  # a classifier has none if the split has no labels
            return
        loss = math.log(metrics.get("perplexity", 1)) + metrics.get("other_loss", 0)
        if self.settings.keep_by == "joint" or "perplexity" not in metrics:
            loss += self.settings.emotion_weight * metrics.get("emotion_loss", 0)
        if self.record.mapping and "perplexity" in metrics:
            # `loss` is conditioned on the true response emotion. A reported perplexity must not be.
            with self.training_step.autocast:
                scores = score_samples(
                    self.network,
                    self.validation_shards.iter_windows(),
                    self.distributed_context,
                    self.record.settings.decoding,
                )
            metrics |= {name: scores.compute_metrics()[name] for name in PERPLEXITY_METRICS}
        self.budget.validation_seconds = max(self.budget.update_elapsed_time(), self.budget.validation_seconds or 0)
        progress.validations.append(
            {
                "stage": progress.stage,
                "step": progress.step,
                "seconds": self.budget.elapsed_seconds,
                "train_loss": self.recent_loss.item(),
                "loss": self._require_finite_loss(loss),
                **metrics,
            }
        )
        formatted_metrics = (
            f"{name} {format_metric_value(name, metrics[name])}"
            for name in ("accuracy", "perplexity")
            if name in metrics
        )
        self._log_on_main_rank(
            logging.INFO, f"Step {progress.step}: validation {', '.join(formatted_metrics) or f'loss {loss:.2f}'}"
        )
        if progress.best_validation not in progress.validations[-self.settings.patience :]:
            progress.stopped_by = progress.stopped_by or "patience"

    def _save_checkpoint(self) -> None:
        progress = self.progress
        progress.recent_loss = self._require_finite_loss(self.recent_loss.item())
        progress.seconds = self.budget.elapsed_seconds

        def write_checkpoint() -> None:
            checkpoint = Checkpoint(progress, self.network.state_dict(), self.training_step.optimizer.state)
            with translate_write_errors(self.run_directory):
                checkpoint.write(self.run_directory, self.record)

        self.distributed_context.run_on_main_rank(write_checkpoint)
        # Doubled, because the next checkpoint may also write the best weights.
        self.budget.checkpoint_seconds = 2 * self.budget.update_elapsed_time()

    def _require_finite_loss(self, loss: float) -> float:
        if not math.isfinite(loss):
            raise EmpathflowError(
                f"Training diverged by step {self.progress.step}. Start a new run with a lower train.learning_rate."
            )
        return loss

    def _log_on_main_rank(self, level: int, message: str) -> None:
        if self.distributed_context.is_main_rank:
            log.log(level, message)

"""Step and time budgets, and the learning rate schedule that follows them."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate

from empathflow.data_contracts.settings.training import TrainSettings
from empathflow.model.networks.network import DEFAULT_STAGE, TrainingStage

VALIDATION_COST_RATIO = 0.5
"""The assumed cost of validating a sample relative to training on one, until a validation has been timed."""
TIME_RESERVE_FACTOR = 1.2
SCHEDULE_GRACE_FRACTION = 0.03
"""The initial fraction of `train.max_minutes` that the schedule ignores, so a run well within it is deterministic."""

Clock = Callable[[], float]


class TrainingBudget:
    """A run's step and time limits. `clock` counts from `elapsed_seconds`, and only `update_elapsed_time` reads it.

    Steps and seconds count from the run's start. The current stage ends at `stage_end_step` or `stage_end_seconds`.
    """

    def __init__(
        self,
        settings: TrainSettings,
        sample_count: int,
        validation_sample_count: int,
        clock: Clock,
        elapsed_seconds: float,
    ) -> None:
        self.settings = settings
        self.steps_per_epoch = -(-sample_count // settings.batch_size)
        self.validation_seconds: float | None = None
        self.checkpoint_seconds = 0.5
        self._validation_step_count = validation_sample_count / settings.batch_size
        self.elapsed_seconds = elapsed_seconds
        self._clock = clock
        self._initial_elapsed_seconds = elapsed_seconds
        self.enter_stage([DEFAULT_STAGE], 0, 0, 0.0)

    def enter_stage(self, stages: Sequence[TrainingStage], index: int, first_step: int, first_second: float) -> None:
        """Set the budgets of `stages[index]`. Time that earlier stages left unused goes to the remaining ones."""
        settings = self.settings
        stage = stages[index]
        self._stage_start_step = first_step
        self._stage_start_seconds = first_second
        self._learning_rate_scale = stage.learning_rate_scale
        self._mean_step_seconds = 0.0
        self._timed_step_count = 0
        self.stage_end_step = first_step + math.ceil(stage.epoch_fraction * settings.epochs * self.steps_per_epoch)
        if settings.max_steps:
            bounds = [0, *accumulate(planned_stage.epoch_fraction for planned_stage in stages)]
            start, end = (round(settings.max_steps * bound / bounds[-1]) for bound in bounds[index : index + 2])
            self.stage_end_step = first_step + max(end - start, 1)
        remaining_seconds = (60 * settings.max_minutes if settings.max_minutes else math.inf) - first_second
        remaining_weight = sum(planned_stage.time_weight for planned_stage in stages[index:])
        self.stage_end_seconds = first_second + remaining_seconds * stage.time_weight / remaining_weight
        total_weight = sum(planned_stage.time_weight for planned_stage in stages)
        self._stage_offset_and_fraction = (
            sum(planned_stage.time_weight for planned_stage in stages[:index]) / total_weight,
            stage.time_weight / total_weight,
        )

    def update_elapsed_time(self) -> float:
        """Update `elapsed_seconds`, and return the seconds since the previous call."""
        previous_seconds = self.elapsed_seconds
        self.elapsed_seconds = self._initial_elapsed_seconds + self._clock()
        return self.elapsed_seconds - previous_seconds

    def record_step_duration(self, seconds: float) -> None:
        self._timed_step_count += 1
        self._mean_step_seconds += (seconds - self._mean_step_seconds) / min(self._timed_step_count, 50)

    def can_validate(self) -> bool:
        return self.elapsed_seconds + self._estimate_validation_seconds() <= self.stage_end_seconds

    def get_progress_fraction(self, step: int) -> float:
        """Return the completed fraction of the whole run."""
        stage_offset, stage_fraction = self._stage_offset_and_fraction
        return stage_offset + stage_fraction * self._get_stage_fraction(step)

    def is_epoch_end(self, step: int) -> bool:
        return (step - self._stage_start_step) % self.steps_per_epoch == 0

    def get_stop_reason(self, step: int) -> str | None:
        """Return the name of the setting whose budget is exhausted, or None."""
        if step >= self.stage_end_step:
            return "max_steps" if self.settings.max_steps else "epochs"
        return "max_minutes" if self._get_time_fraction() >= 1 else None

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate after `step` completed steps."""
        settings = self.settings
        peak_rate = self._learning_rate_scale * self.settings.learning_rate
        warmup_fraction = (step - self._stage_start_step + 1) / settings.warmup_steps
        if settings.schedule == "noam":
            return peak_rate * min(warmup_fraction, float(warmup_fraction**-0.5))
        return peak_rate * min(warmup_fraction, 1) * (1 - self._get_stage_fraction(step))

    def _get_stage_fraction(self, step: int) -> float:
        """Return the used fraction of the step budget or the time budget, whichever is larger."""
        step_fraction = (step - self._stage_start_step) / max(self.stage_end_step - self._stage_start_step, 1)
        time_fraction = (self._get_time_fraction() - SCHEDULE_GRACE_FRACTION) / (1 - SCHEDULE_GRACE_FRACTION)
        return min(max(step_fraction, time_fraction), 1)

    def _estimate_validation_seconds(self) -> float:
        return self.validation_seconds or VALIDATION_COST_RATIO * self._validation_step_count * self._mean_step_seconds

    def _get_time_fraction(self) -> float:
        """Return the used fraction of the stage's time.

        Time is reserved for the last step, the checkpoint and, unless it would take half of the stage, validation.
        """
        stage_seconds = max(self.stage_end_seconds - self._stage_start_seconds, 1e-9)
        validation_seconds = self._estimate_validation_seconds()
        if 2 * validation_seconds >= stage_seconds:
            validation_seconds = 0
        final_seconds = 2 * self._mean_step_seconds + validation_seconds + self.checkpoint_seconds
        available_seconds = max(stage_seconds - TIME_RESERVE_FACTOR * final_seconds, stage_seconds / 4)
        return (self.elapsed_seconds - self._stage_start_seconds) / available_seconds

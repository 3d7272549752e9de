"""Artifacts of training and evaluation: progress, loss curves, metrics, sample replies and comparisons."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, cast
from uuid import UUID

import polars as pl
from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from rich.progress import TextColumn

from empathflow.data_contracts.codes import SPEAKER_STATE
from empathflow.flows.artifacts.logs import create_png_artifact, suppress_artifact_errors
from empathflow.model.evaluation.formats import (
    COMPARISON_LEGEND,
    format_metric_cell,
    format_metric_value,
    list_reported_metrics,
)
from empathflow.model.evaluation.metrics import MetricGroup, list_metric_names
from empathflow.model.inference.run import Run
from empathflow.model.inference.stored_samples import generate_stored_replies
from empathflow.model.interfaces import ReplyGenerator
from empathflow.model.runs.record import Progress
from empathflow.model.training.trainer import ProgressCallback
from empathflow.pipeline.progress import create_progress_bar
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.versions import TableSnapshot

PROGRESS_INTERVAL_SECONDS = 3
SAMPLE_REPLY_COUNT = 8


@contextmanager
def open_progress_reporter(run_name: str) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar in the terminal and a progress artifact in Prefect.

    A background thread updates the artifact, so that no training step waits for the server.
    """
    stop_event = threading.Event()
    with create_progress_bar(TextColumn("{task.fields[detail]}")) as progress:
        task_id = progress.add_task(f"Training {run_name}", total=1, detail="starting")
        (task,) = progress.tasks

        @suppress_artifact_errors("The progress")
        def sync_artifact() -> None:
            artifact_id = cast(UUID, create_progress_artifact(0, "progress", "starting"))
            is_stopped = False
            while not is_stopped:
                is_stopped = stop_event.wait(PROGRESS_INTERVAL_SECONDS)
                update_progress_artifact(artifact_id, 100 * task.completed, task.fields["detail"])

        def report_progress(progress_fraction: float, step: int, loss: float) -> None:
            progress.update(task_id, completed=progress_fraction, detail=f"step {step:,}, loss {loss:.2f}")

        sync_thread = threading.Thread(target=copy_context().run, args=[sync_artifact])
        sync_thread.start()
        try:
            yield report_progress
            progress.update(task_id, completed=1, detail="finished")
        finally:
            stop_event.set()
            sync_thread.join()


@suppress_artifact_errors("The run's results")
def create_run_artifacts(run: Run, snapshot: TableSnapshot) -> None:
    progress = run.record.progress
    create_png_artifact(_plot_loss_curves(progress), "loss-curves", "Joint loss by step")
    metrics = [
        {
            "step": int(scores["step"]),
            **{
                name.replace("_", " "): format_metric_value(name, scores[name])
                for name in list_metric_names(MetricGroup.CORE)
                if name in scores
            },
            "weights": f"kept as {run.name}" if scores is progress.best_validation else "",
        }
        for scores in progress.validations
    ]
    if metrics:
        create_table_artifact(metrics, "metrics", "Scores on the validation split")
    is_masked = snapshot.settings.corpus.mask and run.settings.corpus.mask  # Prefect's history outlives the tables
    if is_masked and isinstance(run.model, ReplyGenerator) and (replies := generate_sample_replies(run, snapshot)):
        create_table_artifact(replies, "sample-replies", "Replies to dialogues of the validation split")


def generate_sample_replies(run: Run, snapshot: TableSnapshot) -> list[dict[str, str | None]]:
    """Return the model's replies to the speaker's first answered turn in up to `SAMPLE_REPLY_COUNT` dialogues."""
    samples = (
        scan_table(snapshot.get_path("samples"))
        .filter(pl.col("history_states").list.last() == SPEAKER_STATE, split="valid")
        .select("sample_id", "dialogue_id", "emotion", speaker=pl.col("history").list.last())
        .unique("dialogue_id", keep="first", maintain_order=True)
        .collect()
    )
    if samples.is_empty():
        return []
    samples = samples.sample(min(SAMPLE_REPLY_COUNT, samples.height), seed=0)
    return [
        {"speaker": sample["speaker"], "label": sample["emotion"], "predicted": reply.emotion, "reply": reply.reply}
        for sample, reply in zip(samples.to_dicts(), generate_stored_replies(run, snapshot, samples), strict=True)
    ]


def create_comparison_artifact(rows: list[dict[str, Any]]) -> None:
    label_column = "value" if "value" in rows[0] else "run"
    metric_names = list_metric_names(MetricGroup.CORE)
    for group in (MetricGroup.DV_ERG, MetricGroup.EMOTION_CONTROL):
        metric_names += list_reported_metrics(rows, group)
    formatted_rows = [
        {label_column: row[label_column]} | {name: format_metric_cell(row, name, " ") for name in metric_names}
        for row in rows
    ]
    create_table_artifact(formatted_rows, "evaluation", f"The {rows[0]['split']} split. {COMPARISON_LEGEND}")


def _plot_loss_curves(progress: Progress) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="joint loss")
    axes.plot([step for step, _ in progress.losses], [loss for _, loss in progress.losses], label="training")
    validation_steps = [scores["step"] for scores in progress.validations]
    validation_losses = [scores["loss"] for scores in progress.validations]
    axes.plot(validation_steps, validation_losses, "o-", label="validation")
    axes.legend()
    png_buffer = io.BytesIO()
    figure.savefig(png_buffer, format="png", dpi=120)
    return png_buffer.getvalue()

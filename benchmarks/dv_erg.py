"""The DV-ERG experiments of `reproduce.py`: the paper's two tables, and a sweep over the vocabulary size."""

import shutil
from pathlib import Path
from typing import Any

import polars as pl
import torch
from dynamic_vocabulary import compare_speeds, measure_queries_per_second
from matplotlib.axes import Axes

from empathflow import Workspace, compare
from empathflow.flows.jobs.analysis import find_compatible_classifier, find_edos
from empathflow.model.inference.classifier import EmotionLabeler
from empathflow.model.inference.run import Run
from empathflow.model.interfaces import Prompt
from empathflow.model.runs.record import RunRecord
from empathflow.pipeline.labels.emotions import make_edos_labels
from empathflow.pipeline.report import chart_style

BASELINE_RUN_NAMES = {model: f"dynamic-{model}" for model in ("s2sa", "ta-s2s", "cvae", "dvs2s")}
FINE_TUNING_RUN_NAMES = {mode: f"tuning-{mode}" for mode in ("none", "target", "both")}
RUN_NAMES = [*BASELINE_RUN_NAMES.values(), *FINE_TUNING_RUN_NAMES.values()]
JUDGE_RUN_NAME = "dynamic-leam"
CONTENT_WORD_COUNTS = (250, 500, 1000, 4000, 16_000)
EXAMPLE_PROMPTS = (
    ("I got the job!", "proud"),
    ("I got the job!", "jealous"),
    ("My dog died last night.", "sad"),
    ("My dog died last night.", "hopeful"),
    ("Someone broke into my car.", "angry"),
    ("Someone broke into my car.", "afraid"),
)


def evaluate_quality(workspace: Workspace) -> dict[str, Any]:
    """Train and evaluate the runs, and return the contents of `results/dv-erg.json`."""
    _train_all_runs(workspace)
    judges = [workspace.path / "runs" / JUDGE_RUN_NAME, find_compatible_classifier(workspace.path)]
    rows = compare([workspace.evaluate(run, judges=judges) for run in RUN_NAMES])
    sweep_options = {"name": FINE_TUNING_RUN_NAMES["target"], "model": "dv-erg", "split": "test"}
    example_runs = [workspace.run(run) for run in (BASELINE_RUN_NAMES["dvs2s"], *FINE_TUNING_RUN_NAMES.values())]
    record = example_runs[-1].record
    return {
        "rows": rows,
        "sizes": workspace.sweep("decoding.content_words", CONTENT_WORD_COUNTS, **sweep_options).rows,
        "undiluted": workspace.sweep("decoding.drawn_emotion_share", [1], **sweep_options).rows[0],
        "examples": [
            [question, emotion, *(_generate_example_reply(run, question, emotion) for run in example_runs)]
            for question, emotion in EXAMPLE_PROMPTS
            if emotion in record.emotions
        ],
        "generator_steps": [_count_generator_steps(workspace.run(run).record) for run in RUN_NAMES],
        "pairs_dropped": record.pairs_dropped,
        "edos": [_compute_edos_accuracy(workspace, judge) for judge in judges],
    }


def measure_speed(workspace: Workspace) -> dict[str, Any]:
    """Return the contents of `results/dv-erg-speed.json`. Needs an idle machine."""
    _train_all_runs(workspace)
    resized_runs = [
        workspace.run(FINE_TUNING_RUN_NAMES["target"]).with_decoding(content_words=size) for size in CONTENT_WORD_COUNTS
    ]
    rates = measure_queries_per_second(workspace, [workspace.run(name) for name in RUN_NAMES] + resized_runs)
    return {
        "rows": rates[: len(RUN_NAMES)],
        "sizes": rates[len(RUN_NAMES) :],
        "equal_lengths": compare_speeds(workspace, FINE_TUNING_RUN_NAMES["target"], BASELINE_RUN_NAMES["s2sa"]),
        "threads": torch.get_num_threads(),
    }


def plot_vocabulary_sizes(quality: dict[str, Any], speed: dict[str, Any]) -> str:
    """Return an SVG chart of speed, BLEU-2 and recall against the vocabulary size."""
    sizes = pl.DataFrame(quality["sizes"]).with_columns(si_qps=pl.Series(speed["sizes"]))

    def plot_relative_metrics(axes: Axes, _: object) -> str:
        """Plot each metric relative to its value at the largest size, so that all share one axis."""
        labels = {"si_qps": "si-QPS", "bleu_2": "BLEU-2", "content_recall": "Content recall"}
        colours = (chart_style.ORANGE, chart_style.BLUE, chart_style.GREEN)
        for (key, label), colour in zip(labels.items(), colours, strict=True):
            axes.plot(sizes["vocabulary_size"], sizes[key] / sizes[key][-1], "o-", color=colour, label=label)
        axes.set(xscale="log", xlabel="Words in a reply's vocabulary", ylabel="Of the largest vocabulary's")
        axes.set_xticks(sizes["vocabulary_size"], [f"{size:,.0f}" for size in sizes["vocabulary_size"]])
        axes.minorticks_off()
        chart_style.format_percent_y_axis(axes)
        chart_style.add_top_legend(axes)
        return ""

    return chart_style.Chart("vocabulary", "", plot_relative_metrics).render({})[0].svg


def _generate_example_reply(run: Run, question: str, emotion: str) -> str:
    """Return the model's own reply, which `Run.reply` could replace with the crisis reply."""
    prompt = Prompt.from_turns([question], run.validate_emotion(emotion) if run.expressible_emotions else None)
    return run.generate_replies([prompt])[0].reply


def _train_all_runs(workspace: Workspace) -> None:
    """Train the missing runs. The fine-tuning modes resume from one run, so they differ in nothing else."""
    for model, name in (*BASELINE_RUN_NAMES.items(), ("leam", JUDGE_RUN_NAME)):
        _train_run_if_needed(workspace, name, {"train.model": model})
    runs_directory = workspace.path / "runs"
    for mode, name in FINE_TUNING_RUN_NAMES.items():
        if mode != "none" and not (runs_directory / name).exists():
            temporary_directory = runs_directory / ".copy"
            shutil.copytree(runs_directory / FINE_TUNING_RUN_NAMES["none"], temporary_directory, dirs_exist_ok=True)
            temporary_directory.rename(runs_directory / name)
        _train_run_if_needed(workspace, name, {"train.model": "dv-erg", "train.fine_tuning": mode})


def _train_run_if_needed(workspace: Workspace, name: str, overrides: dict[str, str]) -> None:
    run_directory = workspace.path / "runs" / name
    record = RunRecord.read(run_directory) if run_directory.exists() else None
    if (
        not record
        or not record.progress.stopped_by
        or any(record.settings.get_value(key) != value for key, value in overrides.items())
    ):
        workspace.train(name, resume=record is not None, settings=overrides)


def _count_generator_steps(record: RunRecord) -> float:
    last_step_by_stage = {validation["stage"]: validation["step"] for validation in record.progress.validations}
    return last_step_by_stage[1] - last_step_by_stage[0] if record.mapping else last_step_by_stage[0]


def _compute_edos_accuracy(workspace: Workspace, judge: Path) -> float | None:
    labels = next(make_edos_labels(EmotionLabeler(judge), find_edos(workspace.path, {})), None)
    return None if labels is None else labels.select((pl.col("emotion") == pl.col("agreed_emotion")).mean()).item()

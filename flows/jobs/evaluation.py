"""Evaluates a run as the `evaluate` command does: with its throughput and the workspace's judges."""

import logging
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.flows.jobs.training import find_best_run
from empathflow.model.evaluation.evaluator import evaluate_run, measure_throughput
from empathflow.model.evaluation.metrics import Evaluation
from empathflow.model.inference.classifier import EmotionLabeler
from empathflow.model.inference.run import Run
from empathflow.model.interfaces import ReplyGenerator
from empathflow.model.networks.registry import JUDGE_MODELS, get_model_spec, validate_judge_model
from empathflow.model.runs.record import RunRecord, find_run
from empathflow.pipeline.storage.versions import open_current_snapshot

log = logging.getLogger(__name__)


def evaluate_with_judges(
    workspace: Path, run: Run, split: str, judges: Sequence[str | PathLike[str]] | None = None
) -> Evaluation:
    """Return the evaluation. `judges` defaults to the best run, on the same graphs, of each `default_judges` model."""
    snapshot = open_current_snapshot(workspace)
    if judges is None:
        judge_models = get_model_spec(run.settings.train.model).default_judges
        judges = [
            best_run
            for model in judge_models
            if (best_run := find_best_run(workspace, model, run.record.graphs_digest))
        ]
    labelers = [EmotionLabeler(directory) for directory in resolve_judges(workspace, run.name, run.record, judges)]
    evaluation = evaluate_run(run, snapshot, split, labelers)
    if "predicted" in evaluation.outcomes and snapshot.settings.corpus.labelled_by:
        log.info("The corpus's emotions are model-labelled, so accuracy is agreement between two models")
    return measure_throughput(evaluation, run)


def assign_judges(workspace: Path, run_directories: Iterable[Path], judges: Sequence[str]) -> dict[Path, list[Path]]:
    """Return the validated judges of each run that generates replies. Raise if no run does."""
    records = {directory: RunRecord.read(directory) for directory in run_directories}
    generator_directories = [directory for directory, record in records.items() if _is_generator(record)]
    return {
        directory: resolve_judges(workspace, directory.name, records[directory], judges)
        for directory in generator_directories or records
    }


def resolve_judges(
    workspace: Path, run_name: str, record: RunRecord, judges: Sequence[str | PathLike[str]]
) -> list[Path]:
    """Return the run directories of `judges`. Raise EmpathflowError if one cannot judge the run of `record`."""
    if judges and not _is_generator(record):
        raise EmpathflowError(
            f"The run {run_name} (model {record.settings.train.model}) generates no replies to judge. Omit --judge."
        )
    requested_emotions = {emotion for candidates in record.mapping.values() for emotion in candidates}
    directory_by_model: dict[str, Path] = {}
    for judge in judges:
        directory = find_run(workspace, Path(judge))
        judge_record = RunRecord.read(directory)
        model = judge_record.settings.train.model
        validate_judge_model(model, directory.name)
        if model in directory_by_model:
            raise EmpathflowError(
                f"The runs {directory_by_model[model].name} and {directory.name} are both {model} judges. "
                f"Pass at most one judge of each model: {' and '.join(JUDGE_MODELS)}."
            )
        requested_emotions = requested_emotions or set(judge_record.emotions)
        if unknown_emotions := requested_emotions - set(judge_record.emotions):
            raise EmpathflowError(
                f"The judge {directory.name} does not know the emotion {min(unknown_emotions)!r}. "
                f"Pass a judge that was trained on the emotions of {run_name}."
            )
        directory_by_model[model] = directory
    return [*directory_by_model.values()]


def _is_generator(record: RunRecord) -> bool:
    return get_model_spec(record.settings.train.model).protocol is ReplyGenerator

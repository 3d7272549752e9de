"""Validates an analysis request and resolves its labeller and files. Imports no Prefect, so errors appear early."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.operations import NO_EDOS
from empathflow.flows.jobs.training import find_best_run, list_finished_runs
from empathflow.model.networks.registry import LABELER_MODEL, validate_labeler_model
from empathflow.model.runs import record as runs
from empathflow.pipeline.sources.edos import EdosSource
from empathflow.pipeline.storage.checksums import compute_digest
from empathflow.pipeline.storage.config_file import load_config
from empathflow.pipeline.storage.config_writer import normalize_source_path
from empathflow.pipeline.storage.versions import open_current_snapshot

if TYPE_CHECKING:
    from empathflow.model.inference.classifier import EmotionLabeler


class LazyLabeler:
    """A labeller that loads its run on the first prediction, because torch is slow to import."""

    def __init__(self, run_directory: Path) -> None:
        record = runs.RunRecord.read(run_directory)
        validate_labeler_model(record.settings.train.model, run_directory.name)
        if not record.progress.stopped_by:
            raise EmpathflowError(
                f"The run {run_directory.name} has not finished. "
                f"Run `empathflow train --name {run_directory.name} --resume`."
            )
        self.run_directory = run_directory
        self.name = run_directory.name
        self.emotions = record.emotions
        self.identity = f"{self.name}:{compute_digest(run_directory / runs.WEIGHTS_FILE)}"

    def predict_emotions(self, tokens: pl.Series) -> pl.DataFrame:
        return self._labeler.predict_emotions(tokens)

    @cached_property
    def _labeler(self) -> EmotionLabeler:
        from empathflow.model.inference.classifier import EmotionLabeler

        return EmotionLabeler(self.run_directory)


@dataclass(frozen=True)
class AnalysisJob:
    """A validated analysis request.

    If `labeler_directory` is None, the flow may train a labeller. `overrides` are saved to empathflow.toml.
    """

    labeler_directory: Path | None
    overrides: dict[str, str]
    force: bool


def create_analysis_job(
    workspace: Path, labeler_run: str | Path | None, edos: str | None, *, force: bool
) -> AnalysisJob:
    run_directory = runs.find_run(workspace, labeler_run) if labeler_run else find_compatible_classifier(workspace)
    overrides = {}
    if edos is not None:
        overrides["analysis.edos"] = edos if edos == NO_EDOS else str(normalize_source_path(edos, workspace))
    if run_directory:
        LazyLabeler(run_directory)  # raises if the run cannot label
    if (edos_source := find_edos(workspace, overrides)) and not run_directory:
        edos_source.read_labeled_lines()  # reports an invalid file before training instead of after it
    return AnalysisJob(run_directory, overrides, force)


def find_edos(workspace: Path, overrides: dict[str, str]) -> EdosSource | None:
    location = load_config(workspace, overrides).analysis.edos
    return None if location == NO_EDOS else EdosSource.from_path(workspace / Path(location).expanduser())


def find_compatible_classifier(workspace: Path) -> Path | None:
    """Return the best labeller run for the current graphs, else the run that produced the stored labels, else None."""
    snapshot = open_current_snapshot(workspace)
    if best_run := find_best_run(workspace, LABELER_MODEL, snapshot.tables["graphs"]["digest"]):
        return best_run
    if not (record := snapshot.tables.get("labels") or snapshot.tables.get("pairs")):
        return None
    identity = record["made_from"]["given"]["labeller"]
    candidates = list_finished_runs(workspace, LABELER_MODEL)
    matching_runs = [run_directory for run_directory in candidates if LazyLabeler(run_directory).identity == identity]
    return matching_runs[-1] if matching_runs else None

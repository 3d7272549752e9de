"""A sweep's stored scores. They hold no text of the corpus, because they outlive a change to `corpus.mask`."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from empathflow.data_contracts.settings import Settings
from empathflow.model.evaluation.metrics import Evaluation
from empathflow.model.runs.record import RunRecord
from empathflow.pipeline.storage.filesystem import write_file_atomically
from empathflow.pipeline.storage.parquet import scan_table

METRICS_KEY = "empathflow.metrics"
HASHED_COLUMNS = ("sample_id", "response_tokens", "reply_tokens")
"""Columns that are only compared as a whole. Each row stores the entire column's digest, which cannot be guessed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredEvaluation(Evaluation):
    """An evaluation whose `metrics` were computed before the text was removed from its `outcomes`."""

    metrics: dict[str, float | None]

    @cached_property
    def figures(self) -> dict[str, float | None]:
        return self.metrics


def write_scores(evaluation: Evaluation, path: Path) -> None:
    """Write the outcomes without text to `path`, with the metric values as Parquet metadata."""
    outcomes = evaluation.outcomes.drop("history", "response")
    digests = {
        name: pl.lit(hashlib.sha256(json.dumps(outcomes[name].to_list()).encode()).hexdigest())
        for name in HASHED_COLUMNS
        if name in outcomes
    }
    outcomes = outcomes.with_columns(pl.col("dialogue_id").rank("dense"), **digests)
    with write_file_atomically(path) as temporary_path:
        outcomes.write_parquet(temporary_path, metadata={METRICS_KEY: json.dumps(evaluation.figures)})


def load_scores(path: Path, run_directory: Path, settings: Settings, split: str) -> Evaluation:
    """Return the scores at `path`. A format-1 file contains text, so it is first rewritten without it."""
    run_fields = (run_directory.name, settings, RunRecord.read(run_directory).graphs_digest, split)
    if "history" in (outcomes := scan_table(path).collect()):
        write_scores(Evaluation(*run_fields, outcomes), path)
        outcomes = scan_table(path).collect()
    metrics = json.loads(pl.read_parquet_metadata(path)[METRICS_KEY])
    return StoredEvaluation(*run_fields, outcomes, metrics=metrics)

"""The Python API. Methods import their dependencies lazily, so that a query never loads torch or Prefect."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import flatten_mapping
from empathflow.model.runs.record import (
    RUN_RECORD_FILE,
    create_not_a_run_error,
    find_run,
    list_run_directories,
    summarize_run,
    validate_name,
)
from empathflow.model.runtime.environment import configure_thread_spinning
from empathflow.pipeline.export.request import Export, ExportRequest, choose_format
from empathflow.pipeline.storage.local_paths import parse_local_path
from empathflow.pipeline.storage.versions import open_current_snapshot

if TYPE_CHECKING:
    import polars as pl
    from torch.utils.data import DataLoader

    from empathflow.data_contracts.check_result import CheckResult
    from empathflow.flows.server.connection import PrefectServer
    from empathflow.model.data.graph_batches import Batch
    from empathflow.model.evaluation.metrics import Evaluation
    from empathflow.model.evaluation.sweep_results import SweepResult
    from empathflow.model.inference.run import Run
    from empathflow.pipeline.graphs.explain import Explanation
    from empathflow.pipeline.ratings.study import Study
    from empathflow.pipeline.report.page import Report

log = logging.getLogger(__name__)

PathArgument = str | os.PathLike[str]


def load_run(run_directory: PathArgument, device: str = "auto") -> Run:
    """Load a trained run from `run_directory`, which need not be inside a workspace."""
    configure_thread_spinning()
    from empathflow.model.inference.run import Run

    path = parse_local_path(run_directory, "The run's path").absolute()
    if not (path / RUN_RECORD_FILE).is_file():
        raise create_not_a_run_error(path)
    return Run(path, device)


class Workspace:
    """A directory of settings, tables and runs. `path` defaults to `$EMPATHFLOW_WORKSPACE`, then `./workspace`."""

    def __init__(self, path: PathArgument | None = None) -> None:
        configure_thread_spinning()
        local_path = parse_local_path(path or os.environ.get("EMPATHFLOW_WORKSPACE") or "workspace", "The workspace")
        self.path = Path(os.path.normpath(local_path.absolute()))

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r})"

    def server(self) -> AbstractContextManager[PrefectServer]:
        """Return a context manager that keeps the Prefect server running across several calls."""
        from empathflow.flows.server.connection import connect_to_prefect_server

        return connect_to_prefect_server(self.path)

    def build(
        self,
        *,
        dialogues: PathArgument | None = None,
        conceptnet: PathArgument | None = None,
        vad: PathArgument | None = None,
        vectors: PathArgument | None = None,
        block_list: PathArgument | None = None,
        settings: Mapping[str, Any] | None = None,
        force: bool = False,
        accept_drift: bool = False,
    ) -> list[dict[str, Any]]:
        """Build the stale tables, or all with `force`, save the sources and settings, and return `tables()`."""
        from empathflow.pipeline.build.plan import is_up_to_date
        from empathflow.pipeline.storage.config_file import load_config
        from empathflow.pipeline.storage.config_writer import collect_build_overrides, save_overrides
        from empathflow.pipeline.storage.publication import try_remove_obsolete_files

        sources = {
            "dialogues": dialogues,
            "conceptnet": conceptnet,
            "vad": vad,
            "vectors": vectors,
            "block_list": block_list,
        }
        overrides = collect_build_overrides(self.path, sources, settings or {})
        config = load_config(self.path, overrides)
        if is_up_to_date(self.path, config, force=force):
            log.info("The tables are up to date")
            save_overrides(self.path, config, overrides)
            try_remove_obsolete_files(self.path)
        else:
            with self.server():
                from empathflow.flows.build import run_build_flow

                run_build_flow(self.path, overrides, force, accept_drift)
        return self.tables()

    def tables(self) -> list[dict[str, Any]]:
        """Return each published table's name, row count, rejected row count, drop counters and file path."""
        snapshot = open_current_snapshot(self.path)
        return [
            {"table": name, **record, "path": str(snapshot.get_unverified_path(name))}
            for name, record in snapshot.tables.items()
        ]

    def table(self, name: str) -> pl.LazyFrame:
        """Return a lazy scan of the table. It keeps the file open, so later builds do not affect it."""
        import polars as pl

        from empathflow.pipeline.build.registry import DERIVED_TABLES

        if name in DERIVED_TABLES and name not in open_current_snapshot(self.path).tables:
            from empathflow.pipeline.build.derivation import derive_table_on_demand

            derive_table_on_demand(self.path, name)
        snapshot = open_current_snapshot(self.path)  # holds the lock until the file is open
        with snapshot.get_path(name).open("rb") as file:
            return pl.scan_parquet(file)

    def query(self, sql: str) -> pl.DataFrame:
        """Run one SELECT in DuckDB, where each table is a view, and return its rows.

        A derived table that needs no model is computed on demand.
        """
        from empathflow.pipeline.query import run_query

        return run_query(self.path, sql)

    def export(
        self,
        path: PathArgument,
        format: str | None = None,
        *,
        query: str | None = None,
        inline: bool = False,
        intensities: bool | None = None,
        overwrite: bool = False,
    ) -> Export:
        """Write a directory as `datasets` (default), `chat` or `safetensors`, or a `query` as `csv` or `parquet`."""
        from empathflow.pipeline.export.dispatch import write_export

        output_path = parse_local_path(path, "The export path").absolute()
        request = ExportRequest(output_path, choose_format(format, output_path), query, inline, intensities, overwrite)
        return write_export(self.path, request)

    def analyze(
        self, *, labeller: PathArgument | None = None, edos: PathArgument | None = None, force: bool = False
    ) -> Report:
        """Compute the stale analysis tables and write the report. Train a labeller if none is compatible."""
        from empathflow.flows.jobs.analysis import create_analysis_job

        labeller_run = None if labeller is None else os.fspath(labeller)
        edos_location = None if edos is None else os.fspath(edos)
        job = create_analysis_job(self.path, labeller_run, edos_location, force=force)
        with self.server():
            from empathflow.flows.analyze import run_analysis_flow

            return run_analysis_flow(self.path, job)

    def explain(
        self,
        history: Sequence[str] | str | None = None,
        *,
        sample_id: str | None = None,
        svg: PathArgument | None = None,
    ) -> Explanation:
        """Explain the concept selection for `history` or `sample_id`. If `svg` is a path, save the graph there."""
        from empathflow.pipeline.graphs.explain import explain_history
        from empathflow.rendering.graph_svg import save_graph_svg

        explanation = explain_history(open_current_snapshot(self.path), history, sample_id)
        if svg is not None:
            save_graph_svg(explanation.graph, parse_local_path(svg, "--svg"))
        return explanation

    def check(self) -> list[CheckResult]:
        """Run the contracts and quality gates on the published tables, and record and return the results."""
        from empathflow.pipeline.build.check import check_workspace

        return check_workspace(self.path)

    def dataloader(
        self, split: str, batch_size: int = 64, *, shuffle: bool | None = None, seed: int = 0, **options: Any
    ) -> DataLoader[Batch]:
        """Return a loader of padded graph tensors. `shuffle` defaults to true only for the `train` split.

        `options` are passed to torch's `DataLoader`.
        """
        from empathflow.model.data.dataloader import create_dataloader

        if batch_size < 1:
            raise EmpathflowError(f"batch_size={batch_size} is invalid. It must be at least 1.")
        if seed < 0:
            raise EmpathflowError(f"seed={seed} is invalid. It must be at least 0.")
        if unsupported := options.keys() & {"drop_last", "sampler", "batch_sampler"}:
            raise EmpathflowError(f"Remove {', '.join(unsupported)}: the data loader does its own batching.")
        should_shuffle = split == "train" if shuffle is None else shuffle
        return create_dataloader(open_current_snapshot(self.path), split, batch_size, should_shuffle, seed, **options)

    def train(
        self,
        name: str | None = None,
        *,
        model: str | None = None,
        preset: str | None = None,
        max_minutes: float | None = None,
        max_steps: int | None = None,
        seed: int | None = None,
        resume: bool = False,
        settings: Mapping[str, Any] | None = None,
    ) -> Run:
        """Train and return a new run. With `resume`, continue the run `name`, or the latest run."""
        from empathflow.flows.jobs.training import create_training_job

        overrides = _build_training_overrides(
            settings, model=model, max_minutes=max_minutes, max_steps=max_steps, seed=seed
        )
        job = create_training_job(self.path, name, preset, overrides, resume=resume)
        with self.server():
            from empathflow.flows.train import run_training_flow

            run_training_flow(self.path, job)
        return self._apply_safety_settings(load_run(job.run_directory, job.settings.train.device))

    def runs(self) -> list[dict[str, Any]]:
        """Return each run's model, status, step count and validation metrics."""
        return [summarize_run(run_directory) for run_directory in list_run_directories(self.path)]

    def run(self, run: PathArgument) -> Run:
        """Load a run by name or directory path, and apply this workspace's `safety` settings to it."""
        return self._apply_safety_settings(load_run(find_run(self.path, Path(run))))

    def _apply_safety_settings(self, run: Run) -> Run:
        from empathflow.pipeline.storage.config_file import load_config

        return run.with_safety(**vars(load_config(self.path).safety))

    def evaluate(
        self,
        run: PathArgument | Run,
        split: str = "test",
        *,
        decoding: Mapping[str, Any] | None = None,
        judges: Sequence[PathArgument] | None = None,
    ) -> Evaluation:
        """Evaluate `run` on `split` and return its metrics and per-sample outcomes.

        `decoding` overrides the run's decoding settings for this call, as in `{"strategy": "greedy"}`. `judges` are a
        leam run, a cnn run or both, which predict whether a reply expresses a requested emotion.
        """
        open_current_snapshot(self.path)  # fails on a workspace without tables before torch is imported
        loaded_run = self.run(run) if isinstance(run, str | os.PathLike) else run

        from empathflow.flows.jobs.evaluation import evaluate_with_judges

        return evaluate_with_judges(self.path, loaded_run.with_decoding(**decoding or {}), split, judges)

    def sweep(
        self,
        key: str,
        values: Sequence[object],
        *,
        name: str | None = None,
        seeds: int = 1,
        model: str | None = None,
        preset: str | None = None,
        max_minutes: float | None = None,
        max_steps: int | None = None,
        split: str = "valid",
        settings: Mapping[str, Any] | None = None,
    ) -> SweepResult:
        """Train and evaluate a run for each of `values` of the setting `key`. A repeated call skips finished work."""
        from empathflow.flows.jobs.sweep import create_sweep_job

        overrides = _build_training_overrides(settings, model=model, max_minutes=max_minutes, max_steps=max_steps)
        job = create_sweep_job(self.path, key, values, name, seeds, preset, overrides, split)
        with self.server():
            from empathflow.flows.sweep import run_sweep_flow

            return run_sweep_flow(self.path, job)

    def new_study(
        self, name: str, runs: Sequence[PathArgument], *, pairs: bool = False, dialogues: int = 100, seed: int = 0
    ) -> Study:
        """Create a rating study from sampled test dialogues and the replies of `runs` to them."""
        from empathflow.model.inference.stored_samples import generate_stored_replies
        from empathflow.pipeline.ratings.creation import create_study

        run_names = [find_run(self.path, Path(run)).name for run in runs]
        return create_study(
            self.path,
            validate_name(name, "study"),
            run_names,
            lambda snapshot, samples: [
                [reply.reply for reply in generate_stored_replies(self.run(run), snapshot, samples)] for run in runs
            ],
            pairs=pairs,
            dialogues=dialogues,
            seed=seed,
        )

    def study(self, name: str) -> Study:
        """Return the rating study `name`. Its `summary()` returns means or rates, intervals and agreement."""
        from empathflow.pipeline.ratings.study import find_study

        return find_study(self.path, name)


def compare(evaluations: Sequence[Evaluation], *, average_seeds: bool = False) -> list[dict[str, Any]]:
    """Return the rows that `empathflow evaluate` prints: metrics, intervals, and p-values against the first run."""
    from empathflow.model.evaluation import comparison

    return comparison.compare(evaluations, average_seeds=average_seeds)


def _build_training_overrides(settings: Mapping[str, Any] | None, **train_options: object) -> dict[str, Any]:
    return flatten_mapping(settings or {}) | {
        f"train.{name}": value for name, value in train_options.items() if value is not None
    }

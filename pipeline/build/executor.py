"""Computing and validating tables in a staging directory, which one rename then publishes."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from empathflow.data_contracts.check_result import CheckResult, raise_on_errors
from empathflow.data_contracts.codes import MODEL_LABELED
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.build import NO_SOURCE
from empathflow.data_contracts.tables.corpus import Rejects
from empathflow.pipeline.build.declaration import StepContext, TableSpec
from empathflow.pipeline.build.drift_baseline import find_drift_baseline
from empathflow.pipeline.build.plan import BuildPlan
from empathflow.pipeline.build.registry import BUILD_TABLES, TABLES, get_external_dependencies
from empathflow.pipeline.build.staleness import Provenance, find_reusable_tables, serialize_build_settings
from empathflow.pipeline.corpus.labeler import Labeler
from empathflow.pipeline.quality.contracts import check_table
from empathflow.pipeline.quality.gate_files import compute_gates_digest
from empathflow.pipeline.quality.gates import DRIFT_GATE_NAME, run_gates
from empathflow.pipeline.sources.catalog import Source
from empathflow.pipeline.sources.edos import EdosSource
from empathflow.pipeline.sources.rejects_table import split_rejected_rows
from empathflow.pipeline.storage.checksums import compute_digest
from empathflow.pipeline.storage.filesystem import link_or_copy_file
from empathflow.pipeline.storage.manifest import compute_fingerprint
from empathflow.pipeline.storage.parquet import TableWriter
from empathflow.pipeline.storage.publication import link_previous_tables, publish_version
from empathflow.pipeline.storage.shards import ShardMapper
from empathflow.pipeline.storage.versions import (
    MANIFEST_FORMAT_VERSION,
    Manifest,
    TableRecord,
    TableSnapshot,
    get_rejected_path,
    get_table_path,
)

log = logging.getLogger(__name__)


class TableExecutor:
    """Computes any table, eager or on demand. `Build` and `Derivation` decide which tables, and publish them.

    Call `build_table` for each name in `stale_reasons` after its inputs, from any thread.
    """

    def __init__(
        self, workspace: Path, staging_directory: Path, settings: Settings, previous_snapshot: TableSnapshot | None
    ) -> None:
        self.workspace = workspace
        self.staging_directory = staging_directory
        self.settings = settings
        self.sources: Mapping[str, Source] = {}
        self.labeler: Labeler | None = None
        self.edos: EdosSource | None = None
        self.map_shards: ShardMapper = map
        self.provenance: dict[str, Provenance] = {}
        self.stale_reasons: dict[str, str] = {}
        self.records: dict[str, TableRecord] = {}
        self.results: list[CheckResult] = []
        self.failure: Exception | None = None
        self.published_version: int | None = None
        self._previous_snapshot = previous_snapshot
        (staging_directory / "rejected").mkdir()

    def build_table(self, name: str) -> None:
        """Compute, write and validate one table. An exception gets the attribute `table_name`.

        The first exception is kept in `failure`, and stops the tables that are in progress.
        """
        try:
            self._build_table(TABLES[name])
        except BaseException as error:  # a panic in Polars is not an Exception
            vars(error)["table_name"] = name
            if isinstance(error, Exception):
                self.failure = self.failure or error
            raise

    def interrupt(self) -> None:
        self.failure = self.failure or EmpathflowError("The build was interrupted.")

    def _reuse_table(self, previous: TableSnapshot, name: str) -> None:
        """Link a table from `previous`, with its rejected rows, so that `rejects` never rereads a source."""
        link_previous_tables(previous, [name], self.staging_directory)
        if TABLES[name].source:
            link_or_copy_file(
                get_rejected_path(previous.directory, name), get_rejected_path(self.staging_directory, name)
            )
        self.records[name] = previous.tables[name]

    def _collect_records(self) -> dict[str, TableRecord]:
        """Return the records to publish, in registry order: `records` and the derived tables that are still valid."""
        records = dict(self.records)
        if self._previous_snapshot:
            records |= find_reusable_tables(self._previous_snapshot, records, self.settings)
        return {name: records[name] for name in (*BUILD_TABLES, *TABLES) if name in records}

    def _build_table(self, table: TableSpec) -> None:
        start_time = time.perf_counter()
        counters = Counter[str]()
        row_count, rejected_count = self._write_table(table, self._compute_frames(table, counters))
        if table.source:
            self.sources[table.source].check_unchanged()
        results = check_table(table, self.staging_directory)
        self.results.extend(results)
        raise_on_errors(results, f"The table {table.name} breaks its contract:", "")

        path = get_table_path(self.staging_directory, table.name)
        reason = self.stale_reasons[table.name]
        seconds = time.perf_counter() - start_time
        log.info("Made %s, as %s: %s rows in %.1f s", table.name, reason, f"{row_count:,}", seconds)
        record = TableRecord(
            fingerprint=compute_fingerprint(self.provenance[table.name]),
            made_from=self.provenance[table.name],
            reason=reason,
            digest=compute_digest(path),
            rows=row_count,
            bytes=path.stat().st_size,
            rejected=rejected_count,
            counts=dict(counters),
            seconds=round(seconds, 3),
        )
        if note := self._get_note(table, row_count):
            record["note"] = note
        self.records[table.name] = record

    def _compute_frames(self, table: TableSpec, counters: Counter[str]) -> Iterable[pl.DataFrame]:
        if table.source and self.settings.get_value(f"sources.{table.source}") == NO_SOURCE:
            return []
        get_input_path = get_rejected_path if table.reads_rejects else get_table_path
        input_names = table.resolve_inputs(self.settings)
        context = StepContext(
            table=table,
            workspace=self.workspace,
            settings=self.settings,
            input_paths={name: get_input_path(self.staging_directory, name) for name in input_names},
            input_records={name: self.records[name] for name in input_names},
            sources=self.sources,
            labeler=self.labeler,
            edos=self.edos,
            map_shards=self.map_shards,
            counters=counters,
        )
        result = table.run_step(context)
        return [result] if isinstance(result, pl.DataFrame) else result

    def _write_table(self, table: TableSpec, frames: Iterable[pl.DataFrame]) -> tuple[int, int]:
        """Write `frames`, and return the numbers of written and rejected rows."""
        rejected_frames: list[pl.DataFrame] = [Rejects.create_empty()]
        with TableWriter(get_table_path(self.staging_directory, table.name), table.contract) as writer:
            for frame in frames:
                if self.failure:
                    raise EmpathflowError(f"The table {table.name} was cancelled, because the build had failed.")
                if table.source:
                    frame, rejected_rows = split_rejected_rows(frame, table.source)
                    rejected_frames.append(rejected_rows)
                writer.write(frame)
        if table.source:
            pl.concat(rejected_frames).write_parquet(get_rejected_path(self.staging_directory, table.name))
        return writer.row_count, sum(frame.height for frame in rejected_frames)

    def _get_note(self, table: TableSpec, row_count: int) -> str:
        """Return the manifest's note that the table is derived or model-labelled, or an empty string."""
        labeler_run = self.settings.corpus.labelled_by
        if table.is_on_demand:
            is_model_labeled = (self.labeler or labeler_run) and "labeller" in get_external_dependencies(table.name)
            return f"derived, {MODEL_LABELED}" if is_model_labeled else "derived"
        if row_count and labeler_run and "emotion" in table.contract.columns():
            return f"emotions {MODEL_LABELED} by {Path(labeler_run).name}"
        return ""


class Build(TableExecutor):
    """The eager tables of one plan. `run_build` calls its methods in order."""

    def __init__(self, plan: BuildPlan, staging_directory: Path, labeler: Labeler | None = None) -> None:
        super().__init__(plan.workspace, staging_directory, plan.settings, plan.previous_snapshot)
        self.plan = plan
        self.sources = plan.sources
        self.labeler = labeler
        self.provenance = plan.provenance
        self.stale_reasons = plan.stale_reasons
        if plan.previous_snapshot:
            for name in BUILD_TABLES.keys() - plan.stale_reasons:
                self._reuse_table(plan.previous_snapshot, name)

    def run_quality_gates(self, *, accept_drift: bool = False) -> None:
        paths = {name: get_table_path(self.staging_directory, name) for name in BUILD_TABLES}
        baseline = None if accept_drift else find_drift_baseline(self.plan, paths)
        results = run_gates(self.plan.gates, paths, self.settings, baseline)
        self.results += results
        for result in results:
            if result.status == "warning":
                log.warning("Warning from the check %s", result)
        hint = "Correct the source, or change the check's threshold or level under [checks.NAME] in empathflow.toml."
        if any(result.name == DRIFT_GATE_NAME and result.status == "error" for result in results):
            hint += "\nIf the source is complete and the change is intended, build with --accept-drift."
        raise_on_errors(results, "Nothing was published, because quality checks failed:", hint)

    def publish(self) -> None:
        manifest = Manifest(
            format=MANIFEST_FORMAT_VERSION,
            built=datetime.now(UTC).isoformat(timespec="seconds"),
            settings=serialize_build_settings(self.settings),
            gates=compute_gates_digest(self.plan.gates),
            digests={name: source.digests for name, source in self.sources.items()},
            tables=self._collect_records(),
        )
        self.published_version = publish_version(self.staging_directory, manifest, self.plan.previous_snapshot)

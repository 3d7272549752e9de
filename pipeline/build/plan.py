"""Planning a build: locating its sources and finding its stale tables."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.operations import Config
from empathflow.pipeline.build.registry import BUILD_TABLES
from empathflow.pipeline.build.staleness import (
    Provenance,
    compute_provenance,
    find_reusable_tables,
    flatten_build_settings,
    get_stale_reason,
    serialize_build_settings,
)
from empathflow.pipeline.labels.classifier_run import compute_labeler_digest
from empathflow.pipeline.quality.gate_files import Gate, compute_gates_digest, find_gates
from empathflow.pipeline.sources.catalog import SOURCE_SPECS, Source, is_available_locally, locate_source
from empathflow.pipeline.storage.manifest import DamagedManifestError
from empathflow.pipeline.storage.versions import TableSnapshot, find_current_snapshot
from empathflow.pipeline.text.languages import validate_language


@dataclass(frozen=True)
class BuildPlan:
    workspace: Path
    settings: Config
    sources: dict[str, Source]
    gates: list[Gate]
    provenance: dict[str, Provenance]
    previous_snapshot: TableSnapshot | None
    stale_reasons: dict[str, str]  # for each table that must be computed, in topological order

    @property
    def has_changes(self) -> bool:
        """Whether to publish a version. A moved source, a new gate or a stale derived table also requires one."""
        if self.stale_reasons or not (previous := self.previous_snapshot):
            return True
        records = {name: previous.tables[name] for name in BUILD_TABLES}
        return (
            previous.manifest["settings"] != serialize_build_settings(self.settings)
            or previous.manifest["gates"] != compute_gates_digest(self.gates)
            or previous.tables != records | find_reusable_tables(previous, records, self.settings)
        )


def plan_build(workspace: Path, settings: Config, *, force: bool = False) -> BuildPlan:
    """Return the plan for building `workspace` with `settings`. With `force`, every table is stale."""
    previous = _open_previous_snapshot(workspace, force=force)
    gates = find_gates(workspace, settings.checks)
    sources = _locate_sources(SOURCE_SPECS, workspace, settings, previous)
    setting_values = flatten_build_settings(settings)
    identities = {"labeller": compute_labeler_digest(workspace, settings)}
    provenance: dict[str, Provenance] = {}
    stale_reasons = {}
    for name, table in BUILD_TABLES.items():
        source_fingerprint = sources[table.source].fingerprint if table.source else None
        provenance[name] = compute_provenance(
            table, settings, setting_values, {}, identities, planned=provenance, source_fingerprint=source_fingerprint
        )
        reason = get_stale_reason(table, provenance[name], previous)
        if reason or force:
            stale_reasons[name] = reason or "the build was forced"
    return BuildPlan(workspace, settings, sources, gates, provenance, previous, stale_reasons)


def is_up_to_date(workspace: Path, settings: Config, *, force: bool = False) -> bool:
    """Return whether a build would publish nothing. Starts no first download, and raises early for an invalid path."""
    local_names = [name for name in SOURCE_SPECS if is_available_locally(name, settings.get_value(f"sources.{name}"))]
    if len(local_names) < len(SOURCE_SPECS):
        _locate_sources(local_names, workspace, settings, _open_previous_snapshot(workspace, force=force))
        return False
    return not plan_build(workspace, settings, force=force).has_changes


def _open_previous_snapshot(workspace: Path, *, force: bool) -> TableSnapshot | None:
    """Return the current version. With `force`, a version whose manifest is damaged counts as absent."""
    try:
        return find_current_snapshot(workspace)
    except DamagedManifestError:
        if force:
            return None
        raise


def _locate_sources(
    names: Iterable[str], workspace: Path, settings: Settings, previous: TableSnapshot | None
) -> dict[str, Source]:
    validate_language(settings.corpus.language)
    digests = previous.manifest["digests"] if previous else {}
    locations = asdict(settings.sources)
    encodings = asdict(settings.encodings)
    return {
        name: locate_source(name, locations[name], workspace, digests.get(name, {}), encodings[name]) for name in names
    }

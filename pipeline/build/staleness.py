"""A table's provenance, which the manifest stores as `made_from`, and whether the published table is stale."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import BUILD_SECTIONS, Settings, flatten_mapping
from empathflow.pipeline.build.code_digest import compute_code_digest, is_code_digest
from empathflow.pipeline.build.declaration import TableSpec
from empathflow.pipeline.build.registry import BUILD_TABLES, DERIVED_TABLES
from empathflow.pipeline.storage.checksums import compute_crc32, compute_digest
from empathflow.pipeline.storage.config_file import redact_url_credentials
from empathflow.pipeline.storage.manifest import compute_fingerprint
from empathflow.pipeline.storage.versions import TableRecord, TableSnapshot, get_rejected_path, get_table_path

TableRecords = dict[str, TableRecord]
Provenance = dict[str, Any]


def serialize_build_settings(settings: Settings) -> dict[str, dict[str, Any]]:
    """Return the build sections as the manifest stores them: with lists for tuples, and no credentials in URLs."""
    sections = {section: json.loads(json.dumps(asdict(getattr(settings, section)))) for section in BUILD_SECTIONS}
    return sections | {
        "sources": {name: redact_url_credentials(location) for name, location in sections["sources"].items()}
    }


def flatten_build_settings(settings: Settings) -> dict[str, Any]:
    return flatten_mapping(serialize_build_settings(settings))


def matches_manifest_digest(snapshot: TableSnapshot, table: str) -> bool:
    """Return whether the table's file, and its file in `rejected/`, are unchanged. The result is never cached."""
    record = snapshot.tables[table]
    path = get_table_path(snapshot.directory, table)
    if not path.exists() or path.stat().st_size != record["bytes"] or compute_digest(path) != record["digest"]:
        return False
    if table not in BUILD_TABLES or not BUILD_TABLES[table].source:
        return True
    if not (rejected_path := get_rejected_path(snapshot.directory, table)).exists():
        return False
    if "rejected_crc32" in record:
        return compute_crc32(rejected_path) == record["rejected_crc32"]
    return _matches_rejects_table(snapshot, table)


def _matches_rejects_table(snapshot: TableSnapshot, table: str) -> bool:
    """Compare a format-1 file in `rejected/`, which has no checksum, with the copy of its rows in `rejects`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if table not in BUILD_TABLES["rejects"].inputs:  # no step reads its file
        return True
    try:
        with (
            pq.ParquetFile(get_rejected_path(snapshot.directory, table)) as file,
            pq.ParquetFile(snapshot.get_path("rejects")) as copy,
        ):
            expected_rows = [row for row in copy.read().to_pylist() if row["source"] == BUILD_TABLES[table].source]
            return bool(file.schema.names == copy.schema.names and file.read().to_pylist() == expected_rows)
    except (EmpathflowError, OSError, ValueError, pa.ArrowException):
        return False


def compute_provenance(
    table: TableSpec,
    settings: Settings,
    setting_values: Mapping[str, Any],
    records: Mapping[str, TableRecord],
    identities: Mapping[str, str | None],
    *,
    planned: Mapping[str, Provenance] | None = None,
    source_fingerprint: Sequence[str] | None = None,
) -> Provenance:
    """Return everything that determines the table's content.

    `setting_values` is `flatten_build_settings(settings)`, and `identities` are those of the external dependencies.
    An input in `records` is identified by its content and counters, so recomputing it to the same result changes
    nothing. An input in `planned` may not exist yet, and is identified by its own provenance.
    """

    def identify_input(name: str) -> str | None:
        if planned and name in planned:
            return compute_fingerprint(planned[name])
        return _compute_content_fingerprint(records[name]) if name in records else None

    keys = {*table.settings, f"encodings.{table.source}"}
    return {
        "version": compute_code_digest(table),
        "source": source_fingerprint,
        "inputs": {name: identify_input(name) for name in table.resolve_inputs(settings)},
        "settings": {key: value for key, value in setting_values.items() if keys & {key, key.split(".")[0]}},
        "given": {name: identities.get(name) for name in table.external_dependencies},
    }


def get_stale_reason(table: TableSpec, provenance: Provenance, previous: TableSnapshot | None) -> str:
    """Return why the table in `previous` must be recomputed, or an empty string if it is current."""
    if not previous or table.name not in previous.tables:
        return "it was never built"
    stored = previous.tables[table.name]["made_from"]
    changes = []
    has_new_code = provenance["version"] != stored["version"]
    if has_new_code:
        changes.append("the code that makes it")
    if provenance["source"] != stored["source"]:
        changes.append(f"the source {table.source}")
    for part in ("settings", "inputs", "given"):
        changes += [key for key, value in provenance[part].items() if value != stored[part].get(key)]
    # An upgrade can make every table stale, which must not hide that a file was damaged.
    if (has_new_code or not changes) and not matches_manifest_digest(previous, table.name):
        return "its file was missing or altered"
    return f"{' and '.join(changes)} changed" if changes else ""


def find_reusable_tables(previous: TableSnapshot, records: TableRecords, settings: Settings) -> TableRecords:
    """Return the derived tables in `previous` that are not in `records` and whose provenance is unchanged.

    A format-1 record has no code digest to compare. It is kept, because recomputing it may need a model.
    """
    setting_values = flatten_build_settings(settings)
    reusable: TableRecords = {}
    for name, table in DERIVED_TABLES.items():
        if name in records or name not in previous.tables:
            continue
        stored = previous.tables[name]["made_from"]
        provenance = compute_provenance(table, settings, setting_values, records | reusable, stored["given"])
        if not is_code_digest(stored["version"]):
            provenance["version"] = stored["version"]
        if not get_stale_reason(table, provenance, previous):
            reusable[name] = previous.tables[name]
    return reusable


def _compute_content_fingerprint(record: TableRecord) -> str:
    return compute_fingerprint({"digest": record["digest"], "counts": record["counts"], "rejected": record["rejected"]})

"""The manifest of a published version: its layout, its serialization and its validation.

Format 2 adds the manifest's own `checksum`, and each table's `crc32` and `rejected_crc32`.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import BUILD_SECTIONS, Settings, flatten_mapping
from empathflow.pipeline.storage.json_records import create_newer_format_error, matches_type

MANIFEST_FORMAT_VERSION = 2
MANIFEST_FILE_NAME = "manifest.json"
DERIVED_NOTE_PREFIX = "derived"

_FORMAT_1_SOURCES = {"dialogues", "conceptnet", "vad", "vectors", "block_list"}
_FORMAT_1_TABLES = {
    *("edges", "utterances", "lexicon", "vectors", "blocked_words", "concepts"),
    *("samples", "vocabulary", "graphs", "situation_graphs", "rejects"),
}
_FORMAT_1_DERIVED_TABLES = {
    *("words", "candidates", "shared_words", "overlap", "overlap_by_emotion", "overlap_by_turn", "overlap_by_rank"),
    *("overlap_readings", "funnel", "intensities", "corpus_statistics", "lengths", "coverage", "uncovered_words"),
    *("edos_labels", "labels", "labeller_accuracy", "replies", "transitions", "mirroring", "moves"),
    *("pairs", "word_classes", "topics"),
}


class TableRecord(TypedDict):
    fingerprint: str  # of `made_from`
    made_from: dict[str, Any]
    reason: str  # why it was last built
    digest: str  # of its file
    rows: int
    bytes: int
    rejected: int
    counts: dict[str, int]
    seconds: float
    note: NotRequired[str]  # starts with `DERIVED_NOTE_PREFIX` in a derived table; reports model labels
    crc32: NotRequired[int]  # of its file, for machines without xxhash
    rejected_crc32: NotRequired[int]  # of its file in `rejected/`, if it has a source


class Manifest(TypedDict):
    format: int
    built: str
    settings: dict[str, dict[str, Any]]
    gates: str  # digest of the quality gates that the tables passed
    digests: dict[str, dict[str, str]]  # of each source's files, by file stamp
    tables: dict[str, TableRecord]


class DamagedManifestError(EmpathflowError):
    """A manifest is missing or differs from the one that was published."""


def compute_fingerprint(provenance: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(provenance).encode()).hexdigest()[:16]


def write_manifest(version_directory: Path, manifest: Mapping[str, Any]) -> None:
    """Write `manifest` in the current format, with its checksum."""
    content = {**manifest, "format": MANIFEST_FORMAT_VERSION}
    text = json.dumps(content | {"checksum": compute_fingerprint(content)}, indent=2)
    (version_directory / MANIFEST_FILE_NAME).write_text(text, encoding="utf-8")


def read_manifest(version_directory: Path) -> Manifest:
    """Return the validated manifest, or raise DamagedManifestError."""
    path = version_directory / MANIFEST_FILE_NAME
    try:
        content = json.loads(path.read_bytes())
        checksum, stored_format = content.pop("checksum", None), content["format"]
        has_current_checksum = checksum == compute_fingerprint(content | {"format": MANIFEST_FORMAT_VERSION})
        # A later format has a checksum that covers its own number. Without one, the digit itself was corrupted.
        if stored_format > MANIFEST_FORMAT_VERSION and (stored_format > 9 or (checksum and not has_current_checksum)):
            raise create_newer_format_error(path, stored_format)
        is_valid = (
            has_current_checksum
            if stored_format == MANIFEST_FORMAT_VERSION
            else not checksum and _is_valid_format_1(content)
        )
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        is_valid = False
    if not is_valid:
        raise DamagedManifestError(
            f"{path} is missing or damaged. Restore it, or run `empathflow build --force` to rebuild the tables."
        )
    return cast(Manifest, content)


def is_derived_table(record: TableRecord) -> bool:
    return record.get("note", "").startswith(DERIVED_NOTE_PREFIX)


def _is_valid_format_1(manifest: Any) -> bool:
    """Check the types, and the values that are stored twice, since format 1 has no checksum."""
    if manifest["format"] != 1 or not matches_type(manifest, Manifest):
        return False
    sections, tables = manifest["settings"], manifest["tables"]
    Settings.from_record(sections)  # raises for an unknown key
    source_fingerprints = [list(digests.values()) for digests in manifest["digests"].values()]
    settings = flatten_mapping(sections)
    return (
        sections.keys() == set(BUILD_SECTIONS)
        and sections["sources"].keys() == manifest["digests"].keys() == _FORMAT_1_SOURCES
        and matches_type(sections["sources"], dict[str, str])
        and tables.keys() - _FORMAT_1_DERIVED_TABLES == _FORMAT_1_TABLES
        and all(
            record["fingerprint"] == compute_fingerprint(record["made_from"])
            and isinstance(record["seconds"], float)
            and record["made_from"]["settings"].items() <= settings.items()
            and record["made_from"]["source"] in (None, *source_fingerprints)
            for record in tables.values()
        )
    )

"""The retention policy for published versions.

A build publishes one version, and each derivation from it publishes another. They expire together.
"""

import logging
from itertools import groupby, pairwise
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.masking_policy import is_less_masked
from empathflow.pipeline.storage.manifest import Manifest, is_derived_table, read_manifest
from empathflow.pipeline.storage.versions import EXPIRED_MARKER_NAME, list_version_directories

log = logging.getLogger(__name__)

RETAINED_BUILD_COUNT = 2
"""The build before the current one is retained for external tools, which take no lock."""
RETAINED_REPLACEMENT_COUNT = 10
"""Bounds the disk use of one build whose derived tables are replaced repeatedly, as by different labellers."""


def mark_expired_versions(workspace: Path, *, include_builds: bool) -> None:
    """Create the file `EXPIRED_MARKER_NAME` in each expired version. The caller holds the writer lock."""
    manifests = {
        directory: _read_manifest_or_none(directory)
        for directory in list_version_directories(workspace)
        if not (directory / EXPIRED_MARKER_NAME).exists()
    }
    if not manifests or not (current_manifest := manifests[max(manifests, key=lambda directory: int(directory.name))]):
        return
    builds = [list(group) for _, group in groupby(manifests, lambda path: _get_build_key(manifests[path]) or path)]
    expired_directories = [directory for build in builds for directory in _find_superseded_versions(build, manifests)]
    if include_builds:
        expired_directories += [directory for build in builds[:-RETAINED_BUILD_COUNT] for directory in build]
        if less_masked_directories := [
            path for path, manifest in manifests.items() if is_less_masked(manifest, current_manifest)
        ]:
            from empathflow.pipeline.storage.check_history import clear_examples  # imports Polars

            clear_examples(workspace)  # before marking, so that it is repeated after a crash
            expired_directories += less_masked_directories
            log.info(
                "Removing earlier tables that may hold unmasked text, each as soon as no process reads it: %s",
                ", ".join(map(str, less_masked_directories)),
            )
    for directory in expired_directories:
        (directory / EXPIRED_MARKER_NAME).touch()


def _read_manifest_or_none(version_directory: Path) -> Manifest | None:
    try:
        return read_manifest(version_directory)
    except EmpathflowError:
        return None


def _get_build_key(manifest: Manifest | None) -> object:
    """Return the parts of `manifest` that a derivation copies unchanged."""
    if not manifest:
        return None
    tables = {
        name: (record["digest"], record["seconds"])
        for name, record in manifest["tables"].items()
        if not is_derived_table(record)
    }
    return {**manifest, "format": None, "tables": tables}


def _find_superseded_versions(build: list[Path], manifests: dict[Path, Manifest | None]) -> list[Path]:
    """Return the derived versions of `build` that precede its last `RETAINED_REPLACEMENT_COUNT` replacements.

    A version that only adds tables, as every read does, is not a replacement.
    """
    digests = [
        {(name, record["digest"]) for name, record in manifest["tables"].items()}
        for directory in build
        if (manifest := manifests[directory])
    ]
    replacement_indices = [index for index, (old, new) in enumerate(pairwise(digests), 1) if not old <= new]
    if len(replacement_indices) < RETAINED_REPLACEMENT_COUNT:
        return []
    return build[1 : replacement_indices[-RETAINED_REPLACEMENT_COUNT]]

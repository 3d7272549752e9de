"""The previous tables that the drift gate compares a build with."""

import logging
from collections.abc import Mapping
from pathlib import Path

from empathflow.pipeline.build.plan import BuildPlan
from empathflow.pipeline.build.registry import BUILD_TABLES
from empathflow.pipeline.build.staleness import matches_manifest_digest, serialize_build_settings
from empathflow.pipeline.quality.gates import DriftBaseline
from empathflow.pipeline.storage.versions import list_version_directories

log = logging.getLogger(__name__)


def find_drift_baseline(plan: BuildPlan, new_tables: Mapping[str, Path]) -> DriftBaseline | None:
    """Return the baseline for the sources that have new content, whichever settings changed, or None if none has."""
    if not (previous := plan.previous_snapshot):
        if list_version_directories(plan.workspace):
            log.warning("Drift is not checked, because the manifest of the last build cannot be read")
        return None
    previous_paths = previous.manifest["settings"]["sources"]
    paths = serialize_build_settings(plan.settings)["sources"]
    changed_sources = []
    for name, source in plan.sources.items():
        if source.fingerprint == [*previous.manifest["digests"].get(name, {}).values()]:
            continue
        if previous_paths.get(name) == paths[name]:
            changed_sources.append(name)
        else:
            log.info("sources.%s has a new path, so its content becomes the baseline for drift", name)
    if not changed_sources:
        return None
    intact_paths = {
        name: previous.get_path(name)
        for name in BUILD_TABLES.keys() & previous.tables
        if matches_manifest_digest(previous, name)
    }
    previous_provenance = previous.tables["utterances"]["made_from"] if "utterances" in intact_paths else {}
    return DriftBaseline(
        table_paths={
            **new_tables,
            **intact_paths,
        },  # the SQL needs every view, but compares only those of `changed_sources`
        changed_sources=changed_sources,
        damaged_tables=[
            name for name, table in BUILD_TABLES.items() if table.source in changed_sources and name not in intact_paths
        ],
        has_new_corpus_settings=any(
            previous_provenance.get(key) != plan.provenance["utterances"][key] for key in ("version", "settings")
        ),
    )

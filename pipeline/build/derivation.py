"""Computing on-demand tables. They are published as a new version, together with the tables of their build."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TypedDict, Unpack

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.build.executor import TableExecutor
from empathflow.pipeline.build.registry import (
    BUILD_TABLES,
    TABLES,
    get_external_dependencies,
    resolve_table_dependencies,
)
from empathflow.pipeline.build.staleness import (
    compute_provenance,
    flatten_build_settings,
    get_stale_reason,
    matches_manifest_digest,
)
from empathflow.pipeline.corpus.labeler import Labeler
from empathflow.pipeline.sources.edos import EdosSource
from empathflow.pipeline.storage.publication import open_staging_directory, publish_version
from empathflow.pipeline.storage.versions import TableSnapshot, open_current_snapshot

FORCED_REASON = "the analysis was forced"


class ExternalDependencies(TypedDict, total=False):
    """Inputs other than tables, by their manifest keys. A table is stale once the `identity` of one changes."""

    labeller: Labeler | None
    edos: EdosSource | None


class Derivation(TableExecutor):
    """The on-demand tables of one version. Build each table from `iter_stale_table_groups`, then `publish`."""

    def __init__(
        self, workspace: Path, staging_directory: Path, previous: TableSnapshot, dependencies: ExternalDependencies
    ) -> None:
        super().__init__(workspace, staging_directory, previous.settings, previous)
        self.previous_snapshot = previous
        self.labeler = dependencies.get("labeller")
        self.edos = dependencies.get("edos")
        for name in BUILD_TABLES:
            if name not in previous.tables or not matches_manifest_digest(previous, name):
                raise EmpathflowError(f"The table {name} is missing or was changed. Run `empathflow build` first.")
            self._reuse_table(previous, name)

    def iter_stale_table_groups(self, names: Iterable[str], *, force: bool = False) -> Iterator[list[str]]:
        """Yield groups of stale tables that can be built concurrently. Build each group before taking the next.

        With `force`, every table is stale, except those that have external dependencies.
        """
        setting_values = flatten_build_settings(self.settings)
        identities = {
            "labeller": self.labeler.identity if self.labeler else None,
            "edos": self.edos.identity if self.edos else None,
        }
        pending_tables = resolve_table_dependencies(names)
        while ready_tables := [table for table in pending_tables if self.records.keys() >= set(table.inputs)]:
            pending_tables = [table for table in pending_tables if table not in ready_tables]
            for table in ready_tables:
                self.provenance[table.name] = compute_provenance(
                    table, self.settings, setting_values, self.records, identities
                )
                reason = get_stale_reason(table, self.provenance[table.name], self.previous_snapshot)
                if reason or (force and not table.external_dependencies):
                    self.stale_reasons[table.name] = reason or FORCED_REASON
                else:
                    self._reuse_table(self.previous_snapshot, table.name)
            yield [table.name for table in ready_tables if table.name in self.stale_reasons]

    def publish(self) -> None:
        """Publish a new version, unless every table that was built was forced and has the same content as before."""
        previous = self.previous_snapshot
        if any(
            reason != FORCED_REASON or self.records[name]["digest"] != previous.tables[name]["digest"]
            for name, reason in self.stale_reasons.items()
        ):
            self.published_version = publish_version(
                self.staging_directory, {**previous.manifest, "tables": self._collect_records()}, previous
            )


@contextmanager
def open_derivation(workspace: Path, dependencies: ExternalDependencies) -> Iterator[Derivation]:
    """Acquire the writer's lock, and yield a derivation from the current version."""
    open_current_snapshot(workspace)  # raises for a directory without tables before anything is written to it
    with open_staging_directory(workspace, expire_builds=False) as staging_directory:
        yield Derivation(workspace, staging_directory, open_current_snapshot(workspace), dependencies)


def derive_tables(workspace: Path, names: Iterable[str], **dependencies: Unpack[ExternalDependencies]) -> None:
    """Build and publish the stale tables among `names` and their inputs, in this thread."""
    with open_derivation(workspace, dependencies) as derivation:
        for name in chain.from_iterable(derivation.iter_stale_table_groups(names)):
            derivation.build_table(name)
        derivation.publish()


def derive_table_on_demand(workspace: Path, name: str) -> None:
    """Build and publish the derived table `name`, or raise EmpathflowError if it needs a model."""
    if get_external_dependencies(name) and not TABLES[name].has_optional_dependencies:
        raise EmpathflowError(
            f"The table {name} is not in the current version, and computing it needs a model. Run `empathflow analyze`."
        )
    derive_tables(workspace, [name])

"""The declaration of a table, and the argument of its step. Imports no data library, so that planning is fast."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast

from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.build import TRAINED_SOURCE

if TYPE_CHECKING:
    import polars as pl

    from empathflow.data_contracts.contract import Contract
    from empathflow.pipeline.corpus.labeler import Labeler
    from empathflow.pipeline.sources.catalog import Source
    from empathflow.pipeline.sources.edos import EdosSource
    from empathflow.pipeline.storage.manifest import TableRecord
    from empathflow.pipeline.storage.shards import ShardMapper

ANALYSIS_SQL_DIRECTORY = Path(__file__).parents[1] / "analyses" / "sql"

StepResult: TypeAlias = "pl.DataFrame | Iterable[pl.DataFrame]"
"""A whole table, or its rows in batches."""


@dataclass(frozen=True)
class StepContext:
    """Everything that a step may read. A setting that the step reads must be listed in `table.settings`."""

    table: TableSpec
    workspace: Path
    settings: Settings
    input_paths: Mapping[str, Path]
    input_records: Mapping[str, TableRecord]
    sources: Mapping[str, Source]
    labeler: Labeler | None
    edos: EdosSource | None
    map_shards: ShardMapper  # for work that grows with the corpus
    counters: Counter[str]  # of what the step drops or truncates

    @property
    def source(self) -> Source:
        return self.sources[self.table.source or ""]

    def scan_input(self, name: str) -> pl.LazyFrame:
        from empathflow.pipeline.storage.parquet import scan_table

        return scan_table(self.input_paths[name])


@dataclass(frozen=True)
class TableSpec:
    """A table's declaration.

    `step` is an adapter from `steps.py`. A function whose only arguments are the lazy frames of `inputs`, in that
    order, needs no adapter: `step` is then `"module:function"`, with the module relative to `pipeline`.

    The contract is the class with the table's name in CamelCase. It is in `data_contracts.tables.<contract_module>`,
    or by default in the step's module.
    """

    name: str
    step: Callable[[StepContext], StepResult] | str
    inputs: tuple[str, ...] = ()
    contract_module: str = ""
    source: str | None = None
    settings: tuple[str, ...] = ()  # keys or whole sections
    external_dependencies: tuple[str, ...] = ()  # "labeller" and "edos", which the flow supplies
    has_optional_dependencies: bool = False  # the step is tried without them, and raises if it needs one
    reads_rejects: bool = False  # reads the rejected rows of each input instead of its table
    is_sharded: bool = False  # calls `map_shards`, and so can use a cluster
    is_on_demand: bool = False  # computed when it is first needed, and not by `build`

    @property
    def contract_module_name(self) -> str:
        if self.contract_module:
            return f"empathflow.data_contracts.tables.{self.contract_module}"
        return self.step_module_name

    @property
    def step_module_name(self) -> str:
        if isinstance(self.step, str):
            return f"empathflow.pipeline.{self.step.partition(':')[0]}"
        return self.step.__module__

    @property
    def contract(self) -> type[Contract]:
        class_name = self.name.title().replace("_", "")
        return cast("type[Contract]", getattr(import_module(self.contract_module_name), class_name))

    @property
    def sql(self) -> str:
        """The text of `analyses/sql/<name>.sql`, or an empty string if there is no such file."""
        path = ANALYSIS_SQL_DIRECTORY / f"{self.name}.sql"
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def resolve_inputs(self, settings: Settings) -> tuple[str, ...]:
        """Return the names of the input tables. A source that is trained on the corpus reads `utterances`."""
        is_trained = self.source and settings.get_value(f"sources.{self.source}") == TRAINED_SOURCE
        return ("utterances",) if is_trained else self.inputs

    def run_step(self, context: StepContext) -> StepResult:
        if not isinstance(self.step, str):
            return self.step(context)
        function = getattr(import_module(self.step_module_name), self.step.partition(":")[2])
        return cast("StepResult", function(*[context.scan_input(name) for name in self.inputs]))

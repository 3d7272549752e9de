"""Export as a directory of Parquet files that Hugging Face `datasets` loads."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import dataframely as dy
import polars as pl
import pyarrow.parquet as pq

from empathflow.data_contracts.codes import CONCEPT_STATE
from empathflow.data_contracts.tables.corpus import Samples, Utterances, Vocabulary
from empathflow.data_contracts.tables.graphs import Graphs
from empathflow.pipeline.export.contents import DatasetSubset, ExportContents
from empathflow.pipeline.export.file_writers import attach_columns, partition_by_split
from empathflow.pipeline.export.request import ExportRequest
from empathflow.pipeline.export.turns import TURN_COLUMN_DESCRIPTIONS, iter_annotated_turns
from empathflow.pipeline.storage.parquet import iter_row_groups, scan_table
from empathflow.pipeline.storage.versions import TableSnapshot

SAMPLE_TEXT_COLUMNS = ("turn", "history", "response")
"""The columns of `samples` that `graphs` lacks."""
CONCEPT_NODES = pl.col("nodes").list.tail(pl.col("states").list.count_matches(CONCEPT_STATE))


def write_dataset(snapshot: TableSnapshot, request: ExportRequest, output_directory: Path) -> ExportContents:
    graphs = attach_columns(
        iter_row_groups(snapshot.get_path("graphs")),
        scan_table(snapshot.get_path("samples")).select(SAMPLE_TEXT_COLUMNS),
    )
    text_descriptions = _get_column_descriptions(Samples, "sample_id", "dialogue_id", "emotion", *SAMPLE_TEXT_COLUMNS)
    text_descriptions["history"] = "Text of the turns before the response, as far back as the graph reaches."
    graph_descriptions = _get_column_descriptions(Graphs, *Graphs.column_names())
    del graph_descriptions["split"]
    if not request.has_intensities:
        del graph_descriptions["intensities"]
    subsets = [
        _write_subset(
            output_directory,
            "samples",
            "One row per listener turn: its history, its response and its context graph.",
            text_descriptions | {"concepts": "The graph's concepts, the best first."} | graph_descriptions,
            (frame.with_columns(concepts=CONCEPT_NODES) for frame in graphs),
        ),
        _write_subset(
            output_directory,
            "utterances",
            "One row per turn.",
            _get_column_descriptions(
                Utterances, "dialogue_id", "turn", "role", "emotion", "situation", "text", "tokens"
            )
            | TURN_COLUMN_DESCRIPTIONS,
            iter_annotated_turns(snapshot),
        ),
        _write_subset(
            output_directory,
            "vocabulary",
            "One row per token with an id.",
            _get_column_descriptions(Vocabulary, *Vocabulary.column_names()),
            (frame.with_columns(split=pl.lit("train")) for frame in iter_row_groups(snapshot.get_path("vocabulary"))),
        ),
    ]
    return ExportContents(subsets, has_intensities=request.has_intensities)


def _get_column_descriptions(schema: type[dy.Schema], *names: str) -> dict[str, str]:
    return {name: schema.columns()[name].description or "" for name in names}


def _write_subset(
    output_directory: Path, name: str, summary: str, column_descriptions: dict[str, str], frames: Iterable[pl.DataFrame]
) -> DatasetSubset:
    subset = DatasetSubset(name, summary, f"{name}/{{split}}.parquet", column_descriptions, Counter())
    (output_directory / name).mkdir()
    with ExitStack() as stack:
        writers: dict[str, pq.ParquetWriter] = {}
        for split, rows in partition_by_split(frames):
            table = rows.select(*column_descriptions).to_arrow()
            if split not in writers:
                file = stack.enter_context((output_directory / subset.get_split_path(split)).open("wb"))
                # Without Arrow's schema, enums read back as text, and large lists and strings as plain ones.
                writers[split] = stack.enter_context(pq.ParquetWriter(file, table.schema, store_schema=False))
            writers[split].write_table(table)
            subset.row_counts[split] += len(table)
    return subset

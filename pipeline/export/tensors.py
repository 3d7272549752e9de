"""Export of the graphs as padded tensors in safetensors files, each with graphs of similar size."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from safetensors.numpy import save

from empathflow.data_contracts.codes import PAD, SPLITS
from empathflow.pipeline.export.contents import DatasetSubset, ExportContents
from empathflow.pipeline.export.file_writers import group_batches_by_size
from empathflow.pipeline.export.request import ExportRequest
from empathflow.pipeline.graphs.padding import GRAPH_COLUMNS, NODE_COLUMNS, UNSEEN_EMOTION_ID, FlatGraphs, RowIndices
from empathflow.pipeline.storage.versions import TableSnapshot

WINDOW_BYTES = 32 << 20
MAX_FILE_BYTES = 32 << 20
MAX_PADDING_RATIO = 1.5
"""The maximum ratio of a file's size to the unpadded size of its graphs."""
ITEM_BYTES = {"node_ids": 29, "edge_sources": 9, "response_ids": 8}
"""Bytes per node, per edge and per response token, summed over their tensors."""

FORMAT_SUMMARY = (
    "One row per listener turn. A file has B graphs of similar size, padded with 0 to N nodes, E edges and T response "
    "tokens, so shuffle across files to train. `names.json` lists the `vocabulary` and the `emotions` by id, and a "
    "split's `sample_ids.jsonl` has a line for each of its `rows`."
)
TENSOR_DESCRIPTIONS = {
    "node_ids": "[B, N] Vocabulary ids. An id past its end is a word that only this sample has.",
    "positions": "[B, N] 0 for CLS; a concept has its first token's.",
    "states": "[B, N] 0 CLS, 1 speaker, 2 listener, 3 concept.",
    "intensities": "[B, N] Each node's emotion intensity, from 0 to 1.",
    "node_mask": "[B, N] True on real nodes.",
    "edge_sources": "[B, E] Index of a node.",
    "edge_targets": "[B, E] Index of the node that attends to it.",
    "edge_mask": "[B, E] True on real edges.",
    "response_ids": "[B, T] Ends in `<eos>`.",
    "emotions": f"[B] {UNSEEN_EMOTION_ID} for no label, or one that training lacks.",
    "rows": "[B] Each sample's index in its split.",
}


class _GraphWindow(FlatGraphs):
    """Consecutive graphs of one split. Edges stay lists, because an adjacency matrix is quadratic in the node count."""

    def partition_into_files(self) -> Iterator[RowIndices]:
        (order,) = self.group_batches_by_size(len(self))
        return self._split_oversized_rows(order)

    def build_tensors(self, rows: RowIndices) -> dict[str, NDArray[Any]]:
        max_node_count = int(self.node_counts[rows].max())
        max_edge_count = int(self._lengths["edge_sources"][rows].max())
        tensors = {name: self._pad_column(name, rows, max_node_count) for name in NODE_COLUMNS}
        for name in ("edge_sources", "edge_targets"):
            tensors[name] = self._pad_column(name, rows, max_edge_count).astype(np.int32)
        return tensors | {
            "node_mask": tensors["node_ids"] != PAD,
            "edge_mask": np.arange(max_edge_count) < self._lengths["edge_sources"][rows, None],
            "response_ids": self._pad_responses(rows, int(self.target_counts[rows].max())),
            "emotions": self._labels[rows],
            "rows": self._split_indices[rows],
        }

    def _split_oversized_rows(self, rows: RowIndices) -> Iterator[RowIndices]:
        byte_counts = np.array([self._lengths[name][rows] * size for name, size in ITEM_BYTES.items()])  # [3, B]
        if len(rows) == 1 or len(rows) * byte_counts.max(1).sum() <= min(
            MAX_PADDING_RATIO * byte_counts.sum(), MAX_FILE_BYTES
        ):
            yield rows
        else:
            for half in np.array_split(rows, 2):
                yield from self._split_oversized_rows(half)


def write_tensors(snapshot: TableSnapshot, request: ExportRequest, output_directory: Path) -> ExportContents:
    descriptions = {
        name: text for name, text in TENSOR_DESCRIPTIONS.items() if request.has_intensities or name != "intensities"
    }
    subset = DatasetSubset("tensors", FORMAT_SUMMARY, "{split}/*.safetensors", descriptions, Counter())
    with pq.ParquetFile(snapshot.get_path("graphs")) as graphs:
        labels = pa.chunked_array(
            (batch["emotion"] for batch in _iter_split_batches(graphs, "train", ["emotion"])), pa.large_string()
        )
        emotions = sorted(labels.unique().drop_null().to_pylist())
        for split in SPLITS:
            split_directory = (output_directory / subset.get_split_path(split)).parent
            file_index = 0
            for table in group_batches_by_size(
                _iter_split_batches(graphs, split, ["sample_id", *GRAPH_COLUMNS]), WINDOW_BYTES
            ):
                split_directory.mkdir(exist_ok=True)
                window = _GraphWindow(table, emotions, subset.row_counts[split] + np.arange(len(table)))
                for rows in window.partition_into_files():
                    tensors = window.build_tensors(rows)
                    (split_directory / f"{file_index:05}.safetensors").write_bytes(
                        save({name: tensors[name] for name in descriptions})
                    )
                    file_index += 1
                with (split_directory / "sample_ids.jsonl").open("a", encoding="utf-8") as file:
                    file.writelines(f"{json.dumps(name)}\n" for name in table["sample_id"].to_pylist())
                subset.row_counts[split] += len(table)
    with pq.ParquetFile(snapshot.get_path("vocabulary")) as vocabulary:
        names = {"emotions": emotions, "vocabulary": vocabulary.read(["token"])["token"].to_pylist()}
    (output_directory / "names.json").write_text(json.dumps(names, ensure_ascii=False), encoding="utf-8")
    return ExportContents([subset], has_intensities=request.has_intensities)


def _iter_split_batches(graphs: pq.ParquetFile, split: str, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield `columns` for the rows of `split`, reading only the row groups that contain such rows."""
    for group_index in range(graphs.num_row_groups):
        is_in_split = pc.equal(graphs.read_row_group(group_index, ["split"])["split"], split)
        if pc.any(is_in_split).as_py():
            yield from graphs.read_row_group(group_index, columns).filter(is_in_split).to_batches()

"""Graphs as batches of tensors."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from empathflow.data_contracts.codes import PAD
from empathflow.pipeline.graphs.padding import (
    NODE_COLUMNS,
    NODE_PADDING_MULTIPLE,
    TARGET_PADDING_MULTIPLE,
    FlatGraphs,
    RowIndices,
    compute_padded_size,
)

MAX_ATTENTION_ELEMENTS = 250_000
"""The limit on (response token, node) pairs in a micro-batch. A pair of nodes takes about an eighth as much memory."""


class Batch(NamedTuple):
    """B graphs padded with 0 to N nodes, and their responses to T tokens."""

    node_ids: Tensor  # [B, N]; an ID past the vocabulary's end is an out-of-vocabulary word of that sample
    positions: Tensor  # [B, N]
    states: Tensor  # [B, N]
    intensities: Tensor  # [B, N]
    node_mask: Tensor  # [B, N], true on real nodes
    adjacency: Tensor  # [B, N, N], true at [b, target, source]; no self-loops
    response_ids: Tensor  # [B, T], ending in <eos>
    emotions: Tensor  # [B]
    rows: Tensor  # [B], each sample's index in its split
    response_emotions: Tensor  # [B], -100 where it is not known

    def to(self, device: torch.device | str) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


class SampleDataset(Protocol):
    """Encoded samples, as decoding and scoring read them."""

    node_counts: NDArray[Any]

    def __len__(self) -> int: ...

    def __getitem__(self, rows: RowIndices) -> Batch: ...

    def group_batches_by_size(self, batch_size: int) -> list[RowIndices]: ...

    def split_into_micro_batches(self, rows: RowIndices) -> list[RowIndices]: ...

    def list_unknown_words(self, first_id: float, /) -> list[str]: ...


class GraphDataset(FlatGraphs):
    """Graphs that are collated into a `Batch` when indexed by an array of rows."""

    def __getitem__(self, rows: RowIndices) -> Batch:
        node_count, target_count = self._get_padded_sizes(rows)
        nodes = {name: self._pad_column(name, rows, node_count) for name in NODE_COLUMNS}
        adjacency = np.zeros((len(rows), node_count, node_count), bool)
        graph_indices, _, sources = self._gather_list_items("edge_sources", rows)
        _, _, targets = self._gather_list_items("edge_targets", rows)
        adjacency[graph_indices, targets, sources] = True
        arrays = (
            *nodes.values(),
            nodes["node_ids"] != PAD,
            adjacency,
            self._pad_responses(rows, target_count),
            self._labels[rows],
            self._split_indices[rows],
            self._response_labels[rows],
        )
        return Batch._make(torch.from_numpy(array) for array in arrays)

    def get_text_tensors(self, rows: RowIndices) -> tuple[Tensor, Tensor, Tensor]:
        """Return only the `node_ids`, `states` and `emotions` of a batch."""
        node_count = self.node_counts[rows].max()
        ids = self._pad_column("node_ids", rows, node_count)
        states = self._pad_column("states", rows, node_count)
        return torch.from_numpy(ids), torch.from_numpy(states), torch.from_numpy(self._labels[rows])

    def split_into_micro_batches(self, rows: RowIndices) -> list[RowIndices]:
        """Return `rows`, halved recursively until each part's attention fits in `MAX_ATTENTION_ELEMENTS`."""
        node_count = self.node_counts[rows].max()
        target_count = self.target_counts[rows].max()
        if len(rows) == 1 or len(rows) * node_count * (node_count / 8 + target_count) <= MAX_ATTENTION_ELEMENTS:
            return [rows]
        return [part for half in np.array_split(rows, 2) for part in self.split_into_micro_batches(half)]

    def _get_padded_sizes(self, rows: RowIndices) -> tuple[int, int]:
        """Return the padded node count and target count of `rows`."""
        return (
            compute_padded_size(int(self.node_counts[rows].max()), NODE_PADDING_MULTIPLE),
            compute_padded_size(int(self.target_counts[rows].max()), TARGET_PADDING_MULTIPLE),
        )

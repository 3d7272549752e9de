"""The `graphs` table as padded arrays, with no Python loop over rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from empathflow.data_contracts.codes import CONCEPT_STATE, EOS, UNK

NODE_COLUMNS = ("node_ids", "positions", "states", "intensities")
LIST_COLUMNS = (*NODE_COLUMNS, "edge_sources", "edge_targets", "response_ids")
GRAPH_COLUMNS = ("emotion", "response_tokens", *LIST_COLUMNS)
RESPONSE_EMOTION_COLUMN = "response_emotion"
"""A column that only DV-ERG's graphs have."""
NODE_PADDING_MULTIPLE = 4
TARGET_PADDING_MULTIPLE = 2
UNSEEN_EMOTION_ID = -100
"""The ID of a label that is not in the training split, which torch's losses ignore."""

RowIndices = NDArray[np.intp]


def compute_padded_size(size: int, min_step: int) -> int:
    """Return `size` rounded up to a multiple of at least `min_step`, with at most four sizes per power of two.

    A CPU compiles a bfloat16 kernel for each new shape, which takes longer than running it, and its kernel cache is
    limited. With this padding, a training run needs only a few dozen shapes.
    """
    step = max(min_step, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step


def encode_emotion_labels(labels: pa.ChunkedArray, emotions: Sequence[str]) -> NDArray[np.int64]:
    ids = pc.index_in(labels.cast(pa.string()), pa.array(emotions, pa.string()))
    return np.asarray(ids.fill_null(UNSEEN_EMOTION_ID), np.int64)


class FlatGraphs:
    """Graphs held as flat arrays and offsets."""

    def __init__(
        self,
        table: pa.Table,
        emotions: Sequence[str],
        split_indices: RowIndices | None = None,
        *,
        questions: bool = False,
    ) -> None:
        """Flatten `table`. If it is only part of a split, `split_indices` are its rows' indices in that split.

        With `questions`, a graph has only the tokens of its last turn, and no edges.
        """
        self._split_indices = np.arange(len(table)) if split_indices is None else split_indices
        self._labels = encode_emotion_labels(table["emotion"], emotions)
        self._response_labels = np.full(len(table), UNSEEN_EMOTION_ID)
        if RESPONSE_EMOTION_COLUMN in table.column_names:
            self._response_labels = encode_emotion_labels(table[RESPONSE_EMOTION_COLUMN], emotions)
        self._values = {name: pc.list_flatten(table[name]).to_numpy() for name in LIST_COLUMNS}
        self._lengths = {name: pc.list_value_length(table[name]).to_numpy() for name in LIST_COLUMNS}
        self._starts = {name: lengths.cumsum() - lengths for name, lengths in self._lengths.items()}
        if questions:
            self._truncate_to_questions()
        self.node_counts = self._lengths["node_ids"]
        self.target_counts = self._lengths["response_ids"] + 1
        self._response_tokens = table["response_tokens"]

    def __len__(self) -> int:
        return len(self._labels)

    def list_unknown_words(self, first_id: float) -> list[str]:
        """Return the responses' distinct words whose ID is `UNK` or at least `first_id`."""
        ids = self._values["response_ids"]
        words = pc.list_flatten(self._response_tokens).cast(pa.string())
        return list(words.filter((ids == UNK) | (ids >= first_id)).unique().to_pylist())

    def group_batches_by_size(self, batch_size: int, shuffle: np.random.Generator | None = None) -> list[RowIndices]:
        """Return batches that cover each row index once, grouped by padded node count, then by response length."""
        order = shuffle.permutation(len(self)) if shuffle else np.arange(len(self))
        sizes = np.unique(
            [compute_padded_size(count, NODE_PADDING_MULTIPLE) for count in np.unique(self.node_counts).tolist()]
        )
        bucket = sizes.searchsorted(self.node_counts[order])
        # Odd buckets are sorted descending, so that a batch that spans two also has similar response lengths.
        order = order[np.lexsort((self.target_counts[order] * (-1) ** bucket, bucket))]
        batches = [order[start : start + batch_size] for start in range(0, len(self), batch_size)]
        if shuffle:
            shuffle.shuffle(batches)
        return batches

    def _pad_responses(self, rows: RowIndices, size: int) -> NDArray[Any]:
        responses = self._pad_column("response_ids", rows, size)
        responses[np.arange(len(rows)), self.target_counts[rows] - 1] = EOS
        return responses

    def _truncate_to_questions(self) -> None:
        """Restrict each graph to its last turn.

        A graph's states are CLS's, one run per turn, and optionally one run for the concepts.
        """
        states = self._values["states"]
        run_offsets = np.append(np.flatnonzero(np.diff(states, prepend=-1)), len(states))
        last_runs = run_offsets.searchsorted(self._starts["states"] + self._lengths["states"]) - 1
        last_runs -= states[run_offsets[last_runs]] == CONCEPT_STATE
        self._starts |= dict.fromkeys(NODE_COLUMNS, run_offsets[last_runs])
        self._lengths |= dict.fromkeys(NODE_COLUMNS, run_offsets[last_runs + 1] - run_offsets[last_runs])
        self._lengths |= dict.fromkeys(("edge_sources", "edge_targets"), np.zeros_like(last_runs))

    def _gather_list_items(self, column: str, rows: RowIndices) -> tuple[RowIndices, RowIndices, NDArray[Any]]:
        """Return, for each list item of `rows`, its row's index in the batch, its index in the list, and its value."""
        lengths = self._lengths[column][rows]
        batch_indices = np.repeat(np.arange(len(rows)), lengths)
        item_indices = np.arange(len(batch_indices)) - (lengths.cumsum() - lengths)[batch_indices]
        return (
            batch_indices,
            item_indices,
            self._values[column][self._starts[column][rows][batch_indices] + item_indices],
        )

    def _pad_column(self, column: str, rows: RowIndices, size: int) -> NDArray[Any]:
        batch_indices, item_indices, values = self._gather_list_items(column, rows)
        padded = np.zeros((len(rows), size), np.float32 if values.dtype.kind == "f" else np.int64)
        padded[batch_indices, item_indices] = values
        return padded

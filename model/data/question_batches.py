"""Batches for the recurrent models, which read only the question: the history's last tokens of one role."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from empathflow.data_contracts.codes import EOS, PAD, UNK
from empathflow.model.data.graph_batches import Batch, GraphDataset
from empathflow.pipeline.graphs.padding import UNSEEN_EMOTION_ID, RowIndices


def collate_questions(
    token_ids: NDArray[Any],
    states: NDArray[Any],
    response_ids: NDArray[Any],
    emotions: NDArray[Any],
    rows: RowIndices,
    response_emotions: NDArray[Any],
) -> Batch:
    """Return the batch of these padded arrays. The fields that only a graph has are empty."""
    empty = np.empty((len(rows), 0), np.float32)
    arrays = (token_ids, empty, states, empty, token_ids != PAD, empty, response_ids, emotions, rows, response_emotions)
    return Batch._make(torch.from_numpy(array) for array in arrays)


class QuestionDataset(GraphDataset):
    """The questions of stored graphs."""

    def __init__(self, table: pa.Table, emotions: Sequence[str], split_indices: RowIndices | None = None) -> None:
        super().__init__(table, emotions, split_indices, questions=True)

    def __getitem__(self, rows: RowIndices) -> Batch:
        node_count, target_count = self._get_padded_sizes(rows)
        return collate_questions(
            self._pad_column("node_ids", rows, node_count),
            self._pad_column("states", rows, node_count),
            self._pad_responses(rows, target_count),
            self._labels[rows],
            self._split_indices[rows],
            self._response_labels[rows],
        )


class TokenizedQuestions:
    """Questions in Python lists, since an Arrow table would add a tenth to a small network's single-reply time."""

    def __init__(
        self,
        token_ids: list[list[int]],
        states: list[int],
        response_ids: list[list[int]],
        response_tokens: list[list[str]],
    ) -> None:
        self._token_ids = token_ids
        self._states = np.array(states)
        self._response_ids = response_ids
        self._response_tokens = response_tokens
        self.node_counts = np.array([len(ids) for ids in token_ids])

    def __len__(self) -> int:
        return len(self._token_ids)

    def __getitem__(self, rows: RowIndices) -> Batch:
        token_ids = pad_id_lists([self._token_ids[row] for row in rows])
        states = (token_ids != PAD) * self._states[rows, None]
        response_ids = pad_id_lists([[*self._response_ids[row], EOS] for row in rows])
        unknown_emotions = np.full(len(rows), UNSEEN_EMOTION_ID)
        return collate_questions(token_ids, states, response_ids, unknown_emotions, rows, unknown_emotions)

    def group_batches_by_size(self, batch_size: int) -> list[RowIndices]:
        order = self.node_counts.argsort(kind="stable")
        return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]

    def split_into_micro_batches(self, rows: RowIndices) -> list[RowIndices]:
        """Return `rows` whole, since a recurrent encoder has no attention between tokens."""
        return [rows]

    def list_unknown_words(self, first_id: float) -> list[str]:
        """Return the responses' distinct out-of-vocabulary words, which are all `<unk>` here."""
        responses = zip(self._response_ids, self._response_tokens, strict=True)
        return [*{token for ids, tokens in responses for id_, token in zip(ids, tokens, strict=True) if id_ == UNK}]


def pad_id_lists(id_lists: Sequence[list[int]]) -> NDArray[np.int64]:
    """Return the lists as one [lists, longest] array, padded with `PAD`."""
    width = max(len(ids) for ids in id_lists)
    return np.array([ids + [PAD] * (width - len(ids)) for ids in id_lists], np.int64)

"""A linear classifier on a history's unigrams and bigrams, whose errors differ from a network's.

It is fitted once, by ridge regression on TF-IDF, and takes no part in training. A prediction adds its scores to the
network's logits.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import LISTENER_STATE, SPEAKER_STATE, UNK

RIDGE_PENALTY = 4.0
SOLVER_ITERATIONS = 12
MIN_DOCUMENT_FREQUENCY = 3
NETWORK_WEIGHT = 0.4
NGRAM_WEIGHT = 7.5
PADDING_KEY = torch.iinfo(torch.int64).max


class NgramClassifier(nn.Module):
    keys: Tensor  # sorted, and padded with PADDING_KEY
    rarities: Tensor  # inverse document frequencies
    weights: Tensor

    def __init__(self, size: int, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__()
        self.vocabulary_size = vocabulary_size
        self.register_buffer("keys", torch.full([size + 1], PADDING_KEY))
        self.register_buffer("rarities", torch.zeros(size + 1))
        self.register_buffer("weights", torch.zeros(size + 1, emotion_count))

    def forward(self, logits: Tensor, ids: Tensor, states: Tensor) -> Tensor:
        indices, values = self._compute_features(self._compute_keys(ids, states))
        scores = functional.embedding_bag(indices, self.weights, mode="sum", per_sample_weights=values)
        return NETWORK_WEIGHT * logits + NGRAM_WEIGHT * scores

    def fit(self, batches: Sequence[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Fit the weights to `batches` of (IDs, states, emotions)."""
        keys = [self._compute_keys(ids, states)[emotions >= 0] for ids, states, emotions in batches]
        labels = torch.cat([emotions[emotions >= 0] for _, _, emotions in batches])
        all_keys = torch.cat([batch_keys[batch_keys != PADDING_KEY] for batch_keys in keys])
        unique_keys, counts = all_keys.unique(return_counts=True)
        selected_indices = counts.argsort(descending=True, stable=True)[: len(self.keys) - 1]
        selected_indices = selected_indices[counts[selected_indices] >= MIN_DOCUMENT_FREQUENCY].sort().values
        self.keys[: len(selected_indices)] = unique_keys[selected_indices]
        self.rarities[: len(selected_indices)] = 1 + (len(labels) / counts[selected_indices]).log()

        features = [self._compute_features(batch_keys) for batch_keys in keys]
        text_indices = torch.repeat_interleave(torch.cat([(values > 0).sum(1) for _, values in features]))
        indices = torch.cat([batch_indices[batch_values > 0] for batch_indices, batch_values in features])
        values = torch.cat([batch_values[batch_values > 0] for _, batch_values in features])
        multiply_features = _create_sparse_matmul(text_indices, indices, values, len(labels))
        multiply_transpose = _create_sparse_matmul(indices, text_indices, values, len(self.keys))
        targets = functional.one_hot(labels, self.weights.shape[1]).float()
        self.weights = _run_conjugate_gradient(
            lambda weights: multiply_transpose(multiply_features(weights)) + RIDGE_PENALTY * weights,
            multiply_transpose(targets - targets.mean(0)),
        )

    def _compute_keys(self, ids: Tensor, states: Tensor) -> Tensor:
        """Return [B, 2N - 1] keys: each distinct unigram and bigram, and `PADDING_KEY` for the rest."""
        is_token = (states == SPEAKER_STATE) | (states == LISTENER_STATE)
        ids = ids.masked_fill(ids >= self.vocabulary_size, UNK)
        bigrams = (ids[:, :-1] * self.vocabulary_size + ids[:, 1:]).where(is_token[:, 1:], PADDING_KEY)
        keys = torch.cat([ids.where(is_token, PADDING_KEY), bigrams], 1).sort(1).values
        return keys.where(keys != functional.pad(keys[:, :-1], (1, 0)), PADDING_KEY)

    def _compute_features(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        indices = torch.searchsorted(self.keys, keys)
        return indices, functional.normalize(self.rarities[indices] * (self.keys[indices] == keys), dim=1)


def _create_sparse_matmul(rows: Tensor, columns: Tensor, values: Tensor, row_count: int) -> Callable[[Tensor], Tensor]:
    """Return a function that multiplies this sparse matrix by a dense one."""
    rows, order = rows.sort(stable=True)
    starts = torch.searchsorted(rows, torch.arange(row_count))
    columns = columns[order]
    values = values[order]
    return lambda dense: functional.embedding_bag(columns, dense, starts, mode="sum", per_sample_weights=values)


def _run_conjugate_gradient(multiply: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
    """Return the solution of `multiply(x) = targets` by conjugate gradients, for all columns at once."""
    solution = torch.zeros_like(targets)
    residual = targets
    direction = targets
    for _ in range(SOLVER_ITERATIONS):
        product = multiply(direction)
        squared_residual = residual.square().sum(0) + 1e-20
        step_size = squared_residual / ((direction * product).sum(0) + 1e-20)
        solution = solution + step_size * direction
        residual = residual - step_size * product
        direction = residual + residual.square().sum(0) / squared_residual * direction
    return solution

"""Word embeddings, and the distribution over the vocabulary (Eq. 17)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import SPECIAL_TOKENS, UNK
from empathflow.data_contracts.settings.training import NetworkSettings
from empathflow.model.networks.layers.blocks import to_autocast_dtype
from empathflow.pipeline.graphs.padding import compute_padded_size


class RareWords(NamedTuple):
    """The second level of a `WordSoftmax`, not yet computed."""

    columns: slice  # the rare words' columns in the distribution
    class_probability: Tensor  # [M, 1]: the rare class's probability in the first level
    mass: Tensor  # [M, 1]: their total probability, which is lower where words are also copied
    compute_softmax: Callable[[Tensor | slice], Tensor]  # maps row indices to the distribution among the rare words

    def compute_upper_bounds(self, probabilities: Tensor) -> Tensor:
        """Return [M, 1] values that no rare word can exceed: `mass`, plus the highest probability of copying one."""
        return self.mass + probabilities[:, self.columns].amax(1, keepdim=True).relu_()

    def add_to(self, probabilities: Tensor, rows: Tensor | slice = slice(None)) -> None:
        probabilities[rows, self.columns] += self.compute_softmax(rows) * self.mass[rows]


class PartialDistribution(NamedTuple):
    """A distribution over words that lacks the probability mass of `rare_words`, if that is not None."""

    probabilities: Tensor  # [M, words]
    rare_words: RareWords | None = None

    def add_rare_words(self) -> Tensor:
        """Add the rare words to `probabilities` in place, and return it."""
        if self.rare_words is not None:
            self.rare_words.add_to(self.probabilities)
        return self.probabilities


def project_vectors(vectors: Tensor, width: int) -> Tensor:
    """Return centred unit vectors of `width`, projected on their principal axes if that is narrower."""
    vectors = functional.normalize(vectors, dim=1)
    vectors = vectors - vectors.mean(0)
    if vectors.shape[1] > width:
        vectors = vectors @ torch.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -width:]
    rotation = nn.init.orthogonal_(torch.empty(vectors.shape[1], width))  # equalizes the dimensions' variances
    return functional.normalize(vectors @ rotation, dim=1)


def to_column_major(matrix: Tensor) -> Tensor:
    """Return `matrix` in column-major layout, which a CPU multiplies by one row up to twice as fast."""
    return matrix.detach().T.contiguous().T


class Embeddings(nn.Module):
    """Frozen pretrained vectors plus trained corrections: one per common word, and one shared by all rare words."""

    vectors: Tensor

    def __init__(self, settings: NetworkSettings, vocabulary_size: int) -> None:
        super().__init__()
        self.vocabulary_size = vocabulary_size
        self.word_dropout = settings.word_dropout
        self.common_word_count = (
            min(max(settings.common_words, len(SPECIAL_TOKENS)), vocabulary_size)
            if settings.common_words
            else vocabulary_size
        )
        self.register_buffer("vectors", functional.normalize(torch.randn(vocabulary_size, settings.width), dim=1))
        self.corrections = nn.Parameter(torch.zeros(min(self.common_word_count + 1, vocabulary_size), settings.width))

    @torch.no_grad()
    def initialize_weights(self, ids: Tensor, vectors: Tensor) -> None:
        self.vectors[ids] = project_vectors(vectors, self.vectors.shape[1])

    def forward(self, ids: Tensor) -> Tensor:
        """Return embeddings whose elements have about unit variance."""
        ids = ids.masked_fill(ids >= self.vocabulary_size, UNK)
        words = torch.embedding(self.vectors, ids)
        words += torch.embedding(self.corrections, ids.clamp(max=self.common_word_count))
        return to_autocast_dtype(words) * self.vectors.shape[1] ** 0.5  # type: ignore[no-any-return]

    def apply_word_dropout(self, ids: Tensor) -> Tensor:
        """Return `ids` with a random fraction replaced by `UNK` during training."""
        if not self.training or not self.word_dropout:
            return ids
        return ids.masked_fill(torch.rand(ids.shape, device=ids.device) < self.word_dropout, UNK)


class WordSoftmax(nn.Module):
    """A two-level softmax, tied to the embeddings: over the common words and one rare class, then within that class.

    Most targets are common, so the large second level is seldom computed. With `common_words = 0` it is the
    paper's single softmax, with untied weights.
    """

    def __init__(self, settings: NetworkSettings, embeddings: Embeddings) -> None:
        super().__init__()
        self._tied_embeddings = (embeddings,)  # in a tuple, so that its weights are not stored twice
        self.vocabulary_size = embeddings.vocabulary_size
        self.common_word_count = embeddings.common_word_count
        self.projection = (
            nn.Linear(settings.width, settings.width, bias=False) if settings.common_words else nn.Identity()
        )
        self.untied = None if settings.common_words else nn.Parameter(embeddings.vectors.clone())
        self.bias = nn.Parameter(torch.zeros(len(embeddings.corrections)))
        self.rare_bias = (
            nn.Parameter(torch.zeros(self.vocabulary_size - self.common_word_count))
            if self.common_word_count < self.vocabulary_size
            else None
        )
        self._inference_weights: dict[str, Tensor] = {}

    @torch.no_grad()
    def initialize_weights(self, counts: Tensor) -> None:
        """Initialize the biases to the log of each word's count."""
        self.bias[: self.common_word_count] = counts[: self.common_word_count].log()
        if self.rare_bias is not None:
            self.bias[-1] = counts[self.common_word_count :].sum().log()
            self.rare_bias.copy_(counts[self.common_word_count :].log())

    def prepare_for_inference(self) -> None:
        self._inference_weights = {
            "first": to_column_major(self._get_first_level_weights()),
            "second": to_column_major(self._get_second_level_weights()),
        }

    def compute_partial_distribution(self, states: Tensor, extra_columns: int = 0) -> PartialDistribution:
        """Return the [M, size + extra_columns] distribution for [M, width] `states`, with the second level deferred."""
        states = self.projection(states)
        first_level = self._compute_first_level_logits(states).softmax(1, dtype=torch.float32)
        probabilities = functional.pad(
            first_level[:, : self.common_word_count], (0, self.vocabulary_size - self.common_word_count + extra_columns)
        )
        if self.rare_bias is None:
            return PartialDistribution(probabilities)

        def compute_softmax(rows: Tensor | slice) -> Tensor:
            return self._compute_second_level_logits(states[rows]).softmax(1, dtype=torch.float32)

        rare_words = RareWords(
            slice(self.common_word_count, self.vocabulary_size),
            first_level[:, -1:],
            first_level[:, -1:],
            compute_softmax,
        )
        return PartialDistribution(probabilities, rare_words)

    def compute_log_probabilities(self, states: Tensor) -> Tensor:
        if self.rare_bias is not None:
            return self.compute_partial_distribution(states).add_rare_words().log()
        return self._compute_first_level_logits(self.projection(states)).log_softmax(1, dtype=torch.float32)

    def compute_losses(self, states: Tensor, ids: Tensor) -> Tensor:
        """Return the negative log-probability of one ID per state, without computing the whole distribution."""
        states = self.projection(states)
        losses = _compute_cross_entropy(self._compute_first_level_logits(states), ids.clamp(max=self.common_word_count))
        if self.rare_bias is None:
            return losses
        if ids.is_cuda:  # computing all rows costs less than a synchronization to find the rare ones
            logits = self._compute_second_level_logits(states)
            rare_losses = _compute_cross_entropy(logits, (ids - self.common_word_count).clamp(min=0))
            return losses + rare_losses * (ids >= self.common_word_count)
        rare_indices = (ids >= self.common_word_count).nonzero()[:, 0]
        padding_row_count = compute_padded_size(len(rare_indices), 16) - len(rare_indices)
        padded_states = functional.pad(states[rare_indices], (0, 0, 0, padding_row_count))
        logits = self._compute_second_level_logits(padded_states)[: len(rare_indices)]
        rare_losses = _compute_cross_entropy(logits, ids[rare_indices] - self.common_word_count)
        return losses.index_add(0, rare_indices, rare_losses)

    def _compute_first_level_logits(self, states: Tensor) -> Tensor:
        weights = self._inference_weights["first"] if self._inference_weights else self._get_first_level_weights()
        return functional.linear(states, weights, self.bias)

    def _compute_second_level_logits(self, states: Tensor) -> Tensor:
        weights = self._inference_weights["second"] if self._inference_weights else self._get_second_level_weights()
        return functional.linear(states, weights, self.rare_bias)

    def _get_first_level_weights(self) -> Tensor:
        if self.untied is not None:
            return self.untied
        (embeddings,) = self._tied_embeddings
        rare_class_count = len(embeddings.corrections) - self.common_word_count
        common_vectors = functional.pad(embeddings.vectors[: self.common_word_count], (0, 0, 0, rare_class_count))
        return common_vectors + embeddings.corrections

    def _get_second_level_weights(self) -> Tensor:
        return self._tied_embeddings[0].vectors[self.common_word_count :]


def _compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, reduction="none")

"""An output layer with one weight row per word, so that logits can be computed for any subset of words."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import UNK
from empathflow.model.networks.layers.embeddings import project_vectors

EXACT_WORD_COUNT = 768
SAMPLED_WORD_COUNT = 256
LOGIT_BATCH_SIZE = 1_000_000
"""The number of logits per chunk, chosen to fit in a CPU's cache."""


def compute_logsumexp(logits: Tensor) -> Tensor:
    """Return `logsumexp` over the last dimension, through a fused kernel. The first logit must be finite."""
    return logits[..., 0] - logits.log_softmax(-1)[..., 0]


class OutputProjection(NamedTuple):
    weights: Tensor  # [words, width]
    bias: Tensor  # [words]

    def compute_logits(self, states: Tensor) -> Tensor:
        return functional.linear(states, self.weights, self.bias).float()


class OutputLayer(nn.Module):
    def __init__(self, width: int, vocabulary_size: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(functional.normalize(torch.randn(vocabulary_size, width), dim=1))
        self.bias = nn.Parameter(torch.zeros(vocabulary_size))

    @torch.no_grad()
    def initialize_weights(self, vectors: Tensor, bias: Tensor) -> None:
        self.weights.copy_(project_vectors(vectors, self.weights.shape[1]))
        self.bias.copy_(bias)

    def get_projection(self, word_ids: Tensor | None = None) -> OutputProjection:
        if word_ids is None:
            return OutputProjection(self.weights, self.bias)
        return OutputProjection(functional.embedding(word_ids, self.weights), self.bias.index_select(0, word_ids))

    def replace_oov_ids(self, ids: Tensor) -> Tensor:
        """Return `ids` with each out-of-vocabulary ID replaced by `UNK`."""
        return ids.masked_fill(ids >= len(self.bias), UNK)

    def compute_softmax_terms(self, states: Tensor, targets: Tensor, *, is_sampled: bool) -> tuple[Tensor, Tensor]:
        """Return each target's logit and the log of the softmax's normalizer, both [B, T].

        `states` are [B, T or 1, width]. If `is_sampled`, the normalizer is exact for the most frequent words and the
        target, and estimated from a sample of the rest (Jean et al. 2015), at a tenth of the cost.
        """
        if not is_sampled or len(self.bias) <= EXACT_WORD_COUNT + SAMPLED_WORD_COUNT:
            projection = self.get_projection()
            target_ids = targets.view(states.shape[0] * states.shape[1], -1)
            chunk_size = len(target_ids) if states.is_cuda else max(LOGIT_BATCH_SIZE // len(self.bias), 1)
            target_logit_chunks = []
            normalizer_chunks = []
            state_chunks = states.flatten(0, 1).split(chunk_size)
            for state_chunk, id_chunk in zip(state_chunks, target_ids.split(chunk_size), strict=True):
                logits = projection.compute_logits(state_chunk)
                target_logit_chunks.append(logits.gather(1, id_chunk))
                normalizer_chunks.append(compute_logsumexp(logits))
            return torch.cat(target_logit_chunks).view_as(targets), torch.cat(normalizer_chunks).view(states.shape[:2])
        sampled_ids, log_expected_counts = self._sample_rare_words()
        frequent_ids = torch.arange(EXACT_WORD_COUNT, device=sampled_ids.device)
        word_ids = torch.cat([frequent_ids, sampled_ids, targets.flatten()])
        sizes = [EXACT_WORD_COUNT + SAMPLED_WORD_COUNT, targets.numel()]
        projection = self.get_projection(word_ids)
        weights, target_weights = projection.weights.split(sizes)
        bias, target_bias = projection.bias.split(sizes)
        target_products = (states * target_weights.view(*targets.shape, -1)).sum(2)
        target_logits = (target_products + target_bias.view_as(targets)).float()
        corrected_bias = bias - functional.pad(log_expected_counts, (EXACT_WORD_COUNT, 0))
        logits = OutputProjection(weights, corrected_bias).compute_logits(states)
        is_target = (targets[..., None] == sampled_ids).view(*states.shape[:2], -1, SAMPLED_WORD_COUNT).any(2)
        logits[..., EXACT_WORD_COUNT:].masked_fill_(is_target, -torch.inf)
        log_normalizers = compute_logsumexp(logits)
        is_frequent = targets < EXACT_WORD_COUNT
        return target_logits, log_normalizers.where(is_frequent, log_normalizers.logaddexp(target_logits))

    def _sample_rare_words(self) -> tuple[Tensor, Tensor]:
        """Return rare IDs sampled by Zipf's law, since IDs are in frequency order, and their log expected counts."""
        vocabulary_size = len(self.bias)
        log_range = math.log(vocabulary_size / EXACT_WORD_COUNT)
        offsets = torch.rand_like(self.bias[:SAMPLED_WORD_COUNT])
        strata = torch.arange(SAMPLED_WORD_COUNT, device=self.bias.device) + offsets
        ranks = EXACT_WORD_COUNT * (log_range * strata / SAMPLED_WORD_COUNT).exp()
        word_ids = ranks.long().clamp(EXACT_WORD_COUNT, vocabulary_size - 1)
        return word_ids, (SAMPLED_WORD_COUNT * (1 / word_ids).log1p() / log_range).log()

"""Kim's (2014) sentence classifier, which labels the emotion of a text."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import PAD
from empathflow.data_contracts.settings.training import NetworkSettings
from empathflow.model.networks.layers.blocks import apply_dropout
from empathflow.model.networks.network import ClassifierNetwork
from empathflow.pipeline.graphs.padding import compute_padded_size

KERNEL_SIZES = (3, 4, 5)
MAX_KERNEL_RADIUS = max(KERNEL_SIZES) // 2
FILTER_COUNT = 128


class Cnn(ClassifierNetwork):
    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        self.dropout = settings.dropout
        self.filters = nn.ModuleList(nn.Linear(size * settings.width, FILTER_COUNT) for size in KERNEL_SIZES)
        self.classifier = nn.Linear(len(KERNEL_SIZES) * FILTER_COUNT, emotion_count)

    def classify_words(self, ids: Tensor) -> Tensor:
        """Return the logits, with a convolution window centred on each word."""
        indices = _find_token_indices(ids)
        token_ids = functional.pad(ids.flatten(), (0, 1))[indices]
        is_word = (token_ids != PAD)[:, None]
        words = apply_dropout(self.embeddings(token_ids), self.dropout, self.training) * is_word
        neighbors = _gather_neighbors(words, text_indices=indices // ids.shape[1])
        windows = (torch.cat(neighbors[MAX_KERNEL_RADIUS - size // 2 :][:size], 1) for size in KERNEL_SIZES)
        filter_outputs = [layer(window) for layer, window in zip(self.filters, windows, strict=True)]
        activations = torch.cat(filter_outputs, 1) * is_word
        scattered = activations.new_zeros(ids.numel() + 1, activations.shape[1]).index_add(0, indices, activations)
        features = scattered[:-1].view(*ids.shape, -1).max(1).values.relu()
        logits: Tensor = self.classifier(apply_dropout(features, self.dropout, self.training))
        return logits.float()


def _find_token_indices(ids: Tensor) -> Tensor:
    """Return the indices to process in the flattened batch, padded with `ids.numel()` to a multiple of 64.

    Half of a batch is padding, which a CPU skips. On a GPU, finding it would need a synchronization.
    """
    indices = torch.arange(ids.numel(), device=ids.device)
    if not ids.is_cuda:
        indices = indices[ids.flatten() != PAD]
    return functional.pad(indices, (0, compute_padded_size(len(indices), 64) - len(indices)), value=ids.numel())


def _gather_neighbors(words: Tensor, text_indices: Tensor) -> list[Tensor]:
    """Return the [M, width] words at each offset up to `MAX_KERNEL_RADIUS`, with 0 where that is in another text."""
    word_count = len(words)
    words = functional.pad(words, (0, 0, MAX_KERNEL_RADIUS, MAX_KERNEL_RADIUS))
    padded_text_indices = functional.pad(text_indices, (MAX_KERNEL_RADIUS, MAX_KERNEL_RADIUS), value=-1)
    return [
        words[offset : offset + word_count]
        * (padded_text_indices[offset : offset + word_count] == text_indices)[:, None]
        for offset in range(2 * MAX_KERNEL_RADIUS + 1)
    ]

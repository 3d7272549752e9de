"""The label-embedding attentive model (Wang et al. 2018), which labels the emotion of a text."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import PAD, UNK
from empathflow.data_contracts.settings.training import NetworkSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.networks.layers.blocks import apply_dropout
from empathflow.model.networks.network import ClassifierNetwork, InitializationData, Prediction, TrainingContext

KERNEL_SIZE = 5
ATTENTION_SCALE = 8
"""Scales the small cosines. Without it, attention would stay nearly uniform for most of training."""


class Leam(ClassifierNetwork):
    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        self.dropout = settings.dropout
        self.labels = nn.Parameter(functional.normalize(torch.randn(emotion_count, settings.width), dim=1))
        self.convolution = nn.Linear(emotion_count * KERNEL_SIZE, emotion_count)
        self.hidden = nn.Linear(settings.width, settings.width)
        self.output = nn.Linear(settings.width, emotion_count)

    @torch.no_grad()
    def initialize_weights(self, initialization_data: InitializationData) -> None:
        """Initialize each label to its word's vector, and the convolution to pass on the centre word's cosine."""
        is_word = initialization_data.emotion_ids != UNK
        self.labels[is_word] = self.embeddings.vectors[initialization_data.emotion_ids[is_word]]
        kernels = self.convolution.weight.mul_(0.1).view(len(self.labels), -1, KERNEL_SIZE)
        kernels[..., KERNEL_SIZE // 2].fill_diagonal_(1)

    def forward(self, batch: Batch, training_context: TrainingContext | None = None) -> Prediction:
        return Prediction(self.classify(batch), None, self.compute_label_loss().expand(len(batch.node_ids)))

    def classify_words(self, ids: Tensor) -> Tensor:
        words = self.embeddings(ids)
        is_word = ids != PAD
        norms = words.norm(dim=2, keepdim=True)
        cosines = functional.linear(words, functional.normalize(self.labels, dim=1)) * (is_word[..., None] / norms)
        windows = (
            functional.pad(cosines, (0, 0, KERNEL_SIZE // 2, KERNEL_SIZE // 2)).unfold(1, KERNEL_SIZE, 1).flatten(2)
        )
        scores = ATTENTION_SCALE * self.convolution(windows).relu().max(2).values
        weights = scores.masked_fill(~is_word, -1e4).softmax(1).to(words.dtype)
        return self._compute_logits(apply_dropout((weights[:, None] @ words)[:, 0], self.dropout, self.training))

    def compute_label_loss(self) -> Tensor:
        """Return the loss of classifying each label's embedding as that label."""
        logits = self._compute_logits(self.labels * self.labels.shape[1] ** 0.5)
        return functional.cross_entropy(logits, torch.arange(len(logits), device=logits.device))

    def _compute_logits(self, text_embeddings: Tensor) -> Tensor:
        logits: Tensor = self.output(apply_dropout(self.hidden(text_embeddings).relu(), self.dropout, self.training))
        return logits.float()

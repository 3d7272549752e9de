"""EmoPrepend-1 (Rashkin et al.): the most probable emotion is prepended to the history."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from empathflow.data_contracts.settings.training import NetworkSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.networks.network import TrainingContext
from empathflow.model.networks.transformer.base import Transformer, TransformerContext


class EmoPrepend(Transformer):
    """Classifies the encoded CLS, replaces CLS with the predicted label, and encodes the history again."""

    has_classifier: ClassVar[bool] = True

    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        self.classifier = nn.Linear(settings.width, emotion_count)
        self.labels = nn.Embedding(emotion_count, settings.width)

    def classify(self, batch: Batch) -> Tensor:
        nodes, _ = self._encode(self._embed(batch), batch)
        logits: Tensor = self.classifier(self._apply_dropout(nodes[:, 0]))
        return logits.float()

    def encode_history(self, batch: Batch, training_context: TrainingContext | None = None) -> TransformerContext:
        logits = self.classify(batch)
        nodes = self._embed(batch)
        labeled_nodes = torch.cat([self.labels(logits.argmax(1, keepdim=True)).to(nodes.dtype), nodes[:, 1:]], 1)
        return self._build_context(*self._encode(labeled_nodes, batch))._replace(emotion_logits=logits)

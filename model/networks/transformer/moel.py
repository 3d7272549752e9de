"""MoEL (Lin et al.): a listener for each emotion, mixed by the predicted distribution, then a meta decoder."""

from dataclasses import replace
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from empathflow.data_contracts.settings.training import NetworkSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.networks.layers.attention import KeyValueCache
from empathflow.model.networks.layers.blocks import DecoderLayer
from empathflow.model.networks.network import TrainingContext
from empathflow.model.networks.transformer.base import Transformer, TransformerContext

LISTENER_TOP_K = 5
MIN_ORACLE_PROBABILITY = 1e-4
ORACLE_DECAY_STEPS = 10_000


class Moel(Transformer):
    """MoEL, with its paper's small listener sizes since there is one per emotion. `decoder` is the meta decoder."""

    has_classifier: ClassVar[bool] = True

    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        self.classifier = nn.Linear(settings.width, emotion_count)
        listener_settings = replace(settings, heads=2, head_width=20, feed_forward=50, layer_dropout=0.0)
        # One listener per emotion, then a shared one.
        self.listeners = nn.ModuleList(DecoderLayer(listener_settings) for _ in range(emotion_count + 1))

    def classify(self, batch: Batch) -> Tensor:
        return self._compute_emotion_logits(self._encode(self._embed(batch), batch)[0])

    def encode_history(self, batch: Batch, training_context: TrainingContext | None = None) -> TransformerContext:
        nodes, mask = self._encode(self._embed(batch), batch)
        logits = self._compute_emotion_logits(nodes)
        top_k = logits.topk(min(LISTENER_TOP_K, logits.shape[1]))
        weights = torch.zeros_like(logits).scatter(1, top_k.indices, top_k.values.softmax(1))
        if training_context:  # early in training, a labelled sample uses its label instead of the prediction
            oracle_probability = (
                MIN_ORACLE_PROBABILITY
                + (1 - MIN_ORACLE_PROBABILITY) * (-training_context.step / ORACLE_DECAY_STEPS).exp()
            )
            labels = batch.emotions[:, None]
            one_hot = torch.zeros_like(logits).scatter(1, labels.clamp(min=0), 1.0)
            weights = one_hot.where((torch.rand_like(logits[:, :1]) < oracle_probability) & (labels >= 0), weights)
        weights = nn.functional.pad(weights, (0, 1), value=1)
        return self._build_context(nodes, mask)._replace(emotion_logits=logits, emotion_terms=weights)

    def _compute_emotion_logits(self, nodes: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self._apply_dropout(nodes[:, 0]))
        return logits.float()

    def _run_decoder_layers(
        self, states: Tensor, context: TransformerContext, masks: tuple[Tensor | None, Tensor]
    ) -> tuple[Tensor, list[KeyValueCache]]:
        """Return the states and caches. In each list of caches, the listeners' follow the meta decoder's."""
        weights = cast(Tensor, context.emotion_terms).to(states.dtype).T[..., None, None]
        mixed_states = torch.zeros_like(states)
        caches = []
        for index, (listener, weight) in enumerate(zip(self.listeners, weights, strict=True), len(self.decoder)):
            past = context.self_attention_caches[index] if context.self_attention_caches else None
            listener_states, cache = listener(states, past, context.cross_attention_caches[index], masks)
            mixed_states = torch.addcmul(mixed_states, weight, listener_states)
            caches.append(cache)
        states, meta_caches = super()._run_decoder_layers(mixed_states, context._replace(emotion_terms=None), masks)
        return states, meta_caches + caches

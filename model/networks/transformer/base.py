"""The Transformer baseline (Vaswani et al.), on which the other models of MK-EDG's paper are built."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import CONCEPT_STATE, NODE_STATES, PAD, UNK
from empathflow.data_contracts.settings.training import DecodingSettings, NetworkSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.networks.layers.attention import KeyValueCache, to_additive_mask
from empathflow.model.networks.layers.blocks import (
    DecoderLayer,
    EncoderLayer,
    apply_dropout,
    compute_sinusoidal_embeddings,
    to_autocast_dtype,
)
from empathflow.model.networks.layers.embeddings import PartialDistribution, WordSoftmax, to_column_major
from empathflow.model.networks.network import (
    GeneratorNetwork,
    InitialDecodingState,
    InitializationData,
    Prediction,
    TrainingContext,
)

MUON_LAYER_NAMES = ("attention", "feed_forward", "ecatm", "projection")
MAX_POSITIONS = 5120
"""The longest history or response that the settings allow, once it is padded."""


class CopyContext(NamedTuple):
    node_ids: Tensor  # [B, N]
    keys: Tensor  # [B, N, width]
    mask: Tensor  # [B, 1, N]

    def select(self, rows: Tensor) -> "CopyContext":
        return CopyContext(*(tensor[rows] for tensor in self))


class TransformerContext(NamedTuple):
    """An encoded history, and the decoder's cache of the tokens generated so far."""

    first_input: Tensor  # [B, 1, width]
    mask: Tensor  # [B, 1, 1, N]
    cross_attention_caches: Sequence[KeyValueCache]  # one per decoder layer
    self_attention_caches: Sequence[KeyValueCache] = ()
    emotion_logits: Tensor | None = None  # [B, emotions]
    emotion_terms: Tensor | None = None  # the emotion's input to the decoder layers
    copy_context: CopyContext | None = None

    def select(self, rows: Tensor) -> "TransformerContext":
        def select_rows(value: Any) -> Any:
            if isinstance(value, Tensor):
                return value[rows]
            if isinstance(value, CopyContext):
                return value.select(rows)
            if not value:  # None, or no caches yet
                return value
            return [cache.select(rows) for cache in value]

        return TransformerContext._make(select_rows(value) for value in self)


class Transformer(GeneratorNetwork[TransformerContext]):
    has_classifier: ClassVar[bool] = False
    positions: Tensor

    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        self.settings = settings
        self.register_buffer(
            "positions",
            settings.position_scale * compute_sinusoidal_embeddings(MAX_POSITIONS, settings.width),
            persistent=False,
        )
        self.states = nn.Embedding(len(NODE_STATES), settings.width)
        nn.init.normal_(self.states.weight, std=0.3)
        self.encoder = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.encoder_layers))
        self.start_token = nn.Parameter(torch.randn(settings.width))
        self.word_before = nn.Parameter(torch.full([settings.width], 0.3)) if settings.word_before else None
        self.decoder = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.decoder_layers))
        self.softmax = WordSoftmax(settings, self.embeddings)

    def initialize_weights(self, initialization_data: InitializationData) -> None:
        self.softmax.initialize_weights(initialization_data.response_counts)

    def is_muon_parameter(self, name: str) -> bool:
        return any(layer_name in name for layer_name in MUON_LAYER_NAMES)

    def prepare_for_inference(self) -> None:
        self.softmax.prepare_for_inference()
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                layer.weight.data = to_column_major(layer.weight)

    def forward(self, batch: Batch, training_context: TrainingContext | None = None) -> Prediction:
        """Return the loss of each response token given the preceding ones (Eq. 20)."""
        context = self.encode_history(batch, training_context)
        targets = batch.response_ids
        states, _ = self._decode(context, targets[:, :-1])
        if not self.can_copy:
            targets = targets.masked_fill(targets >= self.embeddings.vocabulary_size, UNK)
        if training_context and training_context.label_smoothing:
            log_probabilities = self.softmax.compute_log_probabilities(states.flatten(0, 1)).unflatten(0, targets.shape)
            target_terms, uniform_terms = self._compute_smoothing_terms(context, states, log_probabilities, targets)
            losses = -torch.lerp(target_terms, uniform_terms, training_context.label_smoothing)
        else:
            losses = self._compute_losses(context, states, targets)
        return Prediction(context.emotion_logits, losses * (targets != PAD))

    def encode_history(self, batch: Batch, training_context: TrainingContext | None = None) -> TransformerContext:
        return self._build_context(*self._encode(self._embed(batch), batch))

    def start_decoding(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int]
    ) -> InitialDecodingState[TransformerContext]:
        context = self.encode_history(batch)
        return InitialDecodingState(context, context.emotion_logits)

    def predict_next_token(
        self, state: TransformerContext, generated_ids: Tensor
    ) -> tuple[PartialDistribution, TransformerContext]:
        states, context = self._decode(state, generated_ids)
        return self._compute_distribution(context, states[:, -1]), context

    def compute_attention(self, batch: Batch, state: TransformerContext) -> tuple[Tensor, Tensor]:
        """Return the last layer's cross-attention, averaged over its heads, and the copied fractions."""
        last_attention = cast(DecoderLayer, self.decoder[-1]).cross_attention
        inputs = []
        with last_attention.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments)):
            states, _ = self._decode(state, batch.response_ids[:, :-1])
        weights = last_attention.compute_weights(*inputs).mean(1)
        return weights, self._compute_copy_fractions(state, states, batch.response_ids).expand_as(weights)

    def _embed(self, batch: Batch) -> Tensor:
        """Return the sum of word, position and state embeddings (Eq. 4)."""
        position_table = (self.positions[: batch.node_ids.shape[1], None] + self.states.weight).flatten(0, 1)
        position_embeddings = functional.embedding(batch.positions * len(NODE_STATES) + batch.states, position_table)
        word_embeddings = self._apply_dropout(self.embeddings(self.embeddings.apply_word_dropout(batch.node_ids)))
        return word_embeddings + to_autocast_dtype(position_embeddings)

    def _encode(self, nodes: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the [B, N, width] encoded nodes, and the mask of those that this model reads."""
        is_visible = batch.node_mask if self.reads_concepts else batch.node_mask & (batch.states != CONCEPT_STATE)
        mask = to_additive_mask(is_visible[:, None], nodes)
        for layer in self.encoder:
            nodes = layer(nodes, mask)
        return self._apply_final_norm(nodes), mask

    def _build_context(self, nodes: Tensor, mask: Tensor) -> TransformerContext:
        caches = [
            layer.cross_attention.project_keys_and_values(nodes)
            for layer in self.modules()
            if isinstance(layer, DecoderLayer)
        ]
        return TransformerContext(self.start_token.expand(len(nodes), 1, -1), mask, caches)

    def _decode(self, context: TransformerContext, generated_ids: Tensor) -> tuple[Tensor, TransformerContext]:
        """Return the states of the positions that are not yet cached, and the updated context."""
        cached_length = context.self_attention_caches[0].keys.shape[2] if context.self_attention_caches else 0
        inputs = self._apply_dropout(self.embeddings(generated_ids[:, max(cached_length - 2, 0) :]))
        if cached_length < 2:
            inputs = torch.cat([to_autocast_dtype(context.first_input), inputs], 1)
        previous_inputs = inputs[:, :-1] if cached_length else functional.pad(inputs[:, :-1], (0, 0, 1, 0))
        inputs = inputs[:, 1:] if cached_length else inputs
        if self.word_before is not None:
            inputs = inputs + previous_inputs * to_autocast_dtype(self.word_before)
        length = generated_ids.shape[1] + 1
        causal_mask = None
        if length - cached_length > 1:
            indices = torch.arange(length, device=generated_ids.device)
            causal_mask = to_additive_mask((indices <= indices[cached_length:, None])[None], inputs)
        states = inputs + to_autocast_dtype(self.positions[cached_length:length])
        states, caches = self._run_decoder_layers(states, context, (causal_mask, context.mask))
        return self._apply_final_norm(states), context._replace(self_attention_caches=caches)

    def _run_decoder_layers(
        self, states: Tensor, context: TransformerContext, masks: tuple[Tensor | None, Tensor]
    ) -> tuple[Tensor, list[KeyValueCache]]:
        caches = []
        for index, layer in enumerate(self.decoder):
            past = context.self_attention_caches[index] if context.self_attention_caches else None
            emotion_term = None if context.emotion_terms is None else context.emotion_terms[:, index, None]
            states, cache = layer(states, past, context.cross_attention_caches[index], masks, emotion_term)
            caches.append(cache)
        return states, caches

    def _compute_losses(self, context: TransformerContext, states: Tensor, targets: Tensor) -> Tensor:
        return self.softmax.compute_losses(states.flatten(0, 1), targets.flatten()).view_as(targets)

    def _compute_smoothing_terms(
        self, context: TransformerContext, states: Tensor, log_probabilities: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each target's log-probability, and the mean log-probability over the vocabulary."""
        target_terms = log_probabilities.gather(2, targets[..., None])[..., 0]
        return target_terms, log_probabilities.sum(2) / log_probabilities.shape[2]

    def _compute_distribution(self, context: TransformerContext, states: Tensor) -> PartialDistribution:
        """Return the [B, vocabulary] distribution for [B, width] `states`."""
        return self.softmax.compute_partial_distribution(states)

    def _compute_copy_fractions(self, context: TransformerContext, states: Tensor, targets: Tensor) -> Tensor:
        return states.new_zeros(())

    def _apply_dropout(self, values: Tensor) -> Tensor:
        return apply_dropout(values, self.settings.dropout, self.training)

    def _apply_final_norm(self, states: Tensor) -> Tensor:
        return functional.layer_norm(states, states.shape[-1:]) if self.settings.norm_first else states

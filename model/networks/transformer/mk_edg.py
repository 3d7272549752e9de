"""MK-EDG (Li et al.), Eq. 4 to 20, and its two ablations."""

from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from empathflow.data_contracts.codes import CLS_STATE, UNK
from empathflow.data_contracts.settings.training import NetworkSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.networks.layers.attention import disable_autocast
from empathflow.model.networks.layers.blocks import GraphAttention, to_autocast_dtype
from empathflow.model.networks.layers.embeddings import PartialDistribution
from empathflow.model.networks.network import TrainingContext
from empathflow.model.networks.transformer.base import CopyContext, Transformer, TransformerContext

COPY_WIDTH = 32
EPSILON = 1e-30


class MkEdg(Transformer):
    has_classifier: ClassVar[bool] = True
    can_copy: ClassVar[bool] = True
    reads_concepts: ClassVar[bool] = True
    has_ecatm: ClassVar[bool] = True

    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        self.graph_attention = GraphAttention(settings) if self.reads_concepts else None
        self.salience = nn.Linear(settings.width, 1, bias=False) if settings.learnt_pooling else None
        self.classifier = nn.Linear(settings.width, emotion_count)
        self.emotion_input = nn.Linear(emotion_count, settings.width, bias=False)
        self.ecatm = nn.Linear(settings.width, settings.decoder_layers * settings.width) if self.has_ecatm else None
        self.copy_key = nn.Linear(settings.width, COPY_WIDTH, bias=False)
        self.copy_query = nn.Linear(settings.width, COPY_WIDTH)
        self.copy_score = nn.Parameter(torch.randn(COPY_WIDTH)) if settings.additive_copying else None
        self.generation_gate = nn.Linear(settings.width, 1)
        nn.init.constant_(self.generation_gate.bias, 2.5)  # most words are generated, not copied

    def classify(self, batch: Batch) -> Tensor:
        _, _, _, logits = self._encode_graph(batch)
        return logits

    def encode_history(self, batch: Batch, training_context: TrainingContext | None = None) -> TransformerContext:
        nodes, mask, emotion_context, logits = self._encode_graph(batch)
        context = self._build_context(nodes, mask)
        copy_mask = mask[:, 0].float().masked_fill(batch.states[:, None] == CLS_STATE, -torch.inf)
        return context._replace(
            first_input=context.first_input + self.emotion_input(logits)[:, None],
            emotion_logits=logits,
            emotion_terms=self.ecatm(emotion_context).unflatten(1, (len(self.decoder), -1)) if self.ecatm else None,
            copy_context=CopyContext(batch.node_ids, self.copy_key(nodes), copy_mask),
        )

    def _encode_graph(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the nodes, their mask, the emotion context (Eq. 9) and the emotion logits (Eq. 10)."""
        nodes = self._embed(batch)
        if self.graph_attention:
            nodes = self.graph_attention(nodes, batch.adjacency)
        nodes, mask = self._encode(nodes, batch)
        salience = batch.intensities + self.salience(nodes)[..., 0] if self.salience else batch.intensities
        weights = (salience + mask[:, 0, 0]).softmax(1)
        emotion_context = self._apply_dropout((weights.to(nodes.dtype)[..., None] * nodes).sum(1))
        return nodes, mask, emotion_context, self.classifier(emotion_context).float()

    def _compute_losses(self, context: TransformerContext, states: Tensor, targets: Tensor) -> Tensor:
        generated, copied = self._compute_mixture_probabilities(context, states, targets)
        return -(generated + copied.sum(2) + EPSILON).log()

    def _compute_copy_fractions(self, context: TransformerContext, states: Tensor, targets: Tensor) -> Tensor:
        generated, copied = self._compute_mixture_probabilities(context, states, targets)
        return copied / (generated + copied.sum(2) + EPSILON)[..., None]

    def _compute_mixture_probabilities(
        self, context: TransformerContext, states: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return Eq. 19 for the targets: the [B, T] probability of generating each, and [B, T, N] of copying it."""
        copy_context = cast(CopyContext, context.copy_context)
        is_known = targets < self.embeddings.vocabulary_size
        gate, copied = self._compute_copy_probabilities(copy_context, states)
        generated = (-super()._compute_losses(context, states, targets.where(is_known, UNK))).exp() * is_known
        return gate[..., 0] * generated, copied * (copy_context.node_ids[:, None] == targets[..., None])

    def _compute_smoothing_terms(
        self, context: TransformerContext, states: Tensor, log_probabilities: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the mixture's terms. Copying affects only the nodes' words, so only those are recomputed."""
        copy_context = cast(CopyContext, context.copy_context)
        vocabulary_size = log_probabilities.shape[2]
        gate, copied = self._compute_copy_probabilities(copy_context, states)
        ids = torch.cat([targets[..., None], copy_context.node_ids[:, None].expand_as(copied)], 2)  # [B, T, 1 + N]
        log_generated = log_probabilities.gather(2, ids.clamp(max=vocabulary_size - 1)) + (gate + EPSILON).log()
        is_same_word = copy_context.node_ids[:, :, None] == copy_context.node_ids[:, None]
        with disable_autocast(states):
            copied_by_word = copied @ is_same_word.float()
        copied_target = (copied * (ids[..., 1:] == ids[..., :1])).sum(2, keepdim=True)
        generated = log_generated.exp() * (ids < vocabulary_size)
        log_mixture = (generated + torch.cat([copied_target, copied_by_word], 2) + EPSILON).log()
        # Each word counts once, however many nodes it has.
        node_weights = (copy_context.node_ids < vocabulary_size) / is_same_word.sum(2)
        gains = ((log_mixture - log_generated)[..., 1:] * node_weights[:, None]).sum(2)
        target_terms = log_mixture[..., 0]
        return target_terms, (log_probabilities.sum(2) + gains) / vocabulary_size + (gate[..., 0] + EPSILON).log()

    def _compute_distribution(self, context: TransformerContext, states: Tensor) -> PartialDistribution:
        """Return the mixture (Eq. 19). The N columns past the vocabulary are for the graph's OOV words."""
        copy_context = cast(CopyContext, context.copy_context)
        gate, copied = self._compute_copy_probabilities(copy_context, states[:, None])
        generated, rare_words = self.softmax.compute_partial_distribution(states, copied.shape[2])
        return PartialDistribution(
            generated.mul_(gate[:, 0]).scatter_add_(1, copy_context.node_ids, copied[:, 0]),
            None if rare_words is None else rare_words._replace(mass=rare_words.mass * gate[:, 0]),
        )

    def _compute_copy_probabilities(self, copy_context: CopyContext, states: Tensor) -> tuple[Tensor, Tensor]:
        """Return the [B, T, 1] probability of generating (Eq. 18), and the [B, T, N] probabilities of copying."""
        queries = self.copy_query(states)
        if self.copy_score is None:
            with disable_autocast(states):  # as in cross-attention
                scores = queries.float() @ copy_context.keys.float().mT * COPY_WIDTH**-0.5
        else:  # additive attention (See et al.). tanh(x) = 2 sigmoid(2x) - 1: the weights absorb the 2s, softmax the 1
            activations = (queries[:, :, None] + copy_context.keys[:, None]).sigmoid_()
            scores = (activations * to_autocast_dtype(self.copy_score)).sum(3)
        gate = self.generation_gate(states).float().sigmoid()
        return gate, (1 - gate) * (scores + copy_context.mask).softmax(2)


class MkEdgWithoutMkce(MkEdg):
    """The ablation without concepts and graph attention."""

    reads_concepts: ClassVar[bool] = False


class MkEdgWithoutEcatm(MkEdg):
    """The ablation with plain cross-attention instead of E-CatM."""

    has_ecatm: ClassVar[bool] = False

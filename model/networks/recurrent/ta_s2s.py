"""Topic-aware seq2seq (Xing et al. 2017): the top words of the question's LDA topic are attended to and favoured."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import PAD, TOPIC_COUNT
from empathflow.data_contracts.settings.training import DecodingSettings, NetworkSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.networks.network import InitialDecodingState, InitializationData, Prediction, TrainingContext
from empathflow.model.networks.recurrent.base import RecurrentContext, S2sa

TOPIC_WORD_COUNT = 20


class TaS2s(S2sa):
    topic_shares: Tensor  # [vocabulary, topics]: each word's distribution over the topics, or 0 if it is in none
    topic_words: Tensor  # [topics, K]

    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        self.register_buffer("topic_shares", torch.rand(vocabulary_size, TOPIC_COUNT))
        self.register_buffer(
            "topic_words", torch.rand(TOPIC_COUNT, vocabulary_size).topk(min(TOPIC_WORD_COUNT, vocabulary_size)).indices
        )
        self.topic_memory = nn.Linear(settings.width, 4 * settings.hidden)

    def initialize_weights(self, initialization_data: InitializationData) -> None:
        super().initialize_weights(initialization_data)
        ids, topics, values = (
            torch.tensor(column.to_numpy())
            for column in initialization_data.tables["topics"].select(["id", "topic", "probability"])
        )
        probabilities = torch.zeros_like(self.topic_shares).index_put_((ids, topics), values.float())
        self.topic_shares = functional.normalize(probabilities, p=1, dim=1)
        self.topic_words = probabilities.T.topk(self.topic_words.shape[1]).indices.contiguous()

    def forward(self, batch: Batch, training_context: TrainingContext | None = None) -> Prediction:
        context = self._build_topic_context(batch)
        targets = self.output.replace_oov_ids(batch.response_ids)
        states, topic_scores = self._compute_topic_readout(
            context, self._decode(context, self._build_decoder_inputs(batch))
        )
        target_logits, log_normalizers = self.output.compute_softmax_terms(
            states, targets, is_sampled=training_context is not None
        )
        assert context.topic_words is not None
        is_other_word = targets[..., None] != context.topic_words[:, None]
        target_topic_scores = topic_scores.masked_fill(is_other_word, -1e4).logsumexp(2)
        losses = log_normalizers.logaddexp(topic_scores.logsumexp(2)) - target_logits.logaddexp(target_topic_scores)
        return Prediction(None, losses * (targets != PAD))

    def start_decoding(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int]
    ) -> InitialDecodingState[RecurrentContext]:
        return InitialDecodingState(self._build_topic_context(batch))

    def _build_topic_context(self, batch: Batch) -> RecurrentContext:
        """Return the context with the question's topic: the one with the highest total probability over its words."""
        topic_probabilities = self.topic_shares[self.output.replace_oov_ids(batch.node_ids)]
        topics = topic_probabilities.mul(batch.node_mask[..., None]).sum(1).argmax(1)
        words = self.topic_words[topics]
        topic_memory = self.topic_memory(self._apply_dropout(self.embeddings(words)))
        return self._build_context(self._encode(batch.node_ids))._replace(topic_words=words, topic_memory=topic_memory)

    def _compute_topic_readout(self, context: RecurrentContext, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output layer's input, and the [B, T, K] additional scores of the topic's words."""
        assert context.topic_memory is not None
        size = hidden.shape[2]
        keys, output_weights, values = context.topic_memory.split([size, size, 2 * size], 2)
        states = self._compute_readout(context, hidden, (hidden @ keys.mT * size**-0.5).softmax(2) @ values)
        return states, (states @ output_weights.mT * size**-0.5).float()

    def _compute_logits(self, context: RecurrentContext, hidden: Tensor) -> Tensor:
        assert context.topic_words is not None
        states, topic_scores = self._compute_topic_readout(context, hidden)
        logits = context.output_projection.compute_logits(states[:, 0])
        words = context.topic_words
        return logits.scatter_(1, words, logits.gather(1, words).logaddexp(topic_scores[:, 0]))

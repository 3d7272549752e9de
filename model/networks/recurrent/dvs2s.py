"""Dynamic vocabulary seq2seq (Wu et al. 2018): a reply is decoded over the function words and a few content words."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from empathflow.data_contracts.codes import EOS, PAD
from empathflow.data_contracts.settings.training import DecodingSettings, NetworkSettings, TrainSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.networks.layers.sampled_softmax import compute_logsumexp
from empathflow.model.networks.network import (
    InitialDecodingState,
    InitializationData,
    Prediction,
    TrainingContext,
    TrainingStage,
    VocabularyCoverage,
)
from empathflow.model.networks.recurrent.base import EncoderOutput, RecurrentContext, S2sa
from empathflow.model.networks.recurrent.vocabulary_predictor import VocabularyPredictor

GENERATOR_STAGE = "generator"
PREDICTOR_STAGE = "predictor"
FINE_TUNING_STAGE = "fine-tuning"


def is_predictor_parameter(name: str) -> bool:
    return name.startswith("predictor.")


def is_generator_parameter(name: str) -> bool:
    return not name.startswith(("predictor.", "classifier."))


class Dvs2s(S2sa):
    """S2sa with a vocabulary predictor.

    `emotion_weights` is [B, emotions]: the weight of each emotion in a reply. It is None except in `DvErg`.
    """

    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        input_size = 2 * settings.hidden + (emotion_count if self.takes_emotion else 0)
        self.predictor = VocabularyPredictor(input_size, settings.hidden, vocabulary_size, settings.dropout)

    @classmethod
    def get_stages(cls, settings: TrainSettings) -> list[TrainingStage]:
        def is_fine_tuned(name: str) -> bool:
            return is_predictor_parameter(name) or (settings.fine_tuning == "both" and is_generator_parameter(name))

        stages = [
            TrainingStage(GENERATOR_STAGE, is_trainable=is_generator_parameter, uses_situations=False),
            TrainingStage(
                PREDICTOR_STAGE,
                epoch_fraction=0.5,
                time_weight=0.3,
                is_trainable=is_predictor_parameter,
                uses_situations=False,
            ),
            TrainingStage(
                FINE_TUNING_STAGE,
                epoch_fraction=0.03,
                time_weight=0.2,
                learning_rate_scale=0.1,
                is_trainable=is_fine_tuned,
                uses_situations=False,
            ),
        ]
        return stages[:2] if settings.fine_tuning == "none" else stages

    def initialize_weights(self, initialization_data: InitializationData) -> None:
        super().initialize_weights(initialization_data)
        response_count = float(initialization_data.response_counts[EOS])
        self.predictor.initialize_weights(
            self.embeddings.vectors, initialization_data.tables["word_classes"], response_count
        )

    def forward(self, batch: Batch, training_context: TrainingContext | None = None) -> Prediction:
        return self._compute_prediction(batch, training_context, None)

    def start_decoding(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int]
    ) -> InitialDecodingState[RecurrentContext]:
        return self._create_initial_state(batch, settings, None)

    def compute_coverage(self, batch: Batch, settings: DecodingSettings) -> VocabularyCoverage:
        initial_state = self.start_decoding(batch, settings, [settings.seed] * len(batch.rows))
        ids = initial_state.vocabulary_ids
        mask = initial_state.vocabulary_mask
        assert ids is not None
        assert mask is not None
        columns = torch.searchsorted(ids, batch.response_ids).clamp(max=len(ids) - 1)
        is_selected = (ids[columns] == batch.response_ids) & mask.gather(1, columns)
        is_frequent = self.predictor.select_top_words(self.predictor.counts[None], settings.content_words)[0]
        is_known = super().compute_coverage(batch, settings).is_covered
        return VocabularyCoverage(
            mask.sum(1), is_known & is_selected, is_known & is_frequent[self.output.replace_oov_ids(batch.response_ids)]
        )

    def _compute_prediction(
        self, batch: Batch, training_context: TrainingContext | None, emotion_weights: Tensor | None
    ) -> Prediction:
        stage = training_context.stage if training_context else self.validation_stage
        question = self._encode(batch.node_ids)
        targets = self.output.replace_oov_ids(batch.response_ids)
        if stage == GENERATOR_STAGE:
            context = self._build_conditioned_context(question, emotion_weights)
            return Prediction(None, self._compute_word_losses(context, batch, training_context))
        logits = self.predictor(self._build_predictor_features(question, emotion_weights))
        predictor_losses = self.predictor.compute_losses(logits, targets)
        if stage == PREDICTOR_STAGE:
            return Prediction(None, None, predictor_losses)
        context = self._build_conditioned_context(question, emotion_weights)
        if stage != FINE_TUNING_STAGE:
            return Prediction(None, self._compute_word_losses(context, batch, training_context), predictor_losses)
        word_losses, policy_losses = self._compute_fine_tuning_losses(context, batch, logits)
        return Prediction(None, word_losses, predictor_losses + policy_losses)

    def _create_initial_state(
        self, batch: Batch, settings: DecodingSettings, emotion_weights: Tensor | None
    ) -> InitialDecodingState[RecurrentContext]:
        """Return the state for the union of the rows' vocabularies. Each row masks the words that it did not select."""
        question = self._encode(batch.node_ids)
        vocabulary_mask = self.predictor.select_top_words(
            self.predictor(self._build_predictor_features(question, emotion_weights)), settings.content_words
        )
        vocabulary_ids = vocabulary_mask.any(0).nonzero()[:, 0]
        vocabulary_mask = vocabulary_mask[:, vocabulary_ids]
        context = self._build_conditioned_context(question, emotion_weights)._replace(
            output_projection=self.output.get_projection(vocabulary_ids),
            excluded_mask=~vocabulary_mask if len(vocabulary_mask) > 1 else None,
        )
        return InitialDecodingState(context, vocabulary_ids=vocabulary_ids, vocabulary_mask=vocabulary_mask)

    def _build_conditioned_context(self, question: EncoderOutput, emotion_weights: Tensor | None) -> RecurrentContext:
        return self._build_context(question)

    def _build_predictor_features(self, question: EncoderOutput, emotion_weights: Tensor | None) -> Tensor:
        """Return detached features, since the predictor's much larger losses would dominate the encoder's gradient."""
        summary = question.summary.detach()
        return summary if emotion_weights is None else torch.cat([summary, emotion_weights], 1)

    def _compute_fine_tuning_losses(
        self, context: RecurrentContext, batch: Batch, predictor_logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the word losses, and a term whose gradient is the predictor's Monte Carlo policy gradient.

        The reward is the response's gain in log-likelihood per token over the full vocabulary's. A response word
        that was not sampled is given a thousandth of the uniform probability.
        """
        targets = self.output.replace_oov_ids(batch.response_ids)
        is_token = batch.response_ids != PAD
        sampled_mask, log_probability = self.predictor.sample_vocabulary(
            predictor_logits, DecodingSettings.content_words
        )
        hidden = self._decode(context, self._build_decoder_inputs(batch))
        logits = context.output_projection.compute_logits(self._compute_readout(context, hidden))
        target_logits = logits.gather(2, targets[..., None])[..., 0]
        is_sampled = sampled_mask.gather(1, targets)
        log_normalizers = compute_logsumexp(logits.masked_fill(~sampled_mask[:, None], -torch.inf))
        losses = log_normalizers.where(is_sampled, log_normalizers.logaddexp(target_logits)) - target_logits
        with torch.no_grad():
            gains = (
                compute_logsumexp(logits) - target_logits - losses.where(is_sampled, math.log(1000 * logits.shape[2]))
            )
            advantages = self.predictor.compute_advantages((gains * is_token).sum(1) / is_token.sum(1))
        return losses * is_token, advantages * (log_probability.detach() - log_probability)

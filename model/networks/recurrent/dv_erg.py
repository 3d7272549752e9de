"""DV-ERG (Song et al.): DVS2S, with the emotion to express given to the decoder and the predictor."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from empathflow.data_contracts.settings.training import DecodingSettings, NetworkSettings, TrainSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.data.row_generators import create_row_generators
from empathflow.model.networks.classifiers.leam import Leam
from empathflow.model.networks.network import (
    InitialDecodingState,
    InitializationData,
    Prediction,
    TrainingContext,
    TrainingStage,
)
from empathflow.model.networks.recurrent.base import EncoderOutput, RecurrentContext
from empathflow.model.networks.recurrent.dvs2s import Dvs2s
from empathflow.pipeline.graphs.padding import UNSEEN_EMOTION_ID

CLASSIFIER_STAGE = "classifier"
EMOTION_GAIN = 4
"""Scales the one-hot emotion input: Adam updates all weights at one rate, and this input has one weight per unit."""


class DvErg(Dvs2s):
    has_classifier: ClassVar[bool] = True
    takes_emotion: ClassVar[bool] = True
    candidates: Tensor  # [question, response]: each emotion's sampling weight, or 0 if the mapping excludes it

    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        self.classifier = Leam(replace(settings, ngrams=0), vocabulary_size, emotion_count)
        self.condition = nn.Parameter(0.05 * torch.randn(emotion_count, sum(self.term_sizes)))
        self.register_buffer("candidates", torch.ones(emotion_count, emotion_count))

    @classmethod
    def get_stages(cls, settings: TrainSettings) -> list[TrainingStage]:
        classifier_stage = TrainingStage(
            CLASSIFIER_STAGE,
            epoch_fraction=0.4,
            time_weight=0.15,
            is_trainable=lambda name: name.startswith("classifier."),
        )
        return [classifier_stage, *super().get_stages(settings)]

    def initialize_weights(self, initialization_data: InitializationData) -> None:
        super().initialize_weights(initialization_data)
        self.classifier.initialize_weights(initialization_data)
        self.candidates.copy_(initialization_data.candidate_weights)

    def classify(self, batch: Batch) -> Tensor:
        return self.classifier.classify_words(self.embeddings.apply_word_dropout(batch.node_ids) * batch.node_mask)

    def forward(self, batch: Batch, training_context: TrainingContext | None = None) -> Prediction:
        """Return the training objective, which is conditioned on each true response emotion.

        Metrics use `predict_for_evaluation` instead.
        """
        stage = training_context.stage if training_context else self.validation_stage
        if stage == CLASSIFIER_STAGE:
            return Prediction(self.classify(batch), None, self.classifier.compute_label_loss().expand(len(batch.rows)))
        if stage or training_context:
            return self._compute_prediction(
                batch, training_context, EMOTION_GAIN * self._encode_one_hot(batch.response_emotions)
            )
        return self._predict_responses(batch, DecodingSettings())

    def predict_for_evaluation(self, batch: Batch, settings: DecodingSettings) -> Prediction:
        """Return the prediction with sampled response emotions, as in decoding, even if `batch` has the true ones."""
        unknown_emotions = torch.full_like(batch.response_emotions, UNSEEN_EMOTION_ID)
        # The node IDs seed the sampling, and in decoding they include no out-of-vocabulary IDs.
        node_ids = self.output.replace_oov_ids(batch.node_ids)
        return self._predict_responses(batch._replace(node_ids=node_ids, response_emotions=unknown_emotions), settings)

    def _predict_responses(self, batch: Batch, settings: DecodingSettings) -> Prediction:
        logits, _, emotion_weights = self._select_response_emotions(batch, settings, [settings.seed] * len(batch.rows))
        return self._compute_prediction(batch, None, emotion_weights)._replace(emotion_logits=logits)

    def start_decoding(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int]
    ) -> InitialDecodingState[RecurrentContext]:
        logits, expressed_ids, emotion_weights = self._select_response_emotions(batch, settings, seeds)
        return self._create_initial_state(batch, settings, emotion_weights)._replace(
            emotion_logits=logits, expressed_emotions=expressed_ids
        )

    def _select_response_emotions(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int]
    ) -> tuple[Tensor, ...]:
        """Return the questions' logits, the emotions to express, and the emotion weights that condition the decoder.

        A row with no requested emotion samples a candidate, which shares its weight with the other candidates.
        """
        logits = self.classify(batch)
        requested_ids = batch.response_emotions
        weights = self.candidates[self.add_ngram_logits(logits, batch.node_ids, batch.states).argmax(1)]
        cumulative_weights = weights.cumsum(1)
        uniform_samples = torch.tensor(
            [generator.random() for generator in create_row_generators(batch, seeds, "emotion")], dtype=torch.float64
        )
        thresholds = uniform_samples.to(cumulative_weights.device)[:, None] * cumulative_weights[:, -1:]
        sampled_ids = (cumulative_weights <= thresholds).sum(1)
        expressed_ids = requested_ids.where(requested_ids >= 0, sampled_ids)
        expressed_weight = torch.where(requested_ids >= 0, 1.0, settings.drawn_emotion_share)[:, None]
        candidate_probabilities = weights / cumulative_weights[:, -1:]
        emotion_weights = candidate_probabilities.lerp(self._encode_one_hot(expressed_ids), expressed_weight)
        return logits, expressed_ids, EMOTION_GAIN * emotion_weights

    def _encode_one_hot(self, emotions: Tensor) -> Tensor:
        return (emotions[:, None] == torch.arange(len(self.condition), device=emotions.device)).float()

    def _build_conditioned_context(self, question: EncoderOutput, emotion_weights: Tensor | None) -> RecurrentContext:
        assert emotion_weights is not None
        return self._build_context(question, emotion_weights @ self.condition)

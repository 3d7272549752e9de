"""A conditional variational autoencoder (Zhao et al. 2017): each reply is decoded from a sampled latent."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import PAD
from empathflow.data_contracts.settings.training import DecodingSettings, NetworkSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.data.row_generators import create_row_generators
from empathflow.model.networks.network import InitialDecodingState, Prediction, TrainingContext
from empathflow.model.networks.recurrent.base import RecurrentContext, S2sa

LATENT_SIZE = 200
KL_ANNEALING_STEPS = 2000


class Cvae(S2sa):
    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        size = 2 * settings.hidden
        self.prior = nn.Sequential(nn.Linear(size, size), nn.Tanh(), nn.Linear(size, 2 * LATENT_SIZE))
        self.recognition = nn.Linear(2 * size, 2 * LATENT_SIZE)
        self.condition = nn.Linear(LATENT_SIZE, sum(self.term_sizes), bias=False)
        nn.init.normal_(self.condition.weight, std=0.01)  # small, or the latent's noise would dominate at first
        self.bag = nn.Sequential(nn.Linear(LATENT_SIZE + size, size), nn.Tanh(), nn.Linear(size, settings.hidden))

    def forward(self, batch: Batch, training_context: TrainingContext | None = None) -> Prediction:
        """Return the word losses with the KL divergence added, so perplexity is that of the evidence lower bound."""
        question = self._encode(batch.node_ids)
        response = self._encode(batch.response_ids)
        prior_mean, prior_log_std = self.prior(question.summary).float().chunk(2, 1)
        mean, log_std = self.recognition(torch.cat([question.summary, response.summary], 1)).float().chunk(2, 1)
        noise = torch.randn_like(mean) if training_context else _sample_latent_noise(batch, [0] * len(mean))
        latent = mean + log_std.exp() * noise
        variance_ratio = ((2 * log_std).exp() + (mean - prior_mean).square()) / (2 * prior_log_std).exp()
        divergence = (prior_log_std - log_std + (variance_ratio - 1) / 2).sum(1, keepdim=True)

        losses = self._compute_word_losses(
            self._build_context(question, self.condition(latent)), batch, training_context
        )
        if training_context:
            divergence = divergence * (training_context.step / KL_ANNEALING_STEPS).clamp(max=1)
            bag_states = self.bag(torch.cat([latent, question.summary], 1))[:, None]
            targets = self.output.replace_oov_ids(batch.response_ids)
            target_logits, log_normalizers = self.output.compute_softmax_terms(bag_states, targets, is_sampled=True)
            losses = losses + (log_normalizers - target_logits) * (targets != PAD)
        return Prediction(None, losses + functional.pad(divergence, (0, losses.shape[1] - 1)))

    def start_decoding(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int]
    ) -> InitialDecodingState[RecurrentContext]:
        question = self._encode(batch.node_ids)
        mean, log_std = self.prior(question.summary).chunk(2, 1)
        latent = mean + log_std.exp() * _sample_latent_noise(batch, seeds)
        return InitialDecodingState(self._build_context(question, self.condition(latent)))


def _sample_latent_noise(batch: Batch, seeds: Sequence[int]) -> Tensor:
    noise = [
        generator.standard_normal(LATENT_SIZE, np.float32)
        for generator in create_row_generators(batch, seeds, "latent")
    ]
    return torch.from_numpy(np.stack(noise)).to(batch.node_ids.device)

"""The vocabulary predictor (Wu et al. 2018): an independent probability that a response uses each content word."""

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import CONTENT_WORD_CLASS, FUNCTION_WORD_CLASS, SPECIAL_TOKENS
from empathflow.model.networks.layers.blocks import apply_dropout
from empathflow.model.networks.layers.embeddings import project_vectors
from empathflow.model.networks.layers.sampled_softmax import OutputProjection

HIDDEN_SIZE = 512
BASELINE_DECAY = 0.9


class VocabularyPredictor(nn.Module):
    """Uses the pretrained vectors as output weights, so that a rare word is predicted together with similar words."""

    vectors: Tensor
    is_function: Tensor  # true for function words and special tokens
    is_content: Tensor
    counts: Tensor  # in the training responses
    baseline: Tensor  # the moving mean of the reward

    def __init__(self, input_size: int, width: int, vocabulary_size: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.hidden = nn.Linear(input_size, HIDDEN_SIZE)
        self.narrowing = nn.Linear(HIDDEN_SIZE, width)
        self.bias = nn.Parameter(torch.zeros(vocabulary_size))
        self.register_buffer("vectors", functional.normalize(torch.randn(vocabulary_size, width), dim=1))
        self.register_buffer("is_function", torch.arange(vocabulary_size) < len(SPECIAL_TOKENS))
        self.register_buffer("is_content", ~self.is_function)
        self.register_buffer("counts", torch.zeros(vocabulary_size))
        self.register_buffer("baseline", torch.zeros(()))

    @torch.no_grad()
    def initialize_weights(self, vectors: Tensor, classes: pa.Table, response_count: float) -> None:
        """Initialize the word classes and vectors, and set the biases to predict each word's frequency."""

        def get_class_ids(word_class: str) -> Tensor:
            return torch.tensor(classes["id"].filter(pc.equal(classes["word_class"], word_class)).to_numpy())

        self.is_function[get_class_ids(FUNCTION_WORD_CLASS)] = True
        self.is_content.zero_()[get_class_ids(CONTENT_WORD_CLASS)] = True
        self.counts[torch.tensor(classes["id"].to_numpy())] = torch.tensor(classes["count"].to_numpy()).float()
        self.vectors.copy_(project_vectors(vectors, self.vectors.shape[1]))
        self.bias.copy_(((self.counts + 0.3) / response_count).logit(eps=1e-9).clamp(max=0))

    def forward(self, features: Tensor) -> Tensor:
        """Return [B, vocabulary] logits, which are meaningful only for content words."""
        hidden = apply_dropout(self.hidden(features).relu(), self.dropout, self.training)
        return OutputProjection(self.vectors, self.bias).compute_logits(self.narrowing(hidden))

    def compute_losses(self, logits: Tensor, responses: Tensor) -> Tensor:
        """Return the [B] negative log-likelihoods of each response's set of content words."""
        is_used = torch.zeros_like(logits).scatter_(1, responses, 1.0)
        return functional.binary_cross_entropy_with_logits(logits, is_used, reduction="none") @ self.is_content.float()

    def select_top_words(self, logits: Tensor, size: int) -> Tensor:
        """Return a [B, vocabulary] mask of the function words and each row's `size` most probable content words."""
        content_logits = logits.masked_fill(~self.is_content, -torch.inf)
        top_ids = content_logits.topk(min(size, logits.shape[1]), sorted=False).indices
        is_top_word = torch.zeros_like(logits, dtype=torch.bool).scatter_(1, top_ids, self.is_content[top_ids])
        return is_top_word | self.is_function

    def sample_vocabulary(self, logits: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Return a sampled vocabulary mask for each row, and its log-probability.

        A response has few content words, so the logits are shifted until the word ranked `size` has probability 0.5.
        """
        top_k = logits.detach().masked_fill(~self.is_content, -30.0).topk(min(size, logits.shape[1]), sorted=False)
        logits = logits - top_k.values.amin(1, keepdim=True)
        sampled_mask = (torch.rand_like(logits) < logits.sigmoid()) & self.is_content
        negative_log_probabilities = functional.binary_cross_entropy_with_logits(
            logits, sampled_mask.float(), reduction="none"
        )
        return sampled_mask | self.is_function, -negative_log_probabilities @ self.is_content.float()

    def compute_advantages(self, rewards: Tensor) -> Tensor:
        advantages = rewards - self.baseline
        self.baseline.lerp_(rewards.mean(), 1 - BASELINE_DECAY)
        return advantages

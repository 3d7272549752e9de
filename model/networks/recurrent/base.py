"""A Bi-GRU encoder and an attentive GRU decoder, on which DV-ERG and its other baselines are built."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.codes import CLS, PAD
from empathflow.data_contracts.settings.training import DecodingSettings, NetworkSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.networks.layers.blocks import apply_dropout
from empathflow.model.networks.layers.embeddings import PartialDistribution
from empathflow.model.networks.layers.sampled_softmax import OutputLayer, OutputProjection
from empathflow.model.networks.network import (
    GeneratorNetwork,
    InitialDecodingState,
    InitializationData,
    Prediction,
    TrainingContext,
)


class EncoderOutput(NamedTuple):
    token_states: Tensor  # [B, N, 2 hidden]
    summary: Tensor  # [B, 2 hidden]: the mean of `token_states`
    mask: Tensor  # [B, N]


class RecurrentContext(NamedTuple):
    """An encoded question, and the decoder's state."""

    output_projection: OutputProjection  # of the output layer; the same for the whole batch
    keys: Tensor  # [B, N, hidden]
    values: Tensor  # [B, N, 2 hidden]
    mask: Tensor  # [B, 1, N], added to the scores
    hidden: Tensor  # [B, hidden]
    input_term: Tensor  # [B, 1, width]
    readout_term: Tensor  # [B, 1, 2 hidden]
    excluded_mask: Tensor | None = None  # [B, rows], true on words outside the reply's vocabulary
    topic_words: Tensor | None = None  # [B, K]
    topic_memory: Tensor | None = None  # [B, K, 4 hidden]

    def select(self, rows: Tensor) -> "RecurrentContext":
        fields: list[Any] = [None if tensor is None else tensor[rows] for tensor in self[1:]]
        return RecurrentContext(self.output_projection, *fields)


class S2sa(GeneratorNetwork[RecurrentContext]):
    has_classifier: ClassVar[bool] = False

    def __init__(self, settings: NetworkSettings, vocabulary_size: int, emotion_count: int) -> None:
        super().__init__(settings, vocabulary_size, emotion_count)
        self.dropout = settings.dropout
        width = settings.width
        hidden = settings.hidden
        self.term_sizes = [hidden, width, 2 * hidden]
        """The sizes of the conditioning terms: the decoder's initial state, its input term and its readout term."""
        self.forwards, self.backwards, self.decoder = (nn.GRU(width, hidden, batch_first=True) for _ in range(3))
        self.bridge = nn.Linear(2 * hidden, sum(self.term_sizes))
        self.memory = nn.Linear(2 * hidden, 3 * hidden, bias=False)
        self.readout = nn.Linear(hidden, 2 * hidden)
        self.narrowing = nn.Linear(2 * hidden, hidden)
        self.norm = nn.LayerNorm(hidden)
        self.output = OutputLayer(hidden, vocabulary_size)

    def initialize_weights(self, initialization_data: InitializationData) -> None:
        self.output.initialize_weights(self.embeddings.vectors, initialization_data.response_counts.log())

    def forward(self, batch: Batch, training_context: TrainingContext | None = None) -> Prediction:
        context = self._build_context(self._encode(batch.node_ids))
        return Prediction(None, self._compute_word_losses(context, batch, training_context))

    def start_decoding(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int]
    ) -> InitialDecodingState[RecurrentContext]:
        return InitialDecodingState(self._build_context(self._encode(batch.node_ids)))

    def predict_next_token(
        self, state: RecurrentContext, generated_ids: Tensor
    ) -> tuple[PartialDistribution, RecurrentContext]:
        last_ids = (
            generated_ids[:, -1:] if generated_ids.shape[1] else generated_ids.new_full((len(generated_ids), 1), CLS)
        )
        hidden = self._decode(state, last_ids)
        return PartialDistribution(self._compute_logits(state, hidden).softmax(1)), state._replace(hidden=hidden[:, 0])

    def compute_attention(self, batch: Batch, state: RecurrentContext) -> tuple[Tensor, Tensor]:
        weights = self._compute_attention_weights(state, self._decode(state, self._build_decoder_inputs(batch)))
        weights = functional.pad(weights, (1, 0))  # for CLS, which a question's batch leaves out
        return weights, torch.zeros_like(weights)

    def _encode(self, ids: Tensor) -> EncoderOutput:
        """Return the Bi-GRU's states. Rows are reversed by indexing, since packing them would synchronize a GPU."""
        mask = ids != PAD
        words = self._apply_dropout(self.embeddings(self.embeddings.apply_word_dropout(ids)))
        lengths = mask.sum(1, keepdim=True)
        indices = torch.arange(ids.numel(), device=ids.device).view_as(ids)
        reversed_indices = (2 * indices[:, :1] + lengths - 1 - indices).where(mask, indices).flatten()

        def reverse_rows(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, reversed_indices).view(*ids.shape, -1)

        token_states = torch.cat([self.forwards(words)[0], reverse_rows(self.backwards(reverse_rows(words))[0])], 2)
        return EncoderOutput(token_states, (token_states * mask[..., None]).sum(1) / lengths, mask)

    def _build_context(self, question: EncoderOutput, condition: Tensor | float = 0.0) -> RecurrentContext:
        hidden, input_term, readout_term = (self.bridge(question.summary) + condition).split(self.term_sizes, 1)
        keys, values = self.memory(question.token_states).tensor_split([hidden.shape[1]], 2)
        mask = torch.where(question.mask, 0.0, -torch.inf).to(keys.dtype)[:, None]
        return RecurrentContext(
            self.output.get_projection(), keys, values, mask, hidden.tanh(), input_term[:, None], readout_term[:, None]
        )

    def _build_decoder_inputs(self, batch: Batch) -> Tensor:
        return functional.pad(batch.response_ids[:, :-1], (1, 0), value=CLS)

    def _decode(self, context: RecurrentContext, inputs: Tensor) -> Tensor:
        """Return the [B, T, hidden] decoder states for the [B, T] `inputs`."""
        words = self._apply_dropout(self.embeddings(inputs)) + context.input_term
        if inputs.shape[1] == 1 and not words.is_cuda:  # half the cost of the module, for one step
            return torch.gru_cell(words[:, 0], context.hidden, *self.decoder.all_weights[0])[:, None]
        states: Tensor = self.decoder(words.float(), context.hidden[None].float().contiguous())[0]
        return states

    def _compute_attention_weights(self, context: RecurrentContext, hidden: Tensor) -> Tensor:
        return torch.baddbmm(context.mask, hidden, context.keys.mT, alpha=hidden.shape[2] ** -0.25).softmax(2)

    def _compute_readout(self, context: RecurrentContext, hidden: Tensor, extra_term: Tensor | None = None) -> Tensor:
        """Return the output layer's input: the decoder's state combined with its attention context."""
        readout = torch.baddbmm(
            self.readout(hidden) + context.readout_term,
            self._compute_attention_weights(context, hidden),
            context.values,
        )
        readout = readout if extra_term is None else readout + extra_term
        states: Tensor = self.norm(hidden + self.narrowing(self._apply_dropout(readout.relu())))
        return states

    def _compute_logits(self, context: RecurrentContext, hidden: Tensor) -> Tensor:
        """Return [B, vocabulary] logits for the [B, 1, hidden] state."""
        logits = context.output_projection.compute_logits(self._compute_readout(context, hidden)[:, 0])
        return logits if context.excluded_mask is None else logits.masked_fill_(context.excluded_mask, -torch.inf)

    def _compute_word_losses(
        self, context: RecurrentContext, batch: Batch, training_context: TrainingContext | None
    ) -> Tensor:
        states = self._compute_readout(context, self._decode(context, self._build_decoder_inputs(batch)))
        target_logits, log_normalizers = self.output.compute_softmax_terms(
            states, self.output.replace_oov_ids(batch.response_ids), is_sampled=training_context is not None
        )
        return (log_normalizers - target_logits) * (batch.response_ids != PAD)

    def _apply_dropout(self, values: Tensor) -> Tensor:
        return apply_dropout(values, self.dropout, self.training)

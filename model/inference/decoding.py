"""Batched, cached decoding for every network. A finished reply is removed from the batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from empathflow.data_contracts.codes import CLS, EOS, PAD, UNK
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.inference.search import FREQUENT_WORD_COUNT, SEARCH_STRATEGIES, GreedySearch
from empathflow.model.networks.layers.embeddings import RareWords
from empathflow.model.networks.network import GeneratorNetwork, InitialDecodingState

SUPPRESSED_TOKEN_IDS = (PAD, UNK, CLS)
EOS_PROBABILITY_THRESHOLD = 0.9
"""The end-token probability at which a reply may end before `min_tokens`, since further tokens would be noise."""
BANNED_PROBABILITY = -1.0
"""Negative, so that a banned word ranks below a word of probability 0."""


class DecodingResult(NamedTuple):
    token_ids: list[list[int]]  # without the end token
    initial_state: InitialDecodingState[Any]  # its `emotion_logits` include the n-gram classifier's scores


@torch.inference_mode()
def decode_batch(
    network: GeneratorNetwork[Any],
    batch: Batch,
    settings: DecodingSettings,
    blocked_ids: Tensor,
    seeds: Sequence[int] = (),
) -> DecodingResult:
    """Return a reply for each row. `blocked_ids` is [B, K], padded with 0. `seeds` has one seed per row, or none."""
    seeds = seeds or [settings.seed] * len(blocked_ids)
    initial_state = network.start_decoding(batch, settings, seeds)
    search = SEARCH_STRATEGIES[settings.strategy](batch, settings, seeds, initial_state.vocabulary_ids)
    state = initial_state.state
    generated_ids = batch.node_ids[:, :0]
    columns = _map_ids_to_columns(initial_state.vocabulary_ids, network.embeddings.vocabulary_size)
    blocked_ids = torch.cat([blocked_ids, blocked_ids.new_tensor(SUPPRESSED_TOKEN_IDS).expand(len(blocked_ids), -1)], 1)
    min_length = 1 if settings.strategy == "greedy" else settings.min_tokens  # greedy search matches the papers
    for length in range(settings.max_tokens):
        (probabilities, rare_words), state = network.predict_next_token(state, generated_ids)
        banned_ids = torch.cat([blocked_ids, find_repeated_token_ids(generated_ids, settings.no_repeat_ngram)], 1)
        banned_ids = banned_ids if columns is None else columns[banned_ids]
        probabilities.scatter_(1, banned_ids, BANNED_PROBABILITY)
        if length < min_length:
            eos_probabilities = probabilities[:, EOS]
            is_eos_banned = (eos_probabilities < EOS_PROBABILITY_THRESHOLD) | (length == 0)
            eos_probabilities.masked_fill_(is_eos_banned, BANNED_PROBABILITY)
        if rare_words is not None:
            _add_rare_words(probabilities, rare_words, banned_ids, search)
        rows, generated_ids = search.advance(probabilities, generated_ids, is_last=length + 1 == settings.max_tokens)
        if not len(generated_ids):
            break
        if rows is not None:
            state = state.select(rows)
            blocked_ids = blocked_ids[rows]
    if (logits := initial_state.emotion_logits) is not None:
        initial_state = initial_state._replace(
            emotion_logits=network.add_ngram_logits(logits, batch.node_ids, batch.states)
        )
    return DecodingResult(search.reply_ids, initial_state)


def _add_rare_words(probabilities: Tensor, rare_words: RareWords, banned_ids: Tensor, search: GreedySearch) -> None:
    """Add the rare words' probabilities, in place, to the rows of `probabilities` in which `search` needs them."""
    rows = search.find_rows_needing_rare_words(probabilities, rare_words).nonzero()[:, 0]
    if len(rows):
        rare_words.add_to(probabilities, rows)
        probabilities.scatter_(1, banned_ids, BANNED_PROBABILITY)


def _map_ids_to_columns(vocabulary_ids: Tensor | None, vocabulary_size: int) -> Tensor | None:
    """Return each ID's index in `vocabulary_ids`, or `PAD` if absent. Special tokens come first and keep their IDs."""
    if vocabulary_ids is None:
        return None
    columns = torch.arange(len(vocabulary_ids), device=vocabulary_ids.device)
    return vocabulary_ids.new_full([vocabulary_size], PAD).scatter_(0, vocabulary_ids, columns)


def find_repeated_token_ids(generated_ids: Tensor, ngram_size: int) -> Tensor:
    """Return the IDs that would repeat an n-gram of `ngram_size` tokens or an infrequent word, padded with 0."""
    token_ids = generated_ids.cpu().numpy()
    length = generated_ids.shape[1]
    is_banned = (token_ids >= FREQUENT_WORD_COUNT) & bool(ngram_size)
    if 0 < ngram_size <= length:
        completes_ngram = np.ones((len(token_ids), length - ngram_size + 1), bool)
        for offset in range(1, ngram_size):
            completes_ngram &= token_ids[:, ngram_size - 1 - offset : -offset] == token_ids[:, -offset, None]
        is_banned[:, ngram_size - 1 :] |= completes_ngram
    return torch.from_numpy(token_ids * is_banned).to(generated_ids.device)

"""The strategies that select a reply's next token: greedy search, nucleus sampling and beam search."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from empathflow.data_contracts.codes import EOS
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.data.graph_batches import Batch
from empathflow.model.data.row_generators import create_row_generators
from empathflow.model.networks.layers.embeddings import RareWords

MAX_NUCLEUS_SIZE = 64
"""The maximum number of words in a nucleus."""
NUCLEUS_MIN_RARE_PROBABILITY = 0.02
"""A nucleus includes generated rare words only if their total probability exceeds this."""
FREQUENT_WORD_COUNT = 100
"""The number of most frequent words that may repeat in a reply, and that `specificity` scores equally."""


class GreedySearch:
    """Selects the most probable token. Each row is the unfinished reply to one entry of `sample_indices`."""

    def __init__(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int], vocabulary_ids: Tensor | None
    ) -> None:
        """Initialize the search. `vocabulary_ids` maps probability columns to token IDs, or is None for identity."""
        self.settings = settings
        self._column_token_ids = vocabulary_ids
        self.sample_indices = torch.arange(len(batch.node_ids), device=batch.node_ids.device)
        self.reply_ids: list[list[int]] = [[] for _ in range(len(self.sample_indices))]

    def advance(self, probabilities: Tensor, generated_ids: Tensor, *, is_last: bool) -> tuple[Tensor | None, Tensor]:
        """Append one token. Return the unfinished rows (None if all are, in order) and their generated IDs."""
        token_ids = self._choose_tokens(probabilities, generated_ids.shape[1])
        generated_ids = torch.cat([generated_ids, token_ids], 1)
        has_ended = token_ids[:, 0] == EOS
        if is_last:
            has_ended.fill_(True)
        if not has_ended.any():
            return None, generated_ids
        self._store_replies(self.sample_indices[has_ended], generated_ids[has_ended])
        rows = (~has_ended).nonzero()[:, 0]
        self.sample_indices = self.sample_indices[rows]
        return rows, generated_ids[rows]

    def find_rows_needing_rare_words(self, probabilities: Tensor, rare_words: RareWords) -> Tensor:
        """Return a [rows] mask of where a rare word, which `probabilities` lacks so far, could be the likeliest."""
        return probabilities.amax(1) <= rare_words.compute_upper_bounds(probabilities)[:, 0]

    def _choose_tokens(self, probabilities: Tensor, length: int) -> Tensor:
        return self._map_columns_to_ids(probabilities.max(1, keepdim=True).indices)

    def _map_columns_to_ids(self, columns: Tensor) -> Tensor:
        return columns if self._column_token_ids is None else self._column_token_ids[columns]

    def _store_replies(self, sample_indices: Tensor, generated_ids: Tensor) -> None:
        for sample_index, token_ids in zip(sample_indices.tolist(), generated_ids.tolist(), strict=True):
            self.reply_ids[sample_index] = token_ids[:-1] if token_ids[-1] == EOS else token_ids


class NucleusSampling(GreedySearch):
    """Samples from the `top_p` nucleus. A reply's random numbers depend only on its seed and history.

    The few candidates are processed in NumPy, whose small operations cost a third of torch's.
    """

    def __init__(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int], vocabulary_ids: Tensor | None
    ) -> None:
        super().__init__(batch, settings, seeds, vocabulary_ids)
        self._uniform_samples = np.stack(
            [generator.random(settings.max_tokens) for generator in create_row_generators(batch, seeds)]
        )

    def find_rows_needing_rare_words(self, probabilities: Tensor, rare_words: RareWords) -> Tensor:
        return rare_words.class_probability[:, 0] > NUCLEUS_MIN_RARE_PROBABILITY

    def _choose_tokens(self, probabilities: Tensor, length: int) -> Tensor:
        settings = self.settings
        rows = np.arange(len(probabilities))[:, None]
        top_probabilities, token_ids = self._select_top_candidates(probabilities)
        allowed_mass = probabilities.relu_().sum(1, keepdim=True).cpu().numpy()  # without the banned words
        preceding_mass = top_probabilities.cumsum(1) - top_probabilities
        is_outside = (preceding_mass >= settings.top_p * allowed_mass) | (top_probabilities == 0)
        is_outside[:, 0] = False
        # IDs are in frequency order, so by Zipf's law a word's ID estimates its rarity.
        rarities = np.log(np.maximum(token_ids, FREQUENT_WORD_COUNT))
        scores = np.log(np.maximum(top_probabilities, 1e-38)) + settings.specificity * rarities
        scores[is_outside] = -np.inf
        cumulative_weights = np.exp((scores - scores.max(1, keepdims=True)) / settings.temperature).cumsum(1)
        thresholds = self._uniform_samples[self.sample_indices.cpu().numpy(), length, None] * cumulative_weights[:, -1:]
        columns = (cumulative_weights < thresholds).sum(1, keepdims=True)
        return torch.from_numpy(token_ids[rows, columns]).to(probabilities.device)

    def _select_top_candidates(self, probabilities: Tensor) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return the candidates' probabilities in descending order, with 0 for excluded ones, and their IDs.

        Words with no vector can tie exactly, and `topk` breaks ties differently as the batch changes. So ties are
        ordered by ID, and a word that ties with one beyond `MAX_NUCLEUS_SIZE` is excluded.
        """
        top_k = probabilities.topk(min(MAX_NUCLEUS_SIZE + 1, probabilities.shape[1]), sorted=False)
        top_probabilities = top_k.values.cpu().numpy()
        token_ids = self._map_columns_to_ids(top_k.indices).cpu().numpy()
        order = np.arange(len(top_probabilities))[:, None], np.lexsort((token_ids, -top_probabilities))
        top_probabilities = np.maximum(top_probabilities[order], 0)
        cutoff = top_probabilities[:, MAX_NUCLEUS_SIZE:].sum(1, keepdims=True)
        top_probabilities[:, 1:] *= top_probabilities[:, 1:] > cutoff
        return top_probabilities, token_ids[order]


class BeamSearch(GreedySearch):
    """Maximizes mean log-probability. A sample ends when no beam's current mean exceeds its best finished score."""

    def __init__(
        self, batch: Batch, settings: DecodingSettings, seeds: Sequence[int], vocabulary_ids: Tensor | None
    ) -> None:
        super().__init__(batch, settings, seeds, vocabulary_ids)
        # [unfinished samples, beams]
        self._beam_log_probabilities = torch.zeros(len(self.sample_indices), 1, device=self.sample_indices.device)
        self._best_scores = torch.full_like(self._beam_log_probabilities[:, 0], -torch.inf)

    def advance(self, probabilities: Tensor, generated_ids: Tensor, *, is_last: bool) -> tuple[Tensor | None, Tensor]:
        sample_count, beam_count = self._beam_log_probabilities.shape
        beam_size = self.settings.beam_size
        length = generated_ids.shape[1] + 1
        total_scores, indices, top_columns = self._rank_candidates(probabilities)
        rows = indices // top_columns.shape[1] + beam_count * torch.arange(sample_count, device=indices.device)[:, None]
        next_ids = self._map_columns_to_ids(top_columns).view(sample_count, -1).gather(1, indices)
        candidates = torch.cat([generated_ids[rows], next_ids[..., None]], 2)
        has_ended = (candidates[..., -1] == EOS) | is_last

        mean_scores, best_indices = (total_scores / length).where(has_ended, -torch.inf)[:, :beam_size].max(1)
        is_better = mean_scores > self._best_scores
        self._store_replies(self.sample_indices[is_better], candidates[is_better, best_indices[is_better]])
        self._best_scores = self._best_scores.maximum(mean_scores)

        unfinished_scores = total_scores.masked_fill(has_ended, -torch.inf)
        total_scores, beam_indices = unfinished_scores.topk(min(beam_size, total_scores.shape[1]))
        active_samples = (total_scores[:, 0] / length > self._best_scores).nonzero()
        self.sample_indices = self.sample_indices[active_samples[:, 0]]
        self._best_scores = self._best_scores[active_samples[:, 0]]
        self._beam_log_probabilities = total_scores[active_samples[:, 0]]
        beam_indices = beam_indices[active_samples[:, 0]]
        return rows[active_samples, beam_indices].flatten(), candidates[active_samples, beam_indices].flatten(0, 1)

    def find_rows_needing_rare_words(self, probabilities: Tensor, rare_words: RareWords) -> Tensor:
        """Return a [rows] mask of where a rare word could score as high as the sample's lowest candidate."""
        total_scores, _, _ = self._rank_candidates(probabilities)
        upper_bounds = rare_words.compute_upper_bounds(probabilities)
        best_possible_scores = self._beam_log_probabilities + upper_bounds.log().view_as(self._beam_log_probabilities)
        return (best_possible_scores >= total_scores[:, -1:]).flatten()

    def _rank_candidates(self, probabilities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each sample's best total log-probabilities, their candidate indices, and each row's top columns.

        A candidate index refers to the top columns of all of the sample's rows, concatenated.
        """
        beam_size = self.settings.beam_size
        candidate_count = min(beam_size + 1, probabilities.shape[1])  # one of them may be EOS
        top_probabilities, top_columns = probabilities.topk(candidate_count)
        total_scores = self._beam_log_probabilities.view(-1, 1) + top_probabilities.clamp(min=0).log()
        total_scores = total_scores.view(len(self._beam_log_probabilities), -1)
        total_scores, indices = total_scores.topk(min(2 * beam_size, total_scores.shape[1]))
        return total_scores, indices, top_columns


SEARCH_STRATEGIES = {"greedy": GreedySearch, "nucleus": NucleusSampling, "beam": BeamSearch}

"""Encodes prompts as token IDs, with one encoder per model family for both typed and stored histories."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from empathflow.data_contracts.codes import CLS, NODE_STATES, SPECIAL_TOKENS, UNK
from empathflow.data_contracts.settings.build import SampleSettings
from empathflow.model.data.graph_batches import GraphDataset, SampleDataset
from empathflow.model.data.question_batches import TokenizedQuestions
from empathflow.model.interfaces import Prompt
from empathflow.pipeline.graphs.context_graphs import build_context_graphs
from empathflow.pipeline.graphs.histories import SAMPLE_SCHEMA, tokenize_texts
from empathflow.pipeline.graphs.knowledge import Knowledge

PLACEHOLDER_RESPONSE = ["."]
"""The target of a prompt that has no reference response. Decoding never reads it."""


class PromptNodes(NamedTuple):
    """CLS, the tokens and any concepts. An out-of-vocabulary word has an ID past the vocabulary's end."""

    nodes: list[str]
    node_ids: list[int]
    node_kinds: list[str]


class EncodedPrompts(NamedTuple):
    nodes: list[PromptNodes]
    dataset: SampleDataset
    truncated_token_counts: list[int]  # removed from the start, to fit `samples.max_history_tokens`
    response_tokens: list[list[str]]


class TokenizedHistory(NamedTuple):
    tokens: list[str]
    states: list[int]
    truncated_token_count: int


class PromptEncoder(ABC):
    def __init__(self, limits: SampleSettings, knowledge: Knowledge, emotions: list[str]) -> None:
        self.limits = limits
        self.knowledge = knowledge
        self.emotions = emotions

    @abstractmethod
    def encode_prompts(self, prompts: Sequence[Prompt], responses: Sequence[str] = ()) -> EncodedPrompts:
        """Return the network's inputs for `prompts`, with `responses` as their targets if there are any."""

    def build_graphs(self, prompts: Sequence[Prompt]) -> pl.DataFrame:
        """Return the context graph of the turns that the model reads of each prompt, as in the `graphs` table."""
        return self._build_history_graphs(self._tokenize_histories(prompts), [PLACEHOLDER_RESPONSE] * len(prompts))

    def _get_first_turn_index(self, prompt: Prompt) -> int:
        return 0

    def _tokenize_histories(self, prompts: Sequence[Prompt]) -> list[TokenizedHistory]:
        """Return the last `samples.max_history_tokens` tokens of each prompt, with their roles as node states."""
        starts = [self._get_first_turn_index(prompt) for prompt in prompts]
        turns = [turn for prompt, start in zip(prompts, starts, strict=True) for turn in prompt.turns[start:]]
        turn_tokens = iter(tokenize_texts(turns, self.knowledge.language))
        limit = self.limits.max_history_tokens
        histories = []
        for prompt, start in zip(prompts, starts, strict=True):
            tokens: list[str] = []
            states: list[int] = []
            for role in prompt.roles[start:]:
                tokens += next(turn_tokens)
                states += [NODE_STATES.index(role)] * (len(tokens) - len(states))
            histories.append(TokenizedHistory(tokens[-limit:], states[-limit:], max(len(tokens) - limit, 0)))
        return histories

    def _tokenize_responses(self, responses: Sequence[str], prompt_count: int) -> list[list[str]]:
        if not responses:
            return [PLACEHOLDER_RESPONSE] * prompt_count
        limit = self.limits.max_response_tokens
        return [tokens[:limit] for tokens in tokenize_texts(responses, self.knowledge.language)]

    def _build_history_graphs(self, histories: list[TokenizedHistory], responses: list[list[str]]) -> pl.DataFrame:
        ids = [str(index) for index in range(len(histories))]
        empty_strings = [""] * len(histories)
        tokens, states, truncated_token_counts = zip(*histories, strict=True)
        columns = [ids, ids, empty_strings, empty_strings, tokens, states, truncated_token_counts, responses]
        return build_context_graphs(pl.DataFrame(pa.Table.from_arrays(columns, schema=SAMPLE_SCHEMA)), self.knowledge)


class GraphEncoder(PromptEncoder):
    """Encodes the whole history as a context graph."""

    def encode_prompts(self, prompts: Sequence[Prompt], responses: Sequence[str] = ()) -> EncodedPrompts:
        histories = self._tokenize_histories(prompts)
        response_tokens = self._tokenize_responses(responses, len(prompts))
        graphs = self._build_history_graphs(histories, response_tokens)
        return EncodedPrompts(
            [PromptNodes(*row) for row in graphs[list(PromptNodes._fields)].rows()],
            GraphDataset(graphs.to_arrow(), self.emotions),
            [history.truncated_token_count for history in histories],
            response_tokens,
        )


class QuestionEncoder(PromptEncoder):
    """Encodes only the last turns of one role, and builds no graph."""

    def encode_prompts(self, prompts: Sequence[Prompt], responses: Sequence[str] = ()) -> EncodedPrompts:
        questions = self._tokenize_histories(prompts)
        response_tokens = self._tokenize_responses(responses, len(prompts))
        dataset = TokenizedQuestions(
            [self._get_token_ids(question.tokens) for question in questions],
            [question.states[-1] for question in questions],
            [self._get_token_ids(tokens) for tokens in response_tokens],
            response_tokens,
        )
        return EncodedPrompts(
            [self._create_nodes(question.tokens) for question in questions],
            dataset,
            [question.truncated_token_count for question in questions],
            response_tokens,
        )

    def _get_first_turn_index(self, prompt: Prompt) -> int:
        index = len(prompt.roles) - 1
        while index and prompt.roles[index - 1] == prompt.roles[-1]:
            index -= 1
        return index

    def _get_token_ids(self, tokens: list[str]) -> list[int]:
        id_by_token = self.knowledge.id_by_token
        return [id_by_token.get(token, UNK) for token in tokens]

    def _create_nodes(self, tokens: list[str]) -> PromptNodes:
        id_by_token = self.knowledge.id_by_token
        oov_ids: dict[str, int] = {}
        ids = [id_by_token.get(token) or oov_ids.setdefault(token, len(id_by_token) + len(oov_ids)) for token in tokens]
        return PromptNodes([SPECIAL_TOKENS[CLS], *tokens], [CLS, *ids], ["cls", *["token"] * len(tokens)])

"""The `ReplyGenerator` of a word-level network: prompts to batches, and decoded IDs to replies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from empathflow.data_contracts.codes import PAD
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.data.graph_batches import SampleDataset
from empathflow.model.data.question_batches import pad_id_lists
from empathflow.model.data.text_batches import PromptEncoder, PromptNodes
from empathflow.model.inference.decoding import decode_batch
from empathflow.model.inference.recall import compute_vocabulary_recall
from empathflow.model.inference.scoring import score_samples
from empathflow.model.interfaces import NodeAttention, Prompt, Reply, ResponseLosses
from empathflow.model.networks.network import GeneratorNetwork
from empathflow.pipeline.graphs.padding import UNSEEN_EMOTION_ID
from empathflow.pipeline.text.tokenizer import detokenize_text
from empathflow.pipeline.text.word_filters import is_blocked

PROMPT_BATCH_SIZE = 4096
ROW_BATCH_SIZE = 256
NODE_BATCH_SIZE = 32_768


class WordGenerator:
    def __init__(self, network: GeneratorNetwork[Any], encoder: PromptEncoder, blocked_words: pl.Series) -> None:
        self.network = network
        self.encoder = encoder
        self.node_kinds = network.node_kinds
        self._device = network.embeddings.vectors.device
        vocabulary = encoder.knowledge.vocabulary
        self._vocabulary_tokens = vocabulary["token"].to_list()
        self._blocked_words = blocked_words
        self._blocked_ids = [PAD, *vocabulary.filter(is_blocked(pl.col("token"), blocked_words))["id"]]

    def generate_replies(
        self, prompts: Sequence[Prompt], settings: DecodingSettings, *, attention: bool = False
    ) -> list[Reply]:
        return [
            reply
            for start in range(0, len(prompts), PROMPT_BATCH_SIZE)
            for reply in self._generate_chunk(prompts[start : start + PROMPT_BATCH_SIZE], settings, attention)
        ]

    def score_responses(
        self, prompts: Sequence[Prompt], responses: Sequence[str], settings: DecodingSettings
    ) -> ResponseLosses:
        recall_counts = []

        def iter_datasets() -> Iterator[SampleDataset]:
            for start in range(0, len(prompts), PROMPT_BATCH_SIZE):
                chunk = slice(start, start + PROMPT_BATCH_SIZE)
                encoded = self.encoder.encode_prompts(prompts[chunk], responses[chunk])
                language = self.encoder.knowledge.language
                recall_counts.append(compute_vocabulary_recall(self.network, encoded, settings, language))
                yield encoded.dataset

        scores = score_samples(self.network, iter_datasets(), decoding=settings)
        assert scores.word_losses is not None
        emotion_ids = scores.predicted_emotions
        return ResponseLosses(
            scores.word_losses.tolist(),
            scores.target_counts.tolist(),
            None if emotion_ids is None else [self.encoder.emotions[index] for index in emotion_ids.tolist()],
            pl.concat(recall_counts).to_dict(as_series=False),
        )

    def _generate_chunk(self, prompts: Sequence[Prompt], settings: DecodingSettings, attention: bool) -> list[Reply]:
        nodes, dataset, truncated_token_counts, _ = self.encoder.encode_prompts(prompts)
        emotions = self.encoder.emotions
        requested_ids = np.array(
            [emotions.index(prompt.emotion) if prompt.emotion else UNSEEN_EMOTION_ID for prompt in prompts], np.int64
        )
        seeds = [settings.seed if prompt.seed is None else prompt.seed for prompt in prompts]
        blocked_ids = self._get_blocked_ids(nodes)
        rows_per_prompt = settings.beam_size if settings.strategy == "beam" else 1
        batch_size = max(1, min(ROW_BATCH_SIZE, NODE_BATCH_SIZE // int(dataset.node_counts.max())) // rows_per_prompt)
        replies = {}
        for rows in dataset.group_batches_by_size(batch_size):
            batch = dataset[rows]._replace(response_emotions=torch.from_numpy(requested_ids[rows])).to(self._device)
            batch_blocked_ids = self._pad_rows([blocked_ids[row] for row in rows])
            batch_seeds = [seeds[row] for row in rows]
            token_ids, initial_state = decode_batch(self.network, batch, settings, batch_blocked_ids, batch_seeds)
            probabilities = self._rank_emotions(initial_state.emotion_logits) or [{} for _ in rows]
            expressed_ids = initial_state.expressed_emotions
            for index, row in enumerate(rows):
                expressed_emotion = None if expressed_ids is None else emotions[expressed_ids[index]]
                replies[row] = self._build_reply(
                    token_ids[index], probabilities[index], expressed_emotion, nodes[row], truncated_token_counts[row]
                )
            if attention:
                with torch.inference_mode():
                    decoded_batch = batch._replace(response_ids=self._pad_rows(token_ids))
                    weights = self.network.compute_attention(decoded_batch, initial_state.state)
                for row, attention_weights, copy_fractions in zip(rows, *weights, strict=True):
                    replies[row] = self._attach_attention(replies[row], nodes[row], attention_weights, copy_fractions)
        return [replies[row] for row in sorted(replies)]

    def _get_blocked_ids(self, prompt_nodes: list[PromptNodes]) -> list[list[int]]:
        """Return each prompt's blocked IDs: the vocabulary's, and those of the words that the network could copy."""
        id_limit = self.network.output_id_limit
        copyable_words = [
            {id_: word for id_, word in self._get_oov_words(nodes).items() if id_ < id_limit} for nodes in prompt_nodes
        ]
        if not any(copyable_words):
            return [self._blocked_ids] * len(prompt_nodes)
        candidates = pl.Series("word", [word for words in copyable_words for word in words.values()], pl.String)
        blocked_words = set(candidates.to_frame().filter(is_blocked(pl.col("word"), self._blocked_words))["word"])
        return [
            [*self._blocked_ids, *(id_ for id_ in words if words[id_] in blocked_words)] for words in copyable_words
        ]

    def _get_oov_words(self, nodes: PromptNodes) -> dict[int, str]:
        vocabulary_size = len(self._vocabulary_tokens)
        return {id_: word for word, id_ in zip(nodes.nodes, nodes.node_ids, strict=True) if id_ >= vocabulary_size}

    def _pad_rows(self, rows: list[list[int]]) -> Tensor:
        return torch.from_numpy(pad_id_lists(rows)).to(self._device)

    def _rank_emotions(self, logits: Tensor | None) -> list[dict[str, float]]:
        """Return each row's probabilities by emotion, in descending order."""
        if logits is None:
            return []
        probabilities, order = logits.softmax(1).sort(descending=True, stable=True)
        rows = zip(order.tolist(), probabilities.double().round(decimals=4).tolist(), strict=True)
        return [{self.encoder.emotions[index]: value for index, value in zip(*row, strict=True)} for row in rows]

    def _build_reply(
        self,
        token_ids: list[int],
        emotion_probabilities: dict[str, float],
        expressed_emotion: str | None,
        nodes: PromptNodes,
        truncated_token_count: int,
    ) -> Reply:
        emotion, probability = next(iter(emotion_probabilities.items()), (None, None))
        oov_words = self._get_oov_words(nodes)
        tokens = [oov_words.get(id_) or self._vocabulary_tokens[id_] for id_ in token_ids]
        concepts = []
        if "concept" in self.node_kinds:
            concepts = [node for node, kind in zip(nodes.nodes, nodes.node_kinds, strict=True) if kind == "concept"]
        return Reply(
            reply=detokenize_text(tokens, self.encoder.knowledge.language),
            emotion=emotion,
            emotion_probability=probability,
            emotion_probabilities=emotion_probabilities,
            expressed_emotion=expressed_emotion,
            concepts=concepts,
            unknown_words=list(oov_words.values()),
            tokens=tokens,
            tokens_read=nodes.node_kinds.count("token"),
            tokens_cut=truncated_token_count,
        )

    def _attach_attention(
        self, reply: Reply, nodes: PromptNodes, attention_weights: Tensor, copy_fractions: Tensor
    ) -> Reply:
        columns = (
            weights[: len(reply.tokens)].T.double().round(decimals=4).tolist()
            for weights in (attention_weights, copy_fractions)
        )
        node_attention = (NodeAttention(*row) for row in zip(nodes.nodes, nodes.node_kinds, *columns, strict=False))
        return replace(reply, attention=[node for node in node_attention if node.kind in self.node_kinds])

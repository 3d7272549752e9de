"""The `EmotionClassifier` of a word-level network."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import torch

from empathflow.data_contracts.codes import PAD, SPEAKER_STATE, UNK
from empathflow.model.data.text_batches import PromptEncoder
from empathflow.model.interfaces import EmotionPredictions, Prompt
from empathflow.model.networks.network import ClassifierNetwork

PROMPT_BATCH_SIZE = 4096
ROW_BATCH_SIZE = 64
TOKEN_BATCH_SIZE = 2048


class WordClassifier:
    def __init__(self, network: ClassifierNetwork, encoder: PromptEncoder) -> None:
        self.network = network
        self.encoder = encoder
        self._device = network.embeddings.vectors.device

    @torch.inference_mode()
    def predict_emotions(self, prompts: Sequence[Prompt]) -> EmotionPredictions:
        probabilities = torch.zeros(len(prompts))
        emotion_ids = torch.zeros(len(prompts), dtype=torch.long)
        for start in range(0, len(prompts), PROMPT_BATCH_SIZE):
            dataset = self.encoder.encode_prompts(prompts[start : start + PROMPT_BATCH_SIZE]).dataset
            for rows in dataset.group_batches_by_size(ROW_BATCH_SIZE):
                batch = dataset[rows].to(self._device)
                logits = self.network.add_ngram_logits(self.network.classify(batch), batch.node_ids, batch.states)
                probabilities[start + rows], emotion_ids[start + rows] = logits.softmax(1).cpu().max(1)
        emotions = [self.encoder.emotions[index] for index in emotion_ids.tolist()]
        return EmotionPredictions(emotions, probabilities.tolist())

    @torch.inference_mode()
    def label_tokens(self, tokens: pl.Series) -> pl.DataFrame:
        """Return the `emotion` and `probability` of each list's last `samples.max_history_tokens` tokens."""
        tokens = tokens.list.tail(self.encoder.limits.max_history_tokens)
        vocabulary = self.encoder.knowledge.vocabulary
        lengths = tokens.list.len().to_numpy().astype(np.intp)
        words = tokens.filter(lengths > 0).explode()
        ids = np.append(words.replace_strict(vocabulary["token"], vocabulary["id"], default=UNK), PAD).astype(np.int64)
        starts = lengths.cumsum() - lengths
        probabilities = torch.zeros(len(tokens))
        emotion_ids = torch.zeros(len(tokens), dtype=torch.long)
        for length in np.unique(lengths).tolist():  # texts of one length need no padding
            indices = np.flatnonzero(lengths == length)
            for rows in np.array_split(indices, min(len(indices), 1 + len(indices) * length // TOKEN_BATCH_SIZE)):
                text_ids = ids[starts[rows, None] + np.arange(length)] if length else np.full((len(rows), 1), PAD)
                batch_ids = torch.from_numpy(text_ids).to(self._device)
                states = (batch_ids != PAD) * SPEAKER_STATE
                logits = self.network.add_ngram_logits(self.network.classify_words(batch_ids), batch_ids, states)
                probabilities[rows], emotion_ids[rows] = logits.softmax(1).cpu().max(1)
        emotions = pl.Series(self.encoder.emotions).gather(emotion_ids.numpy())
        return pl.DataFrame({"emotion": emotions, "probability": probabilities.numpy()})

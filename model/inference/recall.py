"""Vocabulary recall: the reference tokens that are in the vocabulary over which each reply is decoded."""

from typing import Any

import numpy as np
import polars as pl
import torch

from empathflow.data_contracts.codes import SPECIAL_TOKENS
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.data.text_batches import EncodedPrompts
from empathflow.model.networks.network import GeneratorNetwork
from empathflow.pipeline.text.word_filters import is_content_word

ROW_BATCH_SIZE = 256


@torch.inference_mode()
def compute_vocabulary_recall(
    network: GeneratorNetwork[Any], prompts: EncodedPrompts, settings: DecodingSettings, language: str
) -> pl.DataFrame:
    """Return token counts for each prompt. `content_listed` is for a fixed list of the most frequent content words."""
    responses = pl.Series("tokens", prompts.response_tokens, pl.List(pl.String))
    lengths = responses.list.len().to_numpy().astype(np.intp)
    starts = lengths.cumsum() - lengths
    is_content = responses.explode().to_frame().select(is_content_word(pl.col("tokens"), language)).to_series()
    vocabulary_sizes = np.zeros(len(responses), np.int64)
    masks: dict[str, Any] = {}
    for batch_rows in prompts.dataset.group_batches_by_size(ROW_BATCH_SIZE):
        for rows in prompts.dataset.split_into_micro_batches(batch_rows):
            coverage = network.compute_coverage(prompts.dataset[rows].to(network.embeddings.vectors.device), settings)
            vocabulary_sizes[rows] = coverage.vocabulary_sizes.cpu().numpy() - len(SPECIAL_TOKENS)
            offsets = np.arange(coverage.is_covered.shape[1])
            is_token = offsets < lengths[rows, None]
            for name, mask in (("recalled", coverage.is_covered), ("listed", coverage.is_in_frequency_baseline)):
                if mask is not None:
                    flat_mask = masks.setdefault(name, np.zeros(len(is_content), bool))
                    flat_mask[(starts[rows, None] + offsets)[is_token]] = mask.cpu().numpy()[is_token]
    content_mask = is_content.to_numpy()
    columns = {"content_listed": masks["listed"] & content_mask} if "listed" in masks else {}
    columns |= {
        "recalled": masks["recalled"],
        "content_recalled": masks["recalled"] & content_mask,
        "content_tokens": content_mask,
    }
    row_indices = np.repeat(np.arange(len(responses)), lengths)
    counts = {name: np.bincount(row_indices, column) for name, column in columns.items()}
    return pl.DataFrame({**counts, "vocabulary_size": vocabulary_sizes})

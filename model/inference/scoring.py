"""Teacher-forced losses and predicted emotions. The metrics are defined in docs/evaluation.md."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from empathflow.data_contracts.codes import PAD, UNK
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.data.graph_batches import Batch, SampleDataset
from empathflow.model.networks.network import Network, Prediction
from empathflow.model.runtime.distributed import SINGLE_PROCESS, DistributedContext

SCORING_BATCH_SIZE = {"cpu": 64, "cuda": 128}


@dataclass(frozen=True)
class SampleScores:
    """One value per sample, in split order. A field is None if the network has no such output."""

    emotions: Tensor
    predicted_emotions: Tensor | None
    emotion_losses: Tensor | None
    word_losses: Tensor | None  # summed over the response
    auxiliary_losses: Tensor | None
    target_counts: Tensor

    def compute_metrics(self) -> dict[str, float]:
        metrics = {}
        if (
            self.predicted_emotions is not None
            and self.emotion_losses is not None
            and (labeled_count := (self.emotions >= 0).sum())
        ):
            metrics["accuracy"] = (self.predicted_emotions == self.emotions).double().sum() / labeled_count
            metrics["emotion_loss"] = self.emotion_losses.sum() / labeled_count
        if self.auxiliary_losses is not None:
            metrics["other_loss"] = self.auxiliary_losses.mean()
        if self.word_losses is not None:
            metrics["perplexity"] = (self.word_losses.sum() / self.target_counts.sum()).exp()
            metrics["perplexity_per_response"] = (self.word_losses / self.target_counts).mean().exp()
        return {name: value.item() for name, value in metrics.items()}


@torch.inference_mode()
def score_samples(
    network: Network,
    windows: Iterable[SampleDataset],
    distributed_context: DistributedContext = SINGLE_PROCESS,
    decoding: DecodingSettings | None = None,
) -> SampleScores:
    """Return the scores of the labels and reference responses in `windows`."""
    network.eval()
    device = network.embeddings.vectors.device
    score_tables = []
    unknown_words = set[str]()
    is_missing = [True] * 3
    id_limit = network.output_id_limit
    for dataset in windows:
        unknown_words.update(dataset.list_unknown_words(id_limit))
        score_table = torch.zeros(len(dataset), 7, dtype=torch.float64, device=device)
        batches = dataset.group_batches_by_size(SCORING_BATCH_SIZE[device.type])[distributed_context.rank_slice]
        if device.type == "cpu":
            batches = [rows for batch_rows in batches for rows in dataset.split_into_micro_batches(batch_rows)]
        for rows in batches:
            batch = dataset[rows].to(device)
            prediction = network.predict_for_evaluation(batch, decoding) if decoding else network(batch)
            score_table[rows] = _compute_score_columns(network, batch, prediction, id_limit)
            is_missing = [output is None for output in prediction]
        score_tables.append(score_table)
    distributed_context.all_reduce_sum(score_tables)
    # Reduced over all processes, because one may have had no batch.
    has_logits, has_word_losses, has_auxiliary_losses = (
        distributed_context.all_reduce_max(not is_output_missing) for is_output_missing in is_missing
    )
    emotions, predicted_emotions, emotion_losses, word_losses, auxiliary_losses, unknown_counts, target_counts = (
        torch.cat(score_tables).cpu().T
    )
    # The probability of <unk> is divided equally among the distinct unknown words.
    word_losses = word_losses + unknown_counts * math.log(max(len(unknown_words), 1))
    return SampleScores(
        emotions.long(),
        predicted_emotions.long() if has_logits else None,
        emotion_losses if has_logits else None,
        word_losses if has_word_losses else None,
        auxiliary_losses if has_auxiliary_losses else None,
        target_counts,
    )


def _compute_score_columns(network: Network, batch: Batch, prediction: Prediction, id_limit: float) -> Tensor:
    logits, word_losses, auxiliary_losses = prediction
    logits = None if logits is None else network.add_ngram_logits(logits, batch.node_ids, batch.states)
    ids = batch.response_ids
    zeros = torch.zeros_like(batch.emotions)
    columns = (
        batch.emotions,
        zeros if logits is None else logits.argmax(1),
        zeros if logits is None else functional.cross_entropy(logits, batch.emotions, reduction="none"),
        zeros if word_losses is None else word_losses.sum(1),
        zeros if auxiliary_losses is None else auxiliary_losses,
        ((ids == UNK) | (ids >= id_limit)).sum(1),
        (ids != PAD).sum(1),
    )
    return torch.stack([column.double() for column in columns], 1)

"""The tables of emotion labels: `labels` for turns, `pairs` for samples, and `edos_labels` for EDOS's lines."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from empathflow.data_contracts.codes import GIVEN_ORIGIN
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.corpus.labeler import Labeler, format_model_origin, predict_labels
from empathflow.pipeline.sources.edos import EdosSource
from empathflow.pipeline.text.languages import ENGLISH
from empathflow.pipeline.text.tokenizer import tokenize_text

TURN_BATCH_SIZE = 100_000
PAIR_SIDES = ("question", "response")


def has_all_turn_labels(utterances: pl.LazyFrame) -> bool:
    return not utterances.select(pl.col("turn_emotion").null_count()).collect().item()


def make_labels(utterances: pl.LazyFrame, labeler: Labeler | None) -> Iterator[pl.DataFrame]:
    """Yield each turn's predicted label, or without a classifier its `turn_emotion`, which every turn must have."""
    if labeler is None:
        yield utterances.select(
            "dialogue_id", "turn", emotion="turn_emotion", probability=pl.lit(1.0), origin=pl.lit(GIVEN_ORIGIN)
        ).collect()
        return
    for turns in utterances.select("dialogue_id", "turn", "tokens").collect_batches(chunk_size=TURN_BATCH_SIZE):
        yield turns.hstack(predict_labels(labeler, turns["tokens"]))


def make_edos_labels(labeler: Labeler | None, edos: EdosSource | None) -> Iterator[pl.DataFrame]:
    """Yield the predicted label of each EDOS line whose agreed label is one of the classifier's emotions.

    EDOS also has labels for a listener's intents, which the classifier cannot predict.
    """
    if edos is None or labeler is None:
        return
    lines = edos.read_labeled_lines().filter(pl.col("agreed_emotion").is_in(labeler.emotions))
    if lines.is_empty():
        raise EmpathflowError(
            f"No agreed label in {edos.file} is an emotion of the run {labeler.name}, so its accuracy on EDOS cannot "
            "be measured. Analyze with --edos none."
        )
    tokens = lines.select(tokenize_text(pl.col("text"), ENGLISH)).to_series()
    yield lines.with_columns(predict_labels(labeler, tokens).drop("origin"))


def make_pairs(
    samples: pl.LazyFrame, utterances: pl.LazyFrame, language: str, labelled_by: str, labeler: Labeler | None
) -> Iterator[pl.DataFrame]:
    """Yield each sample's question and response with their emotions: the corpus's, or else predicted ones."""
    corpus_origin = format_model_origin(Path(labelled_by).name) if labelled_by else GIVEN_ORIGIN
    corpus_pairs = _select_corpus_pairs(samples, utterances)
    for pairs in corpus_pairs.collect_batches(chunk_size=TURN_BATCH_SIZE, maintain_order=True):
        for side in PAIR_SIDES:
            pairs = _fill_missing_emotions(pairs, side, corpus_origin, language, labeler)
        yield pairs


def needs_labeler(samples: pl.LazyFrame, utterances: pl.LazyFrame) -> bool:
    """Return whether `make_pairs` has to predict any emotion."""
    is_missing = pl.any_horizontal(pl.col("^.*_emotion$").is_null())
    return bool(_select_corpus_pairs(samples, utterances).select(is_missing.any()).collect().item())


def _select_corpus_pairs(samples: pl.LazyFrame, utterances: pl.LazyFrame) -> pl.LazyFrame:
    turns = utterances.select("dialogue_id", "turn", response_emotion="turn_emotion")
    return samples.join(turns, on=["dialogue_id", "turn"], maintain_order="left").select(
        "sample_id",
        "split",
        "response",
        "response_emotion",
        question=pl.col("history").list.last(),
        question_emotion="emotion",
    )


def _fill_missing_emotions(
    pairs: pl.DataFrame, side: str, corpus_origin: str, language: str, labeler: Labeler | None
) -> pl.DataFrame:
    """Return `pairs` with the nulls in `{side}_emotion` predicted, and with the column `{side}_origin`."""
    emotions = pairs[f"{side}_emotion"].clone()
    origins = pl.repeat(corpus_origin, pairs.height, eager=True).alias(f"{side}_origin")
    if len(missing_indices := emotions.is_null().arg_true()):
        if labeler is None:
            raise EmpathflowError(
                f"The corpus has no emotion label for some {side}s, so the table pairs needs a labeller.\n"
                "`empathflow train --model dv-erg` trains one and builds the table."
            )
        tokens = pairs[missing_indices].select(tokenize_text(pl.col(side), language)).to_series()
        labels = predict_labels(labeler, tokens)
        emotions.scatter(missing_indices, labels["emotion"])
        origins.scatter(missing_indices, labels["origin"])
    return pairs.with_columns(emotions, origins)

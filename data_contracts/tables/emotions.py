"""Contracts of the derived tables that depend on predicted emotion labels."""

import dataframely as dy
import polars as pl

from empathflow.data_contracts.codes import GIVEN_ORIGIN, MODEL_LABELED
from empathflow.data_contracts.contract import Contract, ForeignKey, create_fraction_column
from empathflow.data_contracts.tables.corpus import create_split_column


def _create_speaker_emotion_column(*, primary_key: bool = True) -> dy.String:
    return dy.String(primary_key=primary_key, description="Emotion label from the corpus.")


def _create_listener_emotion_column(*, primary_key: bool = True) -> dy.String:
    return dy.String(
        primary_key=primary_key, description="Emotion from `labels`: model-labelled unless its origin is `given`."
    )


class Labels(Contract):
    """One row per turn, with its emotion: model-labelled unless the corpus labels every turn."""

    references = (ForeignKey(("dialogue_id", "turn"), "utterances"),)

    dialogue_id = dy.String(primary_key=True, description="Dialogue ID.")
    turn = dy.Int32(primary_key=True, min=1, description="1-based turn number.")
    emotion = dy.String(min_length=1, description="Most probable of the emotions that the labeller was trained on.")
    probability = create_fraction_column("Labeller's probability of `emotion`. 1 for a label from the corpus.")
    origin = dy.String(
        regex=f"^({GIVEN_ORIGIN}$|{MODEL_LABELED} by )", description="`model-labelled by RUN`, or `given`."
    )


class EdosLabels(Contract):
    """One row per EDOS line whose agreed label is a class of the labeller. Empty unless `analysis.edos` is set."""

    line = dy.Int64(primary_key=True, min=1, description="Line number at which the row starts in the file.")
    agreed_emotion = dy.String(description="Majority label of EDOS's crowd workers.")
    emotion = dy.String(description="Model-labelled emotion.")
    probability = create_fraction_column("Labeller's probability of `emotion`.")


class LabellerAccuracy(Contract):
    """One row per human-labelled evaluation set."""

    measured_on = dy.String(primary_key=True, description="Evaluation set: `test split` (its first turns), or `EDOS`.")
    lines = dy.Int64(min=1, description="Number of lines in the set.")
    accuracy = create_fraction_column("Fraction of lines whose predicted label equals the human label.")


class Replies(Contract):
    """One row per labelled sample, with the emotions of the speaker and of the reply."""

    dialogue_id = dy.String(primary_key=True, description="Dialogue ID.")
    turn = dy.Int32(primary_key=True, min=2, description="Turn number of the reply.")
    split = create_split_column()
    speaker_emotion = _create_speaker_emotion_column(primary_key=False)
    listener_emotion = _create_listener_emotion_column(primary_key=False)


class Transitions(Contract):
    """One row per pair of emotions: MK-EDG's Figure 3, over all samples."""

    rules_span_rows = True

    speaker_emotion = _create_speaker_emotion_column()
    listener_emotion = _create_listener_emotion_column()
    count = dy.Int64(min=0, description="Number of replies.")
    share = create_fraction_column("Fraction of the replies to `speaker_emotion`.")

    @dy.rule()
    def shares_of_a_speaker_emotion_add_up_to_one(cls) -> pl.Expr:
        return (cls.share.col.sum().over("speaker_emotion") - 1).abs() < 1e-9


class Mirroring(Contract):
    """One row per group of replies, with the rate at which their emotion equals the speaker's."""

    scope = dy.String(primary_key=True, description="Group: all, first replies, later replies or test split.")
    dialogues = dy.Int64(min=1, description="Number of dialogues with a reply in the group.")
    replies = dy.Int64(min=1, description="Number of replies in the group.")
    rate = create_fraction_column("Fraction of replies whose emotion equals the speaker's.")
    low = create_fraction_column(
        "Lower bound of the 95% confidence interval, clustered by dialogue. Null for one dialogue.", nullable=True
    )
    high = create_fraction_column("Upper bound of that interval.", nullable=True)
    chance = create_fraction_column("Expected rate if replies were assigned to speakers at random.")

    @dy.rule()
    def interval_holds_the_rate(cls) -> pl.Expr:
        return cls.rate.col.is_between("low", "high")


class Moves(Contract):
    """One row for each of the ten strongest transitions between two different emotions."""

    speaker_emotion = _create_speaker_emotion_column()
    listener_emotion = _create_listener_emotion_column()
    count = dy.Int64(min=1, description="Number of replies.")
    share = create_fraction_column("Fraction of the replies to `speaker_emotion`.")
    chance = create_fraction_column("Fraction of all replies that have `listener_emotion`.")
    strength = dy.Float64(min=0, description="Pearson residual: (count - expected) / sqrt(expected).")

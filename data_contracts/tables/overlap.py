"""Contracts of the derived tables on word overlap between responses and their histories."""

import dataframely as dy
import polars as pl

from empathflow.data_contracts.contract import Contract, ForeignKey, create_fraction_column
from empathflow.data_contracts.tables.knowledge import Concepts

OVERLAP_MEASURES = ("history", "neighbours", "either", "ranked")


def _create_measure_column() -> dy.String:
    check = {"is_known": lambda measure: measure.is_in(OVERLAP_MEASURES)}
    return dy.String(primary_key=True, check=check, description="history, neighbours, either or ranked.")


def _create_share_column() -> dy.Float64:
    return create_fraction_column("Fraction of responses with a content word that the measure matches.")


def _create_shuffled_share_column() -> dy.Float64:
    return create_fraction_column("`share` when each history is paired with a response from another dialogue.")


class Candidates(Concepts):
    """One row per word and rank: `concepts` without the limit K'."""


class SharedWords(Contract):
    """Two rows per sample: the overlap of its history with its response, and with another dialogue's."""

    references = (ForeignKey(("sample_id",), "samples"),)

    sample_id = dy.String(primary_key=True, description="ID of the sample that provides the history.")
    is_shuffled = dy.Bool(primary_key=True, description="Whether the response comes from another sample.")
    tokens = dy.Int32(min=1, description="Number of tokens in the response.")
    content_words = dy.Int32(min=0, description="Number of content words in the response, including repeats.")
    history = dy.Int32(min=0, description="Number of those content words that occur in the history.")
    neighbours = dy.Int32(min=0, description="Number with an edge to or from a content word of the history.")
    either = dy.Int32(min=0, description="Number counted by `history`, `neighbours` or both.")
    ranked = dy.Int32(min=0, description="Number among the `concepts` of a history word.")
    best_rank = dy.Int32(nullable=True, min=1, description="Smallest K' at which `ranked` would be positive.")

    @dy.rule()
    def either_is_the_union(cls) -> pl.Expr:
        return cls.either.col.is_between(pl.max_horizontal("history", "neighbours"), cls.content_words.col)

    @dy.rule()
    def ranked_words_are_neighbours(cls) -> pl.Expr:
        return cls.ranked.col <= cls.neighbours.col


class Overlap(Contract):
    """One row per measure of MK-EDG's Figure 2, over all samples."""

    measure = _create_measure_column()
    share = _create_share_column()
    shuffled_share = _create_shuffled_share_column()
    paper_share = create_fraction_column("Paper's value for EmpatheticDialogues, if it reports one.", nullable=True)


class OverlapByEmotion(Contract):
    """One row per emotion and measure."""

    emotion = dy.String(primary_key=True, description="Emotion label from the corpus.")
    measure = _create_measure_column()
    samples = dy.Int64(min=1, description="Number of samples with that emotion.")
    share = _create_share_column()
    shuffled_share = _create_shuffled_share_column()


class OverlapByTurn(Contract):
    """One row per turn and measure."""

    turn = dy.Int32(primary_key=True, min=2, description="Turn number of the response.")
    measure = _create_measure_column()
    samples = dy.Int64(min=1, description="Number of samples at that turn.")
    share = _create_share_column()
    shuffled_share = _create_shuffled_share_column()


class OverlapByRank(Contract):
    """One row per K': the measure `ranked` with K' concepts per word."""

    per_word = dy.Int32(primary_key=True, min=1, description="K', up to the larger of 20 and `knowledge.per_word`.")
    share = _create_share_column()
    shuffled_share = _create_shuffled_share_column()


class OverlapReadings(Contract):
    """One row per interpretation of the paper's claim, for each of the two measures that it reports."""

    reading = dy.String(primary_key=True, description="Interpretation: the quantity that is counted.")
    measure = _create_measure_column()
    share = create_fraction_column("Value of the measure under that interpretation.")
    shuffled_share = _create_shuffled_share_column()
    paper_share = create_fraction_column("Paper's value for EmpatheticDialogues.")
    distance = create_fraction_column("Absolute difference between `share` and `paper_share`.")
    is_nearest = dy.Bool(description="Whether `distance` is the minimum for the measure.")

"""Contracts of the derived tables that describe the corpus and its knowledge."""

import dataframely as dy
import polars as pl

from empathflow.data_contracts.contract import Contract, create_fraction_column


def _create_resource_column() -> dy.String:
    return dy.String(primary_key=True, description="lexicon, vectors, concepts or vocabulary.")


class Funnel(Contract):
    """One row per step from the ConceptNet dump to the graphs' concept nodes."""

    rules_span_rows = True

    place = dy.Int32(primary_key=True, min=1, description="1-based step number.")
    step = dy.String(description="Items that the step drops or adds.")
    change = dy.Int64(description="Change in the count. Negative if items are dropped.")
    remaining = dy.Int64(min=0, description="Count after the step.")
    unit = dy.String(description="Unit of `remaining`.")

    @dy.rule()
    def counts_add_up(cls) -> pl.Expr:
        return cls.change.col.cum_sum() == cls.remaining.col


class CorpusStatistics(Contract):
    """One row per corpus statistic that MK-EDG reports."""

    statistic = dy.String(primary_key=True, description="Name of the statistic.")
    value = dy.Float64(min=0, description="Value in this workspace.")
    paper_value = dy.Float64(description="Paper's value for EmpatheticDialogues.")


class Lengths(Contract):
    """One row per distinct length of histories and of responses."""

    part = dy.String(primary_key=True, description="history or response.")
    tokens = dy.Int32(primary_key=True, min=1, description="Length in tokens.")
    samples = dy.Int64(min=1, description="Number of samples with that length.")


class Words(Contract):
    """One row per content word of the dialogues, with the resources that contain it."""

    word = dy.String(primary_key=True, description="Token text.")
    count = dy.Int64(min=1, description="Number of occurrences in all splits.")
    lexicon = dy.Bool(description="Whether the word is in the lexicon.")
    vectors = dy.Bool(description="Whether the word has a vector.")
    concepts = dy.Bool(description="Whether the word or its lemma has concepts.")
    vocabulary = dy.Bool(description="Whether the word has a vocabulary ID.")


class Coverage(Contract):
    """One row per resource, with its coverage of the dialogues' content words."""

    resource = _create_resource_column()
    word_share = create_fraction_column("Fraction of distinct content words that are covered.")
    token_share = create_fraction_column("Fraction of content word occurrences that are covered.")


class UncoveredWords(Contract):
    """One row for each of the 20 most frequent content words that a resource lacks."""

    resource = _create_resource_column()
    rank = dy.Int32(primary_key=True, min=1, description="Rank by `count`. 1 is the most frequent.")
    word = dy.String(description="Token text.")
    count = dy.Int64(min=1, description="Number of occurrences in all splits.")


class Intensities(Contract):
    """One row per group of concepts and non-empty intensity bin of width 0.1."""

    concepts = dy.String(primary_key=True, description="Group: `all candidates`, `ranked` or `in graphs`.")
    bin = dy.Float64(primary_key=True, min=0, max=0.9, description="Lower bound of the bin.")
    count = dy.Int64(min=1, description="Number of word-concept pairs; for `in graphs`, number of nodes.")
    share = create_fraction_column("Fraction of the group that is in the bin.")
    group_mean = create_fraction_column("Mean intensity of the whole group.")
